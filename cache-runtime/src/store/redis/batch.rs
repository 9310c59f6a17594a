//! Gathers requests of one kind. A lone one leaves at once from its caller's task, and those that
//! overlap leave as one command.

use super::format::Names;
use super::lane::{Lane, LaneRef};
use crate::store::StoreError;
use parking_lot::Mutex;
use redis::Value;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

/// A batch leaves once it has this share of the requests under way. Three on their way at once keep
/// Redis, the connection's driver and the callers all busy.
const SHARES: usize = 3;
const SMALLEST_FULL: usize = 16;
const LARGEST: usize = 256;
/// About what one answer should weigh. No caller can begin to decode before all of it has come.
const ANSWER_BYTES: usize = 256 << 10;

/// A command that carries several callers' requests, and is answered with an array.
pub(super) trait Batch: Send + Sized + 'static {
    /// Where in the array one request's answer is.
    type Place: Send;
    type Answer: Send;
    /// Batches on their way that left before they were full. While there are this many, the open one grows.
    const MAX_PARTIAL: usize;

    fn of(lane: &Lane) -> &Batches<Self>;

    fn with_capacity(requests: usize) -> Self;

    fn send(
        self,
        lane: &Lane,
        deadline: Instant,
    ) -> impl Future<Output = Result<Vec<Value>, StoreError>> + Send;

    fn take(place: Self::Place, values: &mut [Value]) -> Self::Answer;
}

pub(super) fn expect_values(answer: Value, len: usize) -> Result<Vec<Value>, StoreError> {
    match answer {
        Value::Array(values) if values.len() == len => Ok(values),
        _ => Err(StoreError::unreachable("Redis gave an unexpected answer")),
    }
}

pub(super) struct Batches<B: Batch> {
    partial: Arc<Semaphore>,
    under_way: AtomicUsize,
    /// How many requests fit in `ANSWER_BYTES`, going by the last answer.
    room: AtomicUsize,
    /// Takes newcomers until it is sent, and never after: its answer could predate their start.
    open: Mutex<Option<Open<B>>>,
}

impl<B: Batch> Default for Batches<B> {
    fn default() -> Self {
        Self {
            under_way: AtomicUsize::new(0),
            room: AtomicUsize::new(LARGEST),
            open: Mutex::default(),
            partial: Arc::new(Semaphore::new(B::MAX_PARTIAL)),
        }
    }
}

impl<B: Batch> Batches<B> {
    fn weigh(&self, values: &[Value], requests: usize) {
        let size =
            |value: &Value| if let Value::BulkString(bytes) = value { bytes.len() } else { 0 };
        let each = values.iter().map(size).sum::<usize>() / requests;
        self.room.store((ANSWER_BYTES / each.max(1)).min(LARGEST), Relaxed);
    }
}

type Answered<B> = Result<<B as Batch>::Answer, StoreError>;

struct Open<B: Batch> {
    batch: B,
    waiters: Vec<(B::Place, oneshot::Sender<Answered<B>>)>,
    deadline: Instant,
}

struct UnderWay<'a>(&'a AtomicUsize);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

/// Sends the request that `add` writes, with any others that overlap it.
pub(super) async fn submit<B: Batch>(
    lane: LaneRef,
    add: impl FnOnce(&mut B, &Names) -> B::Place,
) -> Answered<B> {
    let Batches { under_way, room, .. } = B::of(&lane);
    let (others, _counted) = (under_way.fetch_add(1, Relaxed), UnderWay(under_way));
    let enough = (others / SHARES).max(SMALLEST_FULL).min(room.load(Relaxed));
    if others == 0 || enough <= 1 {
        return Box::pin(send_alone(&lane, add)).await;
    }
    let answer = enqueue(&lane, enough, add);
    answer.await.map_err(|_| StoreError::refused("the runtime is shutting down"))?
}

pub(super) async fn send_alone<B: Batch>(
    lane: &Lane,
    add: impl FnOnce(&mut B, &Names) -> B::Place,
) -> Answered<B> {
    let mut batch = B::with_capacity(1);
    let place = add(&mut batch, &lane.server.names);
    let mut values = batch.send(lane, lane.deadline()).await?;
    B::of(lane).weigh(&values, 1);
    Ok(B::take(place, &mut values))
}

fn enqueue<B: Batch>(
    lane: &Arc<Lane>,
    enough: usize,
    add: impl FnOnce(&mut B, &Names) -> B::Place,
) -> oneshot::Receiver<Answered<B>> {
    let (batches, (waiter, answer)) = (B::of(lane), oneshot::channel());
    let mut slot = batches.open.lock();
    let is_first = slot.is_none();
    let open = slot.get_or_insert_with(|| Open {
        batch: B::with_capacity(enough),
        waiters: Vec::with_capacity(enough),
        deadline: lane.deadline(),
    });
    open.waiters.push((add(&mut open.batch, &lane.server.names), waiter));
    let full = slot.take_if(|open| open.waiters.len() >= enough);
    drop(slot);
    if let Some(full) = full {
        tokio::spawn(send(lane.clone(), full));
    } else if is_first {
        let mut opener = Opener::<B>(Some(lane.clone()), PhantomData);
        let partial = batches.partial.clone();
        tokio::spawn(async move {
            let _turn = partial.acquire().await;
            // Lets every task that is ready now add its request first.
            tokio::task::yield_now().await;
            if let Some((lane, open)) = opener.close() {
                send(lane, open).await;
            }
        });
    }
    answer
}

/// Closes the open batch even if its task is dropped unrun, so that no waiter hangs.
struct Opener<B: Batch>(Option<Arc<Lane>>, PhantomData<B>);

impl<B: Batch> Opener<B> {
    fn close(&mut self) -> Option<(Arc<Lane>, Open<B>)> {
        let lane = self.0.take()?;
        let open = B::of(&lane).open.lock().take()?;
        Some((lane, open))
    }
}

impl<B: Batch> Drop for Opener<B> {
    fn drop(&mut self) {
        self.close();
    }
}

async fn send<B: Batch>(lane: Arc<Lane>, open: Open<B>) {
    let values = open.batch.send(&lane, open.deadline).await;
    let mut values = values.inspect(|values| B::of(&lane).weigh(values, open.waiters.len()));
    for (place, waiter) in open.waiters {
        let answer = values.as_mut().map(|values| B::take(place, values));
        let _ = waiter.send(answer.map_err(|error| error.clone()));
    }
}
