//! Time as the cache sees it: whole milliseconds on a monotonic clock, or on a manual one.

use crate::background;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::watch;

/// Longer spans are cut to this, so that only an explicit "never" makes an immortal entry.
const LONGEST: Duration = Duration::from_secs(10 * 365 * 24 * 60 * 60);

/// A moment on a store's clock, in milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// Later than every other moment.
    pub const NEVER: Self = Self(u64::MAX);

    pub(crate) fn after(self, span: Duration) -> Self {
        Self(self.0.saturating_add(span.min(LONGEST).as_millis() as u64))
    }

    pub(crate) fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

/// A clock that stands still until a test moves it.
///
/// It governs lifetimes, leases and `lock_wait`. On Redis it replaces the server's time, so give
/// the same clock to every manager that shares the keys.
///
/// ```
/// use cache_runtime::{CacheManager, ManualClock};
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> Result<(), cache_runtime::BuildError> {
/// let clock = ManualClock::new();
/// let manager = CacheManager::builder().clock(clock.clone()).build().await?;
/// let prices = manager.cache::<u32>("prices");
///
/// prices.put("tea", 3).await;
/// clock.advance(Duration::from_secs(31 * 60));
/// assert_eq!(prices.get("tea").await, None);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ManualClock(Arc<watch::Sender<Timestamp>>);

impl ManualClock {
    /// Creates a stopped clock.
    pub fn new() -> Self {
        Self(Arc::new(watch::Sender::new(Timestamp(1))))
    }

    /// Moves time forward and wakes whatever was waiting for it.
    pub fn advance(&self, span: Duration) {
        self.0.send_modify(|now| *now = now.after(span));
    }

    #[cold]
    pub(crate) fn now(&self) -> Timestamp {
        *self.0.borrow()
    }
}

impl Default for ManualClock {
    fn default() -> Self {
        Self::new()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) enum Clock {
    #[default]
    System,
    Manual(ManualClock),
}

impl Clock {
    /// The system's reading is coarse (a few milliseconds), which makes it cheap enough for a hit.
    #[inline]
    pub(crate) fn now(&self) -> Timestamp {
        match self {
            Self::System => {
                let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
                Timestamp(coarsetime::Duration::from_ticks(ticks).as_millis())
            }
            Self::Manual(clock) => clock.now(),
        }
    }

    pub(crate) async fn sleep_until(&self, moment: Timestamp) {
        match self {
            Self::System => {
                while self.now() < moment {
                    sleep(moment.since(self.now())).await;
                }
            }
            Self::Manual(clock) => {
                let _ = clock.0.subscribe().wait_for(|now| *now >= moment).await;
            }
        }
    }

    pub(crate) fn sleep(&self, span: Duration) -> impl Future<Output = ()> {
        self.sleep_until(self.now().after(span))
    }
}

/// Sleeps in real time on our own timer, so the caller's executor needs none.
pub(crate) fn sleep(span: Duration) -> tokio::time::Sleep {
    let _timers = background::runtime().enter();
    tokio::time::sleep(span)
}
