//! The writes of one call or transaction, until each has been applied. Dropping them early evicts.

use super::removal::Reach;
use super::single::{Moment, Write};
use super::transaction::Transaction;
use super::{put, removal};
use crate::access::renewing;
use crate::context::{Context, Load};
use crate::value::Answer;
use foldhash::HashSet;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use smallvec::SmallVec;
use std::sync::Arc;

pub(super) struct Pending {
    pub(super) writes: Vec<Write>,
    stage: Stage,
    load: Option<Arc<Load>>,
    transaction: Option<Arc<Transaction>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Declared,
    EvictingEarly,
    Running,
    Applying,
}

impl Pending {
    pub(super) fn new(transaction: Option<Arc<Transaction>>) -> Self {
        Self { writes: Vec::new(), stage: Stage::Declared, load: None, transaction }
    }

    /// A transaction's writes, whose statements have run and may be committed at any moment.
    pub(super) fn uncommitted(writes: Vec<Write>) -> Self {
        Self { writes, stage: Stage::Running, load: None, transaction: None }
    }

    /// Evicts what goes before the body, and prepares the puts.
    pub(super) fn begin(&mut self) -> OptionFuture<BoxFuture<'_, ()>> {
        if let Some(transaction) = &self.transaction {
            self.writes.iter().for_each(|write| transaction.foresee(write));
        }
        if self.has_put() || self.writes.iter().any(Write::is_early) {
            return Some(self.prepare().boxed()).into();
        }
        self.stage = Stage::Running;
        None.into()
    }

    async fn prepare(&mut self) {
        let early = self.writes.iter().filter(|write| write.is_early());
        let early: Vec<_> = early.flat_map(Write::removals).collect();
        self.stage = Stage::EvictingEarly;
        removal::deliver(&early).await;
        for write in self.writes.iter_mut().filter(|write| write.is_early()) {
            let is_due_again = write.again_after.is_some() || self.transaction.is_some();
            write.moment = Moment::AfterAnyResult;
            if !is_due_again {
                // A rebuild that begins during the body would otherwise miss its row.
                write.reach = Reach::Filter;
                if write.binding.cache.filters().is_none() {
                    write.moment = Moment::Never;
                }
            }
        }
        for write in &mut self.writes {
            write.prepare().await;
        }
        self.stage = Stage::Running;
    }

    /// Runs the body under the puts' leases. What it gives them to store is a load's result too.
    pub(super) fn run<F: Future>(&mut self, body: F) -> impl Future<Output = F::Output> {
        let mut context = Context { is_writing: true, ..Context::current() };
        if self.has_put() {
            self.load = Some(context.begin_load(SmallVec::new()));
        }
        let writes = &self.writes;
        let holds =
            || writes.iter().filter_map(|write| write.put.as_ref()?.hold.as_ref()).collect();
        renewing(holds, context.enter(body))
    }

    fn has_put(&self) -> bool {
        self.writes.iter().any(|write| write.put.is_some())
    }

    /// The body returned `Err`: only `on_error` evictions are left to apply.
    pub(super) fn fail(&mut self) {
        self.stage = Stage::Applying;
        self.writes
            .retain(|write| write.moment == Moment::AfterAnyResult && write.reach != Reach::Filter);
    }

    /// Takes what the body gave, and applies the writes or leaves them to the transaction.
    pub(super) fn finish(&mut self, answer: Option<Answer>) -> OptionFuture<BoxFuture<'_, ()>> {
        self.writes.iter_mut().for_each(|write| write.learn(answer.as_ref()));
        self.writes.retain(|write| write.moment != Moment::Never);
        if self.load.as_ref().is_some_and(|load| load.is_makeshift()) {
            self.writes.iter_mut().for_each(Write::become_eviction);
        }
        if let Some(transaction) = &self.transaction {
            transaction.take(&mut self.writes);
        }
        if self.has_put() || self.writes.iter().any(|write| write.binding.cache.shared.is_some()) {
            return Some(self.apply().boxed()).into();
        }
        self.writes.iter().for_each(|write| write.removals().for_each(|one| one.finish_here()));
        self.conclude();
        None.into()
    }

    /// Stores the puts, then evicts in the order declared.
    pub(super) async fn apply(&mut self) {
        self.stage = Stage::Applying;
        let (mut removals, mut stored) = (Vec::new(), HashSet::default());
        // Backwards, since a put that stores makes the earlier writes of its key moot.
        for write in self.writes.iter_mut().rev() {
            let mut own: Vec<_> =
                write.removals().filter(|removal| !stored.contains(&removal.identity())).collect();
            if !own.is_empty()
                && let Some(access) = write.store().await
            {
                stored.extend(own.drain(..).map(|removal| removal.identity()));
                own.extend(put::outdate_copies(&access));
            }
            removals.extend(own.into_iter().rev());
            write.become_eviction();
        }
        removals.reverse();
        removal::deliver(&removals).await;
        self.conclude();
    }

    fn conclude(&mut self) {
        self.writes.iter().for_each(Write::schedule_repeat);
        self.writes.clear();
    }
}

impl Write {
    fn is_early(&self) -> bool {
        self.moment == Moment::BeforeBody
    }

    fn schedule_repeat(&self) {
        if let Some(delay) = self.again_after {
            self.removals().for_each(|removal| removal.repeat_after(delay));
        }
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        if self.writes.is_empty() {
            return;
        }
        self.writes.retain(|write| match self.stage {
            Stage::Declared => false,
            Stage::EvictingEarly => write.is_early(),
            Stage::Running | Stage::Applying => write.moment != Moment::Never,
        });
        for write in &mut self.writes {
            write.become_eviction();
        }
        if let Some(transaction) = &self.transaction {
            transaction.take(&mut self.writes);
        }
        for write in &self.writes {
            write.removals().for_each(|removal| removal.defer());
            write.schedule_repeat();
            if self.stage == Stage::Running {
                // A statement that the body had sent may yet commit.
                write
                    .removals()
                    .for_each(|removal| removal.repeat_after(write.binding.policy.lock_ttl));
            }
        }
    }
}
