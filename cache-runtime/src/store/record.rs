//! What a store holds, and the requests that change it.

use crate::clock::Timestamp;
use crate::key::Key;
use crate::value::{Answer, ValueType};
use smol_str::SmolStr;
use std::fmt;

/// Where one record lives.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Address {
    pub(crate) cache: SmolStr,
    pub(crate) key: Key,
}

impl Address {
    /// The cache's name, in printable ASCII without `:`.
    pub fn cache(&self) -> &str {
        &self.cache
    }

    /// The key within that cache.
    pub fn key(&self) -> &Key {
        &self.key
    }
}

/// What an eviction removes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Subject {
    /// One record.
    Key(Key),
    /// One tag's stamp, and so the entries that were made under it.
    Tag(Key),
    /// [`Stamp::Entries`], and so every entry.
    All,
}

/// A removal from one cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Eviction {
    pub(crate) cache: SmolStr,
    pub(crate) subject: Subject,
    /// It removes nothing, and only tells the Bloom filter. Custom stores get none of these.
    pub(crate) is_announcement: bool,
}

impl Eviction {
    /// An eviction from `cache`, as another process reported it.
    pub fn new(cache: &str, subject: Subject) -> Self {
        Self { cache: cache.into(), subject, is_announcement: false }
    }

    /// The evictions that would remove the entry at `address`, which has `tags`.
    pub(crate) fn reaching(address: &Address, tags: &[Key]) -> impl Iterator<Item = Self> {
        let own = [Subject::All, Subject::Key(address.key.clone())].into_iter();
        own.chain(tags.iter().cloned().map(Subject::Tag))
            .map(|subject| Self::new(&address.cache, subject))
    }

    /// The cache's name, as in [`Address::cache`].
    pub fn cache(&self) -> &str {
        &self.cache
    }

    /// What to remove.
    pub fn subject(&self) -> &Subject {
        &self.subject
    }

    /// The record to remove, if the subject is a key.
    pub fn address(&self) -> Option<Address> {
        let Subject::Key(key) = &self.subject else { return None };
        Some(Address { cache: self.cache.clone(), key: key.clone() })
    }
}

/// The order in which to clear several caches: all of them twice, since one that is built from
/// another must also be cleared after it.
pub(crate) fn clearing_order<T>(caches: &[T]) -> impl Iterator<Item = &T> {
    caches.iter().chain(caches)
}

/// Identifies one lease or one stamp. A store never issues the same token twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Token(pub u64);

/// The two tokens that a store keeps for each cache. Each is created on demand and ends by deletion.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Stamp {
    /// Deleted by a clear. A record made under another stamp is dead.
    Entries,
    /// Deleted by every write, so a put that learns its key late can tell that it raced one.
    Writes,
}

/// When an entry stops being fresh, and when it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    /// From this moment the value is old.
    pub fresh_until: Timestamp,
    /// From this moment the store may drop it.
    pub expires_at: Timestamp,
}

impl Life {
    pub(crate) fn until(end: Timestamp) -> Self {
        Self { fresh_until: end, expires_at: end }
    }
}

/// An entry's content.
#[derive(Clone)]
pub struct Payload(pub(crate) Content);

#[derive(Clone)]
pub(crate) enum Content {
    /// From `start` on: JSON, or nothing for an absent entry.
    Bytes { buffer: Vec<u8>, start: usize },
    /// Only the in-process tier is given these.
    Object(&'static ValueType, Answer),
}

impl Payload {
    /// Restores what [`as_bytes`](Self::as_bytes) gave.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        Self(Content::Bytes { buffer: bytes, start: 0 })
    }

    /// The bytes to store. An absent entry has none.
    pub fn as_bytes(&self) -> &[u8] {
        match &self.0 {
            Content::Bytes { buffer, start } => &buffer[*start..],
            Content::Object(..) => &[],
        }
    }
}

/// Hides the content, which may be personal data.
impl fmt::Debug for Payload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Payload(..)")
    }
}

/// A cached answer.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its deadlines.
    pub life: Life,
    /// Its content.
    pub payload: Payload,
}

/// Why a lease is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A reader is loading the value.
    Load,
    /// A put is running its body.
    Put,
    /// A refresh failed, and the next one should wait.
    Pause,
}

/// The right to store one value, taken before the origin is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// Must be shown to store.
    pub token: Token,
    /// Why it is held.
    pub purpose: Purpose,
    /// From this moment others may replace it, and the store may drop it.
    pub until: Timestamp,
}

/// All that is held at one address.
#[derive(Clone, Debug)]
pub struct Record {
    /// The cache's [`Stamp::Entries`] when the lease was taken.
    pub stamp: Token,
    /// A digest of the value's type, the key's kind, the version and the tags' stamps.
    pub format: u64,
    /// The answer, if one was stored.
    pub entry: Option<Entry>,
    /// The lease, if one is held.
    pub lease: Option<Lease>,
}

/// The result of a read.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    /// The record, if there is a readable one.
    pub record: Option<Record>,
    /// Bytes that differ once the record's entry or lease has. Empty when nothing is there.
    pub revision: Vec<u8>,
    /// The cache's [`Stamp::Entries`], if it has one.
    pub stamp: Option<Token>,
    /// The stamp of each tag that was asked for, if it has one.
    pub tags: Vec<Option<Token>>,
}

/// A request for a lease.
#[derive(Clone, Debug)]
pub struct Claim {
    /// The [`Snapshot::revision`] that must still hold.
    pub revision: Vec<u8>,
    /// The new [`Record::stamp`].
    pub stamp: Token,
    /// The new [`Record::format`].
    pub format: u64,
    /// The life of the record's entry if that is to be kept; with `None` it is dropped.
    pub keep: Option<Life>,
    /// The new [`Lease::purpose`].
    pub purpose: Purpose,
    /// The new [`Lease::until`].
    pub until: Timestamp,
}

/// What a lease's holder does with it.
#[derive(Clone, Debug)]
pub enum Change {
    /// Moves the lease's end.
    Renew(Timestamp),
    /// Stores a loaded entry and ends the lease.
    Fill(Entry),
    /// Deletes [`Stamp::Writes`], does as `Fill` does, then reports the key to other processes.
    Put(Entry),
    /// Ends the lease and drops the entry: the load succeeded, and its value is not to be stored.
    Discard,
    /// Ends the lease and keeps the entry: the body returned `Err`.
    Fail,
    /// As `Fail`, but the lease stays until this moment, as a [`Purpose::Pause`].
    Pause(Timestamp),
    /// Ends the lease and keeps the entry: the holder went away.
    Abandon,
}

/// How a lease ended, which tells its waiters what to do next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// An entry was stored.
    Stored,
    /// The load succeeded and stored nothing.
    Discarded,
    /// The load returned `Err`.
    Failed,
    /// The lease was given up, replaced or evicted, or its end was missed.
    Lost,
}

impl Change {
    /// What the lease's watchers are told, if this change ends it.
    pub fn ending(&self) -> Option<Ending> {
        match self {
            Self::Renew(_) => None,
            Self::Fill(_) | Self::Put(_) => Some(Ending::Stored),
            Self::Discard => Some(Ending::Discarded),
            Self::Fail | Self::Pause(_) => Some(Ending::Failed),
            Self::Abandon => Some(Ending::Lost),
        }
    }
}
