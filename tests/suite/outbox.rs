//! Invalidation messages, and the outbox on a real database.

use cache_runtime::outbox::{self, Watch};
use cache_runtime::testing::TestStore;
use cache_runtime::{CacheManager, Invalidation, transaction};
use cache_tests::postgres::Postgres;
use cache_tests::process::Process;
use cache_tests::server::Server;
use cache_tests::{PATIENCE, eventually};
use serde_json::json;
use sqlx::PgPool;

#[test]
fn version_1_messages_are_pinned_and_doubtful_ones_clear() {
    for (message, text) in [
        (
            Invalidation::key("a:b", ("é", 42)),
            r#"{"v":1,"cache":"a:b","encoded_key":"(%C3%A9,42)"}"#,
        ),
        (Invalidation::tag("a", "tea"), r#"{"v":1,"cache":"a","encoded_tag":"tea"}"#),
        (Invalidation::all("a"), r#"{"v":1,"cache":"a","all":true}"#),
    ] {
        assert_eq!(
            (
                serde_json::to_string(&message).unwrap().as_str(),
                serde_json::from_str(text).unwrap()
            ),
            (text, message.clone())
        );
    }
    for (foreign, meant) in [
        (json!({ "cache": "a", "key": ["é", 42] }), Invalidation::key("a", ("é", 42))),
        (json!({ "cache": "a", "key": "42", "v": 1 }), Invalidation::key("a", 42)),
        (json!({ "cache": "a", "tag": "#stamp\n" }), Invalidation::tag("a", "#stamp\n")),
        (json!({ "cache": "a", "key": 42, "v": 2 }), Invalidation::all("a")),
        (json!({ "cache": "a", "key": 42, "tag": 1 }), Invalidation::all("a")),
        (json!({ "cache": "a", "key": { "id": 1 } }), Invalidation::all("a")),
        (json!({ "cache": "a", "key": null }), Invalidation::all("a")),
        (json!({ "cache": "a", "encoded_key": "#bloom" }), Invalidation::all("a")),
    ] {
        assert_eq!(serde_json::from_value::<Invalidation>(foreign).unwrap(), meant);
    }
    assert!(serde_json::from_value::<Invalidation>(json!({ "key": 1 })).is_err());
}

async fn open(postgres: &Postgres) -> PgPool {
    let pool = PgPool::connect(&postgres.url()).await.unwrap();
    tokio::try_join!(outbox::install(&pool), outbox::install(&pool)).unwrap();
    pool
}

async fn rows(pool: &PgPool) -> i64 {
    sqlx::query_scalar("SELECT count(*) FROM cache_outbox").fetch_one(pool).await.unwrap()
}

async fn delivered(pool: &PgPool) {
    eventually("the outbox empties", async || rows(pool).await == 0).await;
}

#[tokio::test]
#[ignore = "needs redis-server and PostgreSQL"]
async fn a_writer_killed_after_its_commit_leaves_nothing_stale_once_a_relay_runs() {
    let (redis, postgres) = (Server::start(), Postgres::start());
    let (pool, manager) = (
        open(&postgres).await,
        CacheManager::builder().redis(redis.url()).deadline(PATIENCE).build().await.unwrap(),
    );
    let cache = manager.cache::<u8>("stock");
    cache.put(1, 1).await;
    cache.put(2, 2).await;
    let mut writer =
        Process::start(env!("CARGO_BIN_EXE_doomed_writer"), &[&redis.url(), &postgres.url()]);
    assert_eq!(writer.receive(), "committed");
    drop(writer);
    assert_eq!(cache.get(1).await, Some(1));
    let _relay = outbox::relay(&manager, &pool);
    delivered(&pool).await;
    assert_eq!((cache.get(1).await, cache.get(2).await), (None, Some(2)));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn several_relays_deliver_in_order_and_keep_rows_through_outages() {
    let (postgres, store) = (Postgres::start(), TestStore::new());
    let (pool, mut relays) = (open(&postgres).await, Vec::new());
    for _ in 0..3 {
        relays.push(outbox::relay(&store.builder().build().await.unwrap(), &pool));
    }
    let messages: Vec<_> = (0..2000).map(|id| Invalidation::key("stock", id)).collect();
    let mut rolled_back = pool.begin().await.unwrap();
    outbox::record(&mut rolled_back, &[Invalidation::all("stock")]).await.unwrap();
    rolled_back.rollback().await.unwrap();
    sqlx::raw_sql(r#"INSERT INTO cache_outbox (message) VALUES ('"nonsense"')"#)
        .execute(&pool)
        .await
        .unwrap();
    outbox::record(&mut pool.acquire().await.unwrap(), &messages).await.unwrap();
    delivered(&pool).await;
    let keys =
        store.evictions().into_iter().map(|eviction| eviction.address().unwrap().key().to_string());
    assert!(keys.eq((0..2000).map(|id| id.to_string())));

    store.fail();
    let calls = store.calls();
    outbox::record(&mut pool.acquire().await.unwrap(), &messages[..1]).await.unwrap();
    eventually("a relay tries twice", async || store.calls() > calls + 2).await;
    assert_eq!(rows(&pool).await, 1);
    let cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND backend_type = 'client backend'";
    sqlx::raw_sql(cut).execute(&pool).await.unwrap();
    store.heal();
    delivered(&PgPool::connect(&postgres.url()).await.unwrap()).await;
    assert!(store.evictions().len() > 2000);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn triggers_evict_old_and_new_keys_and_announce_rows() {
    let (postgres, manager) = (Postgres::start(), CacheManager::local());
    let (pool, name) = (open(&postgres).await, "it's; --");
    let run = async |sql: &'static str| {
        sqlx::raw_sql(sql).execute(&pool).await.unwrap();
        delivered(&pool).await;
    };
    run(r#"CREATE TABLE "Odd table" (tenant text, "the id" bigint, shelf int, seen date)"#).await;
    let watch = async |cache, what| outbox::watch(&pool, "\"Odd table\"", cache, what).await;
    for (cache, what) in [
        (name, Watch::Key(&["tenant", "the id"])),
        ("shelves", Watch::Tag(&["shelf"])),
        ("totals", Watch::All),
    ] {
        watch(cache, what).await.and(watch(cache, what).await).unwrap();
    }
    for unfit in [Watch::Key(&["id"]), Watch::Key(&["seen"])] {
        assert!(watch(name, unfit).await.unwrap_err().to_string().contains("has no column named"));
    }
    let _relay = outbox::relay(&manager, &pool);
    let (keyed, totals) = (manager.cache::<u8>(name), manager.cache::<u8>("totals"));
    let shelf = |number: u8| manager.cache::<u8>("shelves").with_tags([number]);

    keyed.rebuild_bloom(async || Ok::<_, ()>([0; 0])).await.unwrap();
    run(r#"INSERT INTO "Odd table" VALUES ('é', 9007199254740993, 1)"#).await;
    let keys = [("é", 9_007_199_254_740_993_i64), ("é", 2), ("é", 3)];
    assert!(keyed.might_contain(keys[0]).await && !keyed.might_contain(keys[1]).await);
    for (number, key) in (1..).zip(keys) {
        tokio::join!(keyed.put(key, 0), totals.put((), 0));
        shelf(number).put(number, 0).await;
    }
    run(r#"UPDATE "Odd table" SET "the id" = 2, shelf = 2"#).await;
    assert_eq!(keyed.get_many(keys).await.into_keys().collect::<Vec<_>>(), [keys[2]]);
    assert_eq!(
        [shelf(1).get(1).await, shelf(2).get(2).await, shelf(3).get(3).await, totals.get(()).await],
        [None, None, Some(0), None]
    );
    run(r#"TRUNCATE "Odd table""#).await;
    assert_eq!(keyed.get(keys[2]).await, None);

    let record =
        async || outbox::record_scope(&mut pool.acquire().await.unwrap()).await.map(|()| 0);
    for misplaced in [record().await, transaction(totals.put_with((), record())).await] {
        assert!(misplaced.unwrap_err().to_string().contains("after its writers"));
    }
    transaction(record()).await.unwrap();

    run("CREATE TABLE parts (id int) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parts DEFAULT").await;
    outbox::watch(&pool, "parts", "totals", Watch::All).await.unwrap();
    totals.put((), 0).await;
    run("INSERT INTO part VALUES (1)").await;
    assert_eq!(totals.get(()).await, None);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_relay_with_another_prefix_takes_no_row() {
    let postgres = Postgres::start();
    let (pool, stores) = (open(&postgres).await, [TestStore::new(), TestStore::new()]);
    let relay = async |store: &TestStore, prefix| {
        outbox::relay(&store.builder().prefix(prefix).build().await.unwrap(), &pool)
    };
    let _owner = relay(&stores[0], "shop").await;
    for round in 0..20 {
        let _stranger = if round > 0 { Some(relay(&stores[1], "admin").await) } else { None };
        outbox::record(&mut pool.acquire().await.unwrap(), &[Invalidation::all("stock")])
            .await
            .unwrap();
        delivered(&pool).await;
    }
    assert_eq!(stores.map(|store| store.evictions().len()), [20, 0]);
}
