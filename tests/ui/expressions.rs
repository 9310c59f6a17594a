use cache_runtime::{cache_evict, cacheable};

#[cacheable(name = "a", key = "#id")]
async fn from_spring(id: u8) -> u8 { id }

#[cacheable(name = "a", key = "user:{id}")]
async fn template(id: u8) -> u8 { id }

#[cacheable(name = "a", key = "idd")]
async fn misspelt(id: u8) -> u8 { id }

#[cacheable(name = "a", key = "all")]
async fn constant_text() -> u8 { 1 }

#[cacheable(name = "a", key = "top ten")]
async fn not_an_expression() -> u8 { 1 }

#[cacheable(name = "a", key = "result.0")]
async fn key_from_result(id: u8) -> (u8,) { (id,) }

#[cacheable(name = "a", condition = "*result > 1")]
async fn condition_on_result(id: u8) -> u8 { id }

#[cache_evict(name = "a", key = "result", before_invocation)]
async fn early_from_result(id: u8) -> u8 { id }

#[cache_evict(name = "a", key = "result", on_error)]
async fn failure_from_result(id: u8) -> Result<u8, ()> { Ok(id) }

#[cache_evict(name = "a", key = "result")]
async fn shadowed(result: u8) {}

fn main() {
    let _ = (from_spring(1), template(1), misspelt(1), constant_text());
}
