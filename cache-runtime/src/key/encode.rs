//! The serializer that spells keys. `docs/formats.md` gives the grammar.

use super::RESERVED;
use super::packed::pack_word;
use percent_encoding::utf8_percent_encode;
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

/// True only of bytes that are not [`RESERVED`], though not of all those.
#[inline]
pub(super) fn is_surely_plain(byte: u8) -> bool {
    matches!(byte, b'-'..=b'z') & (byte != b'=')
}

/// With no early exit, each chunk is a few vector instructions.
#[inline]
fn is_all_plain(text: &[u8]) -> bool {
    let is_plain = |bytes: &[u8]| bytes.iter().fold(true, |all, byte| all & is_surely_plain(*byte));
    match text.last_chunk::<16>() {
        Some(last) => {
            is_plain(last) && text.as_chunks::<16>().0.iter().all(|chunk| is_plain(chunk))
        }
        None => is_plain(text),
    }
}

/// Takes the pieces of a key's spelling.
pub(super) trait Sink {
    fn text(&mut self, text: &[u8]) -> fmt::Result;

    fn number(&mut self, number: u64) -> fmt::Result;

    fn uuid(&mut self, uuid: [u8; 16]) -> fmt::Result;

    /// The text so far, by which items are sorted, if this sink keeps it.
    fn spelling(&mut self) -> Result<&mut Vec<u8>, Error>;
}

pub(super) struct Encoder<S> {
    pub(super) sink: S,
    pub(super) kind: u64,
    /// `Some`s entered since the last byte was written, which tells `Some(None)` from `None`.
    somes: usize,
    /// Whether the value at hand is a `Uuid`, which is asked for its bytes instead of its text.
    is_uuid: bool,
}

impl<S: Sink> Write for Encoder<S> {
    #[inline(always)]
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.somes = 0;
        self.sink.text(text.as_bytes())
    }
}

impl<S: Sink> Encoder<S> {
    #[inline(always)]
    pub(super) fn new(sink: S) -> Self {
        Self { sink, kind: 0, somes: 0, is_uuid: false }
    }

    /// Other types keep their text, since the compact form of some leaves fields out.
    #[inline(always)]
    pub(super) fn value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.is_uuid = matches!(type_name::<T>(), "uuid::Uuid" | "&uuid::Uuid" | "&&uuid::Uuid");
        value.serialize(self)
    }

    #[inline(always)]
    fn note(&mut self, part: u64) {
        self.kind = (self.kind.rotate_left(23) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }

    #[inline]
    fn note_type(&mut self, name: &str) {
        self.note(xxh3_64(name.as_bytes()));
    }

    #[inline]
    fn word(&mut self, text: &str) -> fmt::Result {
        self.somes = 0;
        if let Some(packed) = pack_word(&mut self.sink, text.as_bytes()) {
            packed
        } else if text.is_empty() {
            self.write_str("\"\"")
        } else if is_all_plain(text.as_bytes()) {
            self.write_str(text)
        } else {
            utf8_percent_encode(text, RESERVED).try_for_each(|piece| self.write_str(piece))
        }
    }

    #[inline(always)]
    fn integer<I: itoa::Integer + TryInto<u64>>(&mut self, integer: I) -> fmt::Result {
        self.note(Kind::Integer as u64);
        self.somes = 0;
        match integer.try_into() {
            Ok(number) => self.sink.number(number),
            Err(_) => self.write_str(itoa::Buffer::new().format(integer)),
        }
    }

    #[inline(always)]
    fn open(&mut self, order: Order) -> Result<Group<'_, S>, Error> {
        self.note(Kind::Group as u64);
        self.write_str("(")?;
        let sorted = match order {
            Order::Kept => None,
            Order::Sorted => Some(Sorted { start: self.sink.spelling()?.len(), items: Vec::new() }),
        };
        Ok(Group { encoder: self, is_empty: true, sorted })
    }

    #[inline]
    fn open_named(&mut self, name: &str, variant: Option<&str>) -> Result<Group<'_, S>, Error> {
        self.note_type(name);
        variant.map_or(Ok(()), |variant| self.word(variant))?;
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
pub(super) struct Group<'a, S> {
    encoder: &'a mut Encoder<S>,
    is_empty: bool,
    sorted: Option<Sorted>,
}

struct Sorted {
    start: usize,
    /// The text and kind of each finished item.
    items: Vec<(Vec<u8>, u64)>,
}

impl<S: Sink> Group<'_, S> {
    #[inline(always)]
    fn begin_item(&mut self) -> fmt::Result {
        if let Some(sorted) = &mut self.sorted {
            sorted.items.push((Vec::new(), std::mem::take(&mut self.encoder.kind)));
        } else if !std::mem::take(&mut self.is_empty) {
            self.encoder.write_str(",")?;
        }
        Ok(())
    }

    #[inline(always)]
    fn end_item<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.encoder.value(value)?;
        if let Some(Sorted { start, items }) = &mut self.sorted
            && let Some((text, kind)) = items.last_mut()
        {
            *text = self.encoder.sink.spelling()?.split_off(*start);
            std::mem::swap(kind, &mut self.encoder.kind);
        }
        Ok(())
    }

    #[inline(always)]
    fn item<T: Serialize + ?Sized>(&mut self, field: Option<&str>, value: &T) -> fmt::Result {
        self.begin_item()?;
        if let Some(field) = field {
            self.encoder.word(field)?;
            self.encoder.write_str("=")?;
        }
        self.end_item(value)
    }

    #[inline(always)]
    fn close(self) -> fmt::Result {
        if let Some(Sorted { mut items, .. }) = self.sorted {
            items.sort_unstable();
            items.iter().for_each(|(_, kind)| self.encoder.note(*kind));
            let texts: Vec<_> = items.into_iter().map(|(text, _)| text).collect();
            self.encoder.sink.text(&texts.join(&b','))?;
        }
        self.encoder.write_str(")")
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

impl<'a, S: Sink> ser::Serializer for &'a mut Encoder<S> {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Group<'a, S>;
    type SerializeTuple = Group<'a, S>;
    type SerializeTupleStruct = Group<'a, S>;
    type SerializeTupleVariant = Group<'a, S>;
    type SerializeMap = Group<'a, S>;
    type SerializeStruct = Group<'a, S>;
    type SerializeStructVariant = Group<'a, S>;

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
        self.word(text)
    }

    #[inline(always)]
    fn serialize_bytes(self, bytes: &[u8]) -> fmt::Result {
        let Some(uuid) = bytes.try_into().ok().filter(|_| self.is_uuid) else {
            return self.collect_seq(bytes);
        };
        self.note(Kind::Text as u64);
        self.somes = 0;
        self.sink.uuid(uuid)
    }

    fn serialize_none(self) -> fmt::Result {
        self.note(Kind::None as u64);
        (0..=self.somes).try_for_each(|_| self.write_str("~"))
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
        self.word(variant)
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

    fn serialize_seq(self, _: Option<usize>) -> Result<Group<'a, S>, Error> {
        self.open(Order::Kept)
    }

    #[inline(always)]
    fn serialize_tuple(self, _: usize) -> Result<Group<'a, S>, Error> {
        self.open(Order::Kept)
    }

    fn serialize_tuple_struct(self, name: &'static str, _: usize) -> Result<Group<'a, S>, Error> {
        self.open_named(name, None)
    }

    fn serialize_tuple_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Group<'a, S>, Error> {
        self.open_named(name, Some(variant))
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Group<'a, S>, Error> {
        self.open(Order::Sorted)
    }

    fn serialize_struct(self, name: &'static str, _: usize) -> Result<Group<'a, S>, Error> {
        self.open_named(name, None)
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        _: u32,
        variant: &'static str,
        _: usize,
    ) -> Result<Group<'a, S>, Error> {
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
        impl<S: Sink> ser::$group for Group<'_, S> {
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

impl<S: Sink> SerializeMap for Group<'_, S> {
    type Ok = ();
    type Error = Error;

    fn serialize_key<T: Serialize + ?Sized>(&mut self, key: &T) -> fmt::Result {
        self.begin_item()?;
        self.encoder.value(key)?;
        self.encoder.write_str("=")
    }

    fn serialize_value<T: Serialize + ?Sized>(&mut self, value: &T) -> fmt::Result {
        self.end_item(value)
    }

    fn end(self) -> fmt::Result {
        self.close()
    }
}
