//! Real processes on one Redis.

use cache_tests::PATIENCE;
use cache_tests::process::Process;
use cache_tests::server::Server;
use std::time::{Duration, Instant};

fn worker(server: &Server, lock_wait: Duration) -> Process {
    Process::start(
        env!("CARGO_BIN_EXE_worker"),
        &[&server.url(), &lock_wait.as_millis().to_string()],
    )
}

/// The process id behind each load so far, once there are at least `count`.
fn loads(server: &Server, count: usize) -> Vec<u32> {
    let start = Instant::now();
    loop {
        let loads: Vec<u32> = server.run(&["LRANGE", "loads", "0", "-1"]);
        if loads.len() >= count {
            return loads;
        }
        assert!(start.elapsed() < PATIENCE, "no load began");
    }
}

#[test]
#[ignore = "needs redis-server"]
fn five_hundred_callers_in_four_processes_load_once() {
    let server = Server::start();
    server.run::<()>(&["SET", "row:1", "tea"]);
    let mut workers = [(); 4].map(|()| worker(&server, PATIENCE));
    for worker in &mut workers {
        worker.send("read-held 1 125");
    }
    assert!(workers.iter_mut().all(|worker| worker.receive() == "looked"));
    server.run::<()>(&["RPUSH", "go", "now"]);
    assert!(workers.iter_mut().all(|worker| worker.receive() == "tea"));
    assert_eq!(loads(&server, 1).len(), 1);
}

#[test]
#[ignore = "needs redis-server"]
fn with_the_loaders_process_killed_each_other_process_loads_once_at_most() {
    let server = Server::start();
    server.run::<()>(&["SET", "row:1", "tea"]);
    let [mut loader, mut others @ ..] = [(); 4].map(|()| worker(&server, Duration::from_secs(3)));
    loader.ask("read-held 1 1");
    loads(&server, 1);
    assert!(others.iter_mut().all(|worker| worker.ask("read 1 125") == "looked"));
    drop(loader);
    assert!(others.iter_mut().all(|worker| worker.receive() == "tea"));
    let loads = loads(&server, 2);
    assert_eq!(
        loads.iter().collect::<std::collections::HashSet<_>>().len(),
        loads.len(),
        "{loads:?}"
    );
}

#[test]
#[ignore = "needs redis-server"]
fn a_load_overtaken_by_another_process_is_never_served_in_200_runs_of_each_writer() {
    let server = Server::start();
    let [mut reader, mut writer] = [(); 2].map(|()| worker(&server, PATIENCE));
    for (id, command) in ["evict", "put", "clear"].into_iter().cycle().take(600).enumerate() {
        server.run::<()>(&["SET", &format!("row:{id}"), "old"]);
        server.run::<()>(&["DEL", "loads"]);
        reader.send(&format!("read-held {id} 1"));
        loads(&server, 1);
        writer.ask(&format!("{command} {id} new"));
        server.run::<()>(&["RPUSH", "go", "now"]);
        assert_eq!([reader.receive(), reader.receive()], ["looked", "old"]);
        for process in [&mut reader, &mut writer] {
            process.ask(&format!("read {id} 1"));
            assert_eq!(process.receive(), "new", "after {command}");
        }
    }
}

#[test]
#[ignore = "needs redis-server"]
fn four_hundred_calls_from_two_processes_get_exactly_a_hundred_permits() {
    let server = Server::start();
    let mut workers = [(); 2].map(|()| worker(&server, PATIENCE));
    for worker in &mut workers {
        worker.send("limited 200 calls");
    }
    cache_tests::wait_until("both are ready", || {
        server.says(&["INFO", "clients"], "blocked_clients:2")
    });
    server.run::<()>(&["RPUSH", "go", "now", "now"]);
    assert_eq!(
        workers.iter_mut().map(|worker| worker.receive().parse::<u32>().unwrap()).sum::<u32>(),
        100
    );
}
