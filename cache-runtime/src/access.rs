//! The three steps that reads and puts share: judge what is stored, take a lease, make an entry.

use crate::background::Uncancellable;
use crate::binding::Binding;
use crate::clock::Timestamp;
use crate::hold::Hold;
use crate::key::Key;
use crate::policy::Lifetimes;
use crate::slot::{Slot, Tier};
use crate::stats::Event;
use crate::store::memory::Fence;
use crate::store::{
    Address, Claim, Content, Entry, Lease, Life, Payload, Purpose, Stamp, StoreError, Token,
};
use crate::value::{self, Answer, ValueType};
use std::sync::Arc;
use std::time::Duration;

/// One caller's use of one key, with one type.
pub(crate) struct Access {
    pub(crate) binding: Arc<Binding>,
    pub(crate) slot: Slot,
    pub(crate) value_type: &'static ValueType,
    format: u64,
}

/// What of a record is valid for this caller now.
#[derive(Default)]
pub(crate) struct View {
    pub(crate) now: Timestamp,
    pub(crate) entry: Option<Entry>,
    pub(crate) lease: Option<Lease>,
    /// Why what is there had to be ignored.
    pub(crate) defect: Option<Event>,
    pub(crate) basis: Basis,
}

/// What a claim must repeat of the read before it.
#[derive(Default)]
pub(crate) struct Basis {
    revision: Vec<u8>,
    stamp: Option<Token>,
}

impl Binding {
    pub(crate) fn tier(&self, value_type: &ValueType) -> Tier {
        if self.in_process || value_type.json.is_none() { Tier::Memory } else { Tier::Shared }
    }
}

impl Access {
    pub(crate) fn new(
        binding: Arc<Binding>,
        value_type: &'static ValueType,
        key: Key,
        key_kind: u64,
    ) -> Self {
        let address = Address { cache: binding.cache.name.clone(), key };
        Self {
            slot: Slot { cache: binding.cache.clone(), address, tier: binding.tier(value_type) },
            format: value::format(value_type.digest(), key_kind, binding.policy.version),
            binding,
            value_type,
        }
    }

    pub(crate) async fn look(&self) -> Result<View, StoreError> {
        let Slot { cache, address, tier } = &self.slot;
        let shared = cache.shared_on(*tier);
        let failovers = shared.map(|shared| shared.failovers());
        if let Some(shared) = shared {
            cache.releases.settled(&address.key).await;
            if !shared.may_read(address).await {
                return Err(StoreError::refused("an eviction of this key is pending"));
            }
        }
        let snapshot = self.slot.call(|store, address| store.read(address)).await?;
        if shared.map(|shared| shared.failovers()) != failovers {
            return Err(StoreError::refused("the answer may be from a server that lost evictions"));
        }
        let now = self.slot.now();
        let basis = Basis { revision: snapshot.revision, stamp: snapshot.stamp };
        let mut view = View { now, basis, ..View::default() };
        match snapshot.record {
            None if *tier == Tier::Shared && !view.basis.revision.is_empty() => {
                view.defect = Some(Event::DecodeFailure);
            }
            None => {}
            Some(record) if Some(record.stamp) != snapshot.stamp => {}
            Some(record) if record.format != self.format => view.defect = Some(Event::Mismatch),
            Some(record) => {
                view.entry = record.entry.filter(|entry| now < entry.life.expires_at);
                view.lease = record.lease.filter(|lease| now < lease.until);
            }
        }
        Ok(view)
    }

    /// `None` if the payload does not hold this caller's type.
    pub(crate) fn decode(&self, payload: Payload) -> Option<Answer> {
        match payload.0 {
            Content::Object(value_type, answer) => {
                (value_type.id == self.value_type.id).then_some(answer)
            }
            Content::Bytes { .. } => match payload.as_bytes() {
                [] => Some(None),
                json => (self.value_type.json.as_ref()?.decode)(json).map(Some),
            },
        }
    }

    /// Takes the lease, keeping the entry whose life is `keep`. `None` if the record has changed.
    pub(crate) async fn lease(
        &self,
        basis: Basis,
        keep: Option<Life>,
        purpose: Purpose,
    ) -> Result<Option<Hold>, StoreError> {
        let stamp = match basis.stamp {
            Some(stamp) => stamp,
            None => {
                self.slot
                    .call(|store, address| store.stamp(address.cache(), Stamp::Entries))
                    .await?
            }
        };
        let (slot, lock_ttl) = (self.slot.clone(), self.binding.policy.lock_ttl);
        let until = slot.now().after(lock_ttl);
        let claim =
            Claim { revision: basis.revision, stamp, format: self.format, keep, purpose, until };
        // A lease granted to a caller that has gone must still be given up, or others wait on it.
        Uncancellable::new(async move {
            let token = slot.call(|store, address| store.lease(address, claim)).await?;
            Ok(token.map(|token| Hold::owned(slot, token, lock_ttl)))
        })
        .await
    }

    /// `None` if the answer is not to be stored. One that `is_makeshift` lasts as an outage's copies do.
    pub(crate) fn entry(
        &self,
        answer: &Answer,
        lifetimes: &Lifetimes,
        is_makeshift: bool,
    ) -> Option<Entry> {
        let now = self.slot.now();
        let mut life = lifetimes.life(now, answer.is_none(), rand::random())?;
        if is_makeshift || self.is_cut_off() {
            let limit = now.after(self.binding.policy.outage_ttl);
            life = Life {
                fresh_until: life.fresh_until.min(limit),
                expires_at: life.expires_at.min(limit),
            };
        }
        let payload = match (self.slot.tier, answer) {
            (Tier::Memory, _) => Payload(Content::Object(self.value_type, answer.clone())),
            (Tier::Shared, None) => Payload::from_bytes(Vec::new()),
            (Tier::Shared, Some(value)) => {
                let Some(json) = (self.value_type.json.as_ref()?.encode)(value) else {
                    self.slot.count(Event::RefusedStore);
                    return None;
                };
                Payload::from_bytes(json)
            }
        };
        Some(Entry { life, payload })
    }

    /// Keeps a near copy of a fresh answer, for `left` from `asked`: when its read began.
    pub(crate) fn copy(&self, fence: &Fence, answer: &Answer, asked: Timestamp, left: Duration) {
        let policy = &self.binding.policy;
        let Some(mut span) = policy.local_ttl else { return };
        if !self.is_subscribed() {
            span = span.min(policy.outage_ttl);
        }
        let life = Life::until(asked.after(span.min(left)));
        let payload = Payload(Content::Object(self.value_type, answer.clone()));
        fence.copy(self.format, Entry { life, payload });
    }

    /// Whether the process's memory stands in for a shared store that failed.
    pub(crate) fn is_degraded(&self) -> bool {
        self.slot.tier != self.binding.tier(self.value_type)
    }

    fn is_subscribed(&self) -> bool {
        self.slot.cache.shared.as_ref().is_none_or(|shared| shared.is_subscribed())
    }

    /// Whether an entry would be an in-process copy that other processes' evictions may not reach.
    fn is_cut_off(&self) -> bool {
        self.is_degraded() || (self.slot.tier == Tier::Memory && !self.is_subscribed())
    }
}
