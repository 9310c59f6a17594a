//! In-process hits, through the attribute and the handle, with statistics on.

use crate::harness::install;
use crate::harness::rounds::assert_all_hit;
use crate::harness::threads::{Player, race, warmed};
use crate::inputs::{Key, Product, pair, path, prepared, scatter, text_mark, uniform, uuid, zipf};
use crate::local::{functions, handles, libraries, reader};
use crate::report::{Table, cells};
use cache_runtime::{CacheConfig, CacheManager};
use std::convert::identity;
use std::sync::Arc;
use uuid::Uuid;

/// How many keys a row has, unless it says otherwise.
const KEYS: u64 = 1000;

struct Row {
    label: &'static str,
    keys: u64,
    is_zipf: bool,
    /// The name and capacity of the attribute's cache.
    cache: Option<(&'static str, u64)>,
    players: fn() -> Vec<Player>,
}

/// A row of the same function under each contender. `$key` turns an id into a key.
macro_rules! row {
    ($label:tt, $name:tt, $capacity:tt, [$($type:tt)*] -> $value:ty, $key:expr, $mark:expr) => {{
        functions!($name, $capacity, [$($type)*] -> $value, $mark);
        let players = || {
            let key = $key;
            let attributes = [reader("ours", key, ours), reader("cached", key, with_cached)];
            attributes.into_iter().chain(libraries::<_, $value>($capacity, key)).collect()
        };
        Row { cache: Some(($name, $capacity)), ..Row::new($label, players) }
    }};
    ($label:tt, $name:tt, $capacity:tt, $value:ty) => {
        row!($label, $name, $capacity, [u64] -> $value, identity::<u64>, Key::mark)
    };
}

impl Row {
    fn new(label: &'static str, players: fn() -> Vec<Player>) -> Self {
        Self { label, keys: KEYS, is_zipf: false, cache: None, players }
    }

    fn over(self, keys: u64) -> Self {
        Self { keys, ..self }
    }

    fn measure(&self, table: &mut Table) {
        let players = || warmed((self.players)(), 0..self.keys);
        let rows = match self.is_zipf {
            true => race(self.label, players, |seed| zipf(self.keys, seed)),
            false => race(self.label, players, |seed| uniform(self.keys, seed)),
        };
        for (label, results) in rows {
            assert_all_hit(&results);
            table.add(&label, cells::compare(&results, cells::nanos));
        }
    }
}

/// The rows that the goal covers: any key, with a small value or one in an `Arc`.
#[rustfmt::skip]
fn cheap_values() -> Vec<Row> {
    vec![
        row!("one key", "one", 10_000, u64).over(1),
        Row { is_zipf: true, ..row!("Zipf over 100,000", "zipf", 200_000, u64).over(100_000) },
        row!("1,000 entries", "thousand", 10_000, u64),
        row!("10,000 entries", "myriad", 20_000, u64).over(10_000),
        row!("1,000,000 entries", "million", 2_000_000, u64).over(1_000_000),
        row!("random 64-bit key", "wide", 10_000, [u64] -> u64, prepared(KEYS, scatter), Key::mark),
        row!("UUID key", "uuid", 10_000, [Uuid] -> u64, prepared(KEYS, uuid), Key::mark),
        row!("120-byte text key", "text", 10_000, [&str] -> u64, prepared(KEYS, path), text_mark),
        row!("tuple key", "tuple", 10_000, [(u32, u64)] -> u64, prepared(KEYS, pair), Key::mark),
        row!("300 B value", "small", 10_000, Product<300>),
        row!("8 B in an `Arc`", "tiny-arc", 10_000, Arc<u64>),
        row!("300 B in an `Arc`", "small-arc", 10_000, Arc<Product<300>>),
        row!("30 KB in an `Arc`", "large-arc", 10_000, Arc<Product<30_000>>),
        row!("1 MB in an `Arc`, 100 entries", "huge-arc", 10_000, Arc<Product<1_000_000>>).over(100),
        Row::new("the handle, integer key", || handles(10_000, identity::<u64>)),
        Row::new("the handle, text key", || handles(10_000, prepared(KEYS, path))),
    ]
}

/// The rows in which every contender spends its time on cloning the value.
fn costly_values() -> Vec<Row> {
    vec![
        row!("30 KB value", "large", 10_000, Product<30_000>),
        row!("1 MB value, 100 entries", "huge", 10_000, Product<1_000_000>).over(100),
    ]
}

pub fn measure() {
    let tables = [("hits", cheap_values()), ("clones", costly_values())];
    let caches = tables.iter().flat_map(|(_, rows)| rows).filter_map(|row| row.cache);
    install(caches.fold(CacheManager::builder(), |builder, (name, capacity)| {
        builder.cache(name, CacheConfig::new().capacity(capacity))
    }));
    for (name, rows) in tables {
        let mut table = Table::new(name, cells::NANOS);
        rows.iter().for_each(|row| row.measure(&mut table));
        table.publish();
    }
}
