//! The share of reads that hit, from an empty cache, on seeded traces.

use crate::inputs::zipf;
use crate::local::handles;
use crate::report::Table;
use crate::report::cells::{self, Cells};
use std::convert::identity;

const KEYS: u64 = 100_000;
const CALLS: u64 = 1_000_000;

/// Gives a call's id from its number and a Zipf draw.
type Trace = fn(u64, u64) -> u64;

const TRACES: [(&str, Trace); 3] = [
    ("Zipf", |_, id| id),
    // The last 20,000 of each 100,000 calls are for keys that are never read again.
    ("Zipf with scans", |call, id| if call % 100_000 < 80_000 { id } else { KEYS + call }),
    // Other keys become the popular ones after each 200,000 calls.
    ("shifting Zipf", |call, id| id + call / 200_000 * KEYS),
];

fn row(trace: Trace, capacity: u64) -> Cells {
    let ids: Vec<_> = (0..CALLS).zip(zipf(KEYS, 7)).map(|(call, id)| trace(call, id)).collect();
    let percent = |loads| 100.0 * (CALLS - loads) as f64 / CALLS as f64;
    let ratios: Vec<_> = handles(capacity, identity::<u64>)
        .iter()
        .filter_map(|player| Some((player.name, percent(player.play(&ids)?))))
        .collect();
    let mut cells: Cells =
        ratios.iter().map(|(name, ratio)| (name.to_string(), format!("{ratio:.2}"))).collect();
    if let [("ours", ours), _, ("moka", moka), ("quick_cache", quick)] = ratios[..] {
        cells.push(("lead".into(), format!("{:+.2}", ours - moka.max(quick))));
    }
    cells
}

pub fn measure() {
    let mut table = Table::new("ratio", "% of reads that hit");
    for (name, trace) in TRACES {
        for capacity in [1000, 10_000] {
            let label = format!("{name}, room for {}", cells::count(capacity));
            table.measure(&label, || row(trace, capacity));
        }
    }
    table.publish();
}
