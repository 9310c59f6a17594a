//! In-process copies of shared entries.

use crate::shop::{WRITERS, plain, product, save, update, write};
use cache_runtime::{CacheConfig, CacheManager};
use cache_tests::origin::row;
use cache_tests::tiers::{Env, recovered, spawn, stats};
use cache_tests::{MINUTE, PATIENCE, SECOND, eventually, on_redis, on_shared_tiers};
use std::time::Duration;

fn near() -> CacheConfig {
    CacheConfig::new().local_ttl(10 * MINUTE)
}

/// Reads key 1, and says whether a near copy answered.
async fn is_near(env: &Env, manager: &CacheManager) -> bool {
    let before = stats(manager, "plain").local_hits;
    manager.scope(plain(env.db.clone(), 1)).await.unwrap();
    stats(manager, "plain").local_hits > before
}

on_shared_tiers! {
    async fn any_writer_invalidates_them_though_it_keeps_none(env) {
        let manager = env.manager_with(near()).await;
        for writer in WRITERS {
            eventually("a copy is kept", async || is_near(env, &manager).await).await;
            let text = format!("1 {writer}");
            write(writer, env.db.clone(), &text).await.unwrap();
            eventually("the notice arrives", async || manager.scope(plain(env.db.clone(), 1)).await == row(&text)).await;
        }
    }

    async fn a_process_sees_its_own_writes_at_once(env) {
        let manager = env.manager_with(near()).await;
        for writer in WRITERS {
            eventually("a copy is kept", async || is_near(env, &manager).await).await;
            let text = format!("1 {writer}");
            manager.scope(write(writer, env.db.clone(), &text)).await.unwrap();
            assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row(&text));
        }
    }

    async fn a_copy_ends_at_local_ttl_or_with_its_entrys_freshness(env) {
        env.db.set(1, "tea");
        let manager = env.manager_with(near()).await;
        plain(env.db.clone(), 1).await.unwrap();
        for (minutes, expected) in [(0, false), (9, true), (1, false), (19, false), (0, true), (1, false)] {
            env.advance(minutes * MINUTE);
            assert_eq!(is_near(env, &manager).await, expected);
        }
        assert_eq!(env.db.reads(), 2);
    }

    async fn old_values_are_not_copied_and_absent_ones_are(env) {
        let manager = env.manager_with(near()).await;
        manager.scope(save(env.db.clone(), 1, "old")).await.unwrap();
        env.db.set(1, "new");
        env.advance(41 * MINUTE);
        let mut gate = env.db.gate();
        assert_eq!(manager.scope(product(env.db.clone(), 1)).await, row("old"));
        gate.reached().await;
        gate.open();
        eventually("the refresh shows", async || manager.scope(product(env.db.clone(), 1)).await == row("new")).await;
        for _ in 0..3 {
            manager.scope(plain(env.db.clone(), 2)).await.unwrap();
        }
        assert_eq!(stats(&manager, "plain").local_hits, 1);
    }

    async fn reads_inside_another_load_skip_them(env) {
        let manager = env.manager_with(near()).await;
        eventually("a copy is kept", async || is_near(env, &manager).await).await;
        assert!(!manager.cache::<bool>("outer").get_or_load(1, is_near(env, &manager)).await);
    }
}

on_redis! {
    async fn an_answer_overtaken_by_a_notice_is_not_copied(env) {
        let (manager, proxy) = env.proxied(near(), PATIENCE).await;
        manager.scope(save(env.db.clone(), 1, "old")).await.unwrap();
        let marker = manager.local_cache::<u8>("marker");
        marker.put(1, 1).await;
        // A read's answer: the stamp, then the record.
        proxy.hold_answers("*2\r\n$16");
        let reader = spawn(&manager, &env.db, |db| plain(db, 1));
        eventually("the answer is held", async || proxy.is_holding()).await;
        update(env.db.clone(), 1, "new").await.unwrap();
        env.manager.local_cache::<u8>("marker").evict(1).await;
        eventually("both notices arrive", async || marker.get(1).await.is_none()).await;
        proxy.mend();
        assert_eq!(reader.await.unwrap(), row("old"));
        assert_eq!(manager.scope(plain(env.db.clone(), 1)).await, row("new"));
    }

    async fn a_silent_subscription_is_noticed_and_the_copies_are_dropped(env) {
        let (manager, proxy) = env.proxied(near(), Duration::from_millis(300)).await;
        eventually("a copy is kept", async || is_near(env, &manager).await).await;
        proxy.silence(true);
        update(env.db.clone(), 1, "new").await.unwrap();
        eventually("the heartbeat fails", async || manager.scope(plain(env.db.clone(), 1)).await == row("new")).await;
        recovered(&manager).await;
    }

    async fn without_a_subscription_copies_last_outage_ttl(env) {
        let manager = env.manager_with(near()).await;
        let subscribed = |expected| {
            let manager = &manager;
            eventually("the subscription changes", async move || manager.store_status().unwrap().subscribed == expected)
        };
        manager.scope(save(env.db.clone(), 1, "tea")).await.unwrap();
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "-subscribe"]);
        env.redis().run::<()>(&["CLIENT", "KILL", "TYPE", "pubsub"]);
        subscribed(false).await;
        assert_eq!([is_near(env, &manager).await, is_near(env, &manager).await], [false, true]);
        env.advance(SECOND);
        assert_eq!([is_near(env, &manager).await, is_near(env, &manager).await], [false, true]);
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "+subscribe"]);
        subscribed(true).await;
        assert!(!is_near(env, &manager).await);
    }
}
