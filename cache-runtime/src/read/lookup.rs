//! One call's reads across its stacked caches, once the in-process hit path has missed.

use super::single::Read;
use super::stale::{Found, Old};
use crate::access::{Hold, Tier, renewing};
use crate::clock::Timestamp;
use crate::context::{Context, Load, Mode};
use crate::limit::LoadLimit;
use crate::observe::LoadTimer;
use crate::stats::Event;
use crate::value::Answer;
use crate::write;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use smallvec::SmallVec;
use std::sync::Arc;
use tokio::sync::OwnedSemaphorePermit;
use tracing::Instrument;

pub(super) struct Lookup {
    pub(super) reads: SmallVec<[Read; 1]>,
    pub(super) context: Context,
    options: Options,
    /// `None` until `max_loads` has let the body in.
    permits: Option<Vec<OwnedSemaphorePermit>>,
    load: Option<Arc<Load>>,
    /// When the caller began to wait. `None` once it has left a refresh to go on alone.
    pub(super) started: Option<Timestamp>,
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
    #[inline(always)]
    pub(super) fn new(
        reads: SmallVec<[Read; 1]>,
        context: Context,
        options: Options,
        started: Option<Timestamp>,
    ) -> Self {
        Self { reads, context, options, permits: None, load: None, started }
    }

    pub(super) async fn decide(&mut self, can_detach: bool) -> Verdict {
        if self.leases_at_once() { Verdict::Run } else { self.deliberate(can_detach).await }
    }

    /// The usual miss in the process: one cache, nothing there, and no filter or limit to pass.
    fn leases_at_once(&mut self) -> bool {
        let [read] = &mut self.reads[..] else { return false };
        let is_open = self.context.reads_normally()
            && read.access.slot.tier == Tier::Memory
            && !read.asks_filter(&self.context)
            && read.load_limit().is_none();
        let is_leased = is_open && read.take_vacant_lease();
        if is_leased {
            read.access.slot.count(Event::Miss);
            self.permits = Some(Vec::new());
        }
        is_leased
    }

    /// Boxed, so that this code is compiled once and callers' futures stay small.
    fn deliberate(&mut self, can_detach: bool) -> BoxFuture<'_, Verdict> {
        Box::pin(async move {
            let verdict = if self.context.reads_normally() {
                self.find(can_detach && !self.options.must_run).await
            } else {
                Box::pin(self.decide_in_scope()).await
            };
            let verdict = match verdict {
                Verdict::Run => Box::pin(self.admit()).await,
                other => other,
            };
            if matches!(verdict, Verdict::Answered(_)) && self.reads.iter().any(Read::is_makeshift)
            {
                self.context.mark_makeshift();
            }
            verdict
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
        if !self.options.must_run
            && self.reads.iter().any(|read| read.asks_filter(&self.context))
            && Box::pin(self.is_filtered()).await
        {
            return Verdict::Answered(None);
        }
        let is_crowded = || self.limits().into_iter().any(LoadLimit::is_full);
        if self.may_shed() && is_crowded() && !self.reads.iter().any(Read::would_join) {
            return self.shed();
        }
        Box::pin(self.claim()).await
    }

    async fn is_filtered(&self) -> bool {
        for read in &self.reads {
            let slot = &read.access.slot;
            if read.asks_filter(&self.context)
                && !slot.cache.might_contain(&[&slot.address.key]).await[0]
            {
                slot.count(Event::Filtered);
                return true;
            }
        }
        false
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
            let is_written = transaction.is_some_and(|own| own.covers(&read.access));
            if !is_written && let Some(answer) = read.get().await {
                if read.is_makeshift() {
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
        has_fallback && !must_run && self.context.reads_normally()
    }

    fn shed(&mut self) -> Verdict {
        self.reads.iter().for_each(|read| read.access.slot.count(Event::Fallback));
        self.context.mark_makeshift();
        Verdict::Shed
    }

    /// Those that this call must pass, in one order for all callers, so that stacks cannot deadlock.
    fn limits(&self) -> Vec<&LoadLimit> {
        let limits = self.reads.iter().filter_map(Read::load_limit);
        let mut limits: Vec<_> =
            limits.filter(|limit| Some(limit.rank) > self.context.permit).collect();
        limits.sort_by_key(|limit| (limit.rank, std::ptr::from_ref(*limit)));
        limits.dedup_by_key(|limit| std::ptr::from_ref(*limit));
        limits
    }

    fn holds(&self) -> Vec<&Hold> {
        self.reads.iter().filter_map(|read| read.hold.as_ref()).collect()
    }

    /// Waits for room under `max_loads`.
    fn queue(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let enter_all = async {
                let mut permits = Vec::new();
                for limit in self.limits() {
                    permits.extend(limit.enter().await);
                }
                permits
            };
            self.permits = Some(renewing(|| self.holds(), enter_all).await);
        })
    }

    /// Passes `max_loads`, unless the call is shed, or is answered by a load that went ahead of it.
    async fn admit(&mut self) -> Verdict {
        self.permits = self.limits().into_iter().map(LoadLimit::try_enter).collect();
        if self.permits.is_some() {
            return Verdict::Run;
        } else if self.may_shed() {
            return self.shed();
        }
        self.queue().await;
        let may_join = self.context.reads_normally() && !self.options.must_run;
        for read in self
            .reads
            .iter_mut()
            .filter(|read| may_join && !read.hold.as_ref().is_some_and(Hold::is_owned))
        {
            read.look().await;
            if let Some(answer) = read.take_fresh() {
                return Verdict::Answered(read.joined(answer));
            }
        }
        Verdict::Run
    }

    /// Runs the body under the leases, once `max_loads` has room for it.
    pub(super) async fn load<F: Future>(&mut self, body: F) -> F::Output {
        if self.permits.is_none() {
            self.queue().await;
        }
        let _permits = self.permits.take();
        let (context, timer) = (self.begin_load(), self.time_load());
        let body = context.enter(body).instrument(timer.span());
        let output = renewing(|| self.holds(), body).await;
        timer.stop();
        output
    }

    /// Gives the body's context.
    fn begin_load(&mut self) -> Context {
        let mut context = self.context.clone();
        let ranks = self.reads.iter().filter_map(Read::load_limit).map(|limit| limit.rank);
        context.permit = context.permit.max(ranks.max());
        let slots = self.reads.iter().map(|read| &read.access.slot);
        let addresses =
            slots.inspect(|slot| slot.count(Event::Load)).map(|slot| slot.address.clone());
        self.load = Some(context.begin_load(addresses.collect()));
        context
    }

    fn time_load(&self) -> LoadTimer<'_> {
        LoadTimer::start(self.reads.first().map(|read| &*read.access.slot.cache))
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

    pub(super) fn fill(&mut self, answer: Answer) -> OptionFuture<BoxFuture<'_, ()>> {
        let filling = self.filling();
        let is_local = |read: &Read| read.access.slot.tier == Tier::Memory;
        if !filling.is_reload && self.reads.iter().all(is_local) {
            self.fill_each(filling, answer).now_or_never().expect("memory never waits");
            return None.into();
        }
        Some(self.fill_each(filling, answer).boxed()).into()
    }

    async fn fill_each(&mut self, filling: Filling, answer: Answer) {
        let answers = std::iter::repeat_n(answer, self.reads.len());
        for (read, answer) in self.reads.iter_mut().zip(answers) {
            filling.apply(read, answer).await;
        }
    }

    pub(super) fn filling(&self) -> Filling {
        Filling {
            is_makeshift: self.load.as_ref().is_some_and(|load| load.is_makeshift()),
            is_reload: self.context.mode == Mode::Reload,
        }
    }
}

impl Drop for Lookup {
    fn drop(&mut self) {
        if let (Some(started), Some(read)) = (self.started, self.reads.first()) {
            read.access.slot.cache.count_read_time(started);
        }
    }
}

/// How one call's answers are stored.
#[derive(Clone, Copy)]
pub(super) struct Filling {
    is_makeshift: bool,
    is_reload: bool,
}

impl Filling {
    pub(super) async fn apply(self, read: &mut Read, answer: Answer) {
        read.is_makeshift = self.is_makeshift;
        if self.is_reload {
            let entry = read.entry(answer);
            Box::pin(write::replace(&read.access, read.hold.take(), entry)).await;
        } else {
            read.fill(answer).await;
        }
    }
}
