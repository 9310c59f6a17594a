//! Commits a write with its outbox row, and waits to be killed before it can evict.

use cache_runtime::{CacheManager, cache_evict, outbox, transaction};

#[cache_evict(name = "stock", key = "id")]
async fn sell(id: u64) {}

#[tokio::main]
async fn main() -> sqlx::Result<()> {
    let [_, redis, postgres] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("usage: doomed_writer REDIS POSTGRES")
    };
    CacheManager::builder().redis(redis).build().await.unwrap().install().unwrap();
    let pool = sqlx::PgPool::connect(postgres).await?;
    transaction(async {
        let mut tx = pool.begin().await?;
        sell(1).await;
        outbox::record_scope(&mut tx).await?;
        tx.commit().await?;
        println!("committed");
        std::future::pending().await
    })
    .await
}
