//! One put or evict: what it names, and how a put earns the right to store.

use super::removal::Removal;
use crate::access::Access;
use crate::binding::Binding;
use crate::config::CacheConfig;
use crate::hold::Hold;
use crate::key::{CacheKey, Key, KeyBuffer};
use crate::policy::Lifetimes;
use crate::site::Site;
use crate::slot::Tier;
use crate::stats::Event;
use crate::store::{Change, Purpose, Stamp, Token};
use crate::value::{Answer, ValueType};
use std::sync::Arc;

/// Tries at a lease, on a record that keeps changing, before a put evicts instead.
const MAX_CLAIMS: usize = 4;

/// One `#[cache_put]`'s or `#[cache_evict]`'s part in one call.
pub struct Write {
    pub(super) site: Option<&'static Site>,
    pub(super) binding: Arc<Binding>,
    pub(super) moment: Moment,
    pub(super) put: Option<Put>,
    subject: Subject,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    BeforeBody,
    AfterSuccess,
    AfterAnyResult,
    Never,
}

enum Subject {
    /// The key needs the body's result. A write that never learns it clears the cache.
    Unknown,
    Key(Key, u64),
    All,
}

pub(super) struct Put {
    value_type: &'static ValueType,
    lifetimes: Lifetimes,
    may_store: bool,
    pub(super) hold: Option<Hold>,
    /// [`Stamp::Writes`] before the body, for a put that cannot lease until after it.
    write_stamp: Option<Token>,
}

impl Write {
    /// Names the key.
    pub fn key<K: CacheKey + ?Sized>(&mut self, key: &K) -> &mut Self {
        self.subject = match KeyBuffer::new().encode(key) {
            Some(encoded) => Subject::Key(encoded.key.to_key(), encoded.kind),
            None => {
                self.binding.warn_of_bad_key();
                Subject::All
            }
        };
        self
    }

    /// Names every key.
    pub fn all_entries(&mut self) -> &mut Self {
        self.subject = Subject::All;
        self
    }

    /// Evicts before the body instead of after it.
    pub fn before_invocation(&mut self) -> &mut Self {
        self.moment = Moment::BeforeBody;
        self
    }

    /// Evicts after `Err` too.
    pub fn on_error(&mut self) -> &mut Self {
        self.moment = Moment::AfterAnyResult;
        self
    }

    /// Applies a `condition` on the result, and says whether the write goes ahead.
    pub fn condition(&mut self, holds: bool) -> bool {
        if !holds {
            self.moment = Moment::Never;
        }
        holds
    }

    /// Applies `unless`, which turns a put into an eviction, and says whether it still stores.
    pub fn unless(&mut self, holds: bool) -> bool {
        if let Some(put) = &mut self.put {
            put.may_store &= !holds;
        }
        !holds
    }

    /// Applies the settings that this call computed.
    pub fn configure(&mut self, computed: &CacheConfig) -> &mut Self {
        if let Some(put) = &mut self.put {
            put.lifetimes = put.lifetimes.with(computed, &self.binding.cache.named);
        }
        self
    }

    pub(super) fn evict(site: Option<&'static Site>, binding: Arc<Binding>) -> Self {
        Self { site, binding, moment: Moment::AfterSuccess, put: None, subject: Subject::Unknown }
    }

    pub(super) fn make_put(&mut self, value_type: &'static ValueType, optional: bool) {
        let binding = &self.binding;
        // An alias can hide from the macro that a function returns `()`.
        let is_unit = value_type.id == std::any::TypeId::of::<()>();
        let may_store = binding.may_store && binding.accepts(value_type, optional) && !is_unit;
        let lifetimes = binding.policy.lifetimes;
        self.put = Some(Put { value_type, lifetimes, may_store, hold: None, write_stamp: None });
    }

    pub(super) fn removal(&self) -> Removal {
        let key = match &self.subject {
            Subject::Key(key, _) => Some(key.clone()),
            Subject::Unknown | Subject::All => None,
        };
        Removal { cache: self.binding.cache.clone(), key, here_too: true }
    }

    fn access(&self) -> Option<Access> {
        let (Subject::Key(key, kind), Some(put)) = (&self.subject, &self.put) else { return None };
        put.may_store.then(|| Access::new(self.binding.clone(), put.value_type, key.clone(), *kind))
    }

    /// Before the body: arranges for a put to notice any write that overtakes it.
    pub(super) async fn prepare(&mut self) {
        let access = self.access();
        let Some(put) = self.put.as_mut().filter(|put| put.may_store) else { return };
        match access {
            Some(access) => put.hold = seize(&access).await,
            None => {
                let (cache, tier) = (&self.binding.cache, self.binding.tier(put.value_type));
                put.write_stamp =
                    cache.call(tier, |store| store.stamp(&cache.name, Stamp::Writes)).await.ok();
            }
        }
    }

    /// After the body: stores a put's answer if that is safe. Gives what is left to evict.
    pub(super) async fn conclude(&mut self, answer: Option<&Answer>) -> Option<Removal> {
        let removal = self.removal();
        if self.put.is_some() && matches!((&self.subject, answer), (Subject::Unknown, Some(None))) {
            // `unless` stopped a put of "absent" before its key was computed: no row was written.
            return None;
        }
        let (Some(access), Some(put), Some(answer)) = (self.access(), &mut self.put, answer) else {
            return Some(removal);
        };
        if put.store(&access, answer).await.is_none() {
            return Some(removal);
        }
        access.slot.count(Event::Put);
        match access.slot.tier {
            Tier::Shared => removal.cache.memory.evict_now(removal.key.as_ref()),
            Tier::Memory if removal.cache.shared.is_some() => {
                return Some(Removal { here_too: false, ..removal });
            }
            Tier::Memory => {}
        }
        None
    }
}

impl Put {
    async fn store(&mut self, access: &Access, answer: &Answer) -> Option<()> {
        let entry = access.entry(answer, &self.lifetimes)?;
        let mut unraced = true;
        if let Some(before) = self.write_stamp {
            self.hold = seize(access).await;
            let after =
                access.slot.call(|store, address| store.take_write_stamp(address.cache())).await;
            unraced = after.is_ok_and(|after| after == Some(before));
        }
        if unraced && self.hold.take()?.finish(Change::Put(entry)).await {
            return Some(());
        }
        access.slot.count(Event::RefusedStore);
        None
    }
}

/// Takes the lease from whoever has it. The old value stays readable until the put stores.
async fn seize(access: &Access) -> Option<Hold> {
    for _ in 0..MAX_CLAIMS {
        let view = access.look().await.ok()?;
        let keep = view.entry.map(|entry| entry.life);
        if let Some(hold) = access.lease(view.basis, keep, Purpose::Put).await.ok()? {
            return Some(hold);
        }
    }
    None
}
