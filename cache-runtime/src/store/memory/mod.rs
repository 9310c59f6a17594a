//! The in-process tier of one cache. Hits take no lock, and a change takes that of its key's shard.

mod buckets;
mod doubts;
mod fence;
mod filter;
mod leases;
mod queues;
mod shard;
mod sweep;
mod table;
mod tags;

pub(crate) use fence::Fence;
pub(crate) use table::{AnyTable, Table};

use super::{
    Address, Change, Claim, Content, Ending, Eviction, Payload, Purpose, Snapshot, Stamp, Store,
    StoreFuture, Subject, Token, ready,
};
use crate::background::Task;
use crate::clock::{Clock, Timestamp};
use crate::config::Weigher;
use crate::key::{Encoded, Key};
use crate::value;
use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use once_cell::sync::OnceCell;
use parking_lot::{Mutex, MutexGuard};
use sdd::Guard;
use shard::{LEAST_ENTRIES, MAX_SHARDS, Shard};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use table::{Stored, Tables};

/// Stands for no [`Stamp::Writes`]. No token is zero.
const UNSTAMPED: u64 = 0;

pub(crate) struct Memory {
    tables: Tables,
    hasher: RandomState,
    shards: Box<[CachePadded<Mutex<Shard>>]>,
    /// [`Stamp::Entries`]. A clear moves it on, and the sweeper frees what that left dead.
    stamp: AtomicU32,
    write_stamp: CachePadded<AtomicU64>,
    /// The capacity that no shard has needed yet. Even shares would fill some shards early.
    unclaimed: CachePadded<AtomicU64>,
    clock: Clock,
    capacity: u64,
    weigher: Option<Weigher>,
    tags: OnceCell<Arc<Self>>,
    doubts: OnceCell<doubts::Doubts>,
    filter: OnceCell<Mutex<filter::Filter>>,
    sweeper: OnceCell<Task>,
    this: Weak<Self>,
}

impl Memory {
    pub(crate) fn new(capacity: u64, weigher: Option<Weigher>, clock: Clock) -> Arc<Self> {
        let (max_weight, shards) = match &weigher {
            // One value may need all of the weight.
            Some(weigher) => (weigher.max_weight, 1),
            None => (capacity, (capacity / LEAST_ENTRIES).clamp(1, MAX_SHARDS as u64)),
        };
        Arc::new_cyclic(|this| Self {
            tables: Tables::default(),
            hasher: RandomState::default(),
            shards: (0..1 << shards.ilog2()).map(|_| CachePadded::default()).collect(),
            stamp: AtomicU32::new(0),
            write_stamp: CachePadded::new(UNSTAMPED.into()),
            unclaimed: CachePadded::new(max_weight.into()),
            clock,
            capacity,
            weigher,
            tags: OnceCell::new(),
            doubts: OnceCell::new(),
            filter: OnceCell::new(),
            sweeper: OnceCell::new(),
            this: this.clone(),
        })
    }

    /// The hit path: passes a fresh entry's value to `read`, with no lock and no allocation.
    #[inline(always)]
    pub(crate) fn fresh<T: 'static, R>(
        &self,
        key: Encoded<'_>,
        version: u32,
        read: impl FnOnce(Option<&T>) -> Option<R>,
    ) -> Option<R> {
        let table = self.tables.typed::<T>()?;
        let format = value::format(table.type_digest, key.kind, version);
        let (spot, epoch) = (self.spot(key.key), Guard::new());
        let Stored { meta, value } = table.get(spot, key.key, &epoch)?;
        // The clock comes last, so that reading it overlaps with fetching the entry.
        let current = meta.format == format && meta.stamp == self.stamp.load(SeqCst);
        if !current || meta.life.fresh_until <= self.clock.now() {
            return None;
        }
        meta.place.touch();
        read(value.as_ref())
    }

    /// How many entries and how many running loads there are.
    pub(crate) fn size(&self) -> (usize, usize) {
        self.shards.iter().map(|shard| shard.lock()).fold((0, 0), |(entries, loads), shard| {
            let running = shard.leases.values().filter(|held| held.lease.purpose != Purpose::Pause);
            (entries + shard.queues.len(), loads + running.count())
        })
    }

    pub(crate) fn current_stamp(&self) -> Token {
        Token(self.stamp.load(SeqCst).into())
    }

    fn shard_of(&self, key: &Key) -> MutexGuard<'_, Shard> {
        self.shards[self.spot(key.borrowed()).shard].lock()
    }

    fn mint(&self) -> Token {
        self.shards[0].lock().mint(0)
    }

    /// `None` for a value too heavy to hold.
    fn weigh(&self, payload: &Payload) -> Option<u32> {
        let Some(Weigher { max_weight, weigh }) = &self.weigher else {
            return Some(1);
        };
        let weighed = match &payload.0 {
            Content::Object(_, Some(value)) => weigh(&**value),
            _ => None,
        };
        let weight = weighed.unwrap_or(max_weight.div_ceil(self.capacity.max(1))).max(1);
        weight.try_into().ok().filter(|_| weight <= *max_weight)
    }

    /// What every write does before it changes a record.
    fn note_write(&self, subject: &Subject) {
        if self.write_stamp.load(SeqCst) != UNSTAMPED {
            self.write_stamp.store(UNSTAMPED, SeqCst);
        }
        self.announce(subject);
    }

    /// [`Store::evict`], for callers that cannot await.
    pub(crate) fn evict_now(&self, subject: &Subject) {
        self.note_write(subject);
        if let Some(doubts) = self.doubts.get() {
            doubts.hear(subject, self.clock.now());
        }
        match subject {
            Subject::Key(key) => {
                let epoch = &Guard::new();
                let mut locked = self.lock(key, epoch);
                locked.shard.fences.remove(key);
                locked.remove_record(key);
            }
            Subject::Tag(tag) => self.tags().evict_now(&Subject::Key(tag.clone())),
            Subject::All => {
                // All are locked, so that no lease of the old stamp stores under the new one.
                let mut shards: Vec<_> = self.shards.iter().map(|shard| shard.lock()).collect();
                self.stamp.fetch_add(1, SeqCst);
                for shard in &mut shards {
                    shard.leases.clear();
                    shard.fences.clear();
                    shard.next_death = Timestamp(0);
                }
            }
        }
    }
}

impl Store for Memory {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn read<'a>(&'a self, address: &'a Address, tags: &'a [Key]) -> StoreFuture<'a, Snapshot> {
        ready(self.snapshot(&address.key, tags))
    }

    fn lease<'a>(&'a self, address: &'a Address, claim: Claim) -> StoreFuture<'a, Option<Token>> {
        ready(self.grant(&address.key, &claim))
    }

    fn update<'a>(
        &'a self,
        address: &'a Address,
        token: Token,
        change: Change,
    ) -> StoreFuture<'a, bool> {
        ready(self.apply(&address.key, token, change))
    }

    fn stamp<'a>(&'a self, _: &'a str, stamp: Stamp) -> StoreFuture<'a, Token> {
        ready(match stamp {
            Stamp::Entries => self.current_stamp(),
            Stamp::Writes => {
                let new = self.mint().0;
                let older = self.write_stamp.compare_exchange(UNSTAMPED, new, SeqCst, SeqCst).err();
                Token(older.unwrap_or(new))
            }
        })
    }

    fn tag_stamp<'a>(
        &'a self,
        _: &'a str,
        tag: &'a Key,
        keep_until: Timestamp,
    ) -> StoreFuture<'a, Token> {
        ready(self.keep_tag(tag, keep_until))
    }

    fn take_write_stamp<'a>(&'a self, _: &'a str) -> StoreFuture<'a, Option<Token>> {
        let stamp = self.write_stamp.swap(UNSTAMPED, SeqCst);
        ready((stamp != UNSTAMPED).then_some(Token(stamp)))
    }

    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()> {
        evictions.iter().for_each(|eviction| self.evict_now(&eviction.subject));
        ready(())
    }

    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        let ending = self.ending(&address.key, token);
        Box::pin(async { Ok(ending.await) })
    }
}
