//! The read path. This file is the part that is compiled per function: the in-process hit, and the
//! conversions between the function's return type and the erased values that the rest works on.

mod batch;
mod claim;
mod flight;
mod flights;
mod hit;
mod lookup;
pub(crate) mod many;
pub(crate) mod refresh;
mod single;
mod stale;

pub(crate) use flights::Flights;

use crate::access::Access;
use crate::binding::Binding;
use crate::context::{Context, Mode};
use crate::key::{CacheKey, Encoded, Key, KeyBuffer, KeyList};
use crate::outcome::{Outcome, Shape};
use crate::share::Share;
use crate::site::{Site, Target};
use crate::value::{Answer, Codec};
use lookup::{Lookup, Options, Verdict};
use refresh::Refresh;
use single::Read;
use std::ops::ControlFlow::{self, Break, Continue};
use std::pin::Pin;

/// The `#[cacheable]` attributes' part in one call.
pub struct Reads<R, T> {
    /// Allocated when the hit path misses.
    slow: Option<Box<Slow<T>>>,
    options: Options,
    _shape: Shape<R, T>,
}

struct Slow<T> {
    lookup: Lookup,
    codec: Codec<T>,
    verdict: Option<Verdict>,
}

impl<R: Outcome<T>, T: 'static> Reads<R, T> {
    /// Begins a call that has no reads yet.
    #[inline]
    pub fn new(shape: Shape<R, T>) -> Self {
        Self { slow: None, options: Options::default(), _shape: shape }
    }

    /// Makes the body run even on a hit, for a put on the same function.
    #[inline]
    pub fn must_run(mut self, must_run: bool) -> Self {
        self.options.must_run = must_run;
        self
    }

    /// Says that the call will ask [`is_shed`](Self::is_shed) instead of queueing at `max_loads`.
    #[inline]
    pub fn with_fallback(mut self) -> Self {
        self.options.has_fallback = true;
        self
    }

    /// Gives an in-process hit at once. Otherwise notes the read for [`run`](Self::run).
    /// A debug build shares one copy among functions, and so compiles sooner.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn peek<K: CacheKey + ?Sized>(
        &mut self,
        target: Target<'_>,
        codec: Codec<T>,
        key: &K,
    ) -> Option<R> {
        // Two copies of the hit path, so that the usual one keeps all of its state in registers.
        if Context::is_set() {
            return self.peek_scoped(target, codec, key, Some(&[]));
        }
        self.peek_in(
            Context::NONE,
            target.bind(Context::NONE),
            Some(target.site),
            codec,
            key,
            Some(&[]),
        )
    }

    /// [`peek`](Self::peek), for an entry with tags.
    pub fn peek_tagged<K: CacheKey + ?Sized>(
        &mut self,
        target: Target<'_>,
        codec: Codec<T>,
        key: &K,
        tags: &KeyList,
    ) -> Option<R> {
        self.peek_scoped(target, codec, key, tags.keys())
    }

    #[inline(never)]
    fn peek_scoped<K: CacheKey + ?Sized>(
        &mut self,
        target: Target<'_>,
        codec: Codec<T>,
        key: &K,
        tags: Option<&[Key]>,
    ) -> Option<R> {
        Context::with(|context| {
            self.peek_in(context, target.bind(context), Some(target.site), codec, key, tags)
        })
    }

    /// `tags` is `None` if one failed to serialize.
    #[inline(always)]
    pub(crate) fn peek_in<K: CacheKey + ?Sized>(
        &mut self,
        context: &Context,
        binding: &Share<Binding>,
        site: Option<&'static Site>,
        codec: Codec<T>,
        key: &K,
        tags: Option<&[Key]>,
    ) -> Option<R> {
        let mut buffer = KeyBuffer::new();
        let (Some(key), Some(tags)) = (buffer.encode(key), tags) else {
            binding.warn_of_bad_key();
            return None;
        };
        if self.slow.is_none() && !self.options.must_run {
            let hit = binding.hit(
                context,
                key,
                tags,
                #[inline(always)]
                |value| R::from_answer(value.map(codec.copy)).map(R::succeed),
            );
            if hit.is_some() {
                return hit;
            }
        }
        self.enlist(context, binding, site, codec, key, tags);
        None
    }

    #[inline(never)]
    fn enlist(
        &mut self,
        context: &Context,
        binding: &Share<Binding>,
        site: Option<&'static Site>,
        codec: Codec<T>,
        key: Encoded<'_>,
        tags: &[Key],
    ) {
        if context.mode != Mode::Bypass && binding.accepts(codec.erased, R::OPTIONAL) {
            let read = || {
                Read::new(site, Access::new(binding, codec.erased, key, tags), R::OPTIONAL, context)
            };
            if let Some(slow) = &mut self.slow {
                return slow.lookup.reads.push(read());
            }
            let (context, started) = (context.clone(), Some(binding.cache.clock().now()));
            // Written into its box, and not copied there.
            self.slow = Some(Box::write(
                Box::new_uninit(),
                Slow {
                    lookup: Lookup::new([read()].into(), context, self.options, started),
                    codec,
                    verdict: None,
                },
            ));
        }
    }

    /// The read that `site` noted, if it is still part of this call.
    pub fn of(&mut self, site: &'static Site) -> Option<&mut Read> {
        let mut reads = self.slow.as_mut()?.lookup.reads.iter_mut();
        reads.find(|read| read.site.is_some_and(|own| std::ptr::eq(own, site)))
    }

    /// Reads without loading.
    pub(crate) async fn get(self) -> Option<R> {
        let mut slow = self.slow?;
        let answer = Box::pin(slow.lookup.get()).await?;
        Some(slow.output(answer))
    }

    /// Looks the keys up ahead of [`run`](Self::run), for a body that can run in the background.
    pub async fn look_ahead(&mut self) -> Option<Refresh<R>> {
        let slow = self.slow.as_mut()?;
        match slow.lookup.decide(true).await {
            Verdict::Refresh(old) => {
                slow.verdict = Some(Verdict::Run);
                let output = slow.output(old.answer.clone());
                Some(Refresh::new(&mut slow.lookup, old, output))
            }
            verdict => {
                slow.verdict = Some(verdict);
                None
            }
        }
    }

    /// Looks the keys up ahead of [`run`](Self::run), and says whether to give the `fallback`.
    pub async fn is_shed(&mut self) -> bool {
        let Some(slow) = &mut self.slow else { return false };
        if slow.verdict.is_none() {
            slow.verdict = Some(slow.lookup.decide(false).await);
        }
        matches!(slow.verdict, Some(Verdict::Shed))
    }

    /// Looks the keys up, and runs `body` if that gives no answer. Continues with a success that
    /// is yet to be stored, or breaks with the function's output.
    pub fn run(
        &mut self,
        body: impl Future<Output = R>,
    ) -> impl Future<Output = ControlFlow<R, R::Success>> {
        self.run_boxed(Box::pin(body))
    }

    /// The body is boxed so that the function's own future, which every hit creates, stays small.
    async fn run_boxed(
        &mut self,
        body: Pin<Box<impl Future<Output = R>>>,
    ) -> ControlFlow<R, R::Success> {
        let Some(slow) = &mut self.slow else {
            return body.await.split().map_or_else(Break, Continue);
        };
        let verdict = match slow.verdict.take() {
            Some(verdict) => verdict,
            None => slow.lookup.decide(false).await,
        };
        if let Verdict::Answered(answer) = verdict {
            return Break(slow.output(answer));
        }
        let output = slow.lookup.load(body).await;
        match output.split() {
            Ok(success) => Continue(success),
            Err(failure) => Break(slow.lookup.fail().map_or(failure, |old| slow.output(old))),
        }
    }

    /// Stores the body's success value, and gives the function's output.
    pub async fn finish(self, success: R::Success) -> R {
        if let Some(mut slow) = self.slow {
            let answer = slow.codec.answer(R::value(&success));
            slow.lookup.fill(answer).await;
        }
        R::succeed(success)
    }

    /// [`run`](Self::run), then [`finish`](Self::finish).
    pub fn invoke(mut self, body: impl Future<Output = R>) -> impl Future<Output = R> {
        let body = Box::pin(body);
        async move {
            let success = match self.run_boxed(body).await {
                Continue(success) => success,
                Break(output) => return output,
            };
            self.finish(success).await
        }
    }
}

impl<T> Slow<T> {
    fn output<R: Outcome<T>>(&self, answer: Answer) -> R {
        let success = R::from_answer(answer.and_then(self.codec.unwrap));
        R::succeed(success.expect("reads only accept answers that their function can return"))
    }
}
