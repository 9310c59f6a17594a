//! Calls while Redis is unreachable, and how soon an eviction arrives once it is back.

use crate::harness::{alone, block_on, install, lone};
use crate::local::{check, our_function};
use crate::options::redis_url;
use crate::report::{Table, cells};
use cache_runtime::{BreakerState, CacheManager};
use cache_tests::eventually;
use cache_tests::proxy::Proxy;
use cache_tests::tiers::recovered;
use std::time::{Duration, Instant};

const CALLS: u64 = 50_000;

our_function!(number, "numbers", id: [u64] -> u64 = id);

pub fn measure() {
    let url = redis_url();
    let proxy = Proxy::start(url.rsplit(':').next().unwrap().parse().unwrap());
    let manager = install(CacheManager::builder().redis(proxy.url()));
    let peer = block_on(CacheManager::builder().redis(url).build()).unwrap();
    let (ours, theirs) = (manager.cache::<u64>("numbers"), peer.cache::<u64>("numbers"));

    let delays = async {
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
    };
    let mut table = Table::new("recovery", "µs");
    table.measure("from Redis's return until an eviction made without it shows elsewhere", || {
        cells::delays(&alone(delays))
    });
    table.publish();

    proxy.cut();
    let mut next = 0;
    alone(eventually("the breaker opens", async || {
        next += 1;
        number(u64::MAX - next).await;
        manager.store_status().unwrap().breaker == BreakerState::Open
    }));
    let mut table = Table::new("outage", "with the breaker open");
    for (label, step) in [("a miss", 1), ("a hit of its copy", 0)] {
        let call = async |serial| check(number(serial * step).await, serial * step);
        table.measure(label, || vec![("each (p99)".into(), alone(lone::each(CALLS, call)))]);
    }
    assert_eq!(manager.store_status().unwrap().breaker, BreakerState::Open);
    table.publish();
}
