//! `transaction`, `bypass` and `reload`.

use crate::shop::{READERS, WRITERS, plain, read, save, synced, update, write};
use cache_runtime::{bypass, cache_evict, reload, transaction};
use cache_tests::origin::{Down, row};
use cache_tests::tiers::{Env, spawn};
use cache_tests::{SECOND, eventually, on_each_tier};

/// What a caller outside any scope, in another process, reads.
async fn outside(env: &Env) -> Option<String> {
    spawn(&env.peer, &env.db, |db| plain(db, 1)).await.unwrap().unwrap()
}

async fn cached(env: &Env) -> Option<String> {
    env.peer.cache::<String>("plain").get(1).await
}

on_each_tier! {
    async fn a_refill_before_the_commit_does_not_survive_it(env) {
        for (writer, commits) in WRITERS.into_iter().flat_map(|writer| [(writer, true), (writer, false)]) {
            update(env.db.clone(), 1, "1 old").await.unwrap();
            let result = transaction(async {
                write(writer, env.db.clone(), "1 new").await?;
                env.db.set(1, "1 old");
                assert_eq!(outside(env).await.unwrap(), "1 old");
                env.db.set(1, "1 new");
                if commits { Ok(()) } else { Err(Down) }
            }).await;
            assert_eq!(result.is_ok(), commits);
            let is_stored = commits && writer.starts_with("put");
            assert_eq!(cached(env).await, is_stored.then(|| "1 new".into()), "{writer}");
        }
    }

    async fn reads_inside_skip_what_was_written_and_store_nothing(env) {
        for writer in WRITERS {
            save(env.db.clone(), 1, "1 old").await.unwrap();
            transaction(async {
                env.db.set(1, "unseen");
                assert_eq!(plain(env.db.clone(), 1).await, row("1 old"));
                write(writer, env.db.clone(), "1 uncommitted").await?;
                for reader in READERS {
                    assert_eq!(read(reader, env.db.clone(), 1).await, row("1 uncommitted"));
                    read(reader, env.db.clone(), 2).await?;
                }
                assert_eq!(outside(env).await.unwrap(), "1 old");
                Err::<(), _>(Down)
            }).await.unwrap_err();
            assert_eq!(env.manager.cache::<String>("plain").lookup(2).await, None);
        }
    }

    async fn reads_inside_neither_lead_nor_join_a_load(env) {
        let (inside, inside_gate) = env.paused(|db| transaction(synced(db, 1))).await;
        env.db.set(1, "committed");
        let (leader, gate) = env.paused(|db| synced(db, 1)).await;
        assert_eq!(transaction(synced(env.db.clone(), 1)).await, row("committed"));
        inside_gate.open();
        gate.open();
        assert_eq!((inside.await.unwrap(), leader.await.unwrap()), (Ok(None), row("committed")));
    }

    async fn the_last_write_of_a_key_wins(env) {
        for (first, last) in [("put", "put"), ("evict", "put"), ("put", "evict")] {
            transaction(async {
                write(first, env.db.clone(), "1 first").await?;
                write(last, env.db.clone(), "1 last").await
            }).await.unwrap();
            assert_eq!(cached(env).await, (last == "put").then(|| "1 last".into()));
        }
    }

    async fn a_put_overtaken_before_its_commit_evicts(env) {
        transaction(async {
            save(env.db.clone(), 1, "older").await?;
            spawn(&env.peer, &env.db, |db| save(db, 1, "newest")).await.unwrap()
        }).await.unwrap();
        assert_eq!(outside(env).await.unwrap(), "newest");
    }

    async fn a_cancelled_transaction_evicts_at_once_and_again(env) {
        save(env.db.clone(), 1, "old").await.unwrap();
        let (task, _commit) = env.paused(|db| transaction(async move {
            save(cache_tests::origin::Db::default(), 1, "maybe").await?;
            db.read(0).await
        })).await;
        task.abort();
        task.await.unwrap_err();
        env.settled("plain").await;
        assert_eq!((cached(env).await, outside(env).await.unwrap()), (None, "old".into()));
        env.db.set(1, "committed late");
        env.advance(10 * SECOND);
        eventually("the second eviction", async || outside(env).await.unwrap() == "committed late").await;
    }

    async fn early_evictions_and_inner_scopes_evict_at_both_ends(env) {
        #[cache_evict(name = "plain", key = "id", before_invocation)]
        async fn early(id: u64) {}
        for is_nested in [false, true] {
            save(env.db.clone(), 1, "old").await.unwrap();
            transaction(async {
                if is_nested { transaction(save(env.db.clone(), 1, "inner")).await?; } else { early(1).await }
                env.db.set(1, "refilled");
                assert_eq!(outside(env).await.unwrap(), "refilled");
                Ok::<_, Down>(())
            }).await.unwrap();
            assert_eq!(cached(env).await, None);
        }
    }

    async fn a_huge_transaction_clears(env) {
        let cache = env.manager.cache::<u32>("huge");
        cache.put(10_500, 1).await;
        transaction(async {
            for id in 0..11_000 {
                cache.evict(id).await;
            }
            assert_eq!(cache.get(10_500).await, None);
            Ok::<_, Down>(())
        }).await.unwrap();
        assert_eq!((cache.get(10_500).await, env.stats("huge").evictions), (None, 10_002));
    }

    async fn bypass_skips_reads_and_fills_but_not_writes(env) {
        save(env.db.clone(), 1, "cached").await.unwrap();
        env.db.set(1, "true");
        assert_eq!(bypass(plain(env.db.clone(), 1)).await, row("true"));
        assert_eq!(cached(env).await.unwrap(), "cached");
        bypass(update(env.db.clone(), 1, "new")).await.unwrap();
        bypass(plain(env.db.clone(), 1)).await.unwrap();
        assert_eq!(cached(env).await, None);
    }

    async fn reload_replaces_the_value_and_keeps_it_on_err(env) {
        save(env.db.clone(), 1, "old").await.unwrap();
        env.db.set(1, "new");
        for (succeeds, expected) in [(false, "old"), (true, "new")] {
            let (task, gate) = env.paused(|db| reload(plain(db, 1))).await;
            assert_eq!(outside(env).await.unwrap(), "old");
            if succeeds { gate.open() } else { gate.fail() }
            assert_eq!(task.await.unwrap().is_ok(), succeeds);
            assert_eq!(cached(env).await.unwrap(), expected);
        }
    }

    async fn reload_voids_earlier_loads_and_yields_to_later_writes(env) {
        let (load, gate) = env.paused(|db| plain(db, 1)).await;
        env.db.set(1, "reloaded");
        reload(plain(env.db.clone(), 1)).await.unwrap();
        gate.open();
        load.await.unwrap().unwrap();
        assert_eq!(cached(env).await.unwrap(), "reloaded");
        let (task, gate) = env.paused(|db| reload(plain(db, 1))).await;
        update(env.db.clone(), 1, "newest").await.unwrap();
        gate.open();
        task.await.unwrap().unwrap();
        assert_eq!(outside(env).await.unwrap(), "newest");
    }
}
