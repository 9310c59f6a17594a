//! Spring Cache's semantics, and the places where we depart from them on purpose.

use crate::shop::{import, insert, plain, save, synced, update};
use cache_runtime::{CacheManager, cache_evict, cache_put, cacheable};
use cache_tests::on_each_tier;
use cache_tests::origin::{Db, Down, Row, row};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Differs each time, so equal results mean a hit.
fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Relaxed)
}

async fn cached(cache: &str, key: u64) -> Option<String> {
    CacheManager::current().cache(cache).get(key).await
}

async fn seed(cache: &str, key: u64, text: &str) {
    CacheManager::current().cache(cache).put(key, text.to_owned()).await;
}

on_each_tier! {
    async fn repeat_calls_run_the_body_once(env) {
        env.db.set(1, "tea");
        for _ in 0..3 {
            assert_eq!(plain(env.db.clone(), 1).await, row("tea"));
        }
        let stats = env.stats("plain");
        assert_eq!((env.db.reads(), stats.hits(), stats.misses, stats.loads), (1, 2, 1, 1));
    }

    async fn an_explicit_key_ignores_other_arguments(_env) {
        #[cacheable(name = "explicit", key = "first")]
        async fn get(first: u8, _second: u8) -> u64 { serial() }
        assert_eq!(get(1, 1).await, get(1, 2).await);
        assert_ne!(get(1, 1).await, get(2, 1).await);
    }

    async fn the_default_key_is_all_arguments_in_order(env) {
        #[cacheable(name = "no arguments")]
        async fn none() -> u64 { serial() }
        #[cacheable(name = "one argument")]
        async fn one(n: Option<u8>) -> u64 { serial() }
        #[cacheable(name = "two arguments")]
        async fn two(a: u8, b: u8) -> u64 { serial() }
        #[cacheable(name = "sequence")]
        async fn sequence(items: &[u8]) -> u64 { serial() }

        assert_eq!(none().await, none().await);
        assert_eq!(Some(one(Some(4)).await), env.manager.cache("one argument").get(4).await);
        assert_eq!(one(None).await, one(None).await);
        assert_eq!(two(1, 2).await, two(1, 2).await);
        assert_ne!(two(1, 2).await, two(2, 1).await);
        assert_eq!(sequence(&[1, 2, 3]).await, sequence(&[1, 2, 3]).await);
        assert_ne!(sequence(&[1, 2, 3]).await, sequence(&[1, 2]).await);
    }

    async fn functions_that_spell_out_one_key_share_its_entry(_env) {
        #[cacheable(name = "twins", key = "id")]
        async fn first(id: u8) -> u64 { serial() }
        #[cacheable(name = "twins", key = id)]
        async fn second(id: u64) -> u64 { serial() }
        assert_eq!(first(1).await, second(1).await);
    }

    async fn a_key_can_be_constant_or_come_from_a_function(env) {
        #[cacheable(name = "constants", key = ("all"))]
        async fn constant() -> u64 { serial() }
        #[cacheable(name = "constants", key = ())]
        async fn single() -> u64 { serial() }
        #[cacheable(name = "constants", key = "word.to_lowercase()")]
        async fn generated(word: &str) -> u64 { serial() }

        assert_eq!(constant().await, generated("ALL").await);
        assert_eq!(Some(single().await), env.manager.cache("constants").get(()).await);
        assert_ne!(single().await, constant().await);
    }

    async fn a_false_condition_leaves_the_cache_alone(env) {
        #[cacheable(name = "conditional", key = "id", condition = "wanted", sync)]
        async fn get(id: u8, wanted: bool) -> u64 { serial() }
        assert_ne!(get(1, false).await, get(1, false).await);
        assert!(env.manager.stats().is_empty());
        let stored = get(1, true).await;
        assert_ne!(get(1, false).await, stored);
        assert_eq!(get(1, true).await, stored);
    }

    async fn unless_stops_the_store_but_not_the_lookup(env) {
        #[cacheable(name = "unless", key = "id", unless = "*result > limit", sync)]
        async fn get(id: u8, value: u8, limit: u8) -> u8 { value }
        assert_eq!((get(1, 11, 10).await, get(1, 10, 10).await, get(1, 9, 10).await), (11, 10, 10));
        assert_eq!((get(1, 0, 0).await, get(1, 1, 0).await), (10, 10));
        assert_eq!(env.stats("unless").loads, 2);
    }

    async fn a_false_guard_touches_neither_cache_nor_body(env) {
        #[cacheable(name = "guarded", key = "id", guard = "id > 0")]
        async fn get(db: &Db, id: u64) -> Row { db.read(id).await }
        env.db.set(0, "unreachable");
        assert_eq!(get(&env.db, 0).await, Ok(None));
        let stats = env.stats("guarded");
        assert_eq!((stats.guarded, stats.hits(), stats.misses), (1, 0, 0));
        env.db.set(1, "tea");
        assert_eq!((get(&env.db, 1).await, env.db.reads()), (row("tea"), 1));
    }

    async fn none_is_stored_and_differs_from_a_miss(env) {
        let cache = env.manager.cache::<String>("synced");
        assert_eq!(cache.lookup(1).await, None);
        assert_eq!((synced(env.db.clone(), 1).await, synced(env.db.clone(), 1).await), (Ok(None), Ok(None)));
        assert_eq!((env.db.reads(), env.stats("synced").absent_hits), (1, 1));
        assert_eq!(cache.lookup(1).await, Some(None));
    }

    async fn err_reaches_the_caller_and_is_not_stored(env) {
        for reader in crate::shop::READERS {
            env.db.set_down(true);
            assert_eq!(crate::shop::read(reader, env.db.clone(), 1).await, Err(Down));
            env.db.set_down(false);
            let before = env.db.reads();
            for _ in 0..2 {
                assert_eq!(crate::shop::read(reader, env.db.clone(), 1).await, Ok(None));
            }
            assert_eq!(env.db.reads(), before + 1);
        }
    }

    async fn a_put_always_runs_and_feeds_an_optional_reader(env) {
        for text in ["tea", "coffee"] {
            save(env.db.clone(), 1, text).await.unwrap();
            assert_eq!(plain(env.db.clone(), 1).await, row(text));
        }
        env.db.set_down(true);
        assert_eq!(save(env.db.clone(), 1, "rolled back").await, Err(Down));
        assert_eq!((plain(env.db.clone(), 1).await, env.db.reads()), (row("coffee"), 0));
    }

    async fn a_put_with_a_false_condition_writes_nothing(_env) {
        #[cache_put(name = "plain", key = "1", condition = "early")]
        #[cache_put(name = "plain", key = "2", condition = "result.len() > 3")]
        async fn put(text: &str, early: bool) -> String { text.into() }
        put("first", true).await;
        assert_eq!(put("no", false).await, "no");
        assert_eq!((cached("plain", 1).await, cached("plain", 2).await), (Some("first".into()), Some("first".into())));
    }

    async fn a_put_can_be_keyed_by_its_result(env) {
        insert(env.db.clone(), "7 teas").await.unwrap();
        assert_eq!((plain(env.db.clone(), 7).await, env.db.reads()), (row("7 teas"), 0));
    }

    async fn unless_comes_before_a_key_that_needs_the_result(_env) {
        #[cache_put(name = "plain", key = "result.as_ref().unwrap().len()", unless = "result.as_ref().is_none_or(|text| text == \"x\")")]
        async fn put(text: Option<&str>) -> Option<String> { text.map(Into::into) }
        put(Some("a")).await;
        assert_eq!(put(None).await, None);
        assert_eq!(cached("plain", 1).await.unwrap(), "a");
        // A row was written, and its key may not be computed, so the cache is cleared.
        put(Some("x")).await;
        assert_eq!(cached("plain", 1).await, None);
    }

    async fn a_put_that_unless_stops_evicts(_env) {
        #[cache_put(name = "plain", key = "id", unless = "result.is_empty()")]
        async fn put(id: u64, text: &str) -> String { text.into() }
        put(1, "tea").await;
        put(2, "coffee").await;
        put(1, "").await;
        assert_eq!((cached("plain", 1).await, cached("plain", 2).await), (None, Some("coffee".into())));
    }

    async fn an_evict_follows_success_only(env) {
        seed("plain", 1, "old").await;
        let (writer, gate) = env.paused(|db| update(db, 1, "rolled back")).await;
        gate.fail();
        assert_eq!(writer.await.unwrap(), Err(Down));
        let (writer, gate) = env.paused(|db| update(db, 1, "new")).await;
        assert_eq!(cached("plain", 1).await.unwrap(), "old");
        gate.open();
        writer.await.unwrap().unwrap();
        assert_eq!(plain(env.db.clone(), 1).await, row("new"));
    }

    async fn early_and_on_error_evictions_survive_a_failure(_env) {
        #[cache_evict(name = "plain", key = "1", before_invocation)]
        #[cache_evict(name = "plain", key = "2", on_error)]
        #[cache_evict(name = "plain", key = "3")]
        #[cache_evict(name = "synced", all_entries, before_invocation)]
        async fn fail() -> Result<(), [bool; 2]> {
            Err([cached("plain", 1).await.is_some(), cached("plain", 2).await.is_some()])
        }
        for (cache, key) in [("plain", 1), ("plain", 2), ("plain", 3), ("synced", 1)] {
            seed(cache, key, "old").await;
        }
        assert_eq!(fail().await, Err([false, true]));
        assert_eq!((cached("plain", 2).await, cached("synced", 1).await), (None, None));
        assert_eq!(cached("plain", 3).await.unwrap(), "old");
    }

    async fn all_entries_clears_only_its_cache(env) {
        for (cache, key) in [("plain", 1), ("plain", 2), ("bystander", 1)] {
            seed(cache, key, "old").await;
        }
        import(env.db.clone(), 9, "new").await.unwrap();
        assert_eq!((cached("plain", 1).await, cached("plain", 2).await), (None, None));
        assert_eq!(cached("bystander", 1).await.unwrap(), "old");
    }

    async fn a_late_evict_can_use_the_result(_env) {
        #[cache_evict(name = "plain", key = "*result", condition = "*result > 1")]
        async fn touch(id: u64) -> Result<u64, Down> { Ok(id) }
        for id in [1, 2] {
            seed("plain", id, "old").await;
            touch(id).await.unwrap();
        }
        assert_eq!((cached("plain", 1).await.is_some(), cached("plain", 2).await.is_some()), (true, false));
    }

    async fn stacked_readers_stop_at_the_first_hit_and_all_fill_on_a_miss(_env) {
        #[cacheable(name = ["upper", "lower"], key = "id", sync)]
        async fn get(id: u64) -> String { "loaded".into() }
        get(1).await;
        assert_eq!((cached("upper", 1).await, cached("lower", 1).await), (Some("loaded".into()), Some("loaded".into())));
        seed("lower", 2, "found").await;
        assert_eq!((get(2).await, cached("upper", 2).await), ("found".into(), None));
        seed("upper", 2, "found first").await;
        assert_eq!(get(2).await, "found first");
    }

    async fn each_unless_governs_its_own_cache(_env) {
        #[cacheable(name = "short texts", key = "1", unless = "result.len() > 3")]
        #[cacheable(name = "long texts", key = "1", unless = "result.len() <= 3")]
        async fn get() -> String { "long".into() }
        get().await;
        assert_eq!((cached("short texts", 1).await, cached("long texts", 1).await), (None, Some("long".into())));
    }

    async fn the_order_is_springs_however_attributes_are_listed(_env) {
        #[cache_evict(name = "ordered", key = "id", condition = "late")]
        #[cacheable(name = "ordered", key = "id")]
        #[cache_evict(name = "ordered", key = "id", condition = "early", before_invocation)]
        async fn get(id: u64, early: bool, late: bool) -> u64 { serial() }
        let first = get(1, false, false).await;
        let reloaded = get(1, true, false).await;
        assert_ne!(reloaded, first);
        assert_eq!(get(1, false, true).await, reloaded);
        assert_ne!(get(1, false, true).await, get(1, false, true).await);
    }

    async fn an_evict_fires_on_a_hit_and_whatever_the_readers_condition(_env) {
        #[cacheable(name = "lengths", key = "word", condition = "caches", logical_expire)]
        #[cache_evict(name = "plain", key = "*result")]
        async fn length(word: &str, caches: bool) -> usize { word.len() }
        for caches in [true, true, false] {
            seed("plain", 3, "old").await;
            assert_eq!((length("tea", caches).await, cached("plain", 3).await), (3, None));
        }
    }

    async fn a_reader_and_a_put_can_take_turns(_env) {
        #[cacheable(name = "turns", key = "id", condition = "!writes")]
        #[cache_put(name = "turns", key = "id", condition = "writes")]
        async fn get(id: u64, writes: bool) -> u64 { serial() }
        let first = get(1, false).await;
        assert_eq!(get(1, false).await, first);
        let written = get(1, true).await;
        assert_ne!(written, first);
        assert_eq!(get(1, false).await, written);
    }

    async fn a_put_makes_the_body_run_despite_a_hit(env) {
        #[cacheable(name = "forced", key = "id")]
        #[cache_put(name = "forced", key = "id + 100", condition = "*result < u64::MAX")]
        async fn get(id: u64) -> u64 { serial() }
        let (first, second) = (get(1).await, get(1).await);
        assert_ne!(first, second);
        let cache = env.manager.cache("forced");
        assert_eq!((cache.get(1).await, cache.get(101).await), (Some(first), Some(second)));
    }

    async fn the_handle_shares_entries_with_the_attributes(env) {
        let cache = env.manager.cache::<String>("plain");
        env.db.set(1, "tea");
        assert_eq!(cache.get_or_load(1, env.db.read(1)).await, row("tea"));
        assert_eq!(plain(env.db.clone(), 1).await, row("tea"));
        cache.put_with(1, env.db.write(1, "coffee")).await.unwrap();
        assert_eq!((plain(env.db.clone(), 1).await, env.db.reads()), (row("coffee"), 1));
        cache.evict(1).await;
        assert_eq!((plain(env.db.clone(), 1).await, env.db.reads()), (row("coffee"), 2));
        cache.clear().await;
        assert_eq!(cache.get(1).await, None);
    }
}
