//! Nine reads to each eviction, by Zipf's law over ten times as many keys as there is room for.

use crate::harness::install;
use crate::harness::rounds::Sample;
use crate::harness::threads::{Player, race, warmed};
use crate::inputs::{Key, uniform, zipf};
use crate::local::{Moka, Quick, check, functions};
use crate::report::{Table, cells};
use cache_runtime::{CacheConfig, CacheManager, cache_evict};
use std::hint::black_box;
use std::sync::Arc;

/// The bit of a call that makes it an eviction.
const EVICT: u64 = 1 << 63;
/// One call in this many is an eviction.
const PERIOD: u64 = 10;

fn trace(capacity: u64, seed: u64) -> impl Iterator<Item = u64> {
    let calls = zipf(10 * capacity, seed).zip(uniform(PERIOD, !seed));
    calls.map(|(id, draw)| if draw == 0 { id | EVICT } else { id })
}

fn player(
    name: &'static str,
    read: impl AsyncFn(u64) -> Option<u64> + Sync + 'static,
    evict: impl AsyncFn(u64) + Sync + 'static,
) -> Player {
    Player::new(name, async move |call| match black_box(call) {
        id @ ..EVICT => check(read(id).await, id),
        call => evict(call ^ EVICT).await,
    })
}

fn libraries(capacity: u64) -> [Player; 2] {
    let (moka, quick) = (Arc::new(Moka::new(capacity)), Arc::new(Quick::new(capacity)));
    let (same_moka, same_quick) = (moka.clone(), quick.clone());
    [
        player(
            "moka",
            async move |id| moka.read(id).await,
            async move |id| same_moka.0.invalidate(&id).await,
        ),
        player(
            "quick_cache",
            async move |id| quick.read(id).await,
            async move |id| _ = same_quick.0.remove(&id),
        ),
    ]
}

/// A cache's name and capacity, and the two contenders that have attributes.
macro_rules! size {
    ($name:tt, $capacity:tt) => {{
        functions!($name, $capacity, [u64] -> u64, Key::mark);
        #[cache_evict(name = $name, key = "id")]
        async fn evict(id: u64) {}
        let remove = async |id| _ = WITH_CACHED.get().map(|store| store.delete(&id));
        ($name, $capacity, [player("ours", ours, evict), player("cached", with_cached, remove)])
    }};
}

fn cell(sample: &Sample) -> String {
    let reads = sample.calls * (PERIOD - 1) / PERIOD;
    let hits = 100.0 * (1.0 - sample.loads as f64 / reads as f64);
    format!("{}, {hits:.1}%", cells::nanos(sample))
}

pub fn measure() {
    let sizes = [size!("mixed", 10_000), size!("mixed-tenfold", 100_000)];
    install(sizes.iter().fold(CacheManager::builder(), |builder, (name, capacity, _)| {
        builder.cache(*name, CacheConfig::new().capacity(*capacity))
    }));
    let mut table = Table::new("mix", "ns each (p99), hit ratio");
    for (_, capacity, attributes) in sizes {
        let players = || {
            let players = attributes.into_iter().chain(libraries(capacity)).collect();
            warmed(players, trace(capacity, 0).take(10 * capacity as usize))
        };
        let label = format!("room for {}", cells::count(capacity));
        for (label, results) in race(&label, players, |seed| trace(capacity, seed)) {
            table.add(&label, cells::compare(&results, cell));
        }
    }
    table.publish();
}
