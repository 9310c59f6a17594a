//! What the `history` processes did, and the check that no read of theirs was stale.
//!
//! Each key's value is its version at the origin, which every write raises. A read is stale if it
//! gives a version older than a write that had returned before the read began.

use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;
use std::time::Duration;

pub const KEYS: u64 = 16;
pub const LOCAL_TTL: Duration = Duration::from_millis(40);
pub const OUTAGE_TTL: Duration = Duration::from_millis(20);
/// Two ticks of the coarsest clock that the cache may be reading.
const TICKS: Duration = Duration::from_millis(20);

/// Time on the clock that all of this machine's processes share.
pub fn now() -> Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::Monotonic).try_into().unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Act {
    Read {
        has_near_copy: bool,
        degraded: bool,
    },
    /// `delivered` is when its process next had no eviction pending.
    Write {
        delivered: Duration,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Operation {
    pub process: u64,
    pub key: u64,
    pub version: u64,
    pub time: Range<Duration>,
    pub act: Act,
}

#[derive(Debug, Default)]
pub struct Report {
    pub reads: usize,
    pub writes: usize,
    pub degraded_reads: usize,
    /// The stalest that a near copy, and a read in an outage, was within its bound.
    pub stalest_near: Duration,
    pub stalest_degraded: Duration,
    pub violations: Vec<String>,
}

/// One key's writes by version. Each holds the earliest time of it and all later ones.
#[derive(Default)]
struct Overwrites(Vec<(u64, Duration)>);

impl Overwrites {
    fn sort(&mut self) {
        self.0.sort_unstable();
        for position in (1..self.0.len()).rev() {
            self.0[position - 1].1 = self.0[position - 1].1.min(self.0[position].1);
        }
    }

    /// For how long `read`'s value had been overwritten when it began.
    fn staleness(&self, read: &Operation) -> Option<Duration> {
        let first = self.0.partition_point(|(version, _)| *version <= read.version);
        read.time.start.checked_sub(self.0.get(first)?.1)
    }
}

/// Reads that overlap a span in `unseen` are excused: Redis had lost writes, and not every process
/// had seen that yet.
pub fn check(operations: &[Operation], unseen: &[Range<Duration>]) -> Report {
    let (mut by_key, mut report) = (HashMap::<_, Overwrites>::new(), Report::default());
    for write in operations {
        if let Act::Write { delivered } = write.act {
            report.writes += 1;
            by_key.entry((write.key, None)).or_default().0.push((write.version, delivered));
            let own = by_key.entry((write.key, Some(write.process))).or_default();
            own.0.push((write.version, write.time.end));
        }
    }
    by_key.values_mut().for_each(Overwrites::sort);
    let longest_call = operations.iter().map(|call| call.time.end - call.time.start).max();

    for read in operations {
        let Act::Read { has_near_copy, degraded } = read.act else { continue };
        report.reads += 1;
        report.degraded_reads += usize::from(degraded);
        if unseen.iter().any(|span| read.time.start < span.end && span.start < read.time.end) {
            continue;
        }
        let staleness = |writer| by_key.get(&(read.key, writer))?.staleness(read);
        if staleness(Some(read.process)).is_some() {
            report.violations.push(format!("missed its own process's write: {read:?}"));
        }
        let Some(staleness) = staleness(None) else { continue };
        let outage_bound = OUTAGE_TTL + longest_call.unwrap_or_default() + TICKS;
        // A hit on a near cache may be of an outage's copy, without asking Redis at all.
        let follows_outage = || has_near_copy && report.degraded_reads > 0;
        if has_near_copy && staleness <= LOCAL_TTL + TICKS {
            report.stalest_near = report.stalest_near.max(staleness);
        } else if (degraded || follows_outage()) && staleness <= outage_bound {
            report.stalest_degraded = report.stalest_degraded.max(staleness);
        } else {
            report.violations.push(format!("stale by {staleness:?}: {read:?}"));
        }
    }
    report
}
