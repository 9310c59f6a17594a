//! The library's own thread. Work that must outlive a caller, or the caller's runtime, runs here.

use futures_util::future::BoxFuture;
use once_cell::sync::Lazy;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use tokio::runtime::{Builder, Handle};
use tokio::task::AbortHandle;

static RUNTIME: Lazy<Handle> = Lazy::new(|| {
    let runtime = Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("the system refused the cache's background runtime");
    let handle = runtime.handle().clone();
    std::thread::Builder::new()
        .name("cache-runtime".into())
        .spawn(move || runtime.block_on(std::future::pending::<()>()))
        .expect("the system refused the cache's background thread");
    handle
});

pub(crate) fn runtime() -> &'static Handle {
    &RUNTIME
}

/// A background task that stops with its owner.
pub(crate) struct Task(AbortHandle);

impl Task {
    pub(crate) fn spawn(work: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(runtime().spawn(work).abort_handle())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// A future that runs to its end in the background if its caller goes away.
pub(crate) struct Uncancellable<T: Send + 'static>(Option<BoxFuture<'static, T>>);

impl<T: Send + 'static> Uncancellable<T> {
    pub(crate) fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)))
    }
}

impl<T: Send + 'static> Future for Uncancellable<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let work = self.0.as_mut().expect("polled after completion");
        let output = ready!(work.as_mut().poll(cx));
        self.0 = None;
        Poll::Ready(output)
    }
}

impl<T: Send + 'static> Drop for Uncancellable<T> {
    fn drop(&mut self) {
        if let Some(work) = self.0.take() {
            runtime().spawn(work);
        }
    }
}
