use cache_runtime::{cache_evict, cache_put, cacheable};

#[cacheable(name = "a", tll = "30m")]
async fn misspelt(id: u8) -> u8 { id }

#[cache_evict(cacheNames = "a", key = "id")]
async fn from_spring(id: u8) {}

#[cache_evict(name = "a", allEntries = true)]
async fn camel_case() {}

#[cacheable(name = "a", all_entries)]
async fn on_the_wrong_attribute(id: u8) -> u8 { id }

#[cacheable("a")]
async fn unnamed_option(id: u8) -> u8 { id }

#[cacheable]
async fn no_name(id: u8) -> u8 { id }

#[cacheable(name = "shop:a")]
async fn colon(id: u8) -> u8 { id }

#[cacheable(name = "a", ttl = "1m", ttl = "2m")]
async fn twice(id: u8) -> u8 { id }

#[cacheable(name = "a", key)]
async fn no_value(id: u8) -> u8 { id }

#[cacheable(name = "a" sync)]
async fn no_comma(id: u8) -> u8 { id }

#[cacheable(name = "a", sync = "yes")]
async fn flag_with_text(id: u8) -> u8 { id }

#[cacheable(name = "a", logical_expire = "5m")]
async fn unknown_mode(id: u8) -> u8 { id }

#[cacheable(name = "a", stale_ttl = "5m")]
async fn nothing_stale(id: u8) -> u8 { id }

#[cache_evict(name = "a")]
async fn no_target(id: u8) {}

#[cache_evict(name = "a", key = "id", all_entries)]
async fn two_targets(id: u8) {}

#[cacheable(name = "a")]
#[cache_put(name = "a")]
async fn stacked_put_without_key(id: u8) -> u8 { id }

#[cacheable(name = "both", soft_timeout = "1s", logical_expire)]
async fn waits_and_does_not(id: u64) -> u64 { id }

#[cacheable(name = "managed", local_ttl = "5s")]
async fn with_a_managers_setting(id: u64) -> u64 { id }

#[cacheable(name = "shed", fallback = "result.clone()")]
async fn falls_back_on_its_result(id: u64) -> u64 { id }

fn main() {
    let _ = (misspelt(1), from_spring(1), no_name(1), no_target(1), stacked_put_without_key(1));
}
