//! The four return shapes: `T`, `Option<T>`, `Result<T, E>` and `Result<Option<T>, E>`.

use crate::value::{CacheValue, Codec, LocalValue};
use std::marker::PhantomData;

/// A return type from which a `T` is cached: `T`, `Option<T>`, `Result<T, E>` or
/// `Result<Option<T>, E>`. `Err` is never stored, and `None` is stored as "absent".
#[diagnostic::on_unimplemented(
    message = "a cache of `{T}` cannot be filled from `{Self}`",
    note = "return `T`, `Option<T>`, `Result<T, E>` or `Result<Option<T>, E>`, where `T` is `{T}`"
)]
pub trait Outcome<T>: Sized {
    /// What is inside `Ok`, or the whole value if there is no `Result`.
    type Success;

    #[doc(hidden)]
    const OPTIONAL: bool;

    /// Takes the success value out, or gives a failure back whole.
    #[doc(hidden)]
    fn split(self) -> Result<Self::Success, Self>;

    #[doc(hidden)]
    fn succeed(success: Self::Success) -> Self;

    #[doc(hidden)]
    fn value(success: &Self::Success) -> Option<&T>;

    /// `None` if the answer is "absent" and this shape cannot say so.
    #[doc(hidden)]
    fn from_answer(answer: Option<T>) -> Option<Self::Success>;
}

impl<T> Outcome<T> for T {
    type Success = T;
    const OPTIONAL: bool = false;

    fn split(self) -> Result<T, Self> {
        Ok(self)
    }

    fn succeed(success: T) -> Self {
        success
    }

    fn value(success: &T) -> Option<&T> {
        Some(success)
    }

    fn from_answer(answer: Option<T>) -> Option<T> {
        answer
    }
}

impl<T> Outcome<T> for Option<T> {
    type Success = Self;
    const OPTIONAL: bool = true;

    fn split(self) -> Result<Self, Self> {
        Ok(self)
    }

    fn succeed(success: Self) -> Self {
        success
    }

    fn value(success: &Self) -> Option<&T> {
        success.as_ref()
    }

    fn from_answer(answer: Self) -> Option<Self> {
        Some(answer)
    }
}

macro_rules! fallible {
    ($($success:ty),*) => {$(
        impl<T, E> Outcome<T> for Result<$success, E> {
            type Success = $success;
            const OPTIONAL: bool = <$success as Outcome<T>>::OPTIONAL;

            fn split(self) -> Result<$success, Self> {
                self.map_err(Err)
            }

            fn succeed(success: $success) -> Self {
                Ok(success)
            }

            fn value(success: &$success) -> Option<&T> {
                <$success as Outcome<T>>::value(success)
            }

            fn from_answer(answer: Option<T>) -> Option<$success> {
                <$success as Outcome<T>>::from_answer(answer)
            }
        }
    )*};
}

fallible!(T, Option<T>);

/// A return type that `guard` and `bloom` can answer for.
#[diagnostic::on_unimplemented(
    message = "`guard` and `bloom` answer \"absent\", which `{Self}` cannot express",
    label = "needs a function that returns `Option<T>` or `Result<Option<T>, E>`",
    note = "return an `Option`, or remove the option; to run the body without the cache, use `condition`"
)]
pub trait MayBeAbsent {
    /// `None` or `Ok(None)`.
    fn absent() -> Self;
}

#[diagnostic::do_not_recommend]
impl<T> MayBeAbsent for Option<T> {
    fn absent() -> Self {
        None
    }
}

#[diagnostic::do_not_recommend]
impl<T, E> MayBeAbsent for Result<Option<T>, E> {
    fn absent() -> Self {
        Ok(None)
    }
}

/// Says that a function returns `R`, from which a `T` is cached.
pub struct Shape<R, T>(PhantomData<fn() -> (R, T)>);

impl<R, T> Clone for Shape<R, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<R, T> Copy for Shape<R, T> {}

impl<R, T> Shape<R, T> {
    pub(crate) const NEW: Self = Self(PhantomData);

    /// Stands in a branch that is never taken, to give an async block the declared return type.
    pub fn output(self) -> R {
        unreachable!("only named for its type")
    }
}

/// The codec of a function whose values may go to Redis.
#[inline]
pub fn shared<R, T: CacheValue>(_: Shape<R, T>) -> Codec<T> {
    Codec::shared()
}

/// The codec of a function whose values stay in the process.
#[inline]
pub fn local<R, T: LocalValue>(_: Shape<R, T>) -> Codec<T> {
    Codec::local()
}

/// Finds a return type's `Shape` by type, so aliases work: `(&&&Returns::<R>::PROBE).shape()`
/// resolves to the impl of [`Probe`] with the most references that fits `R`.
pub struct Returns<R>(PhantomData<fn() -> R>);

impl<R> Returns<R> {
    /// The value to call [`Probe::shape`] on.
    pub const PROBE: Self = Self(PhantomData);
}

/// See [`Returns`].
pub trait Probe<R> {
    /// The type that is stored.
    type Value;

    /// The shape of `R`.
    fn shape(&self) -> Shape<R, Self::Value> {
        Shape::NEW
    }
}

impl<T, E> Probe<Result<Option<T>, E>> for &&Returns<Result<Option<T>, E>> {
    type Value = T;
}

impl<T, E> Probe<Result<T, E>> for &Returns<Result<T, E>> {
    type Value = T;
}

impl<T> Probe<Option<T>> for &Returns<Option<T>> {
    type Value = T;
}

impl<T> Probe<T> for Returns<T> {
    type Value = T;
}
