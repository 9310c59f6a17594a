//! Which keys were written so lately that their `copies` on Redis may still be old.

use super::Memory;
use crate::access::COPY_LIFE;
use crate::clock::Timestamp;
use crate::key::Key;
use crate::store::Subject;
use foldhash::fast::RandomState;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

/// For the error in each process's idea of Redis's time.
const MARGIN: Duration = Duration::from_millis(100);

/// Keys share stripes, so a write may also send another key's reads to its entry for a second.
pub(super) struct Doubts {
    until: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl Doubts {
    fn stripe(&self, key: &Key) -> &AtomicU64 {
        &self.until[self.hasher.hash_one(key) as usize % self.until.len()]
    }

    pub(super) fn hear(&self, subject: &Subject, now: Timestamp) {
        let doubt =
            |stripe: &AtomicU64| _ = stripe.fetch_max(now.after(COPY_LIFE + MARGIN).0, SeqCst);
        match subject {
            Subject::Key(key) => doubt(self.stripe(key)),
            Subject::Tag(_) | Subject::All => self.until.iter().for_each(doubt),
        }
    }
}

impl Memory {
    pub(crate) fn trusts_copies(&self, key: &Key) -> bool {
        let doubts = self.doubts.get_or_init(|| {
            // Earlier writes were not noted.
            let until = self.clock.now().after(COPY_LIFE + MARGIN).0;
            Doubts {
                until: (0..1024).map(|_| until.into()).collect(),
                hasher: RandomState::default(),
            }
        });
        doubts.stripe(key).load(SeqCst) <= self.clock.now().0
    }
}
