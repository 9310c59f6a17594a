//! Debug builds of two generated programs, which differ only in their cache.

use crate::harness::cargo::{cargo, workspace};
use crate::harness::rounds::percentile;
use crate::options::OPTIONS;
use crate::report::{Table, cells};
use std::fs;
use std::time::{Duration, Instant};
use tempfile::TempDir;

const MOST_ROUNDS: usize = 3;
const FUNCTIONS: usize = 200;
const LABELS: [&str; 2] =
    ["a clean build with one function", "200 functions, once the dependencies are built"];

struct Scratch {
    name: &'static str,
    directory: TempDir,
    /// `NUMBER` stands for the function's.
    attribute: &'static str,
    /// For each of `LABELS`.
    times: [Vec<Duration>; 2],
}

impl Scratch {
    fn new(name: &'static str, dependency: &str, attribute: &'static str) -> Self {
        let directory = TempDir::new().unwrap();
        let manifest = format!(
            r#"[package]
name = "scratch"
edition = "2024"

[workspace]

# As for a crate from a registry, which ours would not be by default since it is on a path.
[profile.dev.package."*"]
incremental = false

[dependencies]
{dependency}
serde = {{ version = "1", features = ["derive"] }}
tokio = {{ version = "1", features = ["macros", "rt-multi-thread"] }}
"#
        );
        fs::write(directory.path().join("Cargo.toml"), manifest).unwrap();
        // So that both use the versions that the other groups do.
        fs::copy(workspace().join("Cargo.lock"), directory.path().join("Cargo.lock")).unwrap();
        fs::create_dir(directory.path().join("src")).unwrap();
        let scratch = Self { name, directory, attribute, times: Default::default() };
        scratch.write(1);
        cargo(scratch.directory.path(), &["fetch"]);
        scratch
    }

    /// `main` calls each function, since one that is never polled is never compiled. Every tenth
    /// function brings a new type of value.
    fn write(&self, functions: usize) {
        let (mut source, mut calls) = (String::new(), String::new());
        for number in 0..functions {
            let row = format!("Row{}", number / 10);
            if number % 10 == 0 {
                source += "#[derive(Clone, serde::Serialize, serde::Deserialize)]\n";
                source += &format!("struct {row} {{ id: u64, name: String }}\n");
            }
            source += &format!(
                "{}\nasync fn read{number}(id: u64) -> Result<{row}, String> {{\n    \
                 Ok({row} {{ id, name: id.to_string() }})\n}}\n",
                self.attribute.replace("NUMBER", &number.to_string())
            );
            calls += &format!("    runtime.block_on(read{number}(1)).unwrap();\n");
        }
        source += "fn main() {\n    let runtime = tokio::runtime::Runtime::new().unwrap();\n";
        fs::write(self.directory.path().join("src/main.rs"), source + &calls + "}\n").unwrap();
    }

    fn round(&mut self) {
        let target = TempDir::new_in(&self.directory).unwrap();
        let arguments = ["build", "--offline", "--target-dir", target.path().to_str().unwrap()];
        for (index, functions) in [1, FUNCTIONS].into_iter().enumerate() {
            self.write(functions);
            let start = Instant::now();
            cargo(self.directory.path(), &arguments);
            self.times[index].push(start.elapsed());
        }
    }
}

pub fn measure() {
    let ours = format!("cache-runtime = {{ path = {:?} }}", workspace().join("cache-runtime"));
    let mut programs: Vec<_> = [
        (
            "ours",
            ours.as_str(),
            r#"#[cache_runtime::cacheable(name = "rows-NUMBER", ttl = "30m")]"#,
        ),
        (
            "cached",
            r#"cached = { version = "4.2", features = ["redis_tokio"] }"#,
            "#[cached::macros::concurrent_cached(\
             redis = true, ttl_secs = 1800, map_error = |error| error.to_string())]",
        ),
    ]
    .into_iter()
    .filter(|(name, ..)| OPTIONS.runs_contender(name))
    .filter(|_| LABELS.iter().any(|label| OPTIONS.runs_row(label)))
    .map(|(name, dependency, attribute)| Scratch::new(name, dependency, attribute))
    .collect();
    for _ in 0..OPTIONS.rounds.min(MOST_ROUNDS) {
        programs.iter_mut().for_each(Scratch::round);
    }

    let mut table = Table::new("build", "seconds");
    for (index, label) in LABELS.into_iter().enumerate() {
        let seconds =
            |each: &Scratch| (each.name, percentile(&each.times[index], 50).as_secs_f64());
        table.measure(label, || cells::costs(&programs.iter().map(seconds).collect::<Vec<_>>()));
    }
    table.publish();
}
