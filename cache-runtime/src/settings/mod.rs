//! The builder's settings, deserialized from the application's own file or environment.

mod value;

use crate::bloom::BloomConfig;
use crate::builder::CacheManagerBuilder;
use crate::config::CacheConfig;
use crate::error::BuildError;
use crate::observe::HealthConfig;
use crate::shared::Thresholds;
use crate::{CacheManager, site};
use serde::{Deserialize, Deserializer};
use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;
use value::{Mistake, Node, Setting, fields, normal};

/// The settings of [`CacheManagerBuilder`], as a section of your own configuration.
///
/// Keys are in `snake_case` or `kebab-case`, and durations are spelled as in the attributes. An
/// unknown key or a bad value is an error that names it.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let text = r#"{ "prefix": "shop", "caches": { "products": { "ttl": "10m", "local-ttl": "5s" } } }"#;
/// let settings: cache_runtime::CacheSettings = serde_json::from_str(text)?;
/// settings.builder()?.build().await?.install()?;
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct CacheSettings {
    enabled: Option<bool>,
    redis: Option<String>,
    redis_cluster: Option<Vec<String>>,
    redis_sentinel: Option<Vec<String>>,
    sentinel_master: Option<String>,
    tls_roots: Option<String>,
    tls_certificate: Option<String>,
    tls_key: Option<String>,
    prefix: String,
    deadline: Option<Duration>,
    breaker: Thresholds,
    health: HealthConfig,
    defaults: CacheConfig,
    caches: Named,
}

#[derive(Clone, Debug, Default)]
struct Named(Vec<(String, CacheConfig)>);

macro_rules! sections {
    ($($type:ty { $($field:ident),* })*) => {$(
        impl Setting for $type {
            fn read(node: Node) -> Result<Self, Mistake> {
                let mut section = Self::default();
                fields!(node => section { $($field),* })?;
                match section.mistake() {
                    None => Ok(section),
                    Some(mistake) => Err(mistake.into()),
                }
            }
        }
    )*};
}

sections! {
    CacheSettings {
        enabled, redis, redis_cluster, redis_sentinel, sentinel_master, tls_roots, tls_certificate,
        tls_key, prefix, deadline, breaker, health, defaults, caches
    }
    CacheConfig {
        enabled, ttl, jitter, null_ttl, stale_ttl, sync, logical_expire, stale_if_error, soft_timeout,
        ask_bloom, version, local, capacity, local_ttl, outage_ttl, lock_ttl, lock_wait, max_loads,
        max_refreshes, max_absent_rate, copies, bloom, encoding, compress_above, max_value_size
    }
    BloomConfig { expected_keys, false_positive_rate, max_age }
    Thresholds { failures, of_last, retry_after }
    HealthConfig { window, min_calls, min_hit_rate, max_load_factor, max_mean_latency, max_memory, max_connections }
}

/// An environment variable cannot spell `best-sellers`, so names match the attributes' as keys do.
impl Setting for Named {
    fn read(node: Node) -> Result<Self, Mistake> {
        let known = || site::all().map(|site| site.name);
        // Two spellings of one name become one section, in which a repeated key is an error.
        let mut sections = BTreeMap::<_, Vec<_>>::new();
        for (typed, node) in node.entries()? {
            let meant = known()
                .find(|name| *name == typed)
                .or_else(|| known().find(|name| normal(name) == normal(&typed)));
            let is_typo =
                |name: &&str| strsim::damerau_levenshtein(&normal(name), &normal(&typed)) == 1;
            let entries = match (meant, known().find(is_typo)) {
        (None, Some(near)) => Err(format!("no attribute names this cache: did you mean `{near}`? If not, configure it in code").into()),
        _ => node.entries(),
    };
            let entries = entries.map_err(|mistake| mistake.under(&typed))?;
            sections.entry(meant.map_or(typed, str::to_owned)).or_default().extend(entries);
        }
        let read = |(name, entries): (String, _)| match CacheConfig::read(Node::Table(entries)) {
            Ok(config) => Ok((name, config)),
            Err(mistake) => Err(mistake.under(&name)),
        };
        sections.into_iter().map(read).collect::<Result<_, _>>().map(Self)
    }
}

macro_rules! deserializable {
    ($($type:ty),*) => {$(
        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Self::read(Node::deserialize(deserializer)?).map_err(Mistake::into_error)
            }
        }
    )*};
}

deserializable!(CacheSettings, CacheConfig, BloomConfig, HealthConfig);

/// Applies a setting whose builder method needs a cargo feature.
macro_rules! with_feature {
    ($feature:literal, $setting:expr, $value:pat => $apply:expr) => {
        #[cfg(feature = $feature)]
        if let Some($value) = $setting {
            $apply;
        }
        #[cfg(not(feature = $feature))]
        if $setting.is_some() {
            return Err(BuildError::Setting(format!(
                "these settings need the `{}` feature of cache-runtime: turn it on",
                $feature
            )));
        }
    };
}

impl CacheSettings {
    fn mistake(&self) -> Option<&'static str> {
        let stores =
            [self.redis.is_some(), self.redis_cluster.is_some(), self.redis_sentinel.is_some()];
        if stores.into_iter().filter(|is_given| *is_given).count() > 1 {
            Some("give one of `redis`, `redis_cluster` and `redis_sentinel`")
        } else if self.redis_sentinel.is_some() != self.sentinel_master.is_some() {
            Some("`redis_sentinel` and `sentinel_master` go together: give both")
        } else if self.tls_certificate.is_some() != self.tls_key.is_some() {
            Some("`tls_certificate` and `tls_key` go together: give both")
        } else {
            None
        }
    }

    /// A builder with these settings, to which code can add more.
    ///
    /// # Errors
    /// Fails if a certificate's file cannot be read, or a setting needs a feature that is off.
    pub fn builder(&self) -> Result<CacheManagerBuilder, BuildError> {
        let Thresholds { failures, of_last, retry_after } = self.breaker;
        let mut builder = CacheManager::builder()
            .enabled(self.enabled.unwrap_or(true))
            .prefix(&self.prefix)
            .breaker(failures, of_last, retry_after)
            .health(self.health)
            .defaults(self.defaults.clone());
        if let Some(deadline) = self.deadline {
            builder = builder.deadline(deadline);
        }
        for (name, config) in &self.caches.0 {
            builder = builder.cache(name, config.clone());
        }
        with_feature!("redis", &self.redis, url => builder = builder.redis(url));
        with_feature!("cluster", &self.redis_cluster, urls => builder = builder.redis_cluster(urls));
        let sentinel = self.redis_sentinel.as_ref().zip(self.sentinel_master.as_ref());
        with_feature!("sentinel", sentinel, (urls, master) => builder = builder.redis_sentinel(urls, master));
        with_feature!("tls", &self.tls_roots, path => builder = builder.tls_roots(read_pem("tls_roots", path)?));
        let identity = self.tls_certificate.as_ref().zip(self.tls_key.as_ref());
        with_feature!("tls", identity, (certificate, key) => {
            builder = builder.tls_identity(read_pem("tls_certificate", certificate)?, read_pem("tls_key", key)?);
        });
        Ok(builder)
    }
}

/// The path is left out of the error, in case a key was pasted in its place.
#[cfg(feature = "tls")]
fn read_pem(setting: &str, path: &str) -> Result<Vec<u8>, BuildError> {
    std::fs::read(path).map_err(|error| {
        BuildError::Setting(format!(
            "`{setting}` is the path of a PEM file, which cannot be read: {error}"
        ))
    })
}

/// Leaves the URLs out, since they may hold a password.
impl fmt::Debug for CacheSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheSettings")
            .field("prefix", &self.prefix)
            .field("defaults", &self.defaults)
            .field("caches", &self.caches.0)
            .finish_non_exhaustive()
    }
}
