//! One call's reads of many keys of one cache: the single read's steps, a chunk at a time.

use super::lookup::{Lookup, Options};
use super::single::Read;
use crate::clock::Timestamp;
use crate::context::{Context, Mode};
use crate::key::{Encoded, Key};
use crate::stats::Event;
use crate::value::Answer;
use crate::{CHUNK, write};
use futures_util::future::{BoxFuture, join_all};

pub(super) struct Batch {
    /// Its reads are the ones that are left to the body.
    pub(super) lookup: Lookup,
    /// For each of those, its place in the caller's list.
    pub(super) places: Vec<usize>,
    pub(super) answered: Vec<(usize, Answer)>,
    /// One `lock_wait` serves all of its keys.
    wait_until: Option<Timestamp>,
}

/// A key, and its place in the caller's list.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Wanted {
    pub(super) key: Key,
    pub(super) place: usize,
    pub(super) kind: u64,
}

/// Reads in the order of their keys, and their places in the caller's list.
struct Chunk {
    reads: Vec<Read>,
    places: Vec<usize>,
}

impl Chunk {
    fn with_capacity(len: usize) -> Self {
        Self { reads: Vec::with_capacity(len), places: Vec::with_capacity(len) }
    }

    fn retain(&mut self, mut keeps: impl FnMut(&mut Read, usize) -> bool) {
        let mut places = std::mem::take(&mut self.places).into_iter();
        self.reads.retain_mut(|read| {
            let kept = places.next().filter(|place| keeps(read, *place));
            self.places.extend(kept);
            kept.is_some()
        });
    }

    /// Takes out the reads that `answer` answers.
    fn settle(&mut self, batch: &mut Batch, mut answer: impl FnMut(&mut Read) -> Option<Answer>) {
        self.retain(|read, place| {
            answer(read).map(|found| batch.answer(read, place, found)).is_none()
        });
    }
}

impl Batch {
    pub(super) fn new(context: Context) -> Self {
        Self {
            lookup: Lookup::new(Default::default(), context, Options::default(), None),
            places: Vec::new(),
            answered: Vec::new(),
            wait_until: None,
        }
    }

    /// Answers what the cache can. If a body is to follow, also leases the rest.
    pub(super) fn decide<'a>(
        &'a mut self,
        mut wanted: Vec<Wanted>,
        read_of: impl Fn(Encoded<'_>, &Context) -> Read + Send + 'a,
        will_load: bool,
    ) -> BoxFuture<'a, ()> {
        wanted.sort_unstable();
        // Of two elements with one key, the second goes to the body and is not stored.
        wanted.dedup_by(|one, other| one.key == other.key);
        Box::pin(async move {
            for wanted in wanted.chunks(CHUNK) {
                let context = &self.lookup.context;
                let mut chunk = Chunk::with_capacity(wanted.len());
                for &Wanted { ref key, place, kind } in wanted {
                    chunk.reads.push(read_of(Encoded { key: key.borrowed(), kind }, context));
                    chunk.places.push(place);
                }
                self.decide_chunk(chunk, will_load).await;
            }
        })
    }

    async fn decide_chunk(&mut self, mut chunk: Chunk, will_load: bool) {
        let context = &self.lookup.context;
        if let Some(transaction) = &context.transaction {
            chunk.retain(|read, _| {
                if will_load && context.mode == Mode::Reload {
                    transaction.evict_at_end(&read.access);
                }
                !transaction.covers(&read.access)
            });
        }
        let will_load = will_load && context.transaction.is_none();
        if will_load && context.mode == Mode::Reload {
            let holds = join_all(chunk.reads.iter().map(|read| write::seize(&read.access))).await;
            chunk.reads.iter_mut().zip(holds).for_each(|(read, hold)| read.hold = hold);
            return self.leave_to_body(chunk);
        }
        Read::look_many(&mut chunk.reads).await;
        chunk.settle(self, |read| {
            let hit =
                read.take_hit().or_else(|| will_load.then(|| read.take_stale_hit()).flatten());
            if hit.is_none() {
                read.access.slot.count(Event::Miss);
            }
            hit
        });
        if will_load {
            self.filter(&mut chunk).await;
            self.claim(chunk).await;
        }
    }

    async fn filter(&mut self, chunk: &mut Chunk) {
        let Some(first) = chunk.reads.first().filter(|read| read.asks_filter(&self.lookup.context))
        else {
            return;
        };
        let keys: Vec<_> = chunk.reads.iter().map(|read| &read.access.slot.address.key).collect();
        let mut maybe = first.access.slot.cache.might_contain(&keys).await.into_iter();
        chunk.settle(self, |read| {
            (maybe.next() == Some(false)).then(|| {
                read.access.slot.count(Event::Filtered);
                None
            })
        });
    }

    /// Leases the keys, or under `sync` awaits the loads that others have begun. It waits for a
    /// key only while it holds none that is higher, so overlapping batches cannot deadlock.
    async fn claim(&mut self, mut chunk: Chunk) {
        let Some(first) = chunk.reads.first() else { return };
        let (policy, clock) =
            (&first.access.binding.policy, first.access.slot.cache.clock().clone());
        let (syncs, lock_wait) = (policy.sync, policy.lock_wait);
        if first.seen.basis.stamps.is_none() {
            let stamps = first.access.stamps().await.ok();
            chunk.reads.iter_mut().for_each(|read| read.seen.basis.stamps = stamps);
        }
        while syncs
            && !chunk.reads.is_empty()
            && self.wait_until.is_none_or(|until| clock.now() < until)
        {
            let is_free = |read: &&mut Read| read.seen.rival().is_none();
            let won =
                join_all(chunk.reads.iter_mut().take_while(is_free).map(Read::take_lease)).await;
            let held = won.iter().take_while(|won| **won).count();
            let rest =
                Chunk { reads: chunk.reads.split_off(held), places: chunk.places.split_off(held) };
            self.leave_to_body(std::mem::replace(&mut chunk, rest));
            chunk.reads.iter_mut().for_each(Read::release);
            if chunk.reads.is_empty() {
                return;
            } else if held < won.len() {
                Read::look_many(&mut chunk.reads).await;
            }
            self.wait_until.get_or_insert(clock.now().after(lock_wait));
            self.await_first(&mut chunk).await;
        }
        let claims = chunk.reads.iter_mut().map(|read| read.claim(&self.lookup.context, false));
        let mut answers = join_all(claims).await.into_iter();
        chunk.settle(self, |_| answers.next().flatten());
        self.leave_to_body(chunk);
    }

    /// Settles the lowest key, and those whose loads have ended meanwhile.
    async fn await_first(&mut self, chunk: &mut Chunk) {
        let (mut first, place) = (chunk.reads.remove(0), chunk.places.remove(0));
        chunk.reads.iter_mut().for_each(Read::await_later);
        let answer = first.claim(&self.lookup.context, true).await;
        if first.waited_in_vain {
            self.wait_until = Some(Timestamp(0));
        }
        match answer {
            Some(answer) => self.answer(&first, place, answer),
            None => self.leave_to_body(Chunk { reads: vec![first], places: vec![place] }),
        }
        Read::look_many(&mut chunk.reads).await;
        chunk.settle(self, Read::take_awaited);
    }

    fn answer(&mut self, read: &Read, place: usize, answer: Answer) {
        if read.is_makeshift() {
            self.lookup.context.mark_makeshift();
        }
        self.answered.push((place, answer));
    }

    fn leave_to_body(&mut self, chunk: Chunk) {
        self.lookup.reads.extend(chunk.reads);
        self.places.extend(chunk.places);
    }

    /// Stores one answer for each read that was left to the body.
    pub(super) fn fill(&mut self, answers: Vec<Answer>) -> BoxFuture<'_, ()> {
        Box::pin(async move {
            let filling = self.lookup.filling();
            let mut answers = answers.into_iter();
            for reads in self.lookup.reads.chunks_mut(CHUNK) {
                let pairs = reads.iter_mut().zip(&mut answers);
                join_all(pairs.map(|(read, answer)| filling.apply(read, answer))).await;
            }
        })
    }

    /// Ends the leases after `Err`. True if `stale_if_error` answers all `missing` keys in its place.
    pub(super) fn fail(&mut self, missing: usize) -> bool {
        let reads = &mut self.lookup.reads;
        reads.iter_mut().for_each(Read::fail);
        let old: Option<Vec<_>> = reads.iter().map(Read::instead_of_error).collect();
        let Some(old) = old.filter(|old| old.len() == missing) else { return false };
        self.answered.extend(self.places.iter().copied().zip(old));
        true
    }
}
