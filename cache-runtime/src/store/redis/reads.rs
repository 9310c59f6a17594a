//! Reads of records, each with its cache's stamp and its tags', as one `MGET`.

use super::batch::{self, Batch, Batches};
use super::connection::Request;
use super::error::store_error;
use super::format::{self, Names};
use super::lane::{Lane, LaneRef};
use crate::store::{Address, Key, Snapshot, Stamp, StoreError, Token};
use futures_util::TryFutureExt;
use redis::{Cmd, RedisWrite, Value};
use smallvec::SmallVec;
use smol_str::SmolStr;
use std::ops::Range;
use tokio::time::Instant;

/// An entry, its cache's stamp and its tags'. It is parsed by its caller, and not by its batch.
type Fetched = (Option<Vec<u8>>, Option<Token>, Vec<Option<Token>>);

/// An `MGET` of entries, with each cache's stamp once.
pub(super) struct Keys {
    command: Cmd,
    len: usize,
    stamps: SmallVec<[(SmolStr, usize); 2]>,
}

/// Where in the answer one read's entry and stamp are.
pub(super) struct Place {
    entry: usize,
    stamp: usize,
    tags: Range<usize>,
}

impl Keys {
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
}

impl Batch for Keys {
    type Place = Place;
    type Answer = Fetched;
    const MAX_PARTIAL: usize = 2;

    fn of(lane: &Lane) -> &Batches<Self> {
        &lane.reads
    }

    fn with_capacity(reads: usize) -> Self {
        let mut command = Cmd::with_capacity(reads + 2, 48 * (reads + 1));
        command.arg("MGET");
        Self { command, len: 0, stamps: SmallVec::new() }
    }

    async fn send(self, lane: &Lane, deadline: Instant) -> Result<Vec<Value>, StoreError> {
        let answer = lane.send(&Request::One(self.command), deadline).await;
        batch::expect_values(answer.map_err(|error| store_error(&error))?, self.len)
    }

    fn take(place: Place, values: &mut [Value]) -> Fetched {
        let token = |value: &Value| match value {
            Value::BulkString(stamp) => format::parse_token(stamp),
            _ => None,
        };
        let (stamp, tags) =
            (token(&values[place.stamp]), values[place.tags].iter().map(token).collect());
        match std::mem::take(&mut values[place.entry]) {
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
    addresses: &[&Address],
    tags: &[Key],
) -> Result<Vec<Snapshot>, StoreError> {
    let (mut keys, names) = (Keys::with_capacity(addresses.len()), &lane.server.names);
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
    let mut values = keys.send(lane, lane.deadline()).await?;
    Ok(places.into_iter().map(|place| snapshot(Keys::take(place, &mut values))).collect())
}

pub(super) fn read<'a>(
    lane: LaneRef,
    address: &'a Address,
    tags: &'a [Key],
) -> impl Future<Output = Result<Snapshot, StoreError>> {
    batch::submit(lane, |keys: &mut Keys, names| keys.add(names, address, tags)).map_ok(snapshot)
}
