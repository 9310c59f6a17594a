//! The subscription: wakes waiters whose lease has ended, and passes on other processes' evictions.

use super::Inner;
use super::format::{self, Notice};
use super::server::store_error;
use crate::store::{Address, Ending, Listener, StoreError, Token};
use foldhash::HashMap;
use futures_util::StreamExt;
use parking_lot::Mutex;
use redis::aio::PubSub;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// A half-open socket stays silent, so the subscription is pinged.
const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(250);
/// How often Redis's time is sampled again, against drift.
const TIME_PERIOD: Duration = Duration::from_secs(60);

type Waiting = Vec<(Token, oneshot::Sender<Ending>)>;

/// Dropping a sender tells its watcher that the lease was lost.
#[derive(Default)]
pub(super) struct Watchers(Mutex<HashMap<Address, Waiting>>);

pub(super) struct Watch<'a> {
    watchers: &'a Watchers,
    address: &'a Address,
    pub(super) ending: oneshot::Receiver<Ending>,
}

impl Watchers {
    pub(super) fn add<'a>(&'a self, address: &'a Address, lease: Token) -> Watch<'a> {
        let (watcher, ending) = oneshot::channel();
        self.0.lock().entry(address.clone()).or_default().push((lease, watcher));
        Watch { watchers: self, address, ending }
    }

    fn wake(&self, notice: &Notice) {
        let mut watchers = self.0.lock();
        match notice {
            Notice::Ended { lease, ending, address } => {
                let waiting = watchers.get_mut(address).into_iter();
                for (_, watcher) in
                    waiting.flat_map(|waiting| waiting.extract_if(.., |(token, _)| token == lease))
                {
                    let _ = watcher.send(*ending);
                }
            }
            Notice::Evicted { eviction, .. } => match eviction.address() {
                Some(address) => drop(watchers.remove(&address)),
                None => watchers.retain(|address, _| address.cache != eviction.cache),
            },
        }
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.ending.close();
        let mut watchers = self.watchers.0.lock();
        if let Some(waiting) = watchers.get_mut(self.address) {
            waiting.retain(|(_, watcher)| !watcher.is_closed());
            if waiting.is_empty() {
                watchers.remove(self.address);
            }
        }
    }
}

/// Subscribes, and again after every gap. `started` gets the result of the first try.
pub(super) async fn listen(
    inner: Arc<Inner>,
    listener: Listener,
    started: oneshot::Sender<Result<(), StoreError>>,
) {
    let mut started = Some(started);
    let mut report = |result| started.take().map(|started| started.send(result));
    let server = &inner.lanes.server;
    loop {
        let subscribing =
            async { tokio::try_join!(server.subscribe(&inner.names.channel), server.connect()) };
        match timeout(server.deadline, subscribing).await {
            Ok(Ok((subscription, _))) => {
                listener.resumed();
                report(Ok(()));
                receive(&inner, &listener, subscription).await;
                listener.interrupted();
                inner.watchers.0.lock().clear();
            }
            Ok(Err(error)) => drop(report(Err(store_error(&error)))),
            Err(_) => drop(report(Err(StoreError::timed_out()))),
        }
        sleep(RETRY_PERIOD).await;
    }
}

/// Returns when the subscription can no longer be trusted.
async fn receive(inner: &Inner, listener: &Listener, subscription: PubSub) {
    let server = &inner.lanes.server;
    let (mut sink, mut messages) = subscription.split();
    let heartbeats = async {
        while let Ok(Ok(())) = timeout(server.deadline, sink.ping()).await {
            sleep(HEARTBEAT).await;
        }
    };
    let time_samples = async {
        loop {
            sleep(TIME_PERIOD).await;
            let _ = timeout(server.deadline, server.connect()).await;
        }
    };
    let notices = async {
        while let Some(message) = messages.next().await {
            let Some(notice) = format::parse_notice(message.get_payload_bytes()) else {
                // It may be an eviction in a later format.
                listener.resumed();
                continue;
            };
            if let Notice::Evicted { origin, eviction } = &notice
                && *origin != inner.origin
            {
                listener.evicted(eviction);
            }
            inner.watchers.wake(&notice);
        }
    };
    tokio::select! {
        () = heartbeats => {}
        () = notices => {}
        () = time_samples => {}
    }
}
