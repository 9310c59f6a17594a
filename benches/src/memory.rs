//! In-process hits, through the attribute, on the installed manager, with statistics on.

use crate::rounds::medians;
use cache_runtime::{CacheConfig, CacheManager, cacheable};
use cached::macros::concurrent_cached;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, LazyLock};
use std::time::{Duration, Instant};

const KEYS: u64 = 100_000;
const CALLS: usize = 2_000_000;

static LOADS: AtomicU64 = AtomicU64::new(0);

fn load(id: u64) -> Option<u64> {
    LOADS.fetch_add(1, Relaxed);
    Some(id)
}

#[cacheable(
    name = "numbers",
    key = "id",
    ttl = "30m",
    jitter = "1/3",
    sync,
    null_ttl = "5m",
    logical_expire
)]
async fn ours(id: u64) -> Option<u64> {
    load(id)
}

#[concurrent_cached(max_size = 200_000, ttl_secs = 1800)]
async fn with_cached(id: u64) -> Option<u64> {
    load(id)
}

async fn with_moka(id: u64) -> Option<u64> {
    static CACHE: LazyLock<moka::future::Cache<u64, Option<u64>>> = LazyLock::new(|| {
        moka::future::Cache::builder()
            .max_capacity(2 * KEYS)
            .time_to_live(Duration::from_secs(1800))
            .build()
    });
    CACHE.get_with(id, async { load(id) }).await
}

pub fn block_on<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

/// Nanoseconds per call, with one thread for each list of keys.
pub fn time(keys: &[Vec<u64>], call: impl AsyncFn(u64) -> Option<u64> + Sync) -> f64 {
    let start_line = Barrier::new(keys.len());
    let run = |keys: &[u64]| {
        block_on(async {
            start_line.wait();
            let start = Instant::now();
            for &key in keys {
                assert_eq!(call(black_box(key)).await, Some(key));
            }
            start.elapsed().as_secs_f64() * 1e9 / keys.len() as f64
        })
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = keys.iter().map(|keys| scope.spawn(|| run(keys))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum::<f64>() / keys.len() as f64
    })
}

pub fn measure() {
    let builder = CacheManager::builder().defaults(CacheConfig::new().capacity(2 * KEYS));
    block_on(builder.build()).unwrap().install().unwrap();
    let mut rng = StdRng::seed_from_u64(1);
    let mut ids: Vec<_> = (0..KEYS).collect();
    let all = [ids.clone()];
    time(&all, ours);
    time(&all, with_cached);
    time(&all, with_moka);
    // So that the popular keys are not neighbours in memory.
    ids.shuffle(&mut rng);
    let zipf = Zipf::new(KEYS as f64, 1.0).unwrap();

    println!("\nIn-process hits, nanoseconds each\n");
    println!(
        "| keys | threads | ours | cached | moka | cached / ours |\n|---|---|---|---|---|---|"
    );
    for (name, threads) in [("one", 1), ("one", 2), ("Zipf", 1), ("Zipf", 2)] {
        let mut draw = || if name == "one" { ids[0] } else { ids[rng.sample(zipf) as usize - 1] };
        let keys: Vec<Vec<_>> =
            (0..threads).map(|_| (0..CALLS).map(|_| draw()).collect()).collect();
        let [ours, cached, moka] =
            medians([&|| time(&keys, ours), &|| time(&keys, with_cached), &|| {
                time(&keys, with_moka)
            }]);
        println!(
            "| {name} | {threads} | {ours:.1} | {cached:.1} | {moka:.1} | {:.1}x |",
            cached / ours
        );
    }
    assert_eq!(LOADS.load(Relaxed), 3 * KEYS, "a timed call missed");
}
