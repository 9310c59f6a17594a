//! The form in which keys are held, and its exact translation to and from their spelling.
//!
//! Text stays unescaped, and numbers and UUIDs stay bytes, so a hit formats nothing. Punctuation is
//! told from text by bytes that UTF-8 never uses. Each spelling has one packed form, so keys are
//! equal when their spellings are. It is never stored or sent, but batches lease keys in its
//! order, which processes must agree on.

use super::words::{parse_number, parse_uuid, spell_uuid};
use super::{Key, KeyRef, RESERVED};
use percent_encoding::{percent_encode, percent_encode_byte};
use std::hash::Hasher;
use std::num::NonZeroU64;

/// What ends a word. Each packs into one byte, from `FIRST_MARKER` up.
const SEPARATORS: [u8; 4] = *b"(),=";
const FIRST_MARKER: u8 = 0xf8;
/// Comes before any other byte that is spelled as it is, where text would be escaped.
pub(super) const LITERAL: u8 = 0xfd;
pub(super) const NUMBER: u8 = 0xfe;
pub(super) const UUID: u8 = 0xff;
pub(super) const SHORT: usize = 23;

/// Up to 23 packed bytes, then zeros, and last their number plus one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Short(u64, u64, NonZeroU64);

impl Short {
    #[inline(always)]
    pub(super) fn new([first, second, last]: [u64; 3], len: usize) -> Self {
        Self(first, second, NonZeroU64::MIN.saturating_add(last | len as u64))
    }

    #[inline(always)]
    pub(super) fn feed(self, hasher: &mut impl Hasher) {
        hasher.write_u64(self.0);
        hasher.write_u64(self.1);
        hasher.write_u64(self.2.get());
    }
}

/// The key that is the first `len` of these bytes. If that is short, zeros must follow it.
#[inline(always)]
pub(super) fn view(padded: &[u8], len: usize) -> KeyRef<'_> {
    if len > SHORT {
        return KeyRef::Long(&padded[..len]);
    }
    let (words, word) = (padded.as_chunks().0, u64::from_be_bytes);
    KeyRef::Short(Short::new([word(words[0]), word(words[1]), word(words[2])], len))
}

#[inline(always)]
pub(super) fn separator(byte: u8) -> Option<u8> {
    let mut place = 0;
    // A plain loop, so that a hit does not depend on an iterator being inlined.
    while *SEPARATORS.get(place)? != byte {
        place += 1;
    }
    Some(FIRST_MARKER + place as u8)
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
        while let Some(&first) = rest.first() {
            let len = if let Some([NUMBER, number @ ..]) = rest.first_chunk::<9>() {
                write(itoa::Buffer::new().format(u64::from_be_bytes(*number)).as_bytes());
                9
            } else if let Some([UUID, uuid @ ..]) = rest.first_chunk::<17>() {
                write(&spell_uuid(uuid));
                17
            } else if let [LITERAL, byte, ..] = rest {
                write(&[*byte]);
                2
            } else if first >= FIRST_MARKER {
                write(&[SEPARATORS[usize::from(first - FIRST_MARKER)]]);
                1
            } else {
                let len = rest.iter().position(|byte| *byte >= FIRST_MARKER).unwrap_or(rest.len());
                percent_encode(&rest[..len], RESERVED).for_each(|piece| write(piece.as_bytes()));
                len
            };
            rest = &rest[len..];
        }
    }
}

/// Packs any text, whether or not a value would be spelled so.
pub(super) fn pack(text: &[u8]) -> Vec<u8> {
    let mut packed = Vec::with_capacity(text.len().max(SHORT + 1));
    for piece in text.split_inclusive(|byte| SEPARATORS.contains(byte)) {
        let end = piece.last().copied().and_then(separator);
        let word = &piece[..piece.len() - usize::from(end.is_some())];
        if let Some(number) = parse_number(word) {
            packed.push(NUMBER);
            packed.extend(number.to_be_bytes());
        } else if let Some(uuid) = parse_uuid(word) {
            packed.push(UUID);
            packed.extend(uuid);
        } else {
            unescape(word, &mut packed);
        }
        packed.extend(end);
    }
    packed
}

pub(super) fn to_key(mut packed: Vec<u8>) -> Key {
    let len = packed.len();
    packed.resize(len.max(SHORT + 1), 0);
    view(&packed, len).to_key()
}

/// Undoes only the escapes that spelling would write back.
fn unescape(mut word: &[u8], packed: &mut Vec<u8>) {
    let is_escaped =
        |byte| percent_encode(&[byte], RESERVED).next().is_some_and(|own| own.len() > 1);
    while let [first, rest @ ..] = word {
        let escape = word.first_chunk::<3>().filter(|_| *first == b'%').and_then(|escape| {
            let [byte] = const_hex::decode_to_array(&escape[1..]).ok()?;
            let is_ours = is_escaped(byte) && percent_encode_byte(byte).as_bytes() == escape;
            (is_ours && byte < FIRST_MARKER).then_some(byte)
        });
        packed.extend((escape.is_none() && is_escaped(*first)).then_some(LITERAL));
        packed.push(escape.unwrap_or(*first));
        word = if escape.is_some() { &word[3..] } else { rest };
    }
}
