//! A stand-in for Redis, for testing expiry and outages in milliseconds.
//!
//! ```
//! use cache_runtime::testing::TestStore;
//! use std::time::Duration;
//!
//! # #[tokio::main] async fn main() -> Result<(), cache_runtime::BuildError> {
//! let store = TestStore::new();
//! let prices = store.builder().build().await?.cache::<u32>("prices");
//! prices.put("tea", 3).await;
//!
//! store.fail();
//! assert_eq!(prices.get_or_load("tea", async { 4 }).await, 4);
//! store.heal();
//! store.clock().advance(Duration::from_mins(31));
//! assert_eq!(prices.get("tea").await, None);
//! # Ok(()) }
//! ```
//!
//! Its source is also an example of a complete [`Store`].

use crate::store::{
    Address, Change, Claim, Ending, Eviction, Key, Lease, Listener, Purpose, Record, Snapshot,
    Stamp, Store, StoreError, StoreFuture, Subject, Timestamp, Token,
};
use crate::{CacheManager, CacheManagerBuilder, ManualClock};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::{oneshot, watch};

/// A shared store in memory, on a manual clock, that fails or stalls on demand. Clones are the same store.
#[derive(Clone, Default)]
pub struct TestStore {
    state: Arc<Mutex<State>>,
    condition: watch::Sender<Condition>,
    clock: ManualClock,
    /// Tells one manager's evictions from another's.
    client: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Condition {
    #[default]
    Working,
    Failing,
    Stalled,
}

#[derive(Default)]
struct State {
    calls: usize,
    evictions: Vec<Eviction>,
    last_token: u64,
    records: HashMap<Address, (u64, Record)>,
    stamps: HashMap<(String, Stamp), Token>,
    tags: HashMap<(String, Key), Token>,
    watchers: HashMap<Token, Vec<oneshot::Sender<Ending>>>,
    listeners: Vec<(u64, Listener)>,
}

impl State {
    fn next(&mut self) -> u64 {
        self.last_token += 1;
        self.last_token
    }

    fn revision(&self, address: &Address) -> Vec<u8> {
        self.records
            .get(address)
            .map_or(Vec::new(), |(revision, _)| revision.to_be_bytes().to_vec())
    }

    fn take(&mut self, address: &Address, ending: Ending) -> Option<Record> {
        let (_, record) = self.records.remove(address)?;
        let watchers = record.lease.and_then(|lease| self.watchers.remove(&lease.token));
        watchers.into_iter().flatten().for_each(|watcher| _ = watcher.send(ending));
        Some(record)
    }

    fn save(&mut self, address: &Address, record: Record) {
        let revision = self.next();
        self.records.insert(address.clone(), (revision, record));
    }

    fn lease_with(&mut self, address: &Address, token: Token) -> Option<&mut Lease> {
        self.records.get_mut(address)?.1.lease.as_mut().filter(|lease| lease.token == token)
    }

    fn report(&self, sender: u64, eviction: &Eviction) {
        let others = self.listeners.iter().filter(|(client, _)| *client != sender);
        others.for_each(|(_, listener)| listener.evicted(eviction));
    }
}

impl TestStore {
    /// An empty store that works.
    pub fn new() -> Self {
        Self::default()
    }

    /// A builder for one more manager on this store, as if in a process of its own. It has the
    /// store's clock, seeded jitter, and a deadline of 5 ms.
    pub fn builder(&self) -> CacheManagerBuilder {
        let client = Self { client: self.state.lock().next(), ..self.clone() };
        CacheManager::builder()
            .store(client)
            .clock(self.clock.clone())
            .jitter_seed(0)
            .deadline(Duration::from_millis(5))
    }

    /// The clock of the store and its managers.
    pub fn clock(&self) -> &ManualClock {
        &self.clock
    }

    /// Makes every operation fail at once, as on a dead Redis.
    pub fn fail(&self) {
        self.enter(Condition::Failing);
    }

    /// Makes every operation wait, as on a frozen Redis.
    pub fn stall(&self) {
        self.enter(Condition::Stalled);
    }

    /// Makes it work again, with what it held. To await the evictions that it missed, call
    /// [`CacheManager::shutdown`].
    pub fn heal(&self) {
        self.enter(Condition::Working);
    }

    fn enter(&self, condition: Condition) {
        if self.condition.send_replace(condition) == condition {
            return;
        }
        for (_, listener) in &self.state.lock().listeners {
            if condition == Condition::Working {
                listener.resumed();
                listener.reachable();
            } else {
                listener.interrupted();
            }
        }
    }

    /// How many operations it has been asked for.
    pub fn calls(&self) -> usize {
        self.state.lock().calls
    }

    /// The evictions that it has applied, in order.
    pub fn evictions(&self) -> Vec<Eviction> {
        self.state.lock().evictions.clone()
    }

    /// Whether a caller is waiting for another manager's load.
    pub fn has_waiters(&self) -> bool {
        !self.state.lock().watchers.is_empty()
    }

    fn answer<'a, T>(
        &'a self,
        step: impl FnOnce(&mut State) -> T + Send + 'a,
    ) -> StoreFuture<'a, T> {
        self.state.lock().calls += 1;
        Box::pin(async move {
            let mut condition = self.condition.subscribe();
            while *condition.borrow_and_update() == Condition::Stalled {
                let _ = condition.changed().await;
            }
            if *condition.borrow() == Condition::Failing {
                return Err(StoreError::unreachable("the test store is failing"));
            }
            Ok(step(&mut self.state.lock()))
        })
    }
}

impl fmt::Debug for TestStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TestStore").finish_non_exhaustive()
    }
}

impl Store for TestStore {
    fn now(&self) -> Timestamp {
        self.clock.now()
    }

    fn read<'a>(&'a self, address: &'a Address, tags: &'a [Key]) -> StoreFuture<'a, Snapshot> {
        self.answer(move |state| Snapshot {
            record: state.records.get(address).map(|(_, record)| record.clone()),
            revision: state.revision(address),
            stamp: state.stamps.get(&(address.cache().into(), Stamp::Entries)).copied(),
            tags: tags
                .iter()
                .map(|tag| state.tags.get(&(address.cache().into(), tag.clone())).copied())
                .collect(),
        })
    }

    fn tag_stamp<'a>(
        &'a self,
        cache: &'a str,
        tag: &'a Key,
        _: Timestamp,
    ) -> StoreFuture<'a, Token> {
        self.answer(move |state| {
            let token = Token(state.next());
            *state.tags.entry((cache.into(), tag.clone())).or_insert(token)
        })
    }

    fn lease<'a>(&'a self, address: &'a Address, claim: Claim) -> StoreFuture<'a, Option<Token>> {
        self.answer(move |state| {
            (state.revision(address) == claim.revision).then(|| {
                let entry = state
                    .take(address, Ending::Lost)
                    .and_then(|record| record.entry)
                    .filter(|_| claim.keep.is_some());
                let lease = Lease {
                    token: Token(state.next()),
                    purpose: claim.purpose,
                    until: claim.until,
                };
                state.save(
                    address,
                    Record { stamp: claim.stamp, format: claim.format, entry, lease: Some(lease) },
                );
                lease.token
            })
        })
    }

    fn update<'a>(
        &'a self,
        address: &'a Address,
        token: Token,
        change: Change,
    ) -> StoreFuture<'a, bool> {
        self.answer(move |state| {
            if let Change::Put(_) = change {
                state.stamps.remove(&(address.cache().into(), Stamp::Writes));
                state.report(
                    self.client,
                    &Eviction::new(address.cache(), Subject::Key(address.key().clone())),
                );
            }
            let Some(lease) = state.lease_with(address, token) else { return false };
            if let Change::Renew(until) = change {
                lease.until = until;
                return true;
            }
            let Some(mut record) = change.ending().and_then(|ending| state.take(address, ending))
            else {
                return false;
            };
            record.lease = None;
            match change {
                Change::Fill(entry) | Change::Put(entry) => record.entry = Some(entry),
                Change::Discard => record.entry = None,
                Change::Pause(until) => {
                    record.lease = Some(Lease { token, purpose: Purpose::Pause, until })
                }
                Change::Renew(_) | Change::Fail | Change::Abandon => {}
            }
            state.save(address, record);
            true
        })
    }

    fn stamp<'a>(&'a self, cache: &'a str, stamp: Stamp) -> StoreFuture<'a, Token> {
        self.answer(move |state| {
            let token = Token(state.next());
            *state.stamps.entry((cache.into(), stamp)).or_insert(token)
        })
    }

    fn take_write_stamp<'a>(&'a self, cache: &'a str) -> StoreFuture<'a, Option<Token>> {
        self.answer(move |state| state.stamps.remove(&(cache.into(), Stamp::Writes)))
    }

    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()> {
        self.answer(move |state| {
            state.evictions.extend_from_slice(evictions);
            for eviction in evictions {
                state.stamps.remove(&(eviction.cache().into(), Stamp::Writes));
                let cache = eviction.cache().to_owned();
                match eviction.subject() {
                    Subject::Key(_) => {
                        drop(eviction.address().map(|own| state.take(&own, Ending::Lost)))
                    }
                    Subject::Tag(tag) => drop(state.tags.remove(&(cache, tag.clone()))),
                    Subject::All => drop(state.stamps.remove(&(cache, Stamp::Entries))),
                }
                state.report(self.client, eviction);
            }
        })
    }

    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        let (watcher, ending) = oneshot::channel();
        let mut state = self.state.lock();
        if state.lease_with(address, token).is_some() {
            state.watchers.entry(token).or_default().push(watcher);
        }
        Box::pin(async { Ok(ending.await.unwrap_or(Ending::Lost)) })
    }

    fn subscribe(&self, listener: Listener) -> StoreFuture<'_, ()> {
        listener.resumed();
        self.state.lock().listeners.push((self.client, listener));
        self.answer(|_| ())
    }
}
