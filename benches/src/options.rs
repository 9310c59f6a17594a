//! What a run was asked for.
//!
//! | variable | meaning |
//! |---|---|
//! | `BENCH_ONLY=ours` | runs that contender alone, as for a profiler, and publishes nothing |
//! | `BENCH_ROUNDS=15` | timed rounds for each contender |
//! | `BENCH_SKIP=build,shop` | leaves those groups out |
//! | `BENCH_SHOP=path` | a shop that is already built, to measure instead of building one |
//! | `BENCH_DOCS=docs` | the folder whose `performance.md` and `speed.svg` are rewritten |

use std::env;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

/// Where `cached` looks for its server, and how each group is told of its own.
pub const URL_VARIABLE: &str = "CACHED_REDIS_CONNECTION_STRING";
pub const CHILD: &str = "child";

pub struct Options {
    pub group: Option<String>,
    /// Text that a row's label must contain, or a helper's argument.
    pub filter: String,
    pub rounds: usize,
    pub docs: Option<PathBuf>,
    only: Option<String>,
    skip: String,
}

pub static OPTIONS: LazyLock<Options> = LazyLock::new(|| {
    let mut words = env::args().skip(1).filter(|word| !word.starts_with("--") && word != CHILD);
    let only = env::var("BENCH_ONLY").ok();
    let rounds = env::var("BENCH_ROUNDS").map_or(Some(15), |rounds| rounds.parse().ok());
    Options {
        group: words.next(),
        filter: words.collect::<Vec<_>>().join(" "),
        rounds: rounds.filter(|rounds| *rounds > 0).expect("BENCH_ROUNDS must be 1 or more"),
        docs: env::var_os("BENCH_DOCS").filter(|_| only.is_none()).map(PathBuf::from),
        only,
        skip: env::var("BENCH_SKIP").unwrap_or_default(),
    }
});

impl Options {
    pub fn runs_group(&self, name: &str) -> bool {
        match &self.group {
            Some(group) => group == name,
            None => self.skip.split(',').all(|skipped| skipped != name),
        }
    }

    pub fn runs_row(&self, label: &str) -> bool {
        label.contains(&self.filter)
    }

    pub fn runs_contender(&self, name: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only == name)
    }
}

/// The Redis that was started for this group.
pub fn redis_url() -> String {
    env::var(URL_VARIABLE).unwrap()
}

/// This program again, to run one group or helper.
pub fn child(name: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([CHILD, name]);
    command
}
