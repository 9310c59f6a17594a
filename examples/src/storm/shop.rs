//! Each query twice: cached naively, and with the defence. Lifetimes are short to fit the demo.

use crate::database::{Database, Product};
use anyhow::Result;
use cache_runtime::cacheable;

#[cacheable(name = "penetration-open", key = "id", null_ttl = "0s")]
pub async fn product_without_absent_entries(db: Database, id: i64) -> Result<Option<Product>> {
    db.product(id).await
}

#[cacheable(name = "penetration-defended", key = "id", null_ttl = "5m", guard = "id > 0", sync)]
pub async fn product_with_absent_entries(db: Database, id: i64) -> Result<Option<Product>> {
    db.product(id).await
}

#[cacheable(name = "penetration-filtered", key = "id", bloom)]
pub async fn product_behind_a_filter(db: Database, id: i64) -> Result<Option<Product>> {
    db.product(id).await
}

#[cacheable(name = "outage", key = "id", sync)]
pub async fn product(db: Database, id: i64) -> Result<Option<Product>> {
    db.product(id).await
}

#[cacheable(name = "avalanche-open", key = "id", ttl = "800ms")]
pub async fn product_without_jitter(db: Database, id: i64) -> Result<Option<Product>> {
    db.product(id).await
}

#[cacheable(name = "avalanche-defended", key = "id", ttl = "800ms", jitter = "100%")]
pub async fn product_with_jitter(db: Database, id: i64) -> Result<Option<Product>> {
    db.product(id).await
}

#[cacheable(name = "breakdown-open", key = (), ttl = "500ms")]
pub async fn top_ten_unguarded(db: Database) -> Result<Vec<Product>> {
    top_ten(&db).await
}

#[cacheable(name = "breakdown-defended", key = (), ttl = "500ms", sync, logical_expire, stale_ttl = "1m")]
pub async fn top_ten_rebuilt_once(db: Database) -> Result<Vec<Product>> {
    top_ten(&db).await
}

async fn top_ten(db: &Database) -> Result<Vec<Product>> {
    Ok(db.ranking().await?.into_iter().take(10).collect())
}
