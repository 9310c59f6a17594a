//! A reader, a put and an evict, with no set-up: `cargo run --example products`.

use cache_runtime::{CacheManager, cache_evict, cache_put, cacheable};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Product {
    id: u64,
    name: String,
}

#[cacheable(
    name = "products",
    key = "id",
    ttl = "30m",
    jitter = "1/3",
    sync,
    null_ttl = "5m",
    logical_expire
)]
async fn product(id: u64) -> anyhow::Result<Option<Product>> {
    query(id).await
}

#[cache_put(name = "products", key = "product.id")]
async fn save(product: Product) -> anyhow::Result<Product> {
    println!("  UPDATE products SET name = {:?} WHERE id = {}", product.name, product.id);
    Ok(product)
}

#[cache_evict(name = "products", key = "id")]
#[cache_evict(name = "listings", all_entries)]
async fn delete(id: u64) -> anyhow::Result<()> {
    println!("  DELETE FROM products WHERE id = {id}");
    Ok(())
}

async fn query(id: u64) -> anyhow::Result<Option<Product>> {
    println!("  SELECT * FROM products WHERE id = {id}");
    Ok(None)
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    println!("a miss: {:?}", product(1).await?);
    println!("a hit: {:?}", product(1).await?);
    save(Product { id: 1, name: "Tea".into() }).await?;
    println!("after the put: {:?}", product(1).await?);
    delete(1).await?;
    println!("after the evict: {:?}", product(1).await?);
    println!("{} hits", CacheManager::current().stats()["products"].hits());
    Ok(())
}
