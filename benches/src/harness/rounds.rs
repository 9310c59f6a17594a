//! Contenders take turns, so that drift in the machine's speed reaches all of them alike.

use crate::options::OPTIONS;
use std::time::Duration;

/// What one contender did in a round, or in several.
#[derive(Default)]
pub struct Sample {
    /// The time for each call. Of several rounds, the median.
    pub nanos: f64,
    /// How long single calls took.
    pub latencies: Vec<Duration>,
    pub calls: u64,
    pub loads: u64,
}

impl Sample {
    /// Pools the counts and latencies, and takes the median time.
    pub fn pool(mut samples: Vec<Self>) -> Self {
        samples.sort_by(|left, right| left.nanos.total_cmp(&right.nanos));
        let mut pooled = Self { nanos: samples[samples.len() / 2].nanos, ..Self::default() };
        for sample in samples {
            pooled.latencies.extend(sample.latencies);
            pooled.calls += sample.calls;
            pooled.loads += sample.loads;
        }
        pooled
    }
}

pub fn percentile(times: &[Duration], percent: usize) -> Duration {
    *times.to_vec().select_nth_unstable((times.len() - 1) * percent / 100).1
}

/// Each contender's name and result.
pub type Results = Vec<(&'static str, Sample)>;

/// Calls `run` with a contender's index and a round's number. Round 0 only warms up.
pub fn alternate(names: &[&'static str], mut run: impl FnMut(usize, usize) -> Sample) -> Results {
    let chosen = (0..names.len()).filter(|&index| OPTIONS.runs_contender(names[index]));
    let mut samples: Vec<_> = chosen.map(|index| (index, Vec::new())).collect();
    for round in 0..=OPTIONS.rounds {
        for turn in 0..samples.len() {
            let place = (turn + round) % samples.len();
            let (index, samples) = &mut samples[place];
            samples.extend(Some(run(*index, round)).filter(|_| round > 0));
        }
    }
    samples.into_iter().map(|(index, samples)| (names[index], Sample::pool(samples))).collect()
}

pub fn assert_all_hit(results: &Results) {
    for (name, sample) in results {
        assert_eq!(sample.loads, 0, "timed calls of {name} missed");
    }
}
