//! Settings from TOML, YAML, JSON and the environment, and the switch.

use crate::shop::{plain, save, update};
use cache_runtime::{CacheConfig, CacheSettings};
use cache_tests::on_each_tier;
use cache_tests::origin::row;
use config::{Config, Environment, File, FileFormat};
use figment::Figment;
use figment::providers::{Format, Toml};

fn parse(text: &str, format: FileFormat) -> Result<CacheSettings, config::ConfigError> {
    Config::builder().add_source(File::from_str(text, format)).build()?.try_deserialize()
}

fn shown(settings: &CacheSettings) -> String {
    format!("{:?}", settings.builder().unwrap())
}

#[cache_runtime::cacheable(name = "best-sellers")]
async fn best_sellers() -> u8 {
    0
}

#[tokio::test]
async fn every_source_and_spelling_gives_what_code_does() {
    let config = CacheConfig::new()
        .never_expire()
        .null_ttl(std::time::Duration::from_secs(90))
        .jitter(cache_runtime::Jitter::Fraction(0.25))
        .capacity(200_000)
        .sync(true);
    let expected = format!(
        "{:?}",
        cache_runtime::CacheManager::builder().prefix("7").cache("best-sellers", config)
    );
    let toml = "prefix = 7\r\n[caches.best-sellers]\r\nttl = 'never'\r\nnull-ttl = '1m 30s'\r\njitter = '1/4'\r\ncapacity = 200_000\r\nsync = true";
    let yaml = "prefix: '7:'\ndeadline:\ncaches:\n  Best_Sellers: { TTL: Never, null_ttl: 90 sec, jitter: 25%, capacity: '200000', sync: yes }";
    let variables = [
        ("TTL", "never"),
        ("NULL_TTL", " 90s "),
        ("JITTER", "25 %"),
        ("CAPACITY", "200_000"),
        ("SYNC", "1"),
    ];
    let variables =
        variables.map(|(name, value)| (format!("CACHES__BEST_SELLERS__{name}"), value.into()));
    let environment = Environment::default()
        .separator("__")
        .source(Some(variables.into_iter().chain([("PREFIX".into(), "7".into())]).collect()));
    for settings in [
        parse(toml, FileFormat::Toml).unwrap(),
        parse(yaml, FileFormat::Yaml).unwrap(),
        Figment::from(Toml::string(toml)).extract().unwrap(),
        Config::builder().add_source(environment).build().unwrap().try_deserialize().unwrap(),
    ] {
        assert_eq!(shown(&settings), expected);
    }
    assert_eq!(best_sellers().await, 0);
}

#[test]
fn the_documented_file_parses() {
    let page = include_str!("../../docs/settings.md");
    let file = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let settings: CacheSettings = Figment::from(Toml::string(file)).extract_inner("cache").unwrap();
    assert!(
        shown(&settings).contains("expected_keys: 5000000")
            && !format!("{settings:?}").contains("redis://")
    );
}

#[test]
fn mistakes_are_named_and_show_no_credential() {
    for (text, expected) in [
        ("prefx = 'a'", "`prefx`: unknown setting: did you mean `prefix`?"),
        ("[caches.plain]\ncolour = 1", "`caches.plain.colour`: unknown setting: the ones here are"),
        ("[caches.plian]", "`caches.plian`: no attribute names this cache: did you mean `plain`?"),
        ("[defaults]\nttl = 30", "`defaults.ttl`: \"30\" has no unit"),
        ("[defaults]\nttl = '30M'", "minutes or months"),
        ("[defaults]\nttl = '0s'", "`ttl` must be at least 1 ms"),
        ("[defaults]\ncapacity = -1", "`defaults.capacity`: \"-1\" is not a whole number"),
        ("[defaults]\nnull-ttl = '1s'\nnull_ttl = '2s'", "given twice"),
        (
            "[caches.best-sellers]\nttl = '1s'\n[caches.best_sellers]\nttl = '2s'",
            "`caches.best-sellers.ttl`: it is given twice",
        ),
        (
            "[defaults.bloom]\nfalse_positive_rate = 1",
            "`defaults.bloom`: a `bloom` false-positive rate",
        ),
        ("[health]\nmin_hit_rate = 80", "shares from 0 to 1"),
        ("breaker = 'redis://:hunter2@host'", "`breaker`: this is a section"),
        ("redis = ['redis://:hunter2@host']", "`redis`: this takes one value"),
        ("redis_sentinel = 'redis://:hunter2@host'", "give both"),
    ] {
        let error = parse(text, FileFormat::Toml).unwrap_err().to_string();
        assert!(error.contains(expected) && !error.contains("hunter2"), "{error}");
    }
}

on_each_tier! {
    async fn with_caching_off_bodies_run_and_evictions_still_apply(env) {
        let on = CacheConfig::new().enabled(true);
        for off in [env.builder().enabled(false).cache("plain", on), env.builder().cache("plain", CacheConfig::new().enabled(false))] {
            let (off, before) = (off.build().await.unwrap(), env.db.reads());
            save(env.db.clone(), 1, "old").await.unwrap();
            off.scope(save(env.db.clone(), 1, "new")).await.unwrap();
            for _ in 0..2 {
                assert_eq!(off.scope(plain(env.db.clone(), 1)).await, row("new"));
            }
            assert_eq!(env.db.reads(), before + 2);
            if env.is_shared() {
                assert_eq!(plain(env.db.clone(), 1).await, row("new"));
            }
            update(env.db.clone(), 1, "reset").await.unwrap();
        }
    }
}
