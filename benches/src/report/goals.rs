//! The goals, each judged by its worst row.

use super::page::{Grid, Page};

#[derive(Clone, Copy)]
pub enum Target {
    /// At least this many times as good as the peer.
    Times(f64),
    AtLeast(f64, &'static str),
    AtMost(f64, &'static str),
}

use Target::{AtLeast, AtMost, Times};

/// A name, a table, what its rows' labels contain, a column and a target.
type Goal = (&'static str, &'static str, &'static str, &'static str, Target);

#[rustfmt::skip]
const GOALS: &[Goal] = &[
    ("in-process hit, 1 thread", "hits", "1 thread", "vs cached", Times(2.0)),
    ("in-process hit, 2 threads", "hits", "2 threads", "vs cached", Times(5.0)),
    ("90% reads, with evictions", "mix", "", "vs cached", Times(2.0)),
    ("90% reads, with evictions", "mix", "", "vs moka", Times(2.0)),
    ("hit ratio, less the better of moka's and quick_cache's", "ratio", "", "lead", AtLeast(-1.0, " points")),
    ("Redis hit, 1 caller", "redis", "hit, 1 caller", "vs cached", Times(0.95)),
    ("Redis hit, 64 callers", "redis", "hit, 64 callers", "vs cached", Times(2.0)),
    ("Redis hit, 512 callers", "redis", "hit, 512 callers", "vs cached", Times(2.5)),
    ("Redis miss and fill, 64 callers", "redis", "miss and fill", "vs cached", Times(1.0)),
    ("near-copy hit", "near", "", "vs cached", Times(5.0)),
    ("warm batch of 100", "redis", "warm batch of 100,", "vs cached", Times(2.0)),
    ("p99 from a store to a waiter in another process", "wake", "waiter", "p99", AtMost(5000.0, " µs")),
    ("entries in the same memory", "memory", "", "vs moka", Times(2.0)),
    ("memory after 10,000,000 keys, over that after 1,000,000", "flood", "ours", "growth", AtMost(1.1, "x")),
    ("build time", "build", "", "vs cached", Times(1.0)),
];

pub struct Outcome {
    pub name: String,
    pub target: Target,
    /// Each row's figure and label, the worst first.
    pub rows: Vec<(f64, String)>,
}

impl Outcome {
    pub fn is_met(&self) -> bool {
        self.rows.first().is_some_and(|&(worst, _)| match self.target {
            Times(least) | AtLeast(least, _) => worst >= least,
            AtMost(most, _) => worst <= most,
        })
    }

    fn cells(&self) -> Vec<String> {
        let (target, unit) = match self.target {
            Times(least) => (format!("{least}x"), "x"),
            AtLeast(least, unit) => (format!("at least {least}{unit}"), unit),
            AtMost(most, unit) => (format!("at most {most}{unit}"), unit),
        };
        let measured = match self.rows.as_slice() {
            [] => String::new(),
            [(only, _)] => format!("{only}{unit}"),
            [(worst, label), .., (best, _)] => format!("{worst}{unit} ({label}) to {best}{unit}"),
        };
        let verdict = match self.is_met() {
            true => "met",
            false if self.rows.is_empty() => "not measured",
            false => "**short**",
        };
        vec![self.name.clone(), target, measured, verdict.into()]
    }
}

pub fn judge(page: &Page) -> Vec<Outcome> {
    let judge = |&(name, table, text, column, target): &Goal| {
        let grid = page.read(table);
        let index = grid.header.iter().position(|heading| heading == column);
        let figure = |row: &Vec<String>| {
            Some((row.get(index?)?.trim_end_matches('x').parse::<f64>().ok()?, row[0].clone()))
        };
        let mut rows: Vec<_> =
            grid.rows.iter().filter(|row| row[0].contains(text)).filter_map(figure).collect();
        rows.sort_by(|left, right| left.0.total_cmp(&right.0));
        if matches!(target, AtMost(..)) {
            rows.reverse();
        }
        let name =
            if matches!(target, Times(_)) { format!("{name}, {column}") } else { name.into() };
        Outcome { name, target, rows }
    };
    GOALS.iter().map(judge).collect()
}

pub fn table(outcomes: &[Outcome]) -> Grid {
    let header = ["what", "goal", "measured, worst row to best", "verdict"].map(String::from);
    Grid { header: header.into(), rows: outcomes.iter().map(Outcome::cells).collect() }
}
