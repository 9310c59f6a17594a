//! Calls while Redis is unreachable, and how soon an eviction arrives once it is back.

use crate::memory::{block_on, time};
use crate::rounds::{medians, percentiles};
use cache_runtime::{BreakerState, CacheManager, cacheable};
use cache_tests::eventually;
use cache_tests::proxy::Proxy;
use cache_tests::server::Server;
use cache_tests::tiers::recovered;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

#[cacheable(
    name = "numbers",
    key = "id",
    ttl = "30m",
    jitter = "1/3",
    sync,
    null_ttl = "5m",
    logical_expire
)]
async fn number(id: u64) -> Option<u64> {
    Some(id)
}

pub fn measure() {
    let server = Server::start();
    let proxy = Proxy::start(server.port);
    let build = |url| block_on(CacheManager::builder().redis(url).build()).unwrap();
    let (manager, peer) = (build(proxy.url()), build(server.url()));
    manager.install().unwrap();
    let (ours, theirs) = (manager.cache::<u64>("numbers"), peer.cache::<u64>("numbers"));

    let delays = block_on(async {
        let mut delays = Vec::new();
        for round in 0..20 {
            theirs.put(0, 0).await;
            proxy.cut();
            ours.evict(0).await;
            tokio::time::sleep(Duration::from_millis(300 + 13 * round)).await;
            assert_eq!(theirs.get(0).await, Some(0));
            proxy.mend();
            let start = Instant::now();
            eventually("the eviction arrives", async || theirs.get(0).await.is_none()).await;
            delays.push(start.elapsed());
            recovered(&manager).await;
        }
        delays
    });
    println!(
        "\nFrom Redis's return until an eviction made without it shows: {}",
        percentiles(delays)
    );

    proxy.cut();
    let next = AtomicU64::new(1);
    let new_keys = || [(0..50_000).map(|_| next.fetch_add(1, Relaxed)).collect()];
    let [miss, hit] =
        medians([&|| time(&new_keys(), number), &|| time(&[vec![0; 50_000]], number)]);
    assert_eq!(manager.store_status().unwrap().breaker, BreakerState::Open);
    println!(
        "With the breaker open: {:.1} µs for a miss, {:.1} µs for a hit of its copy",
        miss / 1e3,
        hit / 1e3
    );
}
