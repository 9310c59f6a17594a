//! Asks a Sentinel where the primary is.

use super::connection::Connection;
use super::endpoint::{Tls, mistake, parse};
use super::error::misconfigured;
use super::topology::moved;
use crate::error::BuildError;
use redis::{ConnectionAddr, ConnectionInfo, ErrorKind, RedisResult, ServerErrorKind};

pub(super) struct Sentinel {
    name: String,
    /// How to reach the primary, its address aside.
    pub(super) primary: ConnectionInfo,
}

impl Sentinel {
    pub(super) fn new(
        sentinels: &mut [ConnectionInfo],
        master: &str,
        tls: &Tls,
    ) -> Result<Self, BuildError> {
        let is_url = master.contains("://");
        let primary = if is_url { parse(master, tls)? } else { sentinels[0].clone() };
        let name = match primary.addr() {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } if is_url => {
                host.clone()
            }
            _ => master.trim().to_owned(),
        };
        if name.is_empty() || name.contains(['@', '/']) {
            return Err(mistake(
                "`master` is the name that Sentinel monitors, as in \"mymaster\", or a URL whose host is that name",
            ));
        }
        for sentinel in sentinels {
            // A Sentinel has no databases.
            *sentinel =
                sentinel.clone().set_redis_settings(sentinel.redis_settings().clone().set_db(0));
        }
        Ok(Self { name, primary })
    }

    pub(super) async fn ask(
        &self,
        sentinel: &ConnectionInfo,
        kept: &mut Option<Connection>,
    ) -> RedisResult<ConnectionInfo> {
        let connection = match kept {
            Some(connection) => connection,
            None => kept.insert(Connection::open(sentinel).await?),
        };
        let mut question = redis::cmd("SENTINEL");
        question.arg("GET-MASTER-ADDR-BY-NAME").arg(&self.name);
        let answer = connection.run(&question).await.map_err(|error| match error.kind() {
            ErrorKind::Server(ServerErrorKind::ResponseError) => {
                misconfigured("the server is no Sentinel: give `redis_sentinel` the Sentinels' URLs, or use `redis`")
            }
            _ => error,
        })?;
        let address: Option<(String, u16)> = redis::from_redis_value(answer)?;
        let (host, port) = address.ok_or_else(|| {
            misconfigured(format!(
                "Sentinel monitors no primary named {:?}: see `SENTINEL MASTERS`",
                self.name
            ))
        })?;
        Ok(moved(&self.primary, &host, port))
    }
}
