//! The in-process tier: its bounds, its policy, and reclaiming.

use cache_runtime::{Cache, CacheConfig, CacheManager, ManualClock};
use cache_tests::tiers::stats;
use cache_tests::{MINUTE, eventually};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

async fn manager(config: CacheConfig) -> CacheManager {
    CacheManager::builder().defaults(config).build().await.unwrap()
}

async fn survivors(cache: &Cache<u64>, ids: std::ops::Range<u64>) -> usize {
    futures_util::future::join_all(ids.map(|id| cache.get(id))).await.iter().flatten().count()
}

#[tokio::test]
async fn a_flood_of_absent_ids_spares_the_hot_entries() {
    for was_full in [false, true] {
        let manager = manager(CacheConfig::new().capacity(1000)).await;
        let cache = manager.cache::<u64>("flooded");
        for id in (100_000..102_000).filter(|_| was_full) {
            cache.get_or_load(id, ready(id)).await;
        }
        for id in (0..3).flat_map(|_| 0..500) {
            cache.get_or_load(id, ready(id)).await;
        }
        for id in 1000..11_000 {
            cache.get_or_load(id, ready(None)).await;
        }
        assert_eq!(survivors(&cache, 0..500).await, 500);
        let stats = stats(&manager, "flooded");
        assert_eq!((stats.local_entries, stats.in_flight), (1000, 0));
    }
}

#[tokio::test]
async fn a_new_working_set_displaces_the_old_one() {
    let cache = manager(CacheConfig::new().capacity(1000)).await.cache::<u64>("shifting");
    for ids in [0..900, 1000..1900] {
        for id in (0..8).flat_map(|_| ids.clone()) {
            cache.get_or_load(id, ready(id)).await;
        }
    }
    let kept = survivors(&cache, 1000..1900).await;
    assert!(kept > 850, "{kept}");
}

#[tokio::test]
async fn a_weigher_bounds_the_total_and_absent_entries_still_count() {
    let manager =
        manager(CacheConfig::new().capacity(50).weigher(1000, |text: &String| text.len() as u64))
            .await;
    let cache = manager.cache::<String>("weighed");
    for id in 0..500 {
        cache.put(id, "x".repeat(10)).await;
    }
    assert_eq!(stats(&manager, "weighed").local_entries, 100);
    cache.put(499, "x".repeat(1001)).await;
    assert_eq!((cache.get(499).await, stats(&manager, "weighed").local_entries), (None, 99));
    for id in 1000..2000 {
        cache.get_or_load(id, ready(None)).await;
    }
    assert_eq!(stats(&manager, "weighed").local_entries, 50);
}

#[tokio::test]
async fn expired_and_cleared_entries_are_freed_without_being_read() {
    let clock = ManualClock::new();
    let manager = CacheManager::builder().clock(clock.clone()).build().await.unwrap();
    let (cache, value) = (manager.cache::<Arc<u8>>("swept"), Arc::new(0));
    for clears in [false, true] {
        for id in 0..1000 {
            cache.put(id, value.clone()).await;
        }
        if clears {
            cache.clear().await;
        }
        clock.advance(if clears { MINUTE } else { 30 * MINUTE });
        eventually("the values are dropped", async || Arc::strong_count(&value) == 1).await;
        assert_eq!(stats(&manager, "swept").local_entries, 0);
    }
}

#[tokio::test]
async fn random_operations_never_give_an_old_value_or_pass_the_capacity() {
    let manager = manager(CacheConfig::new().capacity(64)).await;
    let (numbers, texts) = (manager.cache::<u32>("random"), manager.cache::<String>("random"));
    let (mut rng, mut model) = (StdRng::seed_from_u64(11), HashMap::new());
    for step in 0..30_000 {
        let key = rng.random_range(0..200).min(rng.random_range(0..200));
        match rng.random_range(0..1000) {
            0 => (numbers.clear().await, model.clear()).0,
            1..200 => (numbers.evict(key).await, model.remove(&key)).0,
            200..250 => (texts.put(key, String::new()).await, model.remove(&key)).0,
            250..550 => (numbers.put(key, step).await, model.insert(key, step)).0,
            _ => {
                assert!(numbers.get(key).await.is_none_or(|value| model.get(&key) == Some(&value)));
            }
        }
        assert!(stats(&manager, "random").local_entries <= 64);
    }
    assert!(stats(&manager, "random").hits() > 3000);
}

#[tokio::test]
async fn shards_hold_the_whole_capacity_and_share_it_out_again_after_a_clear() {
    let clock = ManualClock::new();
    let builder = CacheManager::builder().defaults(CacheConfig::new().capacity(10_000));
    let manager = builder.clock(clock.clone()).build().await.unwrap();
    let cache = manager.cache::<u64>("sharded");
    for keys in [0..10_000, 10_000..20_000] {
        for key in keys.clone() {
            cache.put(key, key).await;
        }
        assert_eq!(cache.get_many(keys).await.len(), 10_000);
        cache.clear().await;
        clock.advance(MINUTE);
        eventually("all are swept", async || stats(&manager, "sharded").local_entries == 0).await;
    }
}

#[tokio::test]
async fn dropping_a_manager_frees_its_values() {
    let (cache, value) = (CacheManager::local().cache::<Arc<u8>>("dropped"), Arc::new(0));
    for id in 0..1000 {
        cache.put(id, value.clone()).await;
    }
    drop(cache);
    eventually("the values are dropped", async || Arc::strong_count(&value) == 1).await;
}

#[tokio::test]
async fn a_small_cache_keeps_the_entry_that_it_has_just_stored() {
    for capacity in [1, 2, 10] {
        let cache = manager(CacheConfig::new().capacity(capacity)).await.cache::<u64>("small");
        for id in 0..=capacity {
            cache.get_or_load(id, ready(id)).await;
            assert_eq!(cache.get(id).await, Some(id), "with room for {capacity}");
        }
    }
}
