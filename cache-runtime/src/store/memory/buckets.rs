//! A hash table that any thread reads without a lock, and one thread at a time changes.
//!
//! Its writer already holds a shard's lock, so a change costs one exchange, where a table made for
//! many writers pays for several. `sdd` frees what was removed once no reader can still see it.

use sdd::{AtomicShared, Guard, Shared, Tag};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

const SLOTS: usize = 7;
/// The table doubles when its buckets hold this many on average.
const FULL: usize = 5;
/// The lowest bit of each slot's mark.
const ONES: u64 = 0x0001_0101_0101_0101;
/// The last byte of the marks counts the entries that passed this bucket for a later one.
const PASSED: u32 = 56;

pub(super) struct Buckets<E>(AtomicShared<Box<[Bucket<E>]>>);

/// One cache line.
#[repr(align(64))]
struct Bucket<E> {
    /// For each slot, zero or a byte of its entry's hash.
    marks: AtomicU64,
    slots: [AtomicShared<E>; SLOTS],
}

struct Found<'g, E> {
    /// How many buckets come before it on its path.
    distance: usize,
    slot: usize,
    entry: &'g E,
}

#[inline(always)]
fn mark(hash: u32) -> u64 {
    u64::from(hash >> 24).max(1)
}

/// The top bit of each slot that has `mark`. Only the lowest is sure to be right.
#[inline(always)]
fn slots_with(marks: u64, mark: u64) -> u64 {
    let differences = marks ^ (mark * ONES);
    differences.wrapping_sub(ONES) & !differences & (ONES << 7)
}

#[inline(always)]
fn on_path<E>(buckets: &[Bucket<E>], hash: u32, distance: usize) -> &Bucket<E> {
    &buckets[(hash as usize + distance) & (buckets.len() - 1)]
}

#[inline(always)]
fn search<'g, E>(
    buckets: &[Bucket<E>],
    hash: u32,
    is_wanted: &impl Fn(&E) -> bool,
    epoch: &'g Guard,
) -> Option<Found<'g, E>> {
    for distance in 0..buckets.len() {
        let bucket = on_path(buckets, hash, distance);
        let marks = bucket.marks.load(Acquire);
        let mut candidates = slots_with(marks, mark(hash));
        while candidates != 0 {
            let slot = candidates.trailing_zeros() as usize / 8;
            if let Some(entry) = bucket.slots[slot].load(Acquire, epoch).as_ref()
                && is_wanted(entry)
            {
                return Some(Found { distance, slot, entry });
            }
            candidates &= candidates - 1;
        }
        if marks >> PASSED == 0 {
            break;
        }
    }
    None
}

fn place<E>(buckets: &[Bucket<E>], hash: u32, entry: Shared<E>) {
    for distance in 0.. {
        let bucket = on_path(buckets, hash, distance);
        let marks = bucket.marks.load(Relaxed);
        let free = slots_with(marks, 0);
        if free != 0 {
            let slot = free.trailing_zeros() as usize / 8;
            bucket.slots[slot].swap((Some(entry), Tag::None), AcqRel);
            return bucket.marks.store(marks | mark(hash) << (slot * 8), Release);
        }
        bucket.marks.store(marks.checked_add(1 << PASSED).unwrap_or(marks), Release);
    }
}

impl<E> Default for Buckets<E> {
    fn default() -> Self {
        Self(AtomicShared::null())
    }
}

impl<E: 'static> Buckets<E> {
    #[inline(always)]
    fn current<'g>(&self, epoch: &'g Guard) -> &'g [Bucket<E>] {
        self.0.load(Acquire, epoch).as_ref().map_or(&[], |buckets| buckets)
    }

    #[inline(always)]
    pub(super) fn find<'g>(
        &self,
        hash: u32,
        is_wanted: impl Fn(&E) -> bool,
        epoch: &'g Guard,
    ) -> Option<&'g E> {
        loop {
            let buckets = self.current(epoch);
            let found = search(buckets, hash, &is_wanted, epoch);
            // Growth empties the buckets that it has replaced.
            if found.is_some() || self.current(epoch).len() == buckets.len() {
                return found.map(|found| found.entry);
            }
        }
    }

    /// Visits every entry that stays in the table meanwhile, and some more than once if it grows.
    pub(super) fn visit_all(&self, mut visit: impl FnMut(&E), epoch: &Guard) {
        loop {
            let buckets = self.current(epoch);
            let slots = buckets.iter().flat_map(|bucket| &bucket.slots);
            slots.filter_map(|slot| slot.load(Acquire, epoch).as_ref()).for_each(&mut visit);
            if self.current(epoch).len() == buckets.len() {
                return;
            }
        }
    }
}

/// The caller of these must be the only writer.
impl<E: Send + Sync + 'static> Buckets<E> {
    /// Puts `entry` in the place of the wanted one, with no moment between them, or else adds it.
    pub(super) fn insert(
        &self,
        hash: u32,
        is_wanted: impl Fn(&E, &E) -> bool,
        entry: E,
        epoch: &Guard,
    ) {
        let (buckets, entry) = (self.current(epoch), Shared::new(entry));
        match search(buckets, hash, &|other| is_wanted(other, &entry), epoch) {
            Some(Found { distance, slot, .. }) => {
                on_path(buckets, hash, distance).slots[slot].swap((Some(entry), Tag::None), AcqRel);
            }
            None => place(buckets, hash, entry),
        }
    }

    pub(super) fn remove<'g>(
        &self,
        hash: u32,
        is_wanted: impl Fn(&E) -> bool,
        epoch: &'g Guard,
    ) -> Option<&'g E> {
        let buckets = self.current(epoch);
        let Found { distance, slot, entry } = search(buckets, hash, &is_wanted, epoch)?;
        let bucket = on_path(buckets, hash, distance);
        bucket.marks.store(bucket.marks.load(Relaxed) & !(0xff << (slot * 8)), Release);
        bucket.slots[slot].swap((None, Tag::None), AcqRel);
        for passed in (0..distance).map(|distance| on_path(buckets, hash, distance)) {
            let marks = passed.marks.load(Relaxed);
            // A count that reached its limit is no longer exact, and stays there.
            if marks >> PASSED != 0xff {
                passed.marks.store(marks - (1 << PASSED), Release);
            }
        }
        Some(entry)
    }

    /// Makes room for `len` entries in all.
    pub(super) fn reserve(&self, len: usize, hash_of: impl Fn(&E) -> u32, epoch: &Guard) {
        let old = self.current(epoch);
        if len <= old.len() * FULL {
            return;
        }
        let empty = |_| Bucket { marks: AtomicU64::new(0), slots: Default::default() };
        let new: Box<[_]> = (0..len.div_ceil(FULL).next_power_of_two()).map(empty).collect();
        let slots = || old.iter().flat_map(|bucket| &bucket.slots);
        for entry in slots().filter_map(|slot| slot.get_shared(Acquire, epoch)) {
            place(&new, hash_of(&entry), entry);
        }
        self.0.swap((Some(Shared::new(new)), Tag::None), AcqRel);
        // The old buckets wait for this thread to free them, and would keep every value alive.
        slots().for_each(|slot| _ = slot.swap((None, Tag::None), AcqRel));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use rand::rngs::StdRng;
    use rand::{RngExt, SeedableRng};
    use std::collections::HashMap;
    use std::sync::atomic::AtomicBool;

    type Pair = (u32, u32);

    fn insert(buckets: &Buckets<Pair>, pair: Pair, len: usize, hash: fn(u32) -> u32) {
        let epoch = &Guard::new();
        buckets.reserve(len, |pair| hash(pair.0), epoch);
        buckets.insert(hash(pair.0), |old, new| old.0 == new.0, pair, epoch);
    }

    fn spread(key: u32) -> u32 {
        key.wrapping_mul(0x9e37_79b9).rotate_left(13)
    }

    #[test]
    fn it_agrees_with_a_map_however_bad_the_hash() {
        for hash in [spread, |key| key % 3, |_| u32::MAX] {
            let (buckets, mut model) = (Buckets::default(), HashMap::new());
            let mut rng = StdRng::seed_from_u64(5);
            for value in 0..10_000 {
                let (key, epoch) = (rng.random_range(0..600), &Guard::new());
                let is_wanted = |pair: &Pair| pair.0 == key;
                let found = buckets.find(hash(key), is_wanted, epoch);
                assert_eq!(found.map(|pair| &pair.1), model.get(&key));
                if rng.random_bool(0.7) {
                    model.insert(key, value);
                    insert(&buckets, (key, value), model.len(), hash);
                } else {
                    let removed = buckets.remove(hash(key), is_wanted, epoch);
                    assert_eq!(removed.map(|pair| pair.1), model.remove(&key));
                }
            }
            buckets
                .visit_all(|pair| assert_eq!(model.remove(&pair.0), Some(pair.1)), &Guard::new());
            assert!(model.is_empty());
        }
    }

    #[test]
    fn a_reader_finds_its_entry_though_the_table_grows_under_it() {
        let (buckets, has_grown) = (Buckets::default(), AtomicBool::new(false));
        (0..2).for_each(|key| insert(&buckets, (key, key), 2, |_| 0));
        // Called for the first entry, before the reader has loaded the second.
        let is_wanted = |pair: &Pair| {
            if !has_grown.swap(true, Relaxed) {
                buckets.reserve(100, |_| 0, &Guard::new());
            }
            pair.0 == 1
        };
        assert_eq!(buckets.find(0, is_wanted, &Guard::new()), Some(&(1, 1)));
    }
}
