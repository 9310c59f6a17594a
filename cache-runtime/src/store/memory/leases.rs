//! The in-process records: how they are read, leased and changed.

use super::Memory;
use super::shard::Locked;
use super::table::{Stored, Wanted};
use crate::key::Key;
use crate::store::{
    Change, Claim, Content, Ending, Entry, Lease, Payload, Purpose, Record, Snapshot, Subject,
    Token,
};
use sdd::Guard;
use tokio::sync::oneshot;

/// Dropping it tells its watchers that the lease was lost.
pub(super) struct Held {
    pub(super) lease: Lease,
    stamp: Token,
    format: u64,
    watchers: Vec<oneshot::Sender<Ending>>,
}

fn revision(entry: Option<&Stored>, held: Option<&Held>) -> impl Iterator<Item = u8> + use<> {
    let entry = entry.map(|Stored { meta, .. }| [meta.life.fresh_until.0, meta.place.id.into()]);
    // A pause that has run out may be swept at any moment, which changes nothing.
    let lease = held.map(|held| held.lease).filter(|lease| lease.purpose != Purpose::Pause);
    let lease = lease.map(|lease| [lease.token.0, lease.until.0]);
    entry.into_iter().chain(lease).flatten().flat_map(u64::to_ne_bytes)
}

impl Memory {
    pub(super) fn snapshot(&self, key: &Key, tags: &[Key]) -> Snapshot {
        let epoch = &Guard::new();
        let locked = self.lock(key, epoch);
        let (found, held) = (locked.find(Wanted::Key(key)), locked.shard.leases.get(key));
        let revision = revision(found.map(|(_, entry)| entry), held).collect();
        let mut record = held.map(|&Held { stamp, format, lease, .. }| Record {
            stamp,
            format,
            entry: None,
            lease: Some(lease),
        });
        drop(locked);
        if let Some((table, Stored { meta, value })) = found {
            let (stamp, format) = (Token(meta.stamp.into()), meta.format);
            let held = record.filter(|held| (held.stamp, held.format) == (stamp, format));
            let payload = Payload(Content::Object(table.value_type(), value.answer()));
            let entry = Some(Entry { life: meta.life, payload });
            record = Some(Record { stamp, format, entry, lease: held.and_then(|held| held.lease) });
            meta.place.touch();
        }
        let tags = tags.iter().map(|tag| self.find_tag(tag)).collect();
        Snapshot { record, revision, stamp: Some(self.current_stamp()), tags }
    }

    /// [`Store::lease`](crate::store::Store::lease), for callers that cannot await.
    pub(crate) fn grant(&self, key: &Key, claim: &Claim) -> Option<Token> {
        let epoch = &Guard::new();
        let mut locked = self.lock(key, epoch);
        let entry = locked.find(Wanted::Key(key)).map(|(_, entry)| entry);
        let held = locked.shard.leases.get(key);
        let is_unchanged = revision(entry, held).eq(claim.revision.iter().copied());
        if claim.stamp != self.current_stamp() || !is_unchanged {
            return None;
        }
        if entry.is_some() && claim.keep.is_none() {
            locked.remove(Wanted::Key(key));
        }
        let Claim { stamp, format, purpose, until, .. } = *claim;
        let lease = Lease { token: locked.shard.mint(locked.spot.shard), purpose, until };
        locked
            .shard
            .leases
            .insert(key.clone(), Held { lease, stamp, format, watchers: Vec::new() });
        Some(lease.token)
    }

    /// [`Store::update`](crate::store::Store::update), for callers that cannot await.
    pub(crate) fn apply(&self, key: &Key, token: Token, change: Change) -> bool {
        let weight = match &change {
            Change::Fill(entry) | Change::Put(entry) => self.weigh(&entry.payload),
            _ => None,
        };
        let epoch = &Guard::new();
        let mut locked = self.lock(key, epoch);
        if let Change::Put(_) = change {
            self.note_write(&Subject::Key(key.clone()));
            locked.shard.fences.remove(key);
        }
        let held = locked.shard.leases.get_mut(key).filter(|held| held.lease.token == token);
        let Some(held) = held else { return false };
        if let Some(ending) = change.ending() {
            for watcher in held.watchers.drain(..) {
                let _ = watcher.send(ending);
            }
        }
        let format = held.format;
        match change {
            Change::Renew(until) => held.lease.until = until,
            Change::Pause(until) => {
                held.lease = Lease { token, purpose: Purpose::Pause, until };
                locked.expect_death(until);
            }
            Change::Fail | Change::Abandon => drop(locked.shard.leases.remove(key)),
            Change::Discard => locked.remove_record(key),
            Change::Fill(entry) | Change::Put(entry) => {
                locked.shard.leases.remove(key);
                locked.insert(key, format, entry, weight);
            }
        }
        true
    }

    /// Resolves when the load with `token` has ended.
    pub(super) fn ending(&self, key: &Key, token: Token) -> impl Future<Output = Ending> + use<> {
        let (watcher, ending) = oneshot::channel();
        if let Some(held) = self.shard_of(key).leases.get_mut(key)
            && (held.lease.token, held.lease.purpose) == (token, Purpose::Load)
        {
            held.watchers.retain(|watcher| !watcher.is_closed());
            held.watchers.push(watcher);
        }
        async { ending.await.unwrap_or(Ending::Lost) }
    }
}

impl Locked<'_> {
    pub(super) fn remove_record(&mut self, key: &Key) {
        self.shard.leases.remove(key);
        self.remove(Wanted::Key(key));
    }
}
