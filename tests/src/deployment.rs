//! Real clusters and Sentinel groups.

use crate::server::{SPARE_PORT, Server};
use crate::wait_until;
use cache_runtime::CacheManagerBuilder;

/// Points `builder` at what [`Cluster::spec`] or [`Sentinels::spec`] gave, or at a plain URL.
pub fn connect(builder: CacheManagerBuilder, spec: &str) -> CacheManagerBuilder {
    match spec.split_once('=') {
        Some(("cluster", urls)) => builder.redis_cluster(urls.split(',')),
        Some((_, urls)) => builder.redis_sentinel(urls.split(','), "main"),
        None => builder.redis(spec),
    }
}

fn spec(kind: &str, servers: &[Server]) -> String {
    format!("{kind}={}", servers.iter().map(Server::url).collect::<Vec<_>>().join(","))
}

fn wait_for_sync(replica: &Server) {
    wait_until("a replica syncs", || {
        replica.says(&["INFO", "replication"], "master_link_status:up")
    });
}

/// Stops `replica` from hearing its primary's writes, though it still counts as one.
pub fn make_lag(replica: &Server, primary: &Server) {
    replica.run::<()>(&["CONFIG", "SET", "masterauth", "wrong", "masteruser", "nobody"]);
    primary.run::<()>(&["CLIENT", "KILL", "TYPE", "replica"]);
}

/// Three primaries, which split the slots evenly.
pub struct Cluster {
    pub nodes: Vec<Server>,
}

fn node() -> Server {
    Server::start_with(&["--cluster-enabled", "yes", "--cluster-port", SPARE_PORT])
}

fn id(node: &Server) -> String {
    node.run(&["CLUSTER", "MYID"])
}

impl Cluster {
    pub fn start() -> Self {
        let mut cluster = Self { nodes: Vec::new() };
        for (epoch, first, last) in
            [("1", "0", "5460"), ("2", "5461", "10922"), ("3", "10923", "16383")]
        {
            let node = node();
            node.run::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", epoch]);
            node.run::<()>(&["CLUSTER", "ADDSLOTSRANGE", first, last]);
            cluster.join(node);
        }
        cluster.settle();
        cluster
    }

    fn join(&mut self, node: Server) {
        let [_, bus]: [String; 2] = node.run(&["CONFIG", "GET", "cluster-port"]);
        for known in &self.nodes {
            known.run::<()>(&["CLUSTER", "MEET", "127.0.0.1", &node.port.to_string(), &bus]);
        }
        self.nodes.push(node);
    }

    fn settle(&self) {
        wait_until("the cluster forms", || {
            self.nodes.iter().all(|node| {
                let known: String = node.run(&["CLUSTER", "NODES"]);
                node.says(&["CLUSTER", "INFO"], "cluster_state:ok")
                    && self.nodes.iter().all(|other| known.contains(&id(other)))
            })
        });
    }

    /// Adds a replica of the first primary, as the last node.
    pub fn add_replica(&mut self) {
        self.join(node());
        self.settle();
        let replica = self.nodes.last().unwrap();
        replica.run::<()>(&["CLUSTER", "REPLICATE", &id(&self.nodes[0])]);
        wait_for_sync(replica);
    }

    /// Kills the first primary, and promotes its replica.
    pub fn fail_over(&mut self) {
        self.nodes[0].kill();
        self.nodes.last().unwrap().run::<()>(&["CLUSTER", "FAILOVER", "TAKEOVER"]);
    }

    pub fn spec(&self) -> String {
        spec("cluster", &self.nodes[..1])
    }

    fn slot_of(&self, key: &str) -> usize {
        self.nodes[0].run(&["CLUSTER", "KEYSLOT", key])
    }

    /// Which primary has `key`, if no slot has moved.
    pub fn shard_of(&self, key: &str) -> usize {
        [5460, 10922].into_iter().filter(|last| self.slot_of(key) > *last).count()
    }

    /// Moves the slot of `key` to the next primary, and calls `midway` before and after its keys go.
    pub fn migrate(&self, key: &str, mut midway: impl FnMut()) {
        let (slot, owner) = (self.slot_of(key), self.shard_of(key));
        let (from, to, slot) = (&self.nodes[owner], &self.nodes[(owner + 1) % 3], slot.to_string());
        to.run::<()>(&["CLUSTER", "SETSLOT", &slot, "IMPORTING", &id(from)]);
        from.run::<()>(&["CLUSTER", "SETSLOT", &slot, "MIGRATING", &id(to)]);
        midway();
        for key in from.run::<Vec<String>>(&["CLUSTER", "GETKEYSINSLOT", &slot, "1000"]) {
            from.run::<()>(&["MIGRATE", "127.0.0.1", &to.port.to_string(), &key, "0", "30000"]);
        }
        midway();
        for node in [to, from, &self.nodes[(owner + 2) % 3]] {
            node.run::<()>(&["CLUSTER", "SETSLOT", &slot, "NODE", &id(to)]);
        }
    }
}

/// A primary called `main`, its replica, and two Sentinels, of which the first is dead.
pub struct Sentinels {
    pub primary: Server,
    pub replica: Server,
    sentinels: [Server; 2],
}

impl Sentinels {
    pub fn start() -> Self {
        let primary = Server::start();
        let port = primary.port.to_string();
        let replica = Server::start_with(&["--replicaof", "127.0.0.1", &port]);
        wait_for_sync(&replica);
        let mut sentinels = [(); 2].map(|()| Server::start_with(&["--sentinel"]));
        sentinels[0].kill();
        sentinels[1].run::<()>(&["SENTINEL", "MONITOR", "main", "127.0.0.1", &port, "1"]);
        wait_until("Sentinel finds the replica", || {
            let replicas: Vec<Vec<String>> = sentinels[1].run(&["SENTINEL", "REPLICAS", "main"]);
            replicas.concat().windows(2).any(|pair| pair == ["master-link-status", "ok"])
        });
        Self { primary, replica, sentinels }
    }

    pub fn spec(&self) -> String {
        spec("sentinel", &self.sentinels)
    }

    pub fn url(&self) -> String {
        self.sentinels[1].url()
    }

    /// The old primary lives on, and takes writes for some seconds more.
    pub fn fail_over(&self) {
        self.sentinels[1].run::<()>(&["SENTINEL", "FAILOVER", "main"]);
    }
}
