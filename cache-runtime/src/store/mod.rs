//! The interface under the read and write paths. The in-process tier and Redis implement it, and
//! so can you: pass yours to [`CacheManagerBuilder::store`](crate::CacheManagerBuilder::store).
//!
//! A store makes no decisions. It keeps one [`Record`] per [`Address`] and changes it atomically;
//! freshness, waiting, stamps and formats are all judged by the caller.
//!
//! On a store of your own there is no Bloom filter and no `copies`, and rate limits and scheduled
//! rounds are counted in each process.

pub(crate) mod memory;
mod record;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod services;

pub use crate::clock::Timestamp;
pub use crate::key::Key;
pub use crate::shared::Listener;
pub use record::{
    Address, Change, Claim, Ending, Entry, Eviction, Lease, Life, Payload, Purpose, Record,
    Snapshot, Stamp, Subject, Token,
};
pub(crate) use record::{Content, clearing_order};
pub(crate) use services::Services;

use smol_str::SmolStr;
use std::fmt;
use std::pin::Pin;

/// What each [`Store`] operation returns.
pub type StoreFuture<'a, T> = Pin<Box<dyn Future<Output = Result<T, StoreError>> + Send + 'a>>;

/// A place where records are kept.
///
/// Any operation may fail: the call then falls back to its body, and an eviction is retried.
/// Operations are called from callers' runtimes and from the library's own thread.
pub trait Store: Send + Sync + 'static {
    /// The time by which all of the store's users judge deadlines.
    fn now(&self) -> Timestamp;

    /// Fetches a record, its cache's stamp and those of `tags`. All must be read after this call began.
    fn read<'a>(&'a self, address: &'a Address, tags: &'a [Key]) -> StoreFuture<'a, Snapshot>;

    /// [`read`](Self::read) for several records of one cache, in order.
    fn read_many<'a>(
        &'a self,
        addresses: &'a [&'a Address],
        tags: &'a [Key],
    ) -> StoreFuture<'a, Vec<Snapshot>> {
        Box::pin(futures_util::future::try_join_all(
            addresses.iter().map(|address| self.read(address, tags)),
        ))
    }

    /// Atomically, if the record is still at the claim's revision, gives it a lease with a new
    /// token, replacing any other. Gives `None` if the record has changed.
    fn lease<'a>(&'a self, address: &'a Address, claim: Claim) -> StoreFuture<'a, Option<Token>>;

    /// Atomically, if the record's lease still has `token`, applies `change` and gives `true`.
    fn update<'a>(
        &'a self,
        address: &'a Address,
        token: Token,
        change: Change,
    ) -> StoreFuture<'a, bool>;

    /// Gives a cache's stamp, creating it if it is missing.
    fn stamp<'a>(&'a self, cache: &'a str, stamp: Stamp) -> StoreFuture<'a, Token>;

    /// Gives a tag's stamp, creating it if it is missing, and keeps it at least until `keep_until`.
    fn tag_stamp<'a>(
        &'a self,
        cache: &'a str,
        tag: &'a Key,
        keep_until: Timestamp,
    ) -> StoreFuture<'a, Token>;

    /// Atomically deletes a cache's [`Stamp::Writes`] and gives what it was.
    fn take_write_stamp<'a>(&'a self, cache: &'a str) -> StoreFuture<'a, Option<Token>>;

    /// For each eviction in order: deletes its cache's [`Stamp::Writes`], then its
    /// [`Subject`] (a record with its lease, or a stamp), then reports it to other processes.
    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()>;

    /// Resolves when the lease with `token` has ended, at once if it already has. Without this,
    /// waiters in other processes learn of a value by reading it every 250 ms.
    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        let _ = (address, token);
        Box::pin(std::future::pending())
    }

    /// Starts passing other processes' evictions to `listener`; `build()` awaits it once, and
    /// fails if it is [refused](StoreError::refused). Without this, in-process copies in other
    /// processes last their whole lifetime.
    fn subscribe(&self, listener: Listener) -> StoreFuture<'_, ()> {
        listener.resumed();
        ready(())
    }
}

pub(crate) fn ready<'a, T: Send + 'a>(value: T) -> StoreFuture<'a, T> {
    Box::pin(std::future::ready(Ok(value)))
}

/// Why a store operation failed. The reason is logged, so it must hold no key, value or credential.
#[derive(Clone, Debug)]
pub struct StoreError {
    reason: SmolStr,
    refused: bool,
}

impl StoreError {
    /// The store did not answer. These failures open the circuit breaker.
    pub fn unreachable(reason: impl AsRef<str>) -> Self {
        Self { reason: SmolStr::new(reason), refused: false }
    }

    /// The store answered with a refusal, as when it is full or denies permission.
    pub fn refused(reason: impl AsRef<str>) -> Self {
        Self { reason: SmolStr::new(reason), refused: true }
    }

    pub(crate) fn timed_out() -> Self {
        Self::unreachable("no answer within the deadline")
    }

    pub(crate) fn is_refusal(&self) -> bool {
        self.refused
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for StoreError {}
