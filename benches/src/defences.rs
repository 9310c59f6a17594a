//! What each defence costs, in the process and on Redis, for one caller.

use cache_runtime::{
    CacheConfig, CacheManager, CacheManagerBuilder, RateLimited, cacheable, cacheable_many,
    rate_limit,
};
use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;
use std::time::{Duration, Instant};

const MILLION: u64 = 1_000_000;

#[cacheable(name = "plain")]
async fn plain(id: u64) -> Result<u64, Infallible> {
    Ok(id)
}

#[cacheable(name = "filtered", bloom)]
async fn filtered(id: u64) -> Option<u64> {
    (id < MILLION).then_some(id)
}

#[cacheable(name = "tagged", tags = [("shelf", 1)])]
async fn tagged(id: u64) -> u64 {
    id
}

#[cacheable(name = "spread")]
async fn spread(id: u64) -> u64 {
    id
}

#[cacheable_many(name = "batched", keys = "ids", sync)]
async fn batched(ids: Vec<u64>) -> HashMap<u64, u64> {
    identity(ids).await
}

async fn identity(ids: Vec<u64>) -> HashMap<u64, u64> {
    ids.into_iter().map(|id| (id, id)).collect()
}

#[rate_limit(permits = 1_000_000, per = "1s", key = "client")]
async fn limited(client: u64) -> Result<(), RateLimited> {
    Ok(())
}

/// The median of five rounds' mean times, each of `calls` calls with a number of their own.
async fn each<T>(calls: u64, call: impl AsyncFn(u64) -> T) -> String {
    let mut rounds = Vec::new();
    for round in 0..5 {
        let start = Instant::now();
        for number in round * calls..(round + 1) * calls {
            std::hint::black_box(call(number).await);
        }
        rounds.push(start.elapsed() / calls as u32);
    }
    rounds.sort();
    show(rounds[2])
}

fn show(time: Duration) -> String {
    format!("{time:.1?}")
}

async fn once<T>(work: impl Future<Output = T>) -> String {
    let start = Instant::now();
    work.await;
    show(start.elapsed())
}

async fn batch(ids: Range<u64>) {
    assert_eq!(batched(ids.clone().collect()).await.len(), ids.count());
}

async fn rows(calls: u64) -> Vec<(String, String)> {
    let (manager, mut rows) = (CacheManager::current(), Vec::new());
    let mut row = |name: &str, figure| rows.push((name.to_owned(), figure));
    let cache = |name| manager.cache::<u64>(name);

    row("a hit", each(calls, async |_| plain(1).await).await);
    row("a miss and its store", each(calls / 10, async |id| plain(MILLION + id).await).await);
    row("a put", each(calls / 10, async |id| cache("plain").put(id, id).await).await);
    row("an evict", each(calls / 10, async |id| cache("plain").evict(id).await).await);
    row("a hit with one tag", each(calls, async |_| tagged(1).await).await);
    row("a hit with `copies(8)`", each(calls * 3, async |_| spread(1).await).await);
    row(
        "a rate-limited call",
        each(calls, async |number| limited(number % 1000).await.unwrap()).await,
    );

    let scan = async || Ok::<_, Infallible>(0..MILLION);
    row(
        "rebuilding a filter of 1,000,000",
        once(async { cache("filtered").rebuild_bloom(scan).await.unwrap() }).await,
    );
    row(
        "an absent id, with the filter",
        each(20_000, async |id| filtered(MILLION + id).await).await,
    );
    row(
        "of 100,000 such ids, those that reach the body",
        manager.stats()["filtered"].loads.to_string(),
    );
    row("a hit, with the filter", each(calls, async |_| filtered(1).await).await);

    row(
        "a cold batch of 100",
        each(100, async |number| batch(number * 100..(number + 1) * 100).await).await,
    );
    row("a warm batch of 100", each(1000, async |_| batch(0..100).await).await);
    for (name, size) in [("10,000", 10_000), ("100,000", 100_000)] {
        row(
            &format!("a cold batch of {name}"),
            each(1, async |round| batch((round + 6) * size..(round + 7) * size).await).await,
        );
        row(
            &format!("a warm batch of {name}"),
            each(1, async |_| batch(6 * size..7 * size).await).await,
        );
    }
    row(
        "`warm` of 10,000 keys, 64 at once",
        once(manager.warm(2 * MILLION..2 * MILLION + 10_000, 64, plain)).await,
    );

    for (name, size) in [("1,000", 1000), ("1,000,000", MILLION)] {
        let large = cache(name).with_tags(["all"]);
        for first in (0..size).step_by(1000) {
            large.get_or_load_many(first..first + 1000, identity).await;
        }
        assert_eq!(large.get(0).await, Some(0));
        row(&format!("a tag eviction among {name} entries"), once(large.evict_tag("all")).await);
        row(&format!("a clear of {name} entries"), once(large.clear()).await);
    }
    row(
        "`purge` of those 1,000,000",
        once(async { cache("1,000,000").purge().await.unwrap() }).await,
    );
    assert!(manager.stats().values().all(|stats| stats.store_errors == 0));
    rows
}

pub fn measure(url: &str) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let run = |builder: CacheManagerBuilder, calls| {
        let builder = builder
            .defaults(CacheConfig::new().capacity(2 * MILLION))
            .cache("spread", CacheConfig::new().copies(8));
        runtime.block_on(async { builder.build().await.unwrap().scope(rows(calls)).await })
    };
    let (local, shared) =
        (run(CacheManager::builder(), 100_000), run(CacheManager::builder().redis(url), 5000));
    println!("\n| what | in the process | on Redis |\n|---|---|---|");
    for ((name, local), (_, shared)) in local.into_iter().zip(shared) {
        println!("| {name} | {local} | {shared} |");
    }
}
