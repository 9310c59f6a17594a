//! Futures that change what the cached calls inside them do. Spawned tasks inherit none of them.

use crate::context::{Context, Mode};
use crate::write::Transaction;

/// Runs `future` with cached functions neither reading nor filling their caches. Puts and
/// evictions apply as usual.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let stock = cache_runtime::CacheManager::local().cache::<u32>("stock");
/// stock.put("tea", 12).await;
/// assert_eq!(cache_runtime::bypass(stock.get_or_load("tea", async { 11 })).await, 11);
/// assert_eq!(stock.get("tea").await, Some(12));
/// # }
/// ```
pub async fn bypass<F: IntoFuture>(future: F) -> F::Output {
    Context { mode: Mode::Bypass, ..Context::current() }.enter(future.into_future()).await
}

/// Runs `future` with cached functions running their bodies and storing the results, as puts do.
///
/// Other callers get the old value meanwhile, and it is kept if the body returns `Err`.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let stock = cache_runtime::CacheManager::local().cache::<u32>("stock");
/// stock.put("tea", 12).await;
/// cache_runtime::reload(stock.get_or_load("tea", async { 11 })).await;
/// assert_eq!(stock.get("tea").await, Some(11));
/// # }
/// ```
pub async fn reload<F: IntoFuture>(future: F) -> F::Output {
    Context { mode: Mode::Reload, ..Context::current() }.enter(future.into_future()).await
}

/// Runs `future`, which begins and commits a database transaction, and holds its puts and
/// evictions back until it ends.
///
/// They apply when it returns `Ok`. On `Err` or cancellation all become evictions, since a failed
/// commit may have committed. Reads inside it store nothing, and skip the keys written so far.
///
/// ```
/// # #[tokio::main] async fn main() -> std::io::Result<()> {
/// let stock = cache_runtime::CacheManager::local().cache::<u32>("stock");
/// cache_runtime::transaction(async {
///     // BEGIN
///     stock.put_with("tea", async { /* UPDATE .. RETURNING */ 11 }).await;
///     assert_eq!(stock.get("tea").await, None);
///     std::io::Result::Ok(()) // COMMIT
/// })
/// .await?;
/// assert_eq!(stock.get("tea").await, Some(11));
/// # Ok(()) }
/// ```
pub async fn transaction<T, E>(future: impl IntoFuture<Output = Result<T, E>>) -> Result<T, E> {
    let mut context = Context::current();
    let open = Transaction::begin(&mut context);
    let result = context.enter(future.into_future()).await;
    open.end(result.is_ok()).await;
    result
}
