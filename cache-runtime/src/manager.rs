//! The manager: a set of named caches over one store.

use crate::binding::Binding;
use crate::builder::CacheManagerBuilder;
use crate::clock;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::error::InstallError;
use crate::handle::Cache;
use crate::key::escape_name;
use crate::namespace::{Common, Namespace};
use crate::observe::Vitals;
use crate::share::Share;
use crate::shared::StoreStatus;
use crate::site::{self, Site};
use crate::stats::CacheStats;
use crate::value::{CacheValue, Codec, LocalValue};
use once_cell::sync::OnceCell;
use parking_lot::RwLock;
use smol_str::SmolStr;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::{Arc, Once};
use std::time::Duration;

/// Names chosen at run time could otherwise grow the manager without end.
const MAX_CACHES: usize = 10_000;
const SHUTDOWN_WAIT: Duration = Duration::from_secs(5);

static GLOBAL: OnceCell<(CacheManager, Origin)> = OnceCell::new();

#[derive(Clone, Copy)]
enum Origin {
    Installed,
    Default,
}

/// Holds the caches that annotated functions and [`Cache`] handles use. Clones share them.
///
/// A call uses its `manager` option, else the enclosing [`scope`](Self::scope), else the
/// [installed](Self::install) manager, else an in-process default.
///
/// ```
/// use cache_runtime::{CacheManager, cacheable};
///
/// #[cacheable(name = "squares")]
/// async fn square(n: u64) -> u64 {
///     n * n
/// }
///
/// # #[tokio::main] async fn main() {
/// let manager = CacheManager::local();
/// manager.scope(async { (square(3).await, square(3).await) }).await;
/// assert_eq!(manager.stats()["squares"].hits(), 1);
/// # }
/// ```
#[derive(Clone)]
pub struct CacheManager(pub(crate) Arc<Caches>);

pub(crate) struct Caches {
    pub(crate) common: Arc<Common>,
    named: HashMap<String, CacheConfig>,
    pub(crate) by_name: RwLock<HashMap<SmolStr, Share<Namespace>>>,
    bindings: Bindings,
    pub(crate) vitals: Vitals,
}

/// Bindings by site index. Sites in libraries that are loaded later spill into `more`.
struct Bindings {
    slots: Box<[OnceCell<Share<Binding>>]>,
    more: OnceCell<Box<Bindings>>,
}

impl Bindings {
    fn new() -> Self {
        Self { slots: site::all().map(|_| OnceCell::new()).collect(), more: OnceCell::new() }
    }

    #[inline]
    fn slot(&self, index: usize) -> &OnceCell<Share<Binding>> {
        self.slots.get(index).unwrap_or_else(|| self.spilled(index))
    }

    #[cold]
    fn spilled(&self, index: usize) -> &OnceCell<Share<Binding>> {
        self.more.get_or_init(|| Box::new(Self::new())).slot(index - self.slots.len())
    }
}

impl CacheManager {
    /// Starts configuring a manager.
    pub fn builder() -> CacheManagerBuilder {
        CacheManagerBuilder::default()
    }

    /// A fresh in-process manager with default settings, such as one for each test.
    ///
    /// Mistakes that [`build`](CacheManagerBuilder::build) would refuse are logged instead, and
    /// the readers that they concern are not cached.
    pub fn local() -> Self {
        static CHECKED: Once = Once::new();
        CHECKED.call_once(|| {
            site::mistakes(|_| false).iter().for_each(|mistake| tracing::error!("{mistake}"))
        });
        Self::new(Common::default(), HashMap::new())
    }

    pub(crate) fn new(common: Common, named: HashMap<String, CacheConfig>) -> Self {
        Self(Arc::new(Caches {
            vitals: Vitals::new(common.clock.now()),
            common: Arc::new(common),
            named,
            by_name: RwLock::default(),
            bindings: Bindings::new(),
        }))
    }

    /// The manager that an annotated function called from here would use.
    pub fn current() -> Self {
        Context::with(|context| context.manager().clone())
    }

    #[inline]
    pub(crate) fn global() -> &'static Self {
        let default = || {
            let manager = Self::local();
            manager.keep_publishing();
            (manager, Origin::Default)
        };
        &GLOBAL.get_or_init(default).0
    }

    /// Makes this the manager of the whole process.
    ///
    /// # Errors
    /// Fails if one is installed already, or if a call has already used the default manager.
    pub fn install(&self) -> Result<(), InstallError> {
        match GLOBAL.try_insert((self.clone(), Origin::Installed)) {
            Ok(_) => {
                self.keep_publishing();
                Ok(())
            }
            Err(((_, Origin::Installed), _)) => Err(InstallError::AlreadyInstalled),
            Err(((_, Origin::Default), _)) => Err(InstallError::DefaultInUse),
        }
    }

    /// Runs `future` with this manager. The result borrows nothing, so it can be spawned.
    /// Tasks that `future` spawns do not inherit the scope.
    pub fn scope<F: IntoFuture>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        let manager = Some(self.clone());
        async move { Context { manager, ..Context::current() }.enter(future.into_future()).await }
    }

    /// A handle to the cache called `name`, sharing entries with the functions that cache `T` there.
    ///
    /// The name may be chosen at run time. A manager keeps 10,000 names; further ones cache nothing.
    pub fn cache<T: CacheValue>(&self, name: &str) -> Cache<T> {
        Cache::new(self.clone(), name, Codec::shared())
    }

    /// As [`cache`](Self::cache), for values that never leave the process and so need no serde.
    pub fn local_cache<T: LocalValue>(&self, name: &str) -> Cache<T> {
        Cache::new(self.clone(), name, Codec::local())
    }

    /// Counts for each cache that has been used, by name.
    pub fn stats(&self) -> BTreeMap<String, CacheStats> {
        let caches: Vec<_> = self.0.by_name.read().values().cloned().collect();
        caches.iter().map(|cache| (cache.title(), cache.stats())).collect()
    }

    /// How this process stands with Redis or the custom store; `None` if there is neither.
    ///
    /// ```
    /// # use cache_runtime::{BreakerState, CacheManager};
    /// let status = CacheManager::current().store_status();
    /// let is_degraded = status.is_some_and(|status| status.breaker != BreakerState::Closed);
    /// # assert!(!is_degraded);
    /// ```
    pub fn store_status(&self) -> Option<StoreStatus> {
        self.0.common.shared.as_ref().map(|shared| shared.status())
    }

    /// Delivers pending evictions, delayed ones included. Call it before the process exits.
    ///
    /// Waits for delayed ones that are due within 5 seconds, and sends later ones early. Then waits
    /// up to 5 seconds for an unreachable Redis, and gives the number that are still undelivered.
    /// The manager stays usable.
    pub async fn shutdown(&self) -> usize {
        self.0.common.repeats.fire_all(&self.0.common.clock, SHUTDOWN_WAIT).await;
        let Some(shared) = &self.0.common.shared else { return 0 };
        tokio::select! {
            () = shared.backlog.drained() => {}
            () = clock::sleep(SHUTDOWN_WAIT) => {}
        }
        let undelivered = shared.backlog.len();
        if undelivered > 0 {
            tracing::error!(
                undelivered,
                "shutting down with evictions that the store never confirmed"
            );
        }
        undelivered
    }

    #[inline]
    pub(crate) fn binding(
        &self,
        site: &Site,
        instance: Option<fn() -> &'static str>,
    ) -> &Share<Binding> {
        self.0.bindings.slot(site.index()).get_or_init(|| self.bind(site, instance))
    }

    #[cold]
    fn bind(&self, site: &Site, instance: Option<fn() -> &'static str>) -> Share<Binding> {
        Share::new(Binding::of_site(self.namespace(site.namespace()), site, instance))
    }

    pub(crate) fn namespace(&self, name: &str) -> Share<Namespace> {
        let escaped = escape_name(name);
        if let Some(cache) = self.0.by_name.read().get(&escaped) {
            return cache.clone();
        }
        let create = |is_listed| {
            let named = self.0.named.get(name).cloned().unwrap_or_default();
            Share::new(Namespace::new(escaped.clone(), named, self.0.common.clone(), is_listed))
        };
        let is_declared = self.0.named.contains_key(name) || !site::readers(name).is_empty();
        let mut by_name = self.0.by_name.write();
        if by_name.len() >= MAX_CACHES && !is_declared && !by_name.contains_key(&escaped) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| tracing::warn!("over {MAX_CACHES} cache names; further ones cache nothing. Put what varies in the key"));
            return create(false);
        }
        by_name.entry(escaped.clone()).or_insert_with(|| create(true)).clone()
    }
}

impl fmt::Debug for CacheManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let shared = self.0.common.shared.is_some();
        f.debug_struct("CacheManager").field("shared", &shared).finish_non_exhaustive()
    }
}
