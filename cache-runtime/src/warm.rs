//! Fills caches ahead of traffic, by calling their annotated functions.

use crate::manager::CacheManager;
use crate::schedule::{Scheduled, attempt};
use crate::scopes::reload;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::time::Duration;

const MAX_LISTED_FAILURES: usize = 100;
const KEEP_WARM_CONCURRENCY: usize = 8;

/// How a [`warm`](CacheManager::warm) is going, or went.
#[derive(Debug)]
#[non_exhaustive]
pub struct WarmReport<K, E> {
    /// Calls that returned `Ok`.
    pub warmed: u64,
    /// Calls that returned `Err`.
    pub failed: u64,
    /// The first 100 of those.
    pub failures: Vec<(K, E)>,
}

impl CacheManager {
    /// Calls `function` for each key, `concurrency` at a time, with this manager. A failure does not
    /// stop the rest, and keys that are cached already are only read.
    ///
    /// ```
    /// #[cache_runtime::cacheable(name = "products", key = "id", jitter = "1/3")]
    /// async fn product(id: u64) -> std::io::Result<String> {
    ///     Ok(format!("Tea {id}"))
    /// }
    ///
    /// # #[tokio::main] async fn main() {
    /// let report = cache_runtime::CacheManager::current().warm(1..=100, 16, product).await;
    /// assert_eq!((report.warmed, report.failed), (100, 0));
    /// # }
    /// ```
    pub fn warm<K: Clone, T, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        concurrency: usize,
        function: impl FnMut(K) -> F,
    ) -> impl Future<Output = WarmReport<K, E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        self.warm_with_progress(keys, concurrency, function, |_| {})
    }

    /// As [`warm`](Self::warm), and shows `progress` the report after each key.
    pub fn warm_with_progress<K: Clone, T, E, F>(
        &self,
        keys: impl IntoIterator<Item = K>,
        concurrency: usize,
        function: impl FnMut(K) -> F,
        progress: impl FnMut(&WarmReport<K, E>),
    ) -> impl Future<Output = WarmReport<K, E>>
    where
        F: Future<Output = Result<T, E>>,
    {
        // Collected now, since a future that holds an iterator's closure often cannot be spawned.
        self.warm_each(Vec::from_iter(keys), concurrency, function, progress)
    }

    async fn warm_each<K: Clone, T, E, F>(
        &self,
        keys: Vec<K>,
        concurrency: usize,
        mut function: impl FnMut(K) -> F,
        mut progress: impl FnMut(&WarmReport<K, E>),
    ) -> WarmReport<K, E>
    where
        F: Future<Output = Result<T, E>>,
    {
        let mut report = WarmReport { warmed: 0, failed: 0, failures: Vec::new() };
        let (mut keys, mut calls) = (keys.into_iter(), FuturesUnordered::new());
        loop {
            for key in keys.by_ref().take(concurrency.max(1) - calls.len()) {
                let call = self.scope(function(key.clone()));
                calls.push(async move { call.await.err().map(|error| (key, error)) });
            }
            match calls.next().await {
                None => return report,
                Some(None) => report.warmed += 1,
                Some(Some(failure)) => {
                    report.failed += 1;
                    if report.failures.len() < MAX_LISTED_FAILURES {
                        report.failures.push(failure);
                    }
                }
            }
            progress(&report);
            tokio::task::coop::consume_budget().await;
        }
    }

    /// Now and at each `interval`, [reloads](reload) the keys that `hot_keys` lists, 8 at a time,
    /// until the handle is dropped. Of the processes that use one `name`, one does each round.
    ///
    /// ```
    /// # use std::time::Duration;
    /// #[cache_runtime::cacheable(name = "rankings", ttl = "never")]
    /// async fn ranking(category: u32) -> std::io::Result<Vec<u64>> {
    ///     Ok(vec![3, 1, 2])
    /// }
    ///
    /// # #[tokio::main] async fn main() {
    /// # let manager = cache_runtime::CacheManager::current();
    /// let categories = async || std::io::Result::Ok([1, 2, 3]);
    /// let refreshes = manager.keep_warm("rankings", Duration::from_mins(5), categories, ranking);
    /// # }
    /// ```
    pub fn keep_warm<K, I, L, F, T, E, X>(
        &self,
        name: &str,
        interval: Duration,
        hot_keys: impl FnOnce() -> L + Clone + Send + 'static,
        function: impl FnOnce(K) -> F + Clone + Send + 'static,
    ) -> Scheduled
    where
        K: Clone + Send + 'static,
        I: IntoIterator<Item = K>,
        L: Future<Output = Result<I, X>> + Send + 'static,
        F: Future<Output = Result<T, E>> + Send + 'static,
    {
        let manager = self.clone();
        Scheduled::start(self, self.namespace(name), "warm", interval, move || {
            let (manager, hot_keys, function) =
                (manager.clone(), hot_keys.clone(), function.clone());
            async move {
                let clock = manager.0.common.clock.clone();
                let keys = attempt(clock.clone(), interval, async {
                    hot_keys().await.map(Vec::from_iter)
                })
                .await?;
                let refresh = move |key| {
                    let call = function.clone()(key);
                    let call = attempt(
                        clock.clone(),
                        interval,
                        reload(async { call.await.map(drop).map_err(drop) }),
                    );
                    async { call.await.ok_or(()) }
                };
                Some(manager.warm(keys, KEEP_WARM_CONCURRENCY, refresh).await.failed)
            }
        })
    }
}
