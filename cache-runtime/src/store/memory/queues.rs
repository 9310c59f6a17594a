//! Chooses what one shard drops at capacity, by the S3-FIFO policy (Yang et al., SOSP 2023).
//!
//! New entries wait in a small queue, and only those read again move to the main one, so a scan
//! or a flood of absent ids displaces little else. Hits touch no queue.

use super::table::{Meta, Place};
use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

/// The small queue gets one in this many. With a tenth, Zipf traces lose a third of a point of hits.
const SMALL_SHARES: u64 = 16;

/// Stays queued after its entry is removed, until it reaches the front or the queues are compacted.
#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) hash: u32,
    pub(super) id: u32,
}

#[derive(Default)]
pub(super) struct Queues {
    small: VecDeque<Node>,
    main: VecDeque<Node>,
    ghosts: Ghosts,
    /// This shard's part of the cache's capacity.
    pub(super) quota: u64,
    weight: u64,
    small_weight: u64,
    len: usize,
    last_id: u32,
}

impl Queues {
    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// The weight that is over the quota.
    pub(super) fn excess(&self) -> u64 {
        self.weight.saturating_sub(self.quota)
    }

    pub(super) fn shed_spare_quota(&mut self) -> u64 {
        let spare = self.quota.saturating_sub(self.weight);
        self.quota -= spare;
        spare
    }

    /// Accounts for a new entry. One that replaces another keeps that one's standing.
    pub(super) fn admit(&mut self, hash: u32, weight: u32, replaced: Option<&Place>) -> Place {
        let (id, uses, in_main) = match replaced {
            Some(replaced) => {
                self.forget(replaced);
                (replaced.id, replaced.uses.load(Relaxed), replaced.in_main.load(Relaxed))
            }
            None => {
                self.last_id = self.last_id.wrapping_add(1);
                let returning = self.ghosts.contains(hash);
                let queue = if returning { &mut self.main } else { &mut self.small };
                queue.push_back(Node { hash, id: self.last_id });
                (self.last_id, 0, returning)
            }
        };
        self.len += 1;
        self.weight += u64::from(weight);
        if !in_main {
            self.small_weight += u64::from(weight);
        }
        Place { id, weight, uses: uses.into(), in_main: in_main.into() }
    }

    /// Accounts for an entry that has been removed.
    pub(super) fn forget(&mut self, place: &Place) {
        self.len -= 1;
        self.weight -= u64::from(place.weight);
        if !place.in_main.load(Relaxed) {
            self.small_weight -= u64::from(place.weight);
        }
    }

    /// Drops the nodes of removed entries, once they outnumber the rest.
    pub(super) fn compact(&mut self, is_live: impl Fn(&Node) -> bool) {
        if self.small.len() + self.main.len() > 2 * self.len + 64 {
            self.small.retain(&is_live);
            self.main.retain(&is_live);
        }
    }

    /// The next entry to drop, unless all fit.
    pub(super) fn victim<'g>(
        &mut self,
        find: impl Fn(Node) -> Option<&'g Meta>,
        is_dead: impl Fn(&Meta) -> bool,
    ) -> Option<Node> {
        // Readers could otherwise keep every entry in use for as long as we look.
        let mut reprieves = 4 * self.len;
        while self.excess() > 0 {
            let from_small = self.small_weight > (self.quota / SMALL_SHARES).max(1).min(self.quota);
            let node = if from_small { &mut self.small } else { &mut self.main }.pop_front()?;
            let Some(meta @ Meta { place, .. }) = find(node) else { continue };
            let uses = place.uses.load(Relaxed);
            if uses == 0 || reprieves == 0 || is_dead(meta) {
                if from_small {
                    self.ghosts.add(node.hash, self.len);
                }
                return Some(node);
            }
            reprieves -= 1;
            place.uses.store(uses - 1, Relaxed);
            if from_small {
                place.in_main.store(true, Relaxed);
                self.small_weight -= u64::from(place.weight);
            }
            self.main.push_back(node);
        }
        None
    }
}

/// Hashes of the keys lately dropped from the small queue. One that returns skips that queue.
/// Each hash belongs to one short list, which forgets its oldest.
#[derive(Default)]
struct Ghosts(Box<[[u32; WAYS]]>);

const WAYS: usize = 16;

impl Ghosts {
    fn place(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.0.len() as u64) >> 32) as usize
    }

    fn contains(&self, hash: u32) -> bool {
        let list = self.0.get(self.place(hash));
        list.is_some_and(|list| list.iter().fold(false, |found, own| found | (*own == hash)))
    }

    fn add(&mut self, hash: u32, entries: usize) {
        // A quarter over, since the lists fill unevenly.
        if entries > WAYS * self.0.len() {
            self.0 = vec![[0; WAYS]; (entries + entries / 4).div_ceil(WAYS)].into();
        }
        let list = &mut self.0[self.place(hash)];
        list.copy_within(..WAYS - 1, 1);
        list[0] = hash;
    }
}
