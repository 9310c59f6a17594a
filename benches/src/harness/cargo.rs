//! Runs the cargo that built this program.

use std::path::Path;
use std::process::{Command, Stdio};

pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Gives what it printed, and fails if it does.
pub fn cargo(directory: &Path, arguments: &[&str]) -> String {
    let mut command = Command::new(env!("CARGO"));
    // A wrapper such as sccache would make a clean build a warm one.
    command.current_dir(directory).args(arguments).arg("--quiet").env("RUSTC_WRAPPER", "");
    // Otherwise rustup obeys the toolchain file that `cached` ships.
    command.envs(option_env!("RUSTUP_TOOLCHAIN").map(|name| ("RUSTUP_TOOLCHAIN", name)));
    let output = command.stderr(Stdio::inherit()).output().unwrap();
    assert!(output.status.success(), "cargo {arguments:?} failed");
    String::from_utf8(output.stdout).unwrap()
}
