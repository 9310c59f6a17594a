//! Every kind of function that the attributes go on.

use async_trait::async_trait;
use cache_runtime::{CacheManager, cache_evict, cache_put, cacheable};
use cache_tests::origin::{Db, Row, row};
use cache_tests::{MINUTE, on_each_tier};
use std::error::Error;
use std::fmt;
use std::sync::{Arc, Mutex};
use tracing::instrument;

#[derive(Clone, Debug)]
struct Shop {
    tenant: String,
    limit: usize,
}

fn shop(tenant: &str) -> Shop {
    Shop { tenant: tenant.into(), limit: 99 }
}

impl Shop {
    const GREETING: &str = "hello";

    #[cacheable(name = "by ref", key = "(self.tenant, id)")]
    async fn by_ref(&self, id: u8, value: u8) -> u8 {
        value
    }

    #[cacheable(name = "by mut", key = "id", unless = "*result > self.limit")]
    async fn by_mut(&mut self, id: u8) -> usize {
        self.limit -= 1;
        usize::from(id)
    }

    #[cacheable(name = "by value", key = "self.tenant", unless = "*result != self.tenant")]
    async fn by_value(self) -> String {
        self.tenant
    }

    #[cacheable(name = "by arc", key = "id", ttl = "1m", logical_expire)]
    async fn by_arc(self: Arc<Self>, id: u8) -> String {
        self.tenant.clone()
    }

    #[cacheable(name = "associated")]
    async fn associated(id: u8) -> String {
        format!("{} {id}", Self::GREETING)
    }

    #[cacheable(
        name = "detached",
        key = "()",
        ttl = "1m",
        logical_expire,
        unless = "result.len() > self.limit + word.len()"
    )]
    async fn detached(
        &self,
        mut word: &str,
        extra: Option<&[u8]>,
        owned: String,
        _unused: &dyn Send,
    ) -> String {
        struct Inner;
        impl fmt::Display for Inner {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}", size_of_val(self))
            }
        }
        word = word.trim();
        assert!(format!("{self:?}").contains(&self::shop(&self.tenant).tenant));
        format!("{} {word} {extra:?} {owned} {Inner} {{self}}", self.tenant)
    }
}

struct Warehouse;

impl Warehouse {
    #[cacheable(name = "warehouse", key = "id")]
    async fn by_ref(&self, id: u8, value: u8) -> u8 {
        value
    }
}

trait Repo: Sync {
    fn get(&self, id: u64) -> impl Future<Output = Row> + Send;
}

impl Repo for Db {
    #[cacheable(name = "native", key = "id")]
    #[instrument(skip(self))]
    async fn get(&self, id: u64) -> Row {
        self.read(id).await
    }
}

#[async_trait]
trait Boxed: Send + Sync {
    async fn above(&self, id: u64) -> Row;
    async fn below(&self, sku: &str, pair: (u8, u8)) -> Row;
    async fn remove(&mut self, id: u64, early: bool) -> Result<(), Box<dyn Error>>;

    #[cacheable(name = "provided", key = "id")]
    async fn provided(&self, id: u64) -> Row {
        self.below("provided", (0, 0)).await
    }
}

#[async_trait]
impl Boxed for Db {
    #[cacheable(name = "above", key = "id", ttl = "1m", logical_expire)]
    #[instrument(skip(self))]
    async fn above(&self, id: u64) -> Row {
        self.read(id).await
    }

    #[instrument(skip(self))]
    #[cacheable(name = "below", key = "sku", logical_expire)]
    async fn below(&self, sku: &str, (a, b): (u8, u8)) -> Row {
        self.read(u64::from(a + b)).await
    }

    #[cache_evict(name = "above", key = "id")]
    async fn remove(&mut self, id: u64, early: bool) -> Result<(), Box<dyn Error>> {
        self.delete(id.to_string().parse()?);
        if early {
            return Ok(());
        }
        Err("late".into())
    }
}

struct Noisy(&'static str, Arc<Mutex<Vec<&'static str>>>);

impl Drop for Noisy {
    fn drop(&mut self) {
        self.1.lock().unwrap().push(self.0);
    }
}

macro_rules! drop_order_twin {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        async fn $name(first: Noisy, _: Noisy, (_third, fourth): (Noisy, Noisy), hangs: bool) -> u8 {
            let _local = Noisy("local", first.1.clone());
            if hangs {
                std::future::pending::<()>().await;
                drop(fourth);
            }
            1
        }
    };
}

drop_order_twin!(bare);
drop_order_twin!(
    #[cacheable(name = "drops", key = "()")]
    cached
);
drop_order_twin!(
    #[cache_evict(name = "drops", all_entries)]
    evicting
);

async fn drops(
    call: impl AsyncFnOnce(Noisy, Noisy, (Noisy, Noisy), bool) -> u8,
    hangs: bool,
) -> Vec<&'static str> {
    let log = Arc::new(Mutex::new(Vec::new()));
    let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| Noisy(name, log.clone()));
    let in_body = cache_tests::eventually("the body runs", async || Arc::strong_count(&log) == 6);
    tokio::select! { _ = call(a, b, (c, d), hangs) => {}, () = in_body => {} }
    log.lock().unwrap().clone()
}

fn assert_send<F: Send>(future: F) -> F {
    future
}

on_each_tier! {
    async fn methods_take_any_receiver(env) {
        assert_eq!((shop("a").by_ref(1, 1).await, shop("a").by_ref(1, 2).await), (1, 1));
        assert_eq!((shop("b").by_ref(1, 3).await, Warehouse.by_ref(1, 4).await), (3, 4));
        let mut counting = shop("a");
        for id in [1, 1, 200, 200] {
            counting.by_mut(id).await;
        }
        assert_eq!(counting.limit, 96);
        assert_eq!((shop("a").by_value().await, shop("a").by_value().await), ("a".into(), "a".into()));
        assert_eq!((Shop::associated(1).await, Shop::associated(1).await), ("hello 1".into(), "hello 1".into()));
        assert_eq!((env.stats("by value").hits(), env.stats("associated").hits()), (1, 1));
    }

    async fn a_background_refresh_takes_copies_of_the_receiver_and_borrows(env) {
        let call = async |word| {
            let by_arc = assert_send(Arc::new(shop(word)).by_arc(1)).await;
            (by_arc, shop(word).detached(word, Some(&[1]), word.into(), &()).await)
        };
        let old = call("old").await;
        env.advance(MINUTE);
        assert_eq!(call("new").await, old);
        env.settled("by arc").await;
        env.settled("detached").await;
        assert_eq!(call("newer").await, ("new".into(), "new new Some([1]) new 0 {self}".into()));
    }

    async fn borrows_are_copied_only_when_a_refresh_starts(env) {
        struct Counted(Arc<Mutex<u8>>);
        impl Clone for Counted {
            fn clone(&self) -> Self {
                *self.0.lock().unwrap() += 1;
                Self(self.0.clone())
            }
        }
        #[cacheable(name = "copies", key = "()", ttl = "1m", logical_expire)]
        async fn copies(counted: &Counted) -> u8 { *counted.0.lock().unwrap() }
        let counted = Counted(Arc::default());
        assert_eq!((copies(&counted).await, copies(&counted).await, *counted.0.lock().unwrap()), (0, 0, 0));
        env.advance(MINUTE);
        assert_eq!((copies(&counted).await, *counted.0.lock().unwrap()), (0, 1));
    }

    async fn generic_borrowed_mut_and_pattern_arguments_work(env) {
        struct Pool;
        #[cacheable(name = "generic", key = "id")]
        async fn generic<R>(repo: &R, id: u64) -> Row where R: Repo { repo.get(id).await }
        #[cacheable(name = "generic", key = "id")]
        async fn anonymous(repo: &impl Repo, id: u64) -> Row { repo.get(id).await }
        #[cacheable(name = "skus", key = "sku")]
        async fn borrowed(_pool: &Pool, sku: &str) -> usize { sku.len() }
        #[cacheable(name = "skus", key = "sku")]
        async fn changed(mut sku: String) -> usize { sku.push('!'); sku.len() }
        #[cacheable(name = "patterns")]
        async fn pattern((a, mut b): (u8, u8), &c: &u8) -> u8 { b += c; a + b }

        assert_eq!((generic(&env.db, 1).await, anonymous(&env.db, 1).await), (Ok(None), Ok(None)));
        assert_eq!(env.stats("generic").hits(), 1);
        assert_eq!((borrowed(&Pool, "tea").await, changed("tea".into()).await), (3, 3));
        assert_eq!((changed("a".into()).await, borrowed(&Pool, "a").await), (2, 2));
        assert_eq!((pattern((1, 2), &3).await, pattern((1, 2), &4).await), (6, 7));
        assert_eq!(env.manager.cache::<u8>("patterns").get((1, 2, 3)).await, Some(6));
    }

    async fn return_types_are_recognised_by_type_and_errors_need_no_bound(env) {
        type Found = Result<Option<u8>, std::io::Error>;
        #[cacheable(name = "aliased", key = "()", null_ttl = "1m")]
        async fn aliased(text: &str) -> Found { Ok(text.parse().ok()) }
        #[cacheable(name = "anyhow", key = "()")]
        async fn with_anyhow(text: &str) -> anyhow::Result<u8> { Ok(text.parse()?) }
        #[cacheable(name = "unsendable", key = "()", sync, unless = "*result == 0")]
        #[cache_put(name = "anyhow", key = "()")]
        async fn unsendable(text: &str) -> Result<u8, Box<dyn Error>> { Ok(text.parse()?) }

        assert_eq!((aliased("x").await.unwrap(), aliased("1").await.unwrap()), (None, None));
        env.advance(MINUTE);
        assert_eq!(aliased("1").await.unwrap(), Some(1));
        assert!(with_anyhow("x").await.is_err());
        assert_eq!((with_anyhow("1").await.unwrap(), with_anyhow("x").await.unwrap()), (1, 1));
        assert_eq!(assert_send(unsendable("2")).await.unwrap(), 2);
        assert_eq!(with_anyhow("x").await.unwrap(), 2);
    }

    async fn traits_and_instrument_work_in_either_order(env) {
        let mut db = env.db.clone();
        db.set(1, "tea");
        for _ in 0..2 {
            let boxed: &dyn Boxed = &db;
            for found in [db.get(1).await, boxed.above(1).await, boxed.below("sku", (0, 1)).await] {
                assert_eq!(found, row("tea"));
            }
            assert_eq!(boxed.provided(1).await, Ok(None));
        }
        assert_eq!((db.reads(), env.stats("provided").hits()), (4, 1));
        assert!(db.remove(1, false).await.is_err());
        assert_eq!(db.above(1).await, row("tea"));
        db.remove(1, true).await.unwrap();
        assert_eq!(db.above(1).await, Ok(None));
    }

    async fn a_provided_method_with_a_default_key_never_mixes_its_types(_env) {
        trait Named {
            const NAME: &str;
            #[cacheable(name = "type names")]
            async fn name() -> String { Self::NAME.into() }
        }
        impl Named for Shop { const NAME: &str = "shop"; }
        impl Named for Warehouse { const NAME: &str = "warehouse"; }
        assert_eq!((Shop::name().await, Warehouse::name().await), ("shop".into(), "warehouse".into()));
    }

    async fn arguments_drop_as_they_would_without_the_attribute(_env) {
        for hangs in [true, false] {
            let expected = drops(bare, hangs).await;
            assert_eq!((drops(evicting, hangs).await, drops(cached, hangs).await), (expected.clone(), expected));
        }
        assert_eq!(drops(cached, false).await, drops(bare, false).await[1..]);
    }

    async fn late_expressions_see_arguments_as_they_were_passed(env) {
        #[cache_put(name = "as passed", key = "(tenant, result.len())")]
        async fn consume(mut tenant: String) -> String { tenant.push('!'); tenant }
        consume("acme".into()).await;
        assert_eq!(env.manager.cache::<String>("as passed").get(("acme", 5)).await.unwrap(), "acme!");
    }

    async fn the_manager_and_crate_options_are_honoured(env) {
        use cache_runtime as renamed;
        const NAME: &str = "elsewhere";
        #[renamed::cacheable(name = NAME, key = "()", manager = manager, crate = renamed)]
        async fn get(manager: &CacheManager, value: u8) -> u8 { value }
        let own = CacheManager::local();
        assert_eq!((get(&own, 1).await, get(&own, 2).await), (1, 1));
        assert!(env.manager.stats().is_empty());
    }
}
