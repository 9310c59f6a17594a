use cache_runtime::{cache_evict, cacheable, cacheable_many, rate_limit};
use std::collections::HashMap;

#[cacheable(name = "a", bloom)]
async fn never_absent(id: u8) -> u8 { id }

#[cacheable(name = "b", tags = ["catalogue"])]
async fn text_as_a_tag(id: u8) -> u8 { id }

#[cacheable(name = "c", tags = ["user:{id}"])]
async fn template_as_a_tag(id: u8) -> u8 { id }

#[cacheable(name = "d", tags = [result])]
async fn tagged_by_result(id: u8) -> u8 { id }

#[cache_evict(name = "d", key = "id", tags = [id])]
async fn two_targets(id: u8) {}

#[cacheable_many(name = "e")]
async fn no_keys(ids: &[u8]) -> HashMap<u8, u8> { HashMap::new() }

#[cacheable_many(name = "e", keys = "ids", key = "(1, id)")]
async fn key_is_no_closure(ids: &[u8]) -> HashMap<u8, u8> { HashMap::new() }

#[cacheable_many(name = "e", keys = "ids[1..]")]
async fn keys_is_no_argument(ids: &[u8]) -> HashMap<u8, u8> { HashMap::new() }

#[cacheable_many(name = "e", keys = "ids")]
async fn returns_a_list(ids: &[u8]) -> Vec<u8> { ids.to_vec() }

#[rate_limit(permits = 100)]
async fn no_window() -> anyhow::Result<()> { Ok(()) }

#[rate_limit(permits = "100", per = "1s")]
async fn quoted_permits() -> anyhow::Result<()> { Ok(()) }

#[rate_limit(permits = 100, per = "1s")]
async fn cannot_refuse() -> Result<(), String> { Ok(()) }

fn main() {
    let _ = (no_keys(&[]), no_window());
}
