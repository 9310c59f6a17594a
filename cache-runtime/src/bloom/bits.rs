//! The filter's arithmetic. Stored filters depend on all of it, and `announce.lua` repeats it.

use crate::key::KeyRef;
use xxhash_rust::xxh3::xxh3_128;

/// Where a key's bits start, and how far apart they are. Both are small enough for Lua's numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Probe(pub(crate) [u64; 2]);

impl Probe {
    pub(crate) fn of(key: KeyRef<'_>) -> Self {
        let hash = xxh3_128(&key.spelling());
        Self([hash as u64, (hash >> 64) as u64].map(|half| half >> 24))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Size {
    pub(crate) bytes: u64,
    pub(crate) hashes: u64,
}

impl Size {
    /// The least that gives `rate` false positives with `keys` keys.
    pub(super) fn fitting(keys: u64, rate: f64) -> Self {
        let hashes = -rate.log2();
        let bits = keys as f64 * hashes / std::f64::consts::LN_2;
        Self { bytes: ((bits / 8.0).ceil() as u64).max(64), hashes: (hashes.round() as u64).max(1) }
    }

    /// Each byte and mask. As in Redis, a byte's first bit is its highest.
    fn places(self, Probe([start, step]): Probe) -> impl Iterator<Item = (usize, u8)> {
        let bits = (0..self.hashes)
            .map(move |turn| (start + turn * step + turn * turn) % (self.bytes * 8));
        bits.map(|bit| ((bit / 8) as usize, 0x80 >> (bit % 8)))
    }
}

pub(crate) struct Bits {
    pub(crate) size: Size,
    pub(crate) bytes: Vec<u8>,
}

impl Bits {
    pub(crate) fn new(size: Size) -> Self {
        Self { size, bytes: vec![0; size.bytes as usize] }
    }

    pub(crate) fn contains(&self, probe: Probe) -> bool {
        self.size.places(probe).all(|(byte, mask)| self.bytes[byte] & mask != 0)
    }

    /// True if the key was not there.
    pub(crate) fn add(&mut self, probe: Probe) -> bool {
        self.size.places(probe).fold(false, |is_new, (byte, mask)| {
            let before = self.bytes[byte];
            self.bytes[byte] |= mask;
            is_new || before & mask == 0
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Key;

    #[test]
    fn version_1_hashes_and_sizes_are_pinned() {
        assert_eq!(
            Probe::of(Key::from_text("42").borrowed()),
            Probe([77_708_601_536, 758_075_151_436])
        );
        assert_eq!(
            Probe::of(Key::from_text("(acme,42)").borrowed()),
            Probe([502_481_043_980, 787_492_403_913])
        );
        assert_eq!(Size::fitting(1_000_000, 0.01), Size { bytes: 1_198_133, hashes: 7 });
    }
}
