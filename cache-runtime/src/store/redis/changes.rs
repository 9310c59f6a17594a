//! Changes of records, as one call of `record.lua`.

use super::batch::{self, Batch, Batches};
use super::connection::Request;
use super::format::{self, Names};
use super::lane::Lane;
use super::script::{By, RECORD, nonce, token_in};
use super::server::Server;
use crate::store::{Address, Change, Claim, StoreError, Token};
use redis::{Arg, Cmd, RedisWrite, Value};
use tokio::time::Instant;

/// A larger value is stored by itself, so that no one script holds Redis up for long.
const LARGEST_BATCHED: usize = 16 << 10;

/// What is asked of one record.
#[derive(Clone, Copy)]
pub(super) enum Operation<'a> {
    Lease(&'a Claim),
    Update(Token, &'a Change),
    Watch(Token),
}

impl Operation<'_> {
    /// Only the steps of a plain miss are. A full Redis must not refuse a release along with them.
    pub(super) fn is_batched(self) -> bool {
        match self {
            Self::Lease(claim) => claim.keep.is_none(),
            Self::Update(_, Change::Fill(entry)) => {
                entry.payload.as_bytes().len() <= LARGEST_BATCHED
            }
            Self::Update(..) | Self::Watch(_) => false,
        }
    }
}

/// The two are lists of arguments, which the call joins.
pub(super) struct Changes {
    keys: Cmd,
    operations: Cmd,
    len: usize,
}

impl Changes {
    pub(super) fn add(&mut self, names: &Names, address: &Address, operation: Operation) -> usize {
        names.write_entry(&mut self.keys.writer_for_next_arg(), address);
        let list = &mut self.operations;
        match operation {
            Operation::Lease(claim) => list
                .arg(("lease", &claim.revision))
                .arg((format::identity(claim.stamp, claim.format), format::life(claim.keep)))
                .arg((format::purpose(claim.purpose), claim.until.0)),
            Operation::Watch(token) => list.arg(("watch", format::token(token))),
            Operation::Update(token, change) => {
                let token = format::token(token);
                match change {
                    Change::Renew(until) => list.arg(("renew", token, until.0)),
                    Change::Pause(until) => list.arg(("pause", token, until.0)),
                    Change::Fail | Change::Abandon => {
                        list.arg(("release", token, change.ending().map_or("", format::ending)))
                    }
                    Change::Discard => list.arg(("discard", token)),
                    Change::Fill(entry) | Change::Put(entry) => list
                        .arg(if matches!(change, Change::Put(_)) { "put" } else { "fill" })
                        .arg((token, format::life(Some(entry.life)), entry.payload.as_bytes())),
                }
            }
        };
        self.len += 1;
        self.len - 1
    }

    /// A last change that is a put is yet to get its notice.
    pub(super) fn call(&self, by: By, server: &Server) -> Cmd {
        let (mut call, names) = (RECORD.call(by), &server.names);
        let append = |call: &mut Cmd, list: &Cmd| {
            for argument in list.args_iter() {
                if let Arg::Simple(bytes) = argument {
                    call.write_arg(bytes);
                }
            }
        };
        append(call.arg(self.len), &self.keys);
        append(
            call.arg((server.now().0, &names.channel, names.prefix.len(), nonce())),
            &self.operations,
        );
        call
    }
}

impl Batch for Changes {
    type Place = usize;
    /// The lease's token, unless the record was no longer as expected.
    type Answer = Option<Token>;
    /// A lease that spent its deadline in a queue would be granted, and never given up.
    const MAX_PARTIAL: usize = tokio::sync::Semaphore::MAX_PERMITS;

    fn of(lane: &Lane) -> &Batches<Self> {
        &lane.changes
    }

    fn with_capacity(changes: usize) -> Self {
        let keys = Cmd::with_capacity(changes, 48 * changes);
        Self { keys, operations: Cmd::with_capacity(6 * changes, 128 * changes), len: 0 }
    }

    async fn send(self, lane: &Lane, deadline: Instant) -> Result<Vec<Value>, StoreError> {
        let build = |by| Request::One(self.call(by, &lane.server));
        batch::expect_values(lane.send_scripts(build, deadline).await?, self.len)
    }

    fn take(place: usize, tokens: &mut [Value]) -> Option<Token> {
        token_in(std::mem::take(&mut tokens[place]))
    }
}
