//! The in-process tier of one cache. Hits read lock-free tables; every change takes one lock.

mod doubts;
mod fence;
mod filter;
mod queues;
mod sweep;
mod table;
mod tags;

pub(crate) use fence::Fence;
pub(crate) use table::{AnyTable, Table};

use super::{
    Address, Change, Claim, Content, Ending, Entry, Eviction, Lease, Payload, Purpose, Record,
    Snapshot, Stamp, Store, StoreFuture, Subject, Token, ready,
};
use crate::background::Task;
use crate::clock::{Clock, Timestamp};
use crate::config::Weigher;
use crate::key::{Encoded, Key};
use crate::value;
use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use queues::Queues;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use table::{Meta, Tables};
use tokio::sync::oneshot;

pub(crate) struct Memory {
    tables: Tables,
    /// [`Stamp::Entries`]. A clear moves it on, and the sweeper frees what that left dead.
    stamp: AtomicU32,
    clock: Clock,
    capacity: u64,
    weigher: Option<Weigher>,
    tags: OnceCell<Arc<Self>>,
    doubts: OnceCell<doubts::Doubts>,
    this: Weak<Self>,
    state: CachePadded<Mutex<State>>,
}

struct State {
    queues: Queues,
    /// Apart from the entries, so that capacity never drops a lease.
    leases: HashMap<Key, Held>,
    fences: HashMap<Key, fence::Fences>,
    filter: filter::Filter,
    last_token: u64,
    write_stamp: Option<Token>,
    /// No entry or lease is dead before this moment.
    next_death: Timestamp,
    sweeper: Option<Task>,
}

/// Dropping it tells its watchers that the lease was lost.
struct Held {
    lease: Lease,
    stamp: Token,
    format: u64,
    watchers: Vec<oneshot::Sender<Ending>>,
}

impl State {
    fn mint(&mut self) -> Token {
        self.last_token += 1;
        Token(self.last_token)
    }
}

impl Memory {
    pub(crate) fn new(capacity: u64, weigher: Option<Weigher>, clock: Clock) -> Arc<Self> {
        let max_weight = weigher.as_ref().map_or(capacity, |weigher| weigher.max_weight);
        let state = State {
            queues: Queues::new(max_weight),
            leases: HashMap::default(),
            fences: HashMap::default(),
            filter: filter::Filter::default(),
            last_token: 0,
            write_stamp: None,
            next_death: Timestamp::NEVER,
            sweeper: None,
        };
        Arc::new_cyclic(|this| Self {
            tables: Tables::default(),
            stamp: AtomicU32::new(0),
            clock,
            capacity,
            weigher,
            tags: OnceCell::new(),
            doubts: OnceCell::new(),
            this: this.clone(),
            state: CachePadded::new(Mutex::new(state)),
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
        let guard = table.guard();
        let (meta, value) = table.get(key.key, &guard)?;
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
        let state = self.state.lock();
        let running = state.leases.values().filter(|held| held.lease.purpose != Purpose::Pause);
        (state.queues.len(), running.count())
    }

    fn current_stamp(&self) -> Token {
        Token(self.stamp.load(SeqCst).into())
    }

    fn revision(&self, state: &State, key: &Key) -> Vec<u8> {
        let entry = self.tables.find(key, |meta| [meta.life.fresh_until.0, meta.place.id.into()]);
        // A pause that has run out may be swept at any moment, which changes nothing.
        let lease = state
            .leases
            .get(key)
            .map(|held| held.lease)
            .filter(|lease| lease.purpose != Purpose::Pause);
        let lease = lease.map(|lease| [lease.token.0, lease.until.0]);
        entry.into_iter().chain(lease).flatten().flat_map(u64::to_ne_bytes).collect()
    }

    fn snapshot(&self, key: &Key, tags: &[Key]) -> Snapshot {
        // The revision is older than the entry read below, so a claim built on both errs toward failing.
        let (revision, mut record) = {
            let state = self.state.lock();
            let record = state.leases.get(key).map(|held| Record {
                stamp: held.stamp,
                format: held.format,
                entry: None,
                lease: Some(held.lease),
            });
            (self.revision(&state, key), record)
        };
        for table in self.tables.iter() {
            table.visit(key, &mut |meta, answer| {
                let (stamp, format) = (Token(meta.stamp.into()), meta.format);
                let lease =
                    record.take().filter(|held| (held.stamp, held.format) == (stamp, format));
                let payload = Payload(Content::Object(table.value_type(), answer()));
                let entry = Some(Entry { life: meta.life, payload });
                record =
                    Some(Record { stamp, format, entry, lease: lease.and_then(|held| held.lease) });
                meta.place.touch();
            });
        }
        let tags = tags.iter().map(|tag| self.find_tag(tag)).collect();
        Snapshot { record, revision, stamp: Some(self.current_stamp()), tags }
    }

    fn grant(&self, key: &Key, claim: Claim) -> Option<Token> {
        let state = &mut *self.state.lock();
        if claim.stamp != self.current_stamp() || self.revision(state, key) != claim.revision {
            return None;
        }
        if claim.keep.is_none() {
            state.queues.remove(&self.tables, key);
        }
        let Claim { stamp, format, purpose, until, .. } = claim;
        let lease = Lease { token: state.mint(), purpose, until };
        state.leases.insert(key.clone(), Held { lease, stamp, format, watchers: Vec::new() });
        Some(lease.token)
    }

    /// [`Store::update`], for callers that cannot await.
    pub(crate) fn apply(&self, key: &Key, token: Token, change: Change) -> bool {
        let weight = match &change {
            Change::Fill(entry) | Change::Put(entry) => self.weigh(&entry.payload),
            _ => None,
        };
        let state = &mut *self.state.lock();
        if let Change::Put(_) = change {
            state.write_stamp = None;
            state.fences.remove(key);
            state.filter.hear(&Subject::Key(key.clone()));
        }
        let Some(held) = state.leases.get_mut(key).filter(|held| held.lease.token == token) else {
            return false;
        };
        if let Some(ending) = change.ending() {
            for watcher in held.watchers.drain(..) {
                let _ = watcher.send(ending);
            }
        }
        let format = held.format;
        match change {
            Change::Renew(until) => held.lease.until = until,
            Change::Pause(until) => {
                held.lease = Lease { token, purpose: Purpose::Pause, until };
                self.expect_death(state, until);
            }
            Change::Fail | Change::Abandon => drop(state.leases.remove(key)),
            Change::Discard => self.remove(state, key),
            Change::Fill(entry) | Change::Put(entry) => {
                state.leases.remove(key);
                self.insert(state, key, format, entry, weight);
            }
        }
        true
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

    fn insert(&self, state: &mut State, key: &Key, format: u64, entry: Entry, weight: Option<u32>) {
        let (Content::Object(value_type, answer), Some(weight)) = (entry.payload.0, weight) else {
            return state.queues.remove(&self.tables, key);
        };
        let replaced = self.tables.find(key, |meta| meta.place.clone());
        let place = state.queues.admit(key, weight, replaced);
        let (now, stamp) = (self.clock.now(), self.stamp.load(SeqCst));
        let others = self.tables.iter().filter(|table| table.value_type().id != value_type.id);
        others.for_each(|table| table.remove(key));
        let meta = Meta { life: entry.life, format, stamp, place };
        self.tables.get_or_add(value_type).insert(key.clone(), meta, answer);
        state.queues.trim(&self.tables, |meta| meta.is_dead(now, stamp));
        self.expect_death(state, entry.life.expires_at);
    }

    fn remove(&self, state: &mut State, key: &Key) {
        state.leases.remove(key);
        state.queues.remove(&self.tables, key);
    }

    /// [`Store::evict`], for callers that cannot await.
    pub(crate) fn evict_now(&self, subject: &Subject) {
        let state = &mut *self.state.lock();
        state.write_stamp = None;
        state.filter.hear(subject);
        if let Some(doubts) = self.doubts.get() {
            doubts.hear(subject, self.clock.now());
        }
        match subject {
            Subject::Key(key) => {
                state.fences.remove(key);
                self.remove(state, key);
            }
            Subject::Tag(tag) => self.tags().evict_now(&Subject::Key(tag.clone())),
            Subject::All => {
                self.stamp.fetch_add(1, SeqCst);
                state.leases.clear();
                state.fences.clear();
                state.next_death = Timestamp(0);
            }
        }
    }

    /// Tells the filter of a write, and removes nothing.
    pub(crate) fn announce(&self, subject: &Subject) {
        self.state.lock().filter.hear(subject);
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
        ready(self.grant(&address.key, claim))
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
                let mut state = self.state.lock();
                let token = state.mint();
                *state.write_stamp.get_or_insert(token)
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
        ready(self.state.lock().write_stamp.take())
    }

    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()> {
        evictions.iter().for_each(|eviction| self.evict_now(&eviction.subject));
        ready(())
    }

    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        let (watcher, ending) = oneshot::channel();
        if let Some(held) = self.state.lock().leases.get_mut(&address.key)
            && (held.lease.token, held.lease.purpose) == (token, Purpose::Load)
        {
            held.watchers.retain(|watcher| !watcher.is_closed());
            held.watchers.push(watcher);
        }
        Box::pin(async { Ok(ending.await.unwrap_or(Ending::Lost)) })
    }
}
