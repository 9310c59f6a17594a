//! The store that processes share, with all that keeps its failures away from callers.

mod backlog;
mod breaker;
mod listener;

pub use breaker::BreakerState;
pub(crate) use breaker::Thresholds;
pub use listener::Listener;

use crate::clock::{self, Clock};
use crate::observe::Throttle;
use crate::store::{Services, Store, StoreError, StoreFuture};
use backlog::Backlog;
use breaker::Breaker;
use once_cell::sync::OnceCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

/// How long loads stay limited after an outage, which may have left the store empty.
const RECOVERY: Duration = Duration::from_secs(30);

/// How a manager stands with Redis or its custom store, from
/// [`CacheManager::store_status`](crate::CacheManager::store_status).
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct StoreStatus {
    /// Whether calls are using the store.
    pub breaker: BreakerState,
    /// Whether other processes' evictions are reaching this one.
    pub subscribed: bool,
    /// Evictions that the store has not confirmed yet.
    pub pending_evictions: u64,
    /// Restarts and failovers that this process has seen.
    pub failovers: u64,
    /// The share of its memory that Redis uses, on its fullest primary.
    pub memory: f64,
    /// The share of its connections that are in use, on its busiest primary.
    pub connections: f64,
}

pub(crate) struct Shared {
    pub(crate) store: Arc<dyn Store>,
    /// `None` for a custom store.
    pub(crate) services: Option<Arc<dyn Services>>,
    pub(crate) backlog: Backlog,
    pub(crate) listener: OnceCell<Listener>,
    breaker: Breaker,
    deadline: Option<Duration>,
    clock: Clock,
    subscribed: AtomicBool,
    failovers: AtomicU64,
    recovered_at: AtomicU64,
    logs: Throttle,
}

impl Shared {
    pub(crate) fn new(
        store: Arc<dyn Store>,
        services: Option<Arc<dyn Services>>,
        deadline: Duration,
        thresholds: Thresholds,
        clock: Clock,
    ) -> Arc<Self> {
        Arc::new(Self {
            store,
            // Redis keeps its own deadlines, one per batch of reads.
            deadline: services.is_none().then_some(deadline),
            services,
            backlog: Backlog::default(),
            listener: OnceCell::new(),
            breaker: Breaker::new(thresholds, clock.clone()),
            clock,
            subscribed: AtomicBool::new(false),
            failovers: AtomicU64::new(0),
            recovered_at: AtomicU64::new(0),
            logs: Throttle::default(),
        })
    }

    pub(crate) fn status(&self) -> StoreStatus {
        let [memory, connections] =
            self.services.as_ref().map(|services| services.usage()).unwrap_or_default();
        StoreStatus {
            memory,
            connections,
            breaker: self.breaker.state(),
            subscribed: self.is_subscribed(),
            failovers: self.failovers(),
            pending_evictions: self.backlog.len() as u64,
        }
    }

    pub(crate) fn failovers(&self) -> u64 {
        self.failovers.load(SeqCst)
    }

    /// Whether other processes' evictions are reaching this one.
    pub(crate) fn is_subscribed(&self) -> bool {
        self.subscribed.load(SeqCst)
    }

    /// Whether the store is failing, or was a short while ago.
    pub(crate) fn is_recovering(&self) -> bool {
        !self.is_subscribed() || self.clock.now().0 < self.recovered_at.load(Relaxed)
    }

    fn note_outage(&self) {
        self.recovered_at.fetch_max(self.clock.now().after(RECOVERY).0, Relaxed);
    }

    /// Runs one operation, if the breaker allows it.
    pub(crate) async fn call<'a, T>(
        &'a self,
        operation: impl FnOnce(&'a dyn Store) -> StoreFuture<'a, T>,
    ) -> Result<T, StoreError> {
        let Some(pass) = self.breaker.admit() else {
            self.note_outage();
            return Err(StoreError::unreachable("the breaker is open"));
        };
        let result = self.insist(operation).await;
        pass.report(result.as_ref().is_err_and(|error| !error.is_refusal()));
        result
    }

    /// Runs one operation under the deadline, whatever the breaker says.
    pub(crate) async fn insist<'a, T>(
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
        result.inspect_err(|error| self.note_failure(error))
    }

    fn note_failure(&self, error: &StoreError) {
        self.note_outage();
        if self.logs.is_due() {
            tracing::warn!(%error, "the cache's store is failing; calls fall back to their bodies");
        }
    }
}
