//! Encodings, compression and the size limit.

use cache_runtime::{CacheConfig, Encoding};
use cache_tests::on_redis;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Page {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    title: Option<String>,
    #[serde(flatten)]
    hosts: BTreeMap<String, std::net::IpAddr>,
    body: Body,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind")]
enum Body {
    Text { text: String },
}

fn packings() -> [CacheConfig; 4] {
    let compact = || CacheConfig::new().encoding(Encoding::MessagePack);
    [
        CacheConfig::new(),
        compact(),
        CacheConfig::new().compress_above(100),
        compact().compress_above(100),
    ]
}

fn payload(stored: &[u8]) -> &[u8] {
    &stored[stored.iter().position(|byte| *byte == b'\n').unwrap() + 1..]
}

on_redis! {
    async fn every_packing_is_read_by_every_other(env) {
        let hosts = [("home".into(), [127, 0, 0, 1].into())].into();
        let page = Page { title: None, hosts, body: Body::Text { text: "tea ".repeat(10_000) } };
        let (cache, mut sizes) = (env.manager.cache::<Page>("pages"), Vec::new());
        for writer in packings() {
            cache.with_config(writer).put(1, page.clone()).await;
            sizes.push(env.redis().run::<usize>(&["STRLEN", "shop:pages::1"]));
            for reader in packings() {
                assert_eq!(cache.with_config(reader).get(1).await.as_ref(), Some(&page));
            }
        }
        assert!(sizes[1] < sizes[0] && sizes[2] < 1000 && sizes[3] < 1000, "{sizes:?}");
    }

    async fn version_1_packings_open_and_damaged_ones_are_misses(env) {
        let cache = env.manager.cache::<String>("texts");
        cache.with_config(packings()[1].clone()).put(1, "tea".into()).await;
        let stored: Vec<u8> = env.redis().run(&["GET", "shop:texts::1"]);
        assert_eq!(payload(&stored), b"!msgpack\n\xa3tea");
        for (packed, opens) in [
            (b"!json lz4 5\n\x50\"tea\"".as_slice(), true),
            (b"!msgpack lz4 4\n\x40\xa3tea", true),
            (b"!json lz4 99999999999\n\x50\"tea\"", false),
            (b"!json lz4 2\n\x50\"tea\"", false),
            (b"!json zstd 5\n\"tea\"", false),
            (b"!msgpack\n\xdb\xff\xff\xff\xff", false),
            (b"!", false),
        ] {
            let record = [&stored[..stored.len() - payload(&stored).len()], packed].concat();
            redis::cmd("SET").arg("shop:texts::1").arg(record).exec(&mut env.redis().connect()).unwrap();
            assert_eq!(cache.get(1).await, opens.then(|| "tea".into()), "{packed:?}");
        }
    }

    async fn a_value_over_the_limit_is_returned_but_neither_stored_nor_read(env) {
        let (cache, large) = (env.manager.cache::<String>("texts"), "x".repeat(1000));
        for packing in packings() {
            let limited = cache.with_config(packing.clone().max_value_size(1000));
            cache.with_config(packing).put(1, large.clone()).await;
            assert_eq!(limited.get(1).await, None);
            assert_eq!(limited.put_with(1, async { large.clone() }).await, large);
            assert_eq!(cache.get(1).await, None);
        }
    }
}
