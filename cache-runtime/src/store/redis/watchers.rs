//! The waiters in this process that expect a notice when a lease ends.

use super::format::Notice;
use crate::store::{Address, Ending, Subject, Token};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::oneshot;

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

    pub(super) fn lose_all(&self) {
        self.0.lock().clear();
    }

    pub(super) fn wake(&self, notice: &Notice) {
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
                None if eviction.subject == Subject::All => {
                    watchers.retain(|address, _| address.cache != eviction.cache)
                }
                None => {}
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
