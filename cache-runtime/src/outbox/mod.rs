//! Evictions that commit with their write, in PostgreSQL 14 or later, and so survive a crash.
//!
//! ```no_run
//! use cache_runtime::{CacheManager, Invalidation, outbox};
//!
//! # async fn example(pool: sqlx::PgPool) -> sqlx::Result<()> {
//! outbox::install(&pool).await?;
//! let _relay = outbox::relay(&CacheManager::current(), &pool);
//!
//! let mut tx = pool.begin().await?;
//! sqlx::query("UPDATE products SET cents = 250 WHERE id = 42").execute(&mut *tx).await?;
//! outbox::record(&mut tx, &[Invalidation::key("products", 42)]).await?;
//! tx.commit().await
//! # }
//! ```

mod relay;

pub use relay::{Relay, relay};

use crate::Invalidation;
use crate::context::Context;
use sqlx::{Error, PgConnection, PgPool, Result};

/// What [`install`] runs, for a migration tool of your own.
pub const SCHEMA: &str = include_str!("schema.sql");

/// Creates the table `cache_outbox` and its functions, unless they exist.
///
/// # Errors
/// Fails if PostgreSQL does.
pub async fn install(pool: &PgPool) -> Result<()> {
    sqlx::raw_sql(SCHEMA).execute(pool).await.map(drop)
}

/// Adds `invalidations` to the outbox, in the transaction that `connection` has open.
///
/// # Errors
/// Fails if PostgreSQL does.
pub async fn record(connection: &mut PgConnection, invalidations: &[Invalidation]) -> Result<()> {
    let messages =
        serde_json::to_string(invalidations).map_err(|error| Error::Encode(error.into()))?;
    let insert = "INSERT INTO cache_outbox (message)
        SELECT message FROM jsonb_array_elements($1::jsonb) WITH ORDINALITY AS list (message, place) ORDER BY place";
    sqlx::query(insert).bind(messages).execute(connection).await.map(drop)
}

/// [Records](record) the puts and evictions that the enclosing [`transaction`](crate::transaction)
/// is holding back. Call it just before the commit.
///
/// # Errors
/// Fails if PostgreSQL does, outside such a scope, or inside the body of a put or an evict.
pub async fn record_scope(connection: &mut PgConnection) -> Result<()> {
    let held = Context::with(|context| {
        // A writer's eviction joins the scope only after its body.
        context
            .transaction
            .as_ref()
            .filter(|_| !context.is_writing)
            .map(|scope| scope.invalidations())
    });
    let misplaced = "`record_scope` belongs inside `cache_runtime::transaction(..)`, after its writers and not inside one";
    record(connection, &held.ok_or_else(|| Error::InvalidArgument(misplaced.into()))?).await
}

/// What a changed row evicts. Several columns make a tuple.
#[derive(Clone, Copy, Debug)]
pub enum Watch<'a> {
    /// The key that these columns make, before and after the change. A new row reaches the Bloom filter.
    Key(&'a [&'a str]),
    /// The tag that these columns make, before and after the change.
    Tag(&'a [&'a str]),
    /// The whole cache, once for each statement.
    All,
}

/// Installs a trigger that records an eviction from `cache` for each change to `table`, whoever
/// makes it. `TRUNCATE` clears the cache. Columns must be integers, text, UUIDs or booleans.
///
/// # Errors
/// Fails if PostgreSQL does, or has no such table or column.
pub async fn watch(pool: &PgPool, table: &str, cache: &str, what: Watch<'_>) -> Result<()> {
    let (target, columns) = match what {
        Watch::Key(columns) => ("key", columns),
        Watch::Tag(columns) => ("tag", columns),
        Watch::All => ("all", &[][..]),
    };
    let call = sqlx::query("SELECT cache_outbox_watch($1::regclass, $2, $3, $4)");
    call.bind(table).bind(cache).bind(target).bind(columns).execute(pool).await.map(drop)
}
