//! A site or a handle joined to one manager: its cache and its resolved settings.

use crate::config::CacheConfig;
use crate::namespace::Namespace;
use crate::policy::Policy;
use crate::share::Share;
use crate::site::{self, Role, Site};
use crate::store::memory::Memory;
use crate::value::ValueType;
use std::sync::{Arc, Once};

/// Aligned, so that its fields are not on the cache line of its busy reference count.
#[repr(align(128))]
pub(crate) struct Binding {
    pub(crate) cache: Share<Namespace>,
    pub(crate) policy: Policy,
    /// The cache's memory, if a fresh entry there may be returned without asking anything else.
    pub(crate) hits: Option<Arc<Memory>>,
    /// Whether entries live in the process alone.
    pub(crate) in_process: bool,
    /// Whether the cache is used at all; evictions always are.
    enabled: bool,
    /// False for a writer that cannot tell what its readers would have stored.
    may_store: bool,
    warned: Once,
}

impl Binding {
    pub(crate) fn of_site(
        cache: Share<Namespace>,
        site: &Site,
        instance: Option<fn() -> &'static str>,
    ) -> Self {
        if !site::readers(site.name).iter().any(|reader| std::ptr::eq(*reader, site))
            && site.role != Role::Reader
        {
            return Self::inheriting(cache, site.name, &site.config, site.computed);
        }
        let policy = cache.policy(&site.config);
        let ambiguity =
            site.ambiguity(instance).inspect(|mistake| tracing::error!("not cached: {mistake}"));
        Self::new(cache, policy, ambiguity.is_none(), true)
    }

    /// Binds a put, a batch or a handle, which takes the settings that it leaves out from the readers.
    pub(crate) fn inheriting(
        cache: Share<Namespace>,
        name: &str,
        own: &CacheConfig,
        computed: &[&str],
    ) -> Self {
        let readers = site::readers(name);
        let policies: Vec<_> =
            readers.iter().map(|reader| cache.policy(&own.or(&reader.config))).collect();
        let agreed = policies.windows(2).all(|pair| pair[0].writes_like(&pair[1]));
        let stated = cache.named.or(own);
        let known = |setting: &&str| computed.contains(setting) || stated.states(setting);
        let complete = readers.iter().flat_map(|reader| reader.computed).all(known);
        let policy = policies.into_iter().next().unwrap_or_else(|| cache.policy(own));
        Self::new(cache, policy, true, agreed && complete)
    }

    fn new(cache: Share<Namespace>, policy: Policy, enabled: bool, may_store: bool) -> Self {
        let in_process = policy.local || cache.shared.is_none();
        let enabled = enabled && policy.enabled && cache.common.enabled && cache.is_listed;
        Self {
            hits: (enabled && (in_process || policy.local_ttl.is_some()))
                .then(|| cache.memory.clone()),
            cache,
            policy,
            in_process,
            enabled,
            may_store: may_store && enabled,
            warned: Once::new(),
        }
    }

    /// Whether values of this type can be cached here.
    pub(crate) fn accepts(&self, value_type: &ValueType, optional: bool) -> bool {
        if (value_type.hides_outcome)(optional) {
            self.warn("not cached: the value is a `Result` or an `Option` that the return type does not spell out");
            return false;
        }
        self.enabled
    }

    /// Whether a put or a handle may store, with a word in the log if its readers prevent that.
    pub(crate) fn may_store(&self) -> bool {
        if self.enabled && !self.may_store {
            self.warn("not stored: the cache's readers disagree on its lifetimes, compute them, or have tags. State those on the put or the batch, or in the handle's `with_config` and `with_tags`");
        }
        self.may_store
    }

    pub(crate) fn warn_of_bad_key(&self) {
        self.warn("a key failed to serialize: reads skip the cache, and writers clear it");
    }

    pub(crate) fn warn_of_bad_value(&self) {
        self.warn("a value was not stored: it is over `max_value_size`, or holds what JSON cannot carry, such as NaN");
    }

    fn warn(&self, problem: &str) {
        self.warned.call_once(|| tracing::warn!(cache = %self.cache.name, "{problem}"));
    }
}
