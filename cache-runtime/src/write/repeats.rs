//! Evictions that are due again later.

use super::removal::{Reach, Removal};
use crate::background;
use crate::clock::{Clock, Timestamp};
use crate::namespace::Common;
use crate::store::Subject;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// Past this many, further repeats become one clear per cache and second.
const MAX_KEYS: usize = 10_000;

#[derive(Default)]
pub(crate) struct Repeats {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

#[derive(Default)]
struct Schedule {
    due: BTreeMap<(Timestamp, Rank), Removal>,
    last_number: u64,
    has_worker: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Numbered(u64),
    Overflow(smol_str::SmolStr),
}

impl Removal {
    pub(super) fn repeat_after(mut self, delay: Duration) {
        let common = self.cache.common.clone();
        let due = common.clock.now().after(delay);
        let mut schedule = common.repeats.schedule.lock();
        schedule.last_number += 1;
        let place = if schedule.due.len() < MAX_KEYS {
            (due, Rank::Numbered(schedule.last_number))
        } else {
            (self.subject, self.reach) = (Subject::All, Reach::Everywhere);
            (Timestamp(due.0.next_multiple_of(1000)), Rank::Overflow(self.cache.name.clone()))
        };
        schedule.due.insert(place, self);
        if !std::mem::replace(&mut schedule.has_worker, true) {
            background::runtime().spawn(fire_when_due(common.clone()));
        }
        common.repeats.changed.notify_one();
    }
}

impl Schedule {
    /// Fires what is due by `now`, and gives the next moment at which something is.
    fn fire(&mut self, now: Timestamp) -> Option<Timestamp> {
        loop {
            let next = self.due.first_entry()?;
            if now < next.key().0 {
                return Some(next.key().0);
            }
            next.remove().defer();
        }
    }
}

impl Repeats {
    /// Waits for those that fall due within `patience`, and fires the rest early.
    pub(crate) async fn fire_all(&self, clock: &Clock, patience: Duration) {
        let limit = clock.now().after(patience);
        let last = self.schedule.lock().due.keys().map(|(due, _)| *due).rfind(|due| *due <= limit);
        // A manual clock would never get there.
        if let (Some(last), Clock::System) = (last, clock) {
            clock.sleep_until(last).await;
        }
        self.schedule.lock().fire(Timestamp::NEVER);
        self.changed.notify_one();
    }
}

async fn fire_when_due(common: Arc<Common>) {
    let Common { repeats, clock, .. } = &*common;
    loop {
        let next = {
            let mut schedule = repeats.schedule.lock();
            let next = schedule.fire(clock.now());
            schedule.has_worker = next.is_some();
            next
        };
        let Some(next) = next else { return };
        tokio::select! {
            () = clock.sleep_until(next) => {}
            () = repeats.changed.notified() => {}
        }
    }
}
