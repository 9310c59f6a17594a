//! A rate limit's counts in this process.

use super::Rate;
use crate::clock::Timestamp;
use crate::key::Key;
use foldhash::HashMap;
use parking_lot::Mutex;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

/// Past this many open windows, the one nearest its end is forgotten.
const MAX_WINDOWS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Windows(Mutex<Table>);

#[derive(Default)]
struct Table {
    open: HashMap<(Rate, Key), Window>,
    by_end: BinaryHeap<Reverse<(Timestamp, (Rate, Key))>>,
}

struct Window {
    used: u32,
    end: Timestamp,
}

impl Window {
    fn check(&self, rate: Rate, now: Timestamp) -> Result<(), Duration> {
        if self.used < rate.permits || self.end <= now { Ok(()) } else { Err(self.end.since(now)) }
    }
}

impl Table {
    /// The open window, or a new one that ends at `end`.
    fn window(&mut self, id: (Rate, Key), now: Timestamp, end: Timestamp) -> &mut Window {
        while let Some(Reverse((first_end, _))) = self.by_end.peek()
            && (*first_end <= now || self.open.len() >= MAX_WINDOWS && !self.open.contains_key(&id))
            && let Some(Reverse((_, ended))) = self.by_end.pop()
        {
            self.open.remove(&ended);
        }
        self.open.entry(id).or_insert_with_key(|id| {
            self.by_end.push(Reverse((end, id.clone())));
            Window { used: 0, end }
        })
    }
}

impl Windows {
    pub(super) fn take(&self, rate: Rate, key: Key, now: Timestamp) -> Result<(), Duration> {
        let mut table = self.0.lock();
        let window = table.window((rate, key), now, now.after(rate.per));
        window.check(rate, now).map(|()| window.used += 1)
    }

    pub(super) fn check(&self, rate: Rate, key: &Key, now: Timestamp) -> Result<(), Duration> {
        self.0
            .lock()
            .open
            .get(&(rate, key.clone()))
            .map_or(Ok(()), |window| window.check(rate, now))
    }

    /// Notes Redis's refusal, so that the rest of a flood is refused without asking it.
    pub(super) fn exhaust(&self, rate: Rate, key: Key, now: Timestamp, wait: Duration) {
        let mut table = self.0.lock();
        let window = table.window((rate, key), now, now.after(wait));
        if window.end <= now.after(wait) {
            window.used = rate.permits;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn windows_are_bounded_and_ended_ones_go() {
        let (windows, rate) =
            (Windows::default(), Rate { permits: 1, per: Duration::from_secs(1) });
        let size =
            || Some(windows.0.lock()).map(|table| (table.open.len(), table.by_end.len())).unwrap();
        for key in 0..MAX_WINDOWS + 500 {
            assert_eq!(windows.take(rate, Key::of(&key).unwrap(), Timestamp(0)), Ok(()));
        }
        assert_eq!(size(), (MAX_WINDOWS, MAX_WINDOWS));
        assert_eq!(windows.take(rate, Key::from_text("late"), Timestamp(1000)), Ok(()));
        assert_eq!(size(), (1, 1));
    }
}
