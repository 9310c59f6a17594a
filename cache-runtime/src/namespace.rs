//! One named cache of one manager: the state that all of its readers and writers share.

use crate::access::Releases;
use crate::bloom::BloomConfig;
use crate::clock::Clock;
use crate::config::CacheConfig;
use crate::limit::{Bucket, LoadLimit, Rank, Windows};
use crate::observe::{HealthConfig, Throttle};
use crate::policy::Policy;
use crate::read::Flights;
use crate::shared::Shared;
use crate::stats::{CacheStats, Counters};
use crate::store::memory::Memory;
use crate::write::Repeats;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;
use smol_str::SmolStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tokio::sync::Semaphore;

/// What all of a manager's caches have in common.
pub(crate) struct Common {
    pub(crate) clock: Clock,
    pub(crate) defaults: CacheConfig,
    pub(crate) shared: Option<Arc<Shared>>,
    pub(crate) repeats: Repeats,
    pub(crate) prefix: String,
    pub(crate) enabled: bool,
    pub(crate) seeded: Option<Mutex<StdRng>>,
    pub(crate) health: HealthConfig,
}

impl Default for Common {
    fn default() -> Self {
        Self {
            clock: Clock::System,
            defaults: CacheConfig::new(),
            shared: None,
            repeats: Repeats::default(),
            prefix: String::new(),
            enabled: true,
            seeded: None,
            health: HealthConfig::default(),
        }
    }
}

impl Common {
    /// Picks an entry's jitter, from 0 to 1.
    pub(crate) fn chance(&self) -> f64 {
        self.seeded.as_ref().map_or_else(rand::random, |rng| rng.lock().random())
    }
}

/// Aligned as [`Binding`](crate::binding::Binding) is.
#[repr(align(128))]
pub(crate) struct Namespace {
    /// Escaped, as it stands in Redis keys.
    pub(crate) name: SmolStr,
    pub(crate) named: CacheConfig,
    pub(crate) common: Arc<Common>,
    pub(crate) shared: Option<Arc<Shared>>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) counters: Counters,
    #[cfg(feature = "metrics")]
    pub(crate) load_metric: once_cell::sync::OnceCell<metrics::Key>,
    pub(crate) defect_logs: Throttle,
    pub(crate) flights: Flights,
    pub(crate) releases: Releases,
    pub(crate) refreshes: Arc<Semaphore>,
    loads: LoadLimit,
    pub(crate) absent_writes: Bucket,
    pub(crate) bloom: BloomConfig,
    pub(crate) bloom_overfull: AtomicBool,
    /// The counts of the rate limit that has this name.
    pub(crate) windows: Windows,
    /// False past the manager's limit on names, where nothing is cached.
    pub(crate) is_listed: bool,
}

impl Namespace {
    pub(crate) fn new(
        name: SmolStr,
        named: CacheConfig,
        common: Arc<Common>,
        is_listed: bool,
    ) -> Self {
        let config = named.or(&common.defaults);
        let policy = Policy::new(&config);
        Self {
            name,
            named,
            shared: common.shared.clone(),
            memory: Memory::new(policy.capacity, config.weigher, common.clock.clone()),
            loads: LoadLimit::new(config.max_loads, common.clock.clone()),
            common,
            counters: Counters::default(),
            #[cfg(feature = "metrics")]
            load_metric: Default::default(),
            defect_logs: Throttle::default(),
            flights: Flights::default(),
            releases: Releases::default(),
            refreshes: Arc::new(Semaphore::new(policy.max_refreshes as usize)),
            absent_writes: Bucket::new(config.max_absent_rate.unwrap_or(1000)),
            bloom: config.bloom.unwrap_or_default(),
            bloom_overfull: AtomicBool::new(false),
            windows: Windows::default(),
            is_listed,
        }
    }

    /// Resolves an attribute's settings between this cache's and the manager's defaults.
    pub(crate) fn policy(&self, attribute: &CacheConfig) -> Policy {
        Policy::new(&self.named.or(attribute).or(&self.common.defaults))
    }

    /// `max_loads`, if it applies now.
    pub(crate) fn load_limit(&self, is_degraded: bool) -> Option<&LoadLimit> {
        let is_recovering = || self.shared.as_ref().is_some_and(|shared| shared.is_recovering());
        (self.loads.rank == Rank::Stated || is_degraded || is_recovering()).then_some(&self.loads)
    }

    /// The name as users wrote it.
    pub(crate) fn title(&self) -> String {
        let decoded = percent_encoding::percent_decode_str(&self.name).decode_utf8_lossy();
        if self.name == "\"\"" { String::new() } else { decoded.into_owned() }
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.common.clock
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let (entries, leases) = self.memory.size();
        let held = self.counters.holds() as usize + self.releases.len();
        let pending = self.shared.as_ref().map_or(0, |shared| shared.backlog.len_of(&self.name));
        CacheStats {
            local_entries: entries as u64,
            in_flight: leases.max(held).max(self.flights.len()) as u64,
            pending_evictions: pending as u64,
            bloom_overfull: self.bloom_overfull.load(Relaxed),
            ..self.counters.read()
        }
    }
}
