//! One key of one cache on one tier: the only way from the read and write paths to a store.

use crate::clock::Timestamp;
use crate::namespace::Namespace;
use crate::share::Share;
use crate::shared::Shared;
use crate::stats::Event;
use crate::store::{Address, Change, Services, Store, StoreError, StoreFuture, Token};
use std::sync::Arc;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Tier {
    Memory,
    Shared,
}

#[derive(Clone)]
pub(crate) struct Slot {
    pub(crate) cache: Share<Namespace>,
    pub(crate) address: Address,
    pub(crate) tier: Tier,
}

impl Namespace {
    pub(crate) fn shared_on(&self, tier: Tier) -> Option<&Arc<Shared>> {
        self.shared.as_ref().filter(|_| tier == Tier::Shared)
    }

    pub(crate) fn store(&self, tier: Tier) -> &dyn Store {
        self.shared_on(tier).map_or(&*self.memory, |shared| &*shared.store)
    }

    pub(crate) fn services(&self) -> Option<&dyn Services> {
        self.shared.as_ref()?.services.as_deref()
    }

    pub(crate) async fn call<'a, T>(
        &'a self,
        tier: Tier,
        operation: impl FnOnce(&'a dyn Store) -> StoreFuture<'a, T>,
    ) -> Result<T, StoreError> {
        match self.shared_on(tier) {
            Some(shared) => {
                shared.call(operation).await.inspect_err(|_| self.counters.count(Event::StoreError))
            }
            None => operation(&*self.memory).await,
        }
    }
}

impl Slot {
    pub(crate) fn store(&self) -> &dyn Store {
        self.cache.store(self.tier)
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.store().now()
    }

    pub(crate) fn call<'a, T>(
        &'a self,
        operation: impl FnOnce(&'a dyn Store, &'a Address) -> StoreFuture<'a, T>,
    ) -> impl Future<Output = Result<T, StoreError>> {
        self.cache.call(self.tier, |store| operation(store, &self.address))
    }

    /// [`Store::update`].
    #[inline]
    pub(crate) async fn update(&self, token: Token, change: Change) -> Result<bool, StoreError> {
        match self.tier {
            Tier::Memory => Ok(self.cache.memory.apply(&self.address.key, token, change)),
            Tier::Shared => self.call(|store, address| store.update(address, token, change)).await,
        }
    }

    pub(crate) fn count(&self, event: Event) {
        self.cache.counters.count(event);
    }
}
