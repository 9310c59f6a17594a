//! Sorts Redis's errors into outages and refusals, and words them without keys or credentials.

use crate::store::StoreError;
use redis::{ErrorKind, RedisError, RedisResult, ServerErrorKind};
use std::io;
use tokio::time::{Instant, timeout_at};

pub(super) async fn within<T>(
    deadline: Instant,
    work: impl Future<Output = RedisResult<T>>,
) -> RedisResult<T> {
    timeout_at(deadline, work)
        .await
        .unwrap_or_else(|_| Err(io::Error::from(io::ErrorKind::TimedOut).into()))
}

/// An error in our own words, for a server that is not what the settings say.
pub(super) fn misconfigured(advice: impl Into<String>) -> RedisError {
    (ErrorKind::InvalidClientConfig, "", advice.into()).into()
}

fn is_tls_refusal(error: &RedisError) -> bool {
    let is_about = |topic| error.to_string().contains(topic);
    error.kind() == ErrorKind::Io && ["certificate", "fatal alert"].into_iter().any(is_about)
}

/// Whether this server cannot serve us now, as opposed to refusing us or one command.
pub(super) fn is_outage(error: &RedisError) -> bool {
    use ServerErrorKind::{Ask, BusyLoading, ClusterDown, MasterDown, Moved, ReadOnly, TryAgain};
    match error.kind() {
        ErrorKind::Server(kind) => {
            matches!(
                kind,
                BusyLoading | ReadOnly | MasterDown | ClusterDown | Moved | Ask | TryAgain
            )
        }
        ErrorKind::AuthenticationFailed
        | ErrorKind::InvalidClientConfig
        | ErrorKind::UnexpectedReturnType => false,
        ErrorKind::Extension => error.code() == Some("BUSY"),
        _ => !is_tls_refusal(error),
    }
}

/// Redis's own messages quote keys, so only their codes are kept.
pub(super) fn store_error(error: &RedisError) -> StoreError {
    let reason = match (error.kind(), error.code()) {
        (ErrorKind::AuthenticationFailed, _) | (_, Some("NOAUTH" | "WRONGPASS")) => {
            "Redis did not accept the credentials: check the user and password in the URL".into()
        }
        (_, Some("NOPERM")) => "the Redis user lacks a permission (NOPERM): grant the commands, keys and channel that docs/redis.md lists".into(),
        (_, Some(code)) => format!("Redis answered {code}"),
        (ErrorKind::InvalidClientConfig, _) => error.detail().unwrap_or(error.category()).into(),
        _ if is_tls_refusal(error) => {
            format!("TLS failed ({error}): check the URL's host, `tls_roots` and `tls_identity`")
        }
        (ErrorKind::Io, _) => format!("Redis is unreachable: {error}"),
        _ => format!("Redis failed: {}", error.category()),
    };
    if is_outage(error) { StoreError::unreachable(reason) } else { StoreError::refused(reason) }
}
