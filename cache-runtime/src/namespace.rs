//! One named cache of one manager: the state that all of its readers and writers share.

use crate::clock::Clock;
use crate::config::CacheConfig;
use crate::hold::Releases;
use crate::policy::Policy;
use crate::read::Flights;
use crate::shared::Shared;
use crate::stats::{CacheStats, Counters};
use crate::store::memory::Memory;
use crate::write::Repeats;
use smol_str::SmolStr;
use std::sync::Arc;
use tokio::sync::Semaphore;

const OUTAGE_LOADS: u32 = 64;

/// What all of a manager's caches have in common.
pub(crate) struct Common {
    pub(crate) clock: Clock,
    pub(crate) defaults: CacheConfig,
    pub(crate) shared: Option<Arc<Shared>>,
    pub(crate) repeats: Repeats,
}

pub(crate) struct Namespace {
    /// Escaped, as it stands in Redis keys.
    pub(crate) name: SmolStr,
    pub(crate) named: CacheConfig,
    pub(crate) common: Arc<Common>,
    pub(crate) shared: Option<Arc<Shared>>,
    pub(crate) memory: Arc<Memory>,
    pub(crate) counters: Counters,
    pub(crate) flights: Flights,
    /// Each lease held here has a clone, which counts them.
    pub(crate) holds: Arc<()>,
    pub(crate) releases: Releases,
    pub(crate) refreshes: Arc<Semaphore>,
    loads: Arc<Semaphore>,
    always_limits_loads: bool,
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
            common,
            counters: Counters::default(),
            flights: Flights::default(),
            holds: Arc::default(),
            releases: Releases::default(),
            refreshes: Arc::new(Semaphore::new(policy.max_refreshes as usize)),
            loads: Arc::new(Semaphore::new(config.max_loads.unwrap_or(OUTAGE_LOADS) as usize)),
            always_limits_loads: config.max_loads.is_some(),
            is_listed,
        }
    }

    /// Resolves an attribute's settings between this cache's and the manager's defaults.
    pub(crate) fn policy(&self, attribute: &CacheConfig) -> Policy {
        Policy::new(&self.named.or(attribute).or(&self.common.defaults))
    }

    /// The permits of `max_loads`, if a load needs one now.
    pub(crate) fn load_permits(&self, is_degraded: bool) -> Option<&Arc<Semaphore>> {
        let is_recovering = || self.shared.as_ref().is_some_and(|shared| shared.is_recovering());
        (self.always_limits_loads || is_degraded || is_recovering()).then_some(&self.loads)
    }

    pub(crate) fn clock(&self) -> &Clock {
        &self.common.clock
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let (entries, leases) = self.memory.size();
        let held = Arc::strong_count(&self.holds) - 1 + self.releases.len();
        let pending = self.shared.as_ref().map_or(0, |shared| shared.backlog.len_of(&self.name));
        CacheStats {
            local_entries: entries as u64,
            in_flight: leases.max(held).max(self.flights.len()) as u64,
            pending_evictions: pending as u64,
            ..self.counters.read()
        }
    }
}
