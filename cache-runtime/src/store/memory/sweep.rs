//! Frees expired and cleared entries that nobody reads again.

use super::Memory;
use super::shard::{Locked, Spot};
use super::table::{Meta, Wanted};
use crate::background::{self, Task};
use crate::clock::{self, Timestamp};
use crate::store::Purpose;
use sdd::Guard;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(1);
/// Larger caches are swept less often, which keeps the sweeper's share of a core small.
const ENTRIES_PER_PERIOD: usize = 50_000;
/// Removals between the turns that the thread's other tasks get.
const CHUNK: usize = 256;
/// Freeing takes a few steps, and more while a reader is held up.
const FREEING_STEPS: usize = 200;
const FREEING_PAUSE: Duration = Duration::from_millis(2);

impl Locked<'_> {
    /// Notes that something will be dead at `moment`, and makes sure that a sweeper is running.
    pub(super) fn expect_death(&mut self, moment: Timestamp) {
        self.shard.next_death = self.shard.next_death.min(moment);
        self.memory.sweeper.get_or_init(|| self.memory.start_sweeper());
    }
}

impl Memory {
    fn start_sweeper(&self) -> Task {
        let (memory, clock) = (self.this.clone(), self.clock.clone());
        let mut next = clock.now().after(PERIOD);
        Task::spawn(async move {
            loop {
                clock.sleep_until(next).await;
                let Some(memory) = memory.upgrade() else { return };
                let (now, mut kept, mut tries) = (clock.now(), 0, 0..FREEING_STEPS);
                for shard in 0..memory.shards.len() {
                    kept += memory.sweep(shard, now).await;
                }
                while !free_removed() && tries.next().is_some() {
                    clock::sleep(FREEING_PAUSE).await;
                }
                next = now.after(PERIOD * (1 + kept / ENTRIES_PER_PERIOD) as u32);
            }
        })
    }

    /// Gives the number of entries that it looked at and kept.
    async fn sweep(&self, number: usize, now: Timestamp) -> usize {
        let (dead, kept) = self.find_dead(number, now);
        for chunk in dead.chunks(CHUNK) {
            for &(spot, id) in chunk {
                let epoch = &Guard::new();
                let mut locked = self.lock_at(spot, epoch);
                let found = locked.find(Wanted::Id(id));
                if found.is_some_and(|(_, entry)| entry.meta.is_dead(now, self.stamp.load(SeqCst)))
                {
                    locked.remove(Wanted::Id(id));
                    // The next keys may fall to other shards.
                    self.unclaimed.fetch_add(locked.shard.queues.shed_spare_quota(), SeqCst);
                }
            }
            tokio::task::yield_now().await;
        }
        kept
    }

    /// Ends the pauses that have run out, lists the dead entries, and counts the others.
    fn find_dead(&self, number: usize, now: Timestamp) -> (Vec<(Spot, u32)>, usize) {
        let (mut dead, mut kept, mut next_death) = (Vec::new(), 0, Timestamp::NEVER);
        let mut shard = self.shards[number].lock();
        if now < shard.next_death {
            return (dead, kept);
        }
        shard.next_death = Timestamp::NEVER;
        // Other leases are ended by their holders.
        shard.leases.retain(|_, held| {
            let paused = held.lease.purpose == Purpose::Pause;
            if paused && now < held.lease.until {
                next_death = next_death.min(held.lease.until);
            }
            !paused || now < held.lease.until
        });
        drop(shard);
        let (stamp, epoch) = (self.stamp.load(SeqCst), &Guard::new());
        let mut visit = |meta: &Meta| {
            if meta.is_dead(now, stamp) {
                dead.push((self.spot(meta.key.borrowed()), meta.place.id));
            } else {
                kept += 1;
                next_death = next_death.min(meta.life.expires_at);
            }
        };
        self.tables.iter().for_each(|table| table.visit_all(number, &mut visit, epoch));
        let mut shard = self.shards[number].lock();
        shard.next_death = shard.next_death.min(next_death);
        (dead, kept)
    }
}

/// Takes one step toward dropping the values that this thread has removed, which would otherwise
/// wait for its next use of a cache. True once none is left.
fn free_removed() -> bool {
    let epoch = Guard::new();
    let is_done = !epoch.has_garbage();
    if !is_done {
        epoch.accelerate();
    }
    is_done
}

/// The thread that drops a cache may never use one again, and would keep all of its values.
impl Drop for Memory {
    fn drop(&mut self) {
        let tables = std::mem::take(&mut self.tables);
        if tables.iter().next().is_some() {
            background::runtime().spawn_blocking(|| {
                drop(tables);
                let steps = (0..FREEING_STEPS).take_while(|_| !free_removed());
                steps.for_each(|_| std::thread::sleep(FREEING_PAUSE));
            });
        }
    }
}
