//! Stops calls from each paying a deadline for a store that does not answer.

use crate::clock::{Clock, Timestamp};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

/// Whether calls are using the shared store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BreakerState {
    /// They are.
    #[default]
    Closed,
    /// They are not: it failed too many of them.
    Open,
    /// One call may try it, and decides for the rest.
    HalfOpen,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Thresholds {
    pub(crate) failures: u32,
    pub(crate) of_last: u32,
    pub(crate) retry_after: Duration,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { failures: 5, of_last: 10, retry_after: Duration::from_secs(30) }
    }
}

impl Thresholds {
    pub(crate) fn mistake(&self) -> Option<&'static str> {
        let is_sound = (1..=self.of_last).contains(&self.failures) && self.of_last <= 64;
        (!is_sound)
            .then_some("the breaker's `failures` must be from 1 to `of_last`, which is at most 64")
    }
}

pub(super) struct Breaker {
    thresholds: Thresholds,
    clock: Clock,
    /// True while closed with no failure in the window, when calls need not take the lock.
    is_calm: AtomicBool,
    phase: Mutex<Phase>,
}

#[derive(Clone, Copy)]
enum Phase {
    /// One bit for each recent call, set for a failure.
    Closed {
        outcomes: u64,
    },
    Open {
        until: Timestamp,
    },
    Probing,
}

/// Leave to call the store. A probe that is dropped unreported passes its turn on.
pub(super) struct Pass<'a> {
    breaker: &'a Breaker,
    is_probe: bool,
}

impl Breaker {
    pub(super) fn new(thresholds: Thresholds, clock: Clock) -> Self {
        let phase = Mutex::new(Phase::Closed { outcomes: 0 });
        Self { thresholds, clock, is_calm: true.into(), phase }
    }

    pub(super) fn state(&self) -> BreakerState {
        match *self.phase.lock() {
            Phase::Closed { .. } => BreakerState::Closed,
            Phase::Open { until } if self.clock.now() < until => BreakerState::Open,
            Phase::Open { .. } | Phase::Probing => BreakerState::HalfOpen,
        }
    }

    pub(super) fn admit(&self) -> Option<Pass<'_>> {
        let mut is_probe = false;
        if !self.is_calm.load(Relaxed) {
            let phase = &mut *self.phase.lock();
            match *phase {
                Phase::Closed { .. } => {}
                Phase::Open { until } if until <= self.clock.now() => {
                    (*phase, is_probe) = (Phase::Probing, true);
                }
                Phase::Open { .. } | Phase::Probing => return None,
            }
        }
        Some(Pass { breaker: self, is_probe })
    }

    /// The store has answered one of our own tasks, so a call may try it without waiting longer.
    pub(super) fn hasten(&self) {
        if let Phase::Open { until } = &mut *self.phase.lock() {
            *until = Timestamp(0);
        }
    }
}

impl Pass<'_> {
    pub(super) fn report(mut self, failed: bool) {
        let Breaker { thresholds, clock, is_calm, phase } = self.breaker;
        if !failed && is_calm.load(Relaxed) {
            return;
        }
        let phase = &mut *phase.lock();
        let window = u64::MAX >> (u64::BITS - thresholds.of_last);
        let outcomes = match (*phase, std::mem::take(&mut self.is_probe)) {
            (_, true) if failed => window,
            (_, true) => {
                tracing::info!("the cache's store answers again");
                0
            }
            (Phase::Closed { outcomes }, false) => (outcomes << 1 | u64::from(failed)) & window,
            // It began before the breaker opened.
            (_, false) => return,
        };
        *phase = if outcomes.count_ones() < thresholds.failures {
            Phase::Closed { outcomes }
        } else {
            Phase::Open { until: clock.now().after(thresholds.retry_after) }
        };
        is_calm.store(outcomes == 0, Relaxed);
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        if self.is_probe {
            *self.breaker.phase.lock() = Phase::Open { until: Timestamp(0) };
        }
    }
}
