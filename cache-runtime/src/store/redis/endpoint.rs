//! Where the builder was told that Redis is, and the parsing of its URLs.

use crate::error::BuildError;
use redis::io::tcp::{TcpSettings, socket2::TcpKeepalive};
use redis::{ConnectionInfo, IntoConnectionInfo};
use std::time::Duration;

pub(crate) enum Endpoint {
    Standalone(String),
    #[cfg(feature = "cluster")]
    Cluster(Vec<String>),
    #[cfg(feature = "sentinel")]
    Sentinel {
        urls: Vec<String>,
        master: String,
    },
}

/// PEM files' contents.
#[derive(Default)]
pub(crate) struct Tls {
    #[cfg(feature = "tls")]
    pub(crate) roots: Option<Vec<u8>>,
    #[cfg(feature = "tls")]
    pub(crate) identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) fn mistake(text: &str) -> BuildError {
    BuildError::Setting(text.into())
}

pub(super) fn tcp_settings() -> TcpSettings {
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));
    TcpSettings::default().set_nodelay(true).set_keepalive(keepalive)
}

pub(super) fn parse(url: &str, tls: &Tls) -> Result<ConnectionInfo, BuildError> {
    let url = url.trim();
    let is_secure = redis::parse_redis_url(url)
        .is_some_and(|url| url.scheme().ends_with("ss") || url.scheme() == "valkeys");
    if is_secure && !cfg!(feature = "tls") {
        return Err(mistake("`rediss://` needs TLS: turn on the `tls` feature of cache-runtime"));
    }
    // The parser's own message may quote the URL.
    let node = url.into_connection_info().map_err(|_| {
        mistake("a Redis URL is malformed: write `redis://[user:password@]host[:port][/db]`, one to a string, with any `@`, `/`, `?`, `#` or `%` in the password percent-encoded")
    })?;
    let node = node.set_tcp_settings(tcp_settings());
    if is_secure { tls.secure(node) } else { Ok(node) }
}

#[cfg(not(feature = "tls"))]
impl Tls {
    fn secure(&self, node: ConnectionInfo) -> Result<ConnectionInfo, BuildError> {
        Ok(node)
    }

    pub(super) fn is_stated(&self) -> bool {
        false
    }
}

#[cfg(feature = "tls")]
impl Tls {
    pub(super) fn certificates(&self) -> redis::TlsCertificates {
        let identity = self.identity.clone();
        redis::TlsCertificates {
            client_tls: identity.map(|(client_cert, client_key)| redis::ClientTlsConfig {
                client_cert,
                client_key,
            }),
            root_cert: self.roots.clone(),
        }
    }

    fn secure(&self, node: ConnectionInfo) -> Result<ConnectionInfo, BuildError> {
        // rustls panics unless a provider is installed. One that the program chose earlier stays.
        #[allow(deprecated, reason = "`ring` builds in seconds, and a program can install another")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let is_pem =
            |roots: &[u8]| memchr::memmem::find(roots, b"-----BEGIN CERTIFICATE").is_some();
        let client = redis::Client::build_with_tls(node, self.certificates()).ok();
        let client = client.filter(|_| self.roots.as_deref().is_none_or(is_pem)).ok_or_else(|| {
            mistake("`tls_roots` and `tls_identity` take the contents of PEM files, not their paths")
        })?;
        Ok(client.get_connection_info().clone())
    }

    pub(super) fn is_stated(&self) -> bool {
        self.roots.is_some() || self.identity.is_some()
    }
}
