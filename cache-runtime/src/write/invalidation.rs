//! An eviction as a message, for outboxes, change feeds and queues.

use super::removal::{self, Reach, Removal};
use crate::key::{CacheKey, Key};
use crate::manager::CacheManager;
use crate::store::{StoreError, Subject};
use serde::ser::SerializeMap;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::Value;

/// An eviction that can be stored or sent, and later [applied](CacheManager::apply).
///
/// Other languages can write one too: `{"v":1,"cache":"products","key":42}`, with `tag` in place of
/// `key`, or `"all":true`. A message whose target is in doubt clears its cache.
///
/// ```
/// # use cache_runtime::{CacheManager, Invalidation};
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let message = serde_json::to_string(&Invalidation::key("products", 42))?;
/// // In the consumer, before it acknowledges the message:
/// CacheManager::current().apply(&[serde_json::from_str(&message)?]).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalidation {
    cache: String,
    subject: Subject,
}

impl Invalidation {
    /// Evicts one key, and tells the Bloom filter of it.
    pub fn key(cache: impl Into<String>, key: impl CacheKey) -> Self {
        Self { cache: cache.into(), subject: Key::of(&key).map_or(Subject::All, Subject::Key) }
    }

    /// Evicts one tag.
    pub fn tag(cache: impl Into<String>, tag: impl CacheKey) -> Self {
        Self { cache: cache.into(), subject: Key::of(&tag).map_or(Subject::All, Subject::Tag) }
    }

    /// Clears the cache.
    pub fn all(cache: impl Into<String>) -> Self {
        Self { cache: cache.into(), subject: Subject::All }
    }
}

#[cfg(feature = "postgres")]
impl From<Removal> for Invalidation {
    fn from(removal: Removal) -> Self {
        Self { cache: removal.cache.title(), subject: removal.subject }
    }
}

impl Serialize for Invalidation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut message = serializer.serialize_map(Some(3))?;
        message.serialize_entry("v", &1)?;
        message.serialize_entry("cache", &self.cache)?;
        match &self.subject {
            Subject::Key(key) => message.serialize_entry("encoded_key", &key.to_string())?,
            Subject::Tag(tag) => message.serialize_entry("encoded_tag", &tag.to_string())?,
            Subject::All => message.serialize_entry("all", &true)?,
        }
        message.end()
    }
}

/// Whether this is spelled as the Rust value that it stands for would be.
fn is_plain(value: &Value) -> bool {
    match value {
        Value::Bool(_) | Value::String(_) => true,
        Value::Number(number) => !number.is_f64(),
        Value::Array(parts) => parts.iter().all(is_plain),
        Value::Null | Value::Object(_) => false,
    }
}

/// Anything else could name one of our own keys, or break a notice in two.
fn is_encoded(text: &str) -> bool {
    let is_safe = |byte: u8| matches!(byte, b' '..=b'~') && !b"{}".contains(&byte);
    (1..=256).contains(&text.len()) && !text.starts_with('#') && text.bytes().all(is_safe)
}

impl<'de> Deserialize<'de> for Invalidation {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut fields = serde_json::Map::deserialize(deserializer)?;
        let Some(Value::String(cache)) = fields.remove("cache") else {
            return Err(de::Error::missing_field("cache"));
        };
        let is_known = fields.remove("v").is_none_or(|version| version == 1) && fields.len() == 1;
        let plain = |name| Key::of(fields.get(name).filter(|value| is_plain(value))?);
        let encoded =
            |name| fields.get(name)?.as_str().filter(|text| is_encoded(text)).map(Key::from_text);
        let key = plain("key").or_else(|| encoded("encoded_key")).map(Subject::Key);
        let subject =
            key.or_else(|| plain("tag").or_else(|| encoded("encoded_tag")).map(Subject::Tag));
        Ok(Self { cache, subject: subject.filter(|_| is_known).unwrap_or(Subject::All) })
    }
}

impl CacheManager {
    /// Applies `invalidations` in order. Applying one twice does no harm.
    ///
    /// # Errors
    /// Fails if Redis did not confirm them. This process goes on retrying, but it may die first, so
    /// do not acknowledge the messages.
    pub async fn apply(&self, invalidations: &[Invalidation]) -> Result<(), StoreError> {
        let removal = |Invalidation { cache, subject }: &Invalidation| Removal {
            cache: self.namespace(cache),
            subject: subject.clone(),
            reach: Reach::Everywhere,
        };
        let removals: Vec<_> = invalidations.iter().map(removal).collect();
        let confirmed = removal::deliver(&removals).await;
        confirmed
            .then_some(())
            .ok_or_else(|| StoreError::unreachable("the store did not confirm the evictions"))
    }
}
