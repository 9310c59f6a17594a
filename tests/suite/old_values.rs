//! `stale_if_error`, `soft_timeout`, and loads that hang.

use crate::shop::{product, save};
use cache_runtime::{CacheConfig, cacheable};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::{Env, spawn, stats};
use cache_tests::{MINUTE, SECOND, eventually, on_each_tier};

#[cacheable(name = "resilient", key = "id", ttl = "1m", stale_if_error, stale_ttl = "10m")]
async fn resilient(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable(name = "punctual", key = "id", ttl = "1m", soft_timeout = "1s")]
async fn punctual(db: Db, id: u64) -> Row {
    db.read(id).await
}

/// Leaves both caches with an old value, and the database with a newer one.
async fn age(env: &Env) {
    env.db.set(1, "old");
    resilient(env.db.clone(), 1).await.and(punctual(env.db.clone(), 1).await).unwrap();
    env.db.set(1, "new");
    env.advance(MINUTE);
}

on_each_tier! {
    async fn an_error_gives_the_old_value_until_stale_ttl(env) {
        age(env).await;
        env.db.set_down(true);
        assert_eq!((resilient(env.db.clone(), 1).await, resilient(env.db.clone(), 2).await), (row("old"), Err(Down)));
        env.advance(9 * MINUTE);
        assert_eq!(env.peer.scope(resilient(env.db.clone(), 1)).await, row("old"));
        env.advance(MINUTE);
        assert_eq!(resilient(env.db.clone(), 1).await, Err(Down));
    }

    async fn a_reload_that_works_replaces_the_old_value(env) {
        age(env).await;
        for _ in 0..2 {
            assert_eq!((resilient(env.db.clone(), 1).await, punctual(env.db.clone(), 1).await), (row("new"), row("new")));
        }
        assert_eq!(env.db.reads(), 4);
    }

    async fn an_error_does_not_revive_a_value_evicted_meanwhile(env) {
        age(env).await;
        let (reload, gate) = env.paused(|db| resilient(db, 1)).await;
        env.manager.cache::<String>("resilient").evict(1).await;
        gate.fail();
        assert_eq!(reload.await.unwrap(), Err(Down));
    }

    async fn a_slow_reload_gives_everyone_the_old_value_and_goes_on(env) {
        age(env).await;
        let (first, gate) = env.paused(|db| punctual(db, 1)).await;
        let second = spawn(&env.peer, &env.db, |db| punctual(db, 1));
        if env.is_shared() { env.watched("punctual::1").await } else { tokio::task::yield_now().await }
        assert!(!first.is_finished() && !second.is_finished());
        env.advance(SECOND);
        assert_eq!((first.await.unwrap(), second.await.unwrap()), (row("old"), row("old")));
        gate.open();
        env.settled("punctual").await;
        assert_eq!((punctual(env.db.clone(), 1).await, env.db.reads()), (row("new"), 3));
    }

    async fn a_reload_in_time_reaches_those_who_wait(env) {
        age(env).await;
        let (first, gate) = env.paused(|db| punctual(db, 1)).await;
        let second = spawn(&env.peer, &env.db, |db| punctual(db, 1));
        if env.is_shared() { env.watched("punctual::1").await } else { tokio::task::yield_now().await }
        gate.open();
        assert_eq!((first.await.unwrap(), second.await.unwrap(), env.db.reads()), (row("new"), row("new"), 3));
    }

    async fn a_soft_timeout_does_not_revive_a_value_evicted_meanwhile(env) {
        age(env).await;
        let (reload, gate) = env.paused(|db| punctual(db, 1)).await;
        env.manager.cache::<String>("punctual").evict(1).await;
        env.advance(2 * MINUTE);
        tokio::task::yield_now().await;
        gate.open();
        assert_eq!(reload.await.unwrap(), row("new"));
    }

    async fn errors_and_panics_in_time_reach_the_caller(env) {
        age(env).await;
        let (reload, gate) = env.paused(|db| punctual(db, 1)).await;
        gate.fail();
        assert_eq!(reload.await.unwrap(), Err(Down));
        env.settled("punctual").await;
        env.advance(SECOND);
        let (reload, gate) = env.paused(|db| punctual(db, 1)).await;
        gate.panic();
        assert!(reload.await.unwrap_err().is_panic());
    }

    async fn a_hung_refresh_is_dropped_and_replaced(env) {
        save(env.db.clone(), 1, "old").await.unwrap();
        env.db.set(1, "new");
        env.advance(41 * MINUTE);
        let (stale, _hung) = env.paused(|db| product(db, 1)).await;
        assert_eq!(stale.await.unwrap(), row("old"));
        env.advance(12 * MINUTE);
        env.settled("products").await;
        env.advance(MINUTE);
        eventually("another refresh", async || product(env.db.clone(), 1).await == row("new")).await;
    }

    async fn a_hung_loader_does_not_make_an_unstored_answer_last(env) {
        let config = CacheConfig::new().sync(true).null_ttl(std::time::Duration::ZERO);
        let cache = env.manager.cache::<String>("hung").with_config(config);
        let load = |db: Db| {
            let cache = cache.clone();
            async move { cache.get_or_load(1, db.read(1)).await }
        };
        let _hung = env.paused(load).await;
        let waiter = env.waiters(&env.manager, "hung", 1, load).await.remove(0);
        env.advance(3 * SECOND);
        assert_eq!(waiter.await.unwrap(), Ok(None));
        env.db.set(1, "new");
        assert_eq!((load(env.db.clone()).await, stats(&env.manager, "hung").loads), (row("new"), 3));
    }
}
