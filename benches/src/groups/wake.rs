//! How soon another process learns of a write, by the machine's monotonic clock.

use crate::harness::{alone, install};
use crate::inputs::uniform;
use crate::local::TTL;
use crate::options::{child, redis_url};
use crate::report::{Table, cells};
use cache_runtime::{CacheConfig, CacheManager, cacheable};
use cache_tests::history::now;
use cache_tests::process::Process;
use std::time::Duration;

pub const WAITER: &str = "waiter";
pub const READER: &str = "near-reader";
const LOADS: usize = 500;
const WRITES: u64 = 2000;

fn connect() -> CacheManager {
    let near = CacheConfig::new().local_ttl(TTL);
    install(CacheManager::builder().redis(redis_url()).cache("near", near))
}

/// The value is the time at which the body ended.
#[cacheable(name = "awaited", key = "id", sync)]
async fn awaited(id: u64, body: impl Future<Output = ()>) -> Duration {
    body.await;
    now()
}

/// Waits for each id that it is sent, and prints how long after the load's end it woke.
pub fn wait() {
    connect();
    alone(async {
        for id in std::io::stdin().lines() {
            let id = id.unwrap().parse().unwrap();
            println!("calling");
            let ended = awaited(id, async { panic!("the waiter loaded {id} itself") }).await;
            println!("{}", (now() - ended).as_nanos());
        }
    });
}

fn receive(process: &mut Process) -> Duration {
    Duration::from_nanos(process.receive().parse().unwrap())
}

/// Loads take 3 to 13 ms, so that no timer of the waiter's keeps step with them.
async fn wake_ups() -> Vec<Duration> {
    let (mut waiter, mut delays) = (Process::spawn(&mut child(WAITER)), Vec::new());
    for (id, micros) in (0..).zip(uniform(10_000, 5)).take(LOADS) {
        let body = async {
            waiter.ask(&id.to_string());
            tokio::time::sleep(Duration::from_micros(3000 + micros)).await;
        };
        awaited(id, body).await;
        delays.push(receive(&mut waiter));
    }
    delays
}

/// Reads its copy without pause, and prints when the first read that found it gone began.
pub fn read() {
    let cache = connect().cache::<u64>("near");
    alone(async {
        for version in 0..=WRITES {
            let mut began = now();
            while cache.get("watched").await != Some(version) {
                tokio::task::yield_now().await;
                began = now();
            }
            // A read that its own notice overtook left no copy.
            std::thread::sleep(Duration::from_micros(200));
            cache.get("watched").await;
            println!("{}", began.as_nanos());
        }
    });
}

async fn drops(manager: &CacheManager) -> Vec<Duration> {
    let cache = manager.cache::<u64>("near");
    let (mut reader, mut delays) = (Process::spawn(&mut child(READER)), Vec::new());
    for version in 0..=WRITES {
        let start = now();
        cache.put("watched", version).await;
        delays.push(receive(&mut reader).saturating_sub(start));
    }
    delays
}

pub fn measure() {
    let (manager, mut table) = (connect(), Table::new("wake", "µs"));
    // The first of each includes the other process's start.
    table.measure("from a load's end, through its store, until a waiter has the value", || {
        cells::delays(&alone(wake_ups())[1..])
    });
    table.measure("from a put's start until a near copy is dropped", || {
        cells::delays(&alone(drops(&manager))[1..])
    });
    table.publish();
}
