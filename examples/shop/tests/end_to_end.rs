//! Real shop processes, driven over HTTP.

use cache_tests::postgres::Postgres;
use cache_tests::process::Process;
use cache_tests::server::Server;
use cache_tests::wait_until;
use serde_json::{Value, json};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;
use ureq::http::Request;

struct Shop {
    url: String,
    agent: ureq::Agent,
}

fn start(settings: &[(&str, &str)]) -> (Process, Shop) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_shop"));
    let mut process =
        Process::spawn(command.env("SHOP_LISTEN", "127.0.0.1:0").envs(settings.iter().copied()));
    let agent =
        ureq::Agent::config_builder().http_status_as_error(false).proxy(None).build().into();
    let url = process.receive();
    (process, Shop { url, agent })
}

impl Shop {
    fn call(&self, method: &str, path: &str, body: &Value) -> (u16, String) {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let response = match body {
            Value::Null => self.agent.run(request.body(()).unwrap()),
            body => self.agent.run(
                request.header("content-type", "application/json").body(body.to_string()).unwrap(),
            ),
        };
        let mut response = response.unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    fn get(&self, path: &str) -> (u16, String) {
        self.call("GET", path, &Value::Null)
    }

    fn json(&self, path: &str) -> Value {
        serde_json::from_str(&self.get(path).1).unwrap_or_default()
    }

    fn ids(&self, path: &str) -> Vec<i64> {
        self.json(path)
            .as_array()
            .unwrap()
            .iter()
            .map(|product| product["id"].as_i64().unwrap())
            .collect()
    }

    fn save(&self, method: &str, id: i64, category: &str, cents: i64) -> u16 {
        self.call(
            method,
            "/products",
            &json!({ "id": id, "name": "Oolong", "category": category, "cents": cents }),
        )
        .0
    }

    fn wait_for_filter(&self) {
        let mut id = 1000;
        wait_until("the filter answers", || {
            id += 1;
            self.get(&format!("/products/{id}"));
            !self.get("/metrics").1.contains("cache_filtered_total{cache=\"products\"} 0\n")
        });
    }
}

/// Each change through `writer` shows at once through `reader`.
fn assert_changes_show(writer: &Shop, reader: &Shop) {
    reader.wait_for_filter();
    assert_eq!(
        (reader.get("/products/4").0, reader.ids("/search?category=tea")),
        (404, vec![1, 2])
    );
    assert_eq!([writer.save("POST", 4, "tea", 700), writer.save("POST", 4, "tea", 1)], [200, 409]);
    assert_eq!(reader.ids("/search?category=tea&text=OO"), [4]);
    for cents in 1..=20 {
        writer.save("PUT", 4, "coffee", cents);
        assert_eq!(reader.json("/products/4")["cents"], cents);
    }
    assert_eq!(
        [reader.ids("/search?category=tea"), reader.ids("/search?category=coffee")],
        [[1, 2], [3, 4]]
    );
    assert_eq!(reader.ids("/products?ids=4,9,1,-1"), [4, 1]);
    assert_eq!(
        [writer.call("DELETE", "/products/4", &Value::Null).0, writer.save("PUT", 4, "tea", 1)],
        [200, 404]
    );
    assert_eq!((reader.get("/products/4").0, reader.ids("/best-sellers")), (404, vec![2, 3, 1]));
}

#[test]
fn on_sqlite_with_no_server() {
    let (process, shop) = start(&[("SHOP_REQUESTS_PER_SECOND", "100000")]);
    assert_changes_show(&shop, &shop);
    assert_eq!(shop.get("/health").0, 200);
    assert!(process.terminate());

    let (_process, limited) = start(&[("SHOP_REQUESTS_PER_SECOND", "1")]);
    wait_until("a request is refused", || limited.get("/products/1").0 == 429);
}

#[test]
#[ignore = "needs redis-server and PostgreSQL"]
fn two_processes_on_redis_and_postgres() {
    let (mut redis, postgres) = (Server::start(), Postgres::start());
    let settings = [("SHOP_DATABASE", postgres.url()), ("SHOP_CACHE__REDIS", redis.url())];
    let settings = settings.iter().map(|(name, value)| (*name, value.as_str()));
    let settings: Vec<_> = settings
        .chain([("SHOP_REQUESTS_PER_SECOND", "100000"), ("SHOP_CACHE__DEADLINE", "30s")])
        .collect();
    let [(first, one), (_second, other)] = [(); 2].map(|()| start(&settings));
    assert_changes_show(&one, &other);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let pool = runtime.block_on(sqlx::PgPool::connect(&postgres.url())).unwrap();
    for (sql, path) in [
        ("UPDATE products SET cents = 1 WHERE id = 1", "/products/1"),
        ("INSERT INTO products VALUES (5, 'Rooibos', 'tea', 1)", "/products/5"),
    ] {
        assert_ne!(other.json(path)["cents"], 1);
        runtime.block_on(sqlx::raw_sql(sql).execute(&pool)).unwrap();
        let start = Instant::now();
        wait_until("plain SQL shows", || other.json(path)["cents"] == 1);
        println!("plain SQL showed after {:.1?}", start.elapsed());
    }
    assert_metrics_are_those_of_the_dashboard_and_the_alerts(&other.get("/metrics").1);

    let (requests, failures, is_over) =
        (AtomicUsize::new(0), AtomicUsize::new(0), AtomicBool::new(false));
    std::thread::scope(|scope| {
        for shop in [&one, &other, &one, &other] {
            scope.spawn(|| {
                while !is_over.load(SeqCst) {
                    let reads = [
                        "/products/2",
                        "/products?ids=1,2,3",
                        "/search?category=tea",
                        "/best-sellers",
                    ];
                    let statuses = reads
                        .map(|path| shop.get(path).0)
                        .into_iter()
                        .chain([shop.save("PUT", 2, "tea", 2)]);
                    failures.fetch_add(statuses.filter(|status| *status != 200).count(), SeqCst);
                    requests.fetch_add(5, SeqCst);
                }
            });
        }
        let more = || {
            let goal = requests.load(SeqCst) + 500;
            wait_until("requests go on", || requests.load(SeqCst) > goal);
        };
        more();
        redis.kill();
        more();
        is_over.store(true, SeqCst);
    });
    assert_eq!(failures.into_inner(), 0);
    assert!(one.get("/health").1.contains("the breaker is open"));
    redis.restart();
    assert!(first.terminate());
}

fn assert_metrics_are_those_of_the_dashboard_and_the_alerts(scrape: &str) {
    let dashboard = include_str!("../../../docs/monitoring/dashboard.json");
    assert!(
        serde_json::from_str::<Value>(dashboard).unwrap()["panels"].as_array().unwrap().len() > 5
    );
    let files = [dashboard, include_str!("../../../docs/monitoring/alerts.yml")];
    let words = files
        .into_iter()
        .flat_map(|file| file.split(|letter: char| !letter.is_ascii_lowercase() && letter != '_'));
    let names: Vec<_> = words.filter(|word| word.starts_with("cache_")).collect();
    assert!(names.len() > 20);
    for name in names {
        assert!(
            scrape.lines().any(|line| line.split(['{', ' ']).next() == Some(name)),
            "{name} is not exported"
        );
    }
}

#[test]
#[ignore = "needs promtool"]
fn the_alert_rules_pass_their_tests() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/monitoring");
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts-test.yml"]] {
        assert!(
            Command::new("promtool")
                .args(arguments)
                .current_dir(folder)
                .status()
                .unwrap()
                .success()
        );
    }
}
