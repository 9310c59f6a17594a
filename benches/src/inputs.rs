//! The keys, values and seeded traces that every contender is given.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rand_distr::Zipf;
use serde::{Deserialize, Serialize};
use std::cell::Cell;
use std::sync::Arc;
use uuid::Uuid;

/// Spreads numbers over all 64 bits, one to one.
pub fn scatter(number: u64) -> u64 {
    let mixed = (number ^ (number >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    mixed ^ (mixed >> 29)
}

pub trait Key: Copy + Sync + Send + 'static {
    /// What this key's value must carry, so that each result can be checked.
    fn mark(self) -> u64;
}

impl Key for u64 {
    fn mark(self) -> u64 {
        self
    }
}

impl Key for Uuid {
    fn mark(self) -> u64 {
        self.as_u64_pair().1
    }
}

impl Key for (u32, u64) {
    fn mark(self) -> u64 {
        self.1
    }
}

/// [`Key::mark`] for text of any lifetime.
pub fn text_mark(text: &str) -> u64 {
    u64::from_le_bytes(*text.as_bytes().last_chunk().unwrap())
}

impl Key for &'static str {
    fn mark(self) -> u64 {
        text_mark(self)
    }
}

pub fn uuid(id: u64) -> Uuid {
    uuid::Builder::from_random_bytes(StdRng::seed_from_u64(id).random()).into_uuid()
}

/// A tenant and an id.
pub fn pair(id: u64) -> (u32, u64) {
    (id as u32 % 17, scatter(id) >> 32)
}

/// A path of 120 bytes, which differs from the others only at its end.
pub fn path(id: u64) -> &'static str {
    format!("/catalogue/teas/{}?cursor={:016x}", "green-tea/".repeat(8), scatter(id)).leak()
}

/// Makes `count` keys beforehand, so that no call pays for it.
pub fn prepared<K: Key>(count: u64, make: fn(u64) -> K) -> impl Fn(u64) -> K + Copy {
    let keys: &[K] = (0..count).map(make).collect::<Vec<_>>().leak();
    move |id| keys[id as usize]
}

pub trait Value: Clone + Send + Sync + Serialize + for<'a> Deserialize<'a> + 'static {
    fn new(mark: u64) -> Self;
    fn mark(&self) -> u64;
}

impl Value for u64 {
    fn new(mark: u64) -> Self {
        mark
    }

    fn mark(&self) -> u64 {
        *self
    }
}

/// A record of about `BYTES` bytes as JSON.
#[derive(Clone, Serialize, Deserialize)]
pub struct Product<const BYTES: usize> {
    id: u64,
    name: String,
    description: String,
    price_cents: u32,
    in_stock: bool,
}

impl<const BYTES: usize> Value for Product<BYTES> {
    fn new(id: u64) -> Self {
        let description = "Hand-picked leaves. ".repeat((BYTES - 80) / 20);
        Self { id, name: format!("Tea {id}"), description, price_cents: 1250, in_stock: true }
    }

    fn mark(&self) -> u64 {
        self.id
    }
}

impl<V: Value> Value for Arc<V> {
    fn new(mark: u64) -> Self {
        Self::new(V::new(mark))
    }

    fn mark(&self) -> u64 {
        V::mark(self)
    }
}

thread_local! {
    /// For each thread, so that counting adds no contention.
    pub static LOADS: Cell<u64> = const { Cell::new(0) };
}

/// The body of every function that is cached in the process.
pub fn load<V: Value>(mark: u64) -> V {
    LOADS.set(LOADS.get() + 1);
    V::new(mark)
}

/// Endless ids below `keys`, all as likely.
pub fn uniform(keys: u64, seed: u64) -> impl Iterator<Item = u64> {
    let mut rng = StdRng::seed_from_u64(seed);
    std::iter::repeat_with(move || rng.random_range(0..keys))
}

/// Endless ids below `keys`, by Zipf's law with exponent 1. Popular ids are not neighbours.
pub fn zipf(keys: u64, seed: u64) -> impl Iterator<Item = u64> {
    const PRIME: u64 = 2_654_435_761;
    let ranks = StdRng::seed_from_u64(seed).sample_iter(Zipf::new(keys as f64, 1.0).unwrap());
    ranks.map(move |rank| rank as u64 * PRIME % keys)
}
