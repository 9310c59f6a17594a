//! A real Redis on a free loopback port, stopped by pid when it is dropped.

use crate::PATIENCE;
use redis::{Connection, FromRedisValue};
use rustix::process::{Pid, Signal, kill_process};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tempfile::TempDir;

/// Arguments that stand for the server's port, and for another free one.
pub const PORT: &str = "<port>";
pub const SPARE_PORT: &str = "<spare port>";

pub struct Server {
    pub port: u16,
    arguments: Vec<String>,
    directory: TempDir,
    process: Option<Child>,
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// The server's program: `REDIS_SERVER`, or `redis-server` on the path.
pub fn program() -> String {
    std::env::var("REDIS_SERVER").unwrap_or_else(|_| "redis-server".into())
}

impl Server {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    pub fn start_with(arguments: &[&str]) -> Self {
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let mut server =
            Self { port: 0, arguments, directory: TempDir::new().unwrap(), process: None };
        // Another test may take the port between our finding it and Redis binding it.
        for _ in 0..10 {
            server.port = free_port();
            if server.launch() {
                return server;
            }
        }
        panic!("Redis would not start:\n{}", server.log());
    }

    fn log(&self) -> String {
        std::fs::read_to_string(self.directory.path().join("log")).unwrap_or_default()
    }

    fn launch(&mut self) -> bool {
        let log = std::fs::File::create(self.directory.path().join("log")).unwrap();
        // A Sentinel needs a file that it can write to, and takes none of a server's settings.
        std::fs::write(self.directory.path().join("redis.conf"), "").unwrap();
        let is_sentinel = self.arguments.iter().any(|argument| argument == "--sentinel");
        let port = self.port.to_string();
        let mut process = Command::new(program())
            .args(["./redis.conf", "--bind", "127.0.0.1", "--port", &port])
            .args(if is_sentinel {
                &[][..]
            } else {
                &["--save", "", "--repl-diskless-sync-delay", "0"]
            })
            .args(self.arguments.iter().map(|argument| match argument.as_str() {
                PORT => port.clone(),
                SPARE_PORT => free_port().to_string(),
                _ => argument.clone(),
            }))
            .current_dir(self.directory.path())
            .stdin(Stdio::null())
            .stdout(log)
            .spawn()
            .expect("cannot run Redis: install it, or name its program in REDIS_SERVER");
        let start = Instant::now();
        while !["Ready to accept connections", "Sentinel ID is"]
            .iter()
            .any(|sign| self.log().contains(sign))
        {
            if start.elapsed() > PATIENCE {
                let _ = process.kill();
            }
            if process.try_wait().unwrap().is_some() {
                return false;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        self.process = Some(process);
        true
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn connect(&self) -> Connection {
        redis::Client::open(self.url()).unwrap().get_connection().unwrap()
    }

    /// Runs one command, as `redis-cli` would.
    pub fn run<T: FromRedisValue>(&self, command: &[&str]) -> T {
        redis::cmd(command[0]).arg(&command[1..]).query(&mut self.connect()).unwrap()
    }

    pub fn says(&self, command: &[&str], text: &str) -> bool {
        self.run::<String>(command).contains(text)
    }

    /// How many times `command` has run, from scripts too.
    pub fn calls_of(&self, command: &str) -> u64 {
        let stats: String = self.run(&["INFO", "commandstats"]);
        let calls = stats.split(&format!("cmdstat_{command}:calls=")).nth(1);
        calls.map_or(0, |rest| rest.split(',').next().unwrap().parse().unwrap())
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Starts again on the same port, with whatever was last saved.
    pub fn restart(&mut self) {
        self.kill();
        let start = Instant::now();
        while !self.launch() {
            assert!(start.elapsed() < PATIENCE, "Redis would not restart:\n{}", self.log());
        }
    }

    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.process.as_ref().unwrap()), signal).unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}
