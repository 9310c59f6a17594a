use cache_runtime::cacheable;

#[cacheable(name = "a", ttl = "30x")]
async fn unknown_unit() -> u8 { 1 }

#[cacheable(name = "a", ttl = "30")]
async fn no_unit() -> u8 { 1 }

#[cacheable(name = "a", ttl = 30)]
async fn bare_number() -> u8 { 1 }

#[cacheable(name = "a", ttl = "30M")]
async fn minutes_or_months() -> u8 { 1 }

#[cacheable(name = "a", ttl = "0s")]
async fn zero() -> u8 { 1 }

#[cacheable(name = "a", ttl = "500us")]
async fn too_short() -> u8 { 1 }

#[cacheable(name = "a", null_ttl = "never")]
async fn absent_for_ever() -> Option<u8> { None }

#[cacheable(name = "a", jitter = "1/0")]
async fn division_by_zero() -> u8 { 1 }

#[cacheable(name = "a", jitter = "3/2")]
async fn more_than_all() -> u8 { 1 }

fn main() {
    let _ = (unknown_unit(), zero(), more_than_all());
}
