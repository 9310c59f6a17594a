//! The Redis tier. Each record is one string that holds both the entry and its lease, so a hit is
//! a plain read, a script touches one key, and `DEL` is a complete eviction.

mod batch;
mod events;
mod format;
mod lane;
mod server;

use super::{
    Address, Change, Claim, Ending, Eviction, Listener, Snapshot, Stamp, Store, StoreError,
    StoreFuture, Token,
};
use crate::background::Task;
use crate::clock::{Clock, Timestamp};
use crate::error::BuildError;
use events::Watchers;
use format::Names;
use lane::{Lanes, Request};
use once_cell::sync::{Lazy, OnceCell};
use redis::{Cmd, ErrorKind, RedisResult, ServerErrorKind, Value};
use server::{Server, store_error};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;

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
    subscription: OnceCell<Task>,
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
        url: &str,
        prefix: &str,
        deadline: Duration,
        clock: Clock,
    ) -> Result<Self, BuildError> {
        let server = Server::new(url, deadline, clock)?;
        let inner = Inner {
            names: Names::new(prefix, server.database()),
            lanes: Lanes::new(server),
            watchers: Watchers::default(),
            origin: Token(rand::random()),
        };
        Ok(Self { inner: Arc::new(inner), subscription: OnceCell::new() })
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

    fn delete_write_stamp(&self, cache: &str) -> Cmd {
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
                        first = Some(self.delete_write_stamp(&address.cache));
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
        for Eviction { cache, key } in evictions {
            let doomed = key
                .as_ref()
                .map_or_else(|| names.stamp(cache, Stamp::Entries), |key| names.entry(cache, key));
            pipeline.add_command(self.delete_write_stamp(cache)).del(doomed);
            pipeline.publish(&names.channel, format::eviction_notice(*origin, cache, key.as_ref()));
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
        self.subscription
            .get_or_init(|| Task::spawn(events::listen(self.inner.clone(), listener, report)));
        Box::pin(async { started.await.unwrap_or(Ok(())) })
    }
}
