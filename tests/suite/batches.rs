//! `#[cacheable_many]` and the handle's batches.

use crate::shop::{product, save, update};
use cache_runtime::{CacheConfig, bypass, cacheable_many, reload, transaction};
use cache_tests::origin::{Db, Down, row};
use cache_tests::tiers::{Env, spawn};
use cache_tests::{MINUTE, PATIENCE, eventually, on_custom_store, on_each_tier, on_redis};
use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use std::collections::{BTreeSet, HashMap};

type Rows = Result<HashMap<u64, String>, Down>;

#[cacheable_many(name = "products", keys = "ids")]
async fn products(db: Db, ids: Vec<u64>) -> Rows {
    db.read_many(&ids).await
}

#[cacheable_many(name = "plain", keys = "ids")]
async fn plains(db: Db, ids: &[u64]) -> Rows {
    db.read_many(ids).await
}

fn seed(env: &Env, ids: impl IntoIterator<Item = u64>) {
    ids.into_iter().for_each(|id| env.db.set(id, &id.to_string()));
}

fn rows(ids: impl IntoIterator<Item = u64>) -> HashMap<u64, String> {
    ids.into_iter().map(|id| (id, id.to_string())).collect()
}

struct Shop {
    tenant: &'static str,
    db: Db,
}

#[async_trait::async_trait]
trait Catalogue {
    async fn lengths(&self, words: &[String]) -> HashMap<String, usize>;
}

#[async_trait::async_trait]
impl Catalogue for Shop {
    #[cacheable_many(name = "lengths", keys = "words", key = "|word| word.to_lowercase()", sync)]
    async fn lengths(&self, words: &[String]) -> HashMap<String, usize> {
        words.iter().map(|word| (word.clone(), word.len())).chain([("unasked".into(), 0)]).collect()
    }
}

impl Shop {
    #[cacheable_many(name = "tenants", keys = ids, key = |id| (self.tenant, id), guard = |id| *id > 0, tags = [self.tenant], condition = cached, ttl = MINUTE)]
    async fn rows(&self, mut ids: BTreeSet<u64>, cached: bool) -> Rows {
        ids.remove(&99);
        self.db.read_many(&Vec::from_iter(ids)).await
    }
}

on_each_tier! {
    async fn the_body_sees_only_missing_keys_once_each_and_entries_are_shared(env) {
        seed(env, [1, 2]);
        product(env.db.clone(), 1).await.unwrap();
        for _ in 0..2 {
            assert_eq!(products(env.db.clone(), vec![3, 1, 2, 2, 3]).await, Ok(rows([1, 2])));
        }
        assert_eq!(products(env.db.clone(), vec![]).await, Ok(rows([])));
        assert_eq!((product(env.db.clone(), 2).await, product(env.db.clone(), 3).await), (row("2"), Ok(None)));
        update(env.db.clone(), 2, "2").await.unwrap();
        products(env.db.clone(), vec![1, 2, 3]).await.unwrap();
        env.advance(7 * MINUTE);
        products(env.db.clone(), vec![1, 2, 3]).await.unwrap();
        assert_eq!((env.db.batches(), env.db.reads()), (vec![vec![3, 2], vec![2], vec![3]], 4));
    }

    async fn keys_guards_tags_and_conditions_apply(env) {
        seed(env, 0..3);
        let shop = |tenant| Shop { tenant, db: env.db.clone() };
        for (tenant, cached) in [("a", true), ("a", true), ("b", true), ("b", false)] {
            assert_eq!(shop(tenant).rows([0, 1, 99].into(), cached).await, Ok(rows([1])));
        }
        env.manager.cache::<String>("tenants").evict_tag("a").await;
        for tenant in ["a", "b"] {
            shop(tenant).rows([1].into(), true).await.unwrap();
        }
        assert_eq!(env.db.batches(), [[1]; 4]);
        let words = ["Tea".to_string(), "tea".into()];
        assert_eq!(shop("a").lengths(&words).await, words.map(|word| (word, 3)).into());
    }

    async fn a_write_during_the_load_voids_only_its_own_key(env) {
        seed(env, [1, 2]);
        let (load, gate) = env.paused(|db| products(db, vec![1, 2])).await;
        env.peer.scope(update(env.db.clone(), 1, "new")).await.unwrap();
        gate.open();
        assert_eq!(load.await.unwrap(), Ok(rows([1, 2])));
        assert_eq!(products(env.db.clone(), vec![1, 2]).await.unwrap()[&1], "new");
        assert_eq!(env.db.batches(), [vec![1, 2], vec![1]]);
    }

    async fn singles_and_batches_wait_for_each_other(env) {
        seed(env, 1..=3);
        let (single, gate) = env.paused(|db| product(db, 2)).await;
        let batch = spawn(&env.manager, &env.db, |db| products(db, vec![3, 2, 1]));
        eventually("the batch holds key 1", async || env.stats("products").in_flight == 2).await;
        let waiter = env.waiters(&env.manager, "products", 1, |db| product(db, 1)).await.remove(0);
        gate.open();
        assert_eq!((single.await.unwrap(), batch.await.unwrap(), waiter.await.unwrap()), (row("2"), Ok(rows(1..=3)), row("1")));
        assert_eq!((env.db.batches(), env.db.reads()), (vec![vec![3, 1]], 2));
    }

    async fn overlapping_batches_load_each_key_once_without_deadlock(env) {
        seed(env, 0..1000);
        let mut rng = StdRng::seed_from_u64(4);
        for round in 0..10 {
            let calls = (0..16).map(|caller| {
                let ids: Vec<u64> = (0..20).map(|_| round * 100 + rng.random_range(0..100)).collect();
                spawn([&env.manager, &env.peer][caller % 2], &env.db, |db| async move {
                    assert_eq!(products(db, ids.clone()).await, Ok(rows(ids)));
                })
            });
            join_all(calls).await.into_iter().for_each(Result::unwrap);
        }
        let loaded = env.db.batches().concat();
        assert_eq!(loaded.len(), BTreeSet::from_iter(&loaded).len());
    }

    async fn a_failed_or_cancelled_batch_passes_its_keys_on(env) {
        seed(env, 0..4);
        for (ids, cancels) in [([0, 1], false), ([2, 3], true)] {
            let (first, gate) = env.paused(|db| products(db, ids.into())).await;
            let second = spawn(&env.peer, &env.db, |db| products(db, ids.into()));
            if cancels { first.abort() } else { gate.fail() }
            assert_eq!(second.await.unwrap(), Ok(rows(ids)));
            assert_eq!(first.await.ok(), (!cancels).then_some(Err(Down)));
        }
    }

    async fn one_lock_wait_frees_a_batch_from_all_of_a_hung_ones_keys(env) {
        let _hung = env.paused(|db| products(db, (0..50).collect())).await;
        let waiter = spawn(&env.manager, &env.db, |db| products(db, (0..50).collect()));
        eventually("it misses", async || env.stats("products").misses == 100).await;
        env.advance(3 * cache_tests::SECOND);
        assert_eq!((waiter.await.unwrap(), env.db.reads()), (Ok(rows([])), 2));
    }

    async fn batches_of_a_failing_body_finish_in_three_rounds(env) {
        let (first, gate) = env.paused(|db| products(db, (0..20).collect())).await;
        let waiters: Vec<_> = (0..10).map(|_| spawn(&env.manager, &env.db, |db| products(db, (0..20).collect()))).collect();
        eventually("they miss", async || env.stats("products").misses == 220).await;
        let (mut second, mut rest) = (env.db.gate(), [(); 9].map(|()| env.db.gate()));
        gate.fail();
        second.reached().await;
        second.fail();
        join_all(rest.iter_mut().map(cache_tests::origin::Gate::reached)).await;
        drop(rest);
        assert!(join_all(waiters.into_iter().chain([first])).await.into_iter().all(|rows| rows.unwrap().is_err()));
    }

    async fn batches_share_answers_that_are_not_stored(env) {
        #[cacheable_many(name = "unstored batch", keys = "ids", sync, null_ttl = "0s")]
        async fn unstored(db: Db, ids: Vec<u64>) -> Rows { db.read_many(&ids).await }
        let (first, gate) = env.paused(|db| unstored(db, (0..20).collect())).await;
        let waiters: Vec<_> = (0..10).map(|_| spawn(&env.manager, &env.db, |db| unstored(db, (0..20).collect()))).collect();
        eventually("they miss", async || env.stats("unstored batch").misses == 220).await;
        gate.open();
        join_all(waiters.into_iter().chain([first])).await;
        assert_eq!(env.db.reads(), 1);
    }

    async fn old_values_are_reloaded_or_stand_in_for_an_error(env) {
        let cache = env.manager.cache::<String>("resilient batch").with_config(CacheConfig::new().stale_if_error(true));
        let load = async |ids: &[u64]| cache.get_or_load_many(ids.to_vec(), async |ids| env.db.read_many(&ids).await).await;
        seed(env, 1..=2);
        load(&[1]).await.unwrap();
        env.advance(31 * MINUTE);
        env.db.set_down(true);
        assert_eq!((load(&[1]).await, load(&[1, 2]).await), (Ok(rows([1])), Err(Down)));
        env.db.set_down(false);
        env.db.set(1, "new");
        assert_eq!(load(&[1]).await.unwrap()[&1], "new");
    }

    async fn scopes_apply_to_batches(env) {
        save(env.db.clone(), 1, "cached").await.unwrap();
        seed(env, 1..=2);
        let cached = async || env.peer.cache::<String>("plain").get_many([1, 2]).await;
        assert_eq!(bypass(plains(env.db.clone(), &[1, 2])).await, Ok(rows(1..=2)));
        assert_eq!(transaction(plains(env.db.clone(), &[1, 2])).await.unwrap()[&1], "cached");
        assert_eq!(cached().await, [(1, "cached".into())].into());
        reload(plains(env.db.clone(), &[1, 2])).await.unwrap();
        assert_eq!(cached().await, rows(1..=2));
    }

    async fn a_batch_of_many_chunks_runs_the_body_once(env) {
        seed(env, 0..3000);
        for _ in 0..2 {
            assert_eq!(products(env.db.clone(), (0..3000).rev().collect()).await, Ok(rows(0..3000)));
        }
        env.manager.cache::<String>("products").evict_many(1000..3000).await;
        assert_eq!(env.manager.cache::<String>("products").get_many(0..3000).await, rows(0..1000));
        assert_eq!(env.db.reads(), 1);
    }
}

on_custom_store! {
    async fn in_an_outage_a_batch_uses_the_processs_copies(env) {
        seed(env, 0..3);
        env.store().fail();
        for ids in [vec![0, 1], vec![1, 2]] {
            assert_eq!(products(env.db.clone(), ids.clone()).await, Ok(rows(ids)));
        }
        assert_eq!(env.db.batches(), [vec![0, 1], vec![2]]);
    }
}

on_redis! {
    async fn a_warm_batch_is_one_round_trip_and_a_cold_one_three(env) {
        let (manager, proxy) = env.proxied(CacheConfig::new(), PATIENCE).await;
        seed(env, 0..=100);
        products(env.db.clone(), vec![100]).await.unwrap();
        let commands = || ["mget", "set"].map(|command| env.redis().calls_of(command));
        let ([reads, writes], scripts) = (commands(), env.redis().calls_of("evalsha"));
        // Each step's 100 changes all arrive while the first one's answer, a token, is held back.
        let (mut gate, token) = (env.db.gate(), "$16");
        proxy.hold_answers(token);
        let cold = spawn(&manager, &env.db, |db| products(db, (0..100).collect()));
        eventually("the leases arrive", async || commands() == [reads + 1, writes + 100]).await;
        proxy.mend();
        gate.reached().await;
        proxy.hold_answers(token);
        gate.open();
        eventually("the stores arrive", async || commands() == [reads + 1, writes + 200]).await;
        proxy.mend();
        assert_eq!(cold.await.unwrap(), Ok(rows(0..100)));
        assert_eq!(products(env.db.clone(), (0..100).collect()).await, Ok(rows(0..100)));
        assert_eq!(commands(), [reads + 2, writes + 200]);
        assert!(env.redis().calls_of("evalsha") <= scripts + 20);
    }
}
