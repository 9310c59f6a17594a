//! Contenders take turns, so that drift in the machine's speed reaches all of them alike.

const ROUNDS: usize = 9;

/// Each contender's median, after one round of warming up.
pub fn medians<const N: usize>(contenders: [&dyn Fn() -> f64; N]) -> [f64; N] {
    let mut samples = [const { Vec::new() }; N];
    for round in 0..=ROUNDS {
        for turn in (0..N).map(|turn| (turn + round) % N) {
            samples[turn].push(contenders[turn]());
        }
    }
    samples.map(|mut samples| {
        samples[1..].sort_by(f64::total_cmp);
        samples[1 + ROUNDS / 2]
    })
}

/// The median, the 99th percentile and the most.
pub fn percentiles(mut samples: Vec<std::time::Duration>) -> String {
    samples.sort();
    let at = |percent: usize| samples[(samples.len() - 1) * percent / 100];
    format!("p50 {:.1?}, p99 {:.1?}, most {:.1?}", at(50), at(99), at(100))
}
