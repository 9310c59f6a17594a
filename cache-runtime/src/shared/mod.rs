//! The store that processes share, with all that keeps its failures away from callers.

mod backlog;
mod listener;

pub use listener::Listener;

use crate::clock::{self, Clock};
use crate::store::{Store, StoreError, StoreFuture};
use backlog::Backlog;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

const LOG_PERIOD: Duration = Duration::from_secs(10);

pub(crate) struct Shared {
    pub(crate) store: Arc<dyn Store>,
    pub(crate) backlog: Backlog,
    /// `None` for a store that keeps its own.
    deadline: Option<Duration>,
    subscribed: AtomicBool,
    quiet_until: AtomicU64,
}

impl Shared {
    pub(crate) fn new(store: Arc<dyn Store>, deadline: Option<Duration>) -> Arc<Self> {
        Arc::new(Self {
            store,
            backlog: Backlog::default(),
            deadline,
            subscribed: AtomicBool::new(false),
            quiet_until: AtomicU64::new(0),
        })
    }

    /// Whether other processes' evictions are reaching this one.
    pub(crate) fn is_subscribed(&self) -> bool {
        self.subscribed.load(SeqCst)
    }

    /// Runs one operation under the deadline.
    pub(crate) async fn call<'a, T>(
        &'a self,
        operation: impl FnOnce(&'a dyn Store) -> StoreFuture<'a, T>,
    ) -> Result<T, StoreError> {
        let answer = operation(&*self.store);
        let result = match self.deadline {
            None => answer.await,
            Some(deadline) => tokio::select! {
                biased;
                result = answer => result,
                () = Box::pin(clock::sleep(deadline)) => Err(StoreError::timed_out()),
            },
        };
        result.inspect_err(|error| self.log(error))
    }

    fn log(&self, error: &StoreError) {
        let now = Clock::System.now();
        let due = |quiet_until| (now.0 >= quiet_until).then_some(now.after(LOG_PERIOD).0);
        if self.quiet_until.fetch_update(Relaxed, Relaxed, due).is_ok() {
            tracing::warn!(%error, "the cache's store is failing; calls fall back to their bodies");
        }
    }
}
