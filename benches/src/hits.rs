//! `cargo bench` runs every group; `cargo bench --bench hits -- memory` runs one.

mod defences;
mod memory;
mod near;
mod outage;
mod redis;
mod rounds;
mod shapes;

use cache_tests::server::Server;
use std::process::Command;

/// Where `cached` looks for its server, and how each group is told of its own.
const URL_VARIABLE: &str = "CACHED_REDIS_CONNECTION_STRING";
const CHILD: &str = "child";

/// A name, and what measures it, given a Redis URL.
type Group = (&'static str, fn(&str));

const GROUPS: &[Group] = &[
    ("memory", |_| memory::measure()),
    ("shapes", |_| shapes::measure()),
    ("redis", redis::measure),
    ("near", near::measure),
    ("outage", |_| outage::measure()),
    ("defences", defences::measure),
];

fn main() {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let groups =
        GROUPS.iter().filter(|(name, _)| words.is_empty() || words.iter().any(|word| word == name));
    let url = || std::env::var(URL_VARIABLE).unwrap();
    match words.first().map(String::as_str) {
        Some(near::READER) => near::read(&url()),
        Some(CHILD) => groups.for_each(|(_, measure)| measure(&url())),
        // A process installs one manager, so each group gets a process.
        _ => groups.for_each(|(name, _)| {
            let server = Server::start();
            let mut child = Command::new(std::env::current_exe().unwrap());
            assert!(
                child
                    .args([CHILD, name])
                    .env(URL_VARIABLE, server.url())
                    .status()
                    .unwrap()
                    .success()
            );
        }),
    }
}
