//! What a read does with a value that is past its `ttl`.

use super::flight::{Flight, Turn};
use super::single::{MAX_LOOKS, Read};
use crate::clock::Timestamp;
use crate::stats::Event;
use crate::store::memory::Fence;
use crate::store::{Change, Lease, Purpose};
use crate::value::Answer;
use std::time::Duration;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(super) enum Found {
    Hit(Answer),
    /// This call holds the lease to refresh this old value.
    Refresh(Old),
    Miss,
}

pub(super) struct Old {
    pub(super) answer: Answer,
    /// When callers stop waiting for the refresh, under `soft_timeout`.
    pub(super) serve_at: Option<Timestamp>,
}

impl Read {
    /// The value that the last look saw, and since when it is old, if it may still be served.
    fn old(&self) -> Option<(Timestamp, Answer)> {
        let (life, answer) = self.seen.entry.as_ref()?;
        let limit = self.lifetimes.stale_limit(life.fresh_until).min(life.expires_at);
        let usable =
            self.access.slot.now() < limit && self.fence.as_deref().is_none_or(Fence::stands);
        usable.then(|| (life.fresh_until, answer.clone()))
    }

    /// The old value, if `stale_if_error` lets it replace an `Err`.
    pub(super) fn instead_of_error(&self) -> Option<Answer> {
        let (_, answer) = self.old().filter(|_| self.access.binding.policy.stale_if_error)?;
        self.access.slot.count(Event::StaleHit);
        Some(answer)
    }

    /// The old value, if it is to be served because another caller is refreshing it.
    pub(super) fn take_stale_hit(&self) -> Option<Answer> {
        let is_refreshed = self.access.binding.policy.logical_expire && self.seen.lease.is_some();
        let (_, answer) = self.old().filter(|_| is_refreshed)?;
        self.count_stale_hit(&answer);
        Some(answer)
    }

    pub(super) fn count_stale_hit(&self, answer: &Answer) {
        self.count_hit(answer);
        self.access.slot.count(Event::StaleHit);
    }

    /// Reads, and under `logical_expire` or `soft_timeout` settles who refreshes an old value.
    pub(super) async fn find(&mut self, in_background: bool) -> Found {
        let mut serve_at = None;
        for _ in 0..MAX_LOOKS {
            if let Some(answer) = self.get().await {
                return Found::Hit(answer);
            }
            let policy = &self.access.binding.policy;
            let serves_old = policy.logical_expire || policy.soft_timeout.is_some();
            let Some((old_since, answer)) = self.old().filter(|_| serves_old) else { break };
            let clock = self.access.slot.cache.clock().clone();
            serve_at = serve_at.or(policy.soft_timeout.map(|wait| clock.now().after(wait)));
            let tier = self.access.slot.tier;
            match (self.seen.lease, serve_at) {
                (None, _) if self.may_store() => {
                    if Box::pin(self.begin_refresh(old_since, in_background, serve_at)).await {
                        return Found::Refresh(Old { answer, serve_at });
                    }
                }
                (Some(lease), Some(serve_at)) if lease.purpose == Purpose::Load => {
                    if let Some(answer) = Box::pin(self.await_refresh(lease, serve_at)).await {
                        self.access.slot.count(Event::Miss);
                        return Found::Hit(self.joined(answer));
                    }
                }
                _ => serve_at = None,
            }
            let is_time = serve_at.is_none_or(|serve_at| serve_at <= clock.now());
            // A store that refuses leases, as a full one does, would leave the value old for good.
            if is_time && tier == self.access.slot.tier && self.old().is_some() {
                self.count_stale_hit(&answer);
                return Found::Hit(answer);
            }
        }
        Found::Miss
    }

    async fn await_refresh(&mut self, lease: Lease, until: Timestamp) -> Option<Answer> {
        let slot = &self.access.slot;
        tokio::select! {
            biased;
            turn = Flight::wait(slot, lease, self.access.binding.policy.lock_wait, true) => match turn {
                Turn::Answered(answer, is_makeshift) if self.accepts(&answer) => {
                    self.is_makeshift = is_makeshift;
                    Some(answer)
                }
                _ => None,
            },
            () = slot.cache.clock().sleep_until(until) => None,
        }
    }

    async fn begin_refresh(
        &mut self,
        old_since: Timestamp,
        in_background: bool,
        wait_until: Option<Timestamp>,
    ) -> bool {
        let cache = &self.access.slot.cache;
        let mut permit = None;
        if in_background {
            permit = cache.refreshes.clone().try_acquire_owned().ok();
            if let (None, Some(until)) = (&permit, wait_until) {
                permit = tokio::select! {
                    permit = cache.refreshes.clone().acquire_owned() => permit.ok(),
                    () = cache.clock().sleep_until(until) => None,
                };
            }
        }
        if (in_background && permit.is_none()) || !self.take_lease().await {
            return false;
        }
        (self.refresh_permit, self.refreshing) = (permit, Some(old_since));
        if in_background {
            // Only a panic, a hang or a runtime's end drops it, and none should be retried at once.
            self.pause_on_drop();
        }
        true
    }

    /// Pauses for as long as the value has been old, which doubles with each failure.
    pub(super) fn pause_on_drop(&mut self) {
        if let (Some(hold), Some(old_since)) = (&mut self.hold, self.refreshing) {
            let now = self.access.slot.now();
            let pause = now.since(old_since).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            hold.set_on_drop(Change::Pause(now.after(pause)));
        }
    }
}
