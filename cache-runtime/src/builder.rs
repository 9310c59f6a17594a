//! Configures a manager and checks the configuration.

use crate::clock::{Clock, ManualClock};
use crate::config::CacheConfig;
use crate::error::BuildError;
use crate::manager::CacheManager;
use crate::namespace::Common;
use crate::observe::HealthConfig;
use crate::shared::{Listener, Shared, Thresholds};
use crate::site;
#[cfg(feature = "redis")]
use crate::store::redis::{Endpoint, RedisStore, Tls};
use crate::store::{Services, Store};
use rand::SeedableRng;
use rand::rngs::StdRng;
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
    #[cfg(feature = "redis")]
    tls: Tls,
    deadline: Duration,
    breaker: Thresholds,
    common: Common,
    named: HashMap<String, CacheConfig>,
}

enum Backend {
    Process,
    #[cfg(feature = "redis")]
    Redis(Endpoint),
    Custom(Arc<dyn Store>),
}

impl Default for CacheManagerBuilder {
    fn default() -> Self {
        Self {
            backend: Backend::Process,
            #[cfg(feature = "redis")]
            tls: Tls::default(),
            deadline: Duration::from_millis(500),
            breaker: Thresholds::default(),
            common: Common::default(),
            named: HashMap::new(),
        }
    }
}

impl CacheManagerBuilder {
    /// Shares entries through the Redis at `url`: `redis://[user:password@]host[:port][/db]`.
    /// With the `tls` feature, `rediss://` connects over TLS.
    #[cfg(feature = "redis")]
    pub fn redis(mut self, url: impl Into<String>) -> Self {
        self.backend = Backend::Redis(Endpoint::Standalone(url.into()));
        self
    }

    /// Shares entries through the Redis Cluster that has nodes at `urls`. One is enough to start.
    ///
    /// ```
    /// let builder = cache_runtime::CacheManager::builder()
    ///     .redis_cluster(["redis://127.0.0.1:7000", "redis://127.0.0.1:7001"]);
    /// ```
    #[cfg(feature = "cluster")]
    pub fn redis_cluster(mut self, urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.backend =
            Backend::Redis(Endpoint::Cluster(urls.into_iter().map(Into::into).collect()));
        self
    }

    /// Shares entries through the primary that the Sentinels at `urls` know as `master`.
    ///
    /// The primary is reached with the first URL's scheme, credentials and database. If its own
    /// differ, give `master` as a URL whose host is the name.
    ///
    /// ```
    /// let builder = cache_runtime::CacheManager::builder()
    ///     .redis_sentinel(["redis://127.0.0.1:26379"], "redis://shop:secret@mymaster/2");
    /// ```
    #[cfg(feature = "sentinel")]
    pub fn redis_sentinel(
        mut self,
        urls: impl IntoIterator<Item = impl Into<String>>,
        master: impl Into<String>,
    ) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        self.backend = Backend::Redis(Endpoint::Sentinel { urls, master: master.into() });
        self
    }

    /// Trusts the certificate authorities in `pem`, instead of the system's.
    #[cfg(feature = "tls")]
    pub fn tls_roots(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.tls.roots = Some(pem.into());
        self
    }

    /// Shows Redis this certificate, for mutual TLS. Both are PEM.
    #[cfg(feature = "tls")]
    pub fn tls_identity(
        mut self,
        certificate: impl Into<Vec<u8>>,
        key: impl Into<Vec<u8>>,
    ) -> Self {
        self.tls.identity = Some((certificate.into(), key.into()));
        self
    }

    /// Shares entries through a [`Store`] of your own.
    pub fn store(mut self, store: impl Store) -> Self {
        self.backend = Backend::Custom(Arc::new(store));
        self
    }

    /// Starts every Redis key with `prefix:`, as in `shop:products::42`.
    pub fn prefix(mut self, prefix: impl AsRef<str>) -> Self {
        self.common.prefix = prefix.as_ref().trim().trim_end_matches(':').to_owned();
        self
    }

    /// The longest wait for any one answer from the store, connecting included. Default: 500 ms.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Stops calling the store once `failures` `of_last` calls got no answer, and tries again after
    /// `retry_after`, or as soon as it answers a heartbeat. Default: 5 of 10, and 30 seconds.
    pub fn breaker(mut self, failures: u32, of_last: u32, retry_after: Duration) -> Self {
        self.breaker = Thresholds { failures, of_last, retry_after };
        self
    }

    /// Takes time from `clock`, for tests.
    pub fn clock(mut self, clock: ManualClock) -> Self {
        self.common.clock = Clock::Manual(clock);
        self
    }

    /// Seeds the jitter, so that a test's entries get the same lives in each run.
    pub fn jitter_seed(mut self, seed: u64) -> Self {
        self.common.seeded = Some(StdRng::seed_from_u64(seed).into());
        self
    }

    /// Off: no cache is read or filled, whatever its own settings. Evictions still apply, so
    /// processes that have caching on stay correct. Default: on.
    pub fn enabled(mut self, enabled: bool) -> Self {
        self.common.enabled = enabled;
        self
    }

    /// The thresholds of [`CacheManager::health`].
    pub fn health(mut self, thresholds: HealthConfig) -> Self {
        self.common.health = thresholds;
        self
    }

    /// Settings for whatever attributes and named caches leave unstated. Later calls add to earlier ones.
    pub fn defaults(mut self, config: CacheConfig) -> Self {
        self.common.defaults = config.or(&self.common.defaults);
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
        let share = |store: Arc<dyn Store>, services: Option<Arc<dyn Services>>| {
            Shared::new(store, services, self.deadline, self.breaker, self.common.clock.clone())
        };
        let shared = match self.backend {
            Backend::Process => None,
            #[cfg(feature = "redis")]
            Backend::Redis(endpoint) => {
                let store = RedisStore::new(
                    endpoint,
                    self.tls,
                    &self.common.prefix,
                    self.deadline,
                    self.common.clock.clone(),
                )?;
                let store = Arc::new(store);
                Some(share(store.clone(), Some(store)))
            }
            Backend::Custom(store) => Some(share(store, None)),
        };
        let manager =
            CacheManager::new(Common { shared: shared.clone(), ..self.common }, self.named);
        if let Some(shared) = shared
            && let Err(error) = shared
                .insist(|store| {
                    store.subscribe(shared.listener.get_or_init(|| Listener::new(&manager)).clone())
                })
                .await
            && error.is_refusal()
        {
            return Err(BuildError::Refused(error.to_string()));
        }
        Ok(manager)
    }

    fn check(&self) -> Result<(), BuildError> {
        let refuse = |mistake: String| Err(BuildError::Setting(mistake));
        if self.common.prefix.contains("::") || self.common.prefix.contains(['{', '}']) {
            return refuse(format!(
                "the prefix {:?} has `::`, which ends a cache's name, or a brace, which Redis reads as a hash tag: separate its parts with single colons",
                self.common.prefix
            ));
        }
        if !(Duration::from_millis(1)..=Duration::from_secs(3600)).contains(&self.deadline) {
            return refuse("`deadline` must be from 1 ms to 1 hour".into());
        }
        if let Some(mistake) = self.breaker.mistake().or(self.common.health.mistake()) {
            return refuse(mistake.into());
        }
        if let Some(mistake) = self.common.defaults.mistake() {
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
            .field("prefix", &self.common.prefix)
            .field("enabled", &self.common.enabled)
            .field("deadline", &self.deadline)
            .field("breaker", &self.breaker)
            .field("health", &self.common.health)
            .field("defaults", &self.common.defaults)
            .field("caches", &self.named)
            .finish_non_exhaustive()
    }
}
