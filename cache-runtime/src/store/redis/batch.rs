//! Reads. A lone one leaves at once from its caller's task; those that overlap leave as one `MGET`.

use super::connection::Request;
use super::error::store_error;
use super::format::{self, Names};
use super::lane::{Lane, LaneRef};
use crate::store::{Address, Key, Snapshot, Stamp, StoreError, Token};
use parking_lot::Mutex;
use redis::{Cmd, RedisWrite, Value};
use smallvec::SmallVec;
use smol_str::SmolStr;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use tokio::sync::{Semaphore, oneshot};
use tokio::time::Instant;

/// A batch leaves once it has this share of the reads under way. Three on their way at once keep
/// Redis, the connection's driver and the callers all busy.
const SHARES: usize = 3;
const SMALLEST_FULL: usize = 16;
const LARGEST: usize = 256;
/// Batches on their way that left before they were full. While there are this many, the open one grows.
const MAX_PARTIAL: usize = 2;

/// An entry, its cache's stamp and its tags'.
type Fetched = (Option<Vec<u8>>, Option<Token>, Vec<Option<Token>>);
type Waiter = (Place, oneshot::Sender<Result<Fetched, StoreError>>);

pub(super) struct Batches {
    partial: Arc<Semaphore>,
    reading: AtomicUsize,
    /// Takes newcomers until it is sent, and never after: its answer could predate their start.
    open: Mutex<Option<Batch>>,
}

impl Default for Batches {
    fn default() -> Self {
        Self {
            reading: AtomicUsize::new(0),
            open: Mutex::default(),
            partial: Arc::new(Semaphore::new(MAX_PARTIAL)),
        }
    }
}

struct Batch {
    keys: Keys,
    waiters: Vec<Waiter>,
    deadline: Instant,
}

/// An `MGET` of entries, with each cache's stamp once.
struct Keys {
    command: Cmd,
    len: usize,
    stamps: SmallVec<[(SmolStr, usize); 2]>,
}

/// Where in the answer one read's entry and stamp are.
struct Place {
    entry: usize,
    stamp: usize,
    tags: Range<usize>,
}

impl Keys {
    fn new(reads: usize) -> Self {
        let mut command = Cmd::with_capacity(reads + 2, 48 * (reads + 1));
        command.arg("MGET");
        Self { command, len: 0, stamps: SmallVec::new() }
    }

    fn push(&mut self, name: &str) -> usize {
        self.command.arg(name);
        self.len += 1;
        self.len - 1
    }

    fn push_entry(&mut self, names: &Names, address: &Address) -> usize {
        names.write_entry(&mut self.command.writer_for_next_arg(), address);
        self.len += 1;
        self.len - 1
    }

    fn add(&mut self, names: &Names, address: &Address, tags: &[Key]) -> Place {
        let cache = &address.cache;
        let known = self.stamps.iter().find(|(known, _)| known == cache).map(|(_, stamp)| *stamp);
        let stamp = known.unwrap_or_else(|| {
            let stamp = self.push(&names.stamp(cache, Stamp::Entries));
            self.stamps.push((cache.clone(), stamp));
            stamp
        });
        let first = self.len;
        tags.iter().for_each(|tag| _ = self.push(&names.tag(cache, tag)));
        Place { tags: first..self.len, entry: self.push_entry(names, address), stamp }
    }

    async fn fetch(self, lane: &Lane, deadline: Instant) -> Result<Vec<Value>, StoreError> {
        match lane.send(&Request::One(self.command), deadline).await {
            Ok(Value::Array(values)) if values.len() == self.len => Ok(values),
            Ok(_) => Err(StoreError::unreachable("Redis gave an unexpected answer")),
            Err(error) => Err(store_error(&error)),
        }
    }
}

impl Place {
    fn take(self, values: &mut [Value]) -> Fetched {
        let token = |value: &Value| match value {
            Value::BulkString(stamp) => format::parse_token(stamp),
            _ => None,
        };
        let (stamp, tags) =
            (token(&values[self.stamp]), values[self.tags].iter().map(token).collect());
        match std::mem::take(&mut values[self.entry]) {
            Value::BulkString(stored) => (Some(stored), stamp, tags),
            _ => (None, stamp, tags),
        }
    }
}

fn snapshot((stored, stamp, tags): Fetched) -> Snapshot {
    Snapshot { tags, ..format::snapshot(stored, stamp) }
}

/// One `MGET`, which leaves at once.
pub(super) async fn read_many(
    lane: &Lane,
    names: &Names,
    addresses: &[&Address],
    tags: &[Key],
) -> Result<Vec<Snapshot>, StoreError> {
    let mut keys = Keys::new(addresses.len());
    let mut places: Vec<Place> = Vec::with_capacity(addresses.len());
    for address in addresses {
        places.push(match places.first() {
            Some(first) => Place {
                entry: keys.push_entry(names, address),
                stamp: first.stamp,
                tags: first.tags.clone(),
            },
            None => keys.add(names, address, tags),
        });
    }
    let mut values = keys.fetch(lane, lane.deadline()).await?;
    Ok(places.into_iter().map(|place| snapshot(place.take(&mut values))).collect())
}

struct Reading<'a>(&'a AtomicUsize);

impl Drop for Reading<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

pub(super) async fn read(
    lane: LaneRef,
    names: &Names,
    address: &Address,
    tags: &[Key],
) -> Result<Snapshot, StoreError> {
    let is_alone = lane.batches.reading.fetch_add(1, Relaxed) == 0;
    let _reading = Reading(&lane.batches.reading);
    if is_alone {
        let mut keys = Keys::new(1);
        let place = keys.add(names, address, tags);
        return Ok(snapshot(place.take(&mut Box::pin(keys.fetch(&lane, lane.deadline())).await?)));
    }
    let answer = enqueue(&lane, names, address, tags);
    answer.await.map_err(|_| StoreError::refused("the runtime is shutting down"))?.map(snapshot)
}

fn enqueue(
    lane: &Arc<Lane>,
    names: &Names,
    address: &Address,
    tags: &[Key],
) -> oneshot::Receiver<Result<Fetched, StoreError>> {
    let (waiter, answer) = oneshot::channel();
    let mut open = lane.batches.open.lock();
    let is_first = open.is_none();
    let batch = open.get_or_insert_with(|| Batch {
        keys: Keys::new(SMALLEST_FULL),
        waiters: Vec::with_capacity(SMALLEST_FULL),
        deadline: lane.deadline(),
    });
    batch.waiters.push((batch.keys.add(names, address, tags), waiter));
    let enough = (lane.batches.reading.load(Relaxed) / SHARES).clamp(SMALLEST_FULL, LARGEST);
    let full = open.take_if(|batch| batch.waiters.len() >= enough);
    drop(open);
    if let Some(batch) = full {
        tokio::spawn(send(lane.clone(), batch));
    } else if is_first {
        let mut opener = Opener(Some(lane.clone()));
        let partial = lane.batches.partial.clone();
        tokio::spawn(async move {
            let _turn = partial.acquire().await;
            // Lets every task that is ready now add its read first.
            tokio::task::yield_now().await;
            if let Some((lane, batch)) = opener.close() {
                send(lane, batch).await;
            }
        });
    }
    answer
}

/// Closes the open batch even if its task is dropped unrun, so that no waiter hangs.
struct Opener(Option<Arc<Lane>>);

impl Opener {
    fn close(&mut self) -> Option<(Arc<Lane>, Batch)> {
        let lane = self.0.take()?;
        let batch = lane.batches.open.lock().take()?;
        Some((lane, batch))
    }
}

impl Drop for Opener {
    fn drop(&mut self) {
        self.close();
    }
}

async fn send(lane: Arc<Lane>, batch: Batch) {
    let mut values = batch.keys.fetch(&lane, batch.deadline).await;
    for (place, waiter) in batch.waiters {
        let _ = waiter
            .send(values.as_mut().map(|values| place.take(values)).map_err(|error| error.clone()));
    }
}
