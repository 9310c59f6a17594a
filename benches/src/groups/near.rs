//! Hits of near copies, beside `cached` with `client_side_caching` and ours with no Redis.

use crate::harness::rounds::assert_all_hit;
use crate::harness::threads::{Player, race, warmed};
use crate::harness::{assert_healthy, install};
use crate::inputs::{Product, load, uniform};
use crate::local::{TTL, our_function, reader};
use crate::options::redis_url;
use crate::report::{Table, cells};
use cache_runtime::{CacheConfig, CacheManager};
use cached::AsyncRedisCache;
use cached::macros::concurrent_cached;
use std::convert::identity;

/// Well within the 10,000 entries that `cached`'s client keeps.
const KEYS: u64 = 1000;

/// `cached` takes its store's type as text.
macro_rules! players {
    ($near:tt, $local:tt, $value:ty, $store:tt) => {
        || {
            our_function!(near, $near, id: [u64] -> $value = load(id));
            our_function!(local, $local, id: [u64] -> $value = load(id));
            #[concurrent_cached(
                ty = $store,
                create = {
                    let builder = AsyncRedisCache::builder($near).ttl(TTL);
                    builder.client_side_caching(true).build().await.unwrap()
                },
                map_error = |error| format!("{error:?}")
            )]
            async fn with_cached(id: u64) -> Result<$value, String> {
                Ok(load(id))
            }
            vec![
                reader("ours", identity, near),
                reader("cached", identity, async |id: u64| with_cached(id).await.ok()),
                reader("ours without Redis", identity, local),
            ]
        }
    };
}

/// How many reads Redis has answered with a value.
fn server_hits() -> u64 {
    let mut connection = redis::Client::open(redis_url()).unwrap().get_connection().unwrap();
    let info: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut connection).unwrap();
    info.get("keyspace_hits").unwrap()
}

fn row(table: &mut Table, label: &str, players: fn() -> Vec<Player>) {
    let mut before = 0;
    let players = || {
        // A client may keep no copy of what it has just stored.
        let players = warmed(players(), (0..3).flat_map(|_| 0..KEYS));
        before = server_hits();
        players
    };
    for (label, results) in race(label, players, |seed| uniform(KEYS, seed)) {
        assert_all_hit(&results);
        assert!(server_hits() - before < KEYS, "timed calls went to Redis");
        table.add(&label, cells::compare(&results, cells::nanos));
    }
}

pub fn measure() {
    let builder = CacheManager::builder().redis(redis_url());
    let local = || CacheConfig::new().local(true);
    let near = || CacheConfig::new().local_ttl(TTL);
    let builder = builder.cache("near-tiny", near()).cache("tiny-local", local());
    let manager = install(builder.cache("near-small", near()).cache("small-local", local()));

    let mut table = Table::new("near", cells::NANOS);
    let tiny = players!("near-tiny", "tiny-local", u64, "AsyncRedisCache<u64, u64>");
    row(&mut table, "8 B value", tiny);
    let small =
        players!("near-small", "small-local", Product<300>, "AsyncRedisCache<u64, Product<300>>");
    row(&mut table, "300 B value", small);
    assert_healthy(&manager);
    table.publish();
}
