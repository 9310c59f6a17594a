//! `copies`: spreads a hot key's reads over shards, through short-lived copies of its entry.

use crate::access::{Access, Tier, View};
use crate::store::{Entry, Life, StoreError};
use std::time::Duration;
use xxhash_rust::xxh3::xxh3_64;

pub(crate) const COPY_LIFE: Duration = Duration::from_secs(1);

impl Access {
    /// As [`look`](Self::look), through a copy chosen at random, which is made if it is missing.
    pub(crate) async fn look_through_copy(&self) -> Result<View, StoreError> {
        let (slot, cache) = (&self.slot, &self.slot.cache);
        let is_usable = slot.tier == Tier::Shared && cache.memory.trusts_copies(&slot.address.key);
        let Some(services) = cache.services().filter(|_| is_usable) else {
            return self.look().await;
        };
        // With no stamps to read, the tags count by name.
        let names = self.tags.iter().map(|tag| xxh3_64(tag.to_string().as_bytes()));
        let format = self.format ^ names.fold(0, u64::wrapping_add);
        let number = rand::random_range(0..self.binding.policy.copies);
        if cache.shared.as_ref().is_some_and(|shared| shared.backlog.len_of(&cache.name) == 0) {
            let copy = slot.call(|_, address| services.read_copy(address, number)).await?;
            let now = slot.now();
            let entry = copy.filter(|copy| copy.format == format).and_then(|copy| copy.entry);
            if let Some(entry) = entry.filter(|entry| now < entry.life.fresh_until) {
                return Ok(View { now, entry: Some(entry), ..View::default() });
            }
        }
        // Counted from before the read, so that no copy outlasts a write by more than its life.
        let limit = slot.now().after(COPY_LIFE);
        let view = self.look().await?;
        if let Some(entry) =
            view.entry.as_ref().filter(|entry| view.now < entry.life.fresh_until.min(limit))
        {
            let copy = Entry {
                life: Life::until(entry.life.fresh_until.min(limit)),
                payload: entry.payload.clone(),
            };
            let _ =
                slot.call(|_, address| services.write_copy(address, number, format, copy)).await;
        }
        Ok(view)
    }
}
