//! One call's reads across its stacked caches, once the in-process hit path has missed.

use super::single::{Found, Read};
use crate::context::{Context, Load};
use crate::hold;
use crate::stats::Event;
use crate::value::Answer;
use futures_util::future::BoxFuture;
use smallvec::SmallVec;
use std::sync::Arc;

pub(super) struct Lookup {
    pub(super) reads: SmallVec<[Read; 1]>,
    pub(super) context: Context,
    /// A put on the same function needs the body to run, whatever is cached.
    pub(super) must_run: bool,
}

pub(super) enum Verdict {
    Answered(Answer),
    /// Return this old value, and run the body in the background.
    Refresh(Answer),
    Run,
}

impl Lookup {
    /// Boxed, so that this code is compiled once and callers' futures stay small.
    pub(super) fn decide(&mut self, can_detach: bool) -> BoxFuture<'_, Verdict> {
        Box::pin(async move {
            let can_detach = can_detach && !self.must_run;
            for position in 0..self.reads.len() {
                match self.reads[position].find(can_detach).await {
                    Found::Miss => self.reads[position].access.slot.count(Event::Miss),
                    Found::Hit(_) if self.must_run => {
                        self.reads.clear();
                        return Verdict::Run;
                    }
                    Found::Hit(answer) => return Verdict::Answered(answer),
                    Found::Refresh(old) => {
                        self.reads.swap(0, position);
                        self.reads.truncate(1);
                        return if can_detach { Verdict::Refresh(old) } else { Verdict::Run };
                    }
                }
            }
            Box::pin(self.claim()).await
        })
    }

    /// Waits on one cache at most, before any lease is held, so stacks cannot deadlock.
    async fn claim(&mut self) -> Verdict {
        let syncs = |read: &Read| read.access.binding.policy.sync;
        let waiter = self.reads.iter().position(syncs).filter(|_| !self.must_run);
        if let Some(waiter) = waiter
            && let Some(answer) = self.reads[waiter].claim(&self.context, true).await
        {
            return Verdict::Answered(answer);
        }
        let holds_duties = waiter.is_some();
        for (position, read) in self.reads.iter_mut().enumerate() {
            if Some(position) != waiter
                && let Some(answer) = read.claim(&self.context, false).await
                && !(self.must_run || holds_duties)
            {
                return Verdict::Answered(answer);
            }
        }
        Verdict::Run
    }

    /// Runs the body under the leases.
    pub(super) fn load<F: Future>(&self, body: F) -> impl Future<Output = F::Output> {
        self.reads.iter().for_each(|read| read.access.slot.count(Event::Load));
        let mut context = self.context.clone();
        let addresses = self.reads.iter().map(|read| read.access.slot.address.clone()).collect();
        context.load = Some(Arc::new(Load { addresses, outer: context.load.take() }));
        let holds = self.reads.iter().filter_map(|read| read.hold.as_ref()).collect();
        Box::pin(hold::renewing(holds, context.enter(body)))
    }

    pub(super) fn fill(&mut self, answer: Answer) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            for read in &mut self.reads {
                read.fill(&answer).await;
            }
        })
    }
}
