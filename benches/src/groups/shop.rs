//! HTTP through the example shop, on SQLite in memory, with its limiter and metrics on.

use crate::harness::block_on;
use crate::harness::callers::{Call, Contender, callers, race};
use crate::harness::cargo::{cargo, workspace};
use crate::harness::http::Connection;
use crate::inputs::scatter;
use crate::options::{OPTIONS, redis_url};
use crate::report::{Table, cells};
use cache_tests::process::Process;
use serde_json::{Value, json};
use std::process::Command;
use std::sync::Arc;
use tokio::sync::Mutex;

/// Ids below this are left to the shop's own samples.
const FIRST: u64 = 1000;
const PRODUCTS: u64 = 1000;
const CATEGORIES: u64 = 50;

/// Gives a path whose answer lists the product with this id.
type Route = fn(u64) -> String;

const ROUTES: [(&str, Route); 2] = [
    ("one product", |id| format!("/products/{id}")),
    ("a search that lists 20", |id| format!("/search?category=shelf-{}", id % CATEGORIES)),
];

fn build() -> String {
    eprintln!("Building the shop.");
    let arguments =
        ["build", "--release", "-p", "shop", "--message-format=json-render-diagnostics"];
    let program =
        |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.to_owned());
    cargo(workspace(), &arguments).lines().find_map(program).unwrap()
}

struct Shop {
    name: &'static str,
    address: String,
    _process: Process,
}

impl Shop {
    fn start(program: &str, name: &'static str, (setting, value): (&str, &str)) -> Self {
        let mut command = Command::new(program);
        // The user's own settings could name a database that matters.
        command.env_clear().env("SHOP_LISTEN", "127.0.0.1:0").env(setting, value);
        let mut process = Process::spawn(command.env("SHOP_REQUESTS_PER_SECOND", "1000000"));
        let address = process.receive().trim_start_matches("http://").to_owned();
        block_on(async {
            let mut connection = Connection::open(&address).await;
            for id in FIRST..FIRST + PRODUCTS {
                let category = format!("shelf-{}", id % CATEGORIES);
                let new = json!({ "id": id, "name": "Oolong", "category": category, "cents": 700 });
                connection.send("POST", "/products", &new.to_string()).await;
            }
        });
        Self { name, address, _process: process }
    }

    fn contender(&self, route: Route, callers: usize) -> Contender {
        let open = |_| Mutex::new(block_on(Connection::open(&self.address)));
        let connections: Arc<[_]> = (0..callers).map(open).collect();
        Contender::new(self.name, move |call: Call| {
            let (connections, id) = (connections.clone(), FIRST + scatter(call.serial) % PRODUCTS);
            async move {
                let body = connections[call.caller].lock().await.send("GET", &route(id), "").await;
                assert!(body.contains(&format!("\"id\":{id},")), "{id} is not in {body}");
            }
        })
    }
}

pub fn measure() {
    let (program, url) = (std::env::var("BENCH_SHOP").unwrap_or_else(|_| build()), redis_url());
    let shops: Vec<_> = [
        ("ours", ("SHOP_CACHE__ENABLED", "true")),
        ("ours on Redis", ("SHOP_CACHE__REDIS", url.as_str())),
        ("no cache", ("SHOP_CACHE__ENABLED", "false")),
    ]
    .into_iter()
    .filter(|(name, _)| OPTIONS.runs_contender(name))
    .map(|(name, setting)| Shop::start(&program, name, setting))
    .collect();

    let mut table = Table::new("shop", cells::RATE);
    for (label, route) in ROUTES {
        for count in [1, 64] {
            table.measure(&format!("{label}, {}", callers(count)), || {
                let all: Vec<_> = shops.iter().map(|shop| shop.contender(route, count)).collect();
                cells::compare(&race(&all, count), cells::rate)
            });
        }
    }
    table.publish();
}
