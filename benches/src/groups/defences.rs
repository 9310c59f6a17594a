//! What each operation and defence costs one caller: in the process, on Redis and on a Cluster.

use crate::harness::lone::{each, once};
use crate::harness::{alone, assert_healthy};
use crate::options::{OPTIONS, redis_url};
use crate::report::Table;
use crate::report::cells::{Cells, count};
use cache_runtime::{
    CacheConfig, CacheManager, RateLimited, cacheable, cacheable_many, rate_limit,
};
use cache_tests::deployment::{Cluster, connect};
use futures_util::future::LocalBoxFuture;
use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;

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

async fn batch(ids: Range<u64>) {
    assert_eq!(batched(ids.clone().collect()).await.len(), ids.count());
}

/// One column's figures, by label.
#[derive(Default)]
struct Column(Vec<(String, String)>);

impl Column {
    fn add<'a>(
        &'a mut self,
        label: &'a str,
        figure: impl Future<Output = String> + 'a,
    ) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            if OPTIONS.runs_row(label) {
                self.0.push((label.to_owned(), figure.await));
            }
        })
    }

    async fn operations(&mut self, manager: &CacheManager, calls: u64) {
        let (cache, writes) = (manager.cache::<u64>("plain"), calls / 5);
        let read = async |id| assert_eq!(plain(id).await, Ok(id));
        self.add("a hit", each(calls, async |_| read(1).await)).await;
        self.add("a miss and its store", each(writes, async |id| read(MILLION + id).await)).await;
        self.add("a put", each(writes, async |id| cache.put(id, id).await)).await;
        self.add("an evict", each(writes, async |id| cache.evict(id).await)).await;
        self.add("a hit with one tag", each(calls, async |_| assert_eq!(tagged(1).await, 1))).await;
        let copied = each(calls, async |_| assert_eq!(spread(1).await, 1));
        self.add("a hit with `copies(8)`", copied).await;
        let permitted = each(calls, async |number| limited(number % 1000).await.unwrap());
        self.add("a rate-limited call", permitted).await;
        let warm = async { manager.warm(2 * MILLION..2 * MILLION + 10_000, 64, plain).await };
        self.add("`warm` of 10,000 keys, 64 at once", once(warm)).await;
    }

    async fn filter(&mut self, manager: &CacheManager, calls: u64) {
        let rebuild = async |keys| {
            let scan = async || Ok::<_, Infallible>(0..keys);
            once(async { manager.cache::<u64>("filtered").rebuild_bloom(scan).await.unwrap() })
                .await
        };
        for keys in [MILLION / 10, MILLION] {
            self.add(&format!("rebuilding a filter of {}", count(keys)), rebuild(keys)).await;
        }
        let absent = async {
            rebuild(MILLION).await;
            each(calls, async |id| assert_eq!(filtered(MILLION + id).await, None)).await
        };
        self.add("an absent id, with the filter", absent).await;
        let passed = async {
            rebuild(MILLION).await;
            let loads = || manager.stats()["filtered"].loads;
            let before = loads();
            for id in 2 * MILLION..2 * MILLION + 10_000 {
                assert_eq!(filtered(id).await, None);
            }
            (loads() - before).to_string()
        };
        self.add("of 10,000 absent ids, those that pass the filter", passed).await;
        let hit = async {
            rebuild(MILLION).await;
            each(calls, async |_| assert_eq!(filtered(1).await, Some(1))).await
        };
        self.add("a hit, with the filter", hit).await;
    }

    async fn batches(&mut self) {
        let cold = each(50, async |number| batch(number * 100..(number + 1) * 100).await);
        self.add("a cold batch of 100", cold).await;
        self.add("a warm batch of 100", each(500, async |_| batch(0..100).await)).await;
        for size in [10_000, 100_000] {
            let ids = || 10 * size..11 * size;
            self.add(&format!("a cold batch of {}", count(size)), once(batch(ids()))).await;
            let warm = async {
                batch(ids()).await;
                once(batch(ids())).await
            };
            self.add(&format!("a warm batch of {}", count(size)), warm).await;
        }
    }

    /// These share their entries, which take long to store.
    async fn removals(&mut self, manager: &CacheManager, size: u64) {
        let [by_tag, clear, purge] = ["a tag eviction among", "a clear of", "`purge` of"]
            .map(|what| format!("{what} {} entries", count(size)));
        if ![&by_tag, &clear, &purge].iter().any(|label| OPTIONS.runs_row(label)) {
            return;
        }
        let cache = manager.cache::<u64>(&size.to_string()).with_tags(["all"]);
        for first in (0..size).step_by(1000) {
            cache.get_or_load_many(first..first + 1000, identity).await;
        }
        assert_eq!(cache.get(0).await, Some(0));
        self.add(&by_tag, once(cache.evict_tag("all"))).await;
        self.add(&clear, once(cache.clear())).await;
        let purged = async {
            cache.clear().await;
            once(async { cache.purge().await.unwrap() }).await
        };
        self.add(&purge, purged).await;
    }
}

/// Measures on `servers`, or in the process, with at most `most` entries in a cache.
fn column(servers: Option<String>, calls: u64, most: u64) -> Column {
    let builder = CacheManager::builder()
        .defaults(CacheConfig::new().capacity(2 * MILLION))
        .cache("spread", CacheConfig::new().copies(8));
    let builder = servers.iter().fold(builder, |builder, spec| connect(builder, spec));
    alone(async {
        let (manager, mut column) = (builder.build().await.unwrap(), Column::default());
        let rows = async {
            column.operations(&manager, calls).await;
            column.filter(&manager, calls).await;
            column.batches().await;
            for size in [1000, 100_000, MILLION].into_iter().filter(|size| *size <= most) {
                column.removals(&manager, size).await;
            }
        };
        manager.scope(rows).await;
        assert_healthy(&manager);
        column
    })
}

pub fn measure() {
    let cluster = Cluster::start();
    let columns = [
        ("in the process", column(None, 100_000, MILLION)),
        ("on Redis", column(Some(redis_url()), 2000, MILLION)),
        ("on a Cluster", column(Some(cluster.spec()), 2000, MILLION / 10)),
    ];
    let mut table = Table::new("defences", "each (p99)");
    for (index, (label, _)) in columns[0].1.0.iter().enumerate() {
        let cell = |(heading, Column(rows)): &(&str, Column)| {
            (heading.to_string(), rows.get(index).map_or("not run", |row| &row.1).to_owned())
        };
        table.add(label, columns.iter().map(cell).collect::<Cells>());
    }
    table.publish();
}
