//! The serializer that encodes keys. `docs/formats.md` gives their spelling.

use super::packer::Packer;
use super::words::{parse_number, parse_uuid};
use super::{CacheKey, Encoded, KeyRef};
use serde::ser::{self, Serialize, SerializeMap, SerializeSeq};
use std::any::type_name;
use std::fmt::{self, Error, Write};
use xxhash_rust::xxh3::xxh3_64;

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

/// Stack space in which one key is encoded.
pub(crate) struct KeyBuffer {
    packer: Packer,
    kind: u64,
    /// `Some`s entered since the last byte was written, which tells `Some(None)` from `None`.
    somes: usize,
    /// Whether the value at hand is a `Uuid`, which is asked for its bytes instead of its text.
    is_uuid: bool,
}

impl Write for KeyBuffer {
    #[inline(always)]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.out().text(text.as_bytes());
        Ok(())
    }
}

impl KeyBuffer {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        Self { packer: Packer::new(), kind: 0, somes: 0, is_uuid: false }
    }

    /// `None` if the key's `Serialize` impl fails.
    #[inline(always)]
    pub(crate) fn encode<K: CacheKey + ?Sized>(&mut self, key: &K) -> Option<Encoded<'_>> {
        self.value(key).ok()?;
        Some(Encoded { kind: self.kind, key: self.packer.finish() })
    }

    /// Other types than `Uuid` keep their text, since the compact form of some leaves fields out.
    #[inline(always)]
    fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.is_uuid = matches!(type_name::<T>(), "uuid::Uuid" | "&uuid::Uuid" | "&&uuid::Uuid");
        value.serialize(self)
    }

    #[inline(always)]
    fn out(&mut self) -> &mut Packer {
        self.somes = 0;
        &mut self.packer
    }

    #[inline(always)]
    fn note(&mut self, part: u64) {
        self.kind = (self.kind.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    #[inline]
    fn note_type(&mut self, name: &str) {
        self.note(xxh3_64(name.as_bytes()));
    }

    #[inline(always)]
    fn word(&mut self, text: &str) {
        let (out, text) = (self.out(), text.as_bytes());
        if let Some(number) = parse_number(text) {
            out.number(number);
        } else if let Some(uuid) = parse_uuid(text) {
            out.uuid(uuid);
        } else if text.is_empty() {
            (0..2).for_each(|_| out.mark(b'"'));
        } else {
            out.text(text);
        }
    }

    #[inline(always)]
    fn integer<I: itoa::Integer + TryInto<u64>>(&mut self, integer: I) -> fmt::Result {
        self.note(Kind::Integer as u64);
        match integer.try_into() {
            Ok(number) => self.out().number(number),
            Err(_) => self.out().text(itoa::Buffer::new().format(integer).as_bytes()),
        }
        Ok(())
    }

    #[inline(always)]
    fn open(&mut self, order: Order) -> Result<Group<'_>, Error> {
        self.note(Kind::Group as u64);
        self.packer.enter_group();
        self.out().mark(b'(');
        let sorted = match order {
            Order::Kept => None,
            Order::Sorted => Some(Sorted { start: self.packer.spill().len(), items: Vec::new() }),
        };
        Ok(Group { buffer: self, is_empty: true, sorted })
    }

    #[inline]
    fn open_named(&mut self, name: &str, variant: Option<&str>) -> Result<Group<'_>, Error> {
        self.note_type(name);
        if let Some(variant) = variant {
            self.packer.enter_group();
            self.word(variant);
        }
        self.open(Order::Kept)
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
    is_empty: bool,
    sorted: Option<Sorted>,
}

struct Sorted {
    start: usize,
    /// The bytes and kind of each finished item.
    items: Vec<(Vec<u8>, u64)>,
}

impl Sorted {
    fn write(mut self, buffer: &mut KeyBuffer) {
        self.items.sort_by_cached_key(|(packed, kind)| (KeyRef::Long(packed).spelling(), *kind));
        for (position, (packed, kind)) in self.items.iter().enumerate() {
            if position > 0 {
                buffer.out().mark(b',');
            }
            buffer.out().text(packed);
            buffer.note(*kind);
        }
    }
}

impl Group<'_> {
    #[inline(always)]
    fn begin_item(&mut self) {
        if let Some(sorted) = &mut self.sorted {
            sorted.items.push((Vec::new(), std::mem::take(&mut self.buffer.kind)));
        } else if !std::mem::take(&mut self.is_empty) {
            self.buffer.out().mark(b',');
        }
    }

    #[inline(always)]
    fn end_item<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.buffer.value(value)?;
        if let Some(Sorted { start, items }) = &mut self.sorted
            && let Some((packed, kind)) = items.last_mut()
        {
            *packed = self.buffer.packer.spill().split_off(*start);
            std::mem::swap(kind, &mut self.buffer.kind);
        }
        Ok(())
    }

    #[inline(always)]
    fn item<T: Serialize + ?Sized>(&mut self, field: Option<&str>, value: &T) -> fmt::Result {
        self.begin_item();
        if let Some(field) = field {
            self.buffer.word(field);
            self.buffer.out().mark(b'=');
        }
        self.end_item(value)
    }

    #[inline(always)]
    fn close(self) -> fmt::Result {
        if let Some(sorted) = self.sorted {
            sorted.write(self.buffer);
        }
        self.buffer.out().mark(b')');
        Ok(())
    }
}

macro_rules! integers {
    ($($method:ident($integer:ty))*) => {$(
        #[inline(always)]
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

    #[inline(always)]
    fn is_human_readable(&self) -> bool {
        !self.is_uuid
    }

    #[inline]
    fn serialize_bool(self, value: bool) -> fmt::Result {
        self.note(Kind::Bool as u64);
        self.write_str(if value { "true" } else { "false" })
    }

    fn serialize_f32(self, value: f32) -> fmt::Result {
        self.serialize_f64(value.into())
    }

    fn serialize_f64(self, value: f64) -> fmt::Result {
        self.note(Kind::Float as u64);
        write!(self, "{value:?}")
    }

    fn serialize_char(self, value: char) -> fmt::Result {
        self.serialize_str(value.encode_utf8(&mut [0; 4]))
    }

    #[inline]
    fn serialize_str(self, text: &str) -> fmt::Result {
        self.note(Kind::Text as u64);
        self.word(text);
        Ok(())
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        let Some(uuid) = bytes.try_into().ok().filter(|_| self.is_uuid) else {
            return self.collect_seq(bytes);
        };
        self.note(Kind::Text as u64);
        self.out().uuid(uuid);
        Ok(())
    }

    fn serialize_none(self) -> fmt::Result {
        self.note(Kind::None as u64);
        (0..=self.somes).for_each(|_| self.out().mark(b'~'));
        Ok(())
    }

    #[inline]
    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        self.somes += 1;
        self.value(value)
    }

    #[inline]
    fn serialize_unit(self) -> fmt::Result {
        self.open(Order::Kept)?.close()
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
        self.word(variant);
        Ok(())
    }

    #[inline]
    fn serialize_newtype_struct<T: Serialize + ?Sized>(
        self,
        name: &'static str,
        value: &T,
    ) -> fmt::Result {
        self.note_type(name);
        self.value(value)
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
        self.open(Order::Kept)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Group<'a>, Error> {
        self.open(Order::Kept)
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
        self.open(Order::Sorted)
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
        let mut group = self.open(Order::of::<I>(Order::Kept))?;
        items.into_iter().try_for_each(|item| group.serialize_element(&item))?;
        group.close()
    }

    fn collect_map<K: Serialize, V: Serialize, I: IntoIterator<Item = (K, V)>>(
        self,
        entries: I,
    ) -> fmt::Result {
        let mut group = self.open(Order::of::<I>(Order::Sorted))?;
        entries.into_iter().try_for_each(|(key, value)| group.serialize_entry(&key, &value))?;
        group.close()
    }
}

macro_rules! groups {
    ($($group:ident::$method:ident($($field:ident)?))*) => {$(
        impl ser::$group for Group<'_> {
            type Ok = ();
            type Error = Error;

            #[inline(always)]
            fn $method<T: Serialize + ?Sized>(&mut self, $($field: &'static str,)? value: &T) -> fmt::Result {
                self.item(None$(.or(Some($field)))?, value)
            }

            #[inline(always)]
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
        self.buffer.value(key)?;
        self.buffer.out().mark(b'=');
        Ok(())
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.end_item(value)
    }

    fn end(self) -> fmt::Result {
        self.close()
    }
}
