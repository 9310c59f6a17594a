//! Shared ownership that skips the count where it can.

use std::ops::Deref;
use std::sync::Arc;

/// An `Arc`, or a value that lasts as long as the process. Each miss clones several of these, and
/// threads that share a count queue for its cache line.
pub(crate) enum Share<T: 'static> {
    Counted(Arc<T>),
    Forever(&'static T),
}

impl<T> Share<T> {
    pub(crate) fn new(value: T) -> Self {
        Self::Counted(Arc::new(value))
    }

    /// Keeps the value for good.
    pub(crate) fn leak(self) -> Self {
        Self::Forever(Box::leak(Box::new(self)))
    }

    /// Equal for shares of one value.
    pub(crate) fn identity(&self) -> usize {
        std::ptr::from_ref::<T>(self).addr()
    }
}

impl<T> Clone for Share<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Counted(value) => Self::Counted(value.clone()),
            Self::Forever(value) => Self::Forever(value),
        }
    }
}

impl<T> Deref for Share<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        match self {
            Self::Counted(value) => value,
            Self::Forever(value) => value,
        }
    }
}
