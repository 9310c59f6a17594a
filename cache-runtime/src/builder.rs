//! Configures a manager and checks the configuration.

use crate::clock::{Clock, ManualClock};
use crate::config::CacheConfig;
use crate::error::BuildError;
use crate::manager::CacheManager;
use crate::shared::{Listener, Shared};
use crate::site;
use crate::store::Store;
#[cfg(feature = "redis")]
use crate::store::redis::RedisStore;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Builds a [`CacheManager`]. With no store named, it caches in the process.
///
/// ```no_run
/// use cache_runtime::{CacheConfig, CacheManager};
/// use std::time::Duration;
///
/// # #[cfg(feature = "redis")]
/// # async fn start() -> Result<(), Box<dyn std::error::Error>> {
/// let manager = CacheManager::builder()
///     .redis("redis://127.0.0.1:6379")
///     .prefix("shop")
///     .defaults(CacheConfig::new().ttl(Duration::from_secs(600)))
///     .cache("products", CacheConfig::new().capacity(200_000))
///     .build()
///     .await?;
/// manager.install()?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct CacheManagerBuilder {
    backend: Backend,
    prefix: String,
    deadline: Duration,
    clock: Clock,
    defaults: CacheConfig,
    named: HashMap<String, CacheConfig>,
}

enum Backend {
    Process,
    #[cfg(feature = "redis")]
    Redis(String),
    Custom(Arc<dyn Store>),
}

impl Default for CacheManagerBuilder {
    fn default() -> Self {
        Self {
            backend: Backend::Process,
            prefix: String::new(),
            deadline: Duration::from_millis(500),
            clock: Clock::System,
            defaults: CacheConfig::new(),
            named: HashMap::new(),
        }
    }
}

impl CacheManagerBuilder {
    /// Shares entries through the Redis at `url`: `redis://[user:password@]host[:port][/db]`.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.backend = Backend::Redis(url.into());
        self
    }

    /// Shares entries through a [`Store`] of your own.
    pub fn store(mut self, store: impl Store) -> Self {
        self.backend = Backend::Custom(Arc::new(store));
        self
    }

    /// Starts every Redis key with `prefix:`, as in `shop:products::42`.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.prefix = prefix.as_ref().trim().trim_end_matches(':').to_owned();
        self
    }

    /// The longest wait for any one answer from the store, connecting included. Default: 500 ms.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Takes time from `clock`, for tests.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.clock = Clock::Manual(clock);
        self
    }

    /// Settings for whatever attributes and named caches leave unstated. Later calls add to earlier ones.
    pub fn defaults(mut self, config: CacheConfig) -> Self {
        self.defaults = config.or(&self.defaults);
        self
    }

    /// Settings for one cache, which override its attributes. Later calls add to earlier ones.
    pub fn cache(mut self, name: impl Into<String>, config: CacheConfig) -> Self {
        let named = self.named.entry(name.into()).or_default();
        *named = config.or(named);
        self
    }

    /// Checks the settings and the program's attributes, then connects.
    ///
    /// A Redis that is merely unreachable is no error: calls run their bodies until it appears.
    ///
    /// # Errors
    /// See [`BuildError`].
    pub async fn build(self) -> Result<CacheManager, BuildError> {
        self.check()?;
        let shared = match self.backend {
            Backend::Process => None,
            #[cfg(feature = "redis")]
            Backend::Redis(url) => {
                let store = RedisStore::new(&url, &self.prefix, self.deadline, self.clock.clone())?;
                // It keeps its own deadlines, one per batch of reads.
                Some(Shared::new(Arc::new(store), None))
            }
            Backend::Custom(store) => Some(Shared::new(store, Some(self.deadline))),
        };
        let manager = CacheManager::new(self.clock, self.defaults, self.named, shared.clone());
        if let Some(shared) = shared
            && let Err(error) = shared.call(|store| store.subscribe(Listener::new(&manager))).await
            && error.is_refusal()
        {
            return Err(BuildError::Refused(error.to_string()));
        }
        Ok(manager)
    }

    fn check(&self) -> Result<(), BuildError> {
        let refuse = |mistake: String| Err(BuildError::Setting(mistake));
        if self.prefix.contains("::") || self.prefix.contains(['{', '}']) {
            return refuse(format!(
                "the prefix {:?} has `::`, which ends a cache's name, or a brace, which Redis reads as a hash tag: separate its parts with single colons",
                self.prefix
            ));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.deadline) {
            return refuse("`deadline` must be from 1 ms to 1 hour".into());
        }
        if let Some(mistake) = self.defaults.mistake() {
            return refuse(format!("in the defaults, {mistake}"));
        }
        for (name, config) in &self.named {
            if let Some(mistake) = config.mistake() {
                return refuse(format!("in the cache {name:?}, {mistake}"));
            }
        }
        let mistakes = site::mistakes(|name| self.named.contains_key(name));
        if mistakes.is_empty() { Ok(()) } else { Err(BuildError::Attributes(mistakes)) }
    }
}

/// Leaves the store out, since its URL may hold a password.
impl fmt::Debug for CacheManagerBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheManagerBuilder")
            .field("prefix", &self.prefix)
            .field("defaults", &self.defaults)
            .field("caches", &self.named)
            .finish_non_exhaustive()
    }
}
