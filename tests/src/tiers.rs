//! Runs one test on the in-process tier, on Redis, and on a user's store.

use crate::origin::{Db, Gate};
use crate::proxy::Proxy;
use crate::server::Server;
use crate::{PATIENCE, eventually};
use cache_runtime::testing::TestStore;
use cache_runtime::{
    BreakerState, CacheConfig, CacheManager, CacheManagerBuilder, CacheStats, ManualClock,
};
use std::time::Duration;
use tokio::task::JoinHandle;

/// Declares tests that take an [`Env`] and run in the scope of its first manager.
#[macro_export]
macro_rules! on_each_tier {
    ($(async fn $name:ident($env:ident) $body:block)*) => {$(
        $crate::on_each_tier!(@tiers $name $env $body [] in_process [] custom_store [#[ignore = "needs redis-server"]] redis);
    )*};
    (@tiers $name:ident $env:ident $body:block $([$($attribute:tt)*] $tier:ident)*) => {
        mod $name {
            use super::*;

            async fn check($env: &$crate::tiers::Env) $body

            $(#[test] $($attribute)* fn $tier() {
                $crate::tiers::run($crate::tiers::Backend::$tier(), check);
            })*
        }
    };
}

/// As [`on_each_tier`], for tests of Redis alone.
#[macro_export]
macro_rules! on_redis {
    ($(async fn $name:ident($env:ident) $body:block)*) => {$(
        $crate::on_each_tier!(@tiers $name $env $body [#[ignore = "needs redis-server"]] redis);
    )*};
}

/// As [`on_each_tier`], for tests that need two managers on one store.
#[macro_export]
macro_rules! on_shared_tiers {
    ($(async fn $name:ident($env:ident) $body:block)*) => {$(
        $crate::on_each_tier!(@tiers $name $env $body [] custom_store [#[ignore = "needs redis-server"]] redis);
    )*};
}

/// As [`on_each_tier`], for tests that take the custom store down.
#[macro_export]
macro_rules! on_custom_store {
    ($(async fn $name:ident($env:ident) $body:block)*) => {$(
        $crate::on_each_tier!(@tiers $name $env $body [] custom_store);
    )*};
}

/// As [`on_each_tier`], for what a custom store does not offer.
#[macro_export]
macro_rules! on_own_tiers {
    ($(async fn $name:ident($env:ident) $body:block)*) => {$(
        $crate::on_each_tier!(@tiers $name $env $body [] in_process [#[ignore = "needs redis-server"]] redis);
    )*};
}

pub enum Backend {
    InProcess,
    Custom(TestStore),
    Redis(Server),
}

impl Backend {
    pub fn in_process() -> Self {
        Self::InProcess
    }

    pub fn custom_store() -> Self {
        Self::Custom(TestStore::new())
    }

    pub fn redis() -> Self {
        Self::Redis(Server::start())
    }

    fn builder(&self, clock: &ManualClock) -> CacheManagerBuilder {
        let builder = CacheManager::builder().clock(clock.clone()).deadline(PATIENCE);
        match self {
            Self::InProcess => builder,
            Self::Custom(store) => store.builder().deadline(PATIENCE),
            Self::Redis(server) => builder.redis(server.url()).prefix("shop"),
        }
    }
}

/// Time stands still here, so nothing that passes can have relied on a poll or a timeout.
pub struct Env {
    pub manager: CacheManager,
    /// Stands for another process. On the in-process tier it is the same manager.
    pub peer: CacheManager,
    pub db: Db,
    clock: ManualClock,
    backend: Backend,
}

pub fn run(backend: Backend, check: impl AsyncFnOnce(&Env)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime.block_on(async {
        let clock = match &backend {
            Backend::Custom(store) => store.clock().clone(),
            _ => ManualClock::new(),
        };
        let manager = backend.builder(&clock).build().await.unwrap();
        let peer = match backend {
            Backend::InProcess => manager.clone(),
            _ => backend.builder(&clock).build().await.unwrap(),
        };
        let env = Env { manager, peer, db: Db::default(), clock, backend };
        tokio::time::timeout(2 * PATIENCE, env.manager.scope(check(&env)))
            .await
            .expect("the test hung");
    });
}

/// Starts `call` on a task of its own, in `manager`'s scope.
pub fn spawn<F>(
    manager: &CacheManager,
    db: &Db,
    call: impl FnOnce(Db) -> F,
) -> JoinHandle<F::Output>
where
    F: Future<Output: Send> + Send + 'static,
{
    tokio::spawn(manager.scope(call(db.clone())))
}

pub fn stats(manager: &CacheManager, cache: &str) -> CacheStats {
    manager.stats().remove(cache).unwrap_or_default()
}

/// Returns once `manager` is subscribed, has no eviction pending, and may call its store.
pub async fn recovered(manager: &CacheManager) {
    eventually("the manager recovers", async || {
        let status = manager.store_status().unwrap();
        status.subscribed && status.pending_evictions == 0 && status.breaker != BreakerState::Open
    })
    .await;
}

impl Env {
    /// A builder for one more manager on this store and clock.
    pub fn builder(&self) -> CacheManagerBuilder {
        self.backend.builder(&self.clock)
    }

    pub fn advance(&self, span: Duration) {
        self.clock.advance(span);
    }

    pub fn is_shared(&self) -> bool {
        !matches!(self.backend, Backend::InProcess)
    }

    pub fn redis(&self) -> &Server {
        let Backend::Redis(server) = &self.backend else { panic!("this tier has no Redis") };
        server
    }

    pub fn store(&self) -> &TestStore {
        let Backend::Custom(store) = &self.backend else { panic!("this tier has no custom store") };
        store
    }

    /// One more manager on this store and clock, with `config` as its defaults.
    pub async fn manager_with(&self, config: CacheConfig) -> CacheManager {
        self.builder().defaults(config).build().await.unwrap()
    }

    /// As [`manager_with`](Self::manager_with), behind a proxy.
    pub async fn proxied(&self, config: CacheConfig, deadline: Duration) -> (CacheManager, Proxy) {
        let proxy = Proxy::start(self.redis().port);
        let builder = self.builder().redis(proxy.url()).deadline(deadline).defaults(config);
        let manager = builder.build().await.unwrap();
        recovered(&manager).await;
        (manager, proxy)
    }

    pub fn stats(&self, cache: &str) -> CacheStats {
        stats(&self.manager, cache)
    }

    /// Starts `call`, and returns once its first statement has run and is held at the gate.
    pub async fn paused<F>(&self, call: impl FnOnce(Db) -> F) -> (JoinHandle<F::Output>, Gate)
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let mut gate = self.db.gate();
        let task = spawn(&self.manager, &self.db, call);
        gate.reached().await;
        (task, gate)
    }

    /// Starts `count` calls, and returns once all have missed `cache`.
    pub async fn waiters<F>(
        &self,
        manager: &CacheManager,
        cache: &str,
        count: u64,
        call: impl Fn(Db) -> F,
    ) -> Vec<JoinHandle<F::Output>>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let before = stats(manager, cache).misses;
        let tasks = (0..count).map(|_| spawn(manager, &self.db, &call)).collect();
        eventually("every waiter misses", async || stats(manager, cache).misses == before + count)
            .await;
        tasks
    }

    /// Returns once the store knows that another process waits on `key`.
    pub async fn watched(&self, key: &str) {
        eventually("a waiter registers", async || match &self.backend {
            Backend::InProcess => true,
            Backend::Custom(store) => store.has_waiters(),
            Backend::Redis(server) => {
                server.run::<String>(&["GET", &format!("shop:{key}")]).contains("*\n")
            }
        })
        .await;
    }

    /// Returns once nothing is being loaded or delivered for `cache`.
    pub async fn settled(&self, cache: &str) {
        let is_idle = |manager| {
            let stats = stats(manager, cache);
            stats.in_flight + stats.pending_evictions == 0
        };
        eventually("the cache goes idle", async || is_idle(&self.manager) && is_idle(&self.peer))
            .await;
    }
}
