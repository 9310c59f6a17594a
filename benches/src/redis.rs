//! Redis hits of 300-byte values, with the client and a real server on the same machine.

use crate::rounds::medians;
use cache_runtime::{CacheManager, cacheable};
use cached::macros::concurrent_cached;
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;

const KEYS: u64 = 10_000;
const ROUND: Duration = Duration::from_millis(400);

static LOADS: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    id: u64,
    name: String,
    description: String,
    price_cents: u32,
    in_stock: bool,
}

fn load(id: u64) -> Result<Product, String> {
    LOADS.fetch_add(1, Relaxed);
    let description = "Hand-picked leaves. ".repeat(11);
    Ok(Product { id, name: format!("Tea {id}"), description, price_cents: 1250, in_stock: true })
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
async fn ours(id: u64) -> Result<Product, String> {
    load(id)
}

#[concurrent_cached(redis = true, ttl_secs = 1800, map_error = |error| format!("{error:?}"))]
async fn with_cached(id: u64) -> Result<Product, String> {
    load(id)
}

/// Thousands of calls per second.
fn rate<F>(runtime: &Runtime, callers: u64, call: fn(u64) -> F) -> f64
where
    F: Future<Output = Result<Product, String>> + Send + 'static,
{
    let start = Instant::now();
    let caller = move |number: u64| async move {
        let mut calls = 0;
        while start.elapsed() < ROUND {
            let id = (number * 7919 + calls * 31) % KEYS;
            assert_eq!(call(id).await.unwrap().id, id);
            calls += 1;
        }
        calls
    };
    let tasks: Vec<_> = (0..callers).map(|number| runtime.spawn(caller(number))).collect();
    let calls: u64 = tasks.into_iter().map(|task| runtime.block_on(task).unwrap()).sum();
    calls as f64 / start.elapsed().as_secs_f64() / 1000.0
}

pub fn measure(url: &str) {
    let runtime = Runtime::new().unwrap();
    runtime.block_on(async {
        CacheManager::builder().redis(url).build().await.unwrap().install().unwrap();
        for id in 0..KEYS {
            ours(id).await.and(with_cached(id).await).unwrap();
        }
    });
    println!("\nRedis hits, thousands per second\n");
    println!("| callers | ours | cached | ours / cached |\n|---|---|---|---|");
    for callers in [1, 64, 512] {
        let [ours, cached] =
            medians([&|| rate(&runtime, callers, ours), &|| rate(&runtime, callers, with_cached)]);
        println!("| {callers} | {ours:.1} | {cached:.1} | {:.2}x |", ours / cached);
    }
    assert_eq!(LOADS.load(Relaxed), 2 * KEYS, "a timed call missed");
}
