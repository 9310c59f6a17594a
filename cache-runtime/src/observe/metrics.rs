//! Copies the counts to the `metrics` facade, so that a hit never calls it.

use crate::CacheManager;

#[cfg(not(feature = "metrics"))]
impl CacheManager {
    pub(crate) fn keep_publishing(&self) {}
}

#[cfg(feature = "metrics")]
impl CacheManager {
    /// For the process's own manager, which is never dropped.
    pub(crate) fn keep_publishing(&self) {
        let manager = self.clone();
        crate::background::runtime().spawn(async move {
            loop {
                tokio::time::sleep(std::time::Duration::from_secs(1)).await;
                manager.publish_metrics();
            }
        });
    }

    /// Gives the `metrics` recorder this manager's counts as they stand. The installed manager
    /// does so by itself, each second.
    ///
    /// ```
    /// // Just before rendering a scrape:
    /// cache_runtime::CacheManager::current().publish_metrics();
    /// ```
    pub fn publish_metrics(&self) {
        use metrics::{counter, gauge};
        for (cache, stats) in self.stats() {
            let label = [("cache", cache)];
            for (name, count) in stats.counts() {
                counter!(name, &label).absolute(count);
            }
            gauge!("cache_local_entries", &label).set(stats.local_entries as f64);
            gauge!("cache_in_flight", &label).set(stats.in_flight as f64);
            gauge!("cache_pending_evictions", &label).set(stats.pending_evictions as f64);
            gauge!("cache_bloom_overfull", &label).set(u8::from(stats.bloom_overfull));
        }
        if let Some(status) = self.store_status() {
            gauge!("cache_breaker_state").set(status.breaker as u8);
            gauge!("cache_subscribed").set(u8::from(status.subscribed));
            gauge!("cache_redis_memory_ratio").set(status.memory);
            gauge!("cache_redis_connections_ratio").set(status.connections);
            counter!("cache_failovers_total").absolute(status.failovers);
        }
    }
}

#[cfg(feature = "metrics")]
impl crate::namespace::Namespace {
    /// Keeps the key and not the histogram, since a recorder may be installed later.
    pub(super) fn record_load(&self, took: std::time::Duration) {
        use metrics::{Key, Level, Metadata};
        static METADATA: Metadata =
            Metadata::new(module_path!(), Level::INFO, Some(module_path!()));
        let new = || Key::from_parts("cache_load_duration_seconds", &[("cache", self.title())]);
        let key = self.load_metric.get_or_init(new);
        metrics::with_recorder(|recorder| recorder.register_histogram(key, &METADATA)).record(took);
    }
}
