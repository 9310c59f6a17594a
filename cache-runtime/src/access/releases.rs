//! The leases that this process is giving up in the background. A call waits for those on its key,
//! or it could join a lease that is about to vanish.

use super::{Slot, Tier};
use crate::key::Key;
use crate::store::{Change, Token};
use crate::{CHUNK, background};
use foldhash::HashMap;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use tokio::sync::{Semaphore, watch};

impl Slot {
    /// Ends a lease with `change`, without waiting.
    pub(super) fn release(&self, token: Token, change: Change) {
        if self.tier == Tier::Memory {
            self.cache.memory.apply(&self.address.key, token, change);
            return;
        }
        let (slot, under_way) = (self.clone(), self.cache.releases.begin(&self.address.key));
        background::runtime().spawn(async move {
            // A failed batch may give up thousands at once, more than fit in one deadline.
            static TURNS: Semaphore = Semaphore::const_new(CHUNK);
            let _turn = TURNS.acquire().await;
            let _ = slot.update(token, change).await;
            slot.cache.releases.end(&slot.address.key, under_way);
        });
    }
}

#[derive(Default)]
pub(crate) struct Releases {
    by_key: Mutex<HashMap<Key, watch::Sender<()>>>,
    count: AtomicUsize,
}

impl Releases {
    pub(crate) fn len(&self) -> usize {
        self.count.load(SeqCst)
    }

    fn begin(&self, key: &Key) -> watch::Receiver<()> {
        self.count.fetch_add(1, SeqCst);
        self.by_key.lock().entry(key.clone()).or_default().subscribe()
    }

    fn end(&self, key: &Key, under_way: watch::Receiver<()>) {
        let mut by_key = self.by_key.lock();
        drop(under_way);
        if by_key.get(key).is_some_and(watch::Sender::is_closed) {
            by_key.remove(key);
        }
        self.count.fetch_sub(1, SeqCst);
    }

    pub(crate) async fn settled(&self, key: &Key) {
        if self.len() > 0 {
            let under_way = self.by_key.lock().get(key).cloned();
            if let Some(under_way) = under_way {
                under_way.closed().await;
            }
        }
    }
}
