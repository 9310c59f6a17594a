//! How calls are driven and timed.

pub mod callers;
pub mod cargo;
pub mod http;
pub mod lone;
pub mod rounds;
pub mod threads;

use cache_runtime::{CacheManager, CacheManagerBuilder};
use std::sync::LazyLock;
use tokio::runtime::Runtime;

/// One for the process, since a peer's connection lives on the runtime that opened it.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

/// Runs a lone caller on a runtime of its own, so that no other thread has to wake it.
pub fn alone<F: Future>(future: F) -> F::Output {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(future)
}

pub fn install(builder: CacheManagerBuilder) -> CacheManager {
    let manager = block_on(builder.build()).unwrap();
    manager.install().unwrap();
    manager
}

/// Fails if any call was answered without Redis because Redis failed.
pub fn assert_healthy(manager: &CacheManager) {
    let stats = manager.stats();
    assert!(stats.values().all(|stats| stats.store_errors == 0), "Redis failed: {stats:?}");
}
