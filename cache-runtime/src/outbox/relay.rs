//! Moves the outbox's rows to the cache. A row is deleted only once the cache has confirmed it.

use crate::observe::Throttle;
use crate::{CHUNK, CacheManager, Invalidation, background};
use sqlx::postgres::PgListener;
use sqlx::{PgPool, Result};
use std::time::Duration;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

/// For a notification that was lost, and for rows that a dead relay had taken.
const POLL_PERIOD: Duration = Duration::from_millis(500);

/// A running [`relay`]. Dropping it stops it.
#[derive(Debug)]
#[must_use = "dropping this handle stops the relay"]
pub struct Relay(AbortHandle);

impl Drop for Relay {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// Delivers the outbox to `manager`, at least once and in order, through outages of either side.
/// Run one in each process: they take turns. It holds one of `pool`'s connections, and borrows another.
pub fn relay(manager: &CacheManager, pool: &PgPool) -> Relay {
    let (manager, pool) = (manager.clone(), pool.clone());
    let task = background::nearest_runtime().spawn(async move {
        let logs = Throttle::default();
        while !pool.is_closed() {
            if let Err(error) = listen(&manager, &pool).await
                && !pool.is_closed()
                && logs.is_due()
            {
                tracing::warn!(%error, "the cache's outbox cannot be read; retrying");
            }
            sleep(POLL_PERIOD).await;
        }
    });
    Relay(task.abort_handle())
}

async fn listen(manager: &CacheManager, pool: &PgPool) -> Result<()> {
    let (ours, claim) = (
        &manager.0.common.prefix,
        "INSERT INTO cache_outbox_owner (prefix) VALUES ($1) ON CONFLICT DO NOTHING",
    );
    sqlx::query(claim).bind(ours).execute(pool).await?;
    let owner: String =
        sqlx::query_scalar("SELECT prefix FROM cache_outbox_owner").fetch_one(pool).await?;
    if owner != *ours {
        return Err(sqlx::Error::InvalidArgument(format!(
            "it belongs to the prefix {owner:?}, not {ours:?}: install another in a schema of its own, or, if the prefix has changed, update `cache_outbox_owner`"
        )));
    }
    let mut listener = PgListener::connect_with(pool).await?;
    listener.listen("cache_outbox").await?;
    loop {
        // Evictions that we have queued already need not be queued again.
        if let Some(shared) = &manager.0.common.shared {
            pool.close_event().do_until(shared.backlog.drained()).await?;
        }
        if !deliver(manager, pool).await? {
            timeout(POLL_PERIOD, listener.try_recv()).await.ok().transpose()?;
            while listener.next_buffered().is_some() {}
        }
    }
}

/// True if there may be more to do at once.
async fn deliver(manager: &CacheManager, pool: &PgPool) -> Result<bool> {
    let mut turn = pool.begin().await?;
    // One relay at a time keeps the order, and one that freezes loses its turn.
    let take_turn = "SELECT pg_try_advisory_xact_lock('cache_outbox'::regclass::oid::bigint),
        set_config('idle_in_transaction_session_timeout', '10s', true)";
    if !sqlx::query_scalar::<_, bool>(take_turn).fetch_one(&mut *turn).await? {
        return turn.rollback().await.map(|()| false);
    }
    let take_rows = "WITH taken AS (
            DELETE FROM cache_outbox WHERE id IN (SELECT id FROM cache_outbox ORDER BY id LIMIT $1) RETURNING *
        ) SELECT message::text FROM taken ORDER BY id";
    let rows: Vec<String> =
        sqlx::query_scalar(take_rows).bind(CHUNK as i64).fetch_all(&mut *turn).await?;
    let messages: Vec<Invalidation> =
        rows.iter().filter_map(|row| serde_json::from_str(row).ok()).collect();
    if messages.len() < rows.len() {
        tracing::error!(
            rows = rows.len() - messages.len(),
            "dropping outbox rows that name no cache"
        );
    }
    if manager.apply(&messages).await.is_ok() {
        turn.commit().await?;
    } else {
        turn.rollback().await?;
    }
    Ok(!rows.is_empty())
}
