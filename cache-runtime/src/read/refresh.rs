//! Moves a load, and the borrows that it needs, to a task of its own.

use crate::background;
use crate::context::Context;
use std::borrow::Borrow;
use tokio::runtime::Handle;

/// An old value whose refresh this call must start.
pub struct Refresh<R> {
    pub(super) old: R,
}

impl<R: Send + 'static> Refresh<R> {
    /// Starts `load` in the background and gives the old value.
    pub async fn spawn(self, load: impl Future<Output = R> + Send + 'static) -> R {
        let runtime = Handle::try_current().unwrap_or_else(|_| background::runtime().clone());
        runtime.spawn(load);
        self.old
    }
}

impl Context {
    /// What a background load inherits from the call that starts it.
    pub(super) fn detached(&self) -> Self {
        Self { manager: self.manager.clone(), ..Self::default() }
    }
}

/// An argument that a background refresh can take along.
#[diagnostic::on_unimplemented(
    message = "a background refresh cannot own `{Self}`",
    label = "must be `Send + 'static`, or a shared borrow of something that is `Clone + Send + Sync`",
    note = "use `logical_expire = \"inline\"`: one caller refreshes and waits, and no bound is added"
)]
pub trait Portable {}

#[diagnostic::do_not_recommend]
impl<T: Send + 'static> Portable for T {}

/// Checks an argument that is passed by value.
pub fn portable<T: Portable>(_: &T) {}

/// The target of a borrowed argument that a background refresh can copy.
#[diagnostic::on_unimplemented(
    message = "a background refresh cannot own a copy of `{Self}`",
    label = "must be `Clone + Send + Sync + 'static`",
    note = "derive `Clone`, pass an `Arc`, or use `logical_expire = \"inline\"`: one caller refreshes and waits, and no bound is added"
)]
pub trait Copyable {
    /// A copy that can be lent in the original's place.
    fn copy(&self) -> Box<dyn Borrow<Self> + Send + Sync>;
}

#[diagnostic::do_not_recommend]
impl<T: ToOwned<Owned: Send + Sync> + Sync + ?Sized + 'static> Copyable for T {
    fn copy(&self) -> Box<dyn Borrow<Self> + Send + Sync> {
        Box::new(self.to_owned())
    }
}

/// A copy of a borrowed argument.
pub struct Owned<T: ?Sized>(Box<dyn Borrow<T> + Send + Sync>);

/// Copies what `borrowed` points to.
pub fn owned<T: Copyable + ?Sized>(borrowed: &T) -> Owned<T> {
    Owned(borrowed.copy())
}

impl<T: ?Sized> Owned<T> {
    /// Lends the copy.
    pub fn lend(&self) -> &T {
        (*self.0).borrow()
    }
}
