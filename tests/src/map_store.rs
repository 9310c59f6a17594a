//! A store written against the public trait alone, as a user's would be.

use cache_runtime::store::{
    Address, Change, Claim, Ending, Eviction, Key, Lease, Listener, Purpose, Record, Snapshot,
    Stamp, Store, StoreError, StoreFuture, Subject, Timestamp, Token,
};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use tokio::sync::oneshot;

/// Clones share their records. Each is one process's client.
#[derive(Default)]
pub struct MapStore {
    state: Arc<Mutex<State>>,
    client: usize,
}

#[derive(Default)]
struct State {
    now: u64,
    is_down: bool,
    calls: usize,
    evictions: Vec<Eviction>,
    last_token: u64,
    records: HashMap<Address, (u64, Record)>,
    stamps: HashMap<(String, Stamp), Token>,
    tags: HashMap<(String, Key), Token>,
    watchers: HashMap<Token, Vec<oneshot::Sender<Ending>>>,
    listeners: Vec<(usize, Listener)>,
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

    fn report(&self, sender: usize, eviction: &Eviction) {
        let others = self.listeners.iter().filter(|(client, _)| *client != sender);
        others.for_each(|(_, listener)| listener.evicted(eviction));
    }
}

impl MapStore {
    pub fn client(&self) -> Self {
        let client = self.state.lock().unwrap().next() as usize;
        Self { state: self.state.clone(), client }
    }

    pub fn advance(&self, millis: u64) {
        self.state.lock().unwrap().now += millis;
    }

    pub fn set_down(&self, is_down: bool) {
        self.state.lock().unwrap().is_down = is_down;
    }

    pub fn calls(&self) -> usize {
        self.state.lock().unwrap().calls
    }

    /// Those that it has applied, in order.
    pub fn evictions(&self) -> Vec<Eviction> {
        self.state.lock().unwrap().evictions.clone()
    }

    pub fn is_watched(&self) -> bool {
        !self.state.lock().unwrap().watchers.is_empty()
    }

    fn answer<T: Send + 'static>(&self, step: impl FnOnce(&mut State) -> T) -> StoreFuture<'_, T> {
        let state = &mut *self.state.lock().unwrap();
        state.calls += 1;
        let answer =
            if state.is_down { Err(StoreError::unreachable("down")) } else { Ok(step(state)) };
        Box::pin(std::future::ready(answer))
    }
}

impl Store for MapStore {
    fn now(&self) -> Timestamp {
        Timestamp(self.state.lock().unwrap().now)
    }

    fn read<'a>(&'a self, address: &'a Address, tags: &'a [Key]) -> StoreFuture<'a, Snapshot> {
        self.answer(|state| Snapshot {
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
        self.answer(|state| {
            let token = Token(state.next());
            *state.tags.entry((cache.into(), tag.clone())).or_insert(token)
        })
    }

    fn lease<'a>(&'a self, address: &'a Address, claim: Claim) -> StoreFuture<'a, Option<Token>> {
        self.answer(|state| {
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
        self.answer(|state| {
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
            let mut record = state.take(address, change.ending().unwrap()).unwrap();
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
        self.answer(|state| {
            let token = Token(state.next());
            *state.stamps.entry((cache.into(), stamp)).or_insert(token)
        })
    }

    fn take_write_stamp<'a>(&'a self, cache: &'a str) -> StoreFuture<'a, Option<Token>> {
        self.answer(|state| state.stamps.remove(&(cache.into(), Stamp::Writes)))
    }

    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()> {
        self.answer(|state| {
            state.evictions.extend_from_slice(evictions);
            for eviction in evictions {
                state.stamps.remove(&(eviction.cache().into(), Stamp::Writes));
                let cache = eviction.cache().to_owned();
                match eviction.subject() {
                    Subject::Key(_) => drop(state.take(&eviction.address().unwrap(), Ending::Lost)),
                    Subject::Tag(tag) => drop(state.tags.remove(&(cache, tag.clone()))),
                    Subject::All => drop(state.stamps.remove(&(cache, Stamp::Entries))),
                }
                state.report(self.client, eviction);
            }
        })
    }

    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        let (watcher, ending) = oneshot::channel();
        let mut state = self.state.lock().unwrap();
        if state.lease_with(address, token).is_some() {
            state.watchers.entry(token).or_default().push(watcher);
        }
        Box::pin(async { Ok(ending.await.unwrap_or(Ending::Lost)) })
    }

    fn subscribe(&self, listener: Listener) -> StoreFuture<'_, ()> {
        listener.resumed();
        self.answer(|state| state.listeners.push((self.client, listener)))
    }
}
