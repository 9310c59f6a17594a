//! One process of a service, driven over standard input. Its database is a few keys in Redis.

use cache_runtime::{
    CacheConfig, CacheManager, RateLimited, cache_evict, cache_put, cacheable, rate_limit,
};
use cache_tests::{PATIENCE, eventually, tiers::stats};
use futures_util::future::join_all;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, AsyncTypedCommands};
use std::time::Duration;

#[derive(Clone)]
struct Shop(MultiplexedConnection, redis::Client);

async fn connect(client: &redis::Client) -> MultiplexedConnection {
    let config =
        AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

impl Shop {
    /// Reads the row, reports the load, and with `held` waits for the test to let it go on.
    #[cacheable(
        name = "products",
        key = "id",
        ttl = "30m",
        jitter = "1/3",
        sync,
        null_ttl = "5m",
        logical_expire
    )]
    async fn product(&self, id: u64, held: bool) -> Option<String> {
        let mut db = self.0.clone();
        let row = db.get(format!("row:{id}")).await.unwrap();
        db.rpush("loads", std::process::id()).await.unwrap();
        if held {
            connect(&self.1).await.blpop("go", 0.0).await.unwrap();
        }
        row
    }

    #[rate_limit(permits = 100, per = "1m")]
    async fn limited() -> Result<(), RateLimited> {
        Ok(())
    }

    async fn write(&self, id: u64, text: &str) -> String {
        self.0.clone().set(format!("row:{id}"), text).await.unwrap();
        text.into()
    }

    #[cache_put(name = "products", key = "id")]
    async fn put(&self, id: u64, text: &str) -> String {
        self.write(id, text).await
    }

    #[cache_evict(name = "products", key = "id")]
    async fn evict(&self, id: u64, text: &str) -> String {
        self.write(id, text).await
    }

    #[cache_evict(name = "products", all_entries)]
    async fn clear(&self, id: u64, text: &str) -> String {
        self.write(id, text).await
    }
}

#[tokio::main]
async fn main() {
    let [_, url, lock_wait] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: worker URL LOCK_WAIT_MS")
    };
    let config = CacheConfig::new().lock_wait(Duration::from_millis(lock_wait.parse().unwrap()));
    let manager = CacheManager::builder()
        .redis(url)
        .deadline(PATIENCE)
        .defaults(config)
        .build()
        .await
        .unwrap();
    manager.install().unwrap();
    let client = redis::Client::open(url.as_str()).unwrap();
    let shop = Shop(connect(&client).await, client);

    for line in std::io::stdin().lines().map(Result::unwrap) {
        let [command, id, argument] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("bad command: {line}")
        };
        let id = id.parse().unwrap();
        let answer = match command {
            "put" => shop.put(id, argument).await,
            "evict" => shop.evict(id, argument).await,
            "clear" => shop.clear(id, argument).await,
            "limited" => {
                connect(&shop.1).await.blpop("go", 0.0).await.unwrap();
                let calls = join_all((0..id).map(|_| tokio::spawn(Shop::limited()))).await;
                calls.into_iter().flatten().flatten().count().to_string()
            }
            "read" | "read-held" => {
                let (count, held) = (argument.parse().unwrap(), command == "read-held");
                let lookups = || {
                    Some(stats(&manager, "products")).map_or(0, |stats| stats.misses + stats.hits())
                };
                let expected = lookups() + count;
                let calls = (0..count)
                    .map(|_| shop.clone())
                    .map(|shop| tokio::spawn(async move { shop.product(id, held).await }));
                let calls: Vec<_> = calls.collect();
                eventually("every caller has looked", async || lookups() == expected).await;
                println!("looked");
                let mut rows: Vec<_> = join_all(calls)
                    .await
                    .into_iter()
                    .map(|row| row.unwrap().unwrap_or_default())
                    .collect();
                rows.dedup();
                rows.join(",")
            }
            _ => panic!("bad command: {line}"),
        };
        println!("{answer}");
    }
}
