//! Lets a caller that holds a value learn whether its key has been written since.

use super::Memory;
use crate::key::Key;
use crate::store::Entry;
use crate::value;
use sdd::Guard;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

/// Broken by the next put, evict or clear of its key or its tags that this process makes or hears of.
pub(crate) struct Fence {
    memory: Arc<Memory>,
    key: Key,
    is_broken: Arc<AtomicBool>,
    /// One for each tag, in the memory that holds their stamps.
    tags: Vec<Self>,
}

/// The fences on one key. Unlisting them breaks them.
#[derive(Default)]
pub(super) struct Fences {
    count: usize,
    is_broken: Arc<AtomicBool>,
}

impl Drop for Fences {
    fn drop(&mut self) {
        self.is_broken.store(true, SeqCst);
    }
}

impl Memory {
    pub(crate) fn fence(self: &Arc<Self>, key: &Key, tags: &[Key]) -> Fence {
        let tags = tags.iter().map(|tag| self.tags().fence(tag, &[])).collect();
        let mut shard = self.shard_of(key);
        let fences = shard.fences.entry(key.clone()).or_default();
        fences.count += 1;
        Fence { memory: self.clone(), key: key.clone(), is_broken: fences.is_broken.clone(), tags }
    }
}

impl Fence {
    pub(crate) fn stands(&self) -> bool {
        !self.is_broken.load(SeqCst) && self.tags.iter().all(Self::stands)
    }

    /// Stores a near copy of what was read behind this fence, unless it has been written since.
    pub(crate) fn copy(&self, format: u64, entry: Entry) {
        let stamps =
            self.tags.iter().map(|tag| Some(self.memory.keep_tag(&tag.key, entry.life.expires_at)));
        let format = format ^ value::tag_digest(stamps).unwrap_or_default();
        let weight = self.memory.weigh(&entry.payload);
        let epoch = &Guard::new();
        let mut locked = self.memory.lock(&self.key, epoch);
        if self.stands() {
            locked.insert(&self.key, format, entry, weight);
        }
    }
}

impl Drop for Fence {
    fn drop(&mut self) {
        let fences = &mut self.memory.shard_of(&self.key).fences;
        if let Some(listed) = fences.get_mut(&self.key).filter(|_| !self.is_broken.load(SeqCst)) {
            listed.count -= 1;
            if listed.count == 0 {
                fences.remove(&self.key);
            }
        }
    }
}
