//! The Redis tier. Each record is one string that holds both the entry and its lease, so a hit is
//! a plain read, a change touches one key, and `DEL` is a complete eviction.

mod batch;
mod changes;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod endpoint;
mod error;
mod failover;
mod format;
mod lane;
mod monitor;
mod reads;
mod script;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server;
mod services;
mod topology;
mod watchers;

pub(crate) use endpoint::{Endpoint, Tls};

use super::{
    Address, Change, Claim, Ending, Eviction, Key, Listener, Snapshot, Stamp, Store, StoreError,
    StoreFuture, Subject, Token,
};
use crate::background::Task;
use crate::bloom::Probe;
use crate::clock::{Clock, Timestamp};
use crate::error::BuildError;
use batch::Batch;
use changes::{Changes, Operation};
use connection::Request;
use error::store_error;
use format::Names;
use futures_util::future::try_join;
use lane::{LaneRef, Lanes};
use once_cell::sync::OnceCell;
use redis::Cmd;
use script::{ANNOUNCE, By, STAMP, expect_token, nonce, token_in};
use server::Server;
use smol_str::SmolStr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use topology::Topology;
use watchers::Watchers;

pub(crate) struct RedisStore {
    inner: Arc<Inner>,
    monitor: OnceCell<Task>,
}

struct Inner {
    lanes: Lanes,
    watchers: Watchers,
    /// Marks this store's own notices.
    origin: Token,
}

impl RedisStore {
    pub(crate) fn new(
        endpoint: Endpoint,
        tls: Tls,
        prefix: &str,
        deadline: Duration,
        clock: Clock,
    ) -> Result<Self, BuildError> {
        let topology = Topology::new(endpoint, &tls, deadline)?;
        let inner = Inner {
            lanes: Lanes::new(Server::new(topology, prefix, deadline, clock)),
            watchers: Watchers::default(),
            origin: Token(rand::random()),
        };
        Ok(Self { inner: Arc::new(inner), monitor: OnceCell::new() })
    }

    fn names(&self) -> &Names {
        &self.inner.lanes.server.names
    }

    fn lane(&self) -> Result<LaneRef, StoreError> {
        self.inner.lanes.current().map_err(|error| store_error(&error))
    }

    /// Gives the lease's token, unless the record was no longer as expected.
    async fn change(
        &self,
        address: &Address,
        operation: Operation<'_>,
    ) -> Result<Option<Token>, StoreError> {
        let lane = self.lane()?;
        let add = |changes: &mut Changes, names: &Names| changes.add(names, address, operation);
        // A cluster runs a script on the keys of one slot only.
        if operation.is_batched() && !lane.server.topology.is_cluster() {
            batch::submit(lane, add).await
        } else {
            Box::pin(batch::send_alone(&lane, add)).await
        }
    }

    /// Adds keys to the cache's Bloom filter, or disarms it for a write that names none.
    fn announce<'a>(
        &self,
        by: By,
        cache: &str,
        subjects: impl IntoIterator<Item = &'a Subject>,
    ) -> Cmd {
        let probe = |subject: &Subject| match subject {
            Subject::Key(key) => Some(Probe::of(key.borrowed()).0),
            Subject::Tag(_) | Subject::All => None,
        };
        let filter = self.names().filter(cache);
        match subjects.into_iter().map(probe).collect::<Option<Vec<_>>>() {
            Some(probes) => ANNOUNCE.on(&filter, by).arg(probes.as_flattened()).take(),
            None => Cmd::del(filter),
        }
    }

    /// The command that comes before every change of a record or a stamp.
    fn begin_write(&self, cache: &SmolStr) -> Cmd {
        self.inner.lanes.server.failovers.note_write(cache);
        Cmd::del(self.names().stamp(cache, Stamp::Writes))
    }

    /// Uses nothing that a Redis which is out of memory would refuse.
    fn evictions(&self, by: By, evictions: &[Eviction]) -> Request {
        let (names, origin) = (self.names(), self.inner.origin);
        let mut pipeline = redis::pipe();
        for run in evictions.chunk_by(|one, next| one.cache == next.cache) {
            let cache = &run[0].cache;
            pipeline.add_command(self.announce(by, cache, run.iter().map(Eviction::subject)));
            pipeline.add_command(self.begin_write(cache));
            let (doomed, notices): (Vec<_>, Vec<_>) = run
                .iter()
                .filter(|eviction| !eviction.is_announcement)
                .map(|eviction| {
                    (names.of(cache, &eviction.subject), format::eviction_notice(origin, eviction))
                })
                .unzip();
            if !doomed.is_empty() {
                pipeline.del(doomed).publish(&names.channel, notices.join("\n"));
            }
        }
        Request::Several(pipeline)
    }

    async fn put(
        &self,
        address: &Address,
        operation: Operation<'_>,
    ) -> Result<Option<Token>, StoreError> {
        let eviction = Eviction::new(&address.cache, Subject::Key(address.key.clone()));
        let notice = format::eviction_notice(self.inner.origin, &eviction);
        let mut changes = Changes::with_capacity(1);
        let place = changes.add(self.names(), address, operation);
        let build = |by| {
            let mut pipeline = redis::pipe();
            pipeline.add_command(self.begin_write(&address.cache));
            pipeline.add_command(changes.call(by, &self.inner.lanes.server).arg(&notice).take());
            Request::Several(pipeline)
        };
        // Apart, since a store that is sent again for the other script's sake would look refused.
        let announce = |by| Request::One(self.announce(by, &address.cache, [&eviction.subject]));
        let (_, stored) = try_join(self.send(announce), self.send(build)).await?;
        Ok(Changes::take(place, &mut batch::expect_values(stored, 1)?))
    }
}

impl Store for RedisStore {
    fn now(&self) -> Timestamp {
        self.inner.lanes.server.now()
    }

    fn read<'a>(&'a self, address: &'a Address, tags: &'a [Key]) -> StoreFuture<'a, Snapshot> {
        match self.lane() {
            Ok(lane) => Box::pin(reads::read(lane, address, tags)),
            Err(error) => Box::pin(std::future::ready(Err(error))),
        }
    }

    fn read_many<'a>(
        &'a self,
        addresses: &'a [&'a Address],
        tags: &'a [Key],
    ) -> StoreFuture<'a, Vec<Snapshot>> {
        Box::pin(async move { reads::read_many(&*self.lane()?, addresses, tags).await })
    }

    fn lease<'a>(&'a self, address: &'a Address, claim: Claim) -> StoreFuture<'a, Option<Token>> {
        Box::pin(async move { self.change(address, Operation::Lease(&claim)).await })
    }

    fn update<'a>(
        &'a self,
        address: &'a Address,
        token: Token,
        change: Change,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let operation = Operation::Update(token, &change);
            let held = match change {
                Change::Put(_) => Box::pin(self.put(address, operation)).await?,
                _ => self.change(address, operation).await?,
            };
            Ok(held.is_some())
        })
    }

    fn stamp<'a>(&'a self, cache: &'a str, stamp: Stamp) -> StoreFuture<'a, Token> {
        Box::pin(async move {
            let key = self.names().stamp(cache, stamp);
            expect_token(self.run(&STAMP, &key, (nonce(), "never")).await?)
        })
    }

    fn tag_stamp<'a>(
        &'a self,
        cache: &'a str,
        tag: &'a Key,
        keep_until: Timestamp,
    ) -> StoreFuture<'a, Token> {
        Box::pin(async move {
            // A second over, since the entry's own expiry is set a moment later.
            let life = match keep_until {
                Timestamp::NEVER => "never".into(),
                moment => (moment.since(self.now()).as_millis() + 1000).to_string(),
            };
            expect_token(self.run(&STAMP, &self.names().tag(cache, tag), (nonce(), life)).await?)
        })
    }

    fn take_write_stamp<'a>(&'a self, cache: &'a str) -> StoreFuture<'a, Option<Token>> {
        let take = move |_| Request::One(Cmd::get_del(self.names().stamp(cache, Stamp::Writes)));
        Box::pin(async move { self.send(take).await.map(token_in) })
    }

    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()> {
        Box::pin(async move { self.send(|by| self.evictions(by, evictions)).await.map(drop) })
    }

    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        Box::pin(async move {
            let mut watch = self.inner.watchers.add(address, token);
            let held = self.change(address, Operation::Watch(token)).await?;
            let ending = if held.is_some() {
                (&mut watch.ending).await.ok()
            } else {
                watch.ending.try_recv().ok()
            };
            Ok(ending.unwrap_or(Ending::Lost))
        })
    }

    fn subscribe(&self, listener: Listener) -> StoreFuture<'_, ()> {
        let (report, started) = oneshot::channel();
        let _ = self.inner.lanes.server.listener.set(listener.clone());
        self.monitor
            .get_or_init(|| Task::spawn(monitor::run(self.inner.clone(), listener, report)));
        Box::pin(async { started.await.unwrap_or(Ok(())) })
    }
}
