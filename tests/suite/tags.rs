//! Tags, and evictions of several keys.

use cache_runtime::{CacheConfig, cache_evict, cache_put, cacheable, transaction};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::{spawn, stats};
use cache_tests::{MINUTE, eventually, on_custom_store, on_each_tier, on_redis, on_shared_tiers};

#[cacheable(name = "articles", key = "id", tags = [("author", id / 10), "topic"], sync, logical_expire)]
async fn article(db: Db, id: u64, topic: &str) -> Row {
    db.read(id).await
}

#[cache_evict(name = "articles", tags = ["topic"])]
async fn retire_topic(topic: &str) {}

#[cache_evict(name = "articles", tags = "result.iter().map(|author| (\"author\", author))")]
async fn ban_authors(authors: Vec<u8>) -> Vec<u8> {
    authors
}

/// The ids of 1, 2 and 11 that had to be loaded.
async fn loaded(db: &Db) -> Vec<u64> {
    let mut loaded = Vec::new();
    for (id, topic) in [(1, "tea"), (2, "coffee"), (11, "tea")] {
        let before = db.reads();
        article(db.clone(), id, topic).await.unwrap();
        loaded.extend((db.reads() > before).then_some(id));
    }
    loaded
}

on_each_tier! {
    async fn a_tag_evicts_its_entries_and_no_others(env) {
        assert_eq!([loaded(&env.db).await, loaded(&env.db).await], [vec![1, 2, 11], vec![]]);
        env.peer.scope(retire_topic("tea")).await;
        assert_eq!(loaded(&env.db).await, [1, 11]);
        env.peer.scope(ban_authors(vec![0, 7])).await;
        assert_eq!(loaded(&env.db).await, [1, 2]);
        env.peer.scope(ban_authors(vec![])).await;
        env.peer.cache::<String>("elsewhere").evict_tag("tea").await;
        env.advance(4 * MINUTE);
        assert_eq!((loaded(&env.db).await, env.stats("articles").mismatches), (vec![], 0));
    }

    async fn a_load_overtaken_by_a_tag_eviction_is_neither_kept_nor_joined(env) {
        for (id, newcomer_first) in [(1, false), (2, true)] {
            env.db.set(id, "old");
            let (load, gate) = env.paused(|db| article(db, id, "tea")).await;
            env.db.set(id, "new");
            env.peer.scope(retire_topic("tea")).await;
            if newcomer_first {
                assert_eq!(article(env.db.clone(), id, "tea").await, row("new"));
            }
            gate.open();
            assert_eq!((load.await.unwrap(), article(env.db.clone(), id, "tea").await), (row("old"), row("new")));
        }
    }

    async fn a_tag_lasts_as_long_as_its_entry_and_an_evicted_one_is_not_served_stale(env) {
        env.db.set(1, "old");
        article(env.db.clone(), 1, "tea").await.unwrap();
        env.db.set(1, "new");
        env.advance(600 * MINUTE);
        let (stale, _refresh) = env.paused(|db| article(db, 1, "tea")).await;
        assert_eq!(stale.await.unwrap(), row("old"));
        retire_topic("tea").await;
        assert_eq!(article(env.db.clone(), 1, "tea").await, row("new"));
    }

    async fn a_put_stores_only_if_it_states_the_tags(env) {
        #[cache_put(name = "articles", key = "id")]
        async fn untagged(id: u64) -> String { "untagged".into() }
        #[cache_put(name = "articles", key = "id", tags = ["topic", ("author", id / 10)])]
        async fn tagged(id: u64, topic: &str) -> String { "tagged".into() }
        tagged(1, "tea").await;
        assert_eq!(article(env.db.clone(), 1, "tea").await, row("tagged"));
        untagged(1).await;
        assert_eq!(article(env.db.clone(), 1, "tea").await, Ok(None));
        tagged(1, "tea").await;
        retire_topic("tea").await;
        assert_eq!(article(env.db.clone(), 1, "tea").await, Ok(None));
    }

    async fn a_transaction_skips_the_tags_that_it_evicted_and_evicts_at_its_end(env) {
        loaded(&env.db).await;
        transaction(async {
            retire_topic("tea").await;
            assert_eq!(loaded(&env.db).await, [1, 11]);
            assert!(spawn(&env.peer, &env.db, |db| async move { loaded(&db).await }).await.unwrap().is_empty());
            Ok::<_, Down>(())
        }).await.unwrap();
        assert_eq!(loaded(&env.db).await, [1, 11]);
    }

    async fn keys_evicts_each_one(env) {
        #[cache_evict(name = "pairs", keys = "ids", key = "|id| (tenant, id)")]
        async fn mapped(tenant: &str, ids: &[u32]) {}
        #[cache_evict(name = "pairs", keys = "result")]
        async fn returned() -> Vec<(&'static str, u8)> { vec![("b", 1)] }
        let (cache, keys) = (env.manager.cache::<u8>("pairs"), [("a", 1), ("a", 2), ("a", 3), ("b", 1)]);
        for key in keys {
            cache.put(key, 0).await;
        }
        mapped("a", &[1, 3, 3]).await;
        mapped("a", &[]).await;
        returned().await;
        assert_eq!(cache.get_many(keys).await.into_keys().collect::<Vec<_>>(), [("a", 2)]);
    }
}

on_shared_tiers! {
    async fn a_tag_reaches_near_copies_in_other_processes(env) {
        let manager = env.manager_with(CacheConfig::new().local_ttl(MINUTE)).await;
        for _ in 0..3 {
            manager.scope(loaded(&env.db)).await;
        }
        assert_eq!(stats(&manager, "articles").local_hits, 3);
        retire_topic("coffee").await;
        eventually("the notice arrives", async || manager.scope(loaded(&env.db)).await == [2]).await;
    }
}

on_custom_store! {
    async fn a_tag_that_is_pending_is_not_trusted(env) {
        loaded(&env.db).await;
        env.store().fail();
        retire_topic("tea").await;
        env.store().heal();
        assert_eq!(loaded(&env.db).await, [1, 11]);
    }
}

on_redis! {
    async fn tags_cost_a_hit_no_round_trip_and_their_stamps_outlive_it_and_expire(env) {
        env.db.set(1, "tea");
        article(env.db.clone(), 1, "tea").await.unwrap();
        let commands = || ["mget", "evalsha"].map(|command| env.redis().calls_of(command));
        let [reads, scripts] = commands();
        article(env.db.clone(), 1, "tea").await.unwrap();
        assert_eq!(commands(), [reads + 1, scripts]);
        let end = |key: &str| env.redis().run::<i64>(&["PEXPIRETIME", &format!("shop:articles::{key}")]);
        assert!(end("1") > 0 && end("#tag:tea") >= end("1") && end("#tag:(author,0)") >= end("1"));
    }
}
