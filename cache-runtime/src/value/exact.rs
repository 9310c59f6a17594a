//! Finds the values that JSON would silently change: it writes `null` for a number that is not
//! finite, and for a `Some` around anything that is itself `null`.

use serde::ser::{self, Serialize};
use std::fmt::{self, Error};

pub(super) fn survives_json<T: Serialize>(value: &T) -> bool {
    value.serialize(Inspector::Anywhere).is_ok()
}

#[derive(Clone, Copy, PartialEq)]
enum Inspector {
    Anywhere,
    InsideSome,
}

fn require(exact: bool) -> fmt::Result {
    exact.then_some(()).ok_or(Error)
}

macro_rules! accept {
    ($accepted:expr => $output:ty: $($method:ident($($argument:ty),*))*) => {$(
        fn $method(self, $(_: $argument),*) -> Result<$output, Error> {
            Ok($accepted)
        }
    )*};
}

type Name = &'static str;

impl ser::Serializer for Inspector {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Self;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    accept! { () => ():
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_unit_variant(Name, u32, Name)
    }

    accept! { Self::Anywhere => Self:
        serialize_seq(Option<usize>) serialize_map(Option<usize>) serialize_tuple(usize)
        serialize_struct(Name, usize) serialize_struct_variant(Name, u32, Name, usize)
        serialize_tuple_struct(Name, usize) serialize_tuple_variant(Name, u32, Name, usize)
    }

    fn serialize_f32(self, number: f32) -> fmt::Result {
        require(number.is_finite())
    }

    fn serialize_f64(self, number: f64) -> fmt::Result {
        require(number.is_finite())
    }

    fn serialize_unit(self) -> fmt::Result {
        require(self != Self::InsideSome)
    }

    fn serialize_none(self) -> fmt::Result {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: Name) -> fmt::Result {
        self.serialize_unit()
    }

    fn serialize_some<T: Serialize + ?Sized>(self, value: &T) -> fmt::Result {
        value.serialize(Self::InsideSome)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: Name, value: &T) -> fmt::Result {
        value.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: Name,
        _: u32,
        _: Name,
        value: &T,
    ) -> fmt::Result {
        value.serialize(Self::Anywhere)
    }
}

macro_rules! compounds {
    ($($compound:ident { $($method:ident($($field:ty)?))* })*) => {$(
        impl ser::$compound for Inspector {
            type Ok = ();
            type Error = Error;

            $(fn $method<T: Serialize + ?Sized>(&mut self, $(_: $field,)? value: &T) -> fmt::Result {
                value.serialize(*self)
            })*

            fn end(self) -> fmt::Result {
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq { serialize_element() }
    SerializeTuple { serialize_element() }
    SerializeTupleStruct { serialize_field() }
    SerializeTupleVariant { serialize_field() }
    SerializeMap { serialize_key() serialize_value() }
    SerializeStruct { serialize_field(Name) }
    SerializeStructVariant { serialize_field(Name) }
}

#[cfg(test)]
mod tests {
    use super::survives_json;

    #[test]
    fn only_values_that_would_change_are_refused() {
        assert!(survives_json(&(
            1.5,
            None::<u8>,
            Some(Some(1)),
            Some([()]),
            Some(vec![None::<u8>])
        )));
        assert!(!survives_json(&vec![f64::NAN]));
        assert!(!survives_json(&Some(f32::INFINITY)));
        assert!(!survives_json(&[Some(None::<u8>)]));
        assert!(!survives_json(&Some(())));
        assert!(!survives_json(&Some(serde_json::Value::Null)));
    }
}
