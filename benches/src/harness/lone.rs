//! One caller with no peer, for the cost of an operation.

use super::rounds::percentile;
use crate::report::cells::time;
use std::hint::black_box;
use std::time::{Duration, Instant};

const ROUNDS: u64 = 5;

async fn timed<T>(work: impl Future<Output = T>) -> Duration {
    let start = Instant::now();
    black_box(work.await);
    start.elapsed()
}

pub async fn once<T>(work: impl Future<Output = T>) -> String {
    time(timed(work).await)
}

/// The median of the rounds' mean times, and the p99 of one more, in which each call is timed.
/// Each call gets a number of its own.
pub async fn each(calls: u64, call: impl AsyncFn(u64)) -> String {
    let numbers = |round| round * calls..(round + 1) * calls;
    let (mut means, mut latencies) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        let all = async {
            for number in numbers(round) {
                call(black_box(number)).await;
            }
        };
        means.push(timed(all).await / calls as u32);
    }
    for number in numbers(ROUNDS) {
        latencies.push(timed(call(black_box(number))).await);
    }
    format!("{} ({})", time(percentile(&means, 50)), time(percentile(&latencies, 99)))
}
