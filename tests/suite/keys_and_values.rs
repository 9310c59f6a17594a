//! No wrong value (G2).

use crate::shop::plain;
use cache_runtime::{CacheConfig, CacheValue, cache_evict, cache_put, cacheable};
use cache_tests::origin::row;
use cache_tests::{on_each_tier, on_shared_tiers};
use serde::{Deserialize, Serialize, Serializer};
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Price {
    id: u64,
}

#[cacheable(name = "anything", key = "id")]
async fn anything<T: CacheValue>(id: u64, value: T) -> T {
    value
}

on_each_tier! {
    async fn another_type_is_a_counted_miss_even_if_it_would_decode(env) {
        assert_eq!(anything(1, Product { id: 1 }).await, Product { id: 1 });
        assert_eq!(anything(1, Price { id: 2 }).await, Price { id: 2 });
        assert_eq!(anything(1, Price { id: 3 }).await, Price { id: 2 });
        assert_eq!(anything(1, Product { id: 4 }).await, Product { id: 4 });
        assert_eq!(env.stats("anything").mismatches, 2);
    }

    async fn a_type_parameter_that_is_a_result_or_an_option_is_not_cached(_env) {
        #[cache_put(name = "anything", key = "id")]
        async fn put<T: CacheValue>(id: u64, value: T) -> T { value }
        assert_eq!(anything(1, Err::<u8, u8>(1)).await, Err(1));
        assert_eq!(anything(1, Ok::<u8, u8>(2)).await, Ok(2));
        assert_eq!((anything(1, None::<u8>).await, anything(1, Some(3)).await), (None, Some(3)));
        anything(2, 1).await;
        put(2, Some(2)).await;
        assert_eq!(anything(2, 3).await, 3);
    }

    async fn another_version_is_a_miss_and_evictions_reach_every_version(env) {
        let [old, new] = [1, 2].map(|version| env.manager.cache::<u8>("versioned").with_config(CacheConfig::new().version(version)));
        old.put(1, 10).await;
        assert_eq!((new.get(1).await, old.get(1).await), (None, Some(10)));
        new.evict(1).await;
        assert_eq!(old.get(1).await, None);
        assert_eq!(env.stats("versioned").mismatches, 1);
    }

    async fn evictions_reach_any_width_or_text_of_one_spelling_but_reads_do_not(env) {
        #[cache_evict(name = "plain", key = "id")]
        async fn evict(id: impl Serialize) {}
        let cache = env.manager.cache::<String>("plain");
        cache.put(42_u64, "tea".into()).await;
        assert_eq!((cache.get(42_i8).await, cache.get("42").await), (Some("tea".into()), None));
        evict("42").await;
        assert_eq!(cache.get(42).await, None);
        cache.put("42", "tea".into()).await;
        evict(&42_u16).await;
        assert_eq!(cache.get("42").await, None);
    }

    async fn awkward_keys_and_names_stay_apart(env) {
        let long = "k".repeat(5000);
        let keys = ["", "a", "a ", "a\n", "#stamp", "#writes", "{a}", "}", "*", "b::a", "%7B", "{", "é", "')--", &long, &long[1..]];
        let places = || ["a", "a:", "a::b", "a*", "", "{a}"].into_iter().flat_map(|name| keys.map(|key| (name, key))).enumerate();
        for (number, (name, key)) in places() {
            env.manager.cache(name).put(key, number).await;
        }
        env.manager.cache::<usize>("a*").clear().await;
        for (number, (name, key)) in places() {
            assert_eq!(env.peer.cache(name).get(key).await, (name != "a*").then_some(number), "{name:?}");
        }
        assert!(env.manager.stats().contains_key("a::b"));
    }

    async fn hash_collections_are_one_key_in_any_order(_env) {
        #[cacheable(name = "filters", key = "(tags, limits)")]
        async fn search(tags: HashSet<u8>, limits: HashMap<u8, u8>, value: u8) -> u8 { value }
        for value in 0..5 {
            assert_eq!(search((0..30).collect(), (0..30).zip(0..).collect(), value).await, 0);
        }
    }

    async fn a_key_that_fails_to_serialize_skips_reads_and_makes_writers_clear(env) {
        struct Broken;
        impl Serialize for Broken {
            fn serialize<S: Serializer>(&self, _: S) -> Result<S::Ok, S::Error> {
                Err(serde::ser::Error::custom("no"))
            }
        }
        let cache = env.manager.cache::<u8>("broken keys");
        assert_eq!((cache.get_or_load(Broken, async { 1 }).await, cache.get_or_load(Broken, async { 2 }).await), (1, 2));
        cache.put(1, 1).await;
        cache.evict(Broken).await;
        assert_eq!(cache.get(1).await, None);
    }

    async fn an_absent_entry_is_a_miss_for_a_function_that_cannot_say_absent(env) {
        plain(env.db.clone(), 1).await.unwrap();
        assert_eq!(env.manager.cache::<String>("plain").get_or_load(1, async { "tea".to_string() }).await, "tea");
        assert_eq!(plain(env.db.clone(), 1).await, row("tea"));
    }

    async fn hits_are_exact(env) {
        let value = Arc::new((0.1 + 0.2_f64, f64::MIN_POSITIVE, u128::MAX, "line\nbreak".to_string(), vec![None, Some(())].len()));
        anything(1, value.clone()).await;
        let hit = anything(1, Arc::default()).await;
        assert_eq!(hit, value);
        assert_eq!(Arc::ptr_eq(&hit, &value), !env.is_shared());
    }
}

on_shared_tiers! {
    async fn a_value_that_json_would_change_is_returned_and_not_stored(env) {
        assert!(anything(1, vec![Some(f64::NAN)]).await[0].unwrap().is_nan());
        assert_eq!(anything(1, vec![Some(1.0)]).await, [Some(1.0)]);
        assert_eq!(anything(2, vec![Some(None::<u8>)]).await, [Some(None)]);
        assert_eq!(anything(2, vec![Some(Some(1_u8))]).await, [Some(Some(1))]);
        assert_eq!(anything(3, HashMap::from([((1, 2), 3)])).await.len(), 1);
        assert_eq!(env.stats("anything").refused_stores, 3);

        let cache = env.manager.cache::<f64>("floats");
        cache.put(1, 1.0).await;
        cache.put(1, f64::INFINITY).await;
        assert_eq!(cache.get(1).await, None);
    }
}
