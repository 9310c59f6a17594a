//! Which server to talk to: the one named, the nodes of a cluster, or Sentinel's current primary.

use super::connection::Connection;
use super::endpoint::{Endpoint, Tls, mistake, parse};
use crate::error::BuildError;
use parking_lot::Mutex;
use redis::{ConnectionAddr, ConnectionInfo, RedisResult};

pub(super) struct Topology {
    kind: Kind,
    seeds: Vec<ConnectionInfo>,
    /// Where the monitor starts: the seeds and a cluster's primaries, with the last to answer first.
    entry_points: Mutex<Vec<ConnectionInfo>>,
    shards: Mutex<Vec<ConnectionInfo>>,
}

enum Kind {
    Standalone,
    #[cfg(feature = "cluster")]
    Cluster(super::cluster::Cluster),
    #[cfg(feature = "sentinel")]
    Sentinel(super::sentinel::Sentinel),
}

/// `node`'s settings at another address.
pub(super) fn moved(node: &ConnectionInfo, to: &str, at: u16) -> ConnectionInfo {
    let mut address = node.addr().clone();
    if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } =
        &mut address
    {
        (*host, *port) = (to.trim_matches(['[', ']']).into(), at);
    }
    node.clone().set_addr(address)
}

impl Topology {
    #[cfg_attr(not(feature = "cluster"), expect(unused_variables))]
    pub(super) fn new(
        endpoint: Endpoint,
        tls: &Tls,
        deadline: std::time::Duration,
    ) -> Result<Self, BuildError> {
        let parse_all = |urls: &[String]| match urls {
            [] => Err(mistake("the list of Redis URLs is empty: give at least one")),
            urls => urls.iter().map(|url| parse(url, tls)).collect::<Result<Vec<_>, _>>(),
        };
        let (kind, seeds) = match endpoint {
            Endpoint::Standalone(url) => (Kind::Standalone, parse_all(&[url])?),
            #[cfg(feature = "cluster")]
            Endpoint::Cluster(urls) => {
                let seeds = parse_all(&urls)?;
                (Kind::Cluster(super::cluster::Cluster::new(&seeds, tls, deadline)?), seeds)
            }
            #[cfg(feature = "sentinel")]
            Endpoint::Sentinel { urls, master } => {
                let mut seeds = parse_all(&urls)?;
                (Kind::Sentinel(super::sentinel::Sentinel::new(&mut seeds, &master, tls)?), seeds)
            }
        };
        let topology =
            Self { kind, entry_points: Mutex::new(seeds.clone()), shards: Mutex::default(), seeds };
        if tls.is_stated() && !matches!(topology.settings().addr(), ConnectionAddr::TcpTls { .. }) {
            return Err(mistake(
                "certificates are given, and the URL would connect in plain text: start it with `rediss://`",
            ));
        }
        Ok(topology)
    }

    /// How a server that holds data is reached, its address aside.
    pub(super) fn settings(&self) -> &ConnectionInfo {
        match &self.kind {
            #[cfg(feature = "sentinel")]
            Kind::Sentinel(sentinel) => &sentinel.primary,
            _ => &self.seeds[0],
        }
    }

    pub(super) fn is_cluster(&self) -> bool {
        match self.kind {
            #[cfg(feature = "cluster")]
            Kind::Cluster(_) => true,
            _ => false,
        }
    }

    pub(super) fn entry_points(&self) -> Vec<ConnectionInfo> {
        self.entry_points.lock().clone()
    }

    /// A cluster's primaries.
    pub(super) fn shards(&self) -> Vec<ConnectionInfo> {
        self.shards.lock().clone()
    }

    pub(super) fn prefer(&self, answered: &ConnectionInfo) {
        self.entry_points.lock().sort_by_key(|node| node.addr() != answered.addr());
    }

    /// Takes a cluster's primaries, as `host:port`, so that we outlive the seeds.
    pub(super) fn learn(&self, primaries: &[String]) {
        let primaries = primaries.iter().filter_map(|address| {
            let (host, port) = address.rsplit_once(':')?;
            Some(moved(self.settings(), host, port.parse().ok()?))
        });
        let mut nodes: Vec<_> = primaries.collect();
        if !nodes.is_empty() {
            self.shards.lock().clone_from(&nodes);
            let is_new =
                |seed: &&ConnectionInfo| nodes.iter().all(|node| node.addr() != seed.addr());
            let seeds: Vec<_> = self.seeds.iter().filter(is_new).cloned().collect();
            nodes.extend(seeds);
            *self.entry_points.lock() = nodes;
        }
    }

    /// The server to use, by `entry_point`'s account. `asking` keeps a Sentinel's connection.
    #[cfg_attr(not(feature = "sentinel"), expect(unused_variables))]
    pub(super) async fn locate(
        &self,
        entry_point: &ConnectionInfo,
        asking: &mut Option<Connection>,
    ) -> RedisResult<ConnectionInfo> {
        match &self.kind {
            #[cfg(feature = "sentinel")]
            Kind::Sentinel(sentinel) => sentinel.ask(entry_point, asking).await,
            _ => Ok(entry_point.clone()),
        }
    }

    pub(super) async fn open(&self, located: &ConnectionInfo) -> RedisResult<Connection> {
        match &self.kind {
            #[cfg(feature = "cluster")]
            Kind::Cluster(cluster) => cluster.open(self.entry_points()).await,
            _ => Connection::open(located).await,
        }
    }
}
