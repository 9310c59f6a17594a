//! Calls that Redis answers, with the client and a real server on the same machine.

use crate::harness::callers::{Call, Contender, callers, count_load, fill, race};
use crate::harness::rounds::{Results, assert_all_hit};
use crate::harness::{assert_healthy, block_on, install};
use crate::inputs::{Product, Value, scatter};
use crate::local::{TTL, check, our_function};
use crate::options::redis_url;
use crate::report::{Table, cells};
use cache_runtime::{CacheManager, cacheable_many};
use cached::macros::concurrent_cached;
use futures_util::future::join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use std::collections::HashMap;
use std::hint::black_box;
use std::sync::OnceLock;

pub const KEYS: u64 = 10_000;
/// Ids from here on are never filled beforehand.
const UNSEEN: u64 = 1 << 40;

pub type Small = Product<300>;

static CONNECTION: OnceLock<MultiplexedConnection> = OnceLock::new();

pub fn load<V: Value>(id: u64) -> V {
    count_load();
    V::new(id)
}

fn connection() -> MultiplexedConnection {
    CONNECTION.get().unwrap().clone()
}

fn key(name: &str, id: u64) -> String {
    format!("by-hand:{name}:{id}")
}

/// What one would write without a library: `GET`, serde_json, and `SETEX` after a miss.
async fn by_hand<V: Value>(name: &str, id: u64) -> Option<V> {
    let (mut connection, key) = (connection(), key(name, id));
    if let Some(json) = connection.get::<_, Option<Vec<u8>>>(&key).await.unwrap() {
        return serde_json::from_slice(&json).ok();
    }
    let value = load(id);
    let json = serde_json::to_vec(&value).unwrap();
    connection.set_ex::<_, _, ()>(key, json, TTL.as_secs()).await.unwrap();
    Some(value)
}

/// Which ids a row reads.
#[derive(Clone, Copy)]
pub enum Ids {
    Stored(u64),
    Unseen,
}

/// A contender that reads one id a call, and has stored the ids that should hit.
pub fn reader<V: Value, F>(
    name: &'static str,
    ids: Ids,
    read: impl Fn(u64) -> F + Copy + Send + Sync + 'static,
) -> Contender
where
    F: Future<Output = Option<V>> + Send,
{
    let read = move |id| async move { check(read(black_box(id)).await, id) };
    if let Ids::Stored(keys) = ids {
        fill(name, keys, read);
    }
    Contender::new(name, move |call: Call| match ids {
        Ids::Stored(keys) => read(scatter(call.serial) % keys),
        Ids::Unseen => read(UNSEEN + call.serial),
    })
}

type Readers = fn(Ids) -> [Contender; 3];

/// The same function under each contender.
macro_rules! readers {
    ($function:ident, $name:tt, $value:ty) => {
        |ids| {
            our_function!(ours, $name, id: [u64] -> $value = load(id));
            [
                reader("ours", ids, ours),
                reader("cached", ids, |id| async move { $function(id).await.ok() }),
                reader("by hand", ids, |id| by_hand::<$value>($name, id)),
            ]
        }
    };
}

/// `cached` keeps each function's entries under that function's name.
macro_rules! with_cached {
    ($($function:ident: $value:ty),*) => {$(
        #[concurrent_cached(redis = true, ttl_secs = 1800, map_error = |error| format!("{error:?}"))]
        async fn $function(id: u64) -> Result<$value, String> {
            Ok(load(id))
        }
    )*};
}

with_cached!(tiny: u64, small: Small, large: Product<30_000>, huge: Product<1_000_000>);

const TINY_VALUES: Readers = readers!(tiny, "shared-tiny", u64);
const SMALL_VALUES: Readers = readers!(small, "shared-small", Small);
const LARGE_VALUES: Readers = readers!(large, "shared-large", Product<30_000>);
const HUGE_VALUES: Readers = readers!(huge, "shared-huge", Product<1_000_000>);

#[cacheable_many(name = "shared-small", keys = "ids", sync)]
async fn our_batch(ids: Vec<u64>) -> HashMap<u64, Small> {
    ids.into_iter().map(|id| (id, load(id))).collect()
}

/// Ours is one call, `cached` is concurrent calls, and by hand it is one `MGET`.
fn batches(size: u64) -> [Contender; 3] {
    SMALL_VALUES(Ids::Stored(KEYS));
    let ids = move |call: Call| {
        let first = scatter(call.serial) % KEYS;
        (0..size).map(move |step| (first + step * 7919) % KEYS)
    };
    [
        Contender::new("ours", move |call| async move {
            let mut found = our_batch(ids(call).collect()).await;
            ids(call).for_each(|id| check(found.remove(&id), id));
        }),
        Contender::new("cached", move |call| async move {
            let found = join_all(ids(call).map(small)).await;
            ids(call).zip(found).for_each(|(id, found)| check(found.ok(), id));
        }),
        Contender::new("by hand", move |call| async move {
            let keys: Vec<_> = ids(call).map(|id| key("shared-small", id)).collect();
            let found: Vec<Vec<u8>> = connection().mget(keys).await.unwrap();
            for (id, json) in ids(call).zip(found) {
                check(serde_json::from_slice::<Small>(&json).ok(), id);
            }
        }),
    ]
}

pub fn assert_all_missed(results: &Results) {
    for (name, sample) in results {
        assert_eq!(sample.loads, sample.calls, "{name} did not load once for each call");
    }
}

pub fn measure() {
    let manager = install(CacheManager::builder().redis(redis_url()));
    let client = redis::Client::open(redis_url()).unwrap();
    CONNECTION.get_or_init(|| block_on(client.get_multiplexed_async_connection()).unwrap());

    let mut table = Table::new("redis", cells::RATE);
    let mut row = |label: &str, count, verify: fn(&Results), all: &dyn Fn() -> [Contender; 3]| {
        table.measure(&format!("{label}, {}", callers(count)), || {
            let results = race(&all(), count);
            verify(&results);
            assert_healthy(&manager);
            cells::compare(&results, cells::rate)
        });
    };
    for (label, count, readers, keys) in [
        ("hit", 1, SMALL_VALUES, KEYS),
        ("hit", 64, SMALL_VALUES, KEYS),
        ("hit", 512, SMALL_VALUES, KEYS),
        ("hit of 8 B", 64, TINY_VALUES, KEYS),
        ("hit of 30 KB", 64, LARGE_VALUES, 1000),
        ("hit of 1 MB", 8, HUGE_VALUES, 100),
        ("hit among 100,000", 64, SMALL_VALUES, 10 * KEYS),
    ] {
        row(label, count, assert_all_hit, &|| readers(Ids::Stored(keys)));
    }
    for size in [100, 1000] {
        row(&format!("warm batch of {}", cells::count(size)), 1, assert_all_hit, &|| batches(size));
    }
    row("miss and fill", 64, assert_all_missed, &|| SMALL_VALUES(Ids::Unseen));
    table.publish();
}
