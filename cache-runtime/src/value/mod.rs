//! What can be cached, and the type-erased form in which the read and write paths carry it.

mod exact;
mod packing;

pub use packing::Encoding;
pub(crate) use packing::Packing;

use crate::store::Token;
use crate::store::memory::{AnyTable, Table};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::any::{Any, TypeId, type_name};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

/// A value that can be cached in the process.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "must be `Clone + Send + Sync + 'static`",
    note = "derive `Clone` for it, or return it in an `Arc`"
)]
pub trait LocalValue: Clone + Send + Sync + 'static {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> LocalValue for T {}

/// A value that can be cached in the process and on Redis.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "must be `Clone + Send + Sync + 'static`, `Serialize` and `Deserialize`",
    note = "add `#[derive(Clone, serde::Serialize, serde::Deserialize)]` to it",
    note = "a value that should stay in the process needs no serde: add the `local` option"
)]
pub trait CacheValue: Clone + Send + Sync + 'static + Serialize + DeserializeOwned {}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static + Serialize + DeserializeOwned> CacheValue for T {}

pub(crate) type Object = Arc<dyn Any + Send + Sync>;

/// A cached answer: a value, or `None` for "absent".
pub(crate) type Answer = Option<Object>;

/// The operations of one cached type, so that only the hit path is compiled per type.
pub(crate) struct ValueType {
    pub(crate) id: TypeId,
    /// Of the type's name.
    pub(crate) digest: fn() -> u64,
    /// Given whether the function can return "absent": see [`hides_outcome`].
    pub(crate) hides_outcome: fn(bool) -> bool,
    pub(crate) new_table: fn(&'static ValueType) -> Box<dyn AnyTable>,
    /// `None` for a type that never leaves the process.
    pub(crate) wire: Option<Wire>,
}

pub(crate) struct Wire {
    /// Gives `None` for a value that JSON cannot carry exactly.
    pub(crate) encode: fn(&Object, Encoding) -> Option<Vec<u8>>,
    pub(crate) decode: fn(&[u8], Encoding) -> Option<Object>,
}

impl ValueType {
    const fn of<T: LocalValue>(wire: Option<Wire>) -> Self {
        Self {
            id: TypeId::of::<T>(),
            digest: digest::<T>,
            hides_outcome: hides_outcome::<T>,
            new_table: Table::<T>::boxed,
            wire,
        }
    }
}

/// Generic, as is the next, so that the optimizer can work it out.
fn digest<T>() -> u64 {
    xxh3_64(type_name::<T>().as_bytes())
}

/// Whether this is a `Result` or an `Option` that the function's signature did not show as one.
/// Storing it would cache errors, or keep absent entries for the whole `ttl`.
fn hides_outcome<T>(optional: bool) -> bool {
    type_name::<T>().starts_with("core::result::Result<")
        || (!optional && type_name::<T>().starts_with("core::option::Option<"))
}

/// Digests what must match for an entry to be read: its type, key kind and version.
#[inline]
pub(crate) fn format(type_digest: u64, key_kind: u64, version: u32) -> u64 {
    type_digest ^ key_kind ^ u64::from(version).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

/// What an entry's tags add to its format, in any order. `None` if a tag has no stamp.
#[inline]
pub(crate) fn tag_digest(mut stamps: impl Iterator<Item = Option<Token>>) -> Option<u64> {
    stamps.try_fold(0, |sum: u64, stamp| Some(sum.wrapping_add(xxh3_64(&stamp?.0.to_le_bytes()))))
}

/// Proof that `T` can be cached. Making one is the only step with bounds on `T`, so a missing
/// derive is a single compile error.
pub struct Codec<T> {
    pub(crate) erased: &'static ValueType,
    pub(crate) copy: fn(&T) -> T,
    pub(crate) wrap: fn(T) -> Object,
    pub(crate) unwrap: fn(Object) -> Option<T>,
}

impl<T> Clone for Codec<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Codec<T> {}

impl<T: LocalValue> Codec<T> {
    #[inline]
    pub(crate) fn new(erased: &'static ValueType) -> Self {
        Self {
            erased,
            copy: T::clone,
            wrap: |value| Arc::new(value),
            unwrap: |object| object.downcast().ok().map(Arc::unwrap_or_clone),
        }
    }

    #[inline]
    pub(crate) fn local() -> Self {
        Self::new(const { &ValueType::of::<T>(None) })
    }
}

impl<T: CacheValue> Codec<T> {
    /// MessagePack has field names and text forms, so that serde's attributes work as they do in JSON.
    const WIRE: Wire = Wire {
        encode: |object, encoding| {
            let value = object.downcast_ref::<T>().filter(exact::survives_json)?;
            match encoding {
                #[cfg(feature = "msgpack")]
                Encoding::MessagePack => {
                    let mut writer = rmp_serde::Serializer::new(Vec::new())
                        .with_struct_map()
                        .with_human_readable();
                    value.serialize(&mut writer).ok().map(|()| writer.into_inner())
                }
                _ => serde_json::to_vec(value).ok().filter(|_| encoding == Encoding::Json),
            }
        },
        decode: |bytes, encoding| {
            let value = match encoding {
                #[cfg(feature = "msgpack")]
                Encoding::MessagePack => T::deserialize(
                    &mut rmp_serde::Deserializer::from_read_ref(bytes).with_human_readable(),
                )
                .ok(),
                // Checking all of the text at once is quicker than checking each of its strings.
                _ => serde_json::from_str::<T>(str::from_utf8(bytes).ok()?)
                    .ok()
                    .filter(|_| encoding == Encoding::Json),
            };
            Some(Arc::new(value?))
        },
    };

    #[inline]
    pub(crate) fn shared() -> Self {
        Self::new(const { &ValueType::of::<T>(Some(Self::WIRE)) })
    }
}

impl<T> Codec<T> {
    pub(crate) fn answer(&self, value: Option<&T>) -> Answer {
        value.map(|value| (self.wrap)((self.copy)(value)))
    }
}
