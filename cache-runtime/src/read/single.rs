//! One call's read of one key of one cache, and what it finds there.

use super::flight::{Duty, Flight};
use super::flights::Lead;
use crate::access::{Access, Basis, Hold, Slot, Tier, View};
use crate::clock::Timestamp;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::policy::Lifetimes;
use crate::site::Site;
use crate::stats::Event;
use crate::store::memory::Fence;
use crate::store::{Lease, Life, Purpose};
use crate::value::Answer;
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;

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
    pub(super) may_store: bool,
    pub(super) seen: Seen,
    /// Raised before the last look, if what that saw may be kept or served later.
    pub(super) fence: Option<Arc<Fence>>,
    /// Whether the body that gave the answer had been given a makeshift one.
    pub(super) is_makeshift: bool,
    defect: Option<Event>,
    pub(super) lead: Lead,
    pub(super) duties: Vec<Duty>,
    /// The load that a look saw, kept while a batch waits for another key.
    pub(super) awaited: Option<Arc<Flight>>,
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

    pub(super) fn load(&self) -> Option<Lease> {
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

    pub(super) fn degrade(&mut self) {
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
}
