//! What the enclosing futures tell a cached call.

use crate::CacheManager;
use crate::limit::Rank;
use crate::store::Address;
use crate::write::Transaction;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

tokio::task_local! {
    static CONTEXT: Context;
}

#[derive(Clone, Default)]
pub(crate) struct Context {
    pub(crate) manager: Option<CacheManager>,
    pub(crate) load: Option<Arc<Load>>,
    /// The highest `max_loads` that an enclosing load counts toward.
    pub(crate) permit: Option<Rank>,
    /// Whether a writer's body is running, whose row the Bloom filter has yet to hear of.
    pub(crate) is_writing: bool,
    pub(crate) mode: Mode,
    pub(crate) transaction: Option<Arc<Transaction>>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    #[default]
    Normal,
    Bypass,
    Reload,
}

/// A cached function's body that is running further up the stack.
pub(crate) struct Load {
    /// Sorted.
    addresses: SmallVec<[Address; 1]>,
    outer: Option<Arc<Load>>,
    /// Set once the body has been given a fallback, or an outage's copy.
    is_makeshift: AtomicBool,
}

impl Load {
    pub(crate) fn is_makeshift(&self) -> bool {
        self.is_makeshift.load(Relaxed)
    }
}

impl Context {
    /// The context of a call that is in no scope.
    pub(crate) const NONE: &Self = &Self {
        manager: None,
        load: None,
        permit: None,
        is_writing: false,
        mode: Mode::Normal,
        transaction: None,
    };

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

    /// Whether reads are in none of the scopes that change them.
    #[inline]
    pub(crate) fn reads_normally(&self) -> bool {
        self.mode == Mode::Normal && self.transaction.is_none()
    }

    /// Makes this the context of a body whose result is to be stored.
    pub(crate) fn begin_load(&mut self, mut addresses: SmallVec<[Address; 1]>) -> Arc<Load> {
        addresses.sort_unstable();
        let load = Load { addresses, outer: self.load.take(), is_makeshift: false.into() };
        self.load.insert(Arc::new(load)).clone()
    }

    fn loads(&self) -> impl Iterator<Item = &Load> {
        std::iter::successors(self.load.as_deref(), |load| load.outer.as_deref())
    }

    /// Whether waiting for `address` would mean waiting for ourselves.
    pub(crate) fn is_loading(&self, address: &Address) -> bool {
        self.loads().any(|load| load.addresses.binary_search(address).is_ok())
    }

    /// Keeps the enclosing loads from turning a short-lived answer into a lasting entry.
    pub(crate) fn mark_makeshift(&self) {
        self.loads().for_each(|load| load.is_makeshift.store(true, Relaxed));
    }
}
