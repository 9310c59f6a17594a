//! What a cache adds to the resident size of a process that does nothing else. Values are 8 bytes.

use crate::harness::threads::Player;
use crate::inputs::{path, prepared, uuid};
use crate::local::{NAMES, handle};
use crate::options::{OPTIONS, child};
use crate::report::{Table, cells};
use cache_tests::process::Process;
use std::convert::identity;

pub const FILLER: &str = "filler";
const FLOODED_CAPACITY: u64 = 100_000;

fn resident_bytes() -> f64 {
    let totals = std::fs::read_to_string("/proc/self/smaps_rollup").expect("this needs Linux");
    let size = totals.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap();
    size.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// Reads new keys up to each count that it is sent, and prints how much the process has grown.
fn grow(capacity: u64, make: impl Fn(u64) -> Player) {
    // Pages the code in, and starts the threads, which are no part of an entry.
    make(1).play(&[0, 1, 2]);
    let before = resident_bytes();
    let (player, mut next) = (make(capacity), 0);
    for count in std::io::stdin().lines() {
        let count: u64 = count.unwrap().parse().unwrap();
        while next < count {
            let ids: Vec<_> = (next..count).take(1000).collect();
            assert_eq!(player.play(&ids), Some(ids.len() as u64));
            next += ids.len() as u64;
        }
        println!("{}", resident_bytes() - before);
    }
}

/// Its arguments are a contender, a kind of key and a capacity.
pub fn fill() {
    let [name, kind, capacity] = OPTIONS.filter.split(' ').collect::<Vec<_>>()[..] else {
        panic!("not a filler's arguments: {}", OPTIONS.filter);
    };
    let capacity = capacity.parse().unwrap();
    match kind {
        "UUID" => {
            let key = prepared(capacity, uuid);
            grow(capacity, |capacity| handle(name, capacity, key));
        }
        "text" => {
            let key = prepared(capacity, path);
            grow(capacity, |capacity| handle(name, capacity, key));
        }
        _ => grow(capacity, |capacity| handle(name, capacity, identity::<u64>)),
    }
}

/// A new process's growth in bytes, after each count of distinct keys.
fn growth<const N: usize>(name: &str, kind: &str, capacity: u64, counts: [u64; N]) -> [f64; N] {
    let mut filler = Process::spawn(child(FILLER).args([name, kind, &capacity.to_string()]));
    counts.map(|count| filler.ask(&count.to_string()).parse().unwrap())
}

fn contenders() -> impl Iterator<Item = &'static str> {
    NAMES.into_iter().filter(|name| OPTIONS.runs_contender(name))
}

/// Each cache is given as many keys as it has room for.
pub fn per_entry() {
    let mut table = Table::new("memory", "bytes for each entry");
    for (kind, entries) in
        [("integer", 100_000), ("integer", 1_000_000), ("UUID", 100_000), ("text", 100_000)]
    {
        table.measure(&format!("{} {kind} keys", cells::count(entries)), || {
            let each = |name| (name, growth(name, kind, entries, [entries])[0] / entries as f64);
            cells::costs(&contenders().map(each).collect::<Vec<_>>())
        });
    }
    table.publish();
}

pub fn flood() {
    let mut table = Table::new("flood", "MB, with room for 100,000");
    let counts = [FLOODED_CAPACITY, 1_000_000, 10_000_000];
    for name in contenders() {
        table.measure(name, || {
            let sizes = growth(name, "integer", FLOODED_CAPACITY, counts);
            let headings = counts.map(|count| format!("after {} keys", cells::count(count)));
            let cells = headings.into_iter().zip(sizes.map(|size| format!("{:.1}", size / 1e6)));
            cells.chain([("growth".into(), format!("{:.2}x", sizes[2] / sizes[1]))]).collect()
        });
    }
    table.publish();
}
