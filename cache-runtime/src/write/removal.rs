//! Carries evictions out on both tiers.

use crate::CHUNK;
use crate::access::{Slot, Tier};
use crate::namespace::Namespace;
use crate::share::Share;
use crate::stats::Event;
use crate::store::{Eviction, Subject};
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Removal {
    pub(super) cache: Share<Namespace>,
    pub(super) subject: Subject,
    pub(super) reach: Reach,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    Everywhere,
    /// After a `local` put, which must reach everyone but its own process.
    Others,
    /// After a body whose eviction came before it: only the Bloom filter has yet to hear.
    Filter,
}

impl Removal {
    pub(super) fn of(slot: &Slot) -> Self {
        Self {
            cache: slot.cache.clone(),
            subject: Subject::Key(slot.address.key.clone()),
            reach: Reach::Everywhere,
        }
    }

    /// Equal for removals of the same thing on the same manager.
    pub(super) fn identity(&self) -> (usize, Subject) {
        (self.cache.identity(), self.subject.clone())
    }

    pub(super) fn eviction(&self) -> Eviction {
        Eviction {
            cache: self.cache.name.clone(),
            subject: self.subject.clone(),
            is_announcement: self.reach == Reach::Filter,
        }
    }

    pub(super) fn apply_here(&self) {
        match self.reach {
            Reach::Everywhere => self.cache.memory.evict_now(&self.subject),
            Reach::Filter => self.cache.memory.announce(&self.subject),
            Reach::Others => {}
        }
    }

    pub(super) fn finish_here(&self) {
        self.apply_here();
        if self.reach == Reach::Everywhere {
            self.cache.counters.count(Event::Eviction);
        }
    }

    /// Takes effect in this process at once, and is delivered to the shared store in the background.
    pub(super) fn defer(&self) {
        if let Some(shared) = &self.cache.shared {
            shared.defer(self.eviction());
        }
        self.finish_here();
    }
}

/// Applies `removals` in order. From the first that the store does not confirm, all are deferred,
/// and the answer is false.
pub(super) async fn deliver(removals: &[Removal]) -> bool {
    let mut failed = false;
    let by_manager =
        removals.chunk_by(|one, next| Arc::ptr_eq(&one.cache.common, &next.cache.common));
    let batches: Vec<_> = by_manager.flat_map(|run| run.chunks(CHUNK)).collect();
    for batch in batches {
        let cache = &batch[0].cache;
        if cache.shared.is_some() && !failed {
            // Here first as well: a shared cache may be rebuilt from a `local` one listed before it.
            batch.iter().for_each(Removal::apply_here);
            let evictions: Vec<_> = batch.iter().map(Removal::eviction).collect();
            failed = cache.call(Tier::Shared, |store| store.evict(&evictions)).await.is_err();
        }
        batch.iter().for_each(if failed { Removal::defer } else { Removal::finish_here });
    }
    !failed
}
