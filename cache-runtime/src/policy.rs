//! Settings with every default filled in, and the lifetimes that follow from them.

use crate::clock::Timestamp;
use crate::config::{CacheConfig, Jitter, Span};
use crate::store::Life;
use crate::value::Packing;
use std::time::Duration;

const MINUTE: Duration = Duration::from_secs(60);
const DEFAULT_NULL_TTL: Duration = Duration::from_secs(5 * 60);

/// What decides how long an entry lives.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lifetimes {
    ttl: Span,
    jitter: Option<Jitter>,
    null_ttl: Option<Duration>,
    /// `None` when no option serves old values.
    stale_ttl: Option<Span>,
}

#[derive(Clone, Debug)]
pub(crate) struct Policy {
    pub(crate) lifetimes: Lifetimes,
    pub(crate) sync: bool,
    pub(crate) logical_expire: bool,
    pub(crate) stale_if_error: bool,
    pub(crate) soft_timeout: Option<Duration>,
    pub(crate) enabled: bool,
    pub(crate) packing: Packing,
    pub(crate) ask_bloom: bool,
    pub(crate) copies: u32,
    pub(crate) version: u32,
    pub(crate) local: bool,
    pub(crate) capacity: u64,
    pub(crate) local_ttl: Option<Duration>,
    pub(crate) outage_ttl: Duration,
    pub(crate) lock_ttl: Duration,
    pub(crate) lock_wait: Duration,
    pub(crate) max_refreshes: u32,
}

impl Policy {
    pub(crate) fn new(config: &CacheConfig) -> Self {
        let logical_expire = config.logical_expire.unwrap_or(false);
        let stale_if_error = config.stale_if_error.unwrap_or(false);
        let serves_stale = logical_expire || stale_if_error || config.soft_timeout.is_some();
        let stale_ttl = config.stale_ttl.unwrap_or(Span::For(24 * 60 * MINUTE));
        Self {
            lifetimes: Lifetimes {
                ttl: config.ttl.unwrap_or(Span::For(30 * MINUTE)),
                jitter: config.jitter,
                null_ttl: config.null_ttl,
                stale_ttl: serves_stale.then_some(stale_ttl),
            },
            sync: config.sync.unwrap_or(false),
            logical_expire,
            stale_if_error,
            soft_timeout: config.soft_timeout,
            enabled: config.enabled.unwrap_or(true),
            packing: Packing {
                encoding: config.encoding.unwrap_or_default(),
                compress_above: config.compress_above,
                max_size: config.max_value_size.unwrap_or(8 << 20),
            },
            ask_bloom: config.ask_bloom.unwrap_or(false),
            copies: config.copies.unwrap_or(1),
            version: config.version.unwrap_or(0),
            local: config.local.unwrap_or(false),
            capacity: config.capacity.unwrap_or(100_000),
            local_ttl: config.local_ttl.filter(|ttl| !ttl.is_zero()),
            outage_ttl: config.outage_ttl.unwrap_or(Duration::from_secs(1)),
            lock_ttl: config.lock_ttl.unwrap_or(Duration::from_secs(10)),
            lock_wait: config.lock_wait.unwrap_or(Duration::from_secs(3)),
            max_refreshes: config.max_refreshes.unwrap_or(8),
        }
    }

    /// Whether an entry written under one policy is what a reader under the other would write.
    pub(crate) fn writes_like(&self, other: &Self) -> bool {
        (self.lifetimes, self.version, self.local) == (other.lifetimes, other.version, other.local)
    }
}

impl Lifetimes {
    /// Applies what one call computed, except where the named cache's settings overrule it.
    pub(crate) fn with(mut self, computed: &CacheConfig, named: &CacheConfig) -> Self {
        self.jitter = named.jitter.or(computed.jitter).or(self.jitter);
        self.null_ttl = named.null_ttl.or(computed.null_ttl).or(self.null_ttl);
        let stale_ttl = named.stale_ttl.or(computed.stale_ttl);
        self.stale_ttl = self.stale_ttl.map(|stated| stale_ttl.unwrap_or(stated));
        if let (None, Some(ttl)) = (named.ttl, computed.ttl) {
            // A computed life is often a real deadline, such as a token's.
            (self.ttl, self.jitter) = (ttl, None);
        }
        self
    }

    /// The life of an entry written at `now`; `None` if it is too short to store.
    /// `chance`, from 0 to 1, picks the jitter.
    pub(crate) fn life(
        &self,
        now: Timestamp,
        absent: bool,
        chance: impl FnOnce() -> f64,
    ) -> Option<Life> {
        let base = match (absent, self.ttl) {
            (false, Span::Forever) => return Some(Life::until(Timestamp::NEVER)),
            (false, Span::For(ttl)) => ttl,
            (true, Span::For(ttl)) => self.null_ttl.unwrap_or(ttl.min(DEFAULT_NULL_TTL)),
            (true, Span::Forever) => self.null_ttl.unwrap_or(DEFAULT_NULL_TTL),
        };
        if base.as_millis() == 0 {
            return None;
        }
        let share = match (self.jitter, self.ttl) {
            (Some(Jitter::Fraction(share)), _) => share.clamp(0.0, 1.0),
            (Some(Jitter::Upto(most)), Span::For(ttl)) => most.div_duration_f64(ttl),
            _ => 0.0,
        };
        let jitter = if share > 0.0 { base.as_secs_f64() * share * chance() * 1e3 } else { 0.0 };
        let fresh_until = now.after(base.saturating_add(Duration::from_millis(jitter as u64)));
        let expires_at = if absent { fresh_until } else { self.stale_limit(fresh_until) };
        Some(Life { fresh_until, expires_at })
    }

    /// The moment from which a value that was fresh until `fresh_until` may not be served.
    pub(crate) fn stale_limit(&self, fresh_until: Timestamp) -> Timestamp {
        match self.stale_ttl {
            None => fresh_until,
            Some(Span::For(stale_ttl)) => fresh_until.after(stale_ttl),
            Some(Span::Forever) => Timestamp::NEVER,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fresh_for(config: CacheConfig, absent: bool, chance: f64) -> Option<Duration> {
        let life = Policy::new(&config).lifetimes.life(Timestamp(0), absent, || chance)?;
        Some(life.fresh_until.since(Timestamp(0)))
    }

    #[test]
    fn jitter_only_adds_and_scales_for_absent_entries() {
        for jitter in [Jitter::Fraction(0.5), Jitter::Upto(15 * MINUTE)] {
            let config = || CacheConfig::new().jitter(jitter).null_ttl(4 * MINUTE);
            assert_eq!(fresh_for(config(), false, 0.0), Some(30 * MINUTE));
            assert_eq!(fresh_for(config(), false, 1.0), Some(45 * MINUTE));
            assert_eq!(fresh_for(config(), true, 1.0), Some(6 * MINUTE));
        }
    }

    #[test]
    fn absent_entries_default_to_the_lesser_of_five_minutes_and_ttl() {
        let config = CacheConfig::new;
        assert_eq!(fresh_for(config(), true, 0.0), Some(5 * MINUTE));
        assert_eq!(fresh_for(config().ttl(MINUTE), true, 0.0), Some(MINUTE));
        assert_eq!(fresh_for(config().never_expire(), true, 0.0), Some(5 * MINUTE));
    }

    #[test]
    fn extreme_lives_are_skipped_or_cut() {
        let config = |ttl| CacheConfig::new().ttl(ttl).jitter(Jitter::Upto(Duration::MAX));
        assert_eq!(fresh_for(config(Duration::ZERO), false, 1.0), None);
        assert_eq!(fresh_for(config(Duration::from_micros(500)), false, 1.0), None);
        let ten_years = 10 * 365 * 24 * 60 * MINUTE;
        assert_eq!(fresh_for(config(Duration::MAX), false, 1.0), Some(ten_years));
    }
}
