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

/// The caller's runtime, or ours if it has none.
pub(crate) fn nearest_runtime() -> Handle {
    Handle::try_current().unwrap_or_else(|_| runtime().clone())
}

/// A future that runs to its end if its caller goes away. It stays on the caller's runtime, whose
/// timers it holds, and which would panic if they were polled after its shutdown.
pub(crate) struct Uncancellable<T: Send + 'static>(Option<BoxFuture<'static, T>>, Handle);

impl<T: Send + 'static> Uncancellable<T> {
    pub(crate) fn new(work: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Some(Box::pin(work)), nearest_runtime())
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
            self.1.spawn(work);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::time::Duration;

    #[test]
    fn uncancellable_work_is_never_polled_after_its_runtime_has_ended() {
        let ending = Builder::new_current_thread().enable_all().build().unwrap();
        let (ended, panicked) = std::sync::mpsc::channel();
        let mut work = None;
        ending.block_on(async {
            let work = work.insert(Uncancellable::new(async move {
                let timer =
                    std::panic::AssertUnwindSafe(tokio::time::sleep(Duration::from_hours(1)));
                let _ = ended.send(futures_util::FutureExt::catch_unwind(timer).await.is_err());
            }));
            futures_util::future::poll_immediate(work).await;
        });
        drop((ending, work));
        assert_ne!(panicked.recv(), Ok(true));
    }
}
