use cache_runtime::{cache_evict as evict, cache_put, cacheable};

struct Shop;

impl Shop {
    #[cacheable(name = "a")]
    async fn method(&self, id: u8) -> u8 { id }

    #[cacheable(name = "a", key = "id", logical_expire)]
    async fn exclusive(&self, _transaction: &mut u8, id: u8) -> u8 { id }
}

#[cacheable(name = "a")]
async fn generic<T>(id: u8) -> u8 { id }

#[cacheable(name = "a")]
async fn unnamed(_: u8) -> u8 { 1 }

#[cacheable(name = "a")]
fn blocking(id: u8) -> u8 { id }

#[cacheable(name = "a")]
async fn opaque(id: u8) -> impl Clone { id }

#[cacheable(name = "a")]
async fn borrowing(text: &str) -> &str { text }

#[cache_put(name = "a", key = "id")]
async fn nothing_to_put(id: u8) -> Result<(), u8> { Err(id) }

#[cacheable(name = "a", logical_expire)]
async fn nested_borrow(words: Vec<&str>) -> usize { words.len() }

#[cacheable(name = "a", key = "id")]
#[evict(name = "b", key = "id")]
async fn renamed(id: u8) -> u8 { id }

trait Repo {
    #[cacheable(name = "a", key = "id")]
    async fn required(&self, id: u8) -> u8;
}

fn main() {
    let _ = (Shop.method(1), generic::<u8>(1), blocking(1), opaque(1), nothing_to_put(1));
}
