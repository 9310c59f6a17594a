//! The read path for one key of one cache: find it, else earn the right to load it, then store it.

use super::flight::{Duty, Flight, Lead, Turn};
use crate::access::{Access, Basis, View};
use crate::clock::Timestamp;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::hold::Hold;
use crate::limit::LoadLimit;
use crate::policy::Lifetimes;
use crate::site::Site;
use crate::slot::{Slot, Tier};
use crate::stats::Event;
use crate::store::memory::Fence;
use crate::store::{Change, Entry, Lease, Life, Purpose};
use crate::value::Answer;
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;

/// Waits after which a caller stops going back to the end of the line.
const PATIENT_WAITS: usize = 3;
/// Reads after which a caller gives up on a record that keeps changing, and loads without storing.
pub(super) const MAX_LOOKS: usize = 16;

/// One `#[cacheable]`'s part in one call.
pub struct Read {
    pub(super) site: Option<&'static Site>,
    pub(super) access: Access,
    pub(super) hold: Option<Hold>,
    /// Whether the function can return "absent".
    optional: bool,
    /// Whether the next look may be through one of the `copies`, which may lag.
    may_lag: bool,
    pub(super) lifetimes: Lifetimes,
    may_store: bool,
    pub(super) seen: Seen,
    /// Raised before the last look, if what that saw may be kept or served later.
    pub(super) fence: Option<Arc<Fence>>,
    /// Whether the body that gave the answer had been given a makeshift one.
    pub(super) is_makeshift: bool,
    defect: Option<Event>,
    lead: Lead,
    duties: Vec<Duty>,
    /// The load that a look saw, kept while a batch waits for another key.
    awaited: Option<Arc<Flight>>,
    /// Whether a wait ended with no value: the loader failed or hung.
    pub(super) waited_in_vain: bool,
    /// When the value that this call is refreshing became old.
    pub(super) refreshing: Option<Timestamp>,
    pub(super) refresh_permit: Option<OwnedSemaphorePermit>,
}

/// A [`View`] with its entry decoded.
#[derive(Default)]
pub(super) struct Seen {
    now: Timestamp,
    pub(super) entry: Option<(Life, Answer)>,
    pub(super) lease: Option<Lease>,
    pub(super) basis: Basis,
}

impl Seen {
    /// The lease that stands in a miss's way. A pause does not.
    pub(super) fn rival(&self) -> Option<Lease> {
        self.lease.filter(|lease| lease.purpose != Purpose::Pause)
    }

    fn load(&self) -> Option<Lease> {
        self.lease.filter(|lease| lease.purpose == Purpose::Load)
    }
}

impl Read {
    /// Applies `unless`: the value is returned and not stored.
    pub fn unless(&mut self, holds: bool) {
        self.may_store &= !holds;
    }

    /// Applies the settings that this call computed.
    pub fn configure(&mut self, computed: &CacheConfig) {
        self.lifetimes = self.lifetimes.with(computed, &self.access.slot.cache.named);
    }

    #[inline(always)]
    pub(super) fn new(
        site: Option<&'static Site>,
        access: Access,
        optional: bool,
        context: &Context,
    ) -> Self {
        Self {
            may_lag: access.binding.policy.copies > 1 && context.load.is_none(),
            site,
            lifetimes: access.binding.policy.lifetimes,
            may_store: true,
            access,
            hold: None,
            optional,
            seen: Seen::default(),
            fence: None,
            is_makeshift: false,
            defect: None,
            lead: Lead::NONE,
            duties: Vec::new(),
            awaited: None,
            waited_in_vain: false,
            refreshing: None,
            refresh_permit: None,
        }
    }

    /// Reads the record, from the process's memory if the shared store fails.
    pub(super) async fn look(&mut self) {
        let asked = self.raise_fence();
        let view = loop {
            let view = match std::mem::take(&mut self.may_lag) {
                true => Box::pin(self.access.look_through_copy()).await,
                false => self.access.look().await,
            };
            match view {
                Ok(view) => break view,
                Err(_) => self.degrade(),
            }
        };
        self.absorb(view, asked);
    }

    /// [`look`](Self::look) in one request, for reads that differ only in their keys.
    pub(super) async fn look_many(reads: &mut [Self]) {
        let asked: Vec<_> = reads.iter_mut().map(Self::raise_fence).collect();
        let views = loop {
            let accesses: Vec<_> = reads.iter().map(|read| &read.access).collect();
            let is_one_tier =
                accesses.windows(2).all(|pair| pair[0].slot.tier == pair[1].slot.tier);
            if accesses.is_empty() {
                return;
            } else if is_one_tier && let Ok(views) = Access::look_many(&accesses).await {
                break views;
            }
            reads
                .iter_mut()
                .filter(|read| read.access.slot.tier == Tier::Shared)
                .for_each(Self::degrade);
        };
        for ((read, view), asked) in reads.iter_mut().zip(views).zip(asked) {
            read.absorb(view, asked);
        }
    }

    /// Gives the time, if what the look finds is to be kept as a near copy.
    fn raise_fence(&mut self) -> Option<Timestamp> {
        let Access { slot: Slot { cache, address, tier }, binding, tags, .. } = &self.access;
        let copies = binding.policy.local_ttl.is_some() && *tier == Tier::Shared;
        let serves_later = binding.policy.stale_if_error || binding.policy.soft_timeout.is_some();
        self.fence =
            (copies || serves_later).then(|| Arc::new(cache.memory.fence(&address.key, tags)));
        copies.then(|| cache.clock().now())
    }

    fn absorb(&mut self, view: View, asked: Option<Timestamp>) {
        let View { now, entry, lease, defect, basis } = view;
        let decoded = entry.map(|entry| {
            let answer = self.access.decode(entry.payload).ok_or(Event::DecodeFailure)?;
            if self.accepts(&answer) { Ok((entry.life, answer)) } else { Err(Event::Mismatch) }
        });
        let entry = decoded.transpose();
        if let (None, Some(defect)) = (self.defect, defect.or(entry.as_ref().err().copied())) {
            self.defect = Some(defect);
            self.access.slot.count(defect);
            let cache = &self.access.slot.cache;
            if cache.defect_logs.is_due() {
                tracing::warn!(cache = %cache.name, "an entry is corrupt, or of another type, version or encoding; it is being replaced");
            }
        }
        self.seen = Seen { now, entry: entry.ok().flatten(), lease, basis };
        if let (Some(asked), Some(fence), Some((life, answer))) =
            (asked, &self.fence, &self.seen.entry)
            && now < life.fresh_until
            && !self.access.is_degraded()
        {
            self.access.copy(fence, answer, asked, life.fresh_until.since(now));
        }
    }

    fn degrade(&mut self) {
        self.access.slot.tier = Tier::Memory;
        self.access.slot.count(Event::Degraded);
    }

    pub(super) fn accepts(&self, answer: &Answer) -> bool {
        answer
            .as_ref()
            .map_or(self.optional, |value| (**value).type_id() == self.access.value_type.id)
    }

    pub(super) fn take_fresh(&mut self) -> Option<Answer> {
        let now = self.seen.now;
        self.seen.entry.take_if(|(life, _)| now < life.fresh_until).map(|(_, answer)| answer)
    }

    pub(super) fn count_hit(&self, answer: &Answer) {
        let slot = &self.access.slot;
        slot.count(if slot.tier == Tier::Memory { Event::LocalHit } else { Event::SharedHit });
        if answer.is_none() {
            slot.count(Event::AbsentHit);
        }
    }

    /// Reads once, and gives the answer if it is fresh.
    pub(super) async fn get(&mut self) -> Option<Answer> {
        self.look().await;
        self.take_hit()
    }

    pub(super) fn take_hit(&mut self) -> Option<Answer> {
        self.take_fresh().inspect(|answer| self.count_hit(answer))
    }

    /// Whether the Bloom filter may answer this miss. A degraded read does not wait on it again.
    pub(super) fn asks_filter(&self, context: &Context) -> bool {
        self.access.binding.policy.ask_bloom
            && self.optional
            && !context.is_writing
            && !self.access.is_degraded()
    }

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
