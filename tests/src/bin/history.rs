//! One process of the history checker: tasks that read and write at random, and note what they saw.
//!
//! Usage: `history CACHE ORIGIN SEED DEADLINE_MS guarded|unguarded`. It takes commands on standard
//! input: `status`, `filtered`, `quiet` (stop writing), `write` (resume) and `stop` (print the operations).

use cache_runtime::{
    BloomConfig, BreakerState, CacheConfig, CacheManager, cache_evict, cache_put, cacheable,
    cacheable_many, reload, transaction,
};
use cache_tests::history::{Act, KEYS, LOCAL_TTL, OUTAGE_TTL, Operation, now};
use cache_tests::tiers::stats;
use cache_tests::{PATIENCE, deployment};
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use redis::aio::MultiplexedConnection;
use redis::{AsyncCommands, AsyncConnectionConfig};
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::sleep;

const TASKS: u64 = 6;
/// The first of the choices that read through a near copy.
const NEAR: u8 = 16;

#[derive(Clone)]
struct Origin(MultiplexedConnection);

/// Widens the gap between a statement and what the cache does next, now and then.
async fn dawdle(version: u64) -> u64 {
    if version.is_multiple_of(5) {
        sleep(Duration::from_millis(2)).await;
    }
    version
}

impl Origin {
    async fn select(&self, key: u64) -> u64 {
        dawdle(self.0.clone().get::<_, Option<u64>>(key).await.unwrap().unwrap_or(0)).await
    }

    async fn update(&self, key: u64) -> u64 {
        dawdle(self.0.clone().incr(key, 1).await.unwrap()).await
    }

    #[cacheable(name = "plain", key = "key")]
    async fn plain(&self, key: u64) -> u64 {
        self.select(key).await
    }

    #[cacheable(name = "refreshed", key = "key", ttl = "5ms", sync, logical_expire)]
    async fn refreshed(&self, key: u64) -> u64 {
        self.select(key).await
    }

    #[cacheable(name = "near", key = "key", sync)]
    async fn near(&self, key: u64) -> u64 {
        self.select(key).await
    }

    #[cacheable(name = "tagged", key = "key", tags = [key % 4], sync)]
    async fn tagged(&self, key: u64) -> u64 {
        self.select(key).await
    }

    #[cacheable_many(name = "refreshed", keys = "keys")]
    async fn batch(&self, keys: &[u64]) -> HashMap<u64, u64> {
        keys.iter().copied().zip(join_all(keys.iter().map(|key| self.select(*key))).await).collect()
    }

    /// Rows have the keys from `KEYS` on, and version 0 until they are inserted.
    #[cacheable(name = "rows", key = "key", bloom)]
    async fn row(&self, key: u64) -> Option<u64> {
        Some(self.select(key).await).filter(|version| *version > 0)
    }

    #[cache_evict(name = "rows", key = "key")]
    async fn insert(&self, key: u64) -> u64 {
        let () = self.0.clone().sadd("rows", key).await.unwrap();
        self.update(key).await
    }

    /// The last row's key, after reserving `more`.
    async fn last_row(&self, more: u64) -> u64 {
        KEYS + 8 + self.0.clone().incr::<_, _, u64>("last row", more).await.unwrap()
    }

    /// Rebuilds the filter for ever, with a scan that is old by the time it ends.
    async fn rebuild(&self) {
        let scan = async || {
            let rows: redis::RedisResult<Vec<u64>> = self.0.clone().smembers("rows").await;
            sleep(Duration::from_millis(10)).await;
            rows
        };
        loop {
            let rows = CacheManager::current().cache::<u64>("rows").rebuild_bloom(scan).await;
            sleep(Duration::from_micros(20_000 + 100 * rows.unwrap_or(0))).await;
        }
    }

    /// Cache-aside with no lease, which the checker must catch.
    async fn unguarded(&self, key: u64) -> u64 {
        let cache = CacheManager::current().cache::<u64>("plain");
        if let Some(version) = cache.get(key).await {
            return version;
        }
        let version = self.select(key).await;
        cache.put(key, version).await;
        version
    }

    #[cache_put(name = ["plain", "refreshed", "near"], key = "key")]
    #[cache_evict(name = "tagged", tags = [key % 4])]
    async fn put(&self, key: u64) -> u64 {
        self.update(key).await
    }

    #[cache_put(name = ["plain", "refreshed", "near"], key = "key + result * 0")]
    #[cache_evict(name = "tagged", tags = [key % 4])]
    #[allow(clippy::erasing_op, reason = "makes the key wait for the result")]
    async fn put_by_result(&self, key: u64) -> u64 {
        self.update(key).await
    }

    #[cache_evict(name = ["plain", "refreshed", "near"], keys = "[key, key + 1]")]
    #[cache_evict(name = "tagged", tags = [key % 4])]
    async fn evict(&self, key: u64) -> u64 {
        self.update(key).await
    }

    #[cache_evict(name = ["plain", "refreshed", "near"], all_entries)]
    #[cache_evict(name = "tagged", tags = [key % 4])]
    async fn clear(&self, key: u64) -> u64 {
        self.update(key).await
    }

    #[cache_put(name = ["plain", "refreshed", "near"], key = "key")]
    #[cache_evict(name = "tagged", tags = [key % 4])]
    async fn hang(&self, key: u64, written: oneshot::Sender<u64>) -> u64 {
        written.send(self.update(key).await).unwrap();
        std::future::pending().await
    }

    async fn write(&self, key: u64, choice: u8) -> u64 {
        match choice {
            0..6 => self.evict(key).await,
            6..12 => self.put(key).await,
            12..15 => self.put_by_result(key).await,
            15 => self.clear(key).await,
            16..18 => transaction(async { Ok::<_, ()>(self.put(key).await) }).await.unwrap(),
            18 => transaction(async { Err::<(), _>(self.put(key).await) }).await.unwrap_err(),
            _ => {
                let (written, version) = oneshot::channel();
                tokio::select! {
                    _ = self.hang(key, written) => unreachable!(),
                    version = version => version.unwrap(),
                }
            }
        }
    }
}

struct Process {
    seed: u64,
    is_guarded: bool,
    origin: Origin,
    manager: CacheManager,
    is_quiet: AtomicBool,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    operations: Vec<Operation>,
    /// The writes whose evictions may still be pending.
    undelivered: Vec<usize>,
}

impl Process {
    fn degraded_reads(&self) -> u64 {
        self.manager.stats().values().map(|stats| stats.degraded_reads).sum()
    }

    /// Gives each key that it read, with its version.
    async fn read(&self, key: u64, choice: u8) -> Vec<(u64, u64)> {
        let origin = &self.origin;
        let version = match choice {
            _ if !self.is_guarded => origin.unguarded(key).await,
            0 if !self.is_quiet.load(SeqCst) => reload(origin.plain(key)).await,
            0..4 => origin.plain(key).await,
            4..8 => origin.refreshed(key).await,
            8..10 => origin.tagged(key).await,
            10..12 => return Vec::from_iter(origin.batch(&[key, (key + 5) % KEYS, key / 2]).await),
            12..NEAR => {
                let key = origin.last_row(0).await + 8 - key;
                return vec![(key, origin.row(key).await.unwrap_or(0))];
            }
            NEAR.. => origin.near(key).await,
        };
        vec![(key, version)]
    }

    async fn write(&self, key: u64, choice: u8) -> (u64, u64) {
        if choice.is_multiple_of(5) && key.is_multiple_of(2) {
            let key = self.origin.last_row(1).await;
            return (key, self.origin.insert(key).await);
        }
        (key, self.origin.write(key, choice).await)
    }

    async fn work(&self, mut rng: StdRng) {
        loop {
            let (key, choice, start) = (rng.random_range(0..KEYS), rng.random_range(0..20), now());
            let (versions, act) = if rng.random_ratio(1, 7) && !self.is_quiet.load(SeqCst) {
                (vec![self.write(key, choice).await], Act::Write { delivered: Duration::MAX })
            } else {
                let (before, has_near_copy) =
                    (self.degraded_reads(), self.is_guarded && choice >= NEAR);
                let versions = self.read(key, choice).await;
                (versions, Act::Read { has_near_copy, degraded: self.degraded_reads() > before })
            };
            for (key, version) in versions {
                self.note(Operation { process: self.seed, key, version, time: start..now(), act });
            }
            tokio::task::yield_now().await;
        }
    }

    fn note(&self, operation: Operation) {
        let Log { operations, undelivered } = &mut *self.log.lock().unwrap();
        if let Act::Write { .. } = operation.act {
            undelivered.push(operations.len());
        }
        operations.push(operation);
        if self.manager.store_status().unwrap().pending_evictions == 0 {
            for write in undelivered.drain(..) {
                operations[write].act = Act::Write { delivered: now() };
            }
        }
    }

    /// Operations so far, failovers seen, and whether all is well with Redis.
    fn status(&self) -> String {
        let status = self.manager.store_status().unwrap();
        let is_well = status.breaker == BreakerState::Closed
            && status.subscribed
            && status.pending_evictions == 0;
        let operations = self.log.lock().unwrap().operations.len();
        serde_json::to_string(&(operations, status.failovers, is_well)).unwrap()
    }
}

#[tokio::main(worker_threads = 2)]
async fn main() {
    let [_, cache, origin, seed, deadline, guard] = &std::env::args().collect::<Vec<_>>()[..]
    else {
        panic!("usage: history CACHE ORIGIN SEED DEADLINE_MS guarded|unguarded")
    };
    let lock = Duration::from_millis(300);
    let builder = deployment::connect(CacheManager::builder(), cache)
        .deadline(Duration::from_millis(deadline.parse().unwrap()))
        .defaults(CacheConfig::new().outage_ttl(OUTAGE_TTL).lock_ttl(lock).lock_wait(lock))
        .cache("near", CacheConfig::new().local_ttl(LOCAL_TTL));
    // One process in three knows nothing of the filter, and only writes to it.
    let seed: u64 = seed.parse().unwrap();
    let rebuilds = !seed.is_multiple_of(3);
    let bloom = CacheConfig::new().bloom(BloomConfig::new(20_000));
    let builder = if rebuilds { builder.cache("rows", bloom) } else { builder };
    let manager = builder.build().await.unwrap();
    manager.install().unwrap();
    let patient = AsyncConnectionConfig::new()
        .set_response_timeout(None)
        .set_connection_timeout(Some(PATIENCE));
    let origin = redis::Client::open(origin.as_str()).unwrap();
    let process = Arc::new(Process {
        seed,
        is_guarded: guard == "guarded",
        origin: Origin(
            origin.get_multiplexed_async_connection_with_config(&patient).await.unwrap(),
        ),
        manager,
        is_quiet: false.into(),
        log: Mutex::default(),
    });
    // A panic anywhere, the library's own thread included, must fail the run.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(1);
    }));
    if rebuilds {
        let origin = process.origin.clone();
        tokio::spawn(async move { origin.rebuild().await });
    }
    for task in 0..TASKS {
        let (process, rng) = (process.clone(), StdRng::seed_from_u64(process.seed * TASKS + task));
        tokio::spawn(async move { process.work(rng).await });
    }
    for command in std::io::stdin().lines().map(Result::unwrap) {
        match command.as_str() {
            "stop" => println!(
                "{}",
                serde_json::to_string(&process.log.lock().unwrap().operations).unwrap()
            ),
            "filtered" => println!("{}", stats(&process.manager, "rows").filtered),
            "status" => println!("{}", process.status()),
            mode => process.is_quiet.store(mode == "quiet", SeqCst),
        }
    }
    std::process::exit(0);
}
