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
    /// Keeps a shutdown from passing an eviction that has left the schedule but not yet fired.
    firing: Mutex<()>,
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
    fn take_due(&mut self, now: Timestamp) -> Option<Removal> {
        Some(self.due.first_entry().filter(|next| next.key().0 <= now)?.remove())
    }
}

impl Repeats {
    /// Fires what is due by `now`. An eviction may drop values, so it runs outside the lock.
    fn fire(&self, now: Timestamp) {
        let _in_order = self.firing.lock();
        std::iter::from_fn(|| self.schedule.lock().take_due(now)).for_each(|due| due.defer());
    }

    /// Waits for those that fall due within `patience`, and fires the rest early.
    pub(crate) async fn fire_all(&self, clock: &Clock, patience: Duration) {
        let limit = clock.now().after(patience);
        let last = self.schedule.lock().due.keys().map(|(due, _)| *due).rfind(|due| *due <= limit);
        // A manual clock would never get there.
        if let (Some(last), Clock::System) = (last, clock) {
            clock.sleep_until(last).await;
        }
        self.fire(Timestamp::NEVER);
        self.changed.notify_one();
    }
}

async fn fire_when_due(common: Arc<Common>) {
    let Common { repeats, clock, .. } = &*common;
    loop {
        repeats.fire(clock.now());
        let next = {
            let mut schedule = repeats.schedule.lock();
            let next = schedule.due.keys().next().map(|(due, _)| *due);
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
