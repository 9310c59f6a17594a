//! The `name = value` list inside an attribute, and which names each attribute takes.

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::parse::{ParseStream, Parser};
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Result, Token};

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Read,
    Batch,
    Put,
    Evict,
    Limit,
}

use Kind::{Batch, Evict, Limit, Put, Read};

const ALL: &[Kind] = &[Read, Batch, Put, Evict, Limit];
const STORING: &[Kind] = &[Read, Batch, Put];

/// Each option, who takes it, and an example of its value if it needs one.
const OPTIONS: &[(&str, &[Kind], &str)] = &[
    ("name", ALL, "\"products\""),
    ("key", ALL, "\"id\""),
    ("keys", &[Batch, Evict], "\"ids\""),
    ("tags", &[Read, Batch, Put, Evict], "[category]"),
    ("condition", ALL, "\"id > 0\""),
    ("manager", ALL, "self.cache"),
    ("crate", ALL, "::my_cache"),
    ("ttl", STORING, "\"30m\""),
    ("jitter", STORING, "\"1/3\""),
    ("null_ttl", STORING, "\"5m\""),
    ("stale_ttl", STORING, "\"1h\""),
    ("unless", &[Read, Put], "\"result.is_empty()\""),
    ("version", STORING, "2"),
    ("local", STORING, ""),
    ("sync", &[Read, Batch], ""),
    ("logical_expire", &[Read], ""),
    ("stale_if_error", &[Read, Batch], ""),
    ("soft_timeout", &[Read], "\"100ms\""),
    ("fallback", &[Read], "\"Ok(None)\""),
    ("guard", &[Read, Batch], "\"id > 0\""),
    ("bloom", &[Read, Batch], ""),
    ("all_entries", &[Evict], ""),
    ("before_invocation", &[Evict], ""),
    ("on_error", &[Evict], ""),
    ("again_after", &[Evict], "\"500ms\""),
    ("permits", &[Limit], "100"),
    ("per", &[Limit], "\"1s\""),
];

/// What Spring calls some of them.
const SPRING: &[(&str, &str)] = &[
    ("value", "name"),
    ("cacheNames", "name"),
    ("cacheManager", "manager"),
    ("keyGenerator", "key"),
];

/// Settings of a cache as a whole, which only the manager takes.
const MANAGED: &[&str] = &[
    "capacity",
    "local_ttl",
    "outage_ttl",
    "lock_ttl",
    "lock_wait",
    "max_loads",
    "max_refreshes",
    "max_absent_rate",
    "copies",
];

impl Kind {
    pub fn named(name: &Ident) -> Option<Self> {
        ALL.iter().copied().find(|kind| name == kind.name())
    }

    pub fn name(self) -> &'static str {
        match self {
            Read => "cacheable",
            Batch => "cacheable_many",
            Limit => "rate_limit",
            Put => "cache_put",
            Evict => "cache_evict",
        }
    }
}

/// The closest of `known` to `typed`, if any is close.
pub fn nearest<'a>(typed: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let typed = typed.to_lowercase();
    let likeness = |name| {
        strsim::jaro_winkler(&typed, name)
            .max(1.0 - 0.15 * strsim::damerau_levenshtein(&typed, name) as f64)
    };
    let scored = known.map(|name| (likeness(name), name)).filter(|(score, _)| *score > 0.8);
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

pub struct Options(Vec<(Ident, Option<Expr>)>);

impl Options {
    pub fn parse(kind: Kind, tokens: TokenStream) -> Result<Self> {
        let parser = |input: ParseStream| {
            let mut options = Vec::<(Ident, _)>::new();
            while !input.is_empty() {
                let (name, value) = parse_option(kind, input)?;
                if options.iter().any(|(earlier, _)| *earlier == name) {
                    return Err(Error::new(
                        name.span(),
                        format!("`{name}` is given twice: remove one"),
                    ));
                }
                options.push((name, value));
            }
            Ok(Self(options))
        };
        parser.parse2(tokens)
    }

    pub fn span(&self, name: &str) -> Option<Span> {
        self.0.iter().find(|(given, _)| given == name).map(|(given, _)| given.span())
    }

    pub fn value(&self, name: &str) -> Option<&Expr> {
        self.0.iter().find(|(given, _)| given == name)?.1.as_ref()
    }

    /// Where the flag is, if it is on.
    pub fn flag(&self, name: &str) -> Result<Option<Span>> {
        match self.value(name) {
            None => Ok(self.span(name)),
            Some(Expr::Lit(ExprLit { lit: Lit::Bool(on), .. })) => {
                Ok(self.span(name).filter(|_| on.value))
            }
            Some(other) => Err(Error::new_spanned(
                other,
                format!("`{name}` is a flag: write `{name}` alone, or `{name} = false`"),
            )),
        }
    }
}

fn parse_option(kind: Kind, input: ParseStream) -> Result<(Ident, Option<Expr>)> {
    if let Ok(name) = input.fork().parse::<LitStr>() {
        return Err(input.error(format!("options are named: write `name = {:?}`", name.value())));
    }
    let name = Ident::parse_any(input)?;
    let example = example_for(kind, &name)?;
    let has_value = input.parse::<Option<Token![=]>>()?.is_some();
    if (has_value && (input.is_empty() || input.peek(Token![,])))
        || (!has_value && !example.is_empty())
    {
        let example = if example.is_empty() { "true" } else { example };
        return Err(Error::new(
            name.span(),
            format!("`{name}` needs a value, as in `{name} = {example}`"),
        ));
    }
    let value = has_value.then(|| input.parse().map(ungroup)).transpose()?;
    if !input.is_empty() && input.parse::<Token![,]>().is_err() {
        return Err(input.error("separate options with commas"));
    }
    Ok((name, value))
}

fn example_for(kind: Kind, name: &Ident) -> Result<&'static str> {
    let (typed, attribute) = (name.to_string(), kind.name());
    let own =
        || OPTIONS.iter().filter(|(_, kinds, _)| kinds.contains(&kind)).map(|(name, ..)| *name);
    let problem = match OPTIONS.iter().find(|(known, ..)| *known == typed) {
        Some((_, kinds, example)) if kinds.contains(&kind) => return Ok(example),
        Some((_, kinds, _)) => format!(
            "`#[{attribute}]` does not take `{name}`: it belongs on `#[{}]`",
            kinds[0].name()
        ),
        None if MANAGED.contains(&typed.as_str()) => format!(
            "`{name}` is set on the manager: write `.cache(name, CacheConfig::new().{name}(..))` on its builder"
        ),
        None => {
            let spring = SPRING.iter().find(|(theirs, _)| *theirs == typed).map(|(_, ours)| *ours);
            match spring.or_else(|| nearest(&typed, own())) {
                Some(meant) => format!("unknown option `{name}`: did you mean `{meant}`?"),
                None => format!(
                    "unknown option `{name}`: `#[{attribute}]` takes {}",
                    own().collect::<Vec<_>>().join(", ")
                ),
            }
        }
    };
    Err(Error::new(name.span(), problem))
}

/// Removes the invisible group that `macro_rules!` puts around what it substitutes.
pub fn ungroup(expression: Expr) -> Expr {
    match expression {
        Expr::Group(group) => ungroup(*group.expr),
        other => other,
    }
}

pub fn quoted(expression: &Expr) -> Option<&LitStr> {
    match expression {
        Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => Some(text),
        _ => None,
    }
}
