//! Connects to a Redis Cluster.

use super::connection::Connection;
use super::endpoint::{Tls, mistake, tcp_settings};
use crate::error::BuildError;
use redis::cluster::ClusterClient;
use redis::{ConnectionInfo, RedisResult};
use std::time::Duration;

pub(super) struct Cluster {
    deadline: Duration,
    #[cfg(feature = "tls")]
    certificates: Option<redis::TlsCertificates>,
}

impl Cluster {
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub(super) fn new(
        seeds: &[ConnectionInfo],
        tls: &Tls,
        deadline: Duration,
    ) -> Result<Self, BuildError> {
        let cluster = Self {
            deadline,
            #[cfg(feature = "tls")]
            certificates: tls.is_stated().then(|| tls.certificates()),
        };
        if seeds.iter().any(|seed| seed.redis_settings().db() != 0) {
            return Err(mistake(
                "a cluster has only database 0: remove the number from the URL, and set a `prefix`",
            ));
        }
        cluster.client(seeds.to_vec()).map_err(|_| {
            mistake("a cluster's URLs must all be TCP, with one scheme, user and password")
        })?;
        Ok(cluster)
    }

    fn client(&self, nodes: Vec<ConnectionInfo>) -> RedisResult<ClusterClient> {
        let builder = ClusterClient::builder(nodes)
            .tcp_settings(tcp_settings())
            // Connecting may wait on a frozen node twice: as a seed, and as a member.
            .connection_timeout(self.deadline / 3)
            .response_timeout(self.deadline)
            // Enough to follow a slot that is moving. Outages are the breaker's concern.
            .retries(5)
            .min_retry_wait(1)
            .max_retry_wait(20);
        #[cfg(feature = "tls")]
        let builder =
            self.certificates.iter().cloned().fold(builder, |builder, own| builder.certs(own));
        builder.build()
    }

    pub(super) async fn open(&self, nodes: Vec<ConnectionInfo>) -> RedisResult<Connection> {
        self.client(nodes)?.get_async_connection().await.map(Connection::Cluster)
    }
}
