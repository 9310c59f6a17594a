//! Lifetimes, jitter, absent entries and logical expiry, on a manual clock.

use crate::shop::{plain, product, save};
use cache_runtime::{cache_put, cacheable};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::{Env, spawn};
use cache_tests::{MINUTE, SECOND, eventually, on_each_tier};
use futures_util::future::join_all;
use std::time::Duration;

const MILLISECOND: Duration = Duration::from_millis(1);

/// Leaves "old" cached past its `ttl`, and "new" in the database.
async fn expire_product(env: &Env) {
    save(env.db.clone(), 1, "old").await.unwrap();
    env.db.set(1, "new");
    env.advance(40 * MINUTE);
}

/// Asserts that `key` is cached for exactly `life` from now.
async fn assert_lives(env: &Env, cache: &str, key: u64, life: Duration) {
    let cache = env.peer.cache::<String>(cache);
    env.advance(life.saturating_sub(MILLISECOND));
    assert!(cache.lookup(key).await.is_some(), "{cache:?} expired early");
    env.advance(MILLISECOND);
    assert!(cache.lookup(key).await.is_none(), "{cache:?} expired late");
}

#[cacheable(name = "tokens", key = "id", ttl = Duration::from_secs(result.parse().unwrap()), jitter = "100%")]
async fn token(id: u64, expires_in: u64) -> String {
    expires_in.to_string()
}

on_each_tier! {
    async fn entries_live_thirty_minutes_and_absent_ones_five(env) {
        plain(env.db.clone(), 1).await.unwrap();
        assert_lives(env, "plain", 1, 5 * MINUTE).await;
        env.db.set(1, "appeared");
        assert_eq!(plain(env.db.clone(), 1).await, row("appeared"));
        assert_lives(env, "plain", 1, 30 * MINUTE).await;
    }

    async fn an_absent_id_appears_after_null_ttl_and_is_never_served_stale(env) {
        assert_eq!(product(env.db.clone(), 1).await, Ok(None));
        env.db.set(1, "appeared");
        env.advance(299 * SECOND);
        assert_eq!(product(env.db.clone(), 1).await, Ok(None));
        // `null_ttl`, and its third of jitter.
        env.advance(101 * SECOND);
        assert_eq!(product(env.db.clone(), 1).await, row("appeared"));
    }

    async fn a_zero_null_ttl_stores_no_absent_entry_and_drops_the_old_value(env) {
        #[cacheable(name = "no nulls", key = "id", ttl = "1m", null_ttl = "0s", logical_expire = "inline")]
        async fn get(db: &Db, id: u64) -> Row { db.read(id).await }
        env.db.set(1, "tea");
        get(&env.db, 1).await.unwrap();
        env.db.delete(1);
        env.advance(MINUTE);
        assert_eq!(get(&env.db, 1).await, Ok(None));
        let mut gate = env.db.gate();
        let slow = spawn(&env.manager, &env.db, async |db| get(&db, 1).await);
        gate.reached().await;
        assert_eq!((get(&env.db, 1).await, env.db.reads()), (Ok(None), 4));
        slow.abort();
    }

    async fn jitter_spreads_expiry_over_the_added_third(env) {
        let (cache, ids) = (env.manager.cache::<String>("products"), 0..300);
        join_all(ids.clone().map(|id| cache.put(id, "tea".into()))).await;
        let fresh = async || join_all(ids.clone().map(|id| cache.get(id))).await.iter().flatten().count();
        env.advance(Duration::from_secs(30 * 60 - 1));
        assert_eq!(fresh().await, 300);
        env.advance(5 * MINUTE);
        // Eleven standard deviations on either side.
        assert!((55..245).contains(&fresh().await));
        env.advance(5 * MINUTE + SECOND);
        assert_eq!(fresh().await, 0);
    }

    async fn a_computed_ttl_is_exact_and_extremes_do_not_panic(env) {
        token(1, 90).await;
        assert_lives(env, "tokens", 1, 90 * SECOND).await;
        assert_eq!((token(2, 0).await, token(2, u64::MAX).await), ("0".into(), u64::MAX.to_string()));
        assert_lives(env, "tokens", 2, 10 * 365 * 24 * 60 * MINUTE).await;
    }

    async fn never_outlives_any_duration(env) {
        #[cacheable(name = "eternal", key = "1", ttl = "never")]
        async fn get(value: u8) -> u8 { value }
        get(1).await;
        for _ in 0..3 {
            env.advance(3650 * 24 * 60 * MINUTE);
        }
        assert_eq!(get(2).await, 1);
    }

    async fn a_put_inherits_its_readers_settings_before_the_reader_has_run(env) {
        #[cacheable(name = "inherited", key = "id", ttl = "2m", version = 3)]
        async fn get(id: u64) -> String { "loaded".into() }
        #[cache_put(name = "inherited", key = "id")]
        async fn put(id: u64) -> String { "put".into() }
        put(1).await;
        assert_eq!(get(1).await, "put");
        assert_lives(env, "inherited", 1, 2 * MINUTE).await;
    }

    async fn a_put_evicts_when_it_cannot_know_the_readers_ttl(env) {
        #[cache_put(name = "tokens", key = "id")]
        async fn vague(id: u64) -> String { "1".into() }
        #[cache_put(name = "tokens", key = "id", ttl = seconds * SECOND)]
        async fn exact(id: u64, seconds: u32) -> String { "2".into() }
        token(1, 90).await;
        vague(1).await;
        assert_eq!(token(1, 80).await, "80");
        exact(1, 7).await;
        assert_eq!(token(1, 70).await, "2");
        assert_lives(env, "tokens", 1, 7 * SECOND).await;
    }

    async fn readers_that_disagree_each_use_their_own_ttl(env) {
        #[cacheable(name = "disputed", key = "id", ttl = "1m")]
        async fn brief(id: u64) -> String { "brief".into() }
        #[cacheable(name = "disputed", key = "id", ttl = "1h")]
        async fn lasting(id: u64) -> String { "lasting".into() }
        #[cache_put(name = "disputed", key = "id")]
        async fn put(id: u64) -> String { "put".into() }
        lasting(1).await;
        brief(2).await;
        assert_lives(env, "disputed", 2, MINUTE).await;
        assert_eq!(brief(1).await, "lasting");
        put(1).await;
        assert_eq!(brief(1).await, "brief");
    }

    async fn at_logical_expiry_nobody_waits_and_one_refresh_runs(env) {
        expire_product(env).await;
        let mut gate = env.db.gate();
        let callers = (0..100).flat_map(|_| [&env.manager, &env.peer]).map(|manager| spawn(manager, &env.db, |db| product(db, 1)));
        for caller in join_all(callers).await {
            assert_eq!(caller.unwrap(), row("old"));
        }
        gate.reached().await;
        gate.open();
        env.settled("products").await;
        assert_eq!((env.peer.scope(product(env.db.clone(), 1)).await, env.db.reads()), (row("new"), 1));
    }

    async fn a_refresh_that_finds_nothing_replaces_the_old_value(env) {
        expire_product(env).await;
        env.db.delete(1);
        assert_eq!(product(env.db.clone(), 1).await, row("old"));
        env.settled("products").await;
        assert_eq!((product(env.db.clone(), 1).await, env.db.reads()), (Ok(None), 1));
    }

    async fn failed_refreshes_back_off_and_the_old_value_ends_at_stale_ttl(env) {
        #[cacheable(name = "flaky", key = "id", ttl = "1m", logical_expire, stale_ttl = "64s")]
        async fn get(db: Db, id: u64) -> Row { db.read(id).await }
        env.db.set(1, "old");
        get(env.db.clone(), 1).await.unwrap();
        env.db.set_down(true);
        env.advance(MINUTE);
        let mut attempts = Vec::new();
        for second in 0..64 {
            let before = env.db.reads();
            assert_eq!(get(env.db.clone(), 1).await, row("old"));
            env.settled("flaky").await;
            attempts.extend((env.db.reads() > before).then_some(second));
            env.advance(SECOND);
        }
        assert_eq!(attempts, [0, 1, 2, 4, 8, 16, 32, 62]);
        assert_eq!(get(env.db.clone(), 1).await, Err(Down));
    }

    async fn a_panicking_refresh_reaches_no_caller_and_backs_off(env) {
        expire_product(env).await;
        let (caller, gate) = env.paused(|db| product(db, 1)).await;
        gate.panic();
        assert_eq!(caller.await.unwrap(), row("old"));
        env.settled("products").await;
        assert_eq!((product(env.db.clone(), 1).await, env.stats("products").in_flight), (row("old"), 0));
        env.advance(30 * SECOND);
        eventually("a later refresh", async || product(env.db.clone(), 1).await == row("new")).await;
    }

    async fn at_most_eight_refreshes_run_and_later_reads_retry_the_rest(env) {
        for id in 0..50 {
            env.manager.cache("products").put(id, "old".to_string()).await;
            env.db.set(id, "new");
        }
        env.advance(40 * MINUTE);
        let gates: Vec<_> = (0..8).map(|_| env.db.gate()).collect();
        for id in 0..50 {
            assert_eq!(product(env.db.clone(), id).await, row("old"));
        }
        eventually("eight refreshes", async || env.db.reads() >= 8).await;
        gates.into_iter().for_each(cache_tests::origin::Gate::open);
        env.settled("products").await;
        assert_eq!(env.db.reads(), 8);
        eventually("a retry", async || product(env.db.clone(), 49).await == row("new")).await;
    }

    async fn an_inline_refresh_makes_one_caller_wait(env) {
        #[cacheable(name = "inline", key = "id", ttl = "1m", logical_expire = "inline")]
        async fn get(db: &mut Db, id: u64) -> Row { db.read(id).await }
        env.db.set(1, "old");
        get(&mut env.db.clone(), 1).await.unwrap();
        env.db.set(1, "new");
        env.advance(MINUTE);
        let (refresher, gate) = env.paused(async |mut db| get(&mut db, 1).await).await;
        assert_eq!(env.peer.scope(get(&mut env.db.clone(), 1)).await, row("old"));
        gate.open();
        assert_eq!(refresher.await.unwrap(), row("new"));
        assert_eq!((get(&mut env.db.clone(), 1).await, env.db.reads()), (row("new"), 2));
    }
}
