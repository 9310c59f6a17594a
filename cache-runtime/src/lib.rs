//! Caching attributes for async functions, in the process or on Redis, with Spring Cache's semantics.
//!
//! ```
//! use cache_runtime::{cache_evict, cacheable};
//!
//! #[cacheable(name = "products", key = "id", ttl = "30m", jitter = "1/3", sync, null_ttl = "5m", logical_expire)]
//! async fn product(id: u64) -> std::io::Result<Option<String>> {
//!     Ok((id == 1).then(|| "tea".to_string())) // the query
//! }
//!
//! #[cache_evict(name = "products", key = "id")]
//! async fn delete(id: u64) -> std::io::Result<()> {
//!     Ok(()) // the delete
//! }
//!
//! # #[tokio::main] async fn main() -> std::io::Result<()> {
//! product(1).await?; // runs the body
//! product(1).await?; // a hit
//! delete(1).await?;
//! # assert_eq!(cache_runtime::CacheManager::current().stats()["products"].hits(), 1);
//! # Ok(()) }
//! ```
//!
//! With no set-up, values are cached in the process. To share them through Redis, build a manager
//! with [`CacheManager::builder`] and [install](CacheManager::install) it. [`Cache`] offers the same
//! operations without attributes.

#![warn(missing_docs)]

mod access;
mod background;
mod binding;
mod bloom;
mod builder;
mod clock;
mod config;
mod context;
mod error;
mod handle;
mod key;
mod limit;
mod manager;
mod namespace;
mod observe;
#[cfg(feature = "postgres")]
pub mod outbox;
mod outcome;
mod policy;
mod read;
mod schedule;
mod scopes;
mod settings;
mod share;
mod shared;
mod site;
mod stats;
pub mod store;
#[cfg(feature = "testing")]
pub mod testing;
mod value;
mod warm;
mod write;

pub use bloom::{BloomConfig, RebuildError};
pub use builder::CacheManagerBuilder;
pub use cache_macros::{cache_evict, cache_put, cacheable, cacheable_many, rate_limit};
pub use clock::ManualClock;
pub use config::{CacheConfig, Jitter};
pub use error::{BuildError, InstallError};
pub use handle::Cache;
pub use key::CacheKey;
#[cfg(feature = "tower")]
pub use limit::tower;
pub use limit::{RateLimited, RateLimiter};
pub use manager::CacheManager;
pub use observe::{Concern, EntryInfo, EntryState, Health, HealthConfig};
pub use outcome::Outcome;
pub use read::many::BatchOutcome;
pub use schedule::Scheduled;
pub use scopes::{bypass, reload, transaction};
pub use settings::CacheSettings;
pub use shared::{BreakerState, StoreStatus};
pub use stats::CacheStats;
pub use value::{CacheValue, Encoding, LocalValue};
pub use warm::WarmReport;
pub use write::Invalidation;

/// Keys in one request to a store, so that a large batch neither stalls it nor misses its deadline.
const CHUNK: usize = 512;

/// What expansions call. It may change in any release.
#[doc(hidden)]
pub mod __private {
    pub use crate::key::KeyList;
    pub use crate::limit::MayBeLimited;
    pub use crate::outcome::{MayBeAbsent, Probe, Returns, local, shared};
    pub use crate::read::Reads;
    pub use crate::read::many::{Many, batch_shape};
    pub use crate::read::refresh::{Owned, owned, portable};
    pub use crate::site::{Registered, Site};
    pub use crate::write::Writes;
    pub use crate::{CacheConfig, Jitter};
    pub use inventory::submit;
    pub use std::ops::ControlFlow::{Break, Continue};
    pub use std::time::Duration;
}
