//! A lease from its holder's side: renewed while the body runs, and always ended.

use super::Slot;
use crate::CHUNK;
use crate::stats::Event;
use crate::store::{Change, Token};
use futures_util::future::{BoxFuture, join_all};
use std::pin::pin;
use std::time::Duration;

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
        if let Some(change) = self.on_drop.take() {
            self.slot.release(self.token, change);
        }
        self.slot.count(Event::Released);
    }
}
