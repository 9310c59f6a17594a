//! What is known of the Redis that we use: where it is, which it is, and what time it is there.

use super::connection::Connection;
use super::error::misconfigured;
use super::failover::{Failovers, Info};
use super::format::Names;
use super::topology::Topology;
use crate::clock::{Clock, Timestamp};
use crate::store::Listener;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use redis::{ConnectionInfo, ErrorKind, RedisResult, ServerErrorKind, Value, from_redis_value};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

/// Less than this is the noise of measuring, and following it would make time jump about.
const LEAST_DRIFT_MILLIS: u64 = 20;

pub(super) struct Server {
    pub(super) topology: Topology,
    pub(super) names: Names,
    pub(super) deadline: Duration,
    pub(super) failovers: Failovers,
    pub(super) listener: OnceCell<Listener>,
    pub(super) usage: Mutex<[f64; 2]>,
    clock: Clock,
    /// Redis's time less ours, wrapping. Hosts' wall clocks are never compared.
    offset: AtomicU64,
    /// Where the monitor last found Redis. Until it has, Redis's time is unknown.
    located: Mutex<Option<ConnectionInfo>>,
    /// Moves on at each failover, which retires the connections opened before it.
    era: AtomicU64,
    /// Picks the probe's key, so that a cluster's next probe goes to another shard.
    failed_probes: AtomicU64,
}

impl Server {
    pub(super) fn new(topology: Topology, prefix: &str, deadline: Duration, clock: Clock) -> Self {
        Self {
            names: Names::new(prefix, topology.settings().redis_settings().db()),
            topology,
            deadline,
            failovers: Failovers::default(),
            listener: OnceCell::new(),
            usage: Mutex::default(),
            clock,
            offset: AtomicU64::new(0),
            located: Mutex::default(),
            era: AtomicU64::new(0),
            failed_probes: AtomicU64::new(0),
        }
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp(self.clock.now().0.wrapping_add(self.offset.load(Relaxed)))
    }

    pub(super) fn era(&self) -> u64 {
        self.era.load(SeqCst)
    }

    pub(super) fn settle_on(&self, located: &ConnectionInfo) {
        *self.located.lock() = Some(located.clone());
    }

    pub(super) fn primaries(&self) -> Vec<ConnectionInfo> {
        if self.topology.is_cluster() {
            self.topology.shards()
        } else {
            self.located.lock().iter().cloned().collect()
        }
    }

    /// The caller sets the deadline.
    pub(super) async fn connect(&self) -> RedisResult<Connection> {
        let located = self.located.lock().clone();
        let located = located.ok_or_else(|| io::Error::other("it has not answered yet"))?;
        let mut connection = self.topology.open(&located).await?;
        // A cluster is left to the monitor, so that one dead shard does not cut off the others.
        if !self.topology.is_cluster() {
            self.identify(&mut connection).await?;
        }
        Ok(connection)
    }

    /// Checks the user's permissions, and samples Redis's time.
    pub(super) async fn probe(&self, connection: &mut Connection) -> RedisResult<()> {
        let mut probe = redis::cmd("EVAL");
        probe
            .arg(include_str!("scripts/probe.lua"))
            .arg(1)
            .arg(self.names.probe(self.failed_probes.load(Relaxed)))
            .arg(&self.names.channel);
        let sent = self.clock.now();
        let answer = connection.run(&probe).await.map_err(|error| match error.kind() {
            ErrorKind::Server(ServerErrorKind::Moved) if !self.topology.is_cluster() => {
                not_standalone()
            }
            ErrorKind::Server(ServerErrorKind::ResponseError) => {
                misconfigured("the server cannot run our scripts: it must be Redis 7 or later, or Valkey. If it is a Sentinel, use `redis_sentinel`")
            }
            _ => { self.failed_probes.fetch_add(1, Relaxed); error }
        })?;
        if let Value::BulkString(permission) = &answer {
            return Err(misconfigured(format!(
                "the Redis user lacks a permission: grant `{}`, and the others that docs/redis.md lists",
                String::from_utf8_lossy(permission)
            )));
        }
        let (seconds, micros): (u64, u64) = from_redis_value(answer)?;
        let (theirs, received) = (seconds * 1000 + micros / 1000, self.clock.now());
        let ours = sent.0.midpoint(received.0);
        let drift = theirs.abs_diff(ours.wrapping_add(self.offset.load(Relaxed)));
        if matches!(self.clock, Clock::System) && drift > LEAST_DRIFT_MILLIS + (received.0 - sent.0)
        {
            self.offset.store(theirs.wrapping_sub(ours), Relaxed);
        }
        Ok(())
    }

    /// Checks that we are talking to primaries, and acts if they are not the ones that we knew.
    pub(super) async fn identify(&self, connection: &mut Connection) -> RedisResult<()> {
        let answer = connection
            .run(redis::cmd("INFO").arg(&["server", "replication", "memory", "clients"]))
            .await?;
        let (addresses, reports): (Vec<String>, Vec<String>) = match answer {
            Value::Map(_) => from_redis_value::<Vec<(String, String)>>(answer)?.into_iter().unzip(),
            single => (Vec::new(), vec![from_redis_value(single)?]),
        };
        let primaries: Vec<_> = reports.into_iter().map(Info).collect();
        for info in &primaries {
            let mode = info.field("redis_mode").or(info.field("server_mode"));
            if mode == Some("cluster") && !self.topology.is_cluster() {
                return Err(not_standalone());
            }
            if info.field("role") == Some("slave") {
                return Err(io::Error::other(
                    "the server is a replica, and the cache needs the primary",
                )
                .into());
            }
        }
        self.topology.learn(&addresses);
        let most = |share: fn(&Info) -> Option<f64>| {
            primaries.iter().filter_map(share).fold(0.0, f64::max)
        };
        *self.usage.lock() = [most(Info::memory), most(Info::connections)];
        if let Some(doubt) = self.failovers.compare(&primaries) {
            self.era.fetch_add(1, SeqCst);
            if let Some(listener) = self.listener.get() {
                listener.failed_over(&self.failovers.caches_in(doubt));
            }
        }
        Ok(())
    }
}

fn not_standalone() -> redis::RedisError {
    misconfigured(
        "the server is a node of a cluster: use `redis_cluster`, from the `cluster` feature",
    )
}
