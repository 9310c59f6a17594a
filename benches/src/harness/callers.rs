//! Tasks that call at once, for what is answered over a socket.

use super::rounds::{Results, Sample, alternate};
use super::{RUNTIME, block_on};
use crate::options::OPTIONS;
use futures_util::{StreamExt, stream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

const ROUND: Duration = Duration::from_millis(200);

static LOADS: AtomicU64 = AtomicU64::new(0);

/// Counts a body that ran, on whichever thread.
pub fn count_load() {
    LOADS.fetch_add(1, Relaxed);
}

/// A call's place in a row. Every contender gets the same ones.
#[derive(Clone, Copy)]
pub struct Call {
    pub caller: usize,
    /// Different for each call in the row.
    pub serial: u64,
}

pub struct Contender {
    name: &'static str,
    /// Takes the number of callers and the round's number.
    round: Box<dyn Fn(usize, usize) -> Sample>,
}

impl Contender {
    pub fn new<F>(name: &'static str, call: impl Fn(Call) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send,
    {
        Self { name, round: Box::new(move |callers, number| round(callers, number, &call)) }
    }
}

/// Its time is the round's length over all the calls made in it.
fn round<F>(
    callers: usize,
    number: usize,
    call: &(impl Fn(Call) -> F + Clone + Send + 'static),
) -> Sample
where
    F: Future<Output = ()> + Send,
{
    let (start, loads) = (Instant::now(), LOADS.load(Relaxed));
    let spawn = |caller| {
        let call = call.clone();
        RUNTIME.spawn(async move {
            let (mut latencies, mut last) = (Vec::new(), Instant::now());
            while latencies.is_empty() || last - start < ROUND {
                let serial = ((number * callers + caller) as u64) << 20 | latencies.len() as u64;
                call(Call { caller, serial }).await;
                let before = std::mem::replace(&mut last, Instant::now());
                latencies.push(last - before);
            }
            latencies
        })
    };
    let tasks: Vec<_> = (0..callers).map(spawn).collect();
    let each = block_on(futures_util::future::try_join_all(tasks)).unwrap();
    let (time, latencies) = (start.elapsed(), each.concat());
    let calls = latencies.len() as u64;
    let loads = LOADS.load(Relaxed) - loads;
    Sample { nanos: time.as_nanos() as f64 / calls as f64, latencies, calls, loads }
}

pub fn race(contenders: &[Contender], callers: usize) -> Results {
    let names: Vec<_> = contenders.iter().map(|contender| contender.name).collect();
    alternate(&names, |index, round| (contenders[index].round)(callers, round))
}

/// Calls `read` for each id below `keys`, unless the run leaves that contender out.
pub fn fill<F: Future<Output = ()>>(name: &str, keys: u64, read: impl Fn(u64) -> F) {
    if OPTIONS.runs_contender(name) {
        let at_once = (keys as usize / 16).clamp(1, 128);
        block_on(stream::iter(0..keys).for_each_concurrent(at_once, read));
    }
}

/// Ends a row's label.
pub fn callers(count: usize) -> String {
    format!("{count} caller{}", if count == 1 { "" } else { "s" })
}
