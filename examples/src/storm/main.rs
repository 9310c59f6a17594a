//! Stages the classic cache failures against SQLite, each without and with its defence.

mod database;
mod report;
mod shop;
mod traffic;

use anyhow::{Result, bail};
use cache_runtime::CacheManager;
use database::{Database, PRODUCTS, Product};
use rand::RngExt;
use rand::rngs::StdRng;
use report::Storm;
use std::time::Instant;

const USAGE: &str = "usage: cargo run --release [-- --redis redis://127.0.0.1:6379]";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = pico_args::Arguments::from_env();
    if arguments.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return Ok(());
    }
    let redis: Option<String> = arguments.opt_value_from_str("--redis")?;
    if let Some(unknown) = arguments.finish().first() {
        bail!("unknown argument {unknown:?}\n{USAGE}");
    }
    start_cache(redis).await?;

    let db = Database::open()?;
    // Traffic is set from this machine's speed, so that the storms look alike on any.
    let pages = capacity(async || db.product(1).await).await?;
    let rankings = capacity(async || db.ranking().await).await?;
    println!("SQLite answers {pages:.0} product pages or {rankings:.0} rankings a second.");

    let storms = [
        penetration(&db, pages).await?,
        scanning(&db, pages).await?,
        avalanche(&db, pages).await?,
        outage(&db, pages).await?,
        breakdown(&db, rankings).await?,
    ];
    report::print(&storms);
    Ok(())
}

async fn start_cache(redis: Option<String>) -> Result<()> {
    let Some(url) = redis else {
        println!("Caching in the process. Add `-- --redis URL` to use Redis.");
        return Ok(());
    };
    let manager = CacheManager::builder().redis(url).prefix("storm").build().await?;
    for cache in ["penetration-defended", "breakdown-open", "breakdown-defended"] {
        manager.cache::<u8>(cache).clear().await;
    }
    // A service would carry on without Redis, but the demo's figures would mislead.
    if manager.stats().values().any(|stats| stats.store_errors > 0) {
        bail!("Redis did not answer: start it, or leave `--redis` out");
    }
    println!("Caching on Redis, under `storm:`.");
    Ok(manager.install()?)
}

/// Queries per second.
async fn capacity<T>(query: impl AsyncFn() -> Result<T>) -> Result<f64> {
    let (start, mut queries) = (Instant::now(), 0.0);
    while start.elapsed().as_millis() < 200 {
        query().await?;
        queries += 1.0;
    }
    Ok(queries / start.elapsed().as_secs_f64())
}

async fn penetration(db: &Database, capacity: f64) -> Result<Storm> {
    println!("[1/5] Penetration: a flood of the same few ids that do not exist");
    let missing = |rng: &mut StdRng| {
        if rng.random() {
            -rng.random_range(0..1_000_000)
        } else {
            PRODUCTS + rng.random_range(1..=50)
        }
    };
    let rate = 1.2 * capacity;
    Ok(Storm {
        name: "penetration",
        defence: "null_ttl, guard, sync",
        open: traffic::send(db, rate, |db, rng| {
            shop::product_without_absent_entries(db, missing(rng))
        })
        .await?,
        defended: traffic::send(db, rate, |db, rng| {
            shop::product_with_absent_entries(db, missing(rng))
        })
        .await?,
    })
}

async fn scanning(db: &Database, capacity: f64) -> Result<Storm> {
    println!("[2/5] Penetration: a scan, in which no id comes twice");
    let (rate, unknown) =
        (1.2 * capacity, |rng: &mut StdRng| rng.random_range(PRODUCTS + 1..i64::MAX));
    let open =
        traffic::send(db, rate, |db, rng| shop::product_with_absent_entries(db, unknown(rng)))
            .await?;
    let filtered = CacheManager::current().cache::<Product>("penetration-filtered");
    filtered.rebuild_bloom(async || db.ids().await).await?;
    let defended =
        traffic::send(db, rate, |db, rng| shop::product_behind_a_filter(db, unknown(rng))).await?;
    Ok(Storm { name: "id scan", defence: "bloom", open, defended })
}

/// The dead Redis is a port of our own, so that no real one need be stopped.
async fn outage(db: &Database, capacity: f64) -> Result<Storm> {
    println!("[4/5] Avalanche: Redis is dead");
    let dead = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("redis://{}", dead.local_addr()?);
    std::thread::spawn(move || dead.incoming().for_each(drop));
    let manager = CacheManager::builder().redis(url).build().await?;
    let (rate, popular) = (1.2 * capacity, |rng: &mut StdRng| rng.random_range(1..=30));
    let open =
        traffic::send(db, rate, |db, rng| cache_runtime::bypass(shop::product(db, popular(rng))))
            .await?;
    let defended =
        traffic::send(db, rate, |db, rng| manager.scope(shop::product(db, popular(rng)))).await?;
    Ok(Storm { name: "outage", defence: "outage_ttl, sync", open, defended })
}

async fn avalanche(db: &Database, capacity: f64) -> Result<Storm> {
    println!("[3/5] Avalanche: entries that were warmed together expire together");
    let products = (capacity as i64 / 4).clamp(10, PRODUCTS);
    let warm = async |cache| -> Result<()> {
        let cache = CacheManager::current().cache::<Product>(cache);
        for product in db.ranking().await?.into_iter().filter(|product| product.id <= products) {
            cache.put(product.id, product).await;
        }
        Ok(())
    };
    let (rate, any) = (4.0 * capacity, |rng: &mut StdRng| rng.random_range(1..=products));
    warm("avalanche-open").await?;
    let open =
        traffic::send(db, rate, |db, rng| shop::product_without_jitter(db, any(rng))).await?;
    warm("avalanche-defended").await?;
    let defended =
        traffic::send(db, rate, |db, rng| shop::product_with_jitter(db, any(rng))).await?;
    Ok(Storm { name: "avalanche", defence: "jitter", open, defended })
}

async fn breakdown(db: &Database, capacity: f64) -> Result<Storm> {
    println!("[5/5] Breakdown: one hot, costly entry expires under load");
    let rate = 20.0 * capacity;
    shop::top_ten_unguarded(db.clone()).await?;
    let open = traffic::send(db, rate, |db, _| shop::top_ten_unguarded(db)).await?;
    shop::top_ten_rebuilt_once(db.clone()).await?;
    let defended = traffic::send(db, rate, |db, _| shop::top_ten_rebuilt_once(db)).await?;
    Ok(Storm { name: "breakdown", defence: "sync, logical_expire", open, defended })
}
