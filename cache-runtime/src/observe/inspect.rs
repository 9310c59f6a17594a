//! One key's name, state and remaining life.

use crate::access::{Access, Tier};
use crate::clock::Timestamp;
use crate::handle::Cache;
use crate::key::{CacheKey, KeyBuffer};
use crate::store::{Purpose, StoreError};
use crate::value::LocalValue;
use std::time::Duration;

/// What [`Cache::inspect`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EntryInfo {
    /// The key to give `redis-cli`, if the entry belongs on Redis.
    pub redis_key: Option<String>,
    /// What a reader would find.
    pub state: EntryState,
    /// How long it stays fresh; [`Duration::MAX`] for ever.
    pub fresh_for: Duration,
    /// How long until it cannot even be served as old; [`Duration::MAX`] for ever.
    pub expires_in: Duration,
    /// Whether a load or a put of it is running, in any process.
    pub is_loading: bool,
}

/// See [`EntryInfo`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum EntryState {
    /// Nothing: it was never stored, has expired, or was evicted or cleared.
    Missing,
    /// A value within its `ttl`.
    Fresh,
    /// A value past its `ttl`.
    Old,
    /// An entry that says "absent".
    Absent,
    /// An entry that is corrupt, or of another type, key kind or version.
    Unreadable,
}

impl<T: LocalValue> Cache<T> {
    /// Describes `key`'s entry, without counting as a read. Near copies are not looked at.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let prices = cache_runtime::CacheManager::local().cache::<u32>("prices");
    /// prices.put("tea", 3).await;
    /// assert_eq!(prices.inspect("tea").await?.state, cache_runtime::EntryState::Fresh);
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    /// Fails if the store does, or if the key cannot be serialized.
    pub async fn inspect(&self, key: impl CacheKey) -> Result<EntryInfo, StoreError> {
        let access = KeyBuffer::new()
            .encode(&key)
            .zip(self.tag_keys())
            .map(|(key, tags)| Access::new(&self.binding, self.codec.erased, key, tags));
        let access =
            access.ok_or_else(|| StoreError::refused("the key or a tag failed to serialize"))?;
        let view = access.look().await?;
        let life = view.entry.as_ref().map(|entry| entry.life);
        let left = |end: Option<Timestamp>| match end {
            Some(Timestamp::NEVER) => Duration::MAX,
            end => end.unwrap_or_default().since(view.now),
        };
        let fresh_for = left(life.map(|life| life.fresh_until));
        let state = match view.entry.map(|entry| access.decode(entry.payload)) {
            None if view.defect.is_none() => EntryState::Missing,
            None | Some(None) => EntryState::Unreadable,
            Some(Some(None)) => EntryState::Absent,
            Some(_) if fresh_for.is_zero() => EntryState::Old,
            Some(_) => EntryState::Fresh,
        };
        let services = access.slot.cache.services().filter(|_| access.slot.tier == Tier::Shared);
        Ok(EntryInfo {
            redis_key: services.map(|services| services.name(&access.slot.address)),
            state,
            fresh_for,
            expires_in: left(life.map(|life| life.expires_at)),
            is_loading: view.lease.is_some_and(|lease| lease.purpose != Purpose::Pause),
        })
    }
}
