//! Acts on what a store reports: other processes' evictions, and its own state.

use super::Shared;
use crate::manager::{CacheManager, Caches};
use crate::store::{Eviction, Subject, clearing_order};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

/// Where a [`Store`](crate::store::Store) reports what other processes evict, and how it is doing.
#[derive(Clone, Debug)]
pub struct Listener(Weak<Caches>);

impl Listener {
    pub(crate) fn new(manager: &CacheManager) -> Self {
        Self(Arc::downgrade(&manager.0))
    }

    fn with(&self, act: impl FnOnce(&Caches, &Arc<Shared>)) {
        if let Some(caches) = self.0.upgrade()
            && let Some(shared) = &caches.common.shared
        {
            act(&caches, shared);
        }
    }

    /// Another process evicted, put or cleared.
    pub fn evicted(&self, eviction: &Eviction) {
        self.with(|caches, _| {
            let cache = caches.by_name.read().get(eviction.cache()).cloned();
            if let Some(cache) = cache {
                cache.memory.evict_now(&eviction.subject);
            }
        });
    }

    /// Reports may be missed from now on. In-process copies are dropped, and new ones are short-lived.
    pub fn interrupted(&self) {
        self.drop_copies(false);
    }

    /// Reports are arriving from now on. In-process copies made without them are dropped.
    pub fn resumed(&self) {
        self.drop_copies(true);
    }

    /// The store has answered a heartbeat, so an open breaker may try it at once.
    pub fn reachable(&self) {
        self.with(|_, shared| shared.breaker.hasten());
    }

    /// The store has restarted or failed over, and may have lost what this process wrote to
    /// `caches`. They are cleared, and not read from it until they are.
    pub fn failed_over(&self, caches: &[impl AsRef<str>]) {
        self.with(|_, shared| {
            for cache in clearing_order(caches) {
                let clear = Eviction::new(cache.as_ref(), Subject::All);
                shared.defer(clear.clone());
                self.evicted(&clear);
            }
            shared.note_outage();
            shared.failovers.fetch_add(1, SeqCst);
            tracing::warn!(
                cleared = caches.len(),
                "the cache's store has restarted or failed over"
            );
        });
    }

    fn drop_copies(&self, subscribed: bool) {
        self.with(|caches, shared| {
            // In this order, a copy that spans the change is either dropped or short-lived.
            shared.subscribed.store(false, SeqCst);
            caches.by_name.read().values().for_each(|cache| cache.memory.evict_now(&Subject::All));
            shared.subscribed.store(subscribed, SeqCst);
        });
    }
}
