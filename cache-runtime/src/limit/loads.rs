//! `max_loads`: how many bodies run at once for one cache.

use crate::clock::Clock;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const OUTAGE_LOADS: u32 = 64;
/// How long the outage limit may admit nobody before its waiters pass it. Loads that await tasks
/// which they spawned could otherwise hold every permit that those tasks need.
const LONGEST_STALL: Duration = Duration::from_secs(10);

/// Who set a limit. A load that holds a permit exempts those nested in it from limits of no higher rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Outage,
    Stated,
}

pub(crate) struct LoadLimit {
    pub(crate) rank: Rank,
    permits: Arc<Semaphore>,
    admitted: AtomicU64,
    clock: Clock,
}

impl LoadLimit {
    pub(crate) fn new(max_loads: Option<u32>, clock: Clock) -> Self {
        Self {
            rank: if max_loads.is_some() { Rank::Stated } else { Rank::Outage },
            permits: Arc::new(Semaphore::new(max_loads.unwrap_or(OUTAGE_LOADS) as usize)),
            admitted: AtomicU64::new(0),
            clock,
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.permits.available_permits() == 0
    }

    pub(crate) fn try_enter(&self) -> Option<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_owned().ok()
    }

    /// `None` if the load is to run without a permit.
    pub(crate) async fn enter(&self) -> Option<OwnedSemaphorePermit> {
        let mut permit = pin!(self.permits.clone().acquire_owned());
        loop {
            let admitted = self.admitted.load(Relaxed);
            tokio::select! {
                biased;
                permit = &mut permit => {
                    self.admitted.fetch_add(1, Relaxed);
                    return permit.ok();
                }
                () = self.clock.sleep(LONGEST_STALL), if self.rank == Rank::Outage => {
                    if self.admitted.load(Relaxed) == admitted {
                        return None;
                    }
                }
            }
        }
    }
}
