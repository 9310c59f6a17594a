//! `max_absent_rate`: a steady rate, with bursts of ten seconds' worth.

use crate::clock::Timestamp;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const BURST_MICROS: u64 = 10_000_000;

pub(crate) struct Bucket {
    /// `None` for a rate of zero.
    cost_micros: Option<u64>,
    /// When all that was taken will have been earned, in microseconds.
    paid_until: AtomicU64,
}

impl Bucket {
    pub(crate) fn new(per_second: u32) -> Self {
        Self {
            cost_micros: 1_000_000_u64.checked_div(per_second.into()),
            paid_until: AtomicU64::new(0),
        }
    }

    pub(crate) fn take(&self, now: Timestamp) -> bool {
        let now = now.0.saturating_mul(1000);
        let pay = |paid_until: u64| {
            Some(paid_until.max(now) + self.cost_micros?)
                .filter(|until| *until <= now + BURST_MICROS)
        };
        self.paid_until.fetch_update(Relaxed, Relaxed, pay).is_ok()
    }
}
