//! `#[rate_limit]` and its `tower` layer.

use cache_runtime::tower::RateLimitLayer;
use cache_runtime::{CacheManager, RateLimited, cacheable, rate_limit};
use cache_tests::{MINUTE, SECOND, on_each_tier, on_own_tiers, on_redis};
use futures_util::future::join_all;
use http::{Request, Response};
use std::convert::Infallible;
use std::net::SocketAddr;
use tower::{Layer, ServiceExt, service_fn};

#[rate_limit(permits = 2, per = "10s", key = "client")]
async fn search(client: &str) -> Result<(), RateLimited> {
    Ok(())
}

async fn admitted(client: &str, calls: usize) -> usize {
    join_all((0..calls).map(|_| search(client))).await.iter().filter(|call| call.is_ok()).count()
}

struct Plan {
    permits: u32,
}

impl Plan {
    #[cacheable(name = "reports", key = ())]
    #[rate_limit(name = "reporting", permits = self.permits, per = SECOND, condition = "!is_admin")]
    #[rate_limit(name = "reporting", permits = 3, per = "1m", condition = "!is_admin")]
    async fn report(&self, is_admin: bool) -> anyhow::Result<u8> {
        Ok(1)
    }
}

on_each_tier! {
    async fn each_key_has_its_permits_and_a_refusal_says_when_to_retry(env) {
        search("ada").await.unwrap();
        env.advance(4 * SECOND);
        assert_eq!((admitted("ada", 5).await, admitted("{bob}'", 5).await), (1, 2));
        assert_eq!(search("ada").await.unwrap_err().retry_after, 6 * SECOND);
        env.advance(6 * SECOND);
        assert_eq!((admitted("ada", 5).await, admitted("{bob}'", 5).await), (2, 0));
        assert_eq!(env.stats("suite::rate_limits::search").rate_limited, 16);
    }

    async fn limits_stack_and_come_before_the_cache(env) {
        let plan = Plan { permits: 2 };
        for expected in [[true, true, false], [true, false, false]] {
            for works in expected {
                let refusal = plan.report(false).await.err();
                assert_eq!(refusal.map(|error| error.is::<RateLimited>()), (!works).then_some(true));
            }
            plan.report(true).await.unwrap();
            env.advance(SECOND);
        }
    }
}

on_own_tiers! {
    async fn managers_on_one_store_share_their_permits(env) {
        assert_eq!(admitted("ada", 1).await + env.peer.scope(admitted("ada", 5)).await, 2);
    }
}

on_redis! {
    async fn a_window_is_in_format_1_and_a_flood_stops_asking_redis(env) {
        let window = "shop:suite%3A%3Arate_limits%3A%3Asearch::#rate:2/10000:ada";
        search("ada").await.unwrap();
        assert_eq!(env.redis().run::<String>(&["GET", window]), "r1 1 10001");
        assert!((1..=10).contains(&env.redis().run::<i64>(&["TTL", window])));
        admitted("ada", 2).await;
        let scripts = env.redis().calls_of("evalsha");
        assert_eq!((admitted("ada", 100).await, env.redis().calls_of("evalsha")), (0, scripts));
    }

    async fn in_an_outage_each_process_counts_for_itself(env) {
        let (manager, proxy) = env.proxied(cache_runtime::CacheConfig::new(), cache_tests::PATIENCE).await;
        proxy.cut();
        assert_eq!(manager.scope(admitted("ada", 10)).await, 2);
    }
}

#[tokio::test]
async fn the_layer_keys_on_the_peer_and_believes_only_listed_proxies() {
    let clock = cache_runtime::ManualClock::new();
    let manager = CacheManager::builder().clock(clock.clone()).build().await.unwrap();
    let layer =
        RateLimitLayer::new(manager.rate_limiter("api", 1, MINUTE), |peer: &SocketAddr| peer.ip());
    assert!(
        layer
            .clone()
            .trust_proxies(["proxy.internal"])
            .unwrap_err()
            .to_string()
            .contains("10.0.0.0/8")
    );
    let layer = layer.trust_proxies([" 10.0.0.0/8", "::1"]).unwrap();
    let service =
        layer.layer(service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(()))));
    let call = async |peer: &str, forwarded: &[&str]| {
        let request = Request::builder().extension(SocketAddr::new(peer.parse().unwrap(), 1));
        let request = forwarded
            .iter()
            .fold(request, |request, line| request.header("X-Forwarded-For", *line));
        service.clone().oneshot(request.body(()).unwrap()).await.unwrap()
    };
    for (peer, forwarded, status) in [
        ("192.0.2.1", [].as_slice(), 200),
        ("192.0.2.1", &["192.0.2.50"], 429),
        ("::ffff:192.0.2.1", &[], 429),
        ("10.0.0.1", &["192.0.2.50, 192.0.2.1"], 429),
        ("::1", &["192.0.2.50", "192.0.2.1:4000 , 10.1.1.1"], 429),
        ("10.0.0.1", &["192.0.2.2"], 200),
        ("10.0.0.1", &["192.0.2.3, unknown"], 200),
        ("10.0.0.1", &[], 429),
        ("2001:db8::1", &[], 200),
        ("2001:db8::2", &[], 429),
    ] {
        assert_eq!(call(peer, forwarded).await.status(), status, "{peer} {forwarded:?}");
    }
    clock.advance(SECOND + SECOND / 2);
    assert_eq!(call("192.0.2.1", &[]).await.headers()["retry-after"], "59");
    assert_eq!(service.oneshot(Request::new(())).await.unwrap().status(), 500);
}
