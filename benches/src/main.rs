//! `cargo bench --bench hits -- [group [row filter]]`. See [`options`] for the switches.

mod groups;
mod harness;
mod inputs;
mod local;
mod options;
mod report;

use cache_tests::server::Server;
use groups::{GROUPS, HELPERS};
use options::{CHILD, OPTIONS, URL_VARIABLE};
use std::process::ExitCode;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match arguments.as_slice() {
        // `cargo bench` passes `--bench`, so this is `cargo test --all-targets`.
        [] => ExitCode::SUCCESS,
        [first, name, ..] if first == CHILD => {
            let (_, run) = GROUPS.iter().chain(HELPERS).find(|(known, _)| known == name).unwrap();
            run();
            ExitCode::SUCCESS
        }
        _ => run_groups(),
    }
}

fn run_groups() -> ExitCode {
    let names: Vec<_> = GROUPS.iter().map(|(name, _)| *name).collect();
    if let Some(unknown) = OPTIONS.group.as_deref().filter(|group| !names.contains(group)) {
        eprintln!("There is no group `{unknown}`. Choose from: {}.", names.join(", "));
        return ExitCode::FAILURE;
    }
    let mut failed = Vec::new();
    // A process installs one manager, so each group gets a process, and a Redis.
    for name in names.into_iter().filter(|name| OPTIONS.runs_group(name)) {
        let (server, start) = (Server::start(), std::time::Instant::now());
        let mut child = options::child(name);
        if !child.arg(&OPTIONS.filter).env(URL_VARIABLE, server.url()).status().unwrap().success() {
            failed.push(name);
        }
        eprintln!("`{name}` took {:.0?}", start.elapsed());
    }
    report::summarise();
    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("These groups failed: {}.", failed.join(", "));
    ExitCode::FAILURE
}
