//! A batch that shares entries with single reads, and a tag: `cargo run --example batches`.

use cache_runtime::{cache_evict, cacheable, cacheable_many};
use std::collections::HashMap;

#[cacheable(name = "prices", key = "id", tags = [("shop", shop)])]
async fn price(shop: u32, id: u64) -> Option<u32> {
    println!("  SELECT cents FROM prices WHERE id = {id}");
    Some(250)
}

#[cacheable_many(name = "prices", keys = "ids", tags = [("shop", shop)])]
async fn prices(shop: u32, ids: &[u64]) -> HashMap<u64, u32> {
    println!("  SELECT id, cents FROM prices WHERE id IN {ids:?}");
    ids.iter().map(|id| (*id, 250)).collect()
}

#[cache_evict(name = "prices", tags = [("shop", shop)])]
async fn start_sale(shop: u32) {
    println!("  UPDATE prices SET cents = cents / 2 WHERE shop = {shop}");
}

#[tokio::main]
async fn main() {
    price(7, 1).await;
    prices(7, &[1, 2, 2, 3]).await;
    start_sale(7).await;
    prices(7, &[1, 2]).await;
}
