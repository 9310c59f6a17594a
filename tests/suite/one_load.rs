//! One load per key (G5).

use crate::shop::synced;
use cache_runtime::{CacheConfig, cacheable};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::{spawn, stats};
use cache_tests::{SECOND, eventually, on_each_tier, on_redis, on_shared_tiers};
use futures_util::future::join_all;
use tokio::task::JoinHandle;

async fn results(tasks: impl IntoIterator<Item = JoinHandle<Row>>) -> Vec<Row> {
    join_all(tasks).await.into_iter().map(Result::unwrap).collect()
}

async fn assert_all(tasks: impl IntoIterator<Item = JoinHandle<Row>>, expected: Row) {
    let results = results(tasks).await;
    assert!(!results.is_empty() && results.iter().all(|result| *result == expected), "{results:?}");
}

#[cacheable(name = "unstored", key = "id", sync, unless = "true")]
async fn unstored(db: Db, id: u64) -> Row {
    db.read(id).await
}

on_each_tier! {
    async fn callers_on_a_cold_key_share_one_load(env) {
        env.db.set(1, "tea");
        let gate = env.db.gate();
        let mut callers = Vec::new();
        for manager in [&env.manager, &env.peer] {
            callers.extend(env.waiters(manager, "synced", 100, |db| synced(db, 1)).await);
        }
        gate.open();
        assert_all(callers, row("tea")).await;
        assert_eq!(env.db.reads(), 1);
        assert_eq!((env.stats("synced").in_flight, stats(&env.peer, "synced").in_flight), (0, 0));
    }

    async fn other_keys_do_not_wait(env) {
        synced(env.db.clone(), 3).await.unwrap();
        let (first, first_gate) = env.paused(|db| synced(db, 1)).await;
        let (second, second_gate) = env.paused(|db| synced(db, 2)).await;
        assert_eq!(synced(env.db.clone(), 3).await, Ok(None));
        second_gate.open();
        first_gate.open();
        assert_all([first, second], Ok(None)).await;
    }

    async fn one_waiter_takes_over_from_a_cancelled_or_panicking_loader(env) {
        for (id, panics) in [(1, false), (2, true)] {
            env.db.set(id, "tea");
            let before = env.db.reads();
            let (leader, gate) = env.paused(|db| synced(db, id)).await;
            let mut waiters = env.waiters(&env.manager, "synced", 25, |db| synced(db, id)).await;
            waiters.extend(env.waiters(&env.peer, "synced", 25, |db| synced(db, id)).await);
            if panics { gate.panic() } else { leader.abort() }
            assert_eq!(leader.await.unwrap_err().is_panic(), panics);
            assert_all(waiters, row("tea")).await;
            assert_eq!((env.db.reads() - before, env.stats("synced").in_flight), (2, 0));
        }
    }

    async fn after_err_one_waiter_retries_for_all(env) {
        env.db.set(1, "tea");
        let (leader, gate) = env.paused(|db| synced(db, 1)).await;
        let waiters = env.waiters(&env.manager, "synced", 50, |db| synced(db, 1)).await;
        gate.fail();
        assert_eq!(leader.await.unwrap(), Err(Down));
        assert_all(waiters, row("tea")).await;
        assert_eq!(synced(env.db.clone(), 1).await, row("tea"));
        assert_eq!(env.db.reads(), 2);
    }

    async fn a_hundred_callers_of_a_failing_body_finish_in_three_rounds(env) {
        for (id, waiting_in) in [(1, &env.manager), (2, &env.peer)] {
            let before = env.db.reads();
            let (leader, first_round) = env.paused(|db| synced(db, id)).await;
            let waiters = env.waiters(waiting_in, "synced", 99, |db| synced(db, id)).await;
            if id == 2 {
                env.watched("synced::2").await;
            }
            let mut second_round = env.db.gate();
            first_round.fail();
            second_round.reached().await;
            let mut third_round: Vec<_> = (0..98).map(|_| env.db.gate()).collect();
            assert_eq!(env.db.reads() - before, 2);
            second_round.fail();
            // All of the rest are inside the body at once, before any of them has failed.
            for gate in &mut third_round {
                gate.reached().await;
            }
            drop(third_round);
            assert_all(waiters.into_iter().chain([leader]), Err(Down)).await;
            assert_eq!((synced(env.db.clone(), id).await, env.db.reads() - before), (Ok(None), 101));
        }
    }

    async fn each_lock_wait_releases_one_more_waiter_and_the_first_to_finish_stores(env) {
        for (id, waiting_in) in [(1, &env.manager), (2, &env.peer)] {
            env.db.set(id, "tea");
            let before = env.db.reads();
            let (_hung, _first) = env.paused(|db| synced(db, id)).await;
            let waiters = env.waiters(waiting_in, "synced", 20, |db| synced(db, id)).await;
            let (mut second, mut third) = (env.db.gate(), env.db.gate());
            env.advance(3 * SECOND);
            second.reached().await;
            env.advance(3 * SECOND);
            third.reached().await;
            third.open();
            eventually("all but one finish", async || waiters.iter().filter(|task| task.is_finished()).count() == 19).await;
            assert_eq!((synced(env.db.clone(), id).await, env.db.reads() - before), (row("tea"), 3));
            second.open();
            assert_all(waiters, row("tea")).await;
        }
    }

    async fn waiters_get_a_value_that_is_not_stored(env) {
        env.db.set(1, "tea");
        let (leader, gate) = env.paused(|db| unstored(db, 1)).await;
        let waiters = env.waiters(&env.manager, "unstored", 20, |db| unstored(db, 1)).await;
        gate.open();
        assert_all(waiters.into_iter().chain([leader]), row("tea")).await;
        assert_eq!((env.db.reads(), env.stats("unstored").joined_loads), (1, 20));
        assert_eq!(env.manager.cache::<String>("unstored").get(1).await, None);
    }

    async fn waiters_get_a_value_that_does_not_fit(env) {
        let manager = env.builder().cache("synced", CacheConfig::new().capacity(0).local(true)).build().await.unwrap();
        let gate = env.db.gate();
        let callers = env.waiters(&manager, "synced", 20, |db| synced(db, 1)).await;
        gate.open();
        assert_all(callers, Ok(None)).await;
        assert_eq!((env.db.reads(), stats(&manager, "synced").local_entries), (1, 0));
    }

    async fn reentering_a_key_does_not_deadlock(_env) {
        #[cacheable(name = "reentrant", key = "id", sync)]
        async fn nested(id: u8, depth: u8) -> u8 {
            if depth == 0 { 0 } else { Box::pin(nested(id, depth - 1)).await + 1 }
        }
        assert_eq!((nested(1, 3).await, nested(1, 0).await), (3, 3));
    }

    async fn stacks_in_opposite_orders_do_not_deadlock(env) {
        #[cacheable(name = ["left", "right"], key = "id", sync)]
        async fn forward(db: Db, id: u64) -> Row { db.read(id).await }
        #[cacheable(name = ["right", "left"], key = "id", sync)]
        async fn backward(db: Db, id: u64) -> Row { db.read(id).await }
        let calls = (0..40).flat_map(|id| [spawn(&env.manager, &env.db, |db| forward(db, id)), spawn(&env.peer, &env.db, |db| backward(db, id))]);
        assert_all(calls, Ok(None)).await;
    }

    async fn a_miss_runs_on_the_callers_task(_env) {
        tokio::task_local!(static REQUEST: u8);
        #[cacheable(name = "request", sync, logical_expire)]
        async fn request() -> u8 { REQUEST.get() }
        assert_eq!(REQUEST.scope(7, request()).await, 7);
    }
}

on_shared_tiers! {
    async fn other_processes_each_load_an_unstored_value_once_and_side_by_side(env) {
        let third = env.builder().build().await.unwrap();
        let (leader, gate) = env.paused(|db| unstored(db, 1)).await;
        let mut waiters = env.waiters(&env.peer, "unstored", 10, |db| unstored(db, 1)).await;
        waiters.extend(env.waiters(&third, "unstored", 10, |db| unstored(db, 1)).await);
        env.watched("unstored::1").await;
        let mut gates = [env.db.gate(), env.db.gate()];
        gate.open();
        for gate in &mut gates {
            gate.reached().await;
        }
        gates.into_iter().for_each(cache_tests::origin::Gate::open);
        assert_all(waiters.into_iter().chain([leader]), Ok(None)).await;
        assert_eq!(env.db.reads(), 3);
    }

    async fn a_waiter_that_leaves_passes_its_watch_on(env) {
        let (leader, gate) = env.paused(|db| synced(db, 1)).await;
        let watcher = env.waiters(&env.peer, "synced", 1, |db| synced(db, 1)).await.remove(0);
        let others = env.waiters(&env.peer, "synced", 5, |db| synced(db, 1)).await;
        watcher.abort();
        watcher.await.unwrap_err();
        gate.open();
        assert_all(others.into_iter().chain([leader]), Ok(None)).await;
        assert_eq!(env.db.reads(), 1);
    }
}

on_redis! {
    async fn a_slow_load_keeps_its_lease_by_renewing_it(env) {
        let (leader, gate) = env.paused(|db| synced(db, 1)).await;
        let record = || env.redis().run::<String>(&["GET", "shop:synced::1"]);
        for _ in 0..8 {
            let before = record();
            env.advance(4 * SECOND);
            eventually("the lease is renewed", async || record() != before).await;
        }
        let waiters = env.waiters(&env.peer, "synced", 5, |db| synced(db, 1)).await;
        gate.open();
        assert_all(waiters.into_iter().chain([leader]), Ok(None)).await;
        assert_eq!(env.db.reads(), 1);
    }
}
