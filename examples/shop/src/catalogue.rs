//! The queries, and how each is cached. The SQL suits both SQLite and PostgreSQL.

use cache_runtime::{cache_evict, cache_put, cacheable, cacheable_many, transaction};
use serde::{Deserialize, Serialize};
use sqlx::any::{AnyPoolOptions, AnyRow};
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Result, Row};
use std::collections::HashMap;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS products (
        id BIGINT PRIMARY KEY, name TEXT NOT NULL, category TEXT NOT NULL, cents BIGINT NOT NULL,
        sold BIGINT NOT NULL DEFAULT 0
    );
    INSERT INTO products SELECT * FROM (VALUES
        (1, 'Sencha', 'tea', 650, 40), (2, 'Assam', 'tea', 480, 75), (3, 'Mocha', 'coffee', 900, 60)
    ) AS samples WHERE NOT EXISTS (SELECT 1 FROM products)";

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    pub id: i64,
    name: String,
    category: String,
    cents: i64,
}

fn product(row: AnyRow) -> Result<Product> {
    Ok(Product {
        id: row.try_get("id")?,
        name: row.try_get("name")?,
        category: row.try_get("category")?,
        cents: row.try_get("cents")?,
    })
}

#[derive(Clone)]
pub struct Catalogue(AnyPool);

impl Catalogue {
    pub async fn open(url: &str) -> Result<Self> {
        sqlx::any::install_default_drivers();
        // A database in memory lasts as long as its one connection.
        let single = AnyPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
        let pool = if url.starts_with("sqlite") { single } else { AnyPoolOptions::new() }
            .connect(url)
            .await?;
        sqlx::raw_sql(SCHEMA).execute(&pool).await?;
        Ok(Self(pool))
    }

    pub async fn ids(&self) -> Result<Vec<i64>> {
        sqlx::query_scalar("SELECT id FROM products").fetch_all(&self.0).await
    }

    #[cacheable(
        name = "products",
        key = "id",
        ttl = "30m",
        jitter = "1/3",
        sync,
        null_ttl = "5m",
        logical_expire,
        guard = "id > 0",
        bloom
    )]
    pub async fn product(&self, id: i64) -> Result<Option<Product>> {
        let query = sqlx::query("SELECT * FROM products WHERE id = $1").bind(id);
        query.try_map(product).fetch_optional(&self.0).await
    }

    #[cacheable_many(name = "products", keys = "ids", guard = "|id| *id > 0")]
    pub async fn products(&self, ids: &[i64]) -> Result<HashMap<i64, Product>> {
        let list = ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        let query =
            sqlx::query(AssertSqlSafe(format!("SELECT * FROM products WHERE id IN ({list})")));
        let found = query.persistent(false).try_map(product).fetch_all(&self.0).await?;
        Ok(found.into_iter().map(|product| (product.id, product)).collect())
    }

    /// Lists cache ids alone, so that a change of price reaches them through `products`.
    #[cacheable(name = "searches", key = "(category, text)", tags = [category], ttl = "5m", sync)]
    pub async fn search(&self, category: &str, text: &str) -> Result<Vec<i64>> {
        let sql = "SELECT id FROM products WHERE category = $1 AND lower(name) LIKE $2 ESCAPE '!' ORDER BY id LIMIT 100";
        let literal = text.to_lowercase().replace('!', "!!").replace('%', "!%").replace('_', "!_");
        sqlx::query_scalar(sql).bind(category).bind(format!("%{literal}%")).fetch_all(&self.0).await
    }

    #[cacheable(name = "best-sellers", key = (), ttl = "10s", sync, logical_expire)]
    pub async fn best_sellers(&self) -> Result<Vec<i64>> {
        sqlx::query_scalar("SELECT id FROM products ORDER BY sold DESC LIMIT 10")
            .fetch_all(&self.0)
            .await
    }

    pub async fn create(&self, new: &Product) -> Result<Product> {
        transaction(async {
            let mut tx = self.0.begin().await?;
            let created = insert(&mut tx, new).await?;
            tx.commit().await.map(|()| created)
        })
        .await
    }

    /// Fails with `RowNotFound` if there is no such product, as `delete` does.
    pub async fn update(&self, new: &Product) -> Result<Product> {
        transaction(async {
            let mut tx = self.0.begin().await?;
            let old_category = lock(&mut tx, new.id).await?;
            let updated = change(&mut tx, new, &old_category).await?;
            tx.commit().await.map(|()| updated)
        })
        .await
    }

    pub async fn delete(&self, id: i64) -> Result<()> {
        transaction(async {
            let mut tx = self.0.begin().await?;
            let category = lock(&mut tx, id).await?;
            remove(&mut tx, id, &category).await?;
            tx.commit().await
        })
        .await
    }
}

/// Locks a row, and gives its category.
async fn lock(tx: &mut AnyConnection, id: i64) -> Result<String> {
    sqlx::query_scalar("UPDATE products SET id = id WHERE id = $1 RETURNING category")
        .bind(id)
        .fetch_one(tx)
        .await
}

async fn save(tx: &mut AnyConnection, sql: &'static str, new: &Product) -> Result<Product> {
    let query = sqlx::query(sql).bind(new.id).bind(&new.name).bind(&new.category).bind(new.cents);
    query.try_map(product).fetch_one(tx).await
}

#[cache_put(name = "products", key = "new.id")]
#[cache_evict(name = "searches", tags = [new.category])]
async fn insert(tx: &mut AnyConnection, new: &Product) -> Result<Product> {
    save(tx, "INSERT INTO products VALUES ($1, $2, $3, $4, 0) RETURNING *", new).await
}

#[cache_put(name = "products", key = "new.id")]
#[cache_evict(name = "searches", tags = [old_category, new.category])]
async fn change(tx: &mut AnyConnection, new: &Product, old_category: &str) -> Result<Product> {
    save(
        tx,
        "UPDATE products SET name = $2, category = $3, cents = $4 WHERE id = $1 RETURNING *",
        new,
    )
    .await
}

#[cache_evict(name = "products", key = "id")]
#[cache_evict(name = "searches", tags = [category])]
async fn remove(tx: &mut AnyConnection, id: i64, category: &str) -> Result<()> {
    sqlx::query("DELETE FROM products WHERE id = $1").bind(id).execute(tx).await.map(drop)
}
