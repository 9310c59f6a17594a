//! The functions that most tests call.

use cache_runtime::{cache_evict, cache_put, cacheable};
use cache_tests::origin::{Db, Down, Row};

#[cacheable(name = "plain", key = "id")]
pub async fn plain(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable(name = "synced", key = "id", sync)]
pub async fn synced(db: Db, id: u64) -> Row {
    db.read(id).await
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
pub async fn product(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cache_put(name = ["plain", "synced", "products"], key = "id")]
pub async fn save(db: Db, id: u64, text: &str) -> Result<String, Down> {
    db.write(id, text).await
}

/// A put whose key is known only after its body: the text's first digit.
#[cache_put(name = ["plain", "synced", "products"], key = "first_digit(result)")]
pub async fn insert(db: Db, text: &str) -> Result<String, Down> {
    db.write(first_digit(text), text).await
}

fn first_digit(text: &str) -> u64 {
    text[..1].parse().unwrap()
}

#[cache_evict(name = ["plain", "synced", "products"], key = "id")]
pub async fn update(db: Db, id: u64, text: &str) -> Result<String, Down> {
    db.write(id, text).await
}

#[cache_evict(name = ["plain", "synced", "products"], all_entries)]
pub async fn import(db: Db, id: u64, text: &str) -> Result<String, Down> {
    db.write(id, text).await
}

pub const READERS: [&str; 3] = ["plain", "synced", "products"];
pub const WRITERS: [&str; 4] = ["put", "put by result", "evict", "clear"];

pub async fn read(reader: &str, db: Db, id: u64) -> Row {
    match reader {
        "plain" => plain(db, id).await,
        "synced" => synced(db, id).await,
        _ => product(db, id).await,
    }
}

/// Writes row 1, so `text` starts with that digit.
pub async fn write(writer: &str, db: Db, text: &str) -> Result<String, Down> {
    match writer {
        "put" => save(db, 1, text).await,
        "put by result" => insert(db, text).await,
        "evict" => update(db, 1, text).await,
        _ => import(db, 1, text).await,
    }
}
