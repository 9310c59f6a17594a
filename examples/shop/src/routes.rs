//! The HTTP interface.

use crate::catalogue::{Catalogue, Product};
use axum::extract::{ConnectInfo, Path, Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use cache_runtime::tower::RateLimitLayer;
use cache_runtime::{CacheManager, RateLimiter};
use metrics_exporter_prometheus::PrometheusHandle;
use serde::Deserialize;
use std::net::SocketAddr;

const MAX_LISTED: usize = 1000;

pub fn router(catalogue: Catalogue, limiter: RateLimiter, metrics: PrometheusHandle) -> Router {
    let render = async move || {
        CacheManager::current().publish_metrics();
        metrics.render()
    };
    Router::new()
        .route("/products", get(listing).post(create).put(update))
        .route("/products/{id}", get(product).delete(delete))
        .route("/search", get(search))
        .route("/best-sellers", get(best_sellers))
        .layer(RateLimitLayer::new(limiter, |peer: &ConnectInfo<SocketAddr>| peer.ip()))
        .route("/metrics", get(render))
        .route("/health", get(health))
        .with_state(catalogue)
}

struct Failure(StatusCode, &'static str);

impl From<sqlx::Error> for Failure {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::RowNotFound => Self(StatusCode::NOT_FOUND, "no such product"),
            sqlx::Error::Database(error) if error.is_unique_violation() => {
                Self(StatusCode::CONFLICT, "that id is taken")
            }
            error => {
                tracing::error!(%error, "a query failed");
                Self(StatusCode::INTERNAL_SERVER_ERROR, "the database failed")
            }
        }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        (self.0, self.1).into_response()
    }
}

type Answer<T> = Result<Json<T>, Failure>;

async fn product(shop: State<Catalogue>, Path(id): Path<i64>) -> Answer<Product> {
    Ok(Json(shop.product(id).await?.ok_or(sqlx::Error::RowNotFound)?))
}

async fn in_order(shop: &Catalogue, ids: &[i64]) -> Answer<Vec<Product>> {
    let mut found = shop.products(ids).await?;
    Ok(Json(ids.iter().filter_map(|id| found.remove(id)).collect()))
}

#[derive(Deserialize)]
struct Listing {
    ids: String,
}

async fn listing(shop: State<Catalogue>, query: Query<Listing>) -> Answer<Vec<Product>> {
    let ids: Option<Vec<i64>> = query.ids.split(',').map(|id| id.trim().parse().ok()).collect();
    let ids = ids.filter(|ids| ids.len() <= MAX_LISTED);
    in_order(
        &shop,
        &ids.ok_or(Failure(StatusCode::BAD_REQUEST, "list up to 1,000 ids, as in ids=1,2,3"))?,
    )
    .await
}

#[derive(Deserialize)]
struct Search {
    category: String,
    #[serde(default)]
    text: String,
}

async fn search(shop: State<Catalogue>, query: Query<Search>) -> Answer<Vec<Product>> {
    in_order(&shop, &shop.search(&query.category, &query.text).await?).await
}

async fn best_sellers(shop: State<Catalogue>) -> Answer<Vec<Product>> {
    in_order(&shop, &shop.best_sellers().await?).await
}

async fn create(shop: State<Catalogue>, new: Json<Product>) -> Answer<Product> {
    if new.id <= 0 {
        return Err(Failure(StatusCode::BAD_REQUEST, "ids start at 1"));
    }
    Ok(Json(shop.create(&new).await?))
}

async fn update(shop: State<Catalogue>, new: Json<Product>) -> Answer<Product> {
    Ok(Json(shop.update(&new).await?))
}

async fn delete(shop: State<Catalogue>, Path(id): Path<i64>) -> Answer<()> {
    Ok(Json(shop.delete(id).await?))
}

/// Always 200: the shop works whatever the cache's concerns are.
async fn health() -> Json<Vec<String>> {
    Json(CacheManager::current().health().concerns.iter().map(ToString::to_string).collect())
}
