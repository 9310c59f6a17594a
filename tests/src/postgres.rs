//! A real PostgreSQL on a free loopback port, stopped by pid when it is dropped.

use crate::server::free_port;
use crate::wait_until;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use tempfile::TempDir;

/// PostgreSQL will not run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    port: u16,
    process: Child,
    _directory: TempDir,
}

/// From `POSTGRES_BIN`, or from the path.
fn program(name: &str) -> Command {
    let mut command =
        Command::new(PathBuf::from(std::env::var("POSTGRES_BIN").unwrap_or_default()).join(name));
    if rustix::process::geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command.current_dir("/").stdin(Stdio::null()).stdout(Stdio::null());
    command
}

impl Postgres {
    pub fn start() -> Self {
        let directory = TempDir::new().unwrap();
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(directory.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let (data, log) = (directory.path().join("data"), directory.path().join("log"));
        let made = program("initdb")
            .args(["--no-sync", "--locale=C", "-E", "UTF8", "-A", "trust", "-U", "test"])
            .arg(&data)
            .status();
        assert!(
            made.expect(
                "cannot run initdb: install PostgreSQL, or name its bin folder in POSTGRES_BIN"
            )
            .success()
        );
        // Another test may take the port between our finding it and PostgreSQL binding it.
        for port in std::iter::repeat_with(free_port).take(10) {
            let mut process = program("postgres")
                .args(["-h", "127.0.0.1", "-p", &port.to_string(), "-k", "", "-F", "-D"])
                .arg(&data)
                .stderr(std::fs::File::create(&log).unwrap())
                .spawn()
                .unwrap();
            let is_ready =
                || std::fs::read_to_string(&log).unwrap().contains("ready to accept connections");
            wait_until("PostgreSQL starts or fails", || {
                is_ready() || process.try_wait().unwrap().is_some()
            });
            if is_ready() {
                return Self { port, process, _directory: directory };
            }
            process.wait().unwrap();
        }
        panic!("PostgreSQL would not start:\n{}", std::fs::read_to_string(&log).unwrap());
    }

    pub fn url(&self) -> String {
        format!("postgres://test@127.0.0.1:{}/postgres", self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        // This signal also ends its children, at once.
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&self.process),
            rustix::process::Signal::QUIT,
        );
        let _ = self.process.wait();
    }
}
