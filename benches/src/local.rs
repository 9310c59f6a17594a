//! The in-process contenders, each with its best settings for the same job.
//!
//! All hold the same number of entries for 30 minutes, but for quick_cache, which has no expiry.
//! `cached` has 64 shards, since two threads collide more in its default of four for each core.
//! moka has quick_cache's hasher, since its own is SipHash.

use crate::harness::block_on;
use crate::harness::threads::Player;
use crate::inputs::{Key, Value, load};
use cache_runtime::{CacheConfig, CacheManager};
use cached::ShardedLruTtlCache;
use foldhash::fast::RandomState;
use serde::Serialize;
use std::borrow::Borrow;
use std::convert::Infallible;
use std::hash::Hash;
use std::hint::black_box;
use std::time::Duration;

pub const TTL: Duration = Duration::from_mins(30);

/// A function under the README's attribute.
macro_rules! our_function {
    ($function:ident, $name:tt, $key:ident: [$($type:tt)*] -> $value:ty = $body:expr) => {
        #[cache_runtime::cacheable(
            name = $name, key = $key, ttl = "30m", jitter = "1/3", sync, null_ttl = "5m",
            logical_expire
        )]
        async fn $function($key: $($type)*) -> Option<$value> {
            Some($body)
        }
    };
}

/// The same function as `ours` and as `with_cached`.
macro_rules! functions {
    ($name:tt, $capacity:tt, [$($key:tt)*] -> $value:ty, $mark:expr) => {
        $crate::local::our_function!(
            ours, $name, key: [$($key)*] -> $value = $crate::inputs::load($mark(key))
        );
        #[cached::macros::concurrent_cached(max_size = $capacity, ttl_secs = 1800, shards = 64)]
        async fn with_cached(key: $($key)*) -> Option<$value> {
            Some($crate::inputs::load($mark(key)))
        }
    };
}

pub(crate) use {functions, our_function};

/// Checks a call's result, and keeps the compiler from skipping any of it.
pub fn check<V: Value>(found: Option<V>, mark: u64) {
    assert!(black_box(found).is_some_and(|value| value.mark() == mark), "a wrong value");
}

/// Plays ids by reading their keys.
pub fn reader<K: Key, V: Value>(
    name: &'static str,
    key: impl Fn(u64) -> K + Sync + 'static,
    read: impl AsyncFn(K) -> Option<V> + Sync + 'static,
) -> Player {
    Player::new(name, async move |id| {
        let key = key(id);
        check(read(black_box(key)).await, key.mark());
    })
}

/// A key as the peers take it: borrowed to look it up, and owned only to store it.
pub trait Lookup: Key {
    type Borrowed: Hash + Eq + ToOwned<Owned = Self::Stored> + Sync + ?Sized;
    type Stored: Hash + Eq + Clone + Borrow<Self::Borrowed> + Send + Sync + 'static;

    fn borrowed(&self) -> &Self::Borrowed;
}

macro_rules! stored_as_it_is {
    ($($key:ty),*) => {$(
        impl Lookup for $key {
            type Borrowed = Self;
            type Stored = Self;

            fn borrowed(&self) -> &Self {
                self
            }
        }
    )*};
}

stored_as_it_is!(u64, uuid::Uuid, (u32, u64));

impl Lookup for &'static str {
    type Borrowed = str;
    type Stored = String;

    fn borrowed(&self) -> &str {
        self
    }
}

pub struct Moka<K: Lookup, V>(pub moka::future::Cache<K::Stored, V, RandomState>);

impl<K: Lookup, V: Value> Moka<K, V> {
    pub fn new(capacity: u64) -> Self {
        let builder = moka::future::Cache::builder().max_capacity(capacity).time_to_live(TTL);
        Self(builder.build_with_hasher(RandomState::default()))
    }

    pub async fn read(&self, key: K) -> Option<V> {
        Some(self.0.get_with_by_ref(key.borrowed(), async { load(key.mark()) }).await)
    }
}

pub struct Quick<K: Lookup, V>(pub quick_cache::sync::Cache<K::Stored, V>);

impl<K: Lookup, V: Value> Quick<K, V> {
    pub fn new(capacity: u64) -> Self {
        Self(quick_cache::sync::Cache::new(capacity as usize))
    }

    pub async fn read(&self, key: K) -> Option<V> {
        let load = async { Ok::<_, Infallible>(load(key.mark())) };
        self.0.get_or_insert_async(key.borrowed(), load).await.ok()
    }
}

pub const NAMES: [&str; 4] = ["ours", "cached", "moka", "quick_cache"];

/// moka and quick_cache, which have no attribute.
pub fn libraries<K: Lookup, V: Value>(
    capacity: u64,
    key: impl Fn(u64) -> K + Copy + Sync + 'static,
) -> [Player; 2] {
    [moka::<K, V>(capacity, key), quick::<K, V>(capacity, key)]
}

fn moka<K: Lookup, V: Value>(capacity: u64, key: impl Fn(u64) -> K + Sync + 'static) -> Player {
    let cache = Moka::<K, V>::new(capacity);
    reader("moka", key, async move |key| cache.read(key).await)
}

fn quick<K: Lookup, V: Value>(capacity: u64, key: impl Fn(u64) -> K + Sync + 'static) -> Player {
    let cache = Quick::<K, V>::new(capacity);
    reader("quick_cache", key, async move |key| cache.read(key).await)
}

fn ours<K: Key + Serialize>(capacity: u64, key: impl Fn(u64) -> K + Sync + 'static) -> Player {
    let config = CacheConfig::new().capacity(capacity).ttl(TTL);
    let manager = block_on(CacheManager::builder().defaults(config).build()).unwrap();
    let handle = manager.cache::<u64>("handle");
    reader("ours", key, async move |key: K| {
        Some(handle.get_or_load(key, async { load::<u64>(key.mark()) }).await)
    })
}

fn cached<K: Lookup>(capacity: u64, key: impl Fn(u64) -> K + Sync + 'static) -> Player {
    let builder = ShardedLruTtlCache::<K::Stored, u64>::builder().max_size(capacity as usize);
    let store = builder.ttl(TTL).shards(64).build().unwrap();
    reader("cached", key, async move |key: K| {
        store.get(key.borrowed()).or_else(|| {
            let value = load(key.mark());
            store.set(key.borrowed().to_owned(), value);
            Some(value)
        })
    })
}

/// One of [`NAMES`], empty and with no attribute: ours is the handle, `cached` its macro's store.
pub fn handle<K: Lookup + Serialize>(
    name: &str,
    capacity: u64,
    key: impl Fn(u64) -> K + Sync + 'static,
) -> Player {
    match name {
        "ours" => ours(capacity, key),
        "cached" => cached(capacity, key),
        "moka" => moka::<K, u64>(capacity, key),
        _ => quick::<K, u64>(capacity, key),
    }
}

pub fn handles<K: Lookup + Serialize>(
    capacity: u64,
    key: impl Fn(u64) -> K + Copy + Sync + 'static,
) -> Vec<Player> {
    NAMES.map(|name| handle(name, capacity, key)).into()
}
