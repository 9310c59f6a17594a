//! A lease from its holder's side: renewed while the body runs, and always ended.

use crate::key::Key;
use crate::slot::{Slot, Tier};
use crate::stats::Event;
use crate::store::{Change, Token};
use crate::{CHUNK, background};
use foldhash::HashMap;
use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use tokio::sync::{Semaphore, watch};

pub(crate) struct Hold {
    slot: Slot,
    pub(crate) token: Token,
    lock_ttl: Duration,
    /// What dropping does to the lease. `None` once it has ended, or if it is another caller's.
    on_drop: Option<Change>,
}

impl Hold {
    pub(crate) fn owned(slot: Slot, token: Token, lock_ttl: Duration) -> Self {
        let mut hold = Self::borrowed(slot, token, lock_ttl);
        hold.on_drop = Some(Change::Abandon);
        hold
    }

    /// Another caller's lease. Either of us may store under it, and only its owner gives it up.
    pub(crate) fn borrowed(slot: Slot, token: Token, lock_ttl: Duration) -> Self {
        slot.count(Event::Held);
        Self { slot, token, lock_ttl, on_drop: None }
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.on_drop.is_some()
    }

    pub(crate) fn set_on_drop(&mut self, change: Change) {
        self.on_drop = self.on_drop.take().and(Some(change));
    }

    /// Leaves the lease to an eviction that is about to void it.
    pub(crate) fn forget(mut self) {
        self.on_drop = None;
    }

    /// Ends the lease with `change`. False if it was lost, or the store did not confirm.
    pub(crate) async fn finish(mut self, change: Change) -> bool {
        let result = self.slot.update(self.token, change).await;
        if result.is_ok() {
            self.on_drop = None;
        }
        result.unwrap_or(false)
    }

    /// False if the lease is lost.
    async fn renew(&self) -> bool {
        let renew = Change::Renew(self.slot.now().after(self.lock_ttl));
        self.slot.update(self.token, renew).await.unwrap_or(true)
    }
}

/// Runs `body`, renewing `holds` for as long as it takes. One that never waits sets no timer.
pub(crate) async fn renewing<'a, F: Future>(
    holds: impl Fn() -> Vec<&'a Hold>,
    body: F,
) -> F::Output {
    let (mut body, mut renewals) = (pin!(body), None);
    std::future::poll_fn(move |cx| {
        let output = body.as_mut().poll(cx);
        if output.is_pending() {
            let _ = renewals.get_or_insert_with(|| renew_all(holds())).as_mut().poll(cx);
        }
        output
    })
    .await
}

/// Never resolves.
fn renew_all(mut holds: Vec<&Hold>) -> BoxFuture<'_, ()> {
    Box::pin(async move {
        let mut last = None;
        while let Some(shortest) = holds.iter().min_by_key(|hold| hold.lock_ttl) {
            let clock = shortest.slot.cache.clock();
            let period = (shortest.lock_ttl / 3).max(Duration::from_millis(1));
            // From the last renewal's start, so that a slow one does not delay the next.
            clock.sleep_until(last.unwrap_or_else(|| clock.now()).after(period)).await;
            last = Some(clock.now());
            let mut kept = Vec::new();
            for chunk in holds.chunks(CHUNK) {
                kept.extend(join_all(chunk.iter().map(|hold| hold.renew())).await);
            }
            let mut kept = kept.into_iter();
            holds.retain(|_| kept.next() == Some(true));
        }
        std::future::pending().await
    })
}

/// Ends the lease without waiting. A failed body's caller could not wait anyway: holding its
/// `Err` across an `await` would make the function's future `!Send` for errors that are.
impl Drop for Hold {
    fn drop(&mut self) {
        self.release();
        self.slot.count(Event::Released);
    }
}

impl Hold {
    fn release(&mut self) {
        let Some(change) = self.on_drop.take() else { return };
        let (slot, token) = (self.slot.clone(), self.token);
        if slot.tier == Tier::Memory {
            slot.cache.memory.apply(&slot.address.key, token, change);
            return;
        }
        let under_way = slot.cache.releases.begin(&slot.address.key);
        background::runtime().spawn(async move {
            // A failed batch may give up thousands at once, more than fit in one deadline.
            static TURNS: Semaphore = Semaphore::const_new(CHUNK);
            let _turn = TURNS.acquire().await;
            let _ = slot.update(token, change).await;
            slot.cache.releases.end(&slot.address.key, under_way);
        });
    }
}

/// The leases that this process is giving up in the background. A call waits for those on its key,
/// or it could join a lease that is about to vanish.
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
