//! The write path. This file is the part that is compiled per function.

mod invalidation;
mod pending;
mod put;
mod removal;
mod repeats;
mod single;
mod transaction;

pub use invalidation::Invalidation;
pub(crate) use put::{replace, seize};
pub(crate) use repeats::Repeats;
pub(crate) use single::Write;
pub(crate) use transaction::Transaction;

use crate::binding::Binding;
use crate::context::Context;
use crate::outcome::{Outcome, Shape};
use crate::share::Share;
use crate::site::{Site, Target};
use crate::value::Codec;
use pending::Pending;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;

/// The `#[cache_put]` and `#[cache_evict]` attributes' part in one call.
pub struct Writes<R, T> {
    pending: Pending,
    /// Present if there is a put.
    codec: Option<Codec<T>>,
    _shape: Shape<R, T>,
}

impl<R: Outcome<T>, T> Writes<R, T> {
    /// Begins a call that has no writes yet.
    pub fn new(shape: Shape<R, T>) -> Self {
        Self {
            pending: Pending::new(Context::with(|context| context.transaction.clone())),
            codec: None,
            _shape: shape,
        }
    }

    /// Declares an eviction.
    pub fn evict(&mut self, target: Target<'_>) -> &mut Write {
        let binding = Context::with(|context| target.bind(context).clone());
        self.add(Some(target.site), binding, None)
    }

    /// Declares a put.
    pub fn put(&mut self, target: Target<'_>, codec: Codec<T>) -> &mut Write {
        let binding = Context::with(|context| target.bind(context).clone());
        self.add(Some(target.site), binding, Some(codec))
    }

    pub(crate) fn add(
        &mut self,
        site: Option<&'static Site>,
        binding: Share<Binding>,
        put: Option<Codec<T>>,
    ) -> &mut Write {
        let write = self.pending.writes.push_mut(Write::evict(site, binding));
        if let Some(codec) = put {
            self.codec = put;
            write.make_put(codec.erased, R::OPTIONAL);
        }
        write
    }

    /// Whether a put was declared.
    pub fn has_put(&self) -> bool {
        self.codec.is_some()
    }

    /// The write that `site` declared, if it did.
    pub fn of(&mut self, site: &'static Site) -> Option<&mut Write> {
        self.pending
            .writes
            .iter_mut()
            .find(|write| write.site.is_some_and(|own| std::ptr::eq(own, site)))
    }

    /// Runs the early evictions and `body`. Continues with its success, or breaks with its failure.
    pub fn run(
        &mut self,
        body: impl Future<Output = R>,
    ) -> impl Future<Output = ControlFlow<R, R::Success>> {
        self.run_boxed(Box::pin(body))
    }

    async fn run_boxed(
        &mut self,
        body: Pin<Box<impl Future<Output = R>>>,
    ) -> ControlFlow<R, R::Success> {
        self.pending.begin().await;
        match self.pending.run(body).await.split() {
            Ok(success) => Continue(success),
            Err(failure) => {
                self.pending.fail();
                Break(failure)
            }
        }
    }

    /// Applies the writes after a success, and gives the function's output.
    pub async fn finish(mut self, success: R::Success) -> R {
        let answer = self.codec.map(|codec| codec.answer(R::value(&success)));
        self.pending.finish(answer).await;
        R::succeed(success)
    }

    /// Applies the `on_error` evictions, and gives `failure` back.
    pub async fn finish_failed(mut self, failure: R) -> R {
        self.pending.finish(None).await;
        failure
    }

    /// [`run`](Self::run), then [`finish`](Self::finish), for a call with no `on_error`.
    pub fn invoke(mut self, body: impl Future<Output = R>) -> impl Future<Output = R> {
        let body = Box::pin(body);
        async move {
            let success = match self.run_boxed(body).await {
                Continue(success) => success,
                Break(failure) => return failure,
            };
            self.finish(success).await
        }
    }
}
