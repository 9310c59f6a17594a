//! What a read does after a miss: it earns the right to load or joins another's load, and stores.

use super::flight::{Duty, Flight, Turn};
use super::flights::Lead;
use super::single::{MAX_LOOKS, Read};
use crate::access::{Hold, Tier};
use crate::context::Context;
use crate::limit::LoadLimit;
use crate::stats::Event;
use crate::store::{Change, Entry, Purpose};
use crate::value::Answer;

/// Waits after which a caller stops going back to the end of the line.
const PATIENT_WAITS: usize = 3;

impl Read {
    /// Joins the load that the last look saw, without waiting for it yet.
    pub(super) fn await_later(&mut self) {
        if let Some(lease) = self.seen.load() {
            self.awaited = Some(Flight::of(&self.access.slot, lease.token));
        }
    }

    /// The value of the load that it joined, stored or not.
    pub(super) fn take_awaited(&mut self) -> Option<Answer> {
        let delivered = self.awaited.as_ref().and_then(|flight| flight.answer());
        let (answer, is_makeshift) =
            self.take_fresh().map(|answer| (answer, false)).or(delivered)?;
        self.is_makeshift = is_makeshift;
        self.accepts(&answer).then(|| self.joined(answer))
    }

    /// Gives the lease up, and with it the duty to those who wait.
    pub(super) fn release(&mut self) {
        self.hold = None;
        self.lead.close();
        self.duties.clear();
    }

    pub(super) async fn take_lease(&mut self) -> bool {
        let keep = self.seen.entry.as_ref().map(|(life, _)| *life);
        match self.access.lease(std::mem::take(&mut self.seen.basis), keep, Purpose::Load).await {
            Ok(hold) => self.begin_holding(hold),
            Err(_) => {
                self.degrade();
                false
            }
        }
    }

    /// [`take_lease`](Self::take_lease) for the usual miss in the process, which needs no look.
    #[inline]
    pub(super) fn take_vacant_lease(&mut self) -> bool {
        self.begin_holding(self.access.lease_vacant())
    }

    #[inline]
    fn begin_holding(&mut self, hold: Option<Hold>) -> bool {
        if let Some(hold) = hold.as_ref().filter(|_| self.access.binding.policy.sync) {
            self.lead = Lead::begin(&self.access.slot, hold.token);
        }
        self.hold = hold;
        self.hold.is_some()
    }

    /// `max_loads`, if it applies to this read's load.
    pub(super) fn load_limit(&self) -> Option<&LoadLimit> {
        self.access.slot.cache.load_limit(self.access.is_degraded())
    }

    /// Whether this read's answer is one that must not last in an enclosing cache.
    pub(super) fn is_makeshift(&self) -> bool {
        self.is_makeshift || self.access.is_degraded()
    }

    /// Whether [`claim`](Self::claim) would begin by waiting for another caller's value.
    pub(super) fn would_join(&self) -> bool {
        self.seen.load().is_some() && self.access.binding.policy.sync
    }

    /// After a miss: takes or shares the lease, or, if this call `waits`, gives another's answer.
    pub(super) async fn claim(&mut self, context: &Context, mut waits: bool) -> Option<Answer> {
        // The loader may be queueing for the very permit that an enclosing load holds.
        waits &= !(context.permit.is_some() && self.load_limit().is_some_and(LoadLimit::is_full));
        let mut waited = 0;
        for _ in 0..MAX_LOOKS {
            if let Some(answer) = self.take_fresh() {
                return Some(self.joined(answer));
            }
            let (slot, policy) = (&self.access.slot, &self.access.binding.policy);
            match self.seen.rival() {
                None => {
                    if self.take_lease().await {
                        return None;
                    }
                }
                Some(_) if context.is_loading(&slot.address) => return None,
                Some(lease) if waits => {
                    waited += 1;
                    match Flight::wait(slot, lease, policy.lock_wait, waited <= PATIENT_WAITS).await
                    {
                        Turn::Answered(answer, is_makeshift) if self.accepts(&answer) => {
                            self.is_makeshift = is_makeshift;
                            return Some(self.joined(answer));
                        }
                        Turn::Retry => {}
                        Turn::Load(duty) => {
                            self.duties.push(duty);
                            waits = false;
                        }
                        Turn::Answered(..) | Turn::LoadAlone => waits = false,
                    }
                    self.waited_in_vain = !waits;
                }
                Some(lease) => {
                    let shares = lease.purpose == Purpose::Load;
                    self.hold =
                        shares.then(|| Hold::borrowed(slot.clone(), lease.token, policy.lock_ttl));
                    return None;
                }
            }
            self.look().await;
        }
        None
    }

    pub(super) fn joined(&mut self, answer: Answer) -> Answer {
        self.access.slot.count(Event::Joined);
        self.deliver(&answer);
        answer
    }

    fn deliver(&mut self, answer: &Answer) {
        let duties = self.duties.drain(..).chain(self.lead.close());
        duties.for_each(|duty| duty.deliver(answer, self.is_makeshift));
    }

    pub(super) fn may_store(&self) -> bool {
        self.may_store && self.access.binding.may_store()
    }

    /// What is built on a makeshift answer is kept only as an outage's own copy.
    pub(super) fn entry(&self, answer: Answer) -> Option<Entry> {
        let may_store = self.may_store() && (!self.is_makeshift || self.access.is_degraded());
        may_store.then(|| self.access.entry(answer, &self.lifetimes)).flatten()
    }

    /// Stores what the body gave, and hands it to this process's waiters whether or not it is stored.
    pub(super) async fn fill(&mut self, answer: Answer) {
        // Memory stores at once, so no waiter is to come. With none, it takes the value uncopied.
        if self.access.slot.tier == Tier::Memory {
            self.duties.extend(self.lead.close());
        }
        let for_waiters = (self.lead.is_open() || !self.duties.is_empty()).then(|| answer.clone());
        if let Some(hold) = self.hold.take() {
            match self.entry(answer) {
                Some(entry) => _ = self.access.store(hold, entry, Change::Fill).await,
                // A released waiter ends a hung loader's lease too, or each later caller would wait on it.
                None if hold.is_owned() || !self.duties.is_empty() => {
                    hold.finish(Change::Discard).await;
                }
                None => {}
            }
        }
        if let Some(answer) = for_waiters {
            self.deliver(&answer);
        }
    }

    pub(super) fn fail(&mut self) {
        self.access.slot.count(Event::FailedLoad);
        if let Some(hold) = &mut self.hold {
            hold.set_on_drop(Change::Fail);
        }
        self.pause_on_drop();
        self.hold = None;
        self.duties.drain(..).chain(self.lead.close()).for_each(Duty::fail);
    }
}
