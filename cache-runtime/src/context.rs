//! What the enclosing futures tell a cached call.

use crate::CacheManager;
use crate::store::Address;
use std::sync::Arc;

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub(crate) manager: Option<CacheManager>,
    pub(crate) load: Option<Arc<Load>>,
}

/// A cached function's body that is running further up the stack.
pub(crate) struct Load {
    pub(crate) addresses: Vec<Address>,
    pub(crate) outer: Option<Arc<Load>>,
}

impl Context {
    /// The context of a call that is in no scope.
    pub(crate) const NONE: &Self = &Self { manager: None, load: None };

    #[inline]
    pub(crate) fn is_set() -> bool {
        CONTEXT.try_with(|_| ()).is_ok()
    }

    #[inline]
    pub(crate) fn with<R>(inspect: impl FnOnce(&Self) -> R) -> R {
        if Self::is_set() { CONTEXT.with(inspect) } else { inspect(Self::NONE) }
    }

    pub(crate) fn current() -> Self {
        Self::with(Self::clone)
    }

    pub(crate) fn enter<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CONTEXT.scope(self, future)
    }

    #[inline]
    pub(crate) fn manager(&self) -> &CacheManager {
        self.manager.as_ref().unwrap_or_else(|| CacheManager::global())
    }

    /// Whether waiting for `address` would mean waiting for ourselves.
    pub(crate) fn is_loading(&self, address: &Address) -> bool {
        std::iter::successors(self.load.as_deref(), |load| load.outer.as_deref())
            .any(|load| load.addresses.contains(address))
    }
}
