//! Chooses what to drop at capacity, by the S3-FIFO policy (Yang et al., SOSP 2023).
//!
//! New entries wait in a small queue, and only those read again move to the main one, so a scan
//! or a flood of absent ids displaces little else. Hits touch no queue.

use super::table::{Meta, Place, Tables};
use crate::key::Key;
use foldhash::HashSet;
use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;

/// Stays queued after its entry is removed, until it reaches the front or the queues are compacted.
struct Node {
    key: Key,
    id: u32,
}

#[derive(Default)]
pub(super) struct Queues {
    small: VecDeque<Node>,
    main: VecDeque<Node>,
    ghosts: Ghosts,
    max_weight: u64,
    weight: u64,
    small_weight: u64,
    len: usize,
    last_id: u32,
}

impl Queues {
    pub(super) fn new(max_weight: u64) -> Self {
        Self { max_weight, ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Accounts for a new entry. One that replaces another keeps that one's standing.
    pub(super) fn admit(&mut self, key: &Key, weight: u32, replaced: Option<Place>) -> Place {
        let place = match replaced {
            Some(replaced) => {
                self.forget(&replaced);
                Place { weight, ..replaced }
            }
            None => {
                self.last_id = self.last_id.wrapping_add(1);
                let returning = self.ghosts.contains(key);
                let queue = if returning { &mut self.main } else { &mut self.small };
                queue.push_back(Node { key: key.clone(), id: self.last_id });
                Place { id: self.last_id, weight, uses: 0.into(), in_main: returning.into() }
            }
        };
        self.len += 1;
        self.weight += u64::from(weight);
        if !place.in_main.load(Relaxed) {
            self.small_weight += u64::from(weight);
        }
        place
    }

    fn forget(&mut self, place: &Place) {
        self.len -= 1;
        self.weight -= u64::from(place.weight);
        if !place.in_main.load(Relaxed) {
            self.small_weight -= u64::from(place.weight);
        }
    }

    pub(super) fn remove(&mut self, tables: &Tables, key: &Key) {
        if tables.find(key, |meta| self.forget(&meta.place)).is_none() {
            return;
        }
        tables.remove(key);
        if self.small.len() + self.main.len() > 2 * self.len + 64 {
            let is_live =
                |node: &Node| tables.find(&node.key, |meta| meta.place.id) == Some(node.id);
            self.small.retain(is_live);
            self.main.retain(is_live);
        }
    }

    /// Drops entries until the rest fit.
    pub(super) fn trim(&mut self, tables: &Tables, is_dead: impl Fn(&Meta) -> bool) {
        // Readers could otherwise keep every entry in use for as long as we look.
        let mut reprieves = 4 * self.len;
        while self.weight > self.max_weight {
            let from_small = self.small_weight > self.max_weight / 10;
            let queue = if from_small { &mut self.small } else { &mut self.main };
            let Some(node) = queue.pop_front() else { return };
            let spared = tables.find(&node.key, |meta| {
                let place = &meta.place;
                if place.id != node.id {
                    return None;
                }
                let uses = place.uses.load(Relaxed);
                let spared = uses > 0 && reprieves > 0 && !is_dead(meta);
                if spared {
                    place.uses.store(uses - 1, Relaxed);
                    if !place.in_main.swap(true, Relaxed) {
                        self.small_weight -= u64::from(place.weight);
                    }
                }
                Some(spared)
            });
            match spared.flatten() {
                Some(true) => {
                    reprieves -= 1;
                    self.main.push_back(node);
                }
                Some(false) => {
                    if from_small {
                        self.ghosts.add(&node.key, self.len);
                    }
                    self.remove(tables, &node.key);
                }
                None => {}
            }
        }
    }
}

/// Hashes of the keys lately dropped from the small queue. One that returns skips that queue.
#[derive(Default)]
struct Ghosts {
    order: VecDeque<u64>,
    hashes: HashSet<u64>,
}

impl Ghosts {
    fn contains(&self, key: &Key) -> bool {
        self.hashes.contains(&self.hashes.hasher().hash_one(key))
    }

    fn add(&mut self, key: &Key, limit: usize) {
        let hash = self.hashes.hasher().hash_one(key);
        if self.hashes.insert(hash) {
            self.order.push_back(hash);
        }
        for oldest in self.order.drain(..self.order.len().saturating_sub(limit)) {
            self.hashes.remove(&oldest);
        }
    }
}
