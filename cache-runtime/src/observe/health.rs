//! Judges the recent counts against thresholds.

use crate::CacheManager;
use crate::background::Task;
use crate::clock::Timestamp;
use crate::shared::BreakerState;
use crate::stats::CacheStats;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// How much each finished window moves a cache's norm.
const NORM_WEIGHT: f64 = 0.1;

/// The thresholds of [`CacheManager::health`].
///
/// ```
/// let mut thresholds = cache_runtime::HealthConfig::default();
/// thresholds.min_hit_rate = 0.95;
/// let builder = cache_runtime::CacheManager::builder().health(thresholds);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct HealthConfig {
    /// "Recent" is the last one to two of these. Default: 1 minute.
    pub window: Duration,
    /// With fewer recent reads, or loads, their rates are not judged. Default: 100.
    pub min_calls: u64,
    /// Default: 0.8.
    pub min_hit_rate: f64,
    /// Recent loads each second, against their moving average before that. Default: 2.
    pub max_load_factor: f64,
    /// The mean time of a read, hits included. Default: 100 ms.
    pub max_mean_latency: Duration,
    /// The share of Redis's memory. Default: 0.8; 1 turns this off.
    pub max_memory: f64,
    /// The share of Redis's connections. Default: 0.8.
    pub max_connections: f64,
}

impl Default for HealthConfig {
    fn default() -> Self {
        Self {
            window: Duration::from_mins(1),
            min_calls: 100,
            min_hit_rate: 0.8,
            max_load_factor: 2.0,
            max_mean_latency: Duration::from_millis(100),
            max_memory: 0.8,
            max_connections: 0.8,
        }
    }
}

impl HealthConfig {
    pub(crate) fn mistake(&self) -> Option<&'static str> {
        if ![self.min_hit_rate, self.max_memory, self.max_connections]
            .iter()
            .all(|share| (0.0..=1.0).contains(share))
        {
            Some(
                "health's `min_hit_rate`, `max_memory` and `max_connections` are shares from 0 to 1, such as 0.8",
            )
        } else if self.window < Duration::from_secs(1) || !(1.0..).contains(&self.max_load_factor) {
            Some("health's `window` must be at least 1 s, and its `max_load_factor` at least 1")
        } else {
            None
        }
    }
}

/// What [`CacheManager::health`] found. Calls work whatever it says, so do not fail a liveness probe on it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Health {
    /// Empty when all is well.
    pub concerns: Vec<Concern>,
}

/// One threshold that was passed. It displays as a sentence.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant says what its fields are")]
pub enum Concern {
    /// This share of the cache's recent reads were hits.
    HitRate { cache: String, rate: f64 },
    /// The cache is loading this many times as often as is normal for it.
    OriginLoad { cache: String, factor: f64 },
    /// The cache's recent reads took this long on average.
    Latency { cache: String, mean: Duration },
    /// Redis uses this share of its memory.
    Memory(f64),
    /// This share of Redis's connections are in use.
    Connections(f64),
    /// The breaker is open or half open.
    Breaker,
    /// Other processes' evictions are not reaching this one.
    Unsubscribed,
    /// This many evictions are undelivered.
    Backlog(u64),
}

impl fmt::Display for Concern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HitRate { cache, rate } => {
                write!(f, "{cache:?} hits {:.0}% of its reads", rate * 100.0)
            }
            Self::OriginLoad { cache, factor } => {
                write!(f, "{cache:?} loads {factor:.1} times as often as usual")
            }
            Self::Latency { cache, mean } => {
                write!(f, "reads of {cache:?} take {mean:.0?} on average")
            }
            Self::Memory(share) => write!(f, "Redis uses {:.0}% of its memory", share * 100.0),
            Self::Connections(share) => {
                write!(f, "Redis uses {:.0}% of its connections", share * 100.0)
            }
            Self::Breaker => f.write_str("the breaker is open"),
            Self::Unsubscribed => f.write_str("other processes' evictions are not arriving"),
            Self::Backlog(count) => write!(f, "{count} evictions are undelivered"),
        }
    }
}

type Counts = BTreeMap<String, CacheStats>;

pub(crate) struct Vitals {
    windows: Mutex<Windows>,
    /// Keeps the windows turning between calls, from the first one on.
    ticker: OnceCell<Task>,
}

struct Windows {
    /// The counts when the last window began, and when this one did.
    starts: [(Timestamp, Counts); 2],
    /// Each cache's usual loads per second, before both.
    norms: BTreeMap<String, f64>,
}

impl Vitals {
    pub(crate) fn new(now: Timestamp) -> Self {
        let windows = Windows {
            starts: [(now, Counts::new()), (now, Counts::new())],
            norms: BTreeMap::new(),
        };
        Self { windows: Mutex::new(windows), ticker: OnceCell::new() }
    }
}

impl Windows {
    fn turn(&mut self, now: Timestamp, counts: &Counts, window: Duration) {
        let [(began, before), (ended, after)] = &self.starts;
        if now.since(*ended) < window {
            return;
        }
        for (cache, stats) in after {
            let loads = stats.loads - before.get(cache).map_or(0, |stats| stats.loads);
            let rate = loads as f64 / ended.since(*began).as_secs_f64();
            let norm = self.norms.entry(cache.clone()).or_insert(rate);
            *norm += NORM_WEIGHT * (rate - *norm);
        }
        self.starts.swap(0, 1);
        self.starts[1] = (now, counts.clone());
    }

    fn judge(
        &self,
        now: Timestamp,
        cache: &str,
        stats: &CacheStats,
        limits: &HealthConfig,
    ) -> [Option<Concern>; 3] {
        let (began, before) = &self.starts[0];
        let recent =
            |count: fn(&CacheStats) -> u64| count(stats) - before.get(cache).map_or(0, count);
        // What the filter answers never reaches the origin, and could never be a hit.
        let (hits, loads) = (recent(CacheStats::hits), recent(|stats| stats.loads));
        let calls = hits + recent(|stats| stats.misses);
        let reads = calls.saturating_sub(recent(|stats| stats.filtered));
        let (least, name) = (limits.min_calls.max(1), || cache.to_owned());
        let rate = hits as f64 / reads as f64;
        let mean = Duration::from_millis(recent(|stats| stats.read_millis) / calls.max(1));
        let usual =
            self.norms.get(cache).map(|norm| (norm * now.since(*began).as_secs_f64()).max(1.0));
        let factor = usual.map_or(1.0, |usual| loads as f64 / usual);
        [
            (reads >= least && rate < limits.min_hit_rate)
                .then(|| Concern::HitRate { cache: name(), rate }),
            (loads >= least && factor > limits.max_load_factor)
                .then(|| Concern::OriginLoad { cache: name(), factor }),
            (calls >= least && mean > limits.max_mean_latency)
                .then(|| Concern::Latency { cache: name(), mean }),
        ]
    }
}

impl CacheManager {
    /// What is past its [threshold](HealthConfig), in this process. It asks Redis nothing.
    ///
    /// ```
    /// for concern in cache_runtime::CacheManager::current().health().concerns {
    ///     println!("{concern}");
    /// }
    /// ```
    pub fn health(&self) -> Health {
        let (limits, clock, vitals) = (&self.0.common.health, &self.0.common.clock, &self.0.vitals);
        vitals.ticker.get_or_init(|| {
            let (caches, clock, period) =
                (Arc::downgrade(&self.0), clock.clone(), limits.window / 4);
            Task::spawn(async move {
                loop {
                    clock.sleep(period).await;
                    let Some(caches) = caches.upgrade() else { return };
                    Self(caches).health();
                }
            })
        });
        let mut windows = vitals.windows.lock();
        let (now, counts) = (clock.now(), self.stats());
        windows.turn(now, &counts, limits.window);
        let of_caches =
            counts.iter().flat_map(|(cache, stats)| windows.judge(now, cache, stats, limits));
        let of_store = self.store_status().into_iter().flat_map(|status| {
            [
                (status.memory.min(1.0) > limits.max_memory)
                    .then_some(Concern::Memory(status.memory)),
                (status.connections > limits.max_connections)
                    .then_some(Concern::Connections(status.connections)),
                (status.breaker != BreakerState::Closed).then_some(Concern::Breaker),
                (!status.subscribed).then_some(Concern::Unsubscribed),
                (status.pending_evictions > 0)
                    .then_some(Concern::Backlog(status.pending_evictions)),
            ]
        });
        Health { concerns: of_store.chain(of_caches).flatten().collect() }
    }
}
