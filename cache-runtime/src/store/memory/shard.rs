//! One part of a cache's keys, with the lock that every change to them takes.

use super::Memory;
use super::fence::Fences;
use super::leases::Held;
use super::queues::{Node, Queues};
use super::table::{AnyTable, Meta, Stored, Wanted};
use crate::clock::Timestamp;
use crate::key::{Key, KeyRef};
use crate::store::{Content, Entry, Token};
use foldhash::HashMap;
use parking_lot::MutexGuard;
use sdd::Guard;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub(super) const MAX_SHARDS: usize = 16;
/// A smaller shard would choose poorly what to drop.
pub(super) const LEAST_ENTRIES: u64 = 512;
/// Removed values are freed in batches of about this many, or one by one if they are weighed.
const FREED_TOGETHER: u32 = 32;

/// Where a key belongs.
#[derive(Clone, Copy)]
pub(crate) struct Spot {
    pub(super) shard: usize,
    pub(super) hash: u32,
}

#[derive(Default)]
pub(super) struct Shard {
    pub(super) queues: Queues,
    /// Apart from the entries, so that capacity never drops a lease.
    pub(super) leases: HashMap<Key, Held>,
    pub(super) fences: HashMap<Key, Fences>,
    tokens: u64,
    removals: u32,
    /// No entry or lease is dead before this moment.
    pub(super) next_death: Timestamp,
}

impl Shard {
    pub(super) fn mint(&mut self, shard: usize) -> Token {
        self.tokens += 1;
        Token(self.tokens * MAX_SHARDS as u64 + shard as u64)
    }
}

/// The locked shard of one key.
pub(super) struct Locked<'a> {
    pub(super) memory: &'a Memory,
    pub(super) shard: MutexGuard<'a, Shard>,
    pub(super) spot: Spot,
    pub(super) epoch: &'a Guard,
}

impl Memory {
    #[inline(always)]
    #[expect(clippy::manual_hash_one, reason = "that is not always inlined")]
    pub(super) fn spot(&self, key: KeyRef<'_>) -> Spot {
        let mut hasher = self.hasher.build_hasher();
        key.hash(&mut hasher);
        let hash = hasher.finish();
        Spot { shard: (hash >> 32) as usize & (self.shards.len() - 1), hash: hash as u32 }
    }

    #[inline]
    pub(super) fn lock<'a>(&'a self, key: &Key, epoch: &'a Guard) -> Locked<'a> {
        self.lock_at(self.spot(key.borrowed()), epoch)
    }

    /// Entering an epoch drops removed values, so it comes first and their code runs under no lock.
    #[inline]
    pub(super) fn lock_at<'a>(&'a self, spot: Spot, epoch: &'a Guard) -> Locked<'a> {
        Locked { memory: self, shard: self.shards[spot.shard].lock(), spot, epoch }
    }
}

impl<'a> Locked<'a> {
    #[inline]
    pub(super) fn find(&self, wanted: Wanted) -> Option<(&'a dyn AnyTable, &'a Stored)> {
        self.memory.tables.find(self.spot, wanted, self.epoch)
    }

    /// Finds this shard's entries by their queue nodes.
    fn finder(&self) -> impl Fn(Node) -> Option<&'a Meta> + use<'a> {
        let Self { memory, spot, epoch, .. } = *self;
        move |Node { hash, id }| {
            Some(&memory.tables.find(Spot { hash, ..spot }, Wanted::Id(id), epoch)?.1.meta)
        }
    }

    /// `weight` is `None` for a value too heavy to hold.
    pub(super) fn insert(&mut self, key: &Key, format: u64, entry: Entry, weight: Option<u32>) {
        let (Content::Object(value_type, answer), Some(weight)) = (entry.payload.0, weight) else {
            return self.remove(Wanted::Key(key));
        };
        let Self { memory, spot, epoch, .. } = *self;
        let replaced = self.find(Wanted::Key(key));
        let standing = replaced.map(|(_, entry)| &entry.meta.place);
        let place = self.shard.queues.admit(spot.hash, weight, standing);
        if let Some((table, _)) = replaced {
            self.count_removal();
            if table.value_type().id != value_type.id {
                table.remove(spot, Wanted::Key(key), epoch);
            }
        }
        let (table, stamp) = (memory.tables.get_or_add(value_type), memory.stamp.load(SeqCst));
        let meta = Meta { key: key.clone(), life: entry.life, format, stamp, place };
        table.reserve(
            spot,
            self.shard.queues.len(),
            &|key| memory.spot(key.borrowed()).hash,
            epoch,
        );
        table.insert(spot, meta, answer, epoch);
        self.expect_death(entry.life.expires_at);
        self.trim(stamp);
    }

    /// Takes capacity that no shard has claimed yet, and then drops entries until the rest fit.
    fn trim(&mut self, stamp: u32) {
        let (memory, find, excess) = (self.memory, self.finder(), self.shard.queues.excess());
        let take = |left: u64| (left > 0 && excess > 0).then(|| left.saturating_sub(excess));
        if let Ok(left) = memory.unclaimed.fetch_update(Relaxed, Relaxed, take) {
            self.shard.queues.quota += left.min(excess);
        }
        let is_dead = |meta: &Meta| meta.is_dead(memory.clock.now(), stamp);
        while let Some(Node { hash, id }) = self.shard.queues.victim(&find, is_dead) {
            self.remove_at(Spot { hash, ..self.spot }, Wanted::Id(id));
        }
    }

    pub(super) fn remove(&mut self, wanted: Wanted) {
        self.remove_at(self.spot, wanted);
        let find = self.finder();
        self.shard.queues.compact(|node| find(*node).is_some());
    }

    fn remove_at(&mut self, spot: Spot, wanted: Wanted) {
        let mut tables = self.memory.tables.iter();
        if let Some(meta) = tables.find_map(|table| table.remove(spot, wanted, self.epoch)) {
            self.shard.queues.forget(&meta.place);
            self.count_removal();
        }
    }

    fn count_removal(&mut self) {
        self.shard.removals = (self.shard.removals + 1) % FREED_TOGETHER;
        if self.shard.removals == 0 || self.memory.weigher.is_some() {
            self.epoch.accelerate();
        }
    }
}
