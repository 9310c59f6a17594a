//! How a put earns the right to store, and what it must still evict afterwards.

use super::removal::{self, Reach, Removal};
use crate::access::{Access, Hold, Tier};
use crate::policy::Lifetimes;
use crate::stats::Event;
use crate::store::{Change, Entry, Key, Purpose, Token};
use crate::value::{Answer, ValueType};

/// Tries at a lease, on a record that keeps changing, before a put evicts instead.
const MAX_CLAIMS: usize = 4;

pub(super) struct Put {
    pub(super) value_type: &'static ValueType,
    pub(super) lifetimes: Lifetimes,
    pub(super) may_store: bool,
    pub(super) tags: Vec<Key>,
    pub(super) hold: Option<Hold>,
    /// The write stamp before the body, for a put that cannot lease until after it.
    pub(super) write_stamp: Option<Token>,
    /// What the body gave.
    pub(super) answer: Option<Answer>,
}

impl Put {
    /// False if the answer was not stored.
    pub(super) async fn store(&mut self, access: &Access) -> bool {
        let entry = self.answer.take().and_then(|answer| access.entry(answer, &self.lifetimes));
        let Some(entry) = entry else { return false };
        if let Some(before) = self.write_stamp {
            self.hold = seize(access).await;
            let after =
                access.slot.call(|store, address| store.take_write_stamp(address.cache())).await;
            if !after.is_ok_and(|after| after == Some(before)) {
                access.slot.count(Event::RefusedStore);
                return false;
            }
        }
        store(access, self.hold.take(), entry).await
    }
}

/// Takes the lease from whoever has it. The old value stays readable until the put stores.
pub(crate) async fn seize(access: &Access) -> Option<Hold> {
    for _ in 0..MAX_CLAIMS {
        let view = access.look().await.ok()?;
        let keep = view.entry.map(|entry| entry.life);
        if let Some(hold) = access.lease(view.basis, keep, Purpose::Put).await.ok()? {
            return Some(hold);
        }
    }
    None
}

async fn store(access: &Access, hold: Option<Hold>, entry: Entry) -> bool {
    let Some(hold) = hold else {
        access.slot.count(Event::RefusedStore);
        return false;
    };
    let stored = access.store(hold, entry, Change::Put).await;
    if stored {
        access.slot.count(Event::Put);
    }
    stored
}

/// Drops the copies that a stored put has outdated here. Gives what is left to tell other processes.
pub(super) fn outdate_copies(access: &Access) -> Option<Removal> {
    let removal = Removal::of(&access.slot);
    if access.slot.tier == Tier::Shared {
        removal.apply_here();
        return None;
    }
    removal.cache.shared.is_some().then_some(Removal { reach: Reach::Others, ..removal })
}

/// Ends a `reload`: stores `entry` as a put would, or evicts.
pub(crate) async fn replace(access: &Access, hold: Option<Hold>, entry: Option<Entry>) {
    let stored = match entry {
        Some(entry) => store(access, hold, entry).await,
        None => false,
    };
    let removal = if stored { outdate_copies(access) } else { Some(Removal::of(&access.slot)) };
    removal::deliver(removal.as_slice()).await;
}
