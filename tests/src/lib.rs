//! What the tests and benchmarks stand on: real servers, and a stand-in origin.

pub mod deployment;
#[cfg(doctest)]
mod docs;
pub mod history;
pub mod origin;
pub mod postgres;
pub mod process;
pub mod proxy;
pub mod server;
pub mod tiers;

use std::time::{Duration, Instant};

pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
/// Only a broken test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);

/// Waits for something that another task or thread is bound to do.
pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// As [`eventually`], for a test that has no runtime.
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
