//! Counts per cache. Each thread counts on its own cache line.

use crossbeam_utils::CachePadded;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use thread_local::ThreadLocal;

macro_rules! counts {
    ($($(#[$doc:meta])* $field:ident: $event:ident,)*) => {
        /// What one cache has done in this process, from [`CacheManager::stats`](crate::CacheManager::stats).
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        #[non_exhaustive]
        pub struct CacheStats {
            $($(#[$doc])* pub $field: u64,)*
            /// Entries now held in the process, expired ones included until they are reclaimed.
            pub local_entries: u64,
            /// Keys that are now being loaded or awaited in the process.
            pub in_flight: u64,
            /// Evictions that Redis has not confirmed yet.
            pub pending_evictions: u64,
            /// A warning that the Bloom filter, when last asked, held more keys than it was sized
            /// for, and so lets more absent ones through.
            pub bloom_overfull: bool,
        }

        #[derive(Clone, Copy)]
        pub(crate) enum Event {
            $($event,)*
            /// A lease began to be held here, and one ceased to be.
            Held,
            Released,
        }

        const EVENTS: usize = [$(Event::$event),*].len();

        #[cfg(feature = "metrics")]
        impl CacheStats {
            /// Each count, with its metric's name.
            pub(crate) fn counts(&self) -> [(&'static str, u64); EVENTS] {
                [$((concat!("cache_", stringify!($field), "_total"), self.$field)),*]
            }
        }

        impl Counters {
            pub(crate) fn read(&self) -> CacheStats {
                CacheStats { $($field: self.total(Event::$event),)* ..CacheStats::default() }
            }
        }
    };
}

counts! {
    /// Reads answered from the process's memory, near copies included.
    local_hits: LocalHit,
    /// Reads answered from Redis or a custom store.
    shared_hits: SharedHit,
    /// The hits that said "absent".
    absent_hits: AbsentHit,
    /// Old values served past their `ttl`.
    stale_hits: StaleHit,
    /// Reads that found nothing to serve.
    misses: Miss,
    /// The misses that were answered by another caller's load.
    joined_loads: Joined,
    /// Calls, or a batch's keys, that `guard` answered as absent.
    guarded: Guarded,
    /// The misses that the Bloom filter answered as absent.
    filtered: Filtered,
    /// Calls that the rate limit of this name refused.
    rate_limited: RateLimited,
    /// The misses that got their `fallback`, since the cache was at `max_loads`.
    fallbacks: Fallback,
    /// Reads that could not use Redis, and went on with the process's memory.
    degraded_reads: Degraded,
    /// Keys that bodies were run for, refreshes included.
    loads: Load,
    /// The milliseconds that those bodies took.
    load_millis: LoadMillis,
    /// The milliseconds that reads took, for their store, their waits and their bodies.
    read_millis: ReadMillis,
    /// The loads that returned `Err`.
    failed_loads: FailedLoad,
    /// Values that puts stored.
    puts: Put,
    /// Evictions and clears, those of puts that could not store included.
    evictions: Eviction,
    /// Values not stored because a write overtook them, they cannot be encoded, or they were absent
    /// and over `max_absent_rate`.
    refused_stores: RefusedStore,
    /// Entries found with another type, key kind or version.
    mismatches: Mismatch,
    /// Entries found corrupt, or not decodable as the reader's type.
    decode_failures: DecodeFailure,
    /// Commands that Redis or a custom store failed.
    store_errors: StoreError,
}

impl CacheStats {
    /// Reads answered from the cache, on either tier.
    pub fn hits(&self) -> u64 {
        self.local_hits + self.shared_hits
    }
}

#[derive(Default)]
pub(crate) struct Counters(ThreadLocal<CachePadded<[AtomicU64; EVENTS + 2]>>);

impl Counters {
    #[inline(always)]
    pub(crate) fn count(&self, event: Event) {
        self.add(event, 1);
    }

    #[inline(always)]
    pub(crate) fn add(&self, event: Event, amount: u64) {
        // Only this thread writes here, so the increment need not be atomic.
        let counter = &self.0.get().unwrap_or_else(|| self.add_thread())[event as usize];
        counter.store(counter.load(Relaxed) + amount, Relaxed);
    }

    #[cold]
    fn add_thread(&self) -> &CachePadded<[AtomicU64; EVENTS + 2]> {
        self.0.get_or_default()
    }

    /// How many leases are held now.
    pub(crate) fn holds(&self) -> u64 {
        let released = self.total(Event::Released);
        self.total(Event::Held).saturating_sub(released)
    }

    fn total(&self, event: Event) -> u64 {
        self.0.iter().map(|thread| thread[event as usize].load(Relaxed)).sum()
    }
}
