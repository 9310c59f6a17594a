//! A real SQLite database on one thread. Queries queue for it, as they would for a small pool.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension};
use serde::{Deserialize, Serialize};
use std::sync::{Arc, Mutex, mpsc};
use std::time::Instant;
use tokio::sync::oneshot;

pub const PRODUCTS: i64 = 500;

/// `reviews` has no index, so a product page costs a scan, whether or not the product exists.
const SCHEMA: &str = "
    CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL);
    CREATE TABLE reviews (product INTEGER NOT NULL, stars INTEGER NOT NULL);
    WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < 40000)
    INSERT INTO reviews SELECT 1 + i % 500, 1 + i * i % 7 % 5 FROM n;
    INSERT INTO products SELECT DISTINCT product, 'Product ' || product FROM reviews;";
const PRODUCT: &str = "
    SELECT id, name, stars FROM (SELECT avg(stars) AS stars FROM reviews WHERE product = ?1)
    CROSS JOIN products ON id = ?1";
const RANKING: &str = "
    SELECT id, name, avg(stars) FROM reviews JOIN products ON id = product
    GROUP BY name ORDER BY 3 DESC";

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    pub id: i64,
    name: String,
    stars: f64,
}

fn product(row: &rusqlite::Row) -> rusqlite::Result<Product> {
    Ok(Product { id: row.get(0)?, name: row.get(1)?, stars: row.get(2)? })
}

type Job = Box<dyn FnOnce(&Connection) + Send>;

#[derive(Clone)]
pub struct Database {
    jobs: mpsc::Sender<Job>,
    arrivals: Arc<Mutex<Vec<Instant>>>,
}

impl Database {
    pub fn open() -> Result<Self> {
        let connection = Connection::open_in_memory()?;
        connection.execute_batch(SCHEMA)?;
        let (jobs, queue) = mpsc::channel::<Job>();
        std::thread::spawn(move || queue.iter().for_each(|job| job(&connection)));
        Ok(Self { jobs, arrivals: Arc::default() })
    }

    async fn query<T: Send + 'static>(
        &self,
        run: impl FnOnce(&Connection) -> rusqlite::Result<T> + Send + 'static,
    ) -> Result<T> {
        self.arrivals.lock().unwrap().push(Instant::now());
        let (answer, answered) = oneshot::channel();
        // If the thread has gone, the job is dropped and the wait below fails.
        let _ = self.jobs.send(Box::new(move |connection| drop(answer.send(run(connection)))));
        Ok(answered.await??)
    }

    pub async fn product(&self, id: i64) -> Result<Option<Product>> {
        self.query(move |db| db.prepare_cached(PRODUCT)?.query_row([id], product).optional()).await
    }

    pub async fn ids(&self) -> Result<Vec<i64>> {
        self.query(|db| {
            db.prepare("SELECT id FROM products")?.query_map([], |row| row.get(0))?.collect()
        })
        .await
    }

    /// Every product, best first.
    pub async fn ranking(&self) -> Result<Vec<Product>> {
        self.query(|db| db.prepare_cached(RANKING)?.query_map([], product)?.collect()).await
    }

    /// When each query since the last call arrived.
    pub fn take_arrivals(&self) -> Vec<Instant> {
        std::mem::take(&mut self.arrivals.lock().unwrap())
    }
}
