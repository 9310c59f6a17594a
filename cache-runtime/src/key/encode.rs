//! The serializer that spells keys. `docs/formats.md` gives the grammar.

use super::{CacheKey, Encoded, KeyRef, RESERVED};
use percent_encoding::utf8_percent_encode;
use serde::ser::{self, Serialize, SerializeMap, SerializeSeq};
use sha2::{Digest, Sha256};
use smallvec::SmallVec;
use std::any::type_name;
use std::fmt::{self, Error};
use std::io::Write;
use xxhash_rust::xxh3::xxh3_64;

const LONGEST_KEY: usize = 256;
/// What stays readable of a longer key, before `#` and 64 hex digits.
const KEPT: usize = LONGEST_KEY - 65;

/// Stored entries depend on these values.
#[derive(Clone, Copy)]
enum Kind {
    Integer = 1,
    Text = 2,
    Bool = 3,
    Float = 4,
    None = 5,
    Group = 6,
}

/// True only of bytes that are not [`RESERVED`], though not of all those.
#[inline]
pub(super) fn is_surely_plain(byte: u8) -> bool {
    matches!(byte, b'-'..=b'z') & (byte != b'=')
}

/// Stack space in which one key is spelled.
pub(crate) struct KeyBuffer {
    text: SmallVec<[u8; LONGEST_KEY]>,
    /// Set instead of `text` when the whole key is one unsigned integer.
    number: Option<u64>,
    kind: u64,
    /// `Some`s entered since the last byte was written, which tells `Some(None)` from `None`.
    somes: usize,
}

impl KeyBuffer {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { text: SmallVec::new(), number: None, kind: 0, somes: 0 }
    }

    /// `None` if the key's `Serialize` impl fails.
    #[inline(always)]
    pub(crate) fn encode<K: CacheKey + ?Sized>(&mut self, key: &K) -> Option<Encoded<'_>> {
        key.serialize(&mut *self).ok()?;
        if let Some(number) = self.number {
            return Some(Encoded { key: KeyRef::Number(number), kind: self.kind });
        }
        if self.text.len() > LONGEST_KEY {
            self.shorten();
        }
        Some(Encoded { key: KeyRef::spelled(&self.text), kind: self.kind })
    }

    #[cold]
    fn shorten(&mut self) {
        let digest = Sha256::digest(&self.text);
        self.text.truncate(KEPT);
        self.text.push(b'#');
        for byte in digest {
            let _ = write!(self.text, "{byte:02x}");
        }
    }

    #[inline]
    fn note(&mut self, part: u64) {
        self.kind = (self.kind.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    #[inline]
    fn note_type(&mut self, name: &str) {
        self.note(xxh3_64(name.as_bytes()));
    }

    #[inline]
    fn push(&mut self, text: &str) {
        self.somes = 0;
        match text.as_bytes() {
            [byte] => self.text.push(*byte),
            bytes => self.text.extend_from_slice(bytes),
        }
    }

    #[inline]
    fn push_escaped(&mut self, text: &str) {
        if text.is_empty() {
            self.push("\"\"");
        }
        // With no early exit this is a few vector instructions, and most text passes.
        if text.bytes().fold(true, |all, byte| all & is_surely_plain(byte)) {
            return self.push(text);
        }
        utf8_percent_encode(text, RESERVED).for_each(|piece| self.push(piece));
    }

    #[inline]
    fn integer<I: itoa::Integer + TryInto<u64>>(&mut self, integer: I) -> fmt::Result {
        self.note(Kind::Integer as u64);
        match integer.try_into() {
            Ok(number) if self.text.is_empty() => self.number = Some(number),
            _ => self.push(itoa::Buffer::new().format(integer)),
        }
        Ok(())
    }

    fn scalar(&mut self, kind: Kind, value: impl fmt::Debug) -> fmt::Result {
        self.note(kind as u64);
        self.somes = 0;
        write!(self.text, "{value:?}").map_err(|_| Error)
    }

    #[inline]
    fn open(&mut self, order: Order) -> Group<'_> {
        self.note(Kind::Group as u64);
        self.push("(");
        Group { start: self.text.len(), buffer: self, order, unsorted: Vec::new() }
    }

    #[inline]
    fn open_named(&mut self, name: &str, variant: Option<&str>) -> Result<Group<'_>, Error> {
        self.note_type(name);
        if let Some(variant) = variant {
            self.push_escaped(variant);
        }
        Ok(self.open(Order::Kept))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Order {
    Kept,
    Sorted,
}

impl Order {
    /// Serde presents a set as a sequence and an insertion-ordered map as any other map, so only
    /// the collection's name says whether its order means anything.
    fn of<Collection>(otherwise: Self) -> Self {
        let path = type_name::<Collection>().split('<').next().unwrap_or_default();
        let name = path.rsplit(':').next().unwrap_or_default();
        if name.starts_with("Index") || name.starts_with("Linked") {
            Self::Kept
        } else if name.ends_with("Set") || name.ends_with("Heap") {
            Self::Sorted
        } else {
            otherwise
        }
    }
}

/// The items between one pair of parentheses.
pub(crate) struct Group<'a> {
    buffer: &'a mut KeyBuffer,
    start: usize,
    order: Order,
    /// The text and kind of each finished item of a sorted group.
    unsorted: Vec<(Vec<u8>, u64)>,
}

impl Group<'_> {
    #[inline]
    fn begin_item(&mut self) {
        if self.order == Order::Sorted {
            self.unsorted.push((Vec::new(), std::mem::take(&mut self.buffer.kind)));
        } else if self.buffer.text.len() > self.start {
            self.buffer.push(",");
        }
    }

    #[inline]
    fn end_item<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        value.serialize(&mut *self.buffer)?;
        if let Some((text, kind)) = self.unsorted.last_mut() {
            text.extend(self.buffer.text.drain(self.start..));
            std::mem::swap(kind, &mut self.buffer.kind);
        }
        Ok(())
    }

    #[inline]
    fn item<T: Serialize + ?Sized>(&mut self, field: Option<&str>, value: &T) -> fmt::Result {
        self.begin_item();
        if let Some(field) = field {
            self.buffer.push_escaped(field);
            self.buffer.push("=");
        }
        self.end_item(value)
    }

    #[inline]
    fn close(mut self) -> fmt::Result {
        self.unsorted.sort_unstable();
        for (position, (text, kind)) in self.unsorted.iter().enumerate() {
            if position > 0 {
                self.buffer.push(",");
            }
            self.buffer.text.extend_from_slice(text);
            self.buffer.note(*kind);
        }
        self.buffer.push(")");
        Ok(())
    }
}

macro_rules! integers {
    ($($method:ident($integer:ty))*) => {$(
        #[inline]
        fn $method(self, integer: $integer) -> fmt::Result {
            self.integer(integer)
        }
    )*};
}

impl<'a> ser::Serializer for &'a mut KeyBuffer {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Group<'a>;
    type SerializeTuple = Group<'a>;
    type SerializeTupleStruct = Group<'a>;
    type SerializeTupleVariant = Group<'a>;
    type SerializeMap = Group<'a>;
    type SerializeStruct = Group<'a>;
    type SerializeStructVariant = Group<'a>;

    integers! {
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
    }

    fn serialize_bool(self, value: bool) -> fmt::Result {
        self.scalar(Kind::Bool, value)
    }

    fn serialize_f32(self, value: f32) -> fmt::Result {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> fmt::Result {
        self.scalar(Kind::Float, value)
    }

    fn serialize_char(self, value: char) -> fmt::Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> fmt::Result {
        self.note(Kind::Text as u64);
        self.push_escaped(text);
        Ok(())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        self.collect_seq(bytes)
    }

    fn serialize_none(self) -> fmt::Result {
        self.note(Kind::None as u64);
        (0..=self.somes).for_each(|_| self.push("~"));
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        self.somes += 1;
        value.serialize(self)
    }

    #[inline]
    fn serialize_unit(self) -> fmt::Result {
        self.open(Order::Kept).close()
    }

    fn serialize_unit_struct(self, name: &'static str) -> fmt::Result {
        self.serialize_unit_variant(name, 0, name)
    }

    fn serialize_unit_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
    ) -> fmt::Result {
        self.note_type(name);
        self.push_escaped(variant);
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> fmt::Result {
        self.note_type(name);
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        value: &T,
    ) -> fmt::Result {
        let mut group = self.open_named(name, Some(variant))?;
        group.item(None, value)?;
        group.close()
    }

    fn serialize_seq(self, _: Option<usize>) -> Result<Group<'a>, Error> {
        Ok(self.open(Order::Kept))
    }

    #[inline]
    fn serialize_tuple(self, _: usize) -> Result<Group<'a>, Error> {
        Ok(self.open(Order::Kept))
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Group<'a>, Error> {
        self.open_named(name, None)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Group<'a>, Error> {
        self.open_named(name, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Group<'a>, Error> {
        Ok(self.open(Order::Sorted))
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Group<'a>, Error> {
        self.open_named(name, None)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Group<'a>, Error> {
        self.open_named(name, Some(variant))
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> fmt::Result {
        let mut group = self.open(Order::of::<I>(Order::Kept));
        items.into_iter().try_for_each(|item| group.serialize_element(&item))?;
        group.close()
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> fmt::Result {
        let mut group = self.open(Order::of::<I>(Order::Sorted));
        entries.into_iter().try_for_each(|(key, value)| group.serialize_entry(&key, &value))?;
        group.close()
    }
}

macro_rules! groups {
    ($($group:ident::$method:ident($($field:ident)?))*) => {$(
        impl ser::$group for Group<'_> {
            type Ok = ();
            type Error = Error;

            #[inline]
            fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> fmt::Result {
                self.item(None$(.or(Some($field)))?, value)
            }

            #[inline]
            fn end(self) -> fmt::Result {
                self.close()
            }
        }
    )*};
}

groups! {
    SerializeSeq::serialize_element()
    SerializeTuple::serialize_element()
    SerializeTupleStruct::serialize_field()
    SerializeTupleVariant::serialize_field()
    SerializeStruct::serialize_field(field)
    SerializeStructVariant::serialize_field(field)
}

impl SerializeMap for Group<'_> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        self.begin_item();
        key.serialize(&mut *self.buffer)?;
        self.buffer.push("=");
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.end_item(value)
    }

    fn end(self) -> fmt::Result {
        self.close()
    }
}
