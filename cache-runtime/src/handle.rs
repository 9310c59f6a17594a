//! The attributes' operations as methods.

use crate::binding::Binding;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::key::CacheKey;
use crate::manager::CacheManager;
use crate::outcome::{Outcome, Shape};
use crate::read::Reads;
use crate::value::{Codec, LocalValue};
use crate::write::Writes;
use smol_str::SmolStr;
use std::fmt;
use std::future::ready;
use std::sync::Arc;

/// One cache of `T`s, from [`CacheManager::cache`]. It runs the same code as the attributes, shares
/// their entries, and inherits the settings of the `#[cacheable]` functions with its name.
///
/// No method fails: when the store does, reads miss and evictions are retried.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let names = cache_runtime::CacheManager::local().cache::<String>("names");
///
/// let name = names.get_or_load(7, async { "Ada".to_string() }).await;
/// assert_eq!(names.get(7).await, Some(name));
///
/// names.evict(7).await;
/// assert_eq!(names.get(7).await, None);
/// # }
/// ```
#[derive(Clone)]
pub struct Cache<T> {
    manager: CacheManager,
    name: SmolStr,
    config: CacheConfig,
    binding: Arc<Binding>,
    codec: Codec<T>,
}

impl<T: LocalValue> Cache<T> {
    pub(crate) fn new(
        manager: CacheManager,
        name: &str,
        codec: Codec<T>,
        config: &CacheConfig,
    ) -> Self {
        let local = CacheConfig {
            local: codec.erased.json.is_none().then_some(true),
            ..CacheConfig::new()
        };
        let config = local.or(config);
        let binding = Binding::inheriting(manager.namespace(name), name, &config, &[]);
        Self { manager, name: name.into(), config, binding: Arc::new(binding), codec }
    }

    /// A handle with these settings added to its own, which rank as an attribute's do. Settings of
    /// the cache as a whole, such as `capacity`, belong to the manager's builder.
    ///
    /// ```
    /// # use cache_runtime::{CacheConfig, CacheManager};
    /// # use std::time::Duration;
    /// let tokens = CacheManager::local()
    ///     .cache::<String>("tokens")
    ///     .with_config(CacheConfig::new().ttl(Duration::from_secs(60)).sync(true));
    /// ```
    #[must_use]
    pub fn with_config(&self, config: CacheConfig) -> Self {
        Self::new(self.manager.clone(), &self.name, self.codec, &config.or(&self.config))
    }

    /// The fresh value for `key`; `None` if there is none or it is cached as absent.
    pub async fn get(&self, key: impl CacheKey) -> Option<T> {
        self.lookup(key).await.flatten()
    }

    /// As [`get`](Self::get), but `Some(None)` says that `key` is cached as absent.
    pub async fn lookup(&self, key: impl CacheKey) -> Option<Option<T>> {
        let mut reads = Reads::new(Shape::NEW);
        if let Some(hit) = self.peek(&mut reads, &key) {
            return Some(hit);
        }
        reads.get().await
    }

    /// What `#[cacheable]` does: gives the cached value, or awaits `load` and stores its success.
    /// Under `logical_expire` the refresh is inline.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// # let ages = cache_runtime::CacheManager::local().cache::<u8>("ages");
    /// async fn query(_name: &str) -> std::io::Result<Option<u8>> {
    ///     Ok(None)
    /// }
    /// assert_eq!(ages.get_or_load("nobody", query("nobody")).await?, None);
    /// assert_eq!(ages.lookup("nobody").await, Some(None));
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load<R: Outcome<T>>(
        &self,
        key: impl CacheKey,
        load: impl Future<Output = R>,
    ) -> R {
        let mut reads = Reads::new(Shape::NEW);
        if let Some(hit) = self.peek(&mut reads, &key) {
            return hit;
        }
        reads.invoke(load).await
    }

    #[inline]
    fn peek<R: Outcome<T>>(&self, reads: &mut Reads<R, T>, key: &impl CacheKey) -> Option<R> {
        Context::with(|context| reads.peek_in(context, &self.binding, None, self.codec, key))
    }

    /// What `#[cache_put]` does: awaits `write` and stores its success, or evicts if another write
    /// overtook it. Use this when `write` changes the origin.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// # let stock = cache_runtime::CacheManager::local().cache::<u32>("stock");
    /// stock.put_with("tea", async { /* UPDATE .. RETURNING */ 12 }).await;
    /// assert_eq!(stock.get("tea").await, Some(12));
    /// # }
    /// ```
    pub async fn put_with<R: Outcome<T>>(
        &self,
        key: impl CacheKey,
        write: impl Future<Output = R>,
    ) -> R {
        let mut writes = Writes::new(Shape::NEW);
        writes.add(None, self.binding.clone(), Some(self.codec)).key(&key);
        writes.invoke(write).await
    }

    /// Stores `value`, however old it is: the last put wins, and puts that overlap may leave nothing.
    pub async fn put(&self, key: impl CacheKey, value: T) {
        self.put_with(key, ready(value)).await;
    }

    /// Removes the entry for `key`, of any type or version, and voids the loads of it in flight.
    pub async fn evict(&self, key: impl CacheKey) {
        let mut writes = Writes::<(), ()>::new(Shape::NEW);
        writes.add(None, self.binding.clone(), None).key(&key);
        writes.finish(()).await;
    }

    /// Removes every entry, in constant time.
    pub async fn clear(&self) {
        let mut writes = Writes::<(), ()>::new(Shape::NEW);
        writes.add(None, self.binding.clone(), None).all_entries();
        writes.finish(()).await;
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("name", &self.name).finish_non_exhaustive()
    }
}
