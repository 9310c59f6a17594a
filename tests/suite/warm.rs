//! Warm-up, scheduled refreshes, `purge` and `copies`.

use crate::shop::{WRITERS, plain, product, save, write};
use cache_runtime::{CacheConfig, CacheManager, ManualClock, cacheable};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::Env;
use cache_tests::{MINUTE, SECOND, eventually, on_each_tier, on_own_tiers, on_redis};

#[cacheable(name = "pinned", key = "id", ttl = "never")]
async fn pinned(db: Db, id: u64) -> Row {
    assert_ne!(id, 13, "an unlucky key");
    db.read(id).await
}

/// The most of 10,000 entries warmed together that expire within 1% of their `ttl`.
async fn worst_window<F: Future<Output = Row>>(cache: &str, reader: fn(Db, u64) -> F) -> usize {
    let (clock, db) = (ManualClock::new(), Db::default());
    let manager = CacheManager::builder().clock(clock.clone()).build().await.unwrap();
    (0..10_000).for_each(|id| db.set(id, "tea"));
    assert_eq!(manager.warm(0..10_000, 64, |id| reader(db.clone(), id)).await.warmed, 10_000);
    clock.advance(1791 * SECOND);
    let (mut fresh, mut counts) = ((0..10_000).collect::<Vec<_>>(), vec![10_000]);
    // In half windows, so that none is missed at a boundary.
    while !fresh.is_empty() {
        clock.advance(9 * SECOND);
        fresh = manager.cache::<String>(cache).get_many(fresh).await.into_keys().collect();
        counts.push(fresh.len());
    }
    counts.push(0);
    counts.windows(3).map(|counts| counts[0] - counts[2]).max().unwrap()
}

#[tokio::test]
async fn keys_warmed_together_with_jitter_expire_apart() {
    assert_eq!(worst_window("plain", plain).await, 10_000);
    assert!(worst_window("products", product).await <= 500);
}

on_each_tier! {
    async fn warm_keeps_to_its_concurrency_and_reports_progress_and_failures(env) {
        let (mut gates, mut progress) = ([(); 4].map(|()| env.db.gate()), Vec::new());
        let warming = env.peer.warm_with_progress(0..10, 3, |id| plain(env.db.clone(), id), |report| progress.push(report.warmed + report.failed));
        let (report, ()) = tokio::join!(warming, async {
            for gate in &mut gates[..3] {
                gate.reached().await;
            }
            assert_eq!(env.db.reads(), 3);
            for (position, gate) in gates.into_iter().enumerate() {
                if position == 1 { gate.fail() } else { gate.open() }
            }
        });
        assert_eq!((report.warmed, report.failed, progress), (9, 1, (1..=10).collect::<Vec<_>>()));
        let [(failed, Down)] = report.failures[..] else { panic!("{report:?}") };
        assert_eq!(env.manager.warm(0..10, 0, |id| plain(env.db.clone(), id)).await.warmed, 10);
        assert!(failed < 3 && env.db.reads() == 11);
    }
}

on_own_tiers! {
    async fn one_process_does_each_round_past_failing_keys_until_its_handle_goes(env) {
        let start = |manager: &CacheManager| {
            let db = env.db.clone();
            manager.keep_warm("hot", MINUTE, async || Ok::<_, Down>([13, 1]), move |id| pinned(db, id))
        };
        let handles = [start(&env.manager), start(&env.peer)];
        for round in 1..=3 {
            eventually("a round", async || handles[0].rounds() + handles[1].rounds() == round).await;
            let expected = (round > 1).then(|| format!("round {round}"));
            assert_eq!(pinned(env.db.clone(), 1).await, Ok(expected));
            assert_eq!((env.db.reads() as u64, handles[0].failures() + handles[1].failures()), (round, round));
            env.db.set(1, &format!("round {}", round + 1));
            if round < 3 { env.advance(MINUTE) }
        }
        drop(handles);
        env.advance(1000 * MINUTE);
        tokio::task::yield_now().await;
        assert_eq!(pinned(env.db.clone(), 1).await, row("round 3"));
    }
}

/// A manager with four copies of each key, which has been up long enough to trust them.
async fn spread(env: &Env) -> CacheManager {
    let manager = env.manager_with(CacheConfig::new().copies(4)).await;
    manager.scope(plain(env.db.clone(), 0)).await.unwrap();
    manager
}

async fn make_copies(env: &Env, manager: &CacheManager) {
    env.advance(2 * SECOND);
    for _ in 0..100 {
        manager.scope(plain(env.db.clone(), 1)).await.unwrap();
    }
}

on_redis! {
    async fn purge_frees_what_a_clear_left_and_nothing_else(env) {
        let cache = |name| env.manager.cache::<u8>(name).with_config(CacheConfig::new().never_expire());
        for name in ["a*", "ab"] {
            cache(name).get_or_load_many(0..2000, async |ids| ids.into_iter().map(|id| (id, 0)).collect::<std::collections::HashMap<u32, _>>()).await;
            cache(name).clear().await;
        }
        cache("a*").with_tags(["tag"]).put(0, 1).await;
        env.redis().run::<()>(&["SET", "shop:a*::foreign", "text"]);
        env.redis().run::<()>(&["LPUSH", "shop:a*::list", "text"]);
        assert_eq!([cache("a*").purge().await.unwrap(), cache("a*").purge().await.unwrap()], [1999, 0]);
        assert_eq!((cache("a*").with_tags(["tag"]).get(0).await, cache("ab").purge().await.unwrap()), (Some(1), 2000));
    }

    async fn copies_are_read_without_the_entry_or_its_stamp_for_a_second(env) {
        let manager = spread(env).await;
        env.db.set(1, "tea");
        make_copies(env, &manager).await;
        env.redis().run::<()>(&["DEL", "shop:plain::1", "shop:plain::#stamp"]);
        env.db.set(1, "unannounced");
        // Their keys expire in real time, so they are written again to last.
        for number in 0..4 {
            let golden = "c1 0000000000000000 17f64e925d8b8b45 3001 3001\n\"tea\"";
            let replaced: Option<String> = env.redis().run(&["SET", &format!("shop:plain::#copy:{number}:1"), golden, "GET"]);
            assert!(replaced.is_none_or(|copy| copy == golden));
        }
        assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row("tea"));
        env.advance(SECOND);
        assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row("unannounced"));
    }

    async fn copies_made_while_an_eviction_was_pending_are_not_trusted(env) {
        let (manager, other) = (spread(env).await, spread(env).await);
        save(env.db.clone(), 1, "1 old").await.unwrap();
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "-del", "-publish"]);
        manager.scope(write("evict", env.db.clone(), "1 new")).await.unwrap();
        make_copies(env, &other).await;
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "+del", "+publish"]);
        cache_tests::tiers::recovered(&manager).await;
        assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row("1 new"));
    }

    async fn copies_keep_tags_apart(env) {
        let cache = env.manager.cache::<u8>("spread").with_config(CacheConfig::new().copies(2));
        cache.with_tags(["a"]).put(1, 1).await;
        cache.get(1).await;
        env.advance(2 * SECOND);
        for (tag, expected) in [("a", Some(1)); 30].into_iter().chain([("b", None)]) {
            assert_eq!(cache.with_tags([tag]).get(1).await, expected);
        }
    }

    async fn copies_are_skipped_after_a_write_that_is_made_or_heard(env) {
        let manager = spread(env).await;
        for writer in WRITERS {
            save(env.db.clone(), 1, "1 old").await.unwrap();
            make_copies(env, &manager).await;
            manager.scope(write(writer, env.db.clone(), "1 own")).await.unwrap();
            assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row("1 own"));
            make_copies(env, &manager).await;
            let marker = manager.local_cache::<u8>("marker");
            marker.put(1, 1).await;
            write(writer, env.db.clone(), "1 heard").await.unwrap();
            env.manager.local_cache::<u8>("marker").evict(1).await;
            eventually("both notices arrive", async || marker.get(1).await.is_none()).await;
            assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row("1 heard"));
        }
    }
}
