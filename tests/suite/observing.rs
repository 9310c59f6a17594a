//! Statistics, health, `inspect` and the test kit.

use crate::shop::{plain, product, save};
use cache_runtime::testing::TestStore;
use cache_runtime::{CacheManager, Concern, EntryState, cacheable};
use cache_tests::origin::{Db, Row, row};
use cache_tests::{MINUTE, SECOND, eventually, on_custom_store, on_each_tier, on_redis};
use std::time::Duration;

#[cacheable(name = "counted", key = "id", guard = "id > 0")]
async fn counted(db: Db, id: u64) -> Row {
    db.read(id).await
}

async fn traffic(manager: &CacheManager, hits: usize, loads: std::ops::Range<u64>) {
    let cache = manager.cache::<u8>("judged");
    for id in loads.chain(std::iter::repeat_n(0, hits)) {
        cache.get_or_load(id, async { 0 }).await;
    }
}

on_each_tier! {
    async fn each_call_is_counted_once_with_its_time(env) {
        let (load, gate) = env.paused(|db| counted(db, 1)).await;
        env.advance(2 * SECOND);
        gate.open();
        load.await.unwrap().unwrap();
        for id in [1, 1, 0] {
            counted(env.db.clone(), id).await.unwrap();
        }
        let stats = env.stats("counted");
        assert_eq!((stats.hits(), stats.absent_hits, stats.misses, stats.loads, stats.guarded), (2, 2, 1, 1, 1));
        assert_eq!((stats.load_millis, stats.read_millis), (2000, 2000));
    }

    async fn inspect_gives_a_keys_name_state_and_life(env) {
        let cache = env.manager.cache::<String>("products");
        let state = async |id: u64| cache.inspect(id).await.unwrap().state;
        let (load, gate) = env.paused(|db| product(db, 2)).await;
        assert!(cache.inspect(2).await.unwrap().is_loading);
        gate.open();
        load.await.unwrap().unwrap();
        save(env.db.clone(), 1, "tea").await.unwrap();
        assert_eq!([state(1).await, state(2).await, state(3).await], [EntryState::Fresh, EntryState::Absent, EntryState::Missing]);
        assert_eq!(cache.inspect("1").await.unwrap().state, EntryState::Unreadable);
        env.advance(10 * MINUTE);
        let info = env.manager.cache::<String>("plain").inspect(1).await.unwrap();
        assert_eq!((info.fresh_for, info.expires_in, info.is_loading), (20 * MINUTE, 20 * MINUTE, false));
        env.advance(31 * MINUTE);
        assert_eq!((state(1).await, env.stats("products").hits()), (EntryState::Old, 0));
    }
}

on_custom_store! {
    async fn health_judges_the_recent_hit_rate_and_load(env) {
        let concerns = || env.manager.health().concerns;
        traffic(&env.manager, 0, 0..99).await;
        assert_eq!(concerns(), []);
        traffic(&env.manager, 0, 99..100).await;
        assert_eq!(concerns(), [Concern::HitRate { cache: "judged".into(), rate: 0.0 }]);
        for minute in 1..=3 {
            env.advance(MINUTE);
            concerns();
            traffic(&env.manager, 1000, minute * 100..minute * 100 + 100).await;
        }
        env.advance(MINUTE);
        assert_eq!(concerns(), []);
        traffic(&env.manager, 1000, 1000..1150).await;
        assert_eq!(concerns(), [Concern::OriginLoad { cache: "judged".into(), factor: 2.5 }]);
    }

    async fn health_judges_the_mean_latency(env) {
        traffic(&env.manager, 99, 0..0).await;
        env.manager.cache::<u8>("judged").get_or_load(1, async { env.advance(11 * SECOND); 0 }).await;
        assert_eq!(env.manager.health().concerns, [Concern::Latency { cache: "judged".into(), mean: Duration::from_millis(110) }]);
    }

    async fn health_flags_an_open_breaker_and_a_backlog(env) {
        env.store().fail();
        for id in 0..5 {
            env.manager.cache::<u8>("judged").evict(id).await;
        }
        assert_eq!(env.manager.health().concerns, [Concern::Breaker, Concern::Unsubscribed, Concern::Backlog(5)]);
        env.store().heal();
    }
}

on_redis! {
    async fn health_flags_a_full_or_crowded_redis_and_inspect_names_the_key(env) {
        let info = env.manager.cache::<u8>("pairs").inspect(("a b", 1)).await.unwrap();
        assert_eq!((info.redis_key.as_deref(), env.manager.health().concerns), (Some("shop:pairs::(a b,1)"), vec![]));
        let clients = env.redis().run::<String>(&["CLIENT", "LIST"]).lines().count().to_string();
        env.redis().run::<()>(&["CONFIG", "SET", "maxmemory", "1", "maxclients", &clients]);
        eventually("a heartbeat", async || matches!(env.manager.health().concerns[..], [Concern::Memory(_), Concern::Connections(_)])).await;
    }
}

#[tokio::test]
async fn the_test_store_stalls_and_its_jitter_repeats() {
    let (mut lives, db) = (Vec::new(), Db::default());
    db.set(1, "tea");
    for store in [TestStore::new(), TestStore::new()] {
        let manager = store.builder().build().await.unwrap();
        manager.scope(product(db.clone(), 1)).await.unwrap();
        lives.push(manager.cache::<String>("products").inspect(1).await.unwrap().fresh_for);
        store.stall();
        assert_eq!(manager.scope(plain(db.clone(), 1)).await, row("tea"));
        assert_eq!(manager.stats()["plain"].degraded_reads, 1);
    }
    assert!(lives[0] == lives[1] && lives[0] > 30 * MINUTE);
}
