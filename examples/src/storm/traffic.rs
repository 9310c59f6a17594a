//! Sends requests at a fixed rate, whether or not earlier ones have finished, as a crowd does.

use crate::database::Database;
use anyhow::Result;
use rand::SeedableRng;
use rand::rngs::StdRng;
use std::time::{Duration, Instant};
use tokio::task::JoinSet;

pub const LENGTH: Duration = Duration::from_millis(1600);
pub const BUCKET: Duration = Duration::from_millis(40);
const BUCKETS: usize = (LENGTH.as_millis() / BUCKET.as_millis()) as usize;

pub struct Measurement {
    pub requests: usize,
    /// Database queries that arrived in each `BUCKET`.
    pub queries: [usize; BUCKETS],
    pub p99: Duration,
}

pub async fn send<T, F>(
    db: &Database,
    per_second: f64,
    mut request: impl FnMut(Database, &mut StdRng) -> F,
) -> Result<Measurement>
where
    F: Future<Output = Result<T>> + Send + 'static,
{
    db.take_arrivals();
    let (start, mut rng, mut requests) = (Instant::now(), StdRng::seed_from_u64(1), JoinSet::new());
    while start.elapsed() < LENGTH {
        let due = (start.elapsed().as_secs_f64() * per_second) as usize;
        for _ in requests.len()..due {
            let (sent, response) = (Instant::now(), request(db.clone(), &mut rng));
            requests.spawn(async move { response.await.map(|_| sent.elapsed()) });
        }
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    let mut latencies = requests.join_all().await.into_iter().collect::<Result<Vec<_>>>()?;
    latencies.sort();
    let mut queries = [0; BUCKETS];
    for arrival in db.take_arrivals() {
        let bucket = (arrival - start).div_duration_f64(BUCKET) as usize;
        queries[bucket.min(BUCKETS - 1)] += 1;
    }
    let p99 = latencies.get(latencies.len() * 99 / 100).copied().unwrap_or_default();
    Ok(Measurement { requests: latencies.len(), queries, p99 })
}
