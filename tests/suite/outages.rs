//! The cache never fails a call, the origin is shielded, and evictions arrive.

use crate::shop::{READERS, WRITERS, plain, product, read, save, synced, update, write};
use cache_runtime::BreakerState::{Closed, HalfOpen, Open};
use cache_runtime::store::{Eviction, Key, Subject};
use cache_runtime::{BreakerState, CacheConfig, CacheManager, cache_evict, cacheable};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::{Env, recovered, spawn, stats};
use cache_tests::{MINUTE, PATIENCE, SECOND, eventually, on_custom_store, on_each_tier, on_redis};
use futures_util::future::join_all;
use std::time::Duration;

fn breaker(manager: &CacheManager) -> BreakerState {
    manager.store_status().unwrap().breaker
}

async fn open_breaker(env: &Env) {
    env.store().fail();
    while breaker(&env.manager) != Open {
        env.manager.cache::<u8>("anything").get(1).await;
    }
}

/// Starts loads of 100 keys, and checks that exactly `limit` run until those finish.
async fn assert_loads_at_once(env: &Env, manager: &CacheManager, limit: usize) {
    let (gates, before): (Vec<_>, _) = ((0..100).map(|_| env.db.gate()).collect(), env.db.reads());
    let first = before as u64;
    let misses = stats(manager, "plain").misses;
    let tasks: Vec<_> =
        (first..first + 100).map(|id| spawn(manager, &env.db, |db| plain(db, id))).collect();
    eventually("all miss", async || stats(manager, "plain").misses == misses + 100).await;
    eventually("all hold a lease", async || stats(manager, "plain").in_flight == 100).await;
    eventually("the first run", async || env.db.reads() - before >= limit).await;
    assert_eq!(env.db.reads() - before, limit);
    for gate in gates {
        gate.open();
    }
    assert!(join_all(tasks).await.into_iter().all(|row| row.unwrap().is_ok()));
}

#[cacheable(name = "guarded", key = "id", sync, fallback = "row(&format!(\"no {id} today\"))")]
async fn with_fallback(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable(name = "page", key = "id")]
async fn page(db: Db, id: u64) -> Row {
    with_fallback(db, id).await
}

#[cache_evict(name = "base", key = "id")]
#[cache_evict(name = "derived", all_entries)]
async fn change(id: u64) {}

on_custom_store! {
    async fn the_breaker_opens_at_five_failures_in_ten_and_probes_after_thirty_seconds(env) {
        let (cache, store) = (env.manager.cache::<u8>("anything"), env.store());
        for fails in [true, true, true, true, false, false, false, false, false, false, true, true, true, true] {
            if fails { store.fail() } else { store.heal() }
            cache.get(1).await;
            assert_eq!(breaker(&env.manager), Closed);
        }
        cache.get(1).await;
        for recovers in [false, true] {
            let calls = store.calls();
            env.advance(29 * SECOND);
            assert_eq!((plain(env.db.clone(), 1).await, breaker(&env.manager)), (Ok(None), Open));
            env.advance(SECOND);
            assert_eq!((breaker(&env.manager), store.calls()), (HalfOpen, calls));
            if recovers { store.heal(); }
            cache.get(1).await;
            assert_eq!((breaker(&env.manager), store.calls()), (if recovers { Closed } else { Open }, calls + 1));
        }
    }

    async fn with_the_breaker_open_500_callers_load_once_and_the_copy_lasts_outage_ttl(env) {
        open_breaker(env).await;
        let (leader, gate) = env.paused(|db| synced(db, 1)).await;
        let waiters = env.waiters(&env.manager, "synced", 499, |db| synced(db, 1)).await;
        gate.open();
        join_all(waiters.into_iter().chain([leader])).await;
        env.db.set(1, "new");
        env.advance(Duration::from_millis(999));
        assert_eq!((synced(env.db.clone(), 1).await, env.db.reads()), (Ok(None), 1));
        env.advance(Duration::from_millis(1));
        assert_eq!(synced(env.db.clone(), 1).await, row("new"));
    }

    async fn loads_are_limited_to_64_in_an_outage_and_while_the_store_refills(env) {
        assert_loads_at_once(env, &env.manager, 100).await;
        open_breaker(env).await;
        env.advance(29 * SECOND);
        assert_loads_at_once(env, &env.manager, 64).await;
        env.store().heal();
        env.advance(SECOND);
        assert_loads_at_once(env, &env.manager, 64).await;
        assert_eq!(breaker(&env.manager), Closed);
        env.advance(30 * SECOND);
        assert_loads_at_once(env, &env.manager, 100).await;
    }

    async fn evictions_are_retried_in_order_whatever_the_breaker_says(env) {
        open_breaker(env).await;
        change(1).await;
        change(2).await;
        assert_eq!(env.manager.store_status().unwrap().pending_evictions, 4);
        env.store().heal();
        assert_eq!(env.manager.shutdown().await, 0);
        let key = |text| Eviction::new("base", Subject::Key(Key::from_text(text)));
        let clear = || Eviction::new("derived", Subject::All);
        assert_eq!(env.store().evictions(), [key("1"), clear(), key("2"), clear()]);
        assert_eq!(breaker(&env.manager), HalfOpen);
    }

    async fn too_many_pending_evictions_become_a_clear(env) {
        let cache = env.manager.cache::<u64>("many");
        cache.put(0, 0).await;
        open_breaker(env).await;
        for id in 0..25_000 {
            cache.evict(id).await;
            assert!(env.manager.store_status().unwrap().pending_evictions <= 10_002);
        }
        env.store().heal();
        assert_eq!(env.manager.shutdown().await, 0);
        assert_eq!(env.peer.cache::<u64>("many").get(0).await, None);
    }

    async fn loads_that_await_tasks_of_their_own_outlast_the_outage_limit(env) {
        open_breaker(env).await;
        let cache = env.manager.cache::<u64>("tree");
        let parents: Vec<_> = (0..64).map(|id| {
            let (parent, child) = (cache.clone(), cache.clone());
            let child = async move { child.get_or_load(id + 64, async { id }).await };
            tokio::spawn(async move { parent.get_or_load(id, async { tokio::spawn(child).await.unwrap() }).await })
        }).collect();
        eventually("the children queue", async || env.stats("tree").in_flight == 128).await;
        env.advance(10 * SECOND);
        assert_eq!(join_all(parents).await.into_iter().map(Result::unwrap).sum::<u64>(), 2016);
    }

    async fn the_outage_limit_does_not_excuse_a_nested_call_from_its_own(env) {
        let manager = env.builder().cache("guarded", CacheConfig::new().max_loads(1)).build().await.unwrap();
        env.store().fail();
        let mut gate = env.db.gate();
        let _loading = spawn(&manager, &env.db, |db| page(db, 1));
        gate.reached().await;
        assert_eq!(manager.scope(page(env.db.clone(), 2)).await, row("no 2 today"));
    }
}

on_each_tier! {
    async fn max_loads_queues_the_rest(env) {
        assert_loads_at_once(env, &env.manager_with(CacheConfig::new().max_loads(3)).await, 3).await;
    }

    async fn callers_in_the_queue_take_what_was_loaded_ahead_of_them(env) {
        let manager = env.manager_with(CacheConfig::new().max_loads(1)).await;
        let mut gate = env.db.gate();
        let first = spawn(&manager, &env.db, |db| plain(db, 1));
        gate.reached().await;
        let queued = env.waiters(&manager, "plain", 50, |db| plain(db, 1)).await;
        gate.open();
        join_all(queued.into_iter().chain([first])).await;
        // The next in line may start before the first has stored.
        assert!(env.db.reads() <= 3, "{}", env.db.reads());
    }

    async fn at_max_loads_a_fallback_is_returned_and_not_kept(env) {
        let manager = env.builder().cache("guarded", CacheConfig::new().max_loads(1)).build().await.unwrap();
        let mut gate = env.db.gate();
        let loader = spawn(&manager, &env.db, |db| with_fallback(db, 1));
        gate.reached().await;
        let waiter = env.waiters(&manager, "guarded", 1, |db| with_fallback(db, 1)).await.remove(0);
        assert_eq!(manager.scope(page(env.db.clone(), 2)).await, row("no 2 today"));
        let pages = manager.cache::<String>("page");
        manager.scope(pages.put_with(2, with_fallback(env.db.clone(), 2))).await.unwrap();
        gate.open();
        assert_eq!((loader.await.unwrap(), waiter.await.unwrap()), (Ok(None), Ok(None)));
        assert_eq!(manager.scope(with_fallback(env.db.clone(), 2)).await, Ok(None));
        assert_eq!(manager.scope(page(env.db.clone(), 2)).await, Ok(None));
        assert_eq!((stats(&manager, "guarded").fallbacks, env.db.reads()), (2, 2));
    }

    async fn nested_loads_take_no_permit_and_do_not_wait_on_one(env) {
        let manager = env.manager_with(CacheConfig::new().max_loads(1).sync(true)).await;
        let cache = manager.cache::<u8>("tree");
        let (queued, is_queued) = tokio::sync::oneshot::channel();
        let parent = cache.get_or_load(1, async {
            is_queued.await.unwrap();
            cache.get_or_load(2, async { 2 }).await
        });
        let rival = async {
            eventually("the parent runs", async || stats(&manager, "tree").loads == 1).await;
            tokio::join!(cache.get_or_load(2, async { 2 }), async {
                eventually("the rival queues", async || stats(&manager, "tree").in_flight == 2).await;
                queued.send(()).unwrap();
            }).0
        };
        assert_eq!(tokio::join!(parent, rival), (2, 2));
    }

    async fn again_after_evicts_what_was_read_from_a_lagging_replica(env) {
        #[cache_evict(name = "plain", key = "id", again_after = "500ms")]
        async fn late(id: u64) {}
        #[cache_evict(name = "plain", key = "id", before_invocation, again_after = Duration::from_millis(500))]
        async fn early(id: u64) -> Result<(), Down> { Err(Down) }
        for id in [1, 2, 3] {
            if id == 2 { early(id).await.unwrap_err(); } else { late(id).await }
            plain(env.db.clone(), id).await.unwrap();
            env.db.set(id, "replicated");
            env.advance(Duration::from_millis(499));
            assert_eq!(plain(env.db.clone(), id).await, Ok(None));
            if id == 3 { env.manager.shutdown().await; } else { env.advance(Duration::from_millis(1)) }
            eventually("the second eviction", async || env.peer.scope(plain(env.db.clone(), id)).await == row("replicated")).await;
        }
    }
}

async fn assert_calls_work(env: &Env, manager: &CacheManager) {
    for writer in WRITERS {
        let text = format!("1 {writer}");
        assert_eq!(manager.scope(write(writer, env.db.clone(), &text)).await.unwrap(), text);
        for reader in READERS {
            assert_eq!(manager.scope(read(reader, env.db.clone(), 1)).await, row(&text));
        }
    }
}

const SHORT: Duration = Duration::from_millis(200);

on_redis! {
    async fn a_frozen_redis_fails_no_call_and_loses_no_eviction(env) {
        let (manager, _proxy) = env.proxied(CacheConfig::new(), SHORT).await;
        save(env.db.clone(), 1, "1 before").await.unwrap();
        env.redis().freeze();
        assert_calls_work(env, &manager).await;
        assert_eq!(breaker(&manager), Open);
        env.redis().thaw();
        recovered(&manager).await;
        assert_eq!(plain(env.db.clone(), 1).await, row("1 clear"));
    }

    async fn a_manager_built_while_redis_hangs_caches_once_it_answers(env) {
        env.redis().freeze();
        let manager = env.builder().deadline(SHORT).build().await.unwrap();
        assert_calls_work(env, &manager).await;
        env.redis().thaw();
        eventually("it stores on Redis", async || {
            manager.scope(save(env.db.clone(), 2, "tea")).await.unwrap();
            env.redis().run::<bool>(&["EXISTS", "shop:plain::2"])
        }).await;
    }

    async fn a_key_with_an_undelivered_eviction_is_not_trusted(env) {
        save(env.db.clone(), 1, "old").await.unwrap();
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "-del"]);
        update(env.db.clone(), 1, "new").await.unwrap();
        assert_eq!(plain(env.db.clone(), 1).await, row("new"));
        assert_eq!(env.peer.scope(plain(env.db.clone(), 1)).await, row("old"));
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "+del"]);
        recovered(&env.manager).await;
        assert_eq!(env.peer.scope(plain(env.db.clone(), 1)).await, row("new"));
    }

    async fn a_full_redis_still_evicts_and_old_values_are_still_reloaded(env) {
        for writer in WRITERS {
            save(env.db.clone(), 1, "1 old").await.unwrap();
            env.redis().run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
            write(writer, env.db.clone(), "1 new").await.unwrap();
            assert_eq!(env.peer.scope(plain(env.db.clone(), 1)).await, row("1 new"), "{writer}");
            env.redis().run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
        }
        save(env.db.clone(), 2, "old").await.unwrap();
        env.db.set(2, "new");
        env.redis().run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        env.advance(41 * MINUTE);
        assert_eq!((product(env.db.clone(), 2).await, breaker(&env.manager)), (row("new"), Closed));
    }

    async fn an_outages_copy_does_not_become_a_lasting_entry(env) {
        let inner = env.manager.cache::<u8>("inner");
        let outer = env.manager.local_cache::<Option<u8>>("outer");
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "-mget"]);
        inner.get_or_load(1, async { 1 }).await;
        let load = async |id| outer.get_or_load(id, async { Some(Some(inner.get_or_load(id, async { 2 }).await)) }).await;
        assert_eq!((load(1).await, load(2).await), (Some(Some(1)), Some(Some(2))));
        env.advance(SECOND);
        assert_eq!((load(1).await, env.stats("outer").loads), (Some(Some(2)), 3));
        assert_eq!((load(2).await, env.stats("outer").loads), (Some(Some(2)), 3));
    }

    async fn half_open_connections_are_replaced(env) {
        let (manager, proxy) = env.proxied(CacheConfig::new(), SHORT).await;
        save(env.db.clone(), 1, "tea").await.unwrap();
        let cache = manager.cache::<String>("plain");
        eventually("a hit", async || cache.get(1).await.is_some()).await;
        proxy.silence(false);
        assert_eq!(cache.get(1).await, None);
        eventually("a hit", async || cache.get(1).await.is_some()).await;
    }

    async fn a_late_answer_never_reaches_the_next_read(env) {
        let (manager, proxy) = env.proxied(CacheConfig::new(), PATIENCE).await;
        let cache = manager.cache::<u32>("numbers");
        cache.put(0, 0).await;
        cache.put(1, 1).await;
        proxy.delay(Duration::from_micros(50));
        for _ in 0..2000 {
            let mut abandoned = Box::pin(cache.get(0));
            let _ = futures_util::future::poll_immediate(&mut abandoned).await;
            tokio::task::yield_now().await;
            drop(abandoned);
            assert_eq!(cache.get(1).await, Some(1));
        }
    }
}

#[tokio::test]
async fn shutdown_waits_for_a_delayed_eviction() {
    #[cache_evict(name = "replicated", key = (), again_after = "100ms")]
    async fn change() {}
    let manager = CacheManager::local();
    let start = std::time::Instant::now();
    manager.scope(change()).await;
    manager.shutdown().await;
    assert_eq!(stats(&manager, "replicated").evictions, 2);
    // It cannot be early, however loaded the machine is. The clock is coarse.
    assert!(start.elapsed() >= Duration::from_millis(80));
}
