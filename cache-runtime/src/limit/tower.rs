//! A [`RateLimiter`] as a `tower` layer, keyed by the client's address.

use super::RateLimiter;
use futures_util::future::BoxFuture;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request, Response, StatusCode};
use ipnet::{IpNet, Ipv6Net};
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Once};
use std::task::{Context, Poll};
use tower_layer::Layer;
use tower_service::Service;

type FindPeer = dyn Fn(&http::Extensions) -> Option<IpAddr> + Send + Sync;

/// Answers `429 Too Many Requests`, with `Retry-After`, to a client that is over its limit.
///
/// An IPv6 client is counted by its /64 network, since it can pick any address there.
///
/// ```
/// # use cache_runtime::{CacheManager, tower::RateLimitLayer};
/// # use std::{net::SocketAddr, time::Duration};
/// # fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let limiter = CacheManager::current().rate_limiter("api", 100, Duration::from_secs(1));
/// // With axum, the extension is `ConnectInfo<SocketAddr>`.
/// let layer = RateLimitLayer::new(limiter, |peer: &SocketAddr| peer.ip()).trust_proxies(["10.0.0.0/8"])?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct RateLimitLayer {
    limiter: RateLimiter,
    find_peer: Arc<FindPeer>,
    proxies: Arc<[IpNet]>,
}

/// A text that [`RateLimitLayer::trust_proxies`] could not read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InvalidProxy(String);

impl fmt::Display for InvalidProxy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not a proxy's address: write one such as \"10.0.0.7\", or a network such as \"10.0.0.0/8\"",
            self.0
        )
    }
}

impl std::error::Error for InvalidProxy {}

impl RateLimitLayer {
    /// `peer` reads the peer's address from the request extension that your server adds. A request
    /// without that extension is answered with 500.
    pub fn new<P: Send + Sync + 'static>(
        limiter: RateLimiter,
        peer: impl Fn(&P) -> IpAddr + Send + Sync + 'static,
    ) -> Self {
        let find_peer = Arc::new(move |extensions: &http::Extensions| extensions.get().map(&peer));
        Self { limiter, find_peer, proxies: Arc::default() }
    }

    /// Believes `X-Forwarded-For` from these addresses or networks, and from no others.
    ///
    /// # Errors
    /// Fails on a text that is neither.
    pub fn trust_proxies(
        mut self,
        proxies: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Self, InvalidProxy> {
        let parse = |text: &str| {
            let network = text
                .parse()
                .or_else(|_| text.parse::<IpAddr>().map(|own| own.to_canonical().into()));
            network.map_err(|_| InvalidProxy(text.into()))
        };
        self.proxies = proxies
            .into_iter()
            .map(|text| parse(text.as_ref().trim()))
            .collect::<Result<_, _>>()?;
        Ok(self)
    }

    /// Each proxy appends the address that it saw, so the list is believed from its end, for as
    /// long as that address is a trusted proxy's.
    fn client(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops =
            lines.flat_map(|line| line.as_bytes().rsplit(|byte| *byte == b',')).map(|hop| {
                let hop = str::from_utf8(hop).ok()?.trim();
                hop.parse().or_else(|_| hop.parse::<SocketAddr>().map(|socket| socket.ip())).ok()
            });
        let mut client = peer.to_canonical();
        while self.proxies.iter().any(|proxy| proxy.contains(&client))
            && let Some(Some(hop)) = hops.next()
        {
            client = IpAddr::to_canonical(&hop);
        }
        match client {
            IpAddr::V6(address) => Ipv6Net::new_assert(address, 64).network().into(),
            IpAddr::V4(_) => client,
        }
    }
}

impl fmt::Debug for RateLimitLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RateLimitLayer")
            .field("limiter", &self.limiter)
            .field("proxies", &self.proxies)
            .finish_non_exhaustive()
    }
}

impl<S> Layer<S> for RateLimitLayer {
    type Service = RateLimitService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        RateLimitService { inner, layer: self.clone() }
    }
}

/// What [`RateLimitLayer`] wraps a service in.
#[derive(Clone, Debug)]
pub struct RateLimitService<S> {
    inner: S,
    layer: RateLimitLayer,
}

fn empty<B: Default>(status: StatusCode) -> Response<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

impl<S, In, Out> Service<Request<In>> for RateLimitService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Future: Send> + Clone + Send + 'static,
    In: Send + 'static,
    Out: Default,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        // The one that was polled is the one that is ready.
        let fresh = self.inner.clone();
        let (mut ready, limiter) =
            (std::mem::replace(&mut self.inner, fresh), self.layer.limiter.clone());
        let client = (self.layer.find_peer)(request.extensions())
            .map(|peer| self.layer.client(peer, request.headers()));
        Box::pin(async move {
            let Some(client) = client else {
                static LOGGED: Once = Once::new();
                LOGGED.call_once(|| tracing::error!("the rate-limit layer found no peer address in a request: with axum, serve `into_make_service_with_connect_info::<SocketAddr>()`"));
                return Ok(empty(StatusCode::INTERNAL_SERVER_ERROR));
            };
            let Err(limited) = limiter.acquire(client).await else {
                return ready.call(request).await;
            };
            let mut response = empty(StatusCode::TOO_MANY_REQUESTS);
            let seconds = limited.retry_after.as_millis().div_ceil(1000) as u64;
            response.headers_mut().insert(RETRY_AFTER, seconds.into());
            Ok(response)
        })
    }
}
