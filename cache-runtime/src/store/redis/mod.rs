//! The Redis tier. Each record is one string that holds both the entry and its lease, so a hit is
//! a plain read, a script touches one key, and `DEL` is a complete eviction.

mod batch;
#[cfg(feature = "cluster")]
mod cluster;
mod connection;
mod endpoint;
mod error;
mod failover;
mod format;
mod lane;
mod monitor;
#[cfg(feature = "sentinel")]
mod sentinel;
mod server;
mod topology;
mod watchers;

pub(crate) use endpoint::{Endpoint, Tls};

use super::{
    Address, Change, Claim, Ending, Eviction, Listener, Snapshot, Stamp, Store, StoreError,
    StoreFuture, Token,
};
use crate::background::Task;
use crate::clock::{Clock, Timestamp};
use crate::error::BuildError;
use connection::Request;
use error::store_error;
use format::Names;
use lane::Lanes;
use once_cell::sync::{Lazy, OnceCell};
use redis::{Cmd, ErrorKind, RedisResult, ServerErrorKind, Value};
use server::Server;
use smol_str::SmolStr;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use topology::Topology;
use watchers::Watchers;

struct Script {
    source: &'static str,
    hash: Lazy<String>,
}

macro_rules! script {
    ($file:literal) => {{
        const SOURCE: &str = concat!(include_str!("mint.lua"), include_str!($file));
        Script {
            source: SOURCE,
            hash: Lazy::new(|| redis::Script::new(SOURCE).get_hash().to_owned()),
        }
    }};
}

static RECORD: Script = script!("record.lua");
static STAMP: Script = script!("stamp.lua");

pub(crate) struct RedisStore {
    inner: Arc<Inner>,
    monitor: OnceCell<Task>,
}

struct Inner {
    lanes: Lanes,
    names: Names,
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
            names: Names::new(prefix, topology.settings().redis_settings().db()),
            lanes: Lanes::new(Server::new(topology, deadline, clock)),
            watchers: Watchers::default(),
            origin: Token(rand::random()),
        };
        Ok(Self { inner: Arc::new(inner), monitor: OnceCell::new() })
    }

    async fn send(&self, request: Request) -> Result<Value, StoreError> {
        let sent = async {
            let lane = self.inner.lanes.current()?;
            lane.send(&request, lane.deadline()).await
        };
        sent.await.map_err(|error| store_error(&error))
    }

    /// Runs a script on `key`, after `first` if there is one, and gives the token that it returns.
    async fn run(
        &self,
        first: Option<Cmd>,
        script: &Script,
        key: &str,
        add_arguments: impl Fn(&mut Cmd),
    ) -> Result<Option<Token>, StoreError> {
        let request = |verb: &str, script: &str| {
            let mut command = redis::cmd(verb);
            add_arguments(command.arg(script).arg(1).arg(key));
            match first.clone() {
                None => Request::One(command),
                Some(first) => {
                    let mut pipeline = redis::pipe();
                    pipeline.add_command(first).add_command(command);
                    Request::Several(pipeline)
                }
            }
        };
        let sent = async {
            let lane = self.inner.lanes.current()?;
            let deadline = lane.deadline();
            match lane.send(&request("EVALSHA", &script.hash), deadline).await {
                Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                    lane.send(&request("EVAL", script.source), deadline).await
                }
                result => result,
            }
        };
        let answer: RedisResult<Value> = sent.await;
        answer.map(token_in).map_err(|error| store_error(&error))
    }

    /// Runs one operation of `record.lua`.
    async fn change_record(
        &self,
        first: Option<Cmd>,
        address: &Address,
        operation: &str,
        expected: &[u8],
        arguments: &[&[u8]],
    ) -> Result<Option<Token>, StoreError> {
        let names = &self.inner.names;
        let (key, subject) = (
            names.entry(&address.cache, &address.key),
            format::subject(&address.cache, &address.key),
        );
        self.run(first, &RECORD, &key, |command| {
            command
                .arg(operation)
                .arg(expected)
                .arg(self.now().0)
                .arg(&names.channel)
                .arg(&subject)
                .arg(arguments);
        })
        .await
    }

    /// The command that every write starts with.
    fn begin_write(&self, cache: &SmolStr) -> Cmd {
        self.inner.lanes.server.failovers.note_write(cache);
        Cmd::del(self.inner.names.stamp(cache, Stamp::Writes))
    }
}

fn token_in(answer: Value) -> Option<Token> {
    match answer {
        Value::BulkString(text) => format::parse_token(text),
        _ => None,
    }
}

fn nonce() -> String {
    format::token(Token(rand::random()))
}

impl Store for RedisStore {
    fn now(&self) -> Timestamp {
        self.inner.lanes.server.now()
    }

    fn read<'a>(&'a self, address: &'a Address) -> StoreFuture<'a, Snapshot> {
        match self.inner.lanes.current() {
            Ok(lane) => Box::pin(batch::read(lane, &self.inner.names, address)),
            Err(error) => Box::pin(std::future::ready(Err(store_error(&error)))),
        }
    }

    fn lease<'a>(&'a self, address: &'a Address, claim: Claim) -> StoreFuture<'a, Option<Token>> {
        Box::pin(async move {
            let (nonce, identity) = (nonce(), format::identity(claim.stamp, claim.format));
            let (life, until) = (format::life(claim.keep), claim.until.0.to_string());
            let arguments = [&nonce, &identity, &life, format::purpose(claim.purpose), &until]
                .map(str::as_bytes);
            self.change_record(None, address, "lease", &claim.revision, &arguments).await
        })
    }

    fn update<'a>(
        &'a self,
        address: &'a Address,
        token: Token,
        change: Change,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            let ending = change.ending().map_or("", format::ending).as_bytes();
            let (text, notice, mut first);
            first = None;
            let (operation, arguments) = match &change {
                Change::Renew(until) | Change::Pause(until) => {
                    text = until.0.to_string();
                    (if ending.is_empty() { "renew" } else { "pause" }, vec![text.as_bytes()])
                }
                Change::Fail | Change::Abandon => ("release", vec![ending]),
                Change::Discard => {
                    text = format::life(None);
                    ("store", vec![ending, text.as_bytes(), b""])
                }
                Change::Fill(entry) | Change::Put(entry) => {
                    text = format::life(Some(entry.life));
                    let mut arguments = vec![ending, text.as_bytes(), entry.payload.as_bytes()];
                    if let Change::Put(_) = change {
                        first = Some(self.begin_write(&address.cache));
                        notice = format::eviction_notice(
                            self.inner.origin,
                            &address.cache,
                            Some(&address.key),
                        );
                        arguments.push(notice.as_bytes());
                    }
                    ("store", arguments)
                }
            };
            let held = self
                .change_record(
                    first,
                    address,
                    operation,
                    format::token(token).as_bytes(),
                    &arguments,
                )
                .await?;
            Ok(held.is_some())
        })
    }

    fn stamp<'a>(&'a self, cache: &'a str, stamp: Stamp) -> StoreFuture<'a, Token> {
        Box::pin(async move {
            let key = self.inner.names.stamp(cache, stamp);
            let token = self.run(None, &STAMP, &key, |command| _ = command.arg(nonce())).await?;
            token.ok_or_else(|| StoreError::refused("Redis gave an unexpected answer"))
        })
    }

    fn take_write_stamp<'a>(&'a self, cache: &'a str) -> StoreFuture<'a, Option<Token>> {
        let take = Cmd::get_del(self.inner.names.stamp(cache, Stamp::Writes));
        Box::pin(async move { self.send(Request::One(take)).await.map(token_in) })
    }

    /// Uses only `DEL` and `PUBLISH`, which a Redis that is out of memory still accepts.
    fn evict<'a>(&'a self, evictions: &'a [Eviction]) -> StoreFuture<'a, ()> {
        let Inner { names, origin, .. } = &*self.inner;
        let mut pipeline = redis::pipe();
        for run in evictions.chunk_by(|one, next| one.cache == next.cache) {
            let cache = &run[0].cache;
            let keys = || run.iter().map(Eviction::key);
            let doomed = keys().map(|key| {
                key.map_or_else(
                    || names.stamp(cache, Stamp::Entries),
                    |key| names.entry(cache, key),
                )
            });
            let notices: Vec<_> =
                keys().map(|key| format::eviction_notice(*origin, cache, key)).collect();
            pipeline.add_command(self.begin_write(cache)).del(doomed.collect::<Vec<_>>());
            pipeline.publish(&names.channel, notices.join("\n"));
        }
        Box::pin(async move { self.send(Request::Several(pipeline)).await.map(drop) })
    }

    fn watch<'a>(&'a self, address: &'a Address, token: Token) -> StoreFuture<'a, Ending> {
        Box::pin(async move {
            let mut watch = self.inner.watchers.add(address, token);
            let held = self
                .change_record(None, address, "watch", format::token(token).as_bytes(), &[])
                .await?;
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
