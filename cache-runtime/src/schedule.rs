//! Work that one process of many does at each interval.

use crate::background;
use crate::clock::Clock;
use crate::key::Key;
use crate::limit::{Rate, RateLimiter};
use crate::manager::CacheManager;
use crate::namespace::Namespace;
use crate::share::Share;
use futures_util::FutureExt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;
use tokio::task::AbortHandle;

/// How soon a round is tried again, if it failed or Redis could not say whose turn it is.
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
    /// `round` gives the number of keys that failed, or `None` if it failed as a whole.
    pub(crate) fn start<F>(
        manager: &CacheManager,
        name: Share<Namespace>,
        job: &'static str,
        interval: Duration,
        round: impl Fn() -> F + Send + 'static,
    ) -> Self
    where
        F: Future<Output = Option<u64>> + Send,
    {
        let counts = Arc::<Counts>::default();
        // Taking a turn is a rate limit of one per interval.
        let (turns, counted) =
            (RateLimiter { counts: name, rate: Rate::new(1, interval) }, counts.clone());
        let task = background::nearest_runtime().spawn(manager.scope(async move {
      let (clock, key) = (turns.counts.clock(), Key::from_text(&format!("#{job}")));
      loop {
         let asked = clock.now();
         let verdict = turns.ask(&key).await.unwrap_or(Err(RETRY_PERIOD));
         let next = asked.after(verdict.err().unwrap_or(turns.rate.per));
         let (mut due, mut pause) = (if verdict.is_ok() { asked } else { next }, RETRY_PERIOD);
         while due < next {
            clock.sleep_until(due).await;
            let outcome = round().await;
            (due, pause) = (if outcome.is_some() { next } else { clock.now().after(pause) }, pause * 2);
            let failures = outcome.unwrap_or(1);
            if failures > 0 { tracing::warn!(name = %turns.counts.name, job, failures, "a scheduled round failed"); }
            counted.failures.fetch_add(failures, SeqCst);
            counted.rounds.fetch_add(1, SeqCst);
         }
         clock.sleep_until(next).await;
         tokio::task::yield_now().await;
      }
   }));
        Self { task: task.abort_handle(), counts }
    }

    /// The rounds that this process has finished, retries included.
    pub fn rounds(&self) -> u64 {
        self.counts.rounds.load(SeqCst)
    }

    /// The keys, listings and rebuilds that failed, panicked or hung in those rounds.
    pub fn failures(&self) -> u64 {
        self.counts.failures.load(SeqCst)
    }
}

impl Drop for Scheduled {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs one step of a round. `None` if it fails, panics, or takes over an interval and a minute.
pub(crate) async fn attempt<T, E>(
    clock: Clock,
    interval: Duration,
    step: impl Future<Output = Result<T, E>>,
) -> Option<T> {
    let step = AssertUnwindSafe(async { step.await.ok() }).catch_unwind();
    tokio::select! {
        biased;
        outcome = step => outcome.ok().flatten(),
        () = clock.sleep(interval.saturating_add(Duration::from_mins(1))) => None,
    }
}
