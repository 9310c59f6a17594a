//! Moves a load, and the borrows that it needs, to a task of its own.

use super::lookup::Lookup;
use super::stale::Old;
use crate::access::Slot;
use crate::background;
use crate::clock::{Clock, Timestamp};
use crate::context::Context;
use crate::observe::ReadTimer;
use crate::stats::Event;
use crate::store::memory::Fence;
use std::borrow::Borrow;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

/// A refresh may run for as long as its value has been old, within these bounds. So a hung one is
/// replaced, and a slow one gets longer at each try.
const LEAST_PATIENCE: Duration = Duration::from_mins(1);
const MOST_PATIENCE: Duration = Duration::from_hours(1);

/// An old value whose refresh this call must start.
pub struct Refresh<R> {
    old: R,
    clock: Clock,
    /// When a refresh that no caller waits for is taken to have hung.
    give_up_at: Timestamp,
    wait: Option<Box<Wait>>,
}

/// The wait that `soft_timeout` allows.
struct Wait {
    until: Timestamp,
    slot: Slot,
    fence: Arc<Fence>,
}

impl<R> Refresh<R> {
    /// Readies `lookup`, whose one read holds the lease, to go on without its caller.
    pub(super) fn new(lookup: &mut Lookup, old: Old, output: R) -> Self {
        let read = &lookup.reads[0];
        let clock = read.access.slot.cache.clock().clone();
        let age = read.access.slot.now().since(read.refreshing.unwrap_or_default());
        let give_up_at = clock.now().after(age.clamp(LEAST_PATIENCE, MOST_PATIENCE));
        let wait = old
            .serve_at
            .zip(read.fence.clone())
            .map(|(until, fence)| Box::new(Wait { until, slot: read.access.slot.clone(), fence }));
        match wait {
            None => read.count_stale_hit(&old.answer),
            Some(_) => read.access.slot.count(Event::Miss),
        }
        lookup.started = None;
        // A caller that waits may still return the result to the loads around it.
        if wait.is_none() {
            lookup.context =
                Context { manager: lookup.context.manager.take(), ..Context::default() };
        }
        Self { old: output, clock, give_up_at, wait }
    }
}

impl<R: Send + 'static> Refresh<R> {
    /// Starts `load` in the background. Gives its output if that comes in time, or the old value.
    pub async fn spawn(self, load: impl Future<Output = R> + Send + 'static) -> R {
        let (_waiting, caller_left) = oneshot::channel::<()>();
        let Self { clock, give_up_at, .. } = self;
        let task = background::nearest_runtime().spawn(async move {
            let hung = async {
                let _ = caller_left.await;
                clock.sleep_until(give_up_at).await
            };
            tokio::select! {
                biased;
                output = load => Some(output),
                () = hung => None,
            }
        });
        let Some(wait) = self.wait else { return self.old };
        let _timer = ReadTimer::start(&wait.slot.cache);
        let timeout = Box::pin(async {
            wait.slot.cache.clock().sleep_until(wait.until).await;
            wait.fence.stands().then_some(())
        });
        tokio::select! {
            biased;
            output = task => match output.map_err(tokio::task::JoinError::try_into_panic) {
                Ok(Some(output)) => return output,
                Err(Ok(panic)) => std::panic::resume_unwind(panic),
                // Its runtime has ended.
                Ok(None) | Err(Err(_)) => {}
            },
            Some(()) = timeout => {}
        }
        wait.slot.count(Event::StaleHit);
        self.old
    }
}

/// An argument that a background refresh can take along.
#[diagnostic::on_unimplemented(
    message = "a background refresh cannot own `{Self}`",
    label = "must be `Send + 'static`, or a shared borrow of something that is `Clone + Send + Sync`",
    note = "use `logical_expire = \"inline\"`: one caller refreshes and waits, and no bound is added"
)]
pub trait Portable {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Portable for T {}

/// Checks an argument that is passed by value.
pub fn portable<T: Portable>(_: &T) {}

/// The target of a borrowed argument that a background refresh can copy.
#[diagnostic::on_unimplemented(
    message = "a background refresh cannot own a copy of `{Self}`",
    label = "must be `Clone + Send + Sync + 'static`",
    note = "derive `Clone`, pass an `Arc`, or use `logical_expire = \"inline\"`: one caller refreshes and waits, and no bound is added"
)]
pub trait Copyable {
    /// A copy that can be lent in the original's place.
    fn copy(&self) -> Box<dyn Borrow<Self> + Send + Sync>;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync> + Sync + ?Sized + 'static> Copyable for T {
    fn copy(&self) -> Box<dyn Borrow<Self> + Send + Sync> {
        Box::new(self.to_owned())
    }
}

/// A copy of a borrowed argument.
pub struct Owned<T: ?Sized>(Box<dyn Borrow<T> + Send + Sync>);

/// Copies what `borrowed` points to.
pub fn owned<T: Copyable + ?Sized>(borrowed: &T) -> Owned<T> {
    Owned(borrowed.copy())
}

impl<T: ?Sized> Owned<T> {
    /// Lends the copy.
    pub fn lend(&self) -> &T {
        (*self.0).borrow()
    }
}
