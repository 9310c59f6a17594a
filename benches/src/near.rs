//! Near copies: a hit, and how soon another process's write drops one.

use crate::memory::{block_on, time};
use crate::rounds::{medians, percentiles};
use cache_runtime::{CacheConfig, CacheManager, cacheable};
use cache_tests::history::now;
use cache_tests::process::Process;
use std::time::Duration;

pub const READER: &str = "near-reader";
const WRITES: u64 = 2000;

#[cacheable(
    name = "near",
    key = "id",
    ttl = "30m",
    jitter = "1/3",
    sync,
    null_ttl = "5m",
    logical_expire
)]
async fn near(id: u64) -> Option<u64> {
    Some(id)
}

#[cacheable(
    name = "unshared",
    key = "id",
    ttl = "30m",
    jitter = "1/3",
    sync,
    null_ttl = "5m",
    logical_expire,
    local
)]
async fn plain(id: u64) -> Option<u64> {
    Some(id)
}

async fn manager(url: &str) -> CacheManager {
    let near = CacheConfig::new().local_ttl(Duration::from_mins(10));
    CacheManager::builder().redis(url).cache("near", near).build().await.unwrap()
}

/// Reads its copy without pause, and prints when the first read that found it gone began.
pub fn read(url: &str) {
    block_on(async {
        let cache = manager(url).await.cache::<u64>("near");
        for version in 0..=WRITES {
            let mut began = now();
            while cache.get("watched").await != Some(version) {
                tokio::task::yield_now().await;
                began = now();
            }
            // A read that its own notice overtook left no copy.
            std::thread::sleep(Duration::from_micros(200));
            cache.get("watched").await;
            println!("{}", began.as_nanos());
        }
    });
}

pub fn measure(url: &str) {
    let manager = block_on(manager(url));
    manager.install().unwrap();
    let keys = [(0..2_000_000).map(|call| call % 1000).collect()];
    let [near, plain] = medians([&|| time(&keys, near), &|| time(&keys, plain)]);
    println!(
        "\nNear-copy hit: {near:.1} ns, {:.2}x a plain in-process hit of {plain:.1} ns",
        near / plain
    );

    let cache = manager.cache::<u64>("near");
    let mut reader = Process::start(std::env::current_exe().unwrap().to_str().unwrap(), &[READER]);
    let delays = block_on(async {
        let mut delays = Vec::new();
        for version in 0..=WRITES {
            let start = now();
            cache.put("watched", version).await;
            let seen = Duration::from_nanos(reader.receive().parse().unwrap());
            delays.push(seen.saturating_sub(start));
        }
        delays.split_off(1)
    });
    println!(
        "From a put's start until another process has dropped its copy: {}",
        percentiles(delays)
    );
}
