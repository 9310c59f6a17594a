//! One attribute's options, typed and checked against each other.

use crate::expression::{self, mention};
use crate::options::{Kind, Options, quoted, ungroup};
use crate::{duration, list};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::{Error, Expr, ExprLit, ExprPath, Ident, Path, Result};

#[derive(Clone)]
pub struct Operation {
    pub kind: Kind,
    /// The attribute's own place.
    pub span: Span,
    pub name: Expr,
    pub key: Option<Expr>,
    pub keys: Option<Expr>,
    pub tags: Option<Expr>,
    /// The keys and tags that were quoted, with their option's name.
    pub quoted: Vec<(&'static str, Expr)>,
    pub condition: Option<Expr>,
    pub unless: Option<Expr>,
    pub guard: Option<Expr>,
    pub fallback: Option<Expr>,
    pub manager: Option<Expr>,
    pub runtime: Option<Path>,
    /// Calls on a `CacheConfig` that are constant.
    pub literals: Vec<TokenStream>,
    /// Settings that each call computes, by their method on `CacheConfig`.
    pub computed: Vec<(Ident, Expr)>,
    /// Calls on the runtime's `Write`.
    pub timing: Vec<TokenStream>,
    /// A rate limit's permits and window.
    pub rate: Option<TokenStream>,
    pub bloom: Option<Span>,
    pub local: bool,
    pub all_entries: bool,
    pub on_error: bool,
    /// The option that needs the body to be able to run in the background.
    pub background: Option<Span>,
}

pub fn uses_result(expression: &dyn quote::ToTokens) -> bool {
    mention(expression, "result").is_some()
}

impl Operation {
    /// Gives one operation per cache that the attribute names.
    pub fn parse(kind: Kind, span: Span, tokens: TokenStream) -> Result<Vec<Self>> {
        let options = Options::parse(kind, tokens)?;
        let expression =
            |name| options.value(name).map(|value| expression::parse(name, value)).transpose();
        let list = |name| options.value(name).map(|value| list::parse(name, value)).transpose();
        let quoted_in = |name| {
            options
                .value(name)
                .map(list::quoted_parts)
                .into_iter()
                .flatten()
                .map(move |part| (name, part))
        };
        let names = match options.value("name") {
            Some(name) => names(name)?,
            None if kind == Kind::Limit => vec![syn::parse_quote!("")],
            None => {
                return Err(Error::new(
                    span,
                    format!("name the cache, as in `#[{}(name = \"products\")]`", kind.name()),
                ));
            }
        };
        let mut operation = Self {
            kind,
            span,
            name: names[0].clone(),
            key: expression("key")?,
            keys: expression("keys")?,
            tags: list("tags")?,
            quoted: ["key", "keys", "tags"].into_iter().flat_map(quoted_in).collect(),
            condition: expression("condition")?,
            unless: expression("unless")?,
            guard: expression("guard")?,
            fallback: expression("fallback")?,
            manager: expression("manager")?,
            runtime: expression("crate")?.map(runtime_path).transpose()?,
            literals: Vec::new(),
            computed: Vec::new(),
            timing: Vec::new(),
            rate: (kind == Kind::Limit).then(|| rate(span, &options)).transpose()?,
            bloom: options.flag("bloom")?,
            local: options.flag("local")?.is_some(),
            all_entries: options.flag("all_entries")?.is_some(),
            on_error: options.flag("on_error")?.is_some(),
            background: None,
        };
        operation.read_durations(&options)?;
        operation.read_staleness(&options)?;
        operation.read_switches(&options)?;
        operation.check_target(&options)?;
        operation.check_uses_of_result(&options)?;
        Ok(names.into_iter().map(|name| Self { name, ..operation.clone() }).collect())
    }

    /// The expressions that may use `result`.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let computed = self.computed.iter().map(|(_, value)| value);
        [&self.condition, &self.unless, &self.key, &self.keys, &self.tags]
            .into_iter()
            .flatten()
            .chain(computed)
    }

    fn read_durations(&mut self, options: &Options) -> Result<()> {
        for name in ["ttl", "jitter", "null_ttl", "stale_ttl", "soft_timeout", "again_after"] {
            let Some(value) = options.value(name) else { continue };
            let method = format_ident!("{name}");
            let call = match (value, name) {
                (Expr::Lit(ExprLit { lit, .. }), _) => duration::call(&method, lit)?,
                (_, "soft_timeout" | "again_after") => quote!(.#method(#value)),
                _ => {
                    self.computed.push((method, value.clone()));
                    continue;
                }
            };
            if name == "again_after" { self.timing.push(call) } else { self.literals.push(call) }
        }
        Ok(())
    }

    /// The options that serve old values.
    fn read_staleness(&mut self, options: &Options) -> Result<()> {
        let logical_expire = match options.value("logical_expire").and_then(quoted) {
            Some(mode) if mode.value().trim().eq_ignore_ascii_case("inline") => true,
            Some(mode) => {
                return Err(Error::new(
                    mode.span(),
                    "write `logical_expire` alone to refresh in the background, or `logical_expire = \"inline\"`; `ttl` says when",
                ));
            }
            None => {
                self.background = options.flag("logical_expire")?;
                self.background.is_some()
            }
        };
        if options.span("logical_expire").is_some() {
            self.literals.push(quote!(.logical_expire(#logical_expire)));
        }
        if let Some(span) = options.span("soft_timeout") {
            if logical_expire {
                return Err(Error::new(
                    span,
                    "`soft_timeout` waits for the reload, and `logical_expire` does not: remove one of the two",
                ));
            }
            self.background = Some(span);
        }
        let serves_old = logical_expire
            || self.background.is_some()
            || options.flag("stale_if_error")?.is_some();
        match options.span("stale_ttl") {
            Some(span) if self.kind == Kind::Read && !serves_old => Err(Error::new(
                span,
                "`stale_ttl` limits how long an old value is served, and nothing here serves one: add `logical_expire`, `stale_if_error` or `soft_timeout`",
            )),
            _ => Ok(()),
        }
    }

    fn read_switches(&mut self, options: &Options) -> Result<()> {
        if options.span("bloom").is_some() {
            let asks = self.bloom.is_some();
            self.literals.push(quote!(.ask_bloom(#asks)));
        }
        for name in ["sync", "local", "stale_if_error"]
            .into_iter()
            .filter(|name| options.span(name).is_some())
        {
            let (method, on) = (format_ident!("{name}"), options.flag(name)?.is_some());
            self.literals.push(quote!(.#method(#on)));
        }
        if let Some(version) = options.value("version") {
            if let Some(text) = quoted(version) {
                return Err(Error::new(
                    text.span(),
                    "`version` is an integer without quotes, as in `version = 2`",
                ));
            }
            self.literals.push(quote!(.version(#version)));
        }
        match (options.flag("before_invocation")?, self.on_error) {
            (Some(span), true) => {
                return Err(Error::new(
                    span,
                    "`before_invocation` evicts before there is an error to see: remove it or `on_error`, or stack two `#[cache_evict]`s",
                ));
            }
            (Some(_), false) => self.timing.push(quote!(.before_invocation())),
            (None, true) => self.timing.push(quote!(.on_error())),
            (None, false) => {}
        }
        Ok(())
    }
}

fn rate(span: Span, options: &Options) -> Result<TokenStream> {
    let (Some(permits), Some(per)) = (options.value("permits"), options.value("per")) else {
        return Err(Error::new(
            span,
            "a rate limit needs both of its numbers, as in `permits = 100, per = \"1s\"`",
        ));
    };
    if let Expr::Lit(ExprLit { lit, .. }) = permits
        && !matches!(lit, syn::Lit::Int(number) if number.base10_parse::<u32>().is_ok_and(|number| number > 0))
    {
        return Err(Error::new(
            lit.span(),
            "`permits` is a whole number above zero, without quotes, as in `permits = 100`",
        ));
    }
    match per {
        Expr::Lit(ExprLit { lit, .. }) => {
            let per = duration::window(lit)?;
            Ok(quote!(#permits, #per))
        }
        _ => Ok(quote!(#permits, #per)),
    }
}

fn runtime_path(value: Expr) -> Result<Path> {
    match value {
        Expr::Path(ExprPath { qself: None, path, .. })
            if path.segments.iter().all(|segment| segment.arguments.is_none()) =>
        {
            Ok(path)
        }
        other => Err(Error::new_spanned(
            other,
            "`crate` is the path of `cache_runtime`, as in `crate = ::my_cache`",
        )),
    }
}

fn names(value: &Expr) -> Result<Vec<Expr>> {
    let names: Vec<_> = match value {
        Expr::Array(list) => list.elems.iter().cloned().map(ungroup).collect(),
        single => vec![single.clone()],
    };
    if names.is_empty() {
        return Err(Error::new_spanned(value, "name at least one cache"));
    }
    for name in &names {
        let problem = match quoted(name).map(syn::LitStr::value) {
            Some(text) if text.contains(':') => {
                "`:` separates the parts of a Redis key: use `.` or `-` in a cache's name, and set a prefix on the manager"
            }
            Some(text) if text.contains(',') => {
                "to name several caches, write a list, as in `name = [\"products\", \"offers\"]`"
            }
            Some(text) if text.is_empty() || text.trim() != text => {
                "a cache's name cannot be empty, or start or end with a space"
            }
            None if !matches!(name, Expr::Path(_) | Expr::Macro(_)) => {
                "a cache's name is quoted text or a constant; for names chosen at run time, use `manager.cache(name)`"
            }
            _ => continue,
        };
        return Err(Error::new_spanned(name, problem));
    }
    Ok(names)
}
