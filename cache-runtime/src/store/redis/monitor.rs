//! The one task for each manager that finds Redis, keeps the subscription, and notices gaps.

use super::Inner;
use super::connection::Connection;
use super::error::{is_outage, misconfigured, store_error, within};
use super::format::{self, Notice};
use crate::store::{Listener, StoreError};
use futures_util::StreamExt;
use redis::aio::{PubSub, PubSubSink, PubSubStream};
use redis::{Client, ConnectionInfo, RedisResult};
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

/// A half-open socket stays silent, and a deposed primary goes on answering.
const HEARTBEAT: Duration = Duration::from_millis(500);
const RETRY_PERIOD: Duration = Duration::from_millis(250);
/// Heartbeats between samples of Redis's time.
const BEATS_PER_PROBE: u32 = 120;

/// One unbroken spell of contact.
struct Session<'a> {
    inner: &'a Inner,
    entry_point: ConnectionInfo,
    located: ConnectionInfo,
    asking: Option<Connection>,
}

/// Makes contact, and again after every gap. `started` gets the result of the first try.
pub(super) async fn run(
    inner: Arc<Inner>,
    listener: Listener,
    started: oneshot::Sender<Result<(), StoreError>>,
) {
    let mut started = Some(started);
    let mut report = |result| started.take().map(|started| started.send(result));
    loop {
        let next_try = Instant::now() + RETRY_PERIOD;
        match Session::open(&inner).await {
            Ok((mut session, subscription, connection)) => {
                listener.resumed();
                report(Ok(()));
                let (sink, messages) = subscription.split();
                tokio::select! {
                    _ = session.beat(sink, connection, &listener) => {}
                    () = receive(&inner, &listener, messages) => {}
                }
                listener.interrupted();
                inner.watchers.lose_all();
            }
            Err(error) => drop(report(Err(store_error(&error)))),
        }
        sleep_until(next_try).await;
    }
}

impl<'a> Session<'a> {
    async fn open(inner: &'a Inner) -> RedisResult<(Self, PubSub, Connection)> {
        let server = &inner.lanes.server;
        let (session, subscription) = Self::subscribe_anywhere(inner).await?;
        let opened = session.step(server.topology.open(&session.located)).await;
        let mut connection = match opened {
            Err(error)
                if server.topology.is_cluster()
                    && error.to_string().contains("cluster support disabled") =>
            {
                return Err(misconfigured("the server is not part of a cluster: use `redis`"));
            }
            opened => opened?,
        };
        session.step(server.probe(&mut connection)).await?;
        server.settle_on(&session.located);
        session.step(server.identify(&mut connection)).await?;
        Ok((session, subscription, connection))
    }

    /// If no entry point serves, a refusal says more than an outage does.
    async fn subscribe_anywhere(inner: &'a Inner) -> RedisResult<(Self, PubSub)> {
        let topology = &inner.lanes.server.topology;
        let mut errors = Vec::new();
        for entry_point in topology.entry_points() {
            let mut session =
                Self { inner, located: entry_point.clone(), entry_point, asking: None };
            match session.subscribe().await {
                Ok(subscription) => {
                    topology.prefer(&session.entry_point);
                    return Ok((session, subscription));
                }
                Err(error) => errors.push(error),
            }
        }
        Err(errors.into_iter().min_by_key(is_outage).expect("there is an entry point"))
    }

    async fn subscribe(&mut self) -> RedisResult<PubSub> {
        self.located = self.locate().await?;
        let client = Client::open(self.located.clone())?;
        let mut subscription = self.step(client.get_async_pubsub()).await?;
        self.step(subscription.subscribe(&self.inner.lanes.server.names.channel)).await?;
        Ok(subscription)
    }

    async fn locate(&mut self) -> RedisResult<ConnectionInfo> {
        let server = &self.inner.lanes.server;
        let locating = server.topology.locate(&self.entry_point, &mut self.asking);
        within(Instant::now() + server.deadline, locating).await
    }

    async fn step<T>(&self, work: impl Future<Output = RedisResult<T>>) -> RedisResult<T> {
        within(Instant::now() + self.inner.lanes.server.deadline, work).await
    }

    /// Returns when the subscription can no longer be trusted.
    async fn beat(
        &mut self,
        mut sink: PubSubSink,
        mut connection: Connection,
        listener: &Listener,
    ) -> RedisResult<()> {
        let server = &self.inner.lanes.server;
        let era = server.era();
        loop {
            for _ in 0..BEATS_PER_PROBE {
                listener.reachable();
                sleep(HEARTBEAT).await;
                self.step(sink.ping::<()>()).await?;
                if self.step(server.identify(&mut connection)).await.is_err() {
                    connection = self.step(server.topology.open(&self.located)).await?;
                    self.step(server.identify(&mut connection)).await?;
                }
                if server.era() != era || self.locate().await?.addr() != self.located.addr() {
                    return Ok(());
                }
            }
            self.step(server.probe(&mut connection)).await?;
        }
    }
}

async fn receive(inner: &Inner, listener: &Listener, mut messages: PubSubStream) {
    while let Some(message) = messages.next().await {
        for line in message.get_payload_bytes().split(|byte| *byte == b'\n') {
            let Some(notice) = format::parse_notice(line) else {
                // It may be an eviction in a later format.
                listener.resumed();
                break;
            };
            if let Notice::Evicted { origin, eviction } = &notice
                && *origin != inner.origin
            {
                listener.evicted(eviction);
            }
            inner.watchers.wake(&notice);
        }
    }
}
