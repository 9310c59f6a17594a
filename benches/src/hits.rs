//! `cargo bench` runs every group; `cargo bench --bench hits -- memory` runs one.

mod memory;
mod redis;
mod rounds;

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wants = |group: &str| chosen.is_empty() || chosen.iter().any(|word| word == group);
    if let Ok(url) = std::env::var(redis::URL_VARIABLE)
        && chosen == [redis::CHILD]
    {
        return redis::measure(&url);
    }
    if wants("memory") {
        memory::measure();
    }
    if wants("redis") {
        redis::measure_in_child();
    }
}
