//! Threads that call without pause, for what is answered in the process.

use super::block_on;
use super::rounds::{Results, Sample, alternate};
use crate::inputs::LOADS;
use crate::options::OPTIONS;
use futures_util::future::LocalBoxFuture;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

const ROUND: Duration = Duration::from_millis(40);
/// One call in this many is timed by itself, so its latency includes a reading of the clock.
const BLOCK: usize = 512;
/// The length of a thread's trace, which it repeats.
const TRACE: usize = 1 << 21;

/// Only whole blocks are called dynamically, so each call is compiled as a user's would be.
trait Play: Sync {
    fn play<'a>(&'a self, ids: &'a [u64]) -> LocalBoxFuture<'a, ()>;
}

impl<F: AsyncFn(u64) + Sync> Play for F {
    fn play<'a>(&'a self, ids: &'a [u64]) -> LocalBoxFuture<'a, ()> {
        Box::pin(async move {
            for &id in ids {
                self(id).await;
            }
        })
    }
}

/// A contender, which makes one call for each id of a trace.
pub struct Player {
    pub name: &'static str,
    calls: Box<dyn Play>,
}

impl Player {
    pub fn new(name: &'static str, call: impl AsyncFn(u64) + Sync + 'static) -> Self {
        Self { name, calls: Box::new(call) }
    }

    /// Plays `ids` untimed, unless the run leaves this contender out, and counts the loads.
    pub fn play(&self, ids: &[u64]) -> Option<u64> {
        OPTIONS.runs_contender(self.name).then(|| {
            let before = LOADS.get();
            block_on(self.calls.play(ids));
            LOADS.get() - before
        })
    }

    /// Plays `trace` for a round, from where the last one stopped.
    async fn time(&self, trace: &[u64], position: &mut usize) -> Sample {
        let (mut sample, start) = (Sample::default(), Instant::now());
        loop {
            let (first, rest) = trace[*position..][..BLOCK].split_at(1);
            *position = (*position + BLOCK) % trace.len();
            let before = Instant::now();
            self.calls.play(first).await;
            sample.latencies.push(before.elapsed());
            self.calls.play(rest).await;
            sample.calls += BLOCK as u64;
            if before - start > ROUND {
                let nanos = start.elapsed().as_nanos() as f64 / sample.calls as f64;
                return Sample { nanos, loads: LOADS.get(), ..sample };
            }
        }
    }

    /// A round with a new thread for each trace. Its time is what a call takes on one of them.
    fn round(&self, traces: &[Vec<u64>], positions: &mut [usize]) -> Sample {
        let ready = AtomicUsize::new(0);
        let run = |trace: &[u64], position: &mut usize| {
            // A barrier would put threads to sleep, and they would wake apart.
            ready.fetch_add(1, SeqCst);
            while ready.load(SeqCst) < traces.len() {
                std::hint::spin_loop();
            }
            let mut own = *position;
            let sample = block_on(self.time(trace, &mut own));
            *position = own;
            sample
        };
        let samples: Vec<_> = std::thread::scope(|scope| {
            let threads = traces.iter().zip(positions);
            let threads: Vec<_> =
                threads.map(|(trace, position)| scope.spawn(|| run(trace, position))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });
        let rate: f64 = samples.iter().map(|sample| 1.0 / sample.nanos).sum();
        Sample { nanos: traces.len() as f64 / rate, ..Sample::pool(samples) }
    }
}

/// Races the players on one thread and on two, and gives each row's label and results. `players`
/// is called only if a row is wanted, and `trace` gets a seed for each thread.
pub fn race<T: Iterator<Item = u64>>(
    label: &str,
    players: impl FnOnce() -> Vec<Player>,
    trace: impl Fn(u64) -> T,
) -> Vec<(String, Results)> {
    let mut rows = vec![(format!("{label}, 1 thread"), 1), (format!("{label}, 2 threads"), 2)];
    rows.retain(|(label, _)| OPTIONS.runs_row(label));
    if rows.is_empty() {
        return Vec::new();
    }
    let players = players();
    let names: Vec<_> = players.iter().map(|player| player.name).collect();
    let traces = [1, 2].map(|seed| trace(seed).take(TRACE).collect());
    let mut positions = vec![[0; 2]; players.len()];
    let mut run = |threads: usize| {
        alternate(&names, |index, _| {
            players[index].round(&traces[..threads], &mut positions[index])
        })
    };
    rows.into_iter().map(|(label, threads)| (label, run(threads))).collect()
}

/// Plays `ids` on each of the players, before anything is timed.
pub fn warmed(players: Vec<Player>, ids: impl Iterator<Item = u64>) -> Vec<Player> {
    let ids: Vec<_> = ids.collect();
    for player in &players {
        player.play(&ids);
    }
    players
}
