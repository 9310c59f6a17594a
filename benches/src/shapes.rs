//! In-process hits on other keys and values than integers, and reads mixed with evictions.

use crate::memory::{block_on, time};
use crate::rounds::medians;
use cache_runtime::{CacheConfig, CacheManager, cache_evict, cacheable};
use cached::macros::concurrent_cached;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use std::hint::black_box;
use std::sync::{Arc, LazyLock};
use uuid::Uuid;

const KEYS: u64 = 1000;
const CALLS: u64 = 300_000;

static UUIDS: LazyLock<Vec<Uuid>> = LazyLock::new(|| {
    let mut rng = StdRng::seed_from_u64(2);
    (0..KEYS).map(|_| Uuid::from_u128(rng.random())).collect()
});
static PATHS: LazyLock<Vec<String>> = LazyLock::new(|| {
    (0..KEYS).map(|id| format!("/catalogue/{}/{id}", "green-tea/".repeat(10))).collect()
});

/// The same function under both caches, and their times for one and two threads.
macro_rules! compare {
    ($name:literal, ($($argument:ident: $type:ty = $given:expr),*) -> $output:ty = $body:expr, $id:ident $(, $($cached:tt)*)?) => {{
        #[cacheable(name = $name, ttl = "30m", jitter = "1/3", sync)]
        async fn ours($($argument: $type),*) -> $output {
            $body
        }
        #[concurrent_cached(max_size = 200_000, ttl_secs = 1800 $(, $($cached)*)?)]
        async fn theirs($($argument: $type),*) -> $output {
            $body
        }
        let keys = [(); 2].map(|()| (0..CALLS).map(|call| call * 7919 % KEYS).collect());
        let ours = async |$id: u64| (black_box(ours($($given),*).await), Some($id)).1;
        let theirs = async |$id: u64| (black_box(theirs($($given),*).await), Some($id)).1;
        row($name, &keys, ours, theirs);
    }};
}

fn row(
    name: &str,
    keys: &[Vec<u64>; 2],
    ours: impl AsyncFn(u64) -> Option<u64> + Sync,
    theirs: impl AsyncFn(u64) -> Option<u64> + Sync,
) {
    print!("| {name} |");
    for keys in [&keys[..1], keys] {
        let [ours, theirs] = medians([&|| time(keys, &ours), &|| time(keys, &theirs)]);
        print!(" {ours:.0} | {theirs:.0} | {:.1}x |", theirs / ours);
    }
    println!();
}

#[cacheable(name = "mixed", ttl = "30m")]
async fn mixed(id: u64) -> Option<u64> {
    Some(id)
}

#[cache_evict(name = "mixed", key = "id")]
async fn change(id: u64) -> Option<u64> {
    Some(id)
}

#[concurrent_cached(max_size = 10_000, ttl_secs = 1800)]
async fn mixed_theirs(id: u64) -> Option<u64> {
    Some(id)
}

pub fn measure() {
    let builder = CacheManager::builder().cache("mixed", CacheConfig::new().capacity(10_000));
    block_on(builder.build()).unwrap().install().unwrap();
    println!("\nIn the process, nanoseconds each\n");
    println!(
        "| calls | ours | cached | ratio | ours, 2 threads | cached | ratio |\n|---|---|---|---|---|---|---|"
    );
    compare!("integer key", (id: u64 = id) -> u64 = id, id);
    compare!("UUID key", (key: Uuid = UUIDS[id as usize]) -> u128 = key.as_u128(), id);
    compare!("tuple key", (shop: u32 = 7, id: u64 = id) -> u64 = u64::from(shop) + id, id);
    compare!("115-byte text key", (path: &str = &PATHS[id as usize]) -> usize = path.len(), id, key = "String", convert = "{ path.to_owned() }");
    compare!("300-byte value", (id: u64 = id) -> String = format!("{id:300}"), id);
    compare!("30 KB value in an `Arc`", (id: u64 = id) -> Arc<String> = Arc::new(format!("{id:30000}")), id);

    let (mut rng, zipf) = (StdRng::seed_from_u64(3), Zipf::new(100_000.0, 1.0).unwrap());
    // The last digit picks the tenth of the calls that evict.
    let keys = [(); 2].map(|()| {
        (0..CALLS).map(|_| rng.sample(zipf) as u64 * 10 + rng.random_range(0..10)).collect()
    });
    let ours = async |call: u64| {
        if call.is_multiple_of(10) { change(call / 10).await } else { mixed(call / 10).await }
            .and(Some(call))
    };
    let theirs = async |call: u64| {
        if call.is_multiple_of(10) {
            let _ = cached::ConcurrentCached::cache_remove(MIXED_THEIRS.get()?, &(call / 10));
        } else {
            mixed_theirs(call / 10).await?;
        }
        Some(call)
    };
    block_on(mixed_theirs(0));
    row("10% evictions, Zipf over ten times the capacity", &keys, ours, theirs);
}
