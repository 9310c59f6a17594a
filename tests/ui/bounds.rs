use cache_runtime::{cache_put, cacheable};
use std::rc::Rc;

#[derive(Clone)]
struct Product;
struct Pool;

#[cacheable(name = "a", key = "id", sync, logical_expire)]
async fn no_serde(id: u8) -> Result<Option<Product>, ()> { Ok(None) }

#[cache_put(name = ["a", "b"], key = "id")]
async fn no_serde_on_a_put(id: u8) -> Product { Product }

#[cacheable(name = "a", key = "id", local)]
async fn no_clone(id: u8) -> Pool { Pool }

#[cacheable(name = "a")]
async fn not_a_key(pool: &Pool, id: u8) -> u8 { id }

#[cacheable(name = "a", key = "id", guard = "id > 0")]
async fn never_absent(id: u8) -> u8 { id }

#[cacheable(name = "a", key = "id", logical_expire)]
async fn not_cloneable(pool: &Pool, id: u8) -> u8 { let _ = pool; id }

#[cacheable(name = "a", key = "id", logical_expire)]
async fn not_sendable(counter: Rc<u8>, id: u8) -> u8 { *counter + id }

#[cacheable(name = "a", key = "product.idd")]
async fn no_such_field(product: (u8,)) -> u8 { product.0 }

fn main() {
    let _ = (no_serde(1), no_clone(1), not_a_key(&Pool, 1), never_absent(1));
}
