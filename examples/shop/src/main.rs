//! A shop on axum and sqlx: `cargo run -p shop`. Its settings are in `shop.toml`.

mod catalogue;
mod routes;

use anyhow::Result;
use cache_runtime::outbox::{self, Relay, Watch};
use cache_runtime::{CacheManager, CacheSettings};
use catalogue::{Catalogue, Product};
use config::{Config, Environment, File, FileFormat};
use metrics_exporter_prometheus::PrometheusBuilder;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::signal::unix::{SignalKind, signal};

#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
struct Settings {
    listen: SocketAddr,
    database: String,
    requests_per_second: u32,
    cache: CacheSettings,
}

#[tokio::main]
async fn main() -> Result<()> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    let settings: Settings = Config::builder()
        .add_source(File::from_str(include_str!("../shop.toml"), FileFormat::Toml))
        .add_source(Environment::with_prefix("SHOP").prefix_separator("_").separator("__"))
        .build()?
        .try_deserialize()?;
    let metrics =
        PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0])?.install_recorder()?;
    let upkeep = metrics.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(Duration::from_secs(5)).await;
            upkeep.run_upkeep();
        }
    });
    let manager = settings.cache.builder()?.build().await?;
    manager.install()?;

    let catalogue = Catalogue::open(&settings.database).await?;
    let _relay = watch_database(&manager, &settings.database).await?;
    let scanned = catalogue.clone();
    let products = manager.cache::<Product>("products");
    let _rebuilds = products.keep_bloom(Duration::from_hours(1), async move || scanned.ids().await);
    let hot = catalogue.best_sellers().await?;
    let warmed = manager.warm(hot, 8, |id| catalogue.product(id)).await;
    tracing::info!(warmed.warmed, warmed.failed, "warmed the best sellers");

    let mut terminate = signal(SignalKind::terminate())?;
    let stop = async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = tokio::signal::ctrl_c() => {}
        }
    };
    let limiter =
        manager.rate_limiter("requests", settings.requests_per_second, Duration::from_secs(1));
    let app = routes::router(catalogue, limiter, metrics);
    let listener = tokio::net::TcpListener::bind(settings.listen).await?;
    println!("http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>())
        .with_graceful_shutdown(stop)
        .await?;
    manager.shutdown().await;
    Ok(())
}

/// On PostgreSQL, triggers cover writers that crash, and SQL from outside the shop.
async fn watch_database(manager: &CacheManager, url: &str) -> Result<Option<Relay>> {
    if !url.starts_with("postgres") {
        return Ok(None);
    }
    let pool = sqlx::PgPool::connect(url).await?;
    outbox::install(&pool).await?;
    outbox::watch(&pool, "products", "products", Watch::Key(&["id"])).await?;
    outbox::watch(&pool, "products", "searches", Watch::Tag(&["category"])).await?;
    Ok(Some(outbox::relay(manager, &pool)))
}
