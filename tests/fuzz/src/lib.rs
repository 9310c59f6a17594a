//! Feeds a parser's property test. Under `cargo test` the inputs come from a fixed seed, and under
//! `scripts/fuzz` from libFuzzer.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use std::panic::catch_unwind;

/// Runs `parse`, and panics if it holds more than `limit` bytes of the heap at once.
#[track_caller]
pub fn within<T>(limit: usize, parse: impl FnOnce() -> T) -> T {
    let mut parsed = None;
    let held = allocation_counter::measure(|| parsed = Some(parse())).bytes_max;
    assert!(held <= limit as u64, "{held} bytes were allocated, and {limit} are allowed");
    parsed.expect("it ran")
}

/// What a parser's inputs are made from.
pub struct Inputs<'a> {
    /// Whole inputs, which are tried as they are and then damaged.
    pub examples: &'a [&'a [u8]],
    /// Pieces to put into them.
    pub words: &'a [&'a str],
    /// How many damaged examples are tried.
    pub rounds: usize,
}

impl Inputs<'_> {
    /// Runs `property`, which panics if it does not hold, on each input.
    pub fn check(&self, property: fn(&[u8])) {
        let mut rng = StdRng::seed_from_u64(3);
        let damaged = (0..self.rounds).map(|_| self.damaged(&mut rng));
        let inputs = self.examples.iter().map(|example| example.to_vec()).chain(damaged);
        #[cfg(fuzzing)]
        if let Some(corpus) = std::env::var_os("FUZZ_CORPUS") {
            for (number, input) in inputs.take(2000).enumerate() {
                let path = std::path::Path::new(&corpus).join(format!("seed-{number}"));
                std::fs::write(path, input).expect("the script made the folder");
            }
            bolero::check!().for_each(property);
            return;
        }
        for input in inputs {
            let holds = catch_unwind(|| property(&input)).is_ok();
            assert!(holds, "the input was b\"{}\"", input.escape_ascii());
        }
    }

    fn damaged(&self, rng: &mut StdRng) -> Vec<u8> {
        let mut input = self.examples.choose(rng).expect("there are examples").to_vec();
        for _ in 0..rng.random_range(1..=2) {
            // Half of the edits start where a word ends, so that more inputs get past the syntax.
            let (start, snaps) = (rng.random_range(0..=input.len()), rng.random());
            let word =
                input[start..].iter().take_while(|byte| snaps && byte.is_ascii_alphanumeric());
            let start = start + word.count();
            let removed =
                [0, 0, 0, 1, rng.random_range(0..20), input.len()][rng.random_range(0..6)];
            let added = match rng.random_range(0..6) {
                0 => Vec::new(),
                1 => vec![rng.random()],
                _ => self.words.choose(rng).expect("there are words").as_bytes().to_vec(),
            };
            input.splice(start..input.len().min(start + removed), added);
        }
        input
    }
}
