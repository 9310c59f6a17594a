//! Several processes read and write at random through each fault, and no read may be stale.
//!
//! `HISTORY_OPERATIONS` lengthens each run, and `HISTORY_SEED` changes its choices.

use cache_tests::deployment::{Cluster, Sentinels, make_lag};
use cache_tests::history::{self, KEYS, LOCAL_TTL, Operation, Report, now};
use cache_tests::process::Process;
use cache_tests::proxy::Proxy;
use cache_tests::server::Server;
use cache_tests::{PATIENCE, wait_until};
use std::ops::Range;
use std::time::Duration;

/// For faults that make calls wait. The others run with a deadline that cannot pass.
const SHORT: Duration = Duration::from_millis(250);
/// Operations of each process between two steps of a fault.
const STEP: usize = 300;

fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

struct Run {
    processes: Vec<Process>,
    unseen: Vec<Range<Duration>>,
    _origin: Server,
}

impl Run {
    fn start(cache: &str, deadline: Duration) -> Self {
        Self::start_each([cache; 3], deadline, "guarded")
    }

    fn start_each(caches: [&str; 3], deadline: Duration, guard: &str) -> Self {
        let origin = Server::start();
        let start = |(number, cache): (usize, &str)| {
            let seed = (setting("HISTORY_SEED", 1) * 3 + number).to_string();
            let arguments: [&str; _] =
                [cache, &origin.url(), &seed, &deadline.as_millis().to_string(), guard];
            Process::start(env!("CARGO_BIN_EXE_history"), &arguments)
        };
        let processes = caches.into_iter().enumerate().map(start).collect();
        let mut run = Self { processes, unseen: Vec::new(), _origin: origin };
        run.recover(0);
        wait_until("the filter answers", || {
            guard != "guarded" || run.processes[0].ask("filtered") != "0"
        });
        run.step();
        run
    }

    fn status(process: &mut Process) -> (usize, u64, bool) {
        serde_json::from_str(&process.ask("status")).unwrap()
    }

    /// Returns once every process has made more calls, which shows that none hangs.
    fn step(&mut self) {
        let goals: Vec<_> =
            self.processes.iter_mut().map(|each| Self::status(each).0 + STEP).collect();
        for (process, goal) in self.processes.iter_mut().zip(goals) {
            wait_until("calls go on", || Self::status(process).0 >= goal);
        }
    }

    fn tell(&mut self, command: &str) {
        self.processes.iter_mut().for_each(|process| process.send(command));
    }

    /// Stops the writers, whose later writes would hide a lost eviction.
    fn quiet(&mut self) {
        self.tell("quiet");
        self.step();
    }

    fn recover(&mut self, failovers: u64) {
        for process in &mut self.processes {
            wait_until(
                "a process recovers",
                || matches!(Self::status(process), (_, seen, true) if seen >= failovers),
            );
        }
    }

    /// Runs a `fault` in which Redis loses writes, and waits until every process has seen it.
    fn lose_writes(&mut self, fault: impl FnOnce(&mut Self)) {
        let start = now();
        fault(self);
        self.recover(1);
        self.unseen.push(start..now() + 2 * LOCAL_TTL);
    }

    fn report(mut self) -> Report {
        self.quiet();
        self.recover(0);
        let settled = self.unseen.last().map_or(Duration::ZERO, |span| span.end);
        wait_until("the excuses end", || now() > settled);
        self.step();
        self.tell("write");
        self.step();
        while self.processes.iter_mut().map(|each| Self::status(each).0).sum::<usize>()
            < setting("HISTORY_OPERATIONS", 0)
        {
            self.step();
        }
        let logs = self.processes.iter_mut().map(|process| process.ask("stop"));
        let mut operations: Vec<Operation> =
            logs.flat_map(|log| serde_json::from_str::<Vec<_>>(&log).unwrap()).collect();
        operations.sort_by_key(|operation| operation.time.end);
        history::check(&operations, &self.unseen)
    }

    fn check(self) -> Report {
        let report = self.report();
        let (count, first) = (report.violations.len(), report.violations.first());
        assert_eq!(first, None, "{count} violations");
        assert!(report.writes > 100 && report.reads > report.degraded_reads + STEP, "{report:?}");
        println!("{report:?}");
        report
    }

    /// For faults that calls must not even notice.
    fn check_strictly(self) {
        assert_eq!(self.check().degraded_reads, 0);
    }

    fn check_outage(self) {
        assert!(self.check().degraded_reads > 0, "the fault had no effect");
    }
}

/// Runs `commands` on a healthy server several times.
fn harass(server: &Server, commands: &[&[&str]]) -> Run {
    let mut run = Run::start(&server.url(), PATIENCE);
    for _ in 0..4 {
        for command in commands {
            server.run::<()>(command);
        }
        run.step();
    }
    run
}

macro_rules! histories {
    ($(fn $name:ident() $body:block)*) => {$(
        #[test]
        #[ignore = "needs redis-server"]
        fn $name() $body
    )*};
}

histories! {
    fn with_no_fault() {
        let server = Server::start();
        let mut run = Run::start(&server.url(), PATIENCE);
        (0..20).for_each(|_| run.step());
        run.check_strictly();
    }

    fn reads_without_a_lease_are_caught() {
        let server = Server::start();
        let mut run = Run::start_each([server.url().as_str(); 3], PATIENCE, "unguarded");
        (0..5).for_each(|_| run.step());
        assert!(!run.report().violations.is_empty());
    }

    fn killed_and_restarted_empty() {
        let mut server = Server::start();
        let mut run = Run::start(&server.url(), PATIENCE);
        server.kill();
        run.step();
        server.restart();
        run.check_outage();
    }

    fn restarted_with_old_data() {
        let mut server = Server::start();
        let mut run = Run::start(&server.url(), PATIENCE);
        run.quiet();
        server.run::<()>(&["SAVE"]);
        run.tell("write");
        run.step();
        run.quiet();
        run.lose_writes(|_| server.restart());
        run.check();
    }

    fn frozen() {
        let server = Server::start();
        let mut run = Run::start(&server.url(), SHORT);
        server.freeze();
        run.step();
        run.quiet();
        server.thaw();
        run.check_outage();
    }

    fn cut_off_from_one_process() {
        let server = Server::start();
        let proxy = Proxy::start(server.port);
        let mut run = Run::start_each([&proxy.url(), &server.url(), &server.url()], PATIENCE, "guarded");
        proxy.cut();
        run.step();
        run.quiet();
        proxy.mend();
        run.check_outage();
    }

    fn slow() {
        let server = Server::start();
        let proxy = Proxy::start(server.port);
        let mut run = Run::start(&proxy.url(), SHORT);
        for delay in [Duration::from_millis(1), 2 * SHORT] {
            proxy.delay(delay);
            run.step();
        }
        run.quiet();
        proxy.mend();
        run.check_outage();
    }

    fn half_open() {
        let server = Server::start();
        let proxy = Proxy::start(server.port);
        let mut run = Run::start(&proxy.url(), SHORT);
        proxy.silence(false);
        run.step();
        run.check_outage();
    }

    fn out_of_memory() {
        let server = Server::start();
        let mut run = Run::start(&server.url(), PATIENCE);
        server.run::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
        run.step();
        run.quiet();
        run.recover(0);
        server.run::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
        run.check_outage();
    }

    fn evicting_our_keys() {
        let server = Server::start_with(&["--maxmemory-policy", "allkeys-lru"]);
        let mut run = Run::start(&server.url(), PATIENCE);
        for _ in 0..4 {
            for limit in ["1", "0"] {
                server.run::<()>(&["CONFIG", "SET", "maxmemory", limit]);
            }
            run.step();
        }
        assert!(!server.says(&["INFO", "stats"], "evicted_keys:0\r"));
        run.check();
    }

    fn flushed() {
        let server = Server::start();
        harass(&server, &[&["FLUSHALL"], &["SCRIPT", "FLUSH"]]).check_strictly();
    }

    fn with_subscriptions_dropped() {
        let server = Server::start();
        harass(&server, &[&["CLIENT", "KILL", "TYPE", "pubsub"]]).check_strictly();
    }

    fn with_garbage_under_our_keys() {
        let server = Server::start();
        let spoil = "for _, key in ipairs(redis.call('KEYS', '*')) do
            redis.call('DEL', key)
            redis.call(math.random() < 0.5 and 'SET' or 'LPUSH', key, 'garbage')
        end";
        harass(&server, &[&["EVAL", spoil, "0"]]).check_strictly();
    }

    fn sentinel_failover() {
        let group = Sentinels::start();
        let mut run = Run::start(&group.spec(), PATIENCE);
        run.quiet();
        make_lag(&group.replica, &group.primary);
        run.tell("write");
        run.step();
        run.quiet();
        run.lose_writes(|_| group.fail_over());
        run.check();
    }

    fn cluster_failover() {
        let mut cluster = Cluster::start();
        cluster.add_replica();
        let mut run = Run::start(&cluster.spec(), 4 * SHORT);
        run.quiet();
        make_lag(&cluster.nodes[3], &cluster.nodes[0]);
        run.tell("write");
        run.step();
        run.quiet();
        run.lose_writes(|_| cluster.fail_over());
        run.check();
    }

    fn slot_migration() {
        let cluster = Cluster::start();
        let mut run = Run::start(&cluster.spec(), PATIENCE);
        for key in ["#stamp".into(), "#writes".into(), (KEYS - 1).to_string()] {
            cluster.migrate(&format!("plain::{key}"), || run.step());
        }
        run.check();
    }
}
