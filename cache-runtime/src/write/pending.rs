//! One call's writes, from before its body until each has been applied. Dropping them early evicts.

use super::removal;
use super::single::{Moment, Write};
use crate::hold;
use crate::value::Answer;
use futures_util::future::BoxFuture;

#[derive(Default)]
pub(super) struct Pending {
    pub(super) writes: Vec<Write>,
    stage: Stage,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    Declared,
    EvictingEarly,
    Running,
    Applying,
}

impl Pending {
    /// Evicts what goes before the body, and prepares the puts.
    pub(super) fn begin(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            let is_early = |write: &Write| write.moment == Moment::BeforeBody;
            let early: Vec<_> =
                self.writes.iter().filter(|write| is_early(write)).map(Write::removal).collect();
            self.stage = Stage::EvictingEarly;
            removal::deliver(&early).await;
            self.writes.retain(|write| !is_early(write));
            for write in &mut self.writes {
                write.prepare().await;
            }
            self.stage = Stage::Running;
        })
    }

    pub(super) fn renewing<F: Future>(&self, body: F) -> impl Future<Output = F::Output> {
        let holds = self.writes.iter().filter_map(|write| write.put.as_ref()?.hold.as_ref());
        Box::pin(hold::renewing(holds.collect(), body))
    }

    /// The body returned `Err`: only `on_error` evictions are left to apply.
    pub(super) fn fail(&mut self) {
        self.stage = Stage::Applying;
        self.writes.retain(|write| write.moment == Moment::AfterAnyResult);
    }

    /// Stores the puts, then evicts in the order declared.
    pub(super) fn apply(&mut self, answer: Option<Answer>) -> BoxFuture<'_, ()> {
        self.stage = Stage::Applying;
        self.writes.retain(|write| write.moment != Moment::Never);
        Box::pin(async move {
            let mut removals = Vec::new();
            for write in &mut self.writes {
                if let Some(removal) = write.conclude(answer.as_ref()).await {
                    removals.push(removal);
                    if let Some(hold) = write.put.as_mut().and_then(|put| put.hold.take()) {
                        hold.forget();
                    }
                }
            }
            removal::deliver(&removals).await;
            self.writes.clear();
        })
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let is_owed = |write: &&Write| match self.stage {
            Stage::Declared => false,
            Stage::EvictingEarly => write.moment == Moment::BeforeBody,
            Stage::Running | Stage::Applying => write.moment != Moment::Never,
        };
        for write in self.writes.iter().filter(is_owed) {
            let removal = write.removal();
            removal.defer();
            if self.stage == Stage::Running {
                // A statement that the body had sent may yet commit.
                removal.repeat_after(write.binding.policy.lock_ttl);
            }
        }
    }
}
