//! The three steps that reads and puts share: judge what is stored, take a lease, make an entry.

mod copies;
mod hold;
mod releases;
mod slot;

pub(crate) use copies::COPY_LIFE;
pub(crate) use hold::{Hold, renewing};
pub(crate) use releases::Releases;
pub(crate) use slot::{Slot, Tier};

use crate::background::Uncancellable;
use crate::binding::Binding;
use crate::clock::Timestamp;
use crate::key::{Encoded, Key};
use crate::policy::Lifetimes;
use crate::share::Share;
use crate::stats::Event;
use crate::store::memory::Fence;
use crate::store::{
    Address, Change, Claim, Content, Entry, Lease, Life, Payload, Purpose, Snapshot, Stamp, Store,
    StoreError, StoreFuture, Token,
};
use crate::value::{self, Answer, ValueType};
use futures_util::future::{join, try_join, try_join_all};
use std::time::Duration;

/// How long a new tag's stamp waits for the first entry that is made under it.
const NEW_TAG_LIFE: Duration = Duration::from_mins(10);

/// One caller's use of one key, with one type.
pub(crate) struct Access {
    pub(crate) binding: Share<Binding>,
    pub(crate) slot: Slot,
    pub(crate) value_type: &'static ValueType,
    pub(crate) tags: Vec<Key>,
    /// Without the tags' stamps.
    pub(crate) format: u64,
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
    /// The cache's stamp and the digest of the tags', unless one is missing.
    pub(crate) stamps: Option<(Token, u64)>,
}

impl Binding {
    pub(crate) fn tier(&self, value_type: &ValueType) -> Tier {
        if self.in_process || value_type.wire.is_none() { Tier::Memory } else { Tier::Shared }
    }
}

impl Access {
    #[inline]
    pub(crate) fn new(
        binding: &Share<Binding>,
        value_type: &'static ValueType,
        Encoded { key, kind }: Encoded<'_>,
        tags: &[Key],
    ) -> Self {
        let address = Address { cache: binding.cache.name.clone(), key: key.to_key() };
        Self {
            slot: Slot { cache: binding.cache.clone(), address, tier: binding.tier(value_type) },
            format: value::format((value_type.digest)(), kind, binding.policy.version),
            binding: binding.clone(),
            value_type,
            tags: tags.to_vec(),
        }
    }

    pub(crate) async fn look(&self) -> Result<View, StoreError> {
        let snapshot =
            Self::read([self], |store| store.read(&self.slot.address, &self.tags)).await?;
        Ok(self.judge(snapshot))
    }

    /// [`look`](Self::look) in one request, for accesses that differ only in their keys.
    pub(crate) async fn look_many(all: &[&Self]) -> Result<Vec<View>, StoreError> {
        let addresses: Vec<_> = all.iter().map(|access| &access.slot.address).collect();
        let snapshots = Self::read(all, |store| store.read_many(&addresses, &all[0].tags)).await?;
        Ok(all.iter().zip(snapshots).map(|(access, snapshot)| access.judge(snapshot)).collect())
    }

    /// Runs a read, unless the store's answer could be one that this process knows to be old.
    async fn read<'a, T>(
        all: impl AsRef<[&'a Self]>,
        read: impl FnOnce(&'a dyn Store) -> StoreFuture<'a, T>,
    ) -> Result<T, StoreError> {
        let Slot { cache, tier, .. } = &all.as_ref()[0].slot;
        let Some(shared) = cache.shared_on(*tier) else { return cache.call(*tier, read).await };
        let failovers = shared.failovers();
        for &Self { slot, tags, .. } in all.as_ref() {
            cache.releases.settled(&slot.address.key).await;
            if !shared.may_read(&slot.address, tags).await {
                return Err(StoreError::refused("an eviction of this key is pending"));
            }
        }
        let answer = cache.call(*tier, read).await?;
        if shared.failovers() != failovers {
            return Err(StoreError::refused("the answer may be from a server that lost evictions"));
        }
        Ok(answer)
    }

    fn judge(&self, snapshot: Snapshot) -> View {
        let now = self.slot.now();
        let stamps = snapshot.stamp.zip(value::tag_digest(snapshot.tags.into_iter()));
        let mut view =
            View { now, basis: Basis { revision: snapshot.revision, stamps }, ..View::default() };
        match (snapshot.record, stamps) {
            (None, _) if self.slot.tier == Tier::Shared && !view.basis.revision.is_empty() => {
                view.defect = Some(Event::DecodeFailure);
            }
            (Some(record), Some((stamp, tags))) if record.stamp == stamp => {
                if record.format == self.format ^ tags {
                    view.entry = record.entry.filter(|entry| now < entry.life.expires_at);
                    view.lease = record.lease.filter(|lease| now < lease.until);
                } else if self.tags.is_empty() {
                    view.defect = Some(Event::Mismatch);
                }
            }
            _ => {}
        }
        view
    }

    /// Creates the stamps that are missing, for [`Basis::stamps`].
    pub(crate) async fn stamps(&self) -> Result<(Token, u64), StoreError> {
        let own = self.slot.call(|store, address| store.stamp(address.cache(), Stamp::Entries));
        let (own, tags) =
            try_join(own, self.keep_tags(self.slot.now().after(NEW_TAG_LIFE))).await?;
        Ok((own, value::tag_digest(tags.into_iter().map(Some)).unwrap_or_default()))
    }

    async fn keep_tags(&self, until: Timestamp) -> Result<Vec<Token>, StoreError> {
        let keep = |tag| {
            self.slot.call(move |store, address| store.tag_stamp(address.cache(), tag, until))
        };
        try_join_all(self.tags.iter().map(keep)).await
    }

    /// Ends `hold` by storing `entry`, and makes the tags' stamps outlive it. False if the lease was lost.
    pub(crate) async fn store(
        &self,
        hold: Hold,
        entry: Entry,
        change: fn(Entry) -> Change,
    ) -> bool {
        let stored = if self.tags.is_empty() {
            hold.finish(change(entry)).await
        } else {
            let keep_tags = self.keep_tags(entry.life.expires_at);
            Box::pin(join(hold.finish(change(entry)), keep_tags)).await.0
        };
        if !stored {
            self.slot.count(Event::RefusedStore);
        }
        stored
    }

    /// `None` if the payload does not hold this caller's type.
    pub(crate) fn decode(&self, payload: Payload) -> Option<Answer> {
        match payload.0 {
            Content::Object(value_type, answer) => {
                (value_type.id == self.value_type.id).then_some(answer)
            }
            Content::Bytes { .. } => match payload.as_bytes() {
                [] => Some(None),
                packed => self
                    .binding
                    .policy
                    .packing
                    .unpack(self.value_type.wire.as_ref()?, packed)
                    .map(Some),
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
        let stamps = match basis.stamps {
            Some(stamps) => stamps,
            None => Box::pin(self.stamps()).await?,
        };
        let claim = Claim { revision: basis.revision, keep, ..self.claim(stamps, purpose) };
        if self.slot.tier == Tier::Memory {
            return Ok(self.lease_here(&claim));
        }
        let (slot, lock_ttl) = (self.slot.clone(), self.binding.policy.lock_ttl);
        // A lease granted to a caller that has gone must still be given up, or others wait on it.
        Uncancellable::new(async move {
            let token = slot.call(|store, address| store.lease(address, claim)).await?;
            Ok(token.map(|token| Hold::owned(slot, token, lock_ttl)))
        })
        .await
    }

    /// Leases an in-process key that has neither entry nor lease, which takes no look first.
    #[inline]
    pub(crate) fn lease_vacant(&self) -> Option<Hold> {
        if self.slot.tier != Tier::Memory || !self.tags.is_empty() {
            return None;
        }
        self.lease_here(&self.claim((self.slot.cache.memory.current_stamp(), 0), Purpose::Load))
    }

    #[inline]
    fn lease_here(&self, claim: &Claim) -> Option<Hold> {
        let token = self.slot.cache.memory.grant(&self.slot.address.key, claim)?;
        Some(Hold::owned(self.slot.clone(), token, self.binding.policy.lock_ttl))
    }

    /// The claim to a record that holds nothing.
    fn claim(&self, (stamp, tags): (Token, u64), purpose: Purpose) -> Claim {
        let until = self.slot.now().after(self.binding.policy.lock_ttl);
        Claim {
            revision: Vec::new(),
            stamp,
            format: self.format ^ tags,
            keep: None,
            purpose,
            until,
        }
    }

    /// `None` if the answer is not to be stored.
    pub(crate) fn entry(&self, answer: Answer, lifetimes: &Lifetimes) -> Option<Entry> {
        let now = self.slot.now();
        let mut life = lifetimes.life(now, answer.is_none(), || self.slot.cache.common.chance())?;
        if self.is_cut_off() {
            let limit = now.after(self.binding.policy.outage_ttl);
            life = Life {
                fresh_until: life.fresh_until.min(limit),
                expires_at: life.expires_at.min(limit),
            };
        }
        let payload = match (self.slot.tier, answer) {
            (Tier::Memory, answer) => Payload(Content::Object(self.value_type, answer)),
            (Tier::Shared, None) if !self.slot.cache.absent_writes.take(now) => {
                self.slot.count(Event::RefusedStore);
                return None;
            }
            (Tier::Shared, None) => Payload::from_bytes(Vec::new()),
            (Tier::Shared, Some(value)) => {
                let Some(packed) =
                    self.binding.policy.packing.pack(self.value_type.wire.as_ref()?, &value)
                else {
                    self.binding.warn_of_bad_value();
                    self.slot.count(Event::RefusedStore);
                    return None;
                };
                Payload::from_bytes(packed)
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
