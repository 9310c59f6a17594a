//! One call's reads across its stacked caches, once the in-process hit path has missed.

use super::single::Read;
use super::stale::{Found, Old};
use crate::context::{Context, Load, Mode};
use crate::stats::Event;
use crate::value::Answer;
use crate::{hold, write};
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub(super) struct Lookup {
    pub(super) reads: SmallVec<[Read; 1]>,
    pub(super) context: Context,
    options: Options,
    permits: Vec<OwnedSemaphorePermit>,
    load: Option<Arc<Load>>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Options {
    /// A put on the same function needs the body to run, whatever is cached.
    pub(super) must_run: bool,
    pub(super) has_fallback: bool,
}

pub(super) enum Verdict {
    Answered(Answer),
    /// Run the body in the background.
    Refresh(Old),
    /// Give the `fallback`.
    Shed,
    Run,
}

impl Lookup {
    pub(super) fn new(context: Context, options: Options) -> Self {
        Self { reads: SmallVec::new(), context, options, permits: Vec::new(), load: None }
    }

    /// Boxed, so that this code is compiled once and callers' futures stay small.
    pub(super) fn decide(&mut self, can_detach: bool) -> BoxFuture<'_, Verdict> {
        Box::pin(async move {
            let verdict = if self.context.reads_normally() {
                self.find(can_detach && !self.options.must_run).await
            } else {
                Box::pin(self.decide_in_scope()).await
            };
            match verdict {
                Verdict::Run if self.may_shed() && !self.try_permits() => self.shed(),
                Verdict::Answered(_) if self.reads.iter().any(|read| read.access.is_degraded()) => {
                    self.context.mark_makeshift();
                    verdict
                }
                _ => verdict,
            }
        })
    }

    async fn find(&mut self, can_detach: bool) -> Verdict {
        for position in 0..self.reads.len() {
            match self.reads[position].find(can_detach).await {
                Found::Miss => self.reads[position].access.slot.count(Event::Miss),
                Found::Hit(_) if self.options.must_run => {
                    self.reads.clear();
                    return Verdict::Run;
                }
                Found::Hit(answer) => return Verdict::Answered(answer),
                Found::Refresh(old) => {
                    self.reads.swap(0, position);
                    self.reads.truncate(1);
                    if can_detach {
                        return Verdict::Refresh(old);
                    }
                    self.reads[0].access.slot.count(Event::Miss);
                    return Verdict::Run;
                }
            }
        }
        let is_crowded = || self.reads.iter().any(Read::is_crowded);
        if self.may_shed() && is_crowded() && !self.reads.iter().any(Read::would_join) {
            return self.shed();
        }
        Box::pin(self.claim()).await
    }

    /// Waits on one cache at most, before any lease is held, so stacks cannot deadlock.
    async fn claim(&mut self) -> Verdict {
        let must_run = self.options.must_run;
        let syncs = |read: &Read| read.access.binding.policy.sync;
        let waiter = self.reads.iter().position(syncs).filter(|_| !must_run);
        if let Some(waiter) = waiter
            && let Some(answer) = self.reads[waiter].claim(&self.context, true).await
        {
            return Verdict::Answered(answer);
        }
        let holds_duties = waiter.is_some();
        for (position, read) in self.reads.iter_mut().enumerate() {
            if Some(position) != waiter
                && let Some(answer) = read.claim(&self.context, false).await
                && !(must_run || holds_duties)
            {
                return Verdict::Answered(answer);
            }
        }
        Verdict::Run
    }

    /// Under `reload` or in a transaction. A `bypass` has no reads.
    async fn decide_in_scope(&mut self) -> Verdict {
        match (&self.context.transaction, self.context.mode) {
            (None, _) => {
                for read in &mut self.reads {
                    read.hold = write::seize(&read.access).await;
                }
                return Verdict::Run;
            }
            (Some(transaction), Mode::Reload) => {
                self.reads.iter().for_each(|read| transaction.evict_at_end(&read.access));
            }
            (Some(_), _) => {
                if let Some(answer) = self.get().await.filter(|_| !self.options.must_run) {
                    return Verdict::Answered(answer);
                }
            }
        }
        self.reads.clear();
        Verdict::Run
    }

    /// Reads without loading.
    pub(super) async fn get(&mut self) -> Option<Answer> {
        let transaction = self.context.transaction.as_ref();
        for read in &mut self.reads {
            let is_written = transaction.is_some_and(|own| own.covers(&read.access.slot.address));
            if !is_written && let Some(answer) = read.get().await {
                if read.access.is_degraded() {
                    self.context.mark_makeshift();
                }
                return Some(answer);
            }
            read.access.slot.count(Event::Miss);
        }
        None
    }

    fn may_shed(&self) -> bool {
        let Options { must_run, has_fallback } = self.options;
        has_fallback && !must_run && !self.context.has_permit && self.context.reads_normally()
    }

    fn shed(&mut self) -> Verdict {
        self.reads.iter().for_each(|read| read.access.slot.count(Event::Fallback));
        self.context.mark_makeshift();
        Verdict::Shed
    }

    /// In one order for all callers, so that stacks cannot deadlock.
    fn needed_permits(&self) -> Vec<Arc<Semaphore>> {
        let mut needed: Vec<_> =
            self.reads.iter().filter_map(Read::load_permits).cloned().collect();
        needed.sort_by_key(Arc::as_ptr);
        needed.dedup_by_key(|permits| Arc::as_ptr(permits));
        needed
    }

    fn try_permits(&mut self) -> bool {
        let permits = self.needed_permits().into_iter().map(Semaphore::try_acquire_owned);
        permits.collect::<Result<_, _>>().map(|permits| self.permits = permits).is_ok()
    }

    /// Runs the body under the leases, once `max_loads` has room for it.
    pub(super) fn load<F: Future>(&mut self, body: F) -> impl Future<Output = F::Output> {
        let mut context = self.context.clone();
        let mut permits = std::mem::take(&mut self.permits);
        let has_permits = context.has_permit || !permits.is_empty();
        let needed = if has_permits { Vec::new() } else { self.needed_permits() };
        context.has_permit = has_permits || !needed.is_empty();
        let addresses = self.reads.iter().map(|read| read.access.slot.address.clone()).collect();
        let load = Load { addresses, outer: context.load.take(), is_makeshift: false.into() };
        context.load = Some(self.load.insert(Arc::new(load)).clone());
        let reads = &self.reads;
        let holds = reads.iter().filter_map(|read| read.hold.as_ref()).collect();
        Box::pin(hold::renewing(holds, async move {
            for needed in needed {
                permits.extend(needed.acquire_owned().await);
            }
            reads.iter().for_each(|read| read.access.slot.count(Event::Load));
            context.enter(body).await
        }))
    }

    /// Ends the leases after `Err`, and gives an old value to return in its place, if there is one.
    pub(super) fn fail(&mut self) -> Option<Answer> {
        self.reads.iter_mut().for_each(Read::fail);
        // A put would store the old value as new.
        if self.options.must_run {
            None
        } else {
            self.reads.iter().find_map(Read::instead_of_error)
        }
    }

    pub(super) fn fill(&mut self, answer: Answer) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let is_makeshift =
                self.load.as_ref().is_some_and(|load| load.is_makeshift.load(Relaxed));
            for read in &mut self.reads {
                if self.context.mode == Mode::Reload {
                    let entry = read.entry(&answer, is_makeshift);
                    write::replace(&read.access, read.hold.take(), entry).await;
                } else {
                    read.fill(&answer, is_makeshift).await;
                }
            }
        })
    }
}
