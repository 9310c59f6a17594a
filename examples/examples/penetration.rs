//! Ids that do not exist, stopped layer by layer: `cargo run --example penetration`.

use cache_runtime::{CacheManager, cache_evict, cacheable, rate_limit};

#[rate_limit(permits = 1000, per = "1m", key = "client")]
#[cacheable(name = "users", key = "id", guard = "id > 0", bloom, null_ttl = "5m", sync)]
async fn user(client: &str, id: i64) -> anyhow::Result<Option<String>> {
    println!("  SELECT name FROM users WHERE id = {id}");
    Ok(Some(format!("User {id}")))
}

#[cache_evict(name = "users", key = "id")]
async fn sign_up(id: i64) -> anyhow::Result<()> {
    println!("  INSERT INTO users (id) VALUES ({id})");
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let manager = CacheManager::current();
    manager.cache::<String>("users").rebuild_bloom(async || anyhow::Ok([1, 2, 3])).await?;

    let mut refused = 0;
    for id in -100..5000 {
        refused += u32::from(user("scanner", id).await.is_err());
    }
    let filtered = manager.stats()["users"].filtered;
    println!("the filter answered {filtered} calls, and the rate limit refused {refused}");

    sign_up(4).await?;
    println!("a new row is found at once: {:?}", user("visitor", 4).await?);
    Ok(())
}
