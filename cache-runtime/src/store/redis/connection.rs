//! A connection to one server or to a cluster, and the requests that it carries.

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, Cmd, ConnectionInfo, Pipeline, RedisResult, Value};

pub(super) enum Request {
    One(Cmd),
    /// Run in order. The answer is the last one's.
    Several(Pipeline),
}

#[derive(Clone)]
pub(super) enum Connection {
    Single(MultiplexedConnection),
    /// It follows redirects, and splits `MGET` and `DEL` by slot.
    #[cfg(feature = "cluster")]
    Cluster(redis::cluster_async::ClusterConnection),
}

impl Connection {
    /// The caller sets the deadline.
    pub(super) async fn open(node: &ConnectionInfo) -> RedisResult<Self> {
        Self::open_single(node).await.map(Self::Single)
    }

    pub(super) async fn open_single(node: &ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(None)
            .set_response_timeout(None)
            .set_pipeline_buffer_size(1024);
        let client = Client::open(node.clone())?;
        client.get_multiplexed_async_connection_with_config(&config).await
    }

    pub(super) async fn run(&mut self, command: &Cmd) -> RedisResult<Value> {
        let answer = match self {
            Self::Single(connection) => connection.send_packed_command(command).await,
            #[cfg(feature = "cluster")]
            Self::Cluster(connection) => {
                redis::aio::ConnectionLike::req_packed_command(connection, command).await
            }
        };
        answer?.extract_error()
    }

    pub(super) async fn send(&mut self, request: &Request) -> RedisResult<Value> {
        match (self, request) {
            (connection, Request::One(command)) => connection.run(command).await,
            (Self::Single(connection), Request::Several(pipeline)) => {
                let answers = connection.send_packed_commands(pipeline, 0, pipeline.len()).await?;
                answers.into_iter().try_fold(Value::Nil, |_, answer| answer.extract_error())
            }
            // They may be for different shards, so only waiting keeps them in order. A dead shard fails
            // the request, which is then retried whole, but does not hold up the live ones' commands.
            #[cfg(feature = "cluster")]
            (connection, Request::Several(pipeline)) => {
                let mut result = Ok(Value::Nil);
                for command in pipeline.cmd_iter() {
                    result = result.and(connection.run(command).await);
                }
                result
            }
        }
    }
}
