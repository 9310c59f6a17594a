//! How figures are written.

use crate::harness::rounds::{Results, Sample, percentile};
use std::time::Duration;

/// Each cell of a row, after its column's heading.
pub type Cells = Vec<(String, String)>;

pub fn time(time: Duration) -> String {
    let text = format!("{time:.1?}");
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap());
    format!("{} {unit}", if unit == "ns" { number.trim_end_matches(".0") } else { number })
}

/// Rounded down, so that rounding meets no goal.
pub fn ratio(ratio: f64) -> String {
    format!("{:.2}x", (ratio * 100.0).floor() / 100.0)
}

pub fn p99(sample: &Sample) -> String {
    time(percentile(&sample.latencies, 99))
}

/// How many times our cost each peer's is: above 1, ours is the better.
fn versus(costs: &[(&str, f64)]) -> Cells {
    let [("ours", ours), peers @ ..] = costs else { return Cells::new() };
    peers.iter().map(|(name, cost)| (format!("vs {name}"), ratio(cost / ours))).collect()
}

/// Each contender's cost, and then their ratios.
pub fn costs(costs: &[(&str, f64)]) -> Cells {
    let cells = costs.iter().map(|(name, cost)| (name.to_string(), format!("{cost:.1}")));
    cells.chain(versus(costs)).collect()
}

/// A cell for each contender, and then the ratios of their times.
pub fn compare(results: &Results, cell: impl Fn(&Sample) -> String) -> Cells {
    let costs: Vec<_> = results.iter().map(|(name, sample)| (*name, sample.nanos)).collect();
    let cells = results.iter().map(|(name, sample)| (name.to_string(), cell(sample)));
    cells.chain(versus(&costs)).collect()
}

pub const NANOS: &str = "ns each (p99)";

pub fn nanos(sample: &Sample) -> String {
    format!("{:.1} ({})", sample.nanos, p99(sample))
}

pub const RATE: &str = "thousands each second (p99)";

pub fn rate(sample: &Sample) -> String {
    format!("{:.2} ({})", 1e6 / sample.nanos, p99(sample))
}

/// The median, the 99th percentile and the most, in microseconds.
pub fn delays(delays: &[Duration]) -> Cells {
    let micros = |percent| percentile(delays, percent).as_micros().to_string();
    [("p50", 50), ("p99", 99), ("most", 100)].map(|(name, at)| (name.into(), micros(at))).into()
}

/// As in `1,000,000`.
pub fn count(number: u64) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", count(thousands), number % 1000),
    }
}
