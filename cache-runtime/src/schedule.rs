//! Work that one process of many does at each interval.

use crate::background;
use crate::key::Key;
use crate::limit::{Rate, RateLimiter};
use crate::manager::CacheManager;
use crate::namespace::Namespace;
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use tokio::task::AbortHandle;

/// How soon a round is tried again when Redis could not say whose turn it is.
const RETRY_PERIOD: Duration = Duration::from_secs(1);

/// The handle of [`CacheManager::keep_warm`] or [`Cache::keep_bloom`](crate::Cache::keep_bloom).
/// Dropping it ends the work.
#[derive(Debug)]
#[must_use = "dropping this handle ends the work"]
pub struct Scheduled {
    task: AbortHandle,
    counts: Arc<Counts>,
}

#[derive(Debug, Default)]
struct Counts {
    rounds: AtomicU64,
    failures: AtomicU64,
}

impl Scheduled {
    /// `round` gives its number of failures. Taking a turn is a rate limit of one per `interval`.
    pub(crate) fn start<F>(
        manager: &CacheManager,
        name: Arc<Namespace>,
        job: &'static str,
        interval: Duration,
        round: impl Fn() -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = u64> + Send,
    {
        let counts = Arc::<Counts>::default();
        let (turns, counted) =
            (RateLimiter { counts: name, rate: Rate::new(1, interval) }, counts.clone());
        let task = background::nearest_runtime().spawn(manager.scope(async move {
            let (clock, key) = (turns.counts.clock(), Key::from_text(&format!("#{job}")));
            loop {
                let asked = clock.now();
                let wait = match turns.ask(&key).await {
                    Ok(Ok(())) => {
                        let failures = AssertUnwindSafe(round()).catch_unwind().await.unwrap_or(1);
                        if failures > 0 {
                            tracing::warn!(name = %turns.counts.name, job, failures, "a scheduled round failed");
                        }
                        counted.failures.fetch_add(failures, SeqCst);
                        counted.rounds.fetch_add(1, SeqCst);
                        turns.rate.per
                    }
                    Ok(Err(wait)) => wait,
                    Err(_) => RETRY_PERIOD,
                };
                clock.sleep_until(asked.after(wait)).await;
                tokio::task::yield_now().await;
            }
        }));
        Self { task: task.abort_handle(), counts }
    }

    /// The rounds that this process has finished.
    pub fn rounds(&self) -> u64 {
        self.counts.rounds.load(SeqCst)
    }

    /// The keys, listings and rebuilds that failed or panicked in those rounds.
    pub fn failures(&self) -> u64 {
        self.counts.failures.load(SeqCst)
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        self.task.abort();
    }
}
