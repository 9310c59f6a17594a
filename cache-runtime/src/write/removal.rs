//! Carries evictions out on both tiers.

use crate::key::Key;
use crate::namespace::Namespace;
use crate::slot::{Slot, Tier};
use crate::stats::Event;
use crate::store::Eviction;
use std::sync::Arc;

/// The eviction of one key, or with no key a clear.
#[derive(Clone)]
pub(super) struct Removal {
    pub(super) cache: Arc<Namespace>,
    pub(super) key: Option<Key>,
    /// False after a `local` put, which must reach everyone but its own process.
    pub(super) here_too: bool,
}

impl Removal {
    pub(super) fn of(slot: &Slot) -> Self {
        Self { cache: slot.cache.clone(), key: Some(slot.address.key.clone()), here_too: true }
    }

    /// Equal for removals of the same thing on the same manager.
    pub(super) fn identity(&self) -> (usize, Option<Key>) {
        (Arc::as_ptr(&self.cache).addr(), self.key.clone())
    }

    pub(super) fn eviction(&self) -> Eviction {
        Eviction { cache: self.cache.name.clone(), key: self.key.clone() }
    }

    pub(super) fn apply_here(&self) {
        if self.here_too {
            self.cache.memory.evict_now(self.key.as_ref());
        }
    }

    fn count(&self) {
        if self.here_too {
            self.cache.counters.count(Event::Eviction);
        }
    }

    /// Takes effect in this process at once, and is delivered to the shared store in the background.
    pub(super) fn defer(&self) {
        if let Some(shared) = &self.cache.shared {
            shared.defer(self.eviction());
        }
        self.apply_here();
        self.count();
    }
}

/// Applies `removals` in order. From the first that the store does not confirm, all are deferred.
pub(super) async fn deliver(removals: &[Removal]) {
    let mut failed = false;
    for batch in removals.chunk_by(|one, next| Arc::ptr_eq(&one.cache.common, &next.cache.common)) {
        let cache = &batch[0].cache;
        if cache.shared.is_some() && !failed {
            // Here first as well: a shared cache may be rebuilt from a `local` one listed before it.
            batch.iter().for_each(Removal::apply_here);
            let evictions: Vec<_> = batch.iter().map(Removal::eviction).collect();
            failed = cache.call(Tier::Shared, |store| store.evict(&evictions)).await.is_err();
        }
        for removal in batch {
            if failed {
                removal.defer();
            } else {
                removal.apply_here();
                removal.count();
            }
        }
    }
}
