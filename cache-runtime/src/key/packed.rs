//! The form in which keys are held: their spelling, with its numbers and UUIDs left as bytes.
//!
//! A hit then formats no digits. Each spelling has exactly one packed form, so keys are equal when
//! their spellings are. It is never stored or sent.

use super::encode::Sink;
use super::{Key, KeyRef, LONGEST_KEY};
use arrayvec::ArrayVec;
use std::fmt::{self, Error};
use std::hash::Hasher;
use std::num::NonZeroU64;

/// Each starts a packed word. Neither occurs in UTF-8.
const NUMBER: u8 = 0xfe;
const UUID: u8 = 0xff;
const UUID_TEXT: usize = 36;
/// Where the groups of a UUID's 32 digits begin and end, before hyphens part them.
const UUID_GROUPS: [(usize, usize); 5] = [(0, 8), (8, 12), (12, 16), (16, 20), (20, 32)];
const SHORT: usize = 23;
/// A digit and its comma pack into ten bytes.
const LONGEST_PACKED: usize = 5 * LONGEST_KEY;

/// Up to 23 packed bytes, then zeros, and last their number plus one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Short(u64, u64, NonZeroU64);

impl Short {
    #[inline(always)]
    pub(super) fn feed(self, hasher: &mut impl Hasher) {
        hasher.write_u64(self.0);
        hasher.write_u64(self.1);
        hasher.write_u64(self.2.get());
    }

    /// `padded` is zero after `len`.
    #[inline(always)]
    fn new(padded: &[u8], len: usize) -> Self {
        let (words, word) = (padded.as_chunks().0, u64::from_be_bytes);
        Self(
            word(words[0]),
            word(words[1]),
            NonZeroU64::MIN.saturating_add(word(words[2]) | len as u64),
        )
    }

    #[inline(always)]
    fn of_word(marker: u8, bits: u128, len: u64) -> Self {
        let first = u64::from(marker) << 56 | (bits >> 72) as u64;
        Self(first, (bits >> 8) as u64, NonZeroU64::MIN.saturating_add((bits as u64) << 56 | len))
    }
}

impl KeyRef<'_> {
    /// Passes the spelling to `write`, a piece at a time.
    #[inline]
    pub(crate) fn spell(self, mut write: impl FnMut(&[u8])) {
        let words;
        let mut rest = match self {
            Self::Long(packed) => packed,
            Self::Short(Short(first, second, last)) => {
                words = [first, second, last.get()].map(u64::to_be_bytes);
                &words.as_flattened()[..usize::from(last.get() as u8 - 1)]
            }
        };
        while !rest.is_empty() {
            rest = if let Some(([NUMBER, number @ ..], rest)) = rest.split_first_chunk::<9>() {
                write(itoa::Buffer::new().format(u64::from_be_bytes(*number)).as_bytes());
                rest
            } else if let Some(([UUID, uuid @ ..], rest)) = rest.split_first_chunk::<17>() {
                write(&spell_uuid(uuid));
                rest
            } else {
                let end = rest.iter().position(|byte| *byte >= NUMBER).unwrap_or(rest.len());
                write(&rest[..end]);
                &rest[end..]
            };
        }
    }
}

pub(super) fn spell_uuid(uuid: &[u8; 16]) -> [u8; UUID_TEXT] {
    let (digits, mut text) = (const_hex::Buffer::<16>::new().const_format(uuid), [b'-'; UUID_TEXT]);
    for (hyphens, (start, end)) in UUID_GROUPS.into_iter().enumerate() {
        text[start + hyphens..end + hyphens].copy_from_slice(&digits.as_bytes()[start..end]);
    }
    text
}

/// `None` unless `word` is exactly what [`spell_uuid`] gives.
#[inline]
fn parse_uuid(word: &[u8]) -> Option<[u8; 16]> {
    let word: &[u8; UUID_TEXT] = word.try_into().ok()?;
    let mut digits = [0; 32];
    for (hyphens, (start, end)) in UUID_GROUPS.into_iter().enumerate() {
        digits[start..end].copy_from_slice(&word[start + hyphens..end + hyphens]);
        word.get(end + hyphens).is_none_or(|next| *next == b'-').then_some(())?;
    }
    let is_lower = digits.iter().fold(true, |all, digit| all & !digit.is_ascii_uppercase());
    const_hex::decode_to_array(digits).ok().filter(|_| is_lower)
}

/// `None` unless `word` is exactly how a `u64` is spelled.
#[inline]
fn parse_number(word: &[u8]) -> Option<u64> {
    match word {
        [b'0'] => Some(0),
        [b'1'..=b'9', ..] if word.len() <= 20 => str::from_utf8(word).ok()?.parse().ok(),
        _ => None,
    }
}

/// Packs `word` if it spells a number or a UUID.
#[inline]
pub(super) fn pack_word(sink: &mut impl Sink, word: &[u8]) -> Option<fmt::Result> {
    match parse_number(word) {
        Some(number) => Some(sink.number(number)),
        None => Some(sink.uuid(parse_uuid(word)?)),
    }
}

/// Packs a spelling of any length.
pub(super) fn pack(text: &[u8]) -> Key {
    let mut packed = Vec::with_capacity(text.len().max(SHORT + 1));
    for piece in text.split_inclusive(|byte| b"(),=".contains(byte)) {
        let ends_word = piece.last().is_some_and(|byte| b"(),=".contains(byte));
        let (word, end) = piece.split_at(piece.len() - usize::from(ends_word));
        if let Some(number) = parse_number(word) {
            packed.push(NUMBER);
            packed.extend(number.to_be_bytes());
        } else if let Some(uuid) = parse_uuid(word) {
            packed.push(UUID);
            packed.extend(uuid);
        } else {
            packed.extend(word);
        }
        packed.extend(end);
    }
    let len = packed.len();
    packed.resize(len.max(SHORT + 1), 0);
    view(&packed, len).to_key()
}

#[inline(always)]
fn view(padded: &[u8], len: usize) -> KeyRef<'_> {
    if len <= SHORT { KeyRef::Short(Short::new(padded, len)) } else { KeyRef::Long(&padded[..len]) }
}

#[cold]
fn is_within_limit(packed: &[u8]) -> bool {
    let mut len = 0;
    KeyRef::Long(packed).spell(|piece| len += piece.len());
    len <= LONGEST_KEY
}

/// Packs a key on the stack, without spelling it. It fails for a key that is too long, or
/// that needs sorting.
pub(super) struct Packer {
    bytes: ArrayVec<u8, LONGEST_PACKED>,
    /// The most by which the spelling is longer than the bytes.
    slack: usize,
    /// Set instead of `bytes` when the whole key is one word, which then stays in registers.
    whole: Option<Short>,
}

impl Packer {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self { bytes: ArrayVec::new(), slack: 0, whole: None }
    }

    /// `None` if the spelling is over the limit.
    #[inline(always)]
    pub(super) fn finish(&mut self) -> Option<KeyRef<'_>> {
        if let Some(word) = self.whole {
            return Some(KeyRef::Short(word));
        }
        let len = self.bytes.len();
        if len <= SHORT {
            self.text(&[0; SHORT + 1]).ok()?;
        }
        let key = view(&self.bytes, len);
        (len + self.slack <= LONGEST_KEY || is_within_limit(&self.bytes[..len])).then_some(key)
    }
}

impl Sink for Packer {
    #[inline(always)]
    fn text(&mut self, text: &[u8]) -> fmt::Result {
        if self.whole.is_some() {
            // That word was the name of a variant, and not the whole key.
            return Err(Error);
        }
        self.bytes.try_extend_from_slice(text).map_err(|_| Error)
    }

    #[inline(always)]
    fn number(&mut self, number: u64) -> fmt::Result {
        if self.bytes.is_empty() {
            self.whole = Some(Short::of_word(NUMBER, u128::from(number) << 64, 9));
            return Ok(());
        }
        self.slack += 20 - 9;
        self.text(&[NUMBER])?;
        self.text(&number.to_be_bytes())
    }

    #[inline(always)]
    fn uuid(&mut self, uuid: [u8; 16]) -> fmt::Result {
        if self.bytes.is_empty() {
            self.whole = Some(Short::of_word(UUID, u128::from_be_bytes(uuid), 17));
            return Ok(());
        }
        self.slack += UUID_TEXT - 17;
        self.text(&[UUID])?;
        self.text(&uuid)
    }

    fn spelling(&mut self) -> Result<&mut Vec<u8>, Error> {
        Err(Error)
    }
}
