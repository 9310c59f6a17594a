//! Keys: any `Serialize` value, spelled as short readable text.

mod encode;
mod packed;
mod packer;
#[cfg(test)]
mod tests;
mod words;

pub(crate) use encode::KeyBuffer;

use packed::Short;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;
use smallvec::SmallVec;
use smol_str::{SmolStr, ToSmolStr};
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

/// A longer spelling is cut, and ends in its hash.
const LONGEST_KEY: usize = 256;

/// A value that can be a cache key: anything that implements [`Serialize`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be part of a cache key",
    label = "does not implement `serde::Serialize`",
    note = "derive `Serialize` for it, or name only what identifies the entry, as in `key = \"id\"`"
)]
pub trait CacheKey: Serialize {}

#[diagnostic::do_not_recommend]
impl<K: Serialize + ?Sized> CacheKey for K {}

/// Punctuation of the key grammar, and the braces that Redis Cluster reads as hash tags.
const RESERVED: &AsciiSet = &CONTROLS
    .add(b'%')
    .add(b',')
    .add(b'(')
    .add(b')')
    .add(b'=')
    .add(b'~')
    .add(b'"')
    .add(b'#')
    .add(b'{')
    .add(b'}');

/// Spells a cache's name so that it cannot run into the prefix or the key.
pub(crate) fn escape_name(name: &str) -> SmolStr {
    const IN_NAMES: &AsciiSet = &RESERVED.add(b':');
    match name {
        "" => SmolStr::new_static("\"\""),
        name => utf8_percent_encode(name, IN_NAMES).to_smolstr(),
    }
}

/// An encoded key. It displays as printable ASCII of at most 256 bytes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(Packed);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Packed {
    Short(Short),
    Long(Arc<[u8]>),
}

/// A [`Key`] that borrows its bytes, for lookups that must not allocate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum KeyRef<'a> {
    Short(Short),
    Long(&'a [u8]),
}

impl Key {
    /// The key that displays as `text`.
    pub fn from_text(text: &str) -> Self {
        packed::to_key(packed::pack(text.as_bytes()))
    }

    /// `None` if the key's `Serialize` impl fails.
    pub(crate) fn of<K: CacheKey + ?Sized>(key: &K) -> Option<Self> {
        KeyBuffer::new().encode(key).map(|encoded| encoded.key.to_key())
    }

    #[inline(always)]
    pub(crate) fn borrowed(&self) -> KeyRef<'_> {
        match &self.0 {
            Packed::Short(short) => KeyRef::Short(*short),
            Packed::Long(bytes) => KeyRef::Long(bytes),
        }
    }

    #[inline(always)]
    pub(crate) fn is(&self, other: KeyRef<'_>) -> bool {
        match (other, &self.0) {
            (KeyRef::Short(other), Packed::Short(own)) => other == *own,
            (KeyRef::Long(other), Packed::Long(own)) => *other == **own,
            _ => false,
        }
    }
}

impl KeyRef<'_> {
    #[inline]
    pub(crate) fn to_key(self) -> Key {
        Key(match self {
            Self::Short(short) => Packed::Short(short),
            Self::Long(bytes) => Packed::Long(bytes.into()),
        })
    }

    pub(crate) fn spelling(self) -> SmallVec<[u8; 64]> {
        let mut text = SmallVec::new();
        self.spell(|piece| text.extend_from_slice(piece));
        text
    }
}

impl Hash for KeyRef<'_> {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Short(short) => short.feed(state),
            Self::Long(bytes) => state.write(bytes),
        }
    }
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.borrowed().hash(state);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&String::from_utf8_lossy(&self.borrowed().spelling()))
    }
}

/// Hides the text, which may be personal data.
impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key(..)")
    }
}

/// A key, and a digest of the types it was made of. `42` and `"42"` are one key of two kinds:
/// either evicts the other, and neither reads the other's value.
#[derive(Clone, Copy)]
pub(crate) struct Encoded<'a> {
    pub(crate) key: KeyRef<'a>,
    pub(crate) kind: u64,
}

/// A call's tags, or the keys that it evicts.
#[derive(Clone, Default)]
pub struct KeyList {
    keys: SmallVec<[Key; 2]>,
    is_spoiled: bool,
}

impl KeyList {
    /// Adds one.
    pub fn push<K: CacheKey + ?Sized>(&mut self, key: &K) {
        match Key::of(key) {
            Some(key) => self.keys.push(key),
            None => self.is_spoiled = true,
        }
    }

    pub(crate) fn of(keys: impl IntoIterator<Item = impl CacheKey>) -> Self {
        let mut list = Self::default();
        keys.into_iter().for_each(|key| list.push(&key));
        list
    }

    /// `None` if one failed to serialize.
    #[inline]
    pub(crate) fn keys(&self) -> Option<&[Key]> {
        (!self.is_spoiled).then_some(&self.keys)
    }
}
