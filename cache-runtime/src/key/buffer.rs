//! Turns a caller's value into a key: packed on the stack if it can be, and else through its spelling.

use super::encode::{Encoder, Sink};
use super::packed::{self, Packer};
use super::{CacheKey, Encoded, Key, LONGEST_KEY};
use sha2::{Digest, Sha256};
use std::fmt::{self, Error};

/// What stays readable of a longer key, before `#` and 64 hex digits.
const KEPT: usize = LONGEST_KEY - 65;

/// Stack space for one key.
pub(crate) struct KeyBuffer {
    packing: Encoder<Packer>,
    spelled: Option<Key>,
}

impl KeyBuffer {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { packing: Encoder::new(Packer::new()), spelled: None }
    }

    /// `None` if the key's `Serialize` impl fails.
    #[inline(always)]
    pub(crate) fn encode<K: CacheKey + ?Sized>(&mut self, key: &K) -> Option<Encoded<'_>> {
        if self.packing.value(key).is_ok()
            && let Some(packed) = self.packing.sink.finish()
        {
            return Some(Encoded { key: packed, kind: self.packing.kind });
        }
        let (spelled, kind) = through_spelling(key)?;
        Some(Encoded { key: self.spelled.insert(spelled).borrowed(), kind })
    }
}

#[cold]
pub(super) fn through_spelling<K: CacheKey + ?Sized>(key: &K) -> Option<(Key, u64)> {
    let mut spelling = Encoder::new(Vec::new());
    spelling.value(key).ok()?;
    Some((shortened(spelling.sink), spelling.kind))
}

fn shortened(mut text: Vec<u8>) -> Key {
    if text.len() > LONGEST_KEY {
        let digest = const_hex::Buffer::<32>::new().const_format(&Sha256::digest(&text).into());
        text.truncate(KEPT);
        text.push(b'#');
        text.extend(digest.as_bytes());
    }
    packed::pack(&text)
}

impl Sink for Vec<u8> {
    fn text(&mut self, text: &[u8]) -> fmt::Result {
        self.extend(text);
        Ok(())
    }

    fn number(&mut self, number: u64) -> fmt::Result {
        self.text(itoa::Buffer::new().format(number).as_bytes())
    }

    fn uuid(&mut self, uuid: [u8; 16]) -> fmt::Result {
        self.text(&packed::spell_uuid(&uuid))
    }

    fn spelling(&mut self) -> Result<&mut Self, Error> {
        Ok(self)
    }
}
