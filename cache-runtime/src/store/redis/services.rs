//! Bloom filters, rate limits, `copies` and `purge` on Redis.

use super::connection::{Connection, Request};
use super::error::{store_error, within};
use super::script::{CHECK, RATE, REBUILD, expect_token, nonce, token_in, unexpected};
use super::{RedisStore, format};
use crate::bloom::{Answers, Filters, Finish, Probe, Size};
use crate::clock::Timestamp;
use crate::limit::Rate;
use crate::store::{Address, Entry, Key, Record, Services, Store, StoreFuture, Token};
use redis::{Cmd, ConnectionInfo, RedisResult, Value, from_redis_value};
use std::time::Duration;
use tokio::time::Instant;

impl Filters for RedisStore {
    fn check<'a>(
        &'a self,
        cache: &'a str,
        probes: &'a [Probe],
    ) -> StoreFuture<'a, Option<Answers>> {
        Box::pin(async move {
            let hashes: Vec<_> = probes.iter().flat_map(|probe| probe.0).collect();
            let answer =
                self.run(&CHECK, &self.names().filter(cache), (self.now().0, hashes)).await?;
            Ok(match answer {
                Value::BulkString(digits) if digits.len() == probes.len() + 1 => Some(Answers {
                    is_overfull: digits[0] == b'1',
                    maybe: digits[1..].iter().map(|digit| *digit != b'0').collect(),
                }),
                _ => None,
            })
        })
    }

    fn begin<'a>(&'a self, cache: &'a str, size: Size) -> StoreFuture<'a, Token> {
        let arguments = ("begin", nonce(), size.bytes, size.hashes);
        Box::pin(async move {
            expect_token(self.run(&REBUILD, &self.names().filter(cache), arguments).await?)
        })
    }

    fn merge<'a>(
        &'a self,
        cache: &'a str,
        token: Token,
        offset: usize,
        bytes: &'a [u8],
    ) -> StoreFuture<'a, bool> {
        self.rebuild_step(cache, ("merge", format::token(token), offset, bytes))
    }

    fn finish<'a>(&'a self, cache: &'a str, token: Token, finish: Finish) -> StoreFuture<'a, bool> {
        let Finish { keys, expected_keys, armed_until } = finish;
        self.rebuild_step(
            cache,
            ("finish", format::token(token), keys, expected_keys, armed_until.0),
        )
    }
}

impl Services for RedisStore {
    fn admit<'a>(
        &'a self,
        limiter: &'a str,
        rate: Rate,
        key: &'a Key,
    ) -> StoreFuture<'a, Result<(), Duration>> {
        Box::pin(async move {
            let per = Timestamp(0).after(rate.per).0;
            let window = self.names().window(limiter, rate.permits, per, key);
            match self.run(&RATE, &window, (rate.permits, self.now().0, per)).await? {
                Value::Int(0) => Ok(Ok(())),
                Value::Int(wait) => Ok(Err(Duration::from_millis(wait.unsigned_abs()))),
                _ => Err(unexpected()),
            }
        })
    }

    fn usage(&self) -> [f64; 2] {
        *self.inner.lanes.server.usage.lock()
    }

    fn name(&self, address: &Address) -> String {
        self.names().entry(&address.cache, &address.key)
    }

    fn read_copy<'a>(
        &'a self,
        address: &'a Address,
        number: u32,
    ) -> StoreFuture<'a, Option<Record>> {
        // `MGET` reads a key of another type as missing.
        let read = move |_| {
            Request::One(redis::cmd("MGET").arg(self.names().copy(address, number)).take())
        };
        Box::pin(async move {
            let [stored]: [_; 1] =
                from_redis_value(self.send(read).await?).map_err(|_| unexpected())?;
            Ok(format::snapshot(stored, None).record)
        })
    }

    fn write_copy<'a>(
        &'a self,
        address: &'a Address,
        number: u32,
        format: u64,
        entry: Entry,
    ) -> StoreFuture<'a, ()> {
        Box::pin(async move {
            let header = format!(
                "{} {}\n",
                format::identity(Token(0), format),
                format::life(Some(entry.life))
            );
            let stored = [header.as_bytes(), entry.payload.as_bytes()].concat();
            let life = entry.life.expires_at.0.saturating_sub(self.now().0).max(1);
            let name = self.names().copy(address, number);
            let write =
                |_| Request::One(redis::cmd("SET").arg((&name, &stored, "PX", life)).take());
            self.send(write).await.map(drop)
        })
    }

    fn purge<'a>(&'a self, cache: &'a str, stamp: Token) -> StoreFuture<'a, u64> {
        Box::pin(async move {
            let mut purged = 0;
            for primary in self.inner.lanes.server.primaries() {
                purged += self
                    .purge_on(&primary, cache, stamp)
                    .await
                    .map_err(|error| store_error(&error))?;
            }
            Ok(purged)
        })
    }
}

impl RedisStore {
    fn rebuild_step<'a>(
        &'a self,
        cache: &'a str,
        arguments: impl redis::ToRedisArgs + Send + Sync + 'a,
    ) -> StoreFuture<'a, bool> {
        Box::pin(async move {
            Ok(token_in(self.run(&REBUILD, &self.names().filter(cache), arguments).await?)
                .is_some())
        })
    }

    /// A record that is replaced between our reading and deleting it costs a miss, and no more.
    async fn purge_on(
        &self,
        primary: &ConnectionInfo,
        cache: &str,
        stamp: Token,
    ) -> RedisResult<u64> {
        let deadline = || Instant::now() + self.inner.lanes.server.deadline;
        let mut connection = within(deadline(), Connection::open_single(primary)).await?;
        let (pattern, current) = (self.names().entries_pattern(cache), format::stamped(stamp));
        let (mut cursor, mut purged) = (0, 0);
        loop {
            let scan = redis::cmd("SCAN")
                .arg((cursor, "MATCH", &pattern, "COUNT", 1000, "TYPE", "string"))
                .take();
            let names: Vec<Vec<u8>>;
            (cursor, names) = within(deadline(), scan.query_async(&mut connection)).await?;
            if !names.is_empty() {
                let mut reads = redis::pipe();
                names
                    .iter()
                    .for_each(|name| _ = reads.getrange(name, 0, current.len() as isize - 1));
                let starts: Vec<Vec<u8>> =
                    within(deadline(), reads.query_async(&mut connection)).await?;
                let mut deletions = redis::pipe();
                for (name, start) in names.iter().zip(starts) {
                    if start.starts_with(b"c1 ") && start != current.as_bytes() {
                        deletions.add_command(Cmd::del(name));
                    }
                }
                if !deletions.is_empty() {
                    let deleted: Vec<u64> =
                        within(deadline(), deletions.query_async(&mut connection)).await?;
                    purged += deleted.iter().sum::<u64>();
                }
            }
            if cursor == 0_u64 {
                return Ok(purged);
            }
        }
    }
}
