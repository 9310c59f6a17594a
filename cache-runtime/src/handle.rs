//! The attributes' operations as methods.

use crate::access::Tier;
use crate::binding::Binding;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::key::{CacheKey, Key, KeyList};
use crate::manager::CacheManager;
use crate::outcome::{Outcome, Returns, Shape};
use crate::read::Reads;
use crate::read::many::{BatchOutcome, Many, batch_shape};
use crate::share::Share;
use crate::store::{Stamp, StoreError};
use crate::value::{Codec, LocalValue};
use crate::write::{Write, Writes};
use smol_str::SmolStr;
use std::collections::HashMap;
use std::fmt;
use std::future::ready;
use std::hash::Hash;

/// One cache of `T`s, from [`CacheManager::cache`]. It runs the same code as the attributes, shares
/// their entries, and inherits the settings of the `#[cacheable]` functions with its name.
///
/// Reads and writes never fail: when the store does, reads miss and evictions are retried.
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
    pub(crate) manager: CacheManager,
    name: SmolStr,
    config: CacheConfig,
    tags: Option<KeyList>,
    pub(crate) binding: Share<Binding>,
    pub(crate) codec: Codec<T>,
}

impl<T: LocalValue> Cache<T> {
    pub(crate) fn new(manager: CacheManager, name: &str, codec: Codec<T>) -> Self {
        let config = CacheConfig {
            local: codec.erased.wire.is_none().then_some(true),
            ..CacheConfig::new()
        };
        let binding = Share::new(Binding::inheriting(manager.namespace(name), name, &config, &[]));
        Self { manager, name: name.into(), config, tags: None, binding, codec }
    }

    /// `None` if a tag failed to serialize.
    #[inline]
    pub(crate) fn tag_keys(&self) -> Option<&[Key]> {
        self.tags.as_ref().map_or(Some(&[]), KeyList::keys)
    }

    fn rebind(mut self) -> Self {
        let stated: &[_] = if self.tags.is_some() { &["tags"] } else { &[] };
        let cache = self.binding.cache.clone();
        self.binding = Share::new(Binding::inheriting(cache, &self.name, &self.config, stated));
        self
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
        let local = self.config.local.filter(|_| self.codec.erased.wire.is_none()).or(config.local);
        Self { config: CacheConfig { local, ..config }.or(&self.config), ..self.clone() }.rebind()
    }

    /// A handle whose entries have these tags. An entry is found only with the tags that it was stored with.
    ///
    /// ```
    /// # #[tokio::main] async fn main() {
    /// # let searches = cache_runtime::CacheManager::local().cache::<Vec<u64>>("searches");
    /// let about_tea = searches.with_tags(["tea"]);
    /// about_tea.put("green", vec![1, 4]).await;
    /// searches.evict_tag("tea").await;
    /// assert_eq!(about_tea.get("green").await, None);
    /// # }
    /// ```
    #[must_use]
    pub fn with_tags(&self, tags: impl IntoIterator<Item = impl CacheKey>) -> Self {
        Self { tags: Some(KeyList::of(tags)), ..self.clone() }.rebind()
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

    /// Two copies of the hit path, as in [`Reads::peek`].
    #[inline(always)]
    fn peek<R: Outcome<T>>(&self, reads: &mut Reads<R, T>, key: &impl CacheKey) -> Option<R> {
        if self.tags.is_some() || Context::is_set() {
            return self.peek_scoped(reads, key);
        }
        let codec = Codec::new(self.codec.erased);
        reads.peek_in(Context::NONE, &self.binding, None, codec, key, Some(&[]))
    }

    #[inline(never)]
    fn peek_scoped<R: Outcome<T>>(
        &self,
        reads: &mut Reads<R, T>,
        key: &impl CacheKey,
    ) -> Option<R> {
        let tags = self.tag_keys();
        Context::with(|context| reads.peek_in(context, &self.binding, None, self.codec, key, tags))
    }

    /// The fresh values of those `keys` that have one, in one round trip for each 512.
    pub async fn get_many<K: CacheKey + Clone + Eq + Hash>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> HashMap<K, T> {
        self.peek_many(keys).get().await
    }

    /// What `#[cacheable_many]` does: passes the keys that are not cached to `load`, if there are
    /// any. Those that it leaves out are stored as absent.
    ///
    /// ```
    /// # use std::collections::HashMap;
    /// # #[tokio::main] async fn main() {
    /// # let squares = cache_runtime::CacheManager::local().cache::<u32>("squares");
    /// squares.put(2, 4).await;
    /// let found: HashMap<u32, u32> = squares
    ///     .get_or_load_many([2, 3], async |missing: Vec<u32>| {
    ///         assert_eq!(missing, [3]);
    ///         HashMap::from([(3, 9)])
    ///     })
    ///     .await;
    /// assert_eq!(found, HashMap::from([(2, 4), (3, 9)]));
    /// # }
    /// ```
    pub async fn get_or_load_many<R, F>(
        &self,
        keys: impl IntoIterator<Item = R::Key>,
        load: impl FnOnce(Vec<R::Key>) -> F,
    ) -> R
    where
        R: BatchOutcome<Key: CacheKey, Value = T>,
        F: Future<Output = R>,
    {
        let mut many = self.peek_many(keys);
        match many.missing().await {
            Some(missing) => many.invoke(load(missing)).await,
            None => many.found(),
        }
    }

    fn peek_many<R>(&self, keys: impl IntoIterator<Item = R::Key>) -> Many<R, R::Key, T, R::Hasher>
    where
        R: BatchOutcome<Key: CacheKey, Value = T>,
    {
        let mut many = Many::bound(batch_shape(Returns::PROBE).1, self.binding.clone(), self.codec)
            .tags(self.tags.clone().unwrap_or_default());
        keys.into_iter().for_each(|key| many.peek(&key, &key));
        many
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
        let put = writes.add(None, self.binding.clone(), Some(self.codec)).key(&key);
        if let Some(tags) = &self.tags {
            put.tags(tags);
        }
        writes.invoke(write).await
    }

    /// Stores `value`, however old it is: the last put wins, and puts that overlap may leave nothing.
    pub async fn put(&self, key: impl CacheKey, value: T) {
        self.put_with(key, ready(value)).await;
    }

    /// Removes the entry for `key`, of any type or version, and voids the loads of it in flight.
    pub async fn evict(&self, key: impl CacheKey) {
        self.evict_many([key]).await;
    }

    /// [`evict`](Self::evict) for several keys.
    pub async fn evict_many(&self, keys: impl IntoIterator<Item = impl CacheKey>) {
        let keys = KeyList::of(keys);
        self.remove(|write| write.keys(&keys)).await;
    }

    /// Removes every entry that has `tag`, in constant time.
    pub async fn evict_tag(&self, tag: impl CacheKey) {
        let tags = KeyList::of([tag]);
        self.remove(|write| write.tags(&tags)).await;
    }

    /// Removes every entry, in constant time.
    pub async fn clear(&self) {
        self.remove(Write::all_entries).await;
    }

    async fn remove(&self, name: impl FnOnce(&mut Write) -> &mut Write) {
        let mut writes = Writes::<(), ()>::new(Shape::NEW);
        name(writes.add(None, self.binding.clone(), None));
        writes.finish(()).await;
    }

    /// Frees the Redis keys that a clear left dead, and gives their number. Only entries that never
    /// expire need this. It scans every key in the database.
    ///
    /// # Errors
    /// Fails if Redis does, or if its user may not `SCAN`.
    pub async fn purge(&self) -> Result<u64, StoreError> {
        let cache = &self.binding.cache;
        let Some(services) = cache.services() else { return Ok(0) };
        let stamp =
            cache.call(Tier::Shared, |store| store.stamp(&cache.name, Stamp::Entries)).await?;
        services.purge(&cache.name, stamp).await
    }
}

impl<T> fmt::Debug for Cache<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cache").field("name", &self.name).finish_non_exhaustive()
    }
}
