//! Rate limits. A key's first call opens a window, which admits `permits` calls until it ends.

mod bucket;
mod loads;
#[cfg(feature = "tower")]
pub mod tower;
mod windows;

pub(crate) use bucket::Bucket;
pub(crate) use loads::{LoadLimit, Rank};
pub(crate) use windows::Windows;

use crate::access::Tier;
use crate::context::Context;
use crate::key::{CacheKey, Key};
use crate::manager::CacheManager;
use crate::namespace::Namespace;
use crate::share::Share;
use crate::site::Target;
use crate::stats::Event;
use crate::store::StoreError;
use futures_util::future::BoxFuture;
use std::fmt;
use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Rate {
    pub(crate) permits: u32,
    pub(crate) per: Duration,
}

impl Rate {
    pub(crate) fn new(permits: u32, per: Duration) -> Self {
        Self { permits, per: per.max(Duration::from_millis(1)) }
    }
}

/// A call was over its rate limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct RateLimited {
    /// How long until there are permits again.
    pub retry_after: Duration,
}

impl fmt::Display for RateLimited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "over the rate limit: retry in {:?}", self.retry_after)
    }
}

impl std::error::Error for RateLimited {}

/// What `#[rate_limit]` does, from [`CacheManager::rate_limiter`]. It counts across processes on
/// Redis, and in each process without Redis or during an outage.
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() {
/// let logins = cache_runtime::CacheManager::local().rate_limiter("logins", 1, Duration::from_mins(1));
/// assert!(logins.acquire("ada").await.is_ok());
/// assert!(logins.acquire("ada").await.unwrap_err().retry_after <= Duration::from_mins(1));
/// # }
/// ```
#[derive(Clone)]
pub struct RateLimiter {
    pub(crate) counts: Share<Namespace>,
    pub(crate) rate: Rate,
}

impl CacheManager {
    /// A limit of `permits` calls `per` window, for each key. Limiters with the same name and rate
    /// share their counts, and [`stats`](Self::stats) lists their refusals under that name.
    pub fn rate_limiter(&self, name: &str, permits: u32, per: Duration) -> RateLimiter {
        RateLimiter { counts: self.namespace(name), rate: Rate::new(permits, per) }
    }
}

impl Target<'_> {
    /// What a `#[rate_limit]` awaits. It borrows nothing, so the key need not be `Sync`.
    pub fn acquire<K: CacheKey + ?Sized>(
        self,
        permits: u32,
        per: Duration,
        key: &K,
    ) -> BoxFuture<'static, Result<(), RateLimited>> {
        let counts = Context::with(|context| self.bind(context).cache.clone());
        let (limiter, key) = (RateLimiter { counts, rate: Rate::new(permits, per) }, spell(key));
        Box::pin(async move { limiter.acquire_key(key).await })
    }
}

/// Keys that fail to serialize share their permits.
fn spell<K: CacheKey + ?Sized>(key: &K) -> Key {
    Key::of(key).unwrap_or_else(|| Key::from_text("#"))
}

impl RateLimiter {
    /// Takes one of `key`'s permits.
    ///
    /// # Errors
    /// Fails at once if there is none.
    pub fn acquire<K: CacheKey>(
        &self,
        key: K,
    ) -> impl Future<Output = Result<(), RateLimited>> + Send + use<'_, K> {
        self.acquire_key(spell(&key))
    }

    async fn acquire_key(&self, key: Key) -> Result<(), RateLimited> {
        let verdict = self.ask(&key).await.unwrap_or_else(|_| self.count_here(key));
        verdict.map_err(|retry_after| {
            self.counts.counters.count(Event::RateLimited);
            RateLimited { retry_after }
        })
    }

    fn count_here(&self, key: Key) -> Result<(), Duration> {
        self.counts.windows.take(self.rate, key, self.counts.clock().now())
    }

    /// Asks Redis, if the manager has it.
    pub(crate) async fn ask(&self, key: &Key) -> Result<Result<(), Duration>, StoreError> {
        let Self { counts, rate } = self;
        let Some(services) = counts.services() else { return Ok(self.count_here(key.clone())) };
        let asked = counts.clock().now();
        if let Err(wait) = counts.windows.check(*rate, key, asked) {
            return Ok(Err(wait));
        }
        let verdict =
            Box::pin(counts.call(Tier::Shared, |_| services.admit(&counts.name, *rate, key)))
                .await?;
        Ok(verdict.inspect_err(|wait| counts.windows.exhaust(*rate, key.clone(), asked, *wait)))
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimiter")
            .field("name", &self.counts.name)
            .field("rate", &self.rate)
            .finish()
    }
}

/// A return type that can say [`RateLimited`].
#[diagnostic::on_unimplemented(
    message = "`#[rate_limit]` cannot refuse a call that returns `{Self}`",
    label = "must be a `Result<T, E>` where `E: From<cache_runtime::RateLimited>`",
    note = "`anyhow::Error` and `Box<dyn Error>` are; for an error of your own, add that `From`"
)]
pub trait MayBeLimited {
    /// `Err(E::from(limited))`.
    fn refusal(limited: RateLimited) -> Self;
}

#[diagnostic::do_not_recommend]
impl<T, E: From<RateLimited>> MayBeLimited for Result<T, E> {
    fn refusal(limited: RateLimited) -> Self {
        Err(limited.into())
    }
}
