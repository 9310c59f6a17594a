//! The callers in this process that wait on one lease, and who among them loads next.

use crate::access::Slot;
use crate::clock::Timestamp;
use crate::store::{Ending, Lease, Purpose, Token};
use crate::value::Answer;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::Notify;

/// How soon a waiter notices a lease that ended with no word: its process died, or the notice was lost.
const RECHECK_PERIOD: Duration = Duration::from_millis(250);

pub(super) struct Flight {
    pub(super) slot: Slot,
    pub(super) token: Token,
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    answer: Option<(Answer, bool)>,
    ending: Option<Ending>,
    failures: usize,
    /// Callers that are loading on the others' behalf.
    workers: usize,
    /// Whether someone here will learn how the lease ends: its holder, or a watcher.
    observers: usize,
    next_release: Option<Timestamp>,
}

impl State {
    fn end(&mut self, ending: Ending) {
        if self.ending.is_none() {
            self.ending = Some(ending);
            self.failures += usize::from(ending == Ending::Failed);
        }
    }
}

pub(super) enum Turn {
    /// The load's value, and whether it was built on a makeshift answer.
    Answered(Answer, bool),
    /// Read the store again.
    Retry,
    /// Load now, for those who still wait.
    Load(Duty),
    /// Load now: waiting has failed twice.
    LoadAlone,
}

impl Flight {
    pub(super) fn answer(&self) -> Option<(Answer, bool)> {
        self.state.lock().answer.clone()
    }

    pub(super) fn new(slot: &Slot, token: Token) -> Arc<Self> {
        Arc::new(Self {
            slot: slot.clone(),
            token,
            state: Mutex::default(),
            changed: Notify::new(),
        })
    }

    pub(super) fn holders_duty(self: Arc<Self>) -> Duty {
        let mut state = self.state.lock();
        state.workers += 1;
        state.observers += 1;
        drop(state);
        Duty { flight: self, holds_lease: true }
    }

    /// Waits on `lease`. A caller that has retried enough is no longer `patient`, so that a key
    /// that is evicted again and again cannot starve it.
    pub(super) async fn wait(
        slot: &Slot,
        lease: Lease,
        lock_wait: Duration,
        patient: bool,
    ) -> Turn {
        let flight = Self::of(slot, lease.token);
        if lease.purpose == Purpose::Put {
            // Nobody waits for a put: one caller loads at once, and cannot store.
            flight.state.lock().end(Ending::Discarded);
        }
        let clock = slot.cache.clock();
        let mut watch = None;
        loop {
            let changed = flight.changed.notified();
            let next_release = {
                let mut state = flight.state.lock();
                let now = clock.now();
                let next_release = *state.next_release.get_or_insert(now.after(lock_wait));
                if let Some((answer, is_makeshift)) = &state.answer {
                    return Turn::Answered(answer.clone(), *is_makeshift);
                } else if state.failures >= 2 {
                    return Turn::LoadAlone;
                } else if patient && matches!(state.ending, Some(Ending::Stored | Ending::Lost)) {
                    return Turn::Retry;
                } else if (state.ending.is_some() && state.workers == 0) || now >= next_release {
                    state.next_release = Some(now.after(lock_wait));
                    state.workers += 1;
                    return Turn::Load(Duty { flight: flight.clone(), holds_lease: false });
                } else if state.ending.is_none() && state.observers == 0 {
                    state.observers += 1;
                    let watcher = Watcher(&flight);
                    watch = Some(Box::pin(async move {
                        let ending = lease_end(slot, lease.token).await;
                        watcher.0.state.lock().end(ending);
                        drop(watcher);
                    }));
                }
                next_release
            };
            tokio::select! {
                () = changed => {}
                () = clock.sleep_until(next_release) => {}
                Some(()) = futures_util::future::OptionFuture::from(watch.as_mut()) => watch = None,
            }
        }
    }

    fn update(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.state.lock());
        self.changed.notify_waiters();
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        self.unlist();
    }
}

/// The one waiter that asks the store about the lease. If it leaves, another takes its place.
struct Watcher<'a>(&'a Flight);

impl Drop for Watcher<'_> {
    fn drop(&mut self) {
        self.0.update(|state| state.observers -= 1);
    }
}

/// Resolves when the lease has ended.
pub(super) async fn lease_end(slot: &Slot, token: Token) -> Ending {
    let rechecks = async {
        loop {
            slot.cache.clock().sleep(RECHECK_PERIOD).await;
            let snapshot =
                slot.call(|store, address| store.read(address, &[])).await.unwrap_or_default();
            let record = snapshot.record.filter(|record| Some(record.stamp) == snapshot.stamp);
            let lease =
                record.and_then(|record| record.lease).filter(|lease| slot.now() < lease.until);
            if !lease.is_some_and(|lease| lease.token == token && lease.purpose == Purpose::Load) {
                return Ending::Lost;
            }
        }
    };
    tokio::select! {
        biased;
        Ok(ending) = slot.store().watch(&slot.address, token) => ending,
        ending = rechecks => ending,
    }
}

/// A loader's obligation to a flight. Dropping it unmet hands the load to one waiter.
pub(super) struct Duty {
    pub(super) flight: Arc<Flight>,
    holds_lease: bool,
}

impl Duty {
    pub(super) fn deliver(self, answer: &Answer, is_makeshift: bool) {
        self.flight.state.lock().answer.get_or_insert_with(|| (answer.clone(), is_makeshift));
        // A hung loader keeps the flight alive, and later callers must not find this answer in it.
        self.flight.unlist();
    }

    pub(super) fn fail(self) {
        let mut state = self.flight.state.lock();
        if self.holds_lease {
            state.end(Ending::Failed);
        } else {
            state.failures += 1;
        }
    }
}

impl Drop for Duty {
    fn drop(&mut self) {
        self.flight.update(|state| {
            state.workers -= 1;
            if self.holds_lease {
                state.observers -= 1;
                state.end(Ending::Lost);
            }
        });
    }
}
