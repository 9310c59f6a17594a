//! Our Lua scripts, and the sending of requests that may hold them.

use super::RedisStore;
use super::connection::Request;
use super::error::store_error;
use super::format;
use super::lane::Lane;
use crate::store::{StoreError, Token};
use once_cell::sync::Lazy;
use redis::{Cmd, ErrorKind, ServerErrorKind, Value};
use tokio::time::Instant;

pub(super) struct Script {
    source: &'static str,
    hash: Lazy<String>,
}

/// Joins the files, of which all but the last are preludes.
macro_rules! script {
    ($($file:literal),*) => {{
        const SOURCE: &str = concat!($(include_str!(concat!("scripts/", $file, ".lua"))),*);
        Script { source: SOURCE, hash: Lazy::new(|| redis::Script::new(SOURCE).get_hash().to_owned()) }
    }};
}

pub(super) static RECORD: Script = script!("mint", "stored", "record");
pub(super) static STAMP: Script = script!("mint", "stored", "stamp");
pub(super) static RATE: Script = script!("stored", "rate");
/// It only sets bits that are there already, so a full Redis may run it.
pub(super) static ANNOUNCE: Script = script!("allow_oom", "filter", "announce");
pub(super) static CHECK: Script = script!("filter", "check");
pub(super) static REBUILD: Script = script!("mint", "filter", "rebuild");

/// How a request names its scripts.
#[derive(Clone, Copy)]
pub(super) enum By {
    Hash,
    Source,
}

impl Script {
    /// The call, which is yet to get its keys and arguments.
    pub(super) fn call(&self, by: By) -> Cmd {
        let (verb, script) = match by {
            By::Hash => ("EVALSHA", self.hash.as_str()),
            By::Source => ("EVAL", self.source),
        };
        redis::cmd(verb).arg(script).take()
    }

    /// The call on `key`, which is yet to get its arguments.
    pub(super) fn on(&self, key: &str, by: By) -> Cmd {
        self.call(by).arg(1).arg(key).take()
    }
}

impl Lane {
    /// Sends what `build` makes, and all of it again with sources if Redis lacks a script.
    pub(super) async fn send_scripts(
        &self,
        build: impl Fn(By) -> Request,
        deadline: Instant,
    ) -> Result<Value, StoreError> {
        let answer = match self.send(&build(By::Hash), deadline).await {
            Err(error) if error.kind() == ErrorKind::Server(ServerErrorKind::NoScript) => {
                Box::pin(self.send(&build(By::Source), deadline)).await
            }
            answer => answer,
        };
        answer.map_err(|error| store_error(&error))
    }
}

impl RedisStore {
    pub(super) async fn send(&self, build: impl Fn(By) -> Request) -> Result<Value, StoreError> {
        let lane = self.lane()?;
        lane.send_scripts(build, lane.deadline()).await
    }

    pub(super) async fn run(
        &self,
        script: &Script,
        key: &str,
        arguments: impl redis::ToRedisArgs + Sync,
    ) -> Result<Value, StoreError> {
        self.send(move |by| Request::One(script.on(key, by).arg(&arguments).take())).await
    }
}

pub(super) fn token_in(answer: Value) -> Option<Token> {
    match answer {
        Value::BulkString(text) => format::parse_token(text),
        _ => None,
    }
}

pub(super) fn expect_token(answer: Value) -> Result<Token, StoreError> {
    token_in(answer).ok_or_else(unexpected)
}

pub(super) fn unexpected() -> StoreError {
    StoreError::refused("Redis gave an unexpected answer")
}

pub(super) fn nonce() -> String {
    format::token(Token(rand::random()))
}
