//! Applies other processes' evictions to this process's copies.

use crate::manager::{CacheManager, Caches};
use crate::store::Eviction;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

/// Where a [`Store`](crate::store::Store) reports what other processes evict.
#[derive(Clone, Debug)]
pub struct Listener(Weak<Caches>);

impl Listener {
    pub(crate) fn new(manager: &CacheManager) -> Self {
        Self(Arc::downgrade(&manager.0))
    }

    /// Another process evicted, put or cleared.
    pub fn evicted(&self, eviction: &Eviction) {
        let Some(caches) = self.0.upgrade() else { return };
        let cache = caches.by_name.read().get(eviction.cache()).cloned();
        if let Some(cache) = cache {
            cache.memory.evict_now(eviction.key());
        }
    }

    /// Reports may be missed from now on. In-process copies are dropped, and new ones are short-lived.
    pub fn interrupted(&self) {
        self.drop_copies(false);
    }

    /// Reports are arriving from now on. In-process copies made without them are dropped.
    pub fn resumed(&self) {
        self.drop_copies(true);
    }

    fn drop_copies(&self, subscribed: bool) {
        let Some(caches) = self.0.upgrade() else { return };
        let Some(shared) = &caches.common.shared else { return };
        // In this order, a copy that spans the change is either dropped or short-lived.
        shared.subscribed.store(false, SeqCst);
        caches.by_name.read().values().for_each(|cache| cache.memory.evict_now(None));
        shared.subscribed.store(subscribed, SeqCst);
    }
}
