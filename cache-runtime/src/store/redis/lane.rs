//! One connection per tokio runtime. A connection's driver runs on the runtime that opened it, so
//! a shared one would stall or die with another's runtime, and add a thread switch to each hit.

use super::batch::Batches;
use super::changes::Changes;
use super::connection::{Connection, Request};
use super::error::{is_outage, within};
use super::reads::Keys;
use super::server::Server;
use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use redis::{RedisResult, Value};
use std::cell::RefCell;
use std::io;
use std::sync::{Arc, Weak};
use thread_local::ThreadLocal;
use tokio::runtime::{Handle, Id};
use tokio::task::AbortHandle;
use tokio::time::Instant;

struct Open {
    connection: Connection,
    era: u64,
}

pub(super) struct Lane {
    pub(super) server: Arc<Server>,
    pub(super) reads: CachePadded<Batches<Keys>>,
    pub(super) changes: CachePadded<Batches<Changes>>,
    connection: Mutex<Option<Arc<Open>>>,
    connecting: tokio::sync::Mutex<()>,
}

impl Lane {
    pub(super) fn deadline(&self) -> Instant {
        Instant::now() + self.server.deadline
    }

    /// Sends `request`, once more on a new connection if the old one had closed. Every request of
    /// ours is safe to repeat.
    pub(super) async fn send(&self, request: &Request, deadline: Instant) -> RedisResult<Value> {
        let mut used = None;
        let attempts = async {
            match self.attempt(request, &mut used).await {
                Err(error) if error.is_connection_dropped() && self.discard(used.take()) => {
                    self.attempt(request, &mut used).await
                }
                result => result,
            }
        };
        let result = within(deadline, attempts).await;
        if result.as_ref().is_err_and(is_outage) {
            // A half-open socket never reports itself.
            self.discard(used);
        }
        result
    }

    async fn attempt(&self, request: &Request, used: &mut Option<Arc<Open>>) -> RedisResult<Value> {
        let open = match self.open() {
            Some(open) => open,
            None => Box::pin(self.connect()).await?,
        };
        used.insert(open).connection.clone().send(request).await
    }

    fn open(&self) -> Option<Arc<Open>> {
        self.connection.lock().clone().filter(|open| open.era == self.server.era())
    }

    async fn connect(&self) -> RedisResult<Arc<Open>> {
        let _alone = self.connecting.lock().await;
        if let Some(open) = self.open() {
            return Ok(open);
        }
        let era = self.server.era();
        let open = Arc::new(Open { connection: self.server.connect().await?, era });
        *self.connection.lock() = Some(open.clone());
        Ok(open)
    }

    /// False if there was no connection to discard.
    fn discard(&self, used: Option<Arc<Open>>) -> bool {
        let Some(used) = used else { return false };
        self.connection.lock().take_if(|open| Arc::ptr_eq(open, &used));
        true
    }
}

/// Counted for each thread, so that cloning it writes to no shared cache line.
pub(super) type LaneRef = Arc<CachePadded<Arc<Lane>>>;

type ByRuntime = RwLock<HashMap<Id, (Arc<Lane>, AbortHandle)>>;

pub(super) struct Lanes {
    pub(super) server: Arc<Server>,
    by_runtime: Arc<ByRuntime>,
    /// Each thread's last lane, which spares a hit the shared lock.
    last_used: ThreadLocal<RefCell<Option<(Id, LaneRef)>>>,
}

impl Lanes {
    pub(super) fn new(server: Server) -> Self {
        Self { server: Arc::new(server), by_runtime: Arc::default(), last_used: ThreadLocal::new() }
    }

    /// The lane of the runtime that is polling us.
    pub(super) fn current(&self) -> RedisResult<LaneRef> {
        let runtime = Handle::try_current()
            .map_err(|_| io::Error::other("called outside a tokio runtime"))?;
        let last_used = self.last_used.get_or_default();
        if let Some((_, lane)) = last_used.borrow().as_ref().filter(|(id, _)| *id == runtime.id()) {
            return Ok(lane.clone());
        }
        let lane = Arc::new(CachePadded::new(self.of(&runtime)));
        last_used.replace(Some((runtime.id(), lane.clone())));
        Ok(lane)
    }

    fn of(&self, runtime: &Handle) -> Arc<Lane> {
        if let Some((lane, _)) = self.by_runtime.read().get(&runtime.id()) {
            return lane.clone();
        }
        let lane = Arc::new(Lane {
            server: self.server.clone(),
            reads: CachePadded::default(),
            changes: CachePadded::default(),
            connection: Mutex::default(),
            connecting: tokio::sync::Mutex::default(),
        });
        let closer = Closer {
            by_runtime: Arc::downgrade(&self.by_runtime),
            runtime: runtime.id(),
            lane: Arc::downgrade(&lane),
        };
        let sentinel = runtime.spawn(async move {
            let _closer = closer;
            std::future::pending::<()>().await;
        });
        // A runtime that is shutting down drops the task at once, and must not be listed.
        let mut by_runtime = self.by_runtime.write();
        if sentinel.is_finished() {
            return lane;
        }
        let (listed, _) =
            by_runtime.entry(runtime.id()).or_insert((lane.clone(), sentinel.abort_handle()));
        if !Arc::ptr_eq(listed, &lane) {
            sentinel.abort();
        }
        listed.clone()
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        let lanes = std::mem::take(&mut *self.by_runtime.write());
        lanes.values().for_each(|(_, sentinel)| sentinel.abort());
    }
}

/// Lives in a task that never ends, so it is dropped, and unlists the lane, when the runtime shuts down.
struct Closer {
    by_runtime: Weak<ByRuntime>,
    runtime: Id,
    lane: Weak<Lane>,
}

impl Drop for Closer {
    fn drop(&mut self) {
        let Some(by_runtime) = self.by_runtime.upgrade() else { return };
        let mut by_runtime = by_runtime.write();
        if by_runtime
            .get(&self.runtime)
            .is_some_and(|(lane, _)| Arc::as_ptr(lane) == self.lane.as_ptr())
        {
            by_runtime.remove(&self.runtime);
        }
    }
}
