//! Packs a value's key on the stack, without spelling it.

use super::packed::{LITERAL, NUMBER, SHORT, Short, UUID, pack, separator, view};
use super::{KeyRef, LONGEST_KEY};
use arrayvec::ArrayVec;
use sha2::{Digest, Sha256};

/// Enough for any key within the limit: a digit and its comma pack into ten bytes.
const ON_STACK: usize = 5 * LONGEST_KEY + 9;
/// The most by which a number or a UUID is longer spelled than packed.
const WORD_GROWTH: usize = 19;
/// What stays readable of a longer key, before `#` and 64 hex digits.
const KEPT: usize = LONGEST_KEY - 65;

/// The packed bytes so far are those of `spilled`, and then `bytes`.
pub(super) struct Packer {
    bytes: ArrayVec<u8, ON_STACK>,
    spilled: Vec<u8>,
    /// Set instead when the whole key is one number or UUID, which then stays in registers.
    whole: Option<Word>,
    is_in_group: bool,
    /// How many numbers and UUIDs are in the bytes.
    words: usize,
}

/// A marker, and then the first `len` bytes of two halves. All are as wide as a register, since
/// loading narrower fields together stalls on the stores before it.
#[derive(Clone, Copy)]
struct Word {
    marker: u64,
    len: usize,
    high: u64,
    low: u64,
}

impl Packer {
    #[inline(always)]
    pub(super) fn new() -> Self {
        Self {
            bytes: ArrayVec::new(),
            spilled: Vec::new(),
            whole: None,
            is_in_group: false,
            words: 0,
        }
    }

    #[inline(always)]
    pub(super) fn finish(&mut self) -> KeyRef<'_> {
        if let Some(Word { marker, len, high, low }) = self.whole {
            let words = [marker << 56 | high >> 8, high << 56 | low >> 8, low << 56];
            return KeyRef::Short(Short::new(words, 1 + len));
        }
        let may_be_long = 3 * self.bytes.len() > LONGEST_KEY;
        if !self.spilled.is_empty() || (may_be_long && !is_within_limit(&self.bytes, self.words)) {
            self.shorten();
        }
        let len = self.bytes.len();
        if len <= SHORT {
            self.text(&[0; SHORT + 1]);
        }
        view(&self.bytes, len)
    }

    /// Cuts the key to the limit if it is over, and leaves all of it in `bytes`.
    #[cold]
    fn shorten(&mut self) {
        let mut text = KeyRef::Long(&std::mem::take(self.spill())).spelling();
        if text.len() > LONGEST_KEY {
            let digest = const_hex::Buffer::<32>::new().const_format(&Sha256::digest(&text).into());
            text.truncate(KEPT);
            text.push(b'#');
            text.extend_from_slice(digest.as_bytes());
        }
        self.bytes.extend(pack(&text));
    }

    /// Moves all that is packed so far to the heap.
    #[cold]
    pub(super) fn spill(&mut self) -> &mut Vec<u8> {
        self.spilled.extend(self.bytes.drain(..));
        &mut self.spilled
    }

    #[cold]
    #[inline(never)]
    fn overflow(&mut self, text: &[u8]) {
        self.spill().extend(text);
    }

    /// Part of a word, which is escaped where it is spelled.
    #[inline(always)]
    pub(super) fn text(&mut self, text: &[u8]) {
        if self.bytes.try_extend_from_slice(text).is_err() {
            self.overflow(text);
        }
    }

    /// Punctuation.
    #[inline(always)]
    pub(super) fn mark(&mut self, mark: u8) {
        match separator(mark) {
            Some(marker) => self.text(&[marker]),
            None => self.text(&[LITERAL, mark]),
        }
    }

    /// Comes before all that makes a key more than one word.
    #[inline(always)]
    pub(super) fn enter_group(&mut self) {
        self.is_in_group = true;
    }

    #[inline(always)]
    pub(super) fn number(&mut self, number: u64) {
        self.word(Word { marker: NUMBER.into(), len: 8, high: number, low: 0 });
    }

    #[inline(always)]
    pub(super) fn uuid(&mut self, uuid: [u8; 16]) {
        let bits = u128::from_be_bytes(uuid);
        self.word(Word {
            marker: UUID.into(),
            len: 16,
            high: (bits >> 64) as u64,
            low: bits as u64,
        });
    }

    #[inline(always)]
    fn word(&mut self, word: Word) {
        if !self.is_in_group {
            self.whole = Some(word);
            return;
        }
        let mut bytes = [word.marker as u8; 17];
        bytes[1..9].copy_from_slice(&word.high.to_be_bytes());
        bytes[9..].copy_from_slice(&word.low.to_be_bytes());
        self.words += 1;
        self.text(&bytes[..=word.len]);
    }
}

/// True only of bytes that are spelled as they are, though not of all those.
#[inline]
pub(super) fn is_surely_plain(byte: u8) -> bool {
    matches!(byte, b'-'..=b'z') & (byte != b'=')
}

fn is_within_limit(packed: &[u8], words: usize) -> bool {
    // Counted in a byte, which makes the loop a few vector instructions.
    let count = |count: u8, byte: &u8| count.wrapping_add(u8::from(!is_surely_plain(*byte)));
    let escapes = usize::from(packed.iter().fold(0, count));
    packed.len() + 2 * escapes + WORD_GROWTH * words < LONGEST_KEY || {
        let mut len = 0;
        KeyRef::Long(packed).spell(|piece| len += piece.len());
        len <= LONGEST_KEY
    }
}
