//! Evictions that the store has not confirmed. They are retried in order until it does, and until
//! then this process does not read their keys from it.

use super::Shared;
use crate::store::{Address, Eviction};
use crate::{background, clock};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

/// Past this many evictions of single keys, their caches are cleared instead.
const MAX_KEYS: usize = 10_000;
const BATCH: usize = 500;
const RETRY_PERIOD: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Backlog {
    queue: Mutex<Queue>,
    /// Lets reads skip the lock while nothing is pending.
    len: AtomicUsize,
    drained: Notify,
}

#[derive(Default)]
struct Queue {
    /// Numbered, since an overflow can rewrite the queue while a batch is on its way.
    evictions: VecDeque<(u64, Eviction)>,
    latest: HashMap<Eviction, u64>,
    last_number: u64,
    /// The length that the last overflow left, which the limit does not count.
    floor: usize,
    has_worker: bool,
}

impl Queue {
    fn push(&mut self, eviction: Eviction) {
        self.last_number += 1;
        self.latest.insert(eviction.clone(), self.last_number);
        self.evictions.push_back((self.last_number, eviction));
    }

    fn overflow(&mut self) {
        let mut seen = HashSet::default();
        let caches = self.evictions.drain(..).map(|(_, eviction)| eviction.cache);
        let caches: Vec<_> = caches.filter(|cache| seen.insert(cache.clone())).collect();
        tracing::warn!(
            ?caches,
            "too many undelivered evictions; these caches will be cleared instead"
        );
        self.latest.clear();
        // Twice over: a cache that is built from another must also be cleared after it.
        for cache in caches.iter().chain(&caches) {
            self.push(Eviction { cache: cache.clone(), key: None });
        }
        self.floor = self.evictions.len();
    }

    fn confirm(&mut self, up_to: u64) {
        while let Some((number, eviction)) =
            self.evictions.pop_front_if(|(number, _)| *number <= up_to)
        {
            self.floor = self.floor.saturating_sub(1);
            if self.latest.get(&eviction) == Some(&number) {
                self.latest.remove(&eviction);
            }
        }
    }
}

impl Backlog {
    pub(crate) fn len(&self) -> usize {
        self.len.load(SeqCst)
    }

    pub(crate) fn len_of(&self, cache: &str) -> usize {
        self.queue.lock().evictions.iter().filter(|(_, eviction)| eviction.cache == cache).count()
    }

    /// Whether the store may still hold a value for `address` that was evicted.
    pub(crate) fn covers(&self, address: &Address) -> bool {
        self.len() > 0 && {
            let queue = self.queue.lock();
            let pending =
                |key| queue.latest.contains_key(&Eviction { cache: address.cache.clone(), key });
            pending(None) || pending(Some(address.key.clone()))
        }
    }

    pub(crate) async fn drained(&self) {
        let drained = self.drained.notified();
        if self.len() > 0 {
            drained.await;
        }
    }
}

impl Shared {
    /// Takes over the delivery of `eviction`.
    pub(crate) fn defer(self: &Arc<Self>, eviction: Eviction) {
        let mut queue = self.backlog.queue.lock();
        queue.push(eviction);
        if queue.evictions.len() > queue.floor + MAX_KEYS {
            queue.overflow();
        }
        self.backlog.len.store(queue.evictions.len(), SeqCst);
        if !std::mem::replace(&mut queue.has_worker, true) {
            background::runtime().spawn(self.clone().deliver_backlog());
        }
    }

    /// Holds the store until all is delivered, even if the manager is dropped first.
    async fn deliver_backlog(self: Arc<Self>) {
        let mut confirmed = 0;
        loop {
            let (numbers, batch): (Vec<_>, Vec<_>) = {
                let mut queue = self.backlog.queue.lock();
                queue.confirm(confirmed);
                self.backlog.len.store(queue.evictions.len(), SeqCst);
                queue.has_worker = !queue.evictions.is_empty();
                queue.evictions.iter().take(BATCH).cloned().unzip()
            };
            let Some(&last) = numbers.last() else {
                return self.backlog.drained.notify_waiters();
            };
            match self.call(|store| store.evict(&batch)).await {
                Ok(()) => confirmed = last,
                Err(_) => clock::sleep(RETRY_PERIOD).await,
            }
        }
    }
}
