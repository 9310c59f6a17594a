//! Frees expired and cleared entries that nobody reads again.

use super::{Memory, State};
use crate::background::Task;
use crate::clock::Timestamp;
use crate::store::Purpose;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

const PERIOD: Duration = Duration::from_secs(1);
/// Larger caches are swept less often, which keeps the sweeper's share of a core small.
const ENTRIES_PER_PERIOD: usize = 50_000;
/// Removals per hold of the lock.
const CHUNK: usize = 256;

impl Memory {
    /// Notes that something will be dead at `moment`, and makes sure that a sweeper is running.
    pub(super) fn expect_death(&self, state: &mut State, moment: Timestamp) {
        state.next_death = state.next_death.min(moment);
        state.sweeper.get_or_insert_with(|| {
            let (memory, clock) = (self.this.clone(), self.clock.clone());
            let mut next = clock.now().after(PERIOD);
            Task::spawn(async move {
                loop {
                    clock.sleep_until(next).await;
                    let Some(memory) = memory.upgrade() else { return };
                    let now = clock.now();
                    let periods = 1 + memory.sweep(now).await / ENTRIES_PER_PERIOD;
                    next = now.after(PERIOD * periods as u32);
                }
            })
        });
    }

    /// Gives the number of entries that it looked at and kept.
    async fn sweep(&self, now: Timestamp) -> usize {
        let mut next_death = Timestamp::NEVER;
        {
            let mut state = self.state.lock();
            if now < state.next_death {
                return 0;
            }
            state.next_death = Timestamp::NEVER;
            // Other leases are ended by their holders.
            state.leases.retain(|_, held| {
                let paused = held.lease.purpose == Purpose::Pause;
                if paused && now < held.lease.until {
                    next_death = next_death.min(held.lease.until);
                }
                !paused || now < held.lease.until
            });
        }
        let (stamp, mut dead, mut kept) = (self.stamp.load(SeqCst), Vec::new(), 0);
        for table in self.tables.iter() {
            table.visit_all(&mut |key, meta| {
                if meta.is_dead(now, stamp) {
                    dead.push(key.clone());
                } else {
                    kept += 1;
                    next_death = next_death.min(meta.life.expires_at);
                }
            });
        }
        self.expect_death(&mut self.state.lock(), next_death);
        for keys in dead.chunks(CHUNK) {
            {
                let mut state = self.state.lock();
                let stamp = self.stamp.load(SeqCst);
                for key in keys {
                    if self.tables.find(key, |meta| meta.is_dead(now, stamp)) == Some(true) {
                        state.queues.remove(&self.tables, key);
                    }
                }
            }
            tokio::task::yield_now().await;
        }
        self.tables.iter().for_each(|table| table.flush());
        kept
    }
}
