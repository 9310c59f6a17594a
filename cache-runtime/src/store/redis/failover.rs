//! Notices that another server, or a restarted one, has taken a primary's place. Replication is
//! asynchronous and snapshots are old, so it may hold values that this process had evicted.

use foldhash::HashMap;
use parking_lot::Mutex;
use smol_str::SmolStr;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// How far behind a promoted replica is taken to have been.
const REPLICA_LAG: Duration = Duration::from_secs(60);
/// Twice the names that a manager caches under.
const MAX_CACHES: usize = 20_000;

/// What one primary's `INFO` says.
pub(super) struct Info(pub(super) String);

impl Info {
    pub(super) fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn positive(&self, name: &str) -> Option<f64> {
        self.field(name)?.parse().ok().filter(|number| *number > 0.0)
    }

    pub(super) fn memory(&self) -> Option<f64> {
        Some(
            self.positive("used_memory")?
                / self.positive("maxmemory").or(self.positive("total_system_memory"))?,
        )
    }

    pub(super) fn connections(&self) -> Option<f64> {
        Some(self.positive("connected_clients")? / self.positive("maxclients")?)
    }

    fn run_id(&self) -> &str {
        self.field("run_id").unwrap_or_default()
    }

    fn uptime(&self) -> Duration {
        Duration::from_secs(
            self.field("uptime_in_seconds").and_then(|text| text.parse().ok()).unwrap_or(0),
        )
    }
}

#[derive(Default)]
pub(super) struct Failovers {
    /// The primaries' run ids, and when they were last seen.
    known: Mutex<Option<(BTreeSet<String>, Instant)>>,
    last_writes: Mutex<HashMap<SmolStr, Instant>>,
}

/// Caches written from this moment on may have lost a write; with `None`, any may have.
pub(super) struct Doubt(Option<Instant>);

impl Failovers {
    /// Called before the write takes its connection, so that it is either listed or sent to the successor.
    pub(super) fn note_write(&self, cache: &SmolStr) {
        let mut last_writes = self.last_writes.lock();
        if last_writes.len() < MAX_CACHES || last_writes.contains_key(cache) {
            last_writes.insert(cache.clone(), Instant::now());
        }
    }

    /// Gives a doubt if a primary that we knew is gone. One that only joins a cluster loses nothing.
    pub(super) fn compare(&self, primaries: &[Info]) -> Option<Doubt> {
        let current: BTreeSet<_> = primaries.iter().map(|info| info.run_id().to_owned()).collect();
        let (known, seen) = self.known.lock().replace((current.clone(), Instant::now()))?;
        let restarted = |info: &Info| {
            !known.contains(info.run_id())
                && info.uptime() <= seen.elapsed() + Duration::from_secs(1)
        };
        let since = seen.checked_sub(REPLICA_LAG).filter(|_| !primaries.iter().any(restarted));
        (!known.is_subset(&current)).then_some(Doubt(since))
    }

    pub(super) fn caches_in(&self, Doubt(since): Doubt) -> Vec<SmolStr> {
        let last_writes = self.last_writes.lock();
        let doubted = last_writes.iter().filter(|(_, written)| Some(**written) >= since);
        doubted.map(|(cache, _)| cache.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn info(run_id: &str, uptime: u32) -> Info {
        Info(format!("# Server\r\nrun_id:{run_id}\r\nuptime_in_seconds:{uptime}\r\n"))
    }

    #[test]
    fn a_promotion_doubts_recent_writes_and_a_restart_doubts_all() {
        let failovers = Failovers::default();
        assert!(failovers.compare(&[info("a", 900)]).is_none());
        assert!(failovers.compare(&[info("a", 901), info("joined", 0)]).is_none());
        failovers.note_write(&"recent".into());
        let promotion = failovers.compare(&[info("b", 900), info("joined", 1)]).unwrap();
        assert!(promotion.0.is_some());
        assert_eq!(failovers.caches_in(promotion), ["recent"]);
        assert!(failovers.caches_in(Doubt(Some(Instant::now() + REPLICA_LAG))).is_empty());
        assert!(failovers.compare(&[info("c", 0), info("joined", 2)]).unwrap().0.is_none());
    }
}
