//! What operators see: timings, logs, health, metrics and single entries.

mod health;
mod inspect;
mod metrics;

pub(crate) use health::Vitals;
pub use health::{Concern, Health, HealthConfig};
pub use inspect::{EntryInfo, EntryState};

use crate::clock::{Clock, Timestamp};
use crate::namespace::Namespace;
use crate::stats::Event;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tracing::Span;

const LOG_PERIOD: Duration = Duration::from_secs(10);

/// Lets one event through in each `LOG_PERIOD`.
#[derive(Default)]
pub(crate) struct Throttle(AtomicU64);

impl Throttle {
    pub(crate) fn is_due(&self) -> bool {
        let now = Clock::System.now();
        let due = |quiet_until| (now.0 >= quiet_until).then_some(now.after(LOG_PERIOD).0);
        self.0.fetch_update(Relaxed, Relaxed, due).is_ok()
    }
}

impl Namespace {
    /// The clock is coarse, but the errors of many readings cancel out.
    pub(crate) fn count_read_time(&self, started: Timestamp) {
        self.counters.add(Event::ReadMillis, self.clock().now().0.saturating_sub(started.0));
    }
}

/// Counts the time until it is dropped as time that a read took.
pub(crate) struct ReadTimer<'a>(&'a Namespace, Timestamp);

impl<'a> ReadTimer<'a> {
    pub(crate) fn start(cache: &'a Namespace) -> Self {
        Self(cache, cache.clock().now())
    }
}

impl Drop for ReadTimer<'_> {
    fn drop(&mut self) {
        self.0.count_read_time(self.1);
    }
}

/// Times a body for the first of its caches, if it has one.
pub(crate) struct LoadTimer<'a> {
    started: Option<(&'a Namespace, Timestamp)>,
    #[cfg(feature = "metrics")]
    exactly: std::time::Instant,
}

impl<'a> LoadTimer<'a> {
    pub(crate) fn start(cache: Option<&'a Namespace>) -> Self {
        Self {
            started: cache.map(|cache| (cache, cache.clock().now())),
            #[cfg(feature = "metrics")]
            exactly: std::time::Instant::now(),
        }
    }

    pub(crate) fn span(&self) -> Span {
        let Some((cache, _)) = self.started else { return Span::none() };
        tracing::debug_span!("cache.load", cache = %cache.name)
    }

    pub(crate) fn stop(self) {
        let Some((cache, started)) = self.started else { return };
        cache.counters.add(Event::LoadMillis, cache.clock().now().0.saturating_sub(started.0));
        #[cfg(feature = "metrics")]
        cache.record_load(self.exactly.elapsed());
    }
}
