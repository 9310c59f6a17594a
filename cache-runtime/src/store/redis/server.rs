//! How to reach Redis, and what time it is there.

use crate::clock::{Clock, Timestamp};
use crate::error::BuildError;
use crate::store::StoreError;
use redis::aio::{MultiplexedConnection, PubSub};
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{
    AsyncConnectionConfig, Client, ErrorKind, IntoConnectionInfo, RedisError, RedisResult,
    ServerErrorKind,
};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

pub(super) struct Server {
    client: Client,
    pub(super) deadline: Duration,
    clock: Clock,
    /// Redis's time less ours, wrapping. Hosts' wall clocks are never compared.
    offset: AtomicU64,
}

impl Server {
    pub(super) fn new(url: &str, deadline: Duration, clock: Clock) -> Result<Self, BuildError> {
        let tcp = TcpSettings::default()
            .set_nodelay(true)
            .set_keepalive(TcpKeepalive::new().with_time(Duration::from_secs(60)));
        let client = url
            .trim()
            .into_connection_info()
            .and_then(|info| Client::open(info.set_tcp_settings(tcp)));
        // The parser's own message may quote the URL.
        let client = client.map_err(|_| {
            BuildError::Setting(
                "the Redis URL is malformed: write `redis://[user:password@]host[:port][/db]`, with any `@`, `/`, `?`, `#` or `%` in the password percent-encoded".into(),
            )
        })?;
        Ok(Self { client, deadline, clock, offset: AtomicU64::new(0) })
    }

    pub(super) fn database(&self) -> i64 {
        self.client.get_connection_info().redis_settings().db()
    }

    pub(super) fn now(&self) -> Timestamp {
        Timestamp(self.clock.now().0.wrapping_add(self.offset.load(Relaxed)))
    }

    /// The caller sets the deadline.
    pub(super) async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1024);
        let mut connection =
            self.client.get_multiplexed_async_connection_with_config(&config).await?;
        self.sample_time(&mut connection).await?;
        Ok(connection)
    }

    pub(super) async fn sample_time(
        &self,
        connection: &mut MultiplexedConnection,
    ) -> RedisResult<()> {
        let sent = self.clock.now();
        let (seconds, micros): (u64, u64) = redis::cmd("TIME").query_async(connection).await?;
        if let Clock::System = self.clock {
            let ours = sent.0.midpoint(self.clock.now().0);
            self.offset.store((seconds * 1000 + micros / 1000).wrapping_sub(ours), Relaxed);
        }
        Ok(())
    }

    pub(super) async fn subscribe(&self, channel: &str) -> RedisResult<PubSub> {
        let mut subscription = self.client.get_async_pubsub().await?;
        subscription.subscribe(channel).await?;
        Ok(subscription)
    }
}

/// Whether this server cannot serve us now, as opposed to refusing one command.
pub(super) fn is_outage(error: &RedisError) -> bool {
    match error.kind() {
        ErrorKind::Server(
            ServerErrorKind::BusyLoading | ServerErrorKind::ReadOnly | ServerErrorKind::MasterDown,
        ) => true,
        ErrorKind::AuthenticationFailed
        | ErrorKind::Server(_)
        | ErrorKind::UnexpectedReturnType => false,
        ErrorKind::Extension => error.code() == Some("BUSY"),
        _ => true,
    }
}

/// Redis's own messages quote keys, so only their codes are kept.
pub(super) fn store_error(error: &RedisError) -> StoreError {
    let reason = match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
            "Redis did not accept the credentials: check the user and password in the URL".into()
        }
        (_, Some("NOPERM")) => "the Redis user lacks a permission (NOPERM): grant the commands, keys and channel that the docs list".into(),
        (_, Some(code)) => format!("Redis answered {code}"),
        (ErrorKind::Io, _) => format!("Redis is unreachable: {error}"),
        _ => format!("Redis failed: {}", error.category()),
    };
    if is_outage(error) { StoreError::unreachable(reason) } else { StoreError::refused(reason) }
}
