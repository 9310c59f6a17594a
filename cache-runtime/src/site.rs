//! What each attribute declares. Sites are gathered at link time, so a put knows its readers
//! before they have run, and `build()` can check them against each other.

use crate::CacheManager;
use crate::binding::Binding;
use crate::config::CacheConfig;
use crate::context::Context;
use crate::share::Share;
use once_cell::sync::{Lazy, OnceCell};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One attribute on one function, for one cache.
pub struct Site {
    pub(crate) name: &'static str,
    pub(crate) config: CacheConfig,
    pub(crate) role: Role,
    /// The settings that each call computes.
    pub(crate) computed: &'static [&'static str],
    has_default_key: bool,
    marker_name: fn() -> &'static str,
    index: OnceCell<usize>,
    /// The binding on the process's own manager, kept here to shorten the usual hit.
    global: OnceCell<Share<Binding>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Reader,
    Batch,
    Writer,
    Limit,
}

/// A site's entry in the link-time list.
pub struct Registered(pub &'static Site);

inventory::collect!(Registered);

/// A site, and the manager that its `manager` option gave.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub(crate) site: &'static Site,
    manager: Option<&'a CacheManager>,
    /// Names the running instance of a function that has a default key.
    instance: Option<fn() -> &'static str>,
}

impl Site {
    /// The site of a put or an evict. `marker` is a closure, whose type names the function.
    pub const fn writer<M>(name: &'static str, _marker: &M, config: CacheConfig) -> Self {
        Self {
            name,
            config,
            role: Role::Writer,
            computed: &[],
            has_default_key: false,
            marker_name: std::any::type_name::<M>,
            index: OnceCell::new(),
            global: OnceCell::new(),
        }
    }

    /// The site of a `#[cacheable]`.
    pub const fn reader<M>(name: &'static str, marker: &M, config: CacheConfig) -> Self {
        let mut site = Self::writer(name, marker, config);
        site.role = Role::Reader;
        site
    }

    /// The site of a `#[cacheable_many]`.
    pub const fn batch<M>(name: &'static str, marker: &M, config: CacheConfig) -> Self {
        let mut site = Self::writer(name, marker, config);
        site.role = Role::Batch;
        site
    }

    /// The site of a `#[rate_limit]`. With an empty name, it is named after its function.
    pub const fn limit<M>(name: &'static str, marker: &M, config: CacheConfig) -> Self {
        let mut site = Self::writer(name, marker, config);
        site.role = Role::Limit;
        site
    }

    /// Marks a reader that is keyed by all of its arguments.
    pub const fn default_key(mut self) -> Self {
        self.has_default_key = true;
        self
    }

    /// Names the settings that each call computes.
    pub const fn computes(mut self, settings: &'static [&'static str]) -> Self {
        self.computed = settings;
        self
    }

    /// This site on the scoped, installed or default manager.
    #[inline]
    pub fn here(&'static self) -> Target<'static> {
        Target { site: self, manager: None, instance: None }
    }

    /// This site on `manager`.
    #[inline]
    pub fn on<'a>(&'static self, manager: &'a CacheManager) -> Target<'a> {
        Target { site: self, manager: Some(manager), instance: None }
    }

    /// This site's place in each manager's list of bindings.
    #[inline]
    pub(crate) fn index(&self) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        *self.index.get_or_init(|| NEXT.fetch_add(1, Relaxed))
    }

    #[cold]
    fn bind_globally(&self, instance: Option<fn() -> &'static str>) -> &Share<Binding> {
        self.global.get_or_init(|| {
            let cache = CacheManager::global().namespace(self.namespace()).leak();
            Share::new(Binding::of_site(cache, self, instance)).leak()
        })
    }

    pub(crate) fn namespace(&self) -> &'static str {
        if self.name.is_empty() && self.role == Role::Limit { self.function() } else { self.name }
    }

    fn function(&self) -> &'static str {
        function_of(self.marker_name)
    }

    /// Why this reader's default key would not identify its result, if it would not.
    pub(crate) fn ambiguity(&self, instance: Option<fn() -> &'static str>) -> Option<String> {
        if !self.has_default_key {
            return None;
        }
        let (name, function) = (self.name, function_of(instance.unwrap_or(self.marker_name)));
        if is_in_trait_or_generic(function) {
            return Some(format!(
                "`{function}` is in a trait or a generic impl, and the type is not in its default \
                 key: give it a `key` that names all that its result depends on"
            ));
        }
        let other = readers(name).iter().find(|other| !std::ptr::eq(**other, self))?.function();
        Some(format!(
            "`{function}` and `{other}` both read the cache \"{name}\", so equal arguments would \
             give one the other's result: use two names, or spell out `key` on both to share entries"
        ))
    }
}

impl<'a> Target<'a> {
    /// `marker` is a closure in the function itself. Unlike the site's, its type shows the
    /// implementing type when the function is a trait's provided method.
    #[inline]
    pub fn within<M>(self, _marker: &M) -> Self {
        Self { instance: Some(std::any::type_name::<M>), ..self }
    }

    /// Counts a call that `guard` refused.
    pub fn guarded(self) {
        Context::with(|context| {
            self.bind(context).cache.counters.count(crate::stats::Event::Guarded)
        });
    }

    #[inline(always)]
    pub(crate) fn bind<'b>(self, context: &'b Context) -> &'b Share<Binding>
    where
        'a: 'b,
    {
        let Self { site, instance, .. } = self;
        match self.manager.or(context.manager.as_ref()) {
            Some(manager) => manager.binding(site, instance),
            None => site.global.get().unwrap_or_else(|| site.bind_globally(instance)),
        }
    }
}

fn function_of(marker_name: fn() -> &'static str) -> &'static str {
    marker_name().split("::{{closure}}").next().unwrap_or_default()
}

/// A macro sees only its function, but the function's path shows the impl around it.
fn is_in_trait_or_generic(function: &str) -> bool {
    let path = function.replace("'_, ", "").replace("<'_>", "").replace("<impl ", "");
    path.contains('<') || path.contains(" for ")
}

pub(crate) fn all() -> impl Iterator<Item = &'static Site> {
    inventory::iter::<Registered>().map(|registered| registered.0)
}

static READERS: Lazy<BTreeMap<&str, Vec<&Site>>> = Lazy::new(|| {
    let mut readers = BTreeMap::<_, Vec<_>>::new();
    for site in all().filter(|site| site.role == Role::Reader) {
        readers.entry(site.name).or_default().push(site);
    }
    // A batch inherits from the single readers, and stands in for them where there are none.
    for site in all().filter(|site| site.role == Role::Batch) {
        let known = readers.entry(site.name).or_default();
        if known.iter().all(|other| other.role == Role::Batch) {
            known.push(site);
        }
    }
    readers
});

pub(crate) fn readers(name: &str) -> &'static [&'static Site] {
    READERS.get(name).map_or(&[], Vec::as_slice)
}

/// The mistakes that only show when the program's attributes are seen together.
pub(crate) fn mistakes(is_configured: impl Fn(&str) -> bool) -> Vec<String> {
    let writers = all().filter(|site| site.role == Role::Writer);
    let typos = writers.filter(|site| readers(site.name).is_empty() && !is_configured(site.name));
    let typos = typos.filter_map(|site| {
        let (name, function) = (site.name, site.function());
        let meant = READERS.keys().find(|read| strsim::damerau_levenshtein(read, name) == 1)?;
        Some(format!(
            "`{function}` writes to the cache \"{name}\", which nothing reads: did you mean \
             \"{meant}\"? If not, declare it with `.cache(\"{name}\", CacheConfig::new())`"
        ))
    });
    let mut mistakes: Vec<_> = all().filter_map(|site| site.ambiguity(None)).chain(typos).collect();
    mistakes.sort();
    mistakes
}
