//! Cluster, Sentinel, TLS and ACL users.

use crate::shop::{READERS, WRITERS, plain, read, save, synced, update, write};
use cache_runtime::{BuildError, CacheConfig, CacheManager, CacheManagerBuilder};
use cache_tests::deployment::{Cluster, Sentinels, connect, make_lag};
use cache_tests::origin::{Db, row};
use cache_tests::server::{PORT, Server};
use cache_tests::tiers::{recovered, spawn, stats};
use cache_tests::{PATIENCE, eventually};
use futures_util::future::join_all;
use std::collections::HashMap;

fn builder() -> CacheManagerBuilder {
    CacheManager::builder().prefix("shop").deadline(PATIENCE)
}

async fn refusal(builder: CacheManagerBuilder) -> String {
    let error = builder.build().await.unwrap_err().to_string();
    assert!(!error.contains("hunter2"), "{error}");
    error
}

/// Every kind of call works between two managers, with no error from Redis.
async fn exercise(builder: impl Fn() -> CacheManagerBuilder) {
    let (manager, peer) = (builder().build().await.unwrap(), builder().build().await.unwrap());
    let db = Db::default();
    for writer in WRITERS {
        let text = format!("1 {writer}");
        manager.scope(write(writer, db.clone(), &text)).await.unwrap();
        for reader in READERS {
            assert_eq!(peer.scope(read(reader, db.clone(), 1)).await, row(&text));
        }
    }
    let (mut gate, misses) = (db.gate(), stats(&peer, "synced").misses);
    let leader = spawn(&manager, &db, |db| synced(db, 2));
    gate.reached().await;
    let (waiter, reads) = (spawn(&peer, &db, |db| synced(db, 2)), db.reads());
    eventually("the waiter misses", async || stats(&peer, "synced").misses > misses).await;
    gate.open();
    assert_eq!(
        (leader.await.unwrap(), waiter.await.unwrap(), db.reads()),
        (Ok(None), Ok(None), reads)
    );

    let keys = || (0..200).map(|number| format!("{{}}{number}"));
    let [cleared, kept] = ["a", "a*"].map(|name| manager.cache::<String>(name));
    for cache in [&cleared, &kept] {
        join_all(keys().map(|key| cache.put(key.clone(), key))).await;
    }
    cleared.clear().await;
    let found =
        join_all(keys().map(async |key| (cleared.get(&key).await, kept.get(&key).await))).await;
    assert_eq!(found, keys().map(|key| (None, Some(key))).collect::<Vec<_>>());
    let tagged = manager
        .cache::<u32>("tagged")
        .with_tags(["{tag}"])
        .with_config(CacheConfig::new().ask_bloom(true).sync(true));
    tagged.rebuild_bloom(async || Ok::<_, ()>(0..100)).await.unwrap();
    let load = async |ids: Vec<u32>| ids.into_iter().map(|id| (id, id)).collect::<HashMap<_, _>>();
    assert_eq!(tagged.get_or_load_many(0..200, load).await.len(), 100);
    tagged.evict_many(0..50).await;
    assert_eq!(tagged.get_many(0..200).await.len(), 50);
    peer.cache::<u32>("tagged").evict_tag("{tag}").await;
    assert_eq!((tagged.get_many(0..200).await.len(), tagged.might_contain(150).await), (0, true));
    let limiters = [&manager, &peer].map(|manager| manager.rate_limiter("api", 1, PATIENCE));
    assert!(limiters[0].acquire(1).await.is_ok() && limiters[1].acquire(1).await.is_err());
    for manager in [manager, peer] {
        assert!(manager.stats().values().all(|stats| stats.store_errors == 0));
        assert!(manager.store_status().unwrap().subscribed);
    }
}

/// An eviction that only the old primary saw is made good after `fail_over`.
async fn assert_survives<T>(
    spec: &str,
    mut servers: T,
    lag: impl Fn(&T),
    fail_over: impl FnOnce(&mut T),
) {
    let build = async || connect(builder(), spec).build().await.unwrap();
    let (writer, reader, db) = (build().await, build().await, Db::default());
    for id in 0..20 {
        reader.scope(save(db.clone(), id, "old")).await.unwrap();
    }
    drop(reader);
    let reader = build().await;
    lag(&servers);
    for id in 0..20 {
        writer.scope(update(db.clone(), id, "new")).await.unwrap();
    }
    fail_over(&mut servers);
    for manager in [&writer, &reader] {
        eventually("the failover is seen", async || manager.store_status().unwrap().failovers > 0)
            .await;
        recovered(manager).await;
    }
    for id in 0..20 {
        assert_eq!(reader.scope(plain(db.clone(), id)).await, row("new"));
    }
    assert_eq!(stats(&reader, "plain").degraded_reads, 0);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn cluster() {
    let mut cluster = Cluster::start();
    for node in &cluster.nodes {
        node.run::<()>(&["ACL", "SETUSER", "default", "-keys", "-scan"]);
    }
    exercise(|| connect(builder(), &cluster.spec())).await;
    assert!(cluster.nodes.iter().all(|node| node.run::<u32>(&["DBSIZE"]) > 50));
    for node in &cluster.nodes {
        assert!(refusal(builder().redis(node.url())).await.contains("use `redis_cluster`"));
    }
    let spread = builder().defaults(CacheConfig::new().copies(12));
    let manager = connect(spread, &cluster.spec()).build().await.unwrap();
    let hot = manager.cache::<u8>("hot");
    hot.put(1, 1).await;
    for node in &cluster.nodes {
        node.run::<()>(&["ACL", "SETUSER", "default", "+keys", "+scan"]);
        eventually("each shard has a copy", async || {
            hot.get(1).await == Some(1)
                && !node.run::<Vec<String>>(&["KEYS", "shop:hot::#copy:*"]).is_empty()
        })
        .await;
    }
    assert_eq!(manager.cache::<String>("a").purge().await.unwrap(), 200);
    cluster.add_replica();
    let lag = |cluster: &Cluster| make_lag(&cluster.nodes[3], &cluster.nodes[0]);
    assert_survives(&cluster.spec(), cluster, lag, Cluster::fail_over).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_dead_shard_does_not_hold_up_evictions_on_the_others() {
    let mut cluster = Cluster::start();
    let shard = |key: &str| cluster.shard_of(&format!("shop:plain::{key}"));
    let (doomed, id) = (
        shard("#writes"),
        (0..100_u64).find(|id| shard(&id.to_string()) != shard("#writes")).unwrap(),
    );
    let (owner, db) = (shard(&id.to_string()), Db::default());
    let manager = connect(builder(), &cluster.spec()).build().await.unwrap();
    manager.scope(save(db.clone(), id, "old")).await.unwrap();
    cluster.nodes[doomed].kill();
    manager.scope(update(db, id, "new")).await.unwrap();
    assert!(!cluster.nodes[owner].run::<bool>(&["EXISTS", &format!("shop:plain::{id}")]));
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn sentinel() {
    let group = Sentinels::start();
    exercise(|| connect(builder(), &group.spec())).await;
    exercise(|| builder().redis_sentinel([group.url()], "redis://main/3")).await;
    assert!(group.primary.says(&["INFO", "keyspace"], "db3:"));
    for (builder, advice) in [
        (builder().redis_sentinel([group.url()], "mian"), "no primary named \"mian\""),
        (builder().redis_sentinel([group.primary.url()], "main"), "is no Sentinel"),
        (builder().redis(group.url()), "use `redis_sentinel`"),
        (builder().redis_cluster([group.primary.url()]), "not part of a cluster"),
    ] {
        let error = refusal(builder).await;
        assert!(error.contains(advice), "{error}");
    }
    let lag = |group: &Sentinels| make_lag(&group.replica, &group.primary);
    assert_survives(&group.spec(), group, lag, |group| group.fail_over()).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_restart_with_old_data() {
    let server = Server::start();
    assert_survives(&server.url(), server, |server| server.run(&["SAVE"]), Server::restart).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn the_documented_permissions_suffice_and_each_is_checked_by_build() {
    let server = Server::start();
    let grant =
        include_str!("../../docs/redis.md").lines().find(|line| line.starts_with("ACL SETUSER"));
    let grant: Vec<_> = grant.unwrap().split(' ').collect();
    let user = || builder().redis(format!("redis://shop:secret@127.0.0.1:{}", server.port));
    server.run::<()>(&grant);
    exercise(user).await;
    for needed in
        grant.iter().filter(|word| word.starts_with(['+', '~', '&']) && **word != "+select")
    {
        server.run::<()>(&["ACL", "SETUSER", "shop", "reset"]);
        server.run::<()>(&grant.iter().copied().filter(|word| word != needed).collect::<Vec<_>>());
        let error = refusal(user()).await;
        assert!(error.contains("lacks a permission"), "without {needed}: {error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn mutual_tls() {
    let directory = tempfile::tempdir().unwrap();
    let pair = || rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (ours, strangers) = (pair(), pair());
    let (certificate, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    let [certificate_file, key_file] =
        [("certificate", &certificate), ("key", &key)].map(|(name, pem)| {
            let path = directory.path().join(name);
            std::fs::write(&path, pem).unwrap();
            path.to_str().unwrap().to_owned()
        });
    let server = Server::start_with(&[
        "--port",
        "0",
        "--tls-port",
        PORT,
        "--tls-cert-file",
        &certificate_file,
        "--tls-key-file",
        &key_file,
        "--tls-ca-cert-file",
        &certificate_file,
    ]);
    let secure = || builder().redis(format!("rediss://127.0.0.1:{}", server.port));
    exercise(|| {
        secure().tls_roots(certificate.clone()).tls_identity(certificate.clone(), key.clone())
    })
    .await;
    for (builder, advice) in [
        (secure().tls_roots(strangers.cert.pem()), "TLS failed"),
        (secure().tls_roots(certificate_file), "not their paths"),
        (builder().redis(server.url()).tls_roots(certificate), "plain text"),
    ] {
        let error = refusal(builder).await;
        assert!(error.contains(advice), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn wrong_passwords_and_bad_lists_are_refused_without_credentials() {
    let server = Server::start_with(&["--requirepass", "right"]);
    let url = format!("redis://:hunter2@127.0.0.1:{}", server.port);
    for builder in [builder().redis_cluster([&url]), builder().redis_sentinel([&url], "main")] {
        assert!(refusal(builder).await.contains("did not accept the credentials"));
    }
    for builder in [
        builder().redis_cluster(Vec::<String>::new()),
        builder().redis_cluster([format!("{url},{url}/x")]),
        builder().redis_cluster([format!("{url}/1")]),
        builder().redis_cluster([url.clone(), server.url().replace("//", "//:other@")]),
        builder().redis_sentinel([&url], ":hunter2@main"),
        builder().redis(&url).breaker(11, 10, PATIENCE),
    ] {
        let error = builder.build().await.unwrap_err();
        assert!(
            matches!(&error, BuildError::Setting(text) if !text.contains("hunter2")),
            "{error}"
        );
    }
}
