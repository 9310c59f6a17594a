//! Evictions that the store has not confirmed. They are retried in order until it does, and until
//! then this process does not read their keys from it.

use super::{BreakerState, Shared};
use crate::store::{Address, Eviction, Key, Subject, clearing_order};
use crate::{CHUNK, background, clock};
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use smol_str::SmolStr;
use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::Notify;

/// Past this many evictions of single keys, their caches are cleared instead.
const MAX_KEYS: usize = 10_000;
const RETRY_PERIOD: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Backlog {
    queue: Mutex<Queue>,
    /// Lets reads skip the lock while nothing is pending.
    len: AtomicUsize,
    /// Told of each try at delivery, whatever came of it.
    tried: Notify,
}

#[derive(Default)]
struct Queue {
    /// Numbered, since an overflow can rewrite the queue while a batch is on its way.
    evictions: VecDeque<(u64, Eviction)>,
    latest: HashMap<Eviction, u64>,
    by_cache: HashMap<SmolStr, usize>,
    last_number: u64,
    /// The length that the last overflow left, which the limit does not count.
    floor: usize,
    has_worker: bool,
    /// Whether the last try failed.
    is_stalled: bool,
}

impl Queue {
    fn push(&mut self, eviction: Eviction) {
        self.last_number += 1;
        *self.by_cache.entry(eviction.cache.clone()).or_default() += 1;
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
        self.by_cache.clear();
        for cache in clearing_order(&caches) {
            self.push(Eviction::new(cache, Subject::All));
        }
        self.floor = self.evictions.len();
    }

    fn last_reaching(&self, address: &Address, tags: &[Key]) -> Option<u64> {
        Eviction::reaching(address, tags)
            .filter_map(|eviction| self.latest.get(&eviction).copied())
            .max()
    }

    /// An overflow's clears stand for all that came before them.
    fn has_confirmed(&self, number: u64) -> bool {
        self.evictions.front().is_none_or(|(first, _)| number < *first && self.floor == 0)
    }

    fn confirm(&mut self, up_to: u64) {
        while let Some((number, eviction)) =
            self.evictions.pop_front_if(|(number, _)| *number <= up_to)
        {
            self.floor = self.floor.saturating_sub(1);
            match self.by_cache.get_mut(&eviction.cache) {
                Some(count @ 2..) => *count -= 1,
                _ => _ = self.by_cache.remove(&eviction.cache),
            }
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
        if self.len() == 0 {
            0
        } else {
            self.queue.lock().by_cache.get(cache).copied().unwrap_or(0)
        }
    }

    pub(crate) async fn drained(&self) {
        loop {
            let tried = self.tried.notified();
            if self.len() == 0 {
                return;
            }
            tried.await;
        }
    }
}

impl Shared {
    /// False while the store may still hold a value for `address` that was evicted. A store that is
    /// answering gets a moment to confirm that eviction: the batch on its way, and the next.
    pub(crate) async fn may_read(&self, address: &Address, tags: &[Key]) -> bool {
        let Backlog { queue, tried, .. } = &self.backlog;
        if self.backlog.len() == 0 {
            return true;
        }
        let Some(awaited) = queue.lock().last_reaching(address, tags) else { return true };
        for tries_left in (0..=2).rev() {
            let tried = Box::pin(tried.notified());
            let (is_confirmed, is_stalled) = {
                let queue = queue.lock();
                (queue.has_confirmed(awaited), queue.is_stalled)
            };
            if is_confirmed
                || is_stalled
                || tries_left == 0
                || self.breaker.state() != BreakerState::Closed
            {
                return is_confirmed;
            }
            tried.await;
        }
        false
    }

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
        // Shrinks after a failure, so that a store too slow for a whole batch still gets there.
        let mut size = CHUNK;
        loop {
            let (numbers, batch): (Vec<_>, Vec<_>) = {
                let mut queue = self.backlog.queue.lock();
                queue.has_worker = !queue.evictions.is_empty();
                queue.evictions.iter().take(size).cloned().unzip()
            };
            let Some(&last) = numbers.last() else { return };
            let delivered = self.insist(|store| store.evict(&batch)).await.is_ok();
            if let Some(listener) = self.listener.get().filter(|_| delivered) {
                // Others have gone on making `copies` of the old values until now.
                batch
                    .iter()
                    .filter(|eviction| !eviction.is_announcement)
                    .for_each(|eviction| listener.evicted(eviction));
            }
            {
                let mut queue = self.backlog.queue.lock();
                queue.is_stalled = !delivered;
                if delivered {
                    queue.confirm(last);
                    self.breaker.hasten();
                }
                self.backlog.len.store(queue.evictions.len(), SeqCst);
            }
            self.backlog.tried.notify_waiters();
            if delivered {
                size = (size * 2).min(CHUNK);
            } else {
                size = size.div_ceil(2);
                clock::sleep(RETRY_PERIOD).await;
            }
        }
    }
}
