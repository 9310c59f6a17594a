//! Ours on a Cluster of three primaries, beside ours on one server, through the handle.

use super::redis::{Ids, KEYS, Small, assert_all_missed, load, reader};
use crate::harness::callers::{callers, race};
use crate::harness::rounds::{Results, assert_all_hit};
use crate::harness::{assert_healthy, block_on};
use crate::options::redis_url;
use crate::report::{Table, cells};
use cache_runtime::{Cache, CacheManager};
use cache_tests::deployment::{Cluster, connect};

pub fn measure() {
    let cluster = Cluster::start();
    let contenders = [("ours", cluster.spec()), ("one server", redis_url())].map(|(name, spec)| {
        let manager = block_on(connect(CacheManager::builder(), &spec).build()).unwrap();
        let cache: &Cache<Small> = Box::leak(Box::new(manager.cache("shared-small")));
        (name, manager, cache)
    });
    let mut table = Table::new("cluster", cells::RATE);
    let mut row = |label: &str, count, ids, verify: fn(&Results)| {
        table.measure(&format!("{label}, {}", callers(count)), || {
            let readers = contenders.each_ref().map(|&(name, _, cache)| {
                reader(name, ids, move |id| async move {
                    Some(cache.get_or_load(id, async move { load::<Small>(id) }).await)
                })
            });
            let results = race(&readers, count);
            verify(&results);
            contenders.iter().for_each(|(_, manager, _)| assert_healthy(manager));
            cells::compare(&results, cells::rate)
        });
    };
    for count in [1, 64, 512] {
        row("Cluster hit", count, Ids::Stored(KEYS), assert_all_hit);
    }
    row("Cluster miss and fill", 64, Ids::Unseen, assert_all_missed);
    table.publish();
}
