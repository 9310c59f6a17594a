//! The attributes of `cache-runtime`. Depend on that crate, which re-exports them.
//!
//! An attribute is parsed (`options`, `operation`), checked (`rules`, `validate`) and
//! turned into calls to the runtime (`expand`). No caching policy lives here.

#![warn(missing_docs)]

mod duration;
mod expand;
mod expression;
mod function;
mod list;
mod operation;
mod options;
mod rules;
mod spelling;
mod stack;
#[cfg(test)]
mod tests;
mod validate;

use options::Kind;
use proc_macro::TokenStream;

/// Caches what an async function returns.
///
/// The return type is `T`, `Option<T>`, `Result<T, E>` or `Result<Option<T>, E>`. `Err` is never
/// stored, and `None` is stored as "absent". `T` is `Clone + Send + Sync + 'static`, `Serialize`
/// and `Deserialize`.
///
/// ```
/// # use cache_runtime::cacheable;
/// # #[derive(Clone)] struct Shop { tenant: String }
/// impl Shop {
///     #[cacheable(name = "prices", key = "(self.tenant, sku)", ttl = "10m", jitter = "20%", sync)]
///     async fn price(&self, sku: &str) -> std::io::Result<Option<u32>> {
///         Ok(None) // the query
///     }
/// }
/// ```
///
/// | option | meaning | default |
/// |---|---|---|
/// | `name` | the cache, or a list of caches | required |
/// | `key` | any `Serialize` value | all arguments |
/// | `ttl` | `"30m"`, `"never"`, or a `Duration` expression that may use `result` | 30m |
/// | `jitter` | random time added to each write: `"1/3"`, `"20%"` or `"5m"` | none |
/// | `null_ttl` | life of an absent entry; `"0s"` stores none | the lesser of 5m and `ttl` |
/// | `sync` | one load per key, across all processes | off |
/// | `logical_expire` | past `ttl`, return the old value and refresh once, in the background or `"inline"` | off |
/// | `stale_if_error` | past `ttl`, reload, and return the old value if the body returns `Err` | off |
/// | `soft_timeout` | return the old value if the reload takes longer; the reload goes on | off |
/// | `stale_ttl` | how long past `ttl` the old value may be used, or `"never"` | 24h |
/// | `condition` | false: run the body, leave the cache alone | true |
/// | `unless` | true of `result`: do not store | false |
/// | `guard` | false: return absent, touching neither cache nor body | true |
/// | `bloom` | on a miss, ask the cache's Bloom filter before the body | off |
/// | `tags` | a list of expressions over the arguments, for `#[cache_evict(tags)]` | none |
/// | `fallback` | what to return instead of queueing when the cache is at `max_loads` | queue |
/// | `version` | an entry of another version is a miss | 0 |
/// | `local` | never sent to Redis, so `T` needs no serde | off |
/// | `manager` | an expression giving the manager | the scoped or installed one |
/// | `crate` | the path of a renamed `cache_runtime` | |
#[proc_macro_attribute]
pub fn cacheable(options: TokenStream, function: TokenStream) -> TokenStream {
    stack::expand(Kind::Read, options.into(), function.into()).into()
}

/// Always runs the function, and stores its success value.
///
/// Settings that it leaves out come from the cache's `#[cacheable]`. When it cannot store safely,
/// as after losing a race with another write, it evicts.
///
/// ```
/// # use cache_runtime::cache_put;
/// # #[derive(Clone, serde::Serialize, serde::Deserialize)] struct Product { id: u64 }
/// #[cache_put(name = "products", key = "product.id")]
/// async fn save(product: Product) -> std::io::Result<Product> {
///     Ok(product) // the upsert
/// }
/// ```
///
/// It needs `name` and `key`, and takes `condition`, `unless`, `tags`, `ttl`, `jitter`, `null_ttl`,
/// `stale_ttl`, `version`, `local`, `manager` and `crate`. Its expressions may use `result`.
#[proc_macro_attribute]
pub fn cache_put(options: TokenStream, function: TokenStream) -> TokenStream {
    stack::expand(Kind::Put, options.into(), function.into()).into()
}

/// Evicts after the function succeeds, or if it is cancelled or panics.
///
/// ```
/// # use cache_runtime::cache_evict;
/// #[cache_evict(name = "products", key = "id")]
/// #[cache_evict(name = "listings", all_entries)]
/// async fn delete(id: u64) -> std::io::Result<()> {
///     Ok(()) // the delete
/// }
/// ```
///
/// | option | meaning |
/// |---|---|
/// | `name` | the cache, or a list of caches |
/// | `key`, `keys`, `tags` or `all_entries` | what to evict; may use `result`. Beside `keys`, `key` is a closure of one element |
/// | `condition` | false: do not evict; may use `result` |
/// | `before_invocation` | evict before the body instead |
/// | `on_error` | evict after `Err` too |
/// | `again_after` | evict once more this long after the body, for readers of a lagging replica |
/// | `manager`, `crate` | as for `#[cacheable]` |
#[proc_macro_attribute]
pub fn cache_evict(options: TokenStream, function: TokenStream) -> TokenStream {
    stack::expand(Kind::Evict, options.into(), function.into()).into()
}

/// Caches each entry of the map that an async function returns for a list of keys.
///
/// The body sees only the missing keys, once each, and does not run if there are none. Keys that it
/// leaves out are stored as absent. The entries are the ones that `#[cacheable]` uses, and settings
/// that it leaves out come from there.
///
/// ```
/// # use cache_runtime::cacheable_many;
/// # use std::collections::HashMap;
/// #[cacheable_many(name = "prices", keys = "ids", sync)]
/// async fn prices(ids: &[u64]) -> std::io::Result<HashMap<u64, u32>> {
///     Ok(ids.iter().map(|id| (*id, 250)).collect()) // WHERE id = ANY($1)
/// }
/// ```
///
/// `key` and `guard` are closures of one borrowed element, as in `key = "|id| (self.tenant, id)"`.
/// It also takes `ttl`, `jitter`, `null_ttl`, `sync`, `stale_if_error`, `stale_ttl`, `bloom`, `tags`,
/// `condition`, `version`, `local`, `manager` and `crate`.
#[proc_macro_attribute]
pub fn cacheable_many(options: TokenStream, function: TokenStream) -> TokenStream {
    stack::expand(Kind::Batch, options.into(), function.into()).into()
}

/// Returns `Err(E::from(RateLimited))` to calls past `permits` in each window of `per`.
///
/// It counts across processes on Redis, and in each process without Redis or during an outage.
/// Stacked with caching attributes it comes first, and so counts hits too.
///
/// ```
/// # use cache_runtime::{RateLimited, rate_limit};
/// #[rate_limit(permits = 100, per = "1s", key = "client")]
/// async fn search(client: &str, text: &str) -> Result<Vec<u64>, RateLimited> {
///     Ok(Vec::new()) // the query
/// }
/// ```
///
/// | option | meaning | default |
/// |---|---|---|
/// | `permits`, `per` | literals, or expressions of `u32` and `Duration` | required |
/// | `key` | who is counted | all callers together |
/// | `name` | functions with one name and rate share their counts | the function's path |
/// | `condition` | false: the call is not counted | true |
/// | `manager`, `crate` | as for `#[cacheable]` | |
#[proc_macro_attribute]
pub fn rate_limit(options: TokenStream, function: TokenStream) -> TokenStream {
    stack::expand(Kind::Limit, options.into(), function.into()).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn spelling(_: TokenStream) -> TokenStream {
    include_str!("spelling.rs").parse().expect("this crate compiles the same file")
}
