//! The manager: precedence, scopes and what `build()` refuses.

use cache_runtime::{
    BuildError, CacheConfig, CacheManager, CacheManagerBuilder, Jitter, cacheable,
};
use cache_tests::tiers::stats;
use cache_tests::{MINUTE, on_each_tier};
use std::time::Duration;

#[cacheable(name = "stated", key = "()", ttl = "2m")]
async fn stated(value: u32) -> u32 {
    value
}

#[cacheable(name = "overridden", key = "()", ttl = "2m")]
async fn overridden(value: u32) -> u32 {
    value
}

#[cacheable(name = "unstated", key = "()")]
async fn unstated(value: u32) -> u32 {
    value
}

on_each_tier! {
    async fn the_named_cache_beats_the_attribute_which_beats_the_defaults(env) {
        let manager = env.builder()
            .defaults(CacheConfig::new().ttl(3 * MINUTE))
            .cache("overridden", CacheConfig::new().ttl(MINUTE))
            .cache("overridden", CacheConfig::new().capacity(10))
            .build().await.unwrap();
        let mut seen = Vec::new();
        for minute in 0..4 {
            seen.push(manager.scope(async { [overridden(minute).await, stated(minute).await, unstated(minute).await] }).await);
            env.advance(MINUTE);
        }
        assert_eq!(seen, [[0, 0, 0], [1, 0, 0], [2, 2, 0], [3, 2, 3]]);
    }
}

#[tokio::test]
async fn scopes_nest_can_be_spawned_and_are_not_inherited() {
    let (outer, inner) = (CacheManager::local(), CacheManager::local());
    let spawned = tokio::spawn(outer.scope(async move {
        let nested = (stated(1).await, inner.scope(stated(2)).await, stated(3).await);
        (nested, tokio::spawn(stated(4)).await.unwrap())
    }));
    assert_eq!(spawned.await.unwrap(), ((1, 2, 1), 4));
    assert_eq!(stated(5).await, 4);
    assert_eq!(stats(&outer, "stated").hits(), 1);
    assert_eq!(outer.install(), Err(cache_runtime::InstallError::DefaultInUse));
}

#[test]
fn the_in_process_tier_needs_no_runtime() {
    use futures_util::FutureExt;
    let calls = CacheManager::local().scope(async { (stated(1).await, stated(2).await) });
    assert_eq!(calls.now_or_never(), Some((1, 1)));
}

async fn refusal(builder: CacheManagerBuilder) -> String {
    let error = builder.build().await.unwrap_err();
    assert!(matches!(error, BuildError::Setting(_)));
    error.to_string()
}

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let (builder, config) = (CacheManager::builder, CacheConfig::new);
    for (config, setting) in [
        (config().ttl(Duration::from_micros(500)), "`ttl`"),
        (config().jitter(Jitter::Fraction(20.0)), "`jitter`"),
        (config().jitter(Jitter::Fraction(f64::NAN)), "`jitter`"),
        (config().lock_ttl(Duration::ZERO), "`lock_ttl`"),
        (config().lock_wait(Duration::ZERO), "`lock_wait`"),
        (config().max_refreshes(0), "`max_refreshes`"),
    ] {
        assert!(refusal(builder().defaults(config.clone())).await.contains(setting));
        let named = refusal(builder().cache("products", config)).await;
        assert!(named.contains(setting) && named.contains("\"products\""), "{named}");
    }
    assert!(refusal(builder().prefix("a::b")).await.contains("prefix"));
    assert!(refusal(builder().deadline(Duration::ZERO)).await.contains("`deadline`"));
}

#[tokio::test]
async fn a_malformed_url_is_refused_without_its_password() {
    for url in [
        "127.0.0.1:6379",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2@127.0.0.1/first",
        "",
    ] {
        let builder = CacheManager::builder().redis(url);
        let shown = format!("{builder:?} {}", refusal(CacheManager::builder().redis(url)).await);
        assert!(
            shown.contains("redis://[user:password@]host") && !shown.contains("hunter2"),
            "{shown}"
        );
    }
}

#[tokio::test]
async fn names_chosen_at_run_time_are_bounded() {
    let manager = CacheManager::local();
    for name in 0..10_000 {
        manager.cache::<u8>(&name.to_string());
    }
    let extra = manager.cache::<u8>("one too many");
    assert_eq!(
        (extra.get_or_load((), async { 1 }).await, extra.get_or_load((), async { 2 }).await),
        (1, 2)
    );
    assert_eq!(manager.stats().len(), 10_000);
    assert_eq!(manager.scope(async { (stated(1).await, stated(2).await) }).await, (1, 1));
}

#[tokio::test]
async fn handles_add_settings_up_and_can_store_unit() {
    let clock = cache_runtime::ManualClock::new();
    let manager = CacheManager::builder().clock(clock.clone()).build().await.unwrap();
    let brief = manager.cache::<()>("seen").with_config(CacheConfig::new().ttl(MINUTE));
    let seen = brief.with_config(CacheConfig::new().sync(true));
    seen.put(1, ()).await;
    assert_eq!(seen.get(1).await, Some(()));
    clock.advance(MINUTE);
    assert_eq!(seen.get(1).await, None);
}
