//! What is particular to Redis.

use crate::shop::{READERS, WRITERS, plain, product, read, save, synced, update, write};
use cache_runtime::{BuildError, CacheConfig, CacheManager};
use cache_tests::origin::{Db, row};
use cache_tests::server::Server;
use cache_tests::tiers::{spawn, stats};
use cache_tests::{PATIENCE, eventually, on_redis};
use futures_util::future::join_all;
use std::time::Duration;
use tokio::sync::Barrier;

on_redis! {
    async fn an_entry_is_one_readable_string_in_format_1(env) {
        let manager = env.builder().prefix(" shop: ").build().await.unwrap();
        env.redis().run::<()>(&["SET", "shop:plain::#stamp", "00000000000000ab"]);
        manager.scope(save(env.db.clone(), 42, "tea")).await.unwrap();
        let golden = "c1 00000000000000ab 17f64e925d8b8b45 1800001 1800001\n\"tea\"";
        assert_eq!(env.redis().run::<String>(&["GET", "shop:plain::42"]), golden);
        env.redis().run::<()>(&["SET", "shop:plain::43", golden]);
        assert_eq!(plain(env.db.clone(), 43).await, row("tea"));
    }

    async fn every_key_but_the_stamps_expires(env) {
        save(env.db.clone(), 1, "tea").await.unwrap();
        plain(env.db.clone(), 2).await.unwrap();
        let _loading = env.paused(|db| plain(db, 3)).await;
        let life = |key: &str| env.redis().run::<i64>(&["TTL", key]);
        for (key, seconds) in [("plain::1", 1800), ("plain::2", 300), ("plain::3", 10)] {
            assert!((1..=seconds).contains(&life(&format!("shop:{key}"))), "{key}");
        }
        assert!((86_400..=88_800).contains(&life("shop:products::1")));
        let keys: Vec<String> = env.redis().run(&["KEYS", "*"]);
        assert!(keys.iter().all(|key| key.ends_with("::#stamp") || life(key) > 0), "{keys:?}");
    }

    async fn a_hit_is_one_read_and_concurrent_hits_leave_together(env) {
        save(env.db.clone(), 1, "tea").await.unwrap();
        let counts = || ["mget", "evalsha"].map(|command| env.redis().calls_of(command));
        let [reads, scripts] = counts();
        plain(env.db.clone(), 1).await.unwrap();
        assert_eq!(counts(), [reads + 1, scripts]);
        let hits = join_all((0..100).map(|_| spawn(&env.manager, &env.db, |db| plain(db, 1)))).await;
        assert!(hits.into_iter().all(|hit| hit.unwrap() == row("tea")));
        assert!(counts()[0] <= reads + 10 && counts()[1] == scripts, "{:?}", counts());
    }

    async fn batches_give_each_caller_its_own_key_and_cache(env) {
        let places = || (0..1000_u32).map(|n| (env.manager.cache::<u32>(["odd", "even"][n as usize % 2]), n));
        join_all(places().map(async |(cache, n)| cache.put(n / 2, n).await)).await;
        let found = join_all(places().map(async |(cache, n)| cache.get(n / 2).await)).await;
        assert_eq!(found, (0..1000).map(Some).collect::<Vec<_>>());
    }

    async fn overlapping_fills_leave_together_and_each_is_checked_alone(env) {
        let cache = env.manager.cache::<u32>("filled");
        cache.get_or_load("stamped", async { 0 }).await;
        let scripts = env.redis().calls_of("evalsha");
        let (loading, evicted) = (Barrier::new(201), Barrier::new(201));
        let load = async |id| (loading.wait().await, evicted.wait().await, id).2;
        let evict_odd = async {
            loading.wait().await;
            cache.evict_many((1..200).step_by(2)).await;
            evicted.wait().await;
        };
        tokio::join!(join_all((0..200).map(|id| cache.get_or_load(id, load(id)))), evict_odd);
        assert_eq!(cache.get_many(0..200).await, (0..200).step_by(2).map(|id| (id, id)).collect());
        assert!(env.redis().calls_of("evalsha") - scripts < 100);
    }

    async fn reads_of_large_values_leave_apart(env) {
        let cache = env.manager.cache::<String>("large");
        cache.put(1, "x".repeat(300_000)).await;
        assert!(cache.get(1).await.is_some());
        let reads = env.redis().calls_of("mget");
        assert!(join_all((0..10).map(|_| cache.get(1))).await.iter().all(Option::is_some));
        assert_eq!(env.redis().calls_of("mget"), reads + 10);
    }

    async fn fills_that_nobody_waits_for_publish_nothing(env) {
        join_all((0..200).map(|id| synced(env.db.clone(), id))).await;
        assert_eq!(env.redis().calls_of("publish"), 0);
    }

    async fn a_clear_deletes_one_stamp_and_scans_nothing(env) {
        join_all((0..50).map(|id| plain(env.db.clone(), id))).await;
        env.manager.cache::<String>("plain").clear().await;
        assert_eq!(env.redis().run::<u64>(&["DBSIZE"]), 50);
        assert_eq!(env.redis().calls_of("scan") + env.redis().calls_of("keys"), 0);
        plain(env.db.clone(), 7).await.unwrap();
        assert_eq!(env.db.reads(), 51);
    }

    async fn del_by_hand_is_a_complete_eviction(env) {
        env.db.set(1, "old");
        let (load, gate) = env.paused(|db| synced(db, 1)).await;
        env.db.set(1, "new");
        env.redis().run::<()>(&["DEL", "shop:synced::1"]);
        gate.open();
        load.await.unwrap().unwrap();
        assert_eq!(synced(env.db.clone(), 1).await, row("new"));
    }

    async fn garbage_under_our_keys_is_a_miss_and_is_replaced(env) {
        env.db.set(1, "tea");
        plain(env.db.clone(), 1).await.unwrap();
        let good: String = env.redis().run(&["GET", "shop:plain::1"]);
        let (truncated, long) = (&good[..good.len() - 1], "x".repeat(100_000));
        for key in ["shop:plain::1", "shop:plain::#stamp"] {
            for garbage in [Some(truncated), Some(""), Some("\n"), Some("c1 0 0 0 0 0 load 0\n"), Some("c2 later"), Some(&long), None] {
                env.redis().run::<()>(&["DEL", key]);
                env.redis().run::<()>(&[if garbage.is_some() { "SET" } else { "LPUSH" }, key, garbage.unwrap_or("a list")]);
                let before = env.db.reads();
                assert_eq!((plain(env.db.clone(), 1).await, plain(env.db.clone(), 1).await), (row("tea"), row("tea")));
                assert_eq!(env.db.reads(), before + 1);
            }
        }
        assert_eq!((env.stats("plain").decode_failures, env.stats("plain").store_errors), (4, 0));
    }

    async fn flushed_scripts_and_closed_connections_go_unnoticed(env) {
        for (id, command) in [(1, ["SCRIPT", "FLUSH"].as_slice()), (2, &["CLIENT", "KILL", "TYPE", "normal"])] {
            save(env.db.clone(), id, "old").await.unwrap();
            env.redis().run::<()>(command);
            save(env.db.clone(), id, "new").await.unwrap();
            assert_eq!(env.peer.scope(plain(env.db.clone(), id)).await, row("new"));
            env.redis().run::<()>(command);
            update(env.db.clone(), id, "newer").await.unwrap();
            assert_eq!(env.peer.scope(plain(env.db.clone(), id)).await, row("newer"));
        }
        assert_eq!((env.db.reads(), env.stats("plain").store_errors), (2, 0));
    }

    async fn prefixes_and_databases_keep_managers_apart(env) {
        save(env.db.clone(), 1, "tea").await.unwrap();
        for other in [env.builder().prefix("other"), env.builder().redis(format!("{}/1", env.redis().url()))] {
            let other = other.build().await.unwrap().cache::<String>("plain");
            assert_eq!(other.get(1).await, None);
            other.clear().await;
        }
        assert_eq!((plain(env.db.clone(), 1).await, env.db.reads()), (row("tea"), 0));
    }

    async fn a_lease_granted_to_a_cancelled_caller_is_given_up(env) {
        synced(env.db.clone(), 0).await.unwrap();
        env.redis().run::<()>(&["CLIENT", "PAUSE", "30000", "WRITE"]);
        let caller = env.waiters(&env.manager, "synced", 1, |db| synced(db, 1)).await.remove(0);
        caller.abort();
        caller.await.unwrap_err();
        let scripts = env.redis().calls_of("evalsha");
        env.redis().run::<()>(&["CLIENT", "UNPAUSE"]);
        eventually("the lease is taken and given up", async || env.redis().calls_of("evalsha") == scripts + 2).await;
        assert_eq!(env.peer.scope(synced(env.db.clone(), 1)).await, Ok(None));
    }
}

fn runtime() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap()
}

#[test]
#[ignore = "needs redis-server"]
fn one_manager_serves_runtimes_that_idle_and_end() {
    let (server, db, idle) = (Server::start(), Db::default(), runtime());
    let manager = runtime()
        .block_on(CacheManager::builder().redis(server.url()).deadline(PATIENCE).build())
        .unwrap();
    idle.block_on(manager.scope(save(db.clone(), 1, "tea"))).unwrap();
    for _ in 0..20 {
        assert_eq!(runtime().block_on(manager.scope(product(db.clone(), 1))), row("tea"));
    }
    assert_eq!((db.reads(), stats(&manager, "products").store_errors), (0, 0));
    drop(manager);
    let clients = || server.run::<String>(&["CLIENT", "LIST"]).lines().count();
    idle.block_on(eventually("our connections close", async || clients() == 1));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn deadlines_are_in_redis_time() {
    let server = Server::start();
    let manager =
        CacheManager::builder().redis(server.url()).deadline(PATIENCE).build().await.unwrap();
    let cache =
        manager.cache::<u8>("timed").with_config(CacheConfig::new().ttl(Duration::from_mins(10)));
    cache.put(1, 1).await;
    let header: String = server.run(&["GET", "timed::1"]);
    let fresh_until: u64 = header.split(' ').nth(3).unwrap().parse().unwrap();
    assert!(fresh_until.abs_diff(server.run(&["PEXPIRETIME", "timed::1"])) < 30_000, "{header}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn with_redis_dead_calls_run_their_bodies_and_evictions_arrive_later() {
    let (mut server, db) = (Server::start(), Db::default());
    let build = async || {
        CacheManager::builder().redis(server.url()).deadline(PATIENCE).build().await.unwrap()
    };
    let (manager, peer) = (build().await, build().await);
    manager.scope(save(db.clone(), 1, "1 before")).await.unwrap();
    server.run::<()>(&["SAVE"]);
    server.kill();
    for writer in WRITERS {
        let text = format!("1 {writer}");
        assert_eq!(manager.scope(write(writer, db.clone(), &text)).await.unwrap(), text);
        for reader in READERS {
            assert_eq!(manager.scope(read(reader, db.clone(), 1)).await, row(&text));
        }
    }
    assert!(stats(&manager, "plain").pending_evictions > 0);
    server.restart();
    assert_eq!(manager.scope(plain(db.clone(), 1)).await, row("1 clear"));
    assert_eq!(manager.shutdown().await, 0);
    assert_eq!(peer.scope(synced(db.clone(), 1)).await, row("1 clear"));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_wrong_password_is_refused_without_being_shown() {
    let server = Server::start_with(&["--requirepass", "right"]);
    let build = async |credentials| {
        let url = format!("redis://{credentials}127.0.0.1:{}", server.port);
        CacheManager::builder().redis(url).deadline(PATIENCE).build().await
    };
    for credentials in [":hunter2@", "admin:hunter2@", ""] {
        let error = build(credentials).await.unwrap_err();
        assert!(
            matches!(&error, BuildError::Refused(reason) if reason.contains("password") && !reason.contains("hunter2")),
            "{error}"
        );
    }
    build(":right@").await.unwrap();
}
