//! What needs a process of its own: attributes that contradict each other, the installed manager,
//! the log, and a counting allocator. One test runs them in turn, so that none disturbs another.

use cache_runtime::{BuildError, CacheConfig, CacheManager, InstallError, cache_evict, cacheable};
use futures_util::FutureExt;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use std::alloc::System;
use std::io::{Read, Seek};
use std::marker::PhantomData;
use std::sync::Arc;

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[cacheable(name = "clash")]
async fn double(n: u8) -> u8 {
    n * 2
}

#[cacheable(name = "clash")]
async fn triple(n: u8) -> u8 {
    n * 3
}

struct Sized<T>(PhantomData<T>);

impl<T> Sized<T> {
    #[cacheable(name = "sizes")]
    async fn size() -> usize {
        size_of::<T>()
    }
}

#[cacheable(
    name = "products",
    key = "(tenant, id)",
    ttl = "30m",
    jitter = "1/3",
    sync,
    null_ttl = "5m",
    logical_expire
)]
async fn product(tenant: &str, id: u64) -> Option<Arc<String>> {
    (id > 0).then(|| Arc::new(tenant.into()))
}

#[cacheable(name = "generic", key = "secret")]
async fn generic<T: cache_runtime::CacheValue>(secret: &str, value: T) -> T {
    value
}

#[cache_evict(name = "product", all_entries)]
async fn misspelt() {}

async fn mistakes(builder: cache_runtime::CacheManagerBuilder) -> String {
    let Err(BuildError::Attributes(mistakes)) = builder.build().await else {
        panic!("not refused")
    };
    mistakes.join("\n")
}

async fn build_refuses_contradictions() {
    let refused = mistakes(CacheManager::builder()).await;
    for part in [
        "`misconfigured::double` and `misconfigured::triple`",
        "generic impl",
        "did you mean \"products\"",
    ] {
        assert!(refused.contains(part), "{refused}");
    }
    assert!(
        !mistakes(CacheManager::builder().cache("product", CacheConfig::new()))
            .await
            .contains("did you mean")
    );
}

async fn a_local_manager_logs_them_and_gives_right_values() {
    let mut file = tempfile::tempfile().unwrap();
    let _log = tracing::subscriber::set_default(
        tracing_subscriber::fmt().with_writer(file.try_clone().unwrap()).finish(),
    );
    CacheManager::local().install().unwrap();
    assert_eq!(CacheManager::local().install(), Err(InstallError::AlreadyInstalled));
    assert_eq!((double(1).await, triple(1).await), (2, 3));
    assert_eq!((Sized::<u8>::size().await, Sized::<u32>::size().await), (1, 4));
    for value in [Some(1), None] {
        assert_eq!(generic("hunter2", value).await, value);
    }
    misspelt().await;

    let mut log = String::new();
    file.rewind().and_then(|()| file.read_to_string(&mut log)).unwrap();
    assert!(log.contains("both read the cache \"clash\"") && log.contains("did you mean"), "{log}");
    assert!(log.matches("does not spell out").count() == 1 && !log.contains("hunter2"), "{log}");
}

async fn hits_allocate_nothing() {
    let tenant = "a long name ".repeat(20);
    let calls = async || (product(&tenant, 1).await.is_some(), product("acme", 0).await.is_some());
    calls().await;
    // The library's own thread may allocate while it starts, but not in every window.
    let allocations = (0..100).map(|_| {
        let region = Region::new(ALLOCATOR);
        assert_eq!(calls().now_or_never(), Some((true, false)));
        region.change().allocations
    });
    assert_eq!(allocations.min(), Some(0));
    assert_eq!(CacheManager::current().stats()["products"].hits(), 200);
}

#[tokio::test]
async fn process_wide_behaviour() {
    build_refuses_contradictions().await;
    a_local_manager_logs_them_and_gives_right_values().await;
    hits_allocate_nothing().await;
}
