//! Builds a filter's successor: register it, scan the origin, merge the bits in, and swap.

use super::{Bits, Finish, Probe};
use crate::access::Tier;
use crate::handle::Cache;
use crate::key::{CacheKey, KeyBuffer};
use crate::namespace::Namespace;
use crate::schedule::{Scheduled, attempt};
use crate::store::{StoreError, Token};
use crate::value::LocalValue;
use futures_util::{Stream, StreamExt};
use std::fmt;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Bytes merged by one command, which keeps Redis's pauses short.
const PIECE: usize = 128 << 10;
const KEYS_BETWEEN_YIELDS: u64 = 10_000;

/// Why a Bloom filter was not rebuilt. Reads stay correct: at worst, there is no filter.
#[derive(Debug)]
#[non_exhaustive]
pub enum RebuildError<E> {
    /// Listing the keys failed.
    Scan(E),
    /// The cache was cleared, or lost a tag or its filter, during the rebuild. Try again.
    Interrupted,
    /// Redis failed, or the store is a custom one.
    Store(StoreError),
}

impl<E: fmt::Display> fmt::Display for RebuildError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the Bloom filter was not rebuilt: ")?;
        match self {
            Self::Scan(error) => write!(f, "listing the keys failed: {error}"),
            Self::Interrupted => f.write_str("a clear or a tag eviction interrupted it; try again"),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl<E: fmt::Display + fmt::Debug> std::error::Error for RebuildError<E> {}

impl<T: LocalValue> Cache<T> {
    /// False only if the cache's Bloom filter is sure that `key` does not exist.
    pub async fn might_contain(&self, key: impl CacheKey) -> bool {
        let Some(key) = crate::key::Key::of(&key) else { return true };
        self.binding.cache.might_contain(&[&key]).await[0]
    }

    /// Replaces the cache's Bloom filter with one of the keys that `scan` lists, and gives their
    /// number. `scan` is called once writers are adding to the new filter, so none is missed.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let products = cache_runtime::CacheManager::local().cache::<String>("products");
    /// products.rebuild_bloom(async || std::io::Result::Ok(vec![1, 2, 3])).await?;
    /// assert!(products.might_contain(2).await && !products.might_contain(9).await);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// See [`RebuildError`].
    pub async fn rebuild_bloom<F, I, E>(
        &self,
        scan: impl FnOnce() -> F,
    ) -> Result<u64, RebuildError<E>>
    where
        F: Future<Output = Result<I, E>>,
        I: IntoIterator<Item: CacheKey>,
    {
        let mut rebuild = Rebuild::begin(&self.binding.cache).await?;
        let keys = scan().await.map_err(RebuildError::Scan)?;
        for key in keys {
            rebuild.add(key).await;
        }
        rebuild.finish().await
    }

    /// As [`rebuild_bloom`](Self::rebuild_bloom), without holding all of the keys at once.
    ///
    /// # Errors
    /// See [`RebuildError`].
    pub async fn rebuild_bloom_from_stream<S, K, E>(
        &self,
        scan: impl FnOnce() -> S,
    ) -> Result<u64, RebuildError<E>>
    where
        S: Stream<Item = Result<K, E>>,
        K: CacheKey,
    {
        let mut rebuild = Rebuild::begin(&self.binding.cache).await?;
        let mut keys = pin!(scan());
        loop {
            let key = match keys.next().await {
                Some(key) => key.map_err(RebuildError::Scan)?,
                None => break,
            };
            rebuild.add(key).await;
        }
        rebuild.finish().await
    }

    /// Rebuilds the filter now and then at each `interval`, in one process at a time, until the
    /// handle is dropped. This sheds deleted keys, and arms a filter that a clear had disarmed.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # #[tokio::main] async fn main() {
    /// # let products = cache_runtime::CacheManager::local().cache::<String>("products");
    /// let rebuilds = products.keep_bloom(Duration::from_hours(1), async || std::io::Result::Ok([1, 2, 3]));
    /// # }
    /// ```
    pub fn keep_bloom<F, I, E>(
        &self,
        interval: Duration,
        scan: impl FnOnce() -> F + Clone + Send + 'static,
    ) -> Scheduled
    where
        F: Future<Output = Result<I, E>> + Send + 'static,
        I: IntoIterator<Item: CacheKey + Send, IntoIter: Send> + Send + 'static,
        E: Send + 'static,
    {
        let cache = self.clone();
        Scheduled::start(&self.manager, self.binding.cache.clone(), "bloom", interval, move || {
            let (cache, scan) = (cache.clone(), scan.clone());
            async move {
                attempt(cache.binding.cache.clock().clone(), interval, cache.rebuild_bloom(scan))
                    .await
                    .map(|_| 0)
            }
        })
    }
}

struct Rebuild<'a> {
    cache: &'a Namespace,
    token: Token,
    bits: Bits,
    finish: Finish,
}

impl<'a> Rebuild<'a> {
    async fn begin<E>(cache: &'a Namespace) -> Result<Self, RebuildError<E>> {
        let config = cache.bloom;
        let token = cache.call_filters(|filters, name| filters.begin(name, config.size())).await;
        let token = token.map_err(RebuildError::Store)?;
        let armed_until = cache.store(Tier::Shared).now().after(config.max_age);
        let finish = Finish { keys: 0, expected_keys: config.expected_keys, armed_until };
        Ok(Self { cache, token, bits: Bits::new(config.size()), finish })
    }

    /// A key that fails to serialize is left out, as reads of it never ask the filter.
    fn add<K: CacheKey>(&mut self, key: K) -> impl Future<Output = ()> + use<K> {
        if let Some(encoded) = KeyBuffer::new().encode(&key) {
            self.bits.add(Probe::of(encoded.key));
        }
        self.finish.keys += 1;
        let is_due = self.finish.keys.is_multiple_of(KEYS_BETWEEN_YIELDS);
        async move {
            if is_due {
                tokio::task::yield_now().await;
            }
        }
    }

    async fn finish<E>(self) -> Result<u64, RebuildError<E>> {
        let Self { cache, token, bits, finish } = self;
        let went_on = |result: Result<bool, _>| {
            result.map_err(RebuildError::Store)?.then_some(()).ok_or(RebuildError::Interrupted)
        };
        for (number, piece) in bits.bytes.chunks(PIECE).enumerate() {
            went_on(
                cache
                    .call_filters(|filters, name| filters.merge(name, token, number * PIECE, piece))
                    .await,
            )?;
        }
        went_on(cache.call_filters(|filters, name| filters.finish(name, token, finish)).await)?;
        let is_overfull = finish.keys > finish.expected_keys;
        cache.bloom_overfull.store(is_overfull, Relaxed);
        if is_overfull {
            tracing::warn!(cache = %cache.name, keys = finish.keys, "the Bloom filter is over its expected size: raise it in `BloomConfig`");
        }
        Ok(finish.keys)
    }
}
