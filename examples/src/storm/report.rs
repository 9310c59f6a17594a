//! The table and the plot.

use crate::traffic::{BUCKET, LENGTH, Measurement};

pub struct Storm {
    pub name: &'static str,
    pub defence: &'static str,
    pub open: Measurement,
    pub defended: Measurement,
}

impl Storm {
    fn runs(&self) -> [(&str, &Measurement); 2] {
        [("none", &self.open), (self.defence, &self.defended)]
    }
}

fn peak(run: &Measurement) -> usize {
    run.queries.into_iter().max().unwrap_or(0)
}

pub fn print(storms: &[Storm]) {
    println!(
        "\n{:<12} {:<22} {:>8} {:>10} {:>11} {:>11}",
        "storm",
        "defence",
        "requests",
        "db queries",
        format!("peak/{BUCKET:?}"),
        "p99"
    );
    for storm in storms {
        for (defence, run) in storm.runs() {
            let (queries, p99) =
                (run.queries.iter().sum::<usize>(), run.p99.as_secs_f64() * 1000.0);
            println!(
                "{:<12} {defence:<22} {:>8} {queries:>10} {:>11} {p99:>8.2} ms",
                storm.name,
                run.requests,
                peak(run)
            );
        }
    }
    println!(
        "\nDatabase queries over {LENGTH:?}, one column per {BUCKET:?}, on one scale per storm:"
    );
    let bars = [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    for storm in storms {
        let scale = peak(&storm.open).max(peak(&storm.defended)).max(1);
        println!();
        for (defence, run) in storm.runs() {
            let plot: String =
                run.queries.iter().map(|queries| bars[(queries * 8).div_ceil(scale)]).collect();
            println!("{:<12} {defence:<22} |{plot}|", storm.name);
        }
    }
}
