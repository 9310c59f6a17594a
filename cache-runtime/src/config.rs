//! Settings as users state them. `policy` fills in the defaults and interprets them.

use crate::bloom::BloomConfig;
use crate::value::Encoding;
use std::any::Any;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// Random time added to each entry's life, so that entries written together expire apart.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Jitter {
    /// Up to this share of the entry's life, from 0 to 1.
    Fraction(f64),
    /// Up to this long for an entry that lives `ttl`, and in proportion for absent entries.
    Upto(Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Span {
    For(Duration),
    Forever,
}

type Weigh = dyn Fn(&dyn Any) -> Option<u64> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Weigher {
    pub(crate) max_weight: u64,
    /// Gives `None` for a value of another type.
    pub(crate) weigh: Arc<Weigh>,
}

impl fmt::Debug for Weigher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "up to {}", self.max_weight)
    }
}

/// Declares each setting once: its field, its setter and its part in merging.
macro_rules! settings {
    ($($(#[$doc:meta])* $name:ident($argument:ty): $stored:ty $(= $wrap:path)?;)*) => {
        /// Settings for one cache, or the defaults for all.
        ///
        /// Each setting comes from the named cache's `CacheConfig`, else the attribute, else the
        /// manager's defaults, else the default given here.
        ///
        /// ```
        /// use cache_runtime::{CacheConfig, Jitter};
        /// use std::time::Duration;
        ///
        /// let products = CacheConfig::new()
        ///     .ttl(Duration::from_secs(600))
        ///     .jitter(Jitter::Fraction(0.2))
        ///     .capacity(200_000);
        /// ```
        #[derive(Clone, Debug, Default)]
        #[must_use]
        pub struct CacheConfig {
            $(pub(crate) $name: Option<$stored>,)*
            pub(crate) weigher: Option<Weigher>,
        }

        impl CacheConfig {
            /// A configuration that states nothing.
            pub const fn new() -> Self {
                Self { $($name: None,)* weigher: None }
            }

            $(
                $(#[$doc])*
                pub const fn $name(mut self, $name: $argument) -> Self {
                    $(let $name = $wrap($name);)?
                    self.$name = Some($name);
                    self
                }
            )*

            pub(crate) fn states(&self, setting: &str) -> bool {
                $((setting == stringify!($name) && self.$name.is_some()))||*
            }

            /// These settings, with `weaker` supplying the ones left unstated.
            pub(crate) fn or(&self, weaker: &Self) -> Self {
                // A count stated at this level also overrides a weigher from a weaker one.
                let inherited = weaker.weigher.as_ref().filter(|_| self.capacity.is_none());
                Self {
                    $($name: self.$name.or(weaker.$name),)*
                    weigher: self.weigher.as_ref().or(inherited).cloned(),
                }
            }
        }
    };
}

settings! {
    /// Off: reads run their bodies and nothing is stored. Evictions still apply. Default: on.
    enabled(bool): bool;
    /// How long an entry is fresh. Default: 30 minutes. Spans over ten years are cut to that.
    ttl(Duration): Span = Span::For;
    /// Random time added to each write. Default: none.
    jitter(Jitter): Jitter;
    /// How long an absent entry lives; zero stores none. Default: the lesser of 5 minutes and `ttl`.
    null_ttl(Duration): Duration;
    /// How long past `ttl` an old value may still be served. Default: 24 hours.
    stale_ttl(Duration): Span = Span::For;
    /// One load per key, across all processes; other callers await its value. Default: off.
    sync(bool): bool;
    /// Past `ttl`, serve the old value while one caller refreshes it. The refresh runs in the
    /// background if the attribute has `logical_expire`, and inline otherwise. Default: off.
    logical_expire(bool): bool;
    /// Past `ttl`, reload, and serve the old value if the body returns `Err`. Default: off.
    stale_if_error(bool): bool;
    /// Past `ttl`, wait this long for the reload before serving the old value. Unless the attribute
    /// has a background option, the one caller that runs the reload waits for all of it. Default: off.
    soft_timeout(Duration): Duration;
    /// On a miss, ask the cache's Bloom filter before the body: the attribute's `bloom`. Default: off.
    ask_bloom(bool): bool;
    /// Entries of another version are misses. Default: 0.
    version(u32): u32;
    /// Keep entries in the process even when the manager has Redis. Default: off.
    local(bool): bool;
    /// Entries held in the process. Default: 100,000.
    capacity(u64): u64;
    /// With Redis, keep a near copy in the process for this long; zero keeps none. Default: none.
    local_ttl(Duration): Duration;
    /// How long in-process copies live while Redis is unreachable. Default: 1 second.
    outage_ttl(Duration): Duration;
    /// The length of a load's lease, which is renewed while the load runs. Default: 10 seconds.
    lock_ttl(Duration): Duration;
    /// How long `sync` waits before it lets one more caller load. Default: 3 seconds.
    lock_wait(Duration): Duration;
    /// Bodies that this process runs at once to fill the cache. Others queue, or get their
    /// `fallback`. Default: unlimited, but 64 during an outage and for 30 seconds after it.
    max_loads(u32): u32;
    /// Background refreshes at once; a later read retries one that found no room. Default: 8.
    max_refreshes(u32): u32;
    /// Absent entries that this process writes to Redis each second, with bursts of ten times that.
    /// Default: 1,000.
    max_absent_rate(u32): u32;
    /// Spreads each key's reads over this many copies on Redis, which live a second. Default: 1.
    copies(u32): u32;
    /// The size of the cache's Bloom filter. Default: 1,000,000 keys at 1%, armed for 24 hours.
    bloom(BloomConfig): BloomConfig;
    /// How values are written to Redis. Each entry names its own. Default: JSON.
    encoding(Encoding): Encoding;
    /// Compresses encoded values of more than this many bytes. Needs the `lz4` feature. Default: none.
    compress_above(u64): u64;
    /// A value that encodes to more bytes than this, before compression, is returned but not sent to
    /// Redis, and such an entry is a miss. Default: 8 MiB.
    max_value_size(u64): u64;
}

impl CacheConfig {
    /// Entries stay fresh until they are evicted: the attribute's `ttl = "never"`.
    pub const fn never_expire(mut self) -> Self {
        self.ttl = Some(Span::Forever);
        self
    }

    /// Old values may be served without end: the attribute's `stale_ttl = "never"`.
    pub const fn stale_forever(mut self) -> Self {
        self.stale_ttl = Some(Span::Forever);
        self
    }

    /// Bounds the in-process tier by total weight instead of by count.
    ///
    /// Absent entries and values of another type than `T` each weigh `max_weight / capacity`, so
    /// `capacity` still limits their number.
    ///
    /// ```
    /// # use cache_runtime::CacheConfig;
    /// let pages = CacheConfig::new().weigher(64 << 20, |page: &String| page.len() as u64);
    /// ```
    pub fn weigher<T: 'static>(
        mut self,
        max_weight: u64,
        weigh: impl Fn(&T) -> u64 + Send + Sync + 'static,
    ) -> Self {
        let weigh = Arc::new(move |value: &dyn Any| value.downcast_ref().map(&weigh));
        self.weigher = Some(Weigher { max_weight, weigh });
        self
    }

    /// Describes the first setting that cannot work, with its fix.
    pub(crate) fn mistake(&self) -> Option<&'static str> {
        let too_short = |span: Option<Duration>| span.is_some_and(|span| span.as_millis() == 0);
        if matches!(self.ttl, Some(Span::For(ttl)) if too_short(Some(ttl))) {
            Some("`ttl` must be at least 1 ms; for entries without end, call `never_expire()`")
        } else if matches!(self.jitter, Some(Jitter::Fraction(f)) if !(0.0..=1.0).contains(&f)) {
            Some("a `jitter` fraction must be from 0 to 1, such as 0.2 for 20%")
        } else if too_short(self.lock_ttl) {
            Some("`lock_ttl` must be at least 1 ms")
        } else if too_short(self.lock_wait) {
            Some("`lock_wait` must be at least 1 ms; to let every miss load, turn `sync` off")
        } else if self.encoding == Some(Encoding::MessagePack) && !cfg!(feature = "msgpack") {
            Some("this `encoding` needs the `msgpack` feature of cache-runtime: turn it on")
        } else if self.compress_above.is_some() && !cfg!(feature = "lz4") {
            Some("`compress_above` needs the `lz4` feature of cache-runtime: turn it on")
        } else if self.max_value_size.is_some_and(|size| !(1..=500 << 20).contains(&size)) {
            Some("`max_value_size` is in bytes, from 1 to 500 MiB")
        } else if self.max_loads == Some(0) {
            Some(
                "`max_loads` must be at least 1, or misses would wait for ever; leave it out for no limit",
            )
        } else if self.max_refreshes == Some(0) {
            Some("`max_refreshes` must be at least 1, or old values would never be refreshed")
        } else if self.copies.is_some_and(|copies| !(1..=1024).contains(&copies)) {
            Some("`copies` must be from 1 to 1,024; a few for each shard is enough")
        } else {
            self.bloom.and_then(|bloom| bloom.mistake())
        }
    }
}
