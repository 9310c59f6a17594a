//! One put or evict: what it names, and when it applies.

use super::put::{self, Put};
use super::removal::{Reach, Removal};
use crate::access::Access;
use crate::binding::Binding;
use crate::config::CacheConfig;
use crate::key::{CacheKey, Encoded, Key, KeyBuffer, KeyList};
use crate::share::Share;
use crate::site::Site;
use crate::store::{Stamp, Subject};
use crate::value::{Answer, ValueType};
use std::time::Duration;

/// One `#[cache_put]`'s or `#[cache_evict]`'s part in one call.
pub struct Write {
    pub(super) site: Option<&'static Site>,
    pub(super) binding: Share<Binding>,
    pub(super) moment: Moment,
    pub(super) put: Option<Put>,
    pub(super) named: Named,
    pub(super) reach: Reach,
    pub(super) again_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Moment {
    BeforeBody,
    AfterSuccess,
    AfterAnyResult,
    Never,
}

#[derive(Clone)]
pub(super) enum Named {
    /// The key needs the body's result. A write that never learns it clears the cache.
    Unknown,
    /// With its kind.
    Key(Key, u64),
    Several(Vec<Subject>),
}

impl Named {
    pub(super) fn all() -> Self {
        Self::Several(vec![Subject::All])
    }
}

impl Write {
    /// Names the key.
    pub fn key<K: CacheKey + ?Sized>(&mut self, key: &K) -> &mut Self {
        self.named = match KeyBuffer::new().encode(key) {
            Some(encoded) => Named::Key(encoded.key.to_key(), encoded.kind),
            None => {
                self.binding.warn_of_bad_key();
                Named::all()
            }
        };
        self
    }

    /// Names several keys.
    pub fn keys(&mut self, keys: &KeyList) -> &mut Self {
        self.name_each(keys, Subject::Key)
    }

    /// Names the tags that an eviction removes, or that a put's entry has.
    pub fn tags(&mut self, tags: &KeyList) -> &mut Self {
        let Some(put) = &mut self.put else { return self.name_each(tags, Subject::Tag) };
        put.may_store &= tags.keys().is_some();
        put.tags = tags.keys().unwrap_or_default().to_vec();
        self
    }

    fn name_each(&mut self, list: &KeyList, subject: fn(Key) -> Subject) -> &mut Self {
        let Some(keys) = list.keys() else {
            self.binding.warn_of_bad_key();
            return self.all_entries();
        };
        self.named = Named::Several(keys.iter().cloned().map(subject).collect());
        self
    }

    /// Names every key.
    pub fn all_entries(&mut self) -> &mut Self {
        self.named = Named::all();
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

    /// Evicts once more, `delay` after the body.
    pub fn again_after(&mut self, delay: Duration) -> &mut Self {
        self.again_after = Some(delay);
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

    pub(super) fn evict(site: Option<&'static Site>, binding: Share<Binding>) -> Self {
        Self {
            site,
            binding,
            moment: Moment::AfterSuccess,
            put: None,
            named: Named::Unknown,
            reach: Reach::Everywhere,
            again_after: None,
        }
    }

    pub(super) fn as_eviction(&self) -> Self {
        Self { binding: self.binding.clone(), put: None, named: self.named.clone(), ..*self }
    }

    pub(super) fn make_put(&mut self, value_type: &'static ValueType, optional: bool) {
        let binding = &self.binding;
        // An alias can hide from the macro that a function returns `()`.
        let is_unit = self.site.is_some() && value_type.id == std::any::TypeId::of::<()>();
        let may_store = binding.may_store() && binding.accepts(value_type, optional) && !is_unit;
        let lifetimes = binding.policy.lifetimes;
        self.put = Some(Put {
            value_type,
            lifetimes,
            may_store,
            tags: Vec::new(),
            hold: None,
            write_stamp: None,
            answer: None,
        });
    }

    pub(super) fn removals(&self) -> impl Iterator<Item = Removal> {
        let (one, several) = match &self.named {
            Named::Key(key, _) => (Some(Subject::Key(key.clone())), &[][..]),
            Named::Several(subjects) => (None, &subjects[..]),
            Named::Unknown => (Some(Subject::All), &[][..]),
        };
        let Self { binding, reach, .. } = self;
        let subjects = one.into_iter().chain(several.iter().cloned());
        subjects.map(|subject| Removal { cache: binding.cache.clone(), subject, reach: *reach })
    }

    fn access(&self) -> Option<Access> {
        let (Named::Key(key, kind), Some(put)) = (&self.named, &self.put) else { return None };
        let key = Encoded { key: key.borrowed(), kind: *kind };
        put.may_store.then(|| Access::new(&self.binding, put.value_type, key, &put.tags))
    }

    /// Before the body: arranges for a put to notice any write that overtakes it.
    pub(super) async fn prepare(&mut self) {
        let access = self.access();
        let Some(put) = self.put.as_mut().filter(|put| put.may_store) else { return };
        match access {
            Some(access) => put.hold = put::seize(&access).await,
            None => {
                let (cache, tier) = (&self.binding.cache, self.binding.tier(put.value_type));
                put.write_stamp =
                    cache.call(tier, |store| store.stamp(&cache.name, Stamp::Writes)).await.ok();
            }
        }
    }

    /// Takes what the body gave.
    pub(super) fn learn(&mut self, answer: Option<&Answer>) {
        let Some(put) = &mut self.put else { return };
        put.answer = answer.cloned();
        if matches!((&self.named, answer), (Named::Unknown, Some(None))) {
            // `unless` stopped a put of "absent" before its key was computed: no row was written.
            self.moment = Moment::Never;
        }
    }

    /// Stores a put's answer if that is safe, and gives its access if so.
    pub(super) async fn store(&mut self) -> Option<Access> {
        let access = self.access()?;
        self.put.as_mut()?.store(&access).await.then_some(access)
    }

    /// Leaves a put's lease to the eviction that is about to void it.
    pub(super) fn become_eviction(&mut self) {
        if let Some(hold) = self.put.take().and_then(|put| put.hold) {
            hold.forget();
        }
    }
}
