//! Entries that are warmed together and expire apart: `cargo run --example avalanche`.

use cache_runtime::{CacheManager, ManualClock, cacheable};
use std::time::Duration;

#[cacheable(name = "products", ttl = "30m", jitter = "1/3")]
async fn product(id: u64) -> anyhow::Result<String> {
    Ok(format!("Tea {id}"))
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let clock = ManualClock::new();
    let manager = CacheManager::builder().clock(clock.clone()).build().await?;
    let report = manager.warm(0..1000, 16, product).await;
    println!("warmed {}, failed {}", report.warmed, report.failed);

    clock.advance(Duration::from_mins(30));
    for minute in (30..=40).step_by(2) {
        let fresh = manager.cache::<String>("products").get_many(0..1000).await.len();
        println!("minute {minute}: {fresh} still fresh");
        clock.advance(Duration::from_mins(2));
    }
    Ok(())
}
