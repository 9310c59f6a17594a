//! The Bloom filter hides no row that a writer announced, and `max_absent_rate`.

use cache_runtime::{
    BloomConfig, Cache, CacheConfig, CacheManager, RebuildError, cache_evict, cache_put, cacheable,
    cacheable_many, transaction,
};
use cache_tests::origin::{Db, Down, Row, row};
use cache_tests::tiers::{Env, recovered, stats};
use cache_tests::{MINUTE, SECOND, eventually, on_custom_store, on_own_tiers, on_redis};
use std::collections::HashMap;

#[cacheable(name = "users", key = "id", bloom, sync)]
async fn user(db: Db, id: u64) -> Row {
    db.read(id).await
}

#[cacheable_many(name = "users", keys = "ids")]
async fn users(db: &Db, ids: &[u64]) -> Result<HashMap<u64, String>, Down> {
    db.read_many(ids).await
}

#[cache_put(name = "users", key = "id")]
async fn put(db: Db, id: u64) -> Result<String, Down> {
    db.write(id, "new").await
}

#[cache_evict(name = "users", key = "id")]
async fn evict(db: Db, id: u64) -> Result<String, Down> {
    db.write(id, "new").await
}

fn cache(manager: &CacheManager) -> Cache<String> {
    manager.cache("users")
}

async fn rebuild(manager: CacheManager, db: Db) -> Result<u64, RebuildError<Down>> {
    cache(&manager).rebuild_bloom(async || db.ids().await).await
}

async fn arm(env: &Env) {
    rebuild(env.manager.clone(), env.db.clone()).await.unwrap();
}

async fn is_armed(env: &Env) -> bool {
    !cache(&env.manager).might_contain("never written").await
}

async fn sized(env: &Env, keys: u64) -> CacheManager {
    env.manager_with(CacheConfig::new().bloom(BloomConfig::new(keys))).await
}

on_own_tiers! {
    async fn a_no_skips_the_body_and_is_never_stored(env) {
        env.db.set(1, "ada");
        assert_eq!((user(env.db.clone(), 2).await, env.db.reads()), (Ok(None), 1));
        arm(env).await;
        assert_eq!((user(env.db.clone(), 3).await, user(env.db.clone(), 1).await), (Ok(None), row("ada")));
        assert_eq!(users(&env.db, &[1, 4, 5]).await.unwrap().len(), 1);
        assert_eq!((env.db.reads(), env.stats("users").filtered, cache(&env.manager).lookup(3).await), (2, 3, None));
        assert!(cache(&env.manager).might_contain("1").await);
    }

    async fn about_one_absent_id_in_a_hundred_gets_through(env) {
        let manager = sized(env, 20_000).await;
        let ids = futures_util::stream::iter((0..20_000).map(Ok::<u64, Down>));
        assert_eq!(cache(&manager).rebuild_bloom_from_stream(|| ids).await.unwrap(), 20_000);
        manager.scope(users(&env.db, &(19_000..40_000).collect::<Vec<_>>())).await.unwrap();
        let loaded = env.db.batches().concat();
        assert_eq!(loaded[..1000], (19_000..20_000).collect::<Vec<_>>());
        assert!((150..250).contains(&(loaded.len() - 1000)), "{}", loaded.len());
    }

    async fn writers_announce_rows_to_the_live_filter_and_to_one_being_built(env) {
        arm(env).await;
        let (rebuilding, gate) = env.paused(|db| rebuild(env.manager.clone(), db)).await;
        env.peer.scope(put(env.db.clone(), 1)).await.unwrap();
        env.peer.scope(evict(env.db.clone(), 2)).await.unwrap();
        env.peer.scope(transaction(evict(env.db.clone(), 3))).await.unwrap();
        let known = async || {
            for id in 1..=3 {
                assert!(cache(&env.manager).might_contain(id).await && is_armed(env).await, "{id}");
            }
        };
        known().await;
        gate.open();
        assert_eq!(rebuilding.await.unwrap().unwrap(), 0);
        known().await;
    }

    async fn a_row_is_announced_after_its_body_even_if_it_was_evicted_before(env) {
        #[cache_evict(name = "users", key = "id", before_invocation)]
        async fn early(env: &Env, id: u64) {
            arm(env).await;
            env.db.set(id, "new");
        }
        early(env, 1).await;
        assert_eq!((user(env.db.clone(), 1).await, is_armed(env).await), (row("new"), true));
    }

    async fn a_writer_can_read_its_own_new_row_back(env) {
        #[cache_put(name = "users", key = "id")]
        async fn create(db: Db, id: u64) -> Row {
            db.set(id, "new");
            user(db, id).await
        }
        arm(env).await;
        assert_eq!((create(env.db.clone(), 1).await, user(env.db.clone(), 1).await), (row("new"), row("new")));
    }

    async fn a_scheduled_rebuild_that_fails_or_hangs_is_tried_again(env) {
        let (db, mut gates) = (env.db.clone(), [env.db.gate(), env.db.gate()]);
        let rebuilds = cache(&env.manager).keep_bloom(60 * MINUTE, async move || db.ids().await);
        gates[0].reached().await;
        let [failing, mut hung] = gates;
        failing.fail();
        eventually("the failure", async || rebuilds.failures() == 1).await;
        env.advance(SECOND);
        hung.reached().await;
        env.advance(61 * MINUTE);
        eventually("the third try", async || is_armed(env).await).await;
        assert_eq!(rebuilds.failures(), 2);
    }

    async fn a_cancelled_writers_row_is_found(env) {
        arm(env).await;
        let (writer, _gate) = env.paused(|db| evict(db, 1)).await;
        writer.abort();
        writer.await.unwrap_err();
        assert_eq!(user(env.db.clone(), 1).await, row("new"));
    }

    async fn a_clear_or_a_tag_disarms_it_and_aborts_a_rebuild(env) {
        for clears in [true, false] {
            arm(env).await;
            let (rebuilding, gate) = env.paused(|db| rebuild(env.manager.clone(), db)).await;
            if clears { cache(&env.peer).clear().await } else { cache(&env.peer).evict_tag("any").await }
            gate.open();
            assert!(matches!(rebuilding.await.unwrap(), Err(RebuildError::Interrupted)));
            assert!(!is_armed(env).await);
        }
    }

    async fn it_is_maybe_until_built_and_after_its_age(env) {
        let (rebuilding, gate) = env.paused(|db| rebuild(env.manager.clone(), db)).await;
        assert!(!is_armed(env).await);
        gate.fail();
        assert!(matches!(rebuilding.await.unwrap(), Err(RebuildError::Scan(Down))));
        assert!(!is_armed(env).await);
        arm(env).await;
        env.advance(86_399 * SECOND);
        assert!(is_armed(env).await);
        env.advance(SECOND);
        assert!(!is_armed(env).await);
    }

    async fn rebuilds_that_overlap_both_succeed(env) {
        env.db.set(1, "ada");
        let (slow, gate) = env.paused(|db| rebuild(env.manager.clone(), db)).await;
        rebuild(env.peer.clone(), env.db.clone()).await.unwrap();
        gate.open();
        slow.await.unwrap().unwrap();
        assert!(cache(&env.manager).might_contain(1).await && is_armed(env).await);
    }

    async fn scheduled_rebuilds_shed_deleted_ids(env) {
        env.db.set(1, "ada");
        let db = env.db.clone();
        let rebuilds = cache(&env.manager).keep_bloom(MINUTE, async move || db.ids().await);
        eventually("the first round", async || rebuilds.rounds() == 1).await;
        env.db.delete(1);
        assert!(cache(&env.manager).might_contain(1).await);
        env.advance(MINUTE);
        eventually("the second round", async || rebuilds.rounds() == 2).await;
        assert_eq!((cache(&env.manager).might_contain(1).await, rebuilds.failures()), (false, 0));
    }

    async fn the_stats_warn_when_it_is_over_its_size(env) {
        let manager = sized(env, 100).await;
        cache(&manager).rebuild_bloom(async || Ok::<_, Down>(0..95)).await.unwrap();
        for (ids, is_overfull) in [(0..95, false), (95..115, true)] {
            cache(&manager).evict_many(ids).await;
            cache(&manager).might_contain(0).await;
            assert_eq!(stats(&manager, "users").bloom_overfull, is_overfull);
        }
    }
}

const FILTER: &str = "shop:users::#bloom";

on_redis! {
    async fn a_filter_is_one_string_in_format_1(env) {
        let manager = sized(env, 50).await;
        cache(&manager).rebuild_bloom(async || Ok::<_, Down>([42])).await.unwrap();
        let stored: Vec<u8> = env.redis().run(&["GET", FILTER]);
        let header = |token: &str| format!("{:159}\n", format!("b1 64 7 {token} 0 0 0000000000000000 1 50 86400001"));
        let mut bits = [0_u8; 64];
        for bit in GOLDEN_BITS {
            bits[bit / 8] |= 0x80 >> (bit % 8);
        }
        assert_eq!(stored, [header(str::from_utf8(&stored[8..24]).unwrap()).as_bytes(), &bits].concat());
        let golden = [header("00000000000000ab").as_bytes(), &bits].concat();
        redis::cmd("SET").arg(FILTER).arg(golden).exec(&mut env.redis().connect()).unwrap();
        assert!(cache(&env.peer).might_contain(42).await && is_armed(env).await);
    }

    async fn it_takes_1_2_mb_by_default_and_costs_a_hit_nothing(env) {
        env.db.set(1, "ada");
        arm(env).await;
        arm(env).await;
        assert_eq!(env.redis().run::<u64>(&["STRLEN", FILTER]), 1_198_293);
        user(env.db.clone(), 1).await.unwrap();
        let scripts = env.redis().calls_of("evalsha");
        user(env.db.clone(), 1).await.unwrap();
        assert_eq!(env.redis().calls_of("evalsha"), scripts);
    }

    async fn a_writer_with_other_settings_reaches_a_filter_that_is_being_resized(env) {
        rebuild(sized(env, 100).await, env.db.clone()).await.unwrap();
        let [abandoned, larger] = [sized(env, 300).await, sized(env, 5000).await];
        let (abandoned, abandoned_gate) = env.paused(|db| rebuild(abandoned, db)).await;
        let (rebuilding, gate) = env.paused(|db| rebuild(larger, db)).await;
        evict(env.db.clone(), 1).await.unwrap();
        assert!(cache(&env.manager).might_contain(1).await && is_armed(env).await);
        abandoned_gate.open();
        assert!(matches!(abandoned.await.unwrap(), Err(RebuildError::Interrupted)));
        gate.open();
        rebuilding.await.unwrap().unwrap();
        assert!(cache(&env.manager).might_contain(1).await && is_armed(env).await);
    }

    async fn a_bitmap_that_is_lost_or_spoiled_midway_says_maybe(env) {
        for spoil in [None, Some("SET"), Some("LPUSH")] {
            arm(env).await;
            let (rebuilding, gate) = env.paused(|db| rebuild(env.manager.clone(), db)).await;
            env.redis().run::<()>(&["DEL", FILTER]);
            if let Some(command) = spoil {
                env.redis().run::<()>(&[command, FILTER, "garbage"]);
            }
            assert!(!is_armed(env).await);
            gate.open();
            assert!(matches!(rebuilding.await.unwrap(), Err(RebuildError::Interrupted)));
        }
        evict(env.db.clone(), 1).await.unwrap();
        assert_eq!((is_armed(env).await, env.stats("users").store_errors), (false, 0));
    }

    async fn a_full_redis_still_hears_of_rows(env) {
        arm(env).await;
        env.redis().run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        put(env.db.clone(), 1).await.unwrap();
        assert!(cache(&env.peer).might_contain(1).await && is_armed(env).await);
    }

    async fn a_failed_announcement_is_not_trusted_here_and_is_retried(env) {
        arm(env).await;
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "-setbit"]);
        evict(env.db.clone(), 1).await.unwrap();
        assert!(cache(&env.manager).might_contain(1).await);
        env.redis().run::<()>(&["ACL", "SETUSER", "default", "+setbit"]);
        recovered(&env.manager).await;
        assert_eq!(env.peer.scope(user(env.db.clone(), 1)).await, row("new"));
    }

    async fn absent_entries_past_their_rate_are_not_written(env) {
        let manager = env.manager_with(CacheConfig::new().max_absent_rate(5)).await;
        for (first, stored) in [(0, 50), (100, 55)] {
            manager.scope(users(&env.db, &(first..first + 100).collect::<Vec<_>>())).await.unwrap();
            assert_eq!(env.redis().run::<Vec<String>>(&["KEYS", "shop:users::[0-9]*"]).len(), stored);
            env.advance(SECOND);
        }
    }
}

/// The bits of the key 42, among 512.
const GOLDEN_BITS: [usize; 7] = [192, 269, 348, 429, 0, 85, 172];

on_custom_store! {
    async fn a_custom_store_has_none_and_says_so(env) {
        let error = rebuild(env.manager.clone(), env.db.clone()).await.unwrap_err();
        assert!(matches!(error, RebuildError::Store(_)) && !is_armed(env).await);
    }
}
