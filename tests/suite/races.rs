//! No stale read (G1) and no lost eviction (G4), with each race forced at a barrier.

use crate::shop::{READERS, WRITERS, plain, product, read, save, synced, update, write};
use cache_runtime::cacheable;
use cache_tests::origin::{Db, Row, row};
use cache_tests::tiers::{Env, spawn};
use cache_tests::{MINUTE, SECOND, eventually, on_each_tier, on_shared_tiers};

async fn reset(env: &Env) {
    update(env.db.clone(), 1, "1 old").await.unwrap();
}

async fn assert_everyone_reads(env: &Env, text: &str, case: &str) {
    for (reader, manager) in
        READERS.into_iter().flat_map(|reader| [(reader, &env.manager), (reader, &env.peer)])
    {
        assert_eq!(
            manager.scope(read(reader, env.db.clone(), 1)).await,
            row(text),
            "{case}, read by {reader}"
        );
    }
}

on_each_tier! {
    async fn a_load_overtaken_by_a_write_is_neither_stored_nor_joined(env) {
        for (reader, writer) in READERS.into_iter().flat_map(|reader| WRITERS.map(|writer| (reader, writer))) {
            for newcomer_first in [false, true] {
                reset(env).await;
                let (load, gate) = env.paused(|db| read(reader, db, 1)).await;
                env.peer.scope(write(writer, env.db.clone(), "1 new")).await.unwrap();
                if newcomer_first {
                    assert_eq!(read(reader, env.db.clone(), 1).await, row("1 new"), "{reader}, {writer}");
                }
                gate.open();
                assert_eq!(load.await.unwrap(), row("1 old"));
                assert_everyone_reads(env, "1 new", writer).await;
            }
        }
    }

    async fn an_overtaken_load_cannot_store_under_its_successors_lease(env) {
        reset(env).await;
        let (old, old_gate) = env.paused(|db| plain(db, 1)).await;
        update(env.db.clone(), 1, "1 new").await.unwrap();
        let _successor = env.paused(|db| plain(db, 1)).await;
        old_gate.open();
        old.await.unwrap().unwrap();
        assert_eq!(plain(env.db.clone(), 1).await, row("1 new"));
    }

    async fn a_refresh_overtaken_by_a_write_does_not_revive_the_value(env) {
        for writer in WRITERS {
            reset(env).await;
            product(env.db.clone(), 1).await.unwrap();
            env.advance(41 * MINUTE);
            let (stale, gate) = env.paused(|db| product(db, 1)).await;
            assert_eq!(stale.await.unwrap(), row("1 old"));
            env.peer.scope(write(writer, env.db.clone(), "1 new")).await.unwrap();
            assert_eq!(product(env.db.clone(), 1).await, row("1 new"));
            gate.open();
            env.settled("products").await;
            assert_everyone_reads(env, "1 new", writer).await;
        }
    }

    async fn a_put_overtaken_by_a_write_leaves_the_newest_value_or_nothing(env) {
        for (slow, fast) in ["put", "put by result"].into_iter().flat_map(|slow| WRITERS.map(|fast| (slow, fast))) {
            let (put, gate) = env.paused(|db| write(slow, db, "1 older")).await;
            env.peer.scope(write(fast, env.db.clone(), "1 newest")).await.unwrap();
            gate.open();
            put.await.unwrap().unwrap();
            assert_everyone_reads(env, "1 newest", &format!("{slow} overtaken by {fast}")).await;
        }
    }

    async fn a_put_that_began_first_and_wrote_last_wins_or_evicts(env) {
        let (cache, db) = (env.manager.cache::<String>("plain"), env.db.clone());
        cache.put_with(1, async {
            env.peer.scope(save(db.clone(), 1, "began second")).await.unwrap();
            db.write(1, "wrote last").await
        }).await.unwrap();
        assert_eq!(plain(db, 1).await, row("wrote last"));
    }

    async fn reads_during_a_put_neither_wait_for_it_nor_spoil_it(env) {
        let (put, gate) = env.paused(|db| save(db, 1, "new")).await;
        env.db.set(1, "not yet committed");
        assert_everyone_reads(env, "not yet committed", "during the put").await;
        gate.open();
        put.await.unwrap().unwrap();
        let reads = env.db.reads();
        assert_everyone_reads(env, "new", "after the put").await;
        assert_eq!(env.db.reads(), reads);
    }

    async fn a_busy_key_without_sync_still_fills(env) {
        env.db.set(1, "tea");
        let (first, first_gate) = env.paused(|db| plain(db, 1)).await;
        let (second, second_gate) = env.paused(|db| plain(db, 1)).await;
        first_gate.open();
        first.await.unwrap().unwrap();
        assert_eq!((plain(env.db.clone(), 1).await, env.db.reads()), (row("tea"), 2));
        second_gate.open();
        assert_eq!(second.await.unwrap(), row("tea"));
    }

    async fn a_cancelled_or_panicking_writer_evicts_at_once(env) {
        for (writer, panics) in WRITERS.into_iter().flat_map(|writer| [(writer, false), (writer, true)]) {
            save(env.db.clone(), 1, "1 old").await.unwrap();
            let (task, gate) = env.paused(|db| write(writer, db, "1 new")).await;
            if panics { gate.panic() } else { task.abort() }
            assert_eq!(task.await.unwrap_err().is_panic(), panics);
            assert_eq!(plain(env.db.clone(), 1).await, row("1 new"), "{writer}");
            for cache in READERS {
                env.settled(cache).await;
            }
            assert_everyone_reads(env, "1 new", writer).await;
        }
    }

    async fn a_cancelled_writer_evicts_again_in_case_its_statement_commits_late(env) {
        let (task, _gate) = env.paused(|db| update(db, 1, "not yet committed")).await;
        task.abort();
        task.await.unwrap_err();
        env.settled("plain").await;
        plain(env.db.clone(), 1).await.unwrap();
        env.db.set(1, "committed late");
        env.advance(9 * SECOND);
        assert_eq!(plain(env.db.clone(), 1).await, row("not yet committed"));
        env.advance(SECOND);
        eventually("the second eviction", async || env.peer.scope(plain(env.db.clone(), 1)).await == row("committed late")).await;
    }

    async fn a_writer_that_never_began_evicts_nothing(env) {
        save(env.db.clone(), 1, "kept").await.unwrap();
        drop(update(env.db.clone(), 1, "never written"));
        assert_eq!((plain(env.db.clone(), 1).await, env.db.reads()), (row("kept"), 0));
    }

    async fn waiters_from_before_an_eviction_do_not_store_the_old_value(env) {
        reset(env).await;
        let (leader, gate) = env.paused(|db| synced(db, 1)).await;
        let waiters = env.waiters(&env.peer, "synced", 5, |db| synced(db, 1)).await;
        env.watched("synced::1").await;
        update(env.db.clone(), 1, "1 new").await.unwrap();
        gate.open();
        leader.await.unwrap().unwrap();
        for waiter in waiters {
            waiter.await.unwrap().unwrap();
        }
        assert_everyone_reads(env, "1 new", "after the waiters").await;
    }
}

/// Has no serde, and so can only be `local`.
#[derive(Clone, Debug, PartialEq)]
struct Parsed(Option<String>);

#[cacheable(name = "parsed", key = "id", local)]
async fn parsed(db: Db, id: u64) -> Parsed {
    let row: Row = db.read(id).await;
    Parsed(row.unwrap())
}

on_shared_tiers! {
    async fn local_entries_stay_in_the_process_and_hear_every_write(env) {
        let cache = env.peer.local_cache::<Parsed>("parsed");
        for (round, text) in ["evicted", "cleared", "put"].into_iter().enumerate() {
            let before = parsed(env.db.clone(), 1).await;
            env.db.set(1, text);
            assert_eq!((parsed(env.db.clone(), 1).await, cache.get(1).await), (before, None));
            match round {
                0 => cache.evict(1).await,
                1 => cache.clear().await,
                _ => cache.put(1, Parsed(Some(text.into()))).await,
            }
            eventually("the broadcast arrives", async || parsed(env.db.clone(), 1).await.0.as_deref() == Some(text)).await;
        }
        assert_eq!(cache.get(1).await, Some(Parsed(Some("put".into()))));
    }

    async fn a_holder_whose_lease_ran_out_cannot_touch_its_successors(env) {
        for succeeds in [true, false] {
            reset(env).await;
            // Polled once and then left, as a stalled process would be, so it renews nothing.
            let mut gate = env.db.gate();
            let mut stalled = Box::pin(synced(env.db.clone(), 1));
            tokio::select! { _ = &mut stalled => unreachable!(), () = gate.reached() => {} }
            env.advance(11 * SECOND);
            env.db.set(1, "1 new");
            let mut successor_gate = env.db.gate();
            let successor = spawn(&env.peer, &env.db, |db| synced(db, 1));
            successor_gate.reached().await;
            if succeeds { gate.open() } else { gate.fail() }
            assert_eq!(stalled.await.is_ok(), succeeds);
            let reads = env.db.reads();
            let waiters = env.waiters(&env.manager, "synced", 1, |db| synced(db, 1)).await;
            successor_gate.open();
            for task in waiters.into_iter().chain([successor]) {
                assert_eq!(task.await.unwrap(), row("1 new"));
            }
            assert_eq!(env.db.reads(), reads);
        }
    }
}
