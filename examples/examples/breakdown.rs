//! One hot key, rebuilt once and in the background: `cargo run --example breakdown`.

use cache_runtime::cacheable;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;
use tokio::time::sleep;

#[cacheable(name = "best-sellers", ttl = "200ms", sync, logical_expire)]
async fn best_sellers() -> Vec<u64> {
    println!("  a 100 ms query");
    sleep(Duration::from_millis(100)).await;
    vec![3, 1, 2]
}

#[tokio::main]
async fn main() {
    for moment in ["cold", "expired"] {
        let start = Instant::now();
        (0..500).map(|_| best_sellers()).collect::<JoinSet<_>>().join_all().await;
        println!("500 callers, {moment}: {:.0?}", start.elapsed());
        sleep(Duration::from_millis(250)).await;
    }
}
