//! The part of a batched read that is compiled per function: its maps, and its in-process hits.

use super::batch::{Batch, Wanted};
use super::single::Read;
use crate::access::Access;
use crate::binding::Binding;
use crate::config::CacheConfig;
use crate::context::{Context, Mode};
use crate::key::{CacheKey, Encoded, KeyBuffer, KeyList};
use crate::observe::ReadTimer;
use crate::outcome::{Returns, Shape};
use crate::share::Share;
use crate::site::Target;
use crate::stats::Event;
use crate::value::{Codec, ValueType};
use foldhash::HashSet;
use std::collections::HashMap;
use std::hash::{BuildHasher, Hash};

/// A return type from which a batch is cached: `HashMap<K, T>` or `Result<HashMap<K, T>, E>`.
#[diagnostic::on_unimplemented(
    message = "a batch cannot be cached from `{Self}`",
    label = "must be `HashMap<K, T>` or `Result<HashMap<K, T>, E>`",
    note = "`K` is the type of the listed keys, and is `Clone + Eq + Hash`"
)]
pub trait BatchOutcome: Sized {
    /// The type of the listed keys.
    type Key: Clone + Eq + Hash;
    /// The type that is stored.
    type Value;
    #[doc(hidden)]
    type Hasher: BuildHasher + Default;

    /// Takes the map out, or gives a failure back whole.
    #[doc(hidden)]
    fn split(self) -> Result<Map<Self>, Self>;

    #[doc(hidden)]
    fn succeed(map: Map<Self>) -> Self;
}

type Map<R> =
    HashMap<<R as BatchOutcome>::Key, <R as BatchOutcome>::Value, <R as BatchOutcome>::Hasher>;

#[diagnostic::do_not_recommend]
impl<K: Clone + Eq + Hash, T, S: BuildHasher + Default> BatchOutcome for HashMap<K, T, S> {
    type Key = K;
    type Value = T;
    type Hasher = S;

    fn split(self) -> Result<Self, Self> {
        Ok(self)
    }

    fn succeed(map: Self) -> Self {
        map
    }
}

#[diagnostic::do_not_recommend]
impl<K: Clone + Eq + Hash, T, S: BuildHasher + Default, E> BatchOutcome
    for Result<HashMap<K, T, S>, E>
{
    type Key = K;
    type Value = T;
    type Hasher = S;

    fn split(self) -> Result<Map<Self>, Self> {
        self.map_err(Err)
    }

    fn succeed(map: Map<Self>) -> Self {
        Ok(map)
    }
}

/// A `#[cacheable_many]`'s part in one call. Its output `R` holds a `HashMap<K, T, S>`.
pub struct Many<R, K, T, S> {
    binding: Share<Binding>,
    codec: Codec<T>,
    tags: KeyList,
    computed: CacheConfig,
    is_cached: bool,
    found: HashMap<K, T, S>,
    /// The elements that had no in-process hit, once each. `None` once answered.
    missing: Vec<Option<K>>,
    listed: HashSet<K>,
    wanted: Vec<Wanted>,
    batch: Batch,
    shape: BatchShape<R, K, T, S>,
}

type Split<R, M> = fn(R) -> Result<M, R>;

/// Proof that `R` holds a map. Making one is the only step with that bound, so a wrong return type
/// is a single compile error.
pub struct BatchShape<R, K, T, S> {
    split: Split<R, HashMap<K, T, S>>,
    succeed: fn(HashMap<K, T, S>) -> R,
}

/// The shape of a `#[cacheable_many]`'s output.
pub fn batch_shape<R, K, T, S>(_: Returns<R>) -> (Shape<R, T>, BatchShape<R, K, T, S>)
where
    R: BatchOutcome<Key = K, Value = T, Hasher = S>,
{
    (Shape::NEW, BatchShape { split: R::split, succeed: R::succeed })
}

impl<R, K: Clone + Eq + Hash, T: 'static, S: BuildHasher + Default> Many<R, K, T, S> {
    /// Begins a call that has no keys yet.
    pub fn new(shape: BatchShape<R, K, T, S>, target: Target<'_>, codec: Codec<T>) -> Self {
        Self::bound(shape, Context::with(|context| target.bind(context).clone()), codec)
    }

    pub(crate) fn bound(
        shape: BatchShape<R, K, T, S>,
        binding: Share<Binding>,
        codec: Codec<T>,
    ) -> Self {
        let context = Context::current();
        Self {
            is_cached: context.mode != Mode::Bypass && binding.accepts(codec.erased, true),
            binding,
            codec,
            tags: KeyList::default(),
            computed: CacheConfig::new(),
            found: HashMap::default(),
            missing: Vec::new(),
            listed: HashSet::default(),
            wanted: Vec::new(),
            batch: Batch::new(context),
            shape,
        }
    }

    /// Applies `condition`.
    pub fn condition(mut self, holds: bool) -> Self {
        self.is_cached &= holds;
        self
    }

    /// Gives every entry these tags.
    pub fn tags(mut self, tags: KeyList) -> Self {
        self.tags = tags;
        self
    }

    /// Applies the settings that this call computed.
    pub fn configure(mut self, computed: &CacheConfig) -> Self {
        self.computed = computed.clone();
        self
    }

    /// Counts an element that `guard` refused.
    pub fn guarded(&self) {
        self.binding.cache.counters.count(Event::Guarded);
    }

    /// Adds `element`, whose entry is at `key`.
    pub fn peek<Q: CacheKey + ?Sized>(&mut self, element: &K, key: &Q) {
        let (mut buffer, context) = (KeyBuffer::new(), &self.batch.lookup.context);
        let encoded = buffer.encode(key).zip(self.tags.keys());
        if encoded.is_none() {
            self.binding.warn_of_bad_key();
        }
        let encoded = encoded.filter(|_| self.is_cached);
        let copy = |value: Option<&T>| Some(value.map(self.codec.copy));
        if let Some(hit) =
            encoded.and_then(|(key, tags)| self.binding.hit(context, key, tags, copy))
        {
            self.found.extend(hit.map(|value| (element.clone(), value)));
        } else if self.listed.insert(element.clone()) {
            if let Some((Encoded { key, kind }, _)) = encoded {
                self.wanted.push(Wanted { key: key.to_key(), place: self.missing.len(), kind });
            }
            self.missing.push(Some(element.clone()));
        }
    }

    async fn decide(&mut self, will_load: bool) {
        if !self.wanted.is_empty() {
            let timer = ReadTimer::start(&self.binding.cache);
            let read_of = reader(&self.binding, self.codec.erased, &self.tags, &self.computed);
            self.batch.decide(std::mem::take(&mut self.wanted), read_of, will_load).await;
            drop(timer);
            self.batch.lookup.started = Some(self.binding.cache.clock().now());
            self.take_answers();
        }
    }

    fn take_answers(&mut self) {
        self.found.reserve(self.batch.answered.len());
        for (place, answer) in self.batch.answered.drain(..) {
            self.found.extend(self.missing[place].take().zip(answer.and_then(self.codec.unwrap)));
        }
    }

    /// Reads without loading.
    pub(crate) async fn get(mut self) -> R {
        self.decide(false).await;
        self.found()
    }

    /// Looks the keys up, and gives those that the body must load, if there are any.
    pub async fn missing(&mut self) -> Option<Vec<K>> {
        self.decide(true).await;
        Some(self.missing.iter().flatten().cloned().collect::<Vec<_>>())
            .filter(|keys| !keys.is_empty())
    }

    /// The function's output, when nothing is missing.
    pub fn found(self) -> R {
        (self.shape.succeed)(self.found)
    }

    /// Runs `body`, stores what it gives, and gives the function's output.
    pub fn invoke(mut self, body: impl Future<Output = R>) -> impl Future<Output = R> {
        let body = Box::pin(body);
        async move {
            let mut loaded = match (self.shape.split)(self.batch.lookup.load(body).await) {
                Ok(loaded) => loaded,
                Err(failure) => {
                    if !self.batch.fail(self.missing.iter().flatten().count()) {
                        return failure;
                    }
                    self.take_answers();
                    return self.found();
                }
            };
            let value =
                |place: &usize| self.missing[*place].as_ref().and_then(|key| loaded.get(key));
            let answers =
                self.batch.places.iter().map(|place| self.codec.answer(value(place))).collect();
            self.batch.fill(answers).await;
            self.found
                .extend(self.missing.iter().flatten().filter_map(|key| loaded.remove_entry(key)));
            self.found()
        }
    }
}

/// Makes a batch's reads. It is not generic, so that the batch's steps are compiled once.
fn reader<'a>(
    binding: &'a Share<Binding>,
    value_type: &'static ValueType,
    tags: &'a KeyList,
    computed: &'a CacheConfig,
) -> impl Fn(Encoded<'_>, &Context) -> Read + Send + 'a {
    move |key, context| {
        let access = Access::new(binding, value_type, key, tags.keys().unwrap_or_default());
        let mut read = Read::new(None, access, true, context);
        read.configure(computed);
        read
    }
}
