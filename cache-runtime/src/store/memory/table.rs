//! The entries of one cache, with their keys and typed values inline: one table per cached type.

use super::buckets::Buckets;
use super::shard::{MAX_SHARDS, Spot};
use crate::clock::Timestamp;
use crate::key::{Key, KeyRef};
use crate::store::Life;
use crate::value::{Answer, LocalValue, ValueType};
use once_cell::sync::OnceCell;
use sdd::Guard;
use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering::Relaxed};

/// An entry. `V` is `Option<T>`, or that with its type erased.
pub(crate) struct Stored<V: ?Sized = dyn AnyValue> {
    pub(super) meta: Meta,
    pub(super) value: V,
}

/// All that is known of an entry besides its value.
pub(crate) struct Meta {
    pub(super) key: Key,
    pub(super) life: Life,
    pub(super) format: u64,
    pub(super) stamp: u32,
    pub(super) place: Place,
}

/// An entry's standing in the eviction queues.
pub(super) struct Place {
    /// Tells this entry's queue node from those of earlier entries with the same key.
    pub(super) id: u32,
    pub(super) weight: u32,
    pub(super) uses: AtomicU8,
    pub(super) in_main: AtomicBool,
}

impl Place {
    /// Stops counting early, so that readers of a hot entry stop writing to it.
    #[inline]
    pub(super) fn touch(&self) {
        let uses = self.uses.load(Relaxed);
        if uses < 3 {
            self.uses.store(uses + 1, Relaxed);
        }
    }
}

impl Meta {
    pub(super) fn is_dead(&self, now: Timestamp, stamp: u32) -> bool {
        self.stamp != stamp || self.life.expires_at <= now
    }
}

pub(crate) trait AnyValue {
    fn answer(&self) -> Answer;
}

impl<T: LocalValue> AnyValue for Option<T> {
    fn answer(&self) -> Answer {
        Some(Arc::new(self.clone()?))
    }
}

/// Picks one of the entries that share a hash.
#[derive(Clone, Copy)]
pub(crate) enum Wanted<'a> {
    Key(&'a Key),
    Id(u32),
}

impl Wanted<'_> {
    #[inline]
    fn is(self, meta: &Meta) -> bool {
        match self {
            Self::Key(key) => meta.key == *key,
            Self::Id(id) => meta.place.id == id,
        }
    }
}

pub(crate) struct Table<T> {
    shards: [Buckets<Stored<Option<T>>>; MAX_SHARDS],
    value_type: &'static ValueType,
    pub(super) type_digest: u64,
}

impl<T: 'static> Table<T> {
    #[inline(always)]
    fn shard(&self, spot: Spot) -> &Buckets<Stored<Option<T>>> {
        &self.shards[spot.shard % MAX_SHARDS]
    }

    #[inline(always)]
    pub(super) fn get<'g>(
        &self,
        spot: Spot,
        key: KeyRef<'_>,
        epoch: &'g Guard,
    ) -> Option<&'g Stored<Option<T>>> {
        self.shard(spot).find(
            spot.hash,
            #[inline(always)]
            |entry| entry.meta.key.is(key),
            epoch,
        )
    }
}

impl<T: LocalValue> Table<T> {
    pub(crate) fn boxed(value_type: &'static ValueType) -> Box<dyn AnyTable> {
        Box::new(Self {
            shards: Default::default(),
            value_type,
            type_digest: (value_type.digest)(),
        })
    }
}

/// A [`Table`] of any type. Changes need the lock of their shard.
pub(crate) trait AnyTable: Any + Send + Sync {
    fn value_type(&self) -> &'static ValueType;

    fn find<'g>(&self, spot: Spot, wanted: Wanted, epoch: &'g Guard) -> Option<&'g Stored>;

    fn remove<'g>(&self, spot: Spot, wanted: Wanted, epoch: &'g Guard) -> Option<&'g Meta>;

    fn reserve(&self, spot: Spot, len: usize, hash_of: &dyn Fn(&Key) -> u32, epoch: &Guard);

    fn insert(&self, spot: Spot, meta: Meta, answer: Answer, epoch: &Guard);

    fn visit_all(&self, shard: usize, visit: &mut dyn FnMut(&Meta), epoch: &Guard);
}

impl<T: LocalValue> AnyTable for Table<T> {
    fn value_type(&self) -> &'static ValueType {
        self.value_type
    }

    fn find<'g>(&self, spot: Spot, wanted: Wanted, epoch: &'g Guard) -> Option<&'g Stored> {
        Some(self.shard(spot).find(spot.hash, |entry| wanted.is(&entry.meta), epoch)?)
    }

    fn remove<'g>(&self, spot: Spot, wanted: Wanted, epoch: &'g Guard) -> Option<&'g Meta> {
        Some(&self.shard(spot).remove(spot.hash, |entry| wanted.is(&entry.meta), epoch)?.meta)
    }

    fn reserve(&self, spot: Spot, len: usize, hash_of: &dyn Fn(&Key) -> u32, epoch: &Guard) {
        self.shard(spot).reserve(len, |entry| hash_of(&entry.meta.key), epoch);
    }

    fn insert(&self, spot: Spot, meta: Meta, answer: Answer, epoch: &Guard) {
        let value = answer.map(|object| {
            Arc::unwrap_or_clone(object.downcast().expect("tables are chosen by the value's type"))
        });
        let entry = Stored { meta, value };
        self.shard(spot).insert(spot.hash, |old, new| old.meta.key == new.meta.key, entry, epoch);
    }

    fn visit_all(&self, shard: usize, visit: &mut dyn FnMut(&Meta), epoch: &Guard) {
        self.shards[shard].visit_all(|entry| visit(&entry.meta), epoch);
    }
}

/// The tables of one cache: a list that only grows, and nearly always has one member.
#[derive(Default)]
pub(super) struct Tables(OnceCell<(Box<dyn AnyTable>, Box<Tables>)>);

impl Tables {
    #[inline]
    pub(super) fn iter(&self) -> impl Iterator<Item = &dyn AnyTable> {
        std::iter::successors(self.0.get(), |(_, rest)| rest.0.get()).map(|(table, _)| &**table)
    }

    #[inline(always)]
    pub(super) fn typed<T: 'static>(&self) -> Option<&Table<T>> {
        let (table, rest) = self.0.get()?;
        (&**table as &dyn Any).downcast_ref().or_else(|| rest.typed_further())
    }

    #[cold]
    fn typed_further<T: 'static>(&self) -> Option<&Table<T>> {
        self.typed()
    }

    pub(super) fn get_or_add(&self, value_type: &'static ValueType) -> &dyn AnyTable {
        let (table, rest) =
            self.0.get_or_init(|| ((value_type.new_table)(value_type), Box::default()));
        if table.value_type().id == value_type.id { &**table } else { rest.get_or_add(value_type) }
    }

    /// At most one table has a given key.
    #[inline]
    pub(super) fn find<'g>(
        &self,
        spot: Spot,
        wanted: Wanted,
        epoch: &'g Guard,
    ) -> Option<(&dyn AnyTable, &'g Stored)> {
        self.iter().find_map(|table| Some((table, table.find(spot, wanted, epoch)?)))
    }
}
