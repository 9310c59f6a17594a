//! The writes made inside one `transaction` scope, held back until it ends.

use super::pending::Pending;
use super::single::{Named, Write};
use crate::access::Access;
use crate::context::Context;
use crate::store::{Eviction, Subject, clearing_order};
use foldhash::HashSet;
use parking_lot::Mutex;
use std::sync::Arc;

/// Past this many writes, the caches of further ones are cleared instead.
const MAX_WRITES: usize = 10_000;

pub(crate) struct Transaction {
    outer: Option<Arc<Self>>,
    /// `None` once it has ended.
    log: Mutex<Option<Log>>,
}

#[derive(Default)]
struct Log {
    writes: Vec<Write>,
    /// One clear for each cache that was written past the limit.
    overflow: Vec<Write>,
    /// What reads must skip.
    written: HashSet<Eviction>,
}

impl Log {
    fn note(&mut self, write: &Write) {
        for mut eviction in write.removals().map(|removal| removal.eviction()) {
            if self.written.len() >= MAX_WRITES {
                eviction.subject = Subject::All;
            }
            self.written.insert(eviction);
        }
    }

    fn push(&mut self, mut write: Write) {
        self.note(&write);
        if self.writes.len() < MAX_WRITES {
            return self.writes.push(write);
        }
        write.become_eviction();
        write.named = Named::all();
        let is_same =
            |known: &Write| known.binding.cache.identity() == write.binding.cache.identity();
        if !self.overflow.iter().any(is_same) {
            self.overflow.push(write);
        }
    }
}

impl Transaction {
    pub(crate) fn begin(context: &mut Context) -> Open {
        let outer = context.transaction.take();
        let transaction = Arc::new(Self { outer, log: Mutex::new(Some(Log::default())) });
        Open(context.transaction.insert(transaction).clone())
    }

    /// Whether a read must skip the cache.
    pub(crate) fn covers(&self, access: &Access) -> bool {
        let is_written = |log: &Log| {
            Eviction::reaching(&access.slot.address, &access.tags)
                .any(|own| log.written.contains(&own))
        };
        self.log.lock().as_ref().is_some_and(is_written)
            || self.outer.as_ref().is_some_and(|outer| outer.covers(access))
    }

    /// Makes reads skip the key of a write whose body is about to run.
    pub(super) fn foresee(&self, write: &Write) {
        if let Some(log) = &mut *self.log.lock()
            && !matches!(write.named, Named::Unknown)
        {
            log.note(write);
        }
    }

    /// Empties `writes` into the log, unless the transaction has ended.
    pub(super) fn take(&self, writes: &mut Vec<Write>) {
        if let Some(log) = &mut *self.log.lock() {
            writes.drain(..).for_each(|write| log.push(write));
        }
    }

    pub(crate) fn evict_at_end(&self, access: &Access) {
        let mut write = Write::evict(None, access.binding.clone());
        write.named = Named::Key(access.slot.address.key.clone(), 0);
        self.take(&mut vec![write]);
    }

    /// What has been written so far, here and in the scopes around.
    #[cfg(feature = "postgres")]
    pub(crate) fn invalidations(&self) -> Vec<super::Invalidation> {
        let mut all = self.outer.as_ref().map(|outer| outer.invalidations()).unwrap_or_default();
        if let Some(Log { writes, overflow, .. }) = &*self.log.lock() {
            let writes = writes.iter().chain(clearing_order(overflow));
            all.extend(writes.flat_map(Write::removals).map(Into::into));
        }
        all
    }

    fn close(&self, may_store: bool) -> Pending {
        let Log { mut writes, overflow, .. } = self.log.lock().take().unwrap_or_default();
        writes.extend(clearing_order(&overflow).map(Write::as_eviction));
        if !may_store || self.outer.is_some() {
            writes.iter_mut().for_each(Write::become_eviction);
        }
        // An inner scope may be a commit of its own or a savepoint, so it evicts at both ends.
        if let Some(outer) = &self.outer {
            outer.take(&mut writes.iter().map(Write::as_eviction).collect());
        }
        Pending::uncommitted(writes)
    }
}

/// Dropping it evicts all that was written.
pub(crate) struct Open(Arc<Transaction>);

impl Open {
    pub(crate) async fn end(self, committed: bool) {
        Box::pin(self.0.close(committed).apply()).await;
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        drop(self.0.close(false));
    }
}
