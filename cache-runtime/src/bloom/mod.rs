//! Bloom filters: a cache's knowledge of which keys exist at the origin. Every doubt says "maybe".

mod bits;
mod rebuild;

pub(crate) use bits::{Bits, Probe, Size};
pub use rebuild::RebuildError;

use crate::access::Tier;
use crate::clock::Timestamp;
use crate::key::Key;
use crate::namespace::Namespace;
use crate::store::{StoreError, StoreFuture, Token};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// A filter and its successor share one Redis string, which holds 512 MB.
const MAX_BYTES: u64 = 128 << 20;

/// The size of a cache's Bloom filter, for [`CacheConfig::bloom`](crate::CacheConfig::bloom).
///
/// ```
/// # use cache_runtime::{BloomConfig, CacheConfig};
/// let products = CacheConfig::new().bloom(BloomConfig::new(5_000_000).false_positive_rate(0.001));
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[must_use]
pub struct BloomConfig {
    pub(crate) expected_keys: u64,
    pub(crate) false_positive_rate: f64,
    pub(crate) max_age: Duration,
}

impl BloomConfig {
    /// A filter for this many keys. Default: 1,000,000, which takes 1.2 MB.
    pub const fn new(expected_keys: u64) -> Self {
        Self { expected_keys, false_positive_rate: 0.01, max_age: Duration::from_hours(24) }
    }

    /// The share of absent keys that still reach the body. Default: 0.01.
    pub const fn false_positive_rate(mut self, rate: f64) -> Self {
        self.false_positive_rate = rate;
        self
    }

    /// The age at which a filter that has not been rebuilt disarms. Default: 24 hours.
    pub const fn max_age(mut self, age: Duration) -> Self {
        self.max_age = age;
        self
    }

    fn size(&self) -> Size {
        Size::fitting(self.expected_keys, self.false_positive_rate)
    }

    pub(crate) fn mistake(&self) -> Option<&'static str> {
        if !(1e-9..=0.5).contains(&self.false_positive_rate) {
            Some("a `bloom` false-positive rate must be from 1e-9 to 0.5, such as 0.01 for 1%")
        } else if self.expected_keys == 0 || self.max_age.is_zero() {
            Some("a `bloom` filter's expected keys and `max_age` must be above zero")
        } else if self.size().bytes > MAX_BYTES {
            Some(
                "a `bloom` filter may take 128 MB, which is 112 million keys at 1%: expect fewer keys, or allow a higher rate",
            )
        } else {
            None
        }
    }
}

impl Default for BloomConfig {
    fn default() -> Self {
        Self::new(1_000_000)
    }
}

/// An armed filter's answers.
pub(crate) struct Answers {
    pub(crate) maybe: Vec<bool>,
    /// Whether it holds more keys than it was sized for.
    pub(crate) is_overfull: bool,
}

/// What a finished scan adds to the bits.
#[derive(Clone, Copy)]
pub(crate) struct Finish {
    pub(crate) keys: u64,
    pub(crate) expected_keys: u64,
    pub(crate) armed_until: Timestamp,
}

/// Where filters are kept. Writes reach them through the store's own evictions and puts: a key is
/// added to the live filter and to its successor, and a clear or a tag drops both.
pub(crate) trait Filters: Send + Sync {
    /// `None` if there is no armed filter.
    fn check<'a>(&'a self, cache: &'a str, probes: &'a [Probe])
    -> StoreFuture<'a, Option<Answers>>;

    /// Starts an empty successor, or joins the one of this size that is being built.
    fn begin<'a>(&'a self, cache: &'a str, size: Size) -> StoreFuture<'a, Token>;

    /// Sets more of the successor's bits. False if it has been dropped.
    fn merge<'a>(
        &'a self,
        cache: &'a str,
        token: Token,
        offset: usize,
        bytes: &'a [u8],
    ) -> StoreFuture<'a, bool>;

    /// Makes the successor live. False if it has been dropped.
    fn finish<'a>(&'a self, cache: &'a str, token: Token, finish: Finish) -> StoreFuture<'a, bool>;
}

impl Namespace {
    /// With Redis, even a `local` cache's filter is there, where every writer reaches it.
    pub(crate) fn filters(&self) -> Option<&dyn Filters> {
        match &self.shared {
            Some(shared) => shared.services.as_deref().map(|services| services as _),
            None => Some(&*self.memory),
        }
    }

    async fn call_filters<'a, T>(
        &'a self,
        operation: impl FnOnce(&'a dyn Filters, &'a str) -> StoreFuture<'a, T>,
    ) -> Result<T, StoreError> {
        let filters = self
            .filters()
            .ok_or_else(|| StoreError::refused("a custom store has no Bloom filter"))?;
        self.call(Tier::Shared, |_| operation(filters, &self.name)).await
    }

    /// For each key, whether it may exist.
    pub(crate) async fn might_contain(&self, keys: &[&Key]) -> Vec<bool> {
        // The filter has yet to hear of any write whose eviction is pending.
        if self.shared.as_ref().is_some_and(|shared| shared.backlog.len_of(&self.name) > 0) {
            return vec![true; keys.len()];
        }
        let probes: Vec<_> = keys.iter().map(|key| Probe::of(key.borrowed())).collect();
        let answers =
            self.call_filters(|filters, name| filters.check(name, &probes)).await.ok().flatten();
        self.bloom_overfull
            .store(answers.as_ref().is_some_and(|answers| answers.is_overfull), Relaxed);
        answers.map_or_else(|| vec![true; keys.len()], |answers| answers.maybe)
    }
}
