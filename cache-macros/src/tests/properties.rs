//! What holds of every expansion, whatever was typed.

use crate::operation::Operation;
use crate::options::{Kind, quoted};
use crate::stack;
use cache_fuzz::{Inputs, within};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, FnArg, Item, ItemFn, LitStr, MetaList, Token};

/// An input is attributes without their `#[]`, a line each. Each is tried on one of these.
const FUNCTIONS: &[&str] = &[
    "async fn f(id: u64, mut ids: Vec<u64>) -> Result<Option<u8>, E> { load(id)? }",
    "async fn f(&self, id: &str, ids: &[u64], at: Option<&A>) -> u8 { m!(\"{self:?}\", id, at) }",
    "async fn f<T>(self, (id, _): (T, u8), _: u8, ids: &Set, db: &mut Db) -> T { self.0; id }",
    "fn f(&self, id: u8) -> Pin<Box<dyn Future<Output = u8>>> { Box::pin(async move { id }) }",
];

const EXAMPLES: &[&[u8]] = &[
    br#"0 cacheable(name = "a", ttl = "1h 30m", jitter = "1/3", null_ttl = "0s", sync, bloom)"#,
    br#"0 cacheable(name = ["a", B], tags = [id, "ids[0]"], guard = id > 0, crate = ::a::b)"#,
    br#"1 cacheable(name = "a", key = "(self.a, id)", logical_expire, unless = result > at)"#,
    br#"1 cacheable(name = "a", key = id, soft_timeout = "1.5s", fallback = 0, version = 2)"#,
    br#"3 cacheable(name = "a", key = id, ttl = life(result), tags = self.tags(), local)"#,
    br#"0 cacheable_many(name = "a", keys = ids, key = "|id| (1, id)", guard = |id| *id > 0)"#,
    br#"1 cacheable_many(name = "a", keys = "ids", tags = ids, stale_ttl = "never")"#,
    br#"2 cache_put(name = "a", key = (self.a, result.id), condition = id, manager = db.cache)"#,
    br#"2 cache_evict(name = "a", keys = result.ids(), key = |x| (id, x), again_after = "5ms")"#,
    br#"0 cache_evict(name = "a", tags = 0..id, before_invocation, condition = "id > 0")"#,
    br#"0 rate_limit(permits = 100, per = "1s", key = id)
        cacheable(name = "a", stale_if_error = true, jitter = "20%")
        a::cache_evict(name = "b", all_entries, on_error)
        cache_put(name = "c", key = id)"#,
];

#[rustfmt::skip]
const WORDS: &[&str] = &[
    " ", ",", " = ", "\"", "#", "r#", "é", "&", "!", "?", "..", ".0", "::", "::<u8>", "<T>::", "()",
    "[]", " {}", " {}.a()", "{id}", " as u8", " < 1", " || a", "|x| ", "return ", "let a = ",
    "result", "self", "false", "0", "1e999", ", sync", ", on_error", ", key = id", ", keys = ids",
    ", tags = []", ", logical_expire", ", unless = result", ", crate = a",
];

#[test]
fn any_attributes_give_code_or_an_error_beside_the_function() {
    Inputs { examples: EXAMPLES, words: WORDS, rounds: 1000 }.check(|input| {
        let Some((attributes, function)) = read(input) else { return };
        // Each name gets its own copy of the other options.
        let copies = 1 + input.iter().filter(|byte| **byte == b',').count();
        let expansion =
            within(100_000 + 1000 * copies * input.len(), || expand(&attributes, &function));
        if check_outcome(&attributes, &function, expansion.clone()) {
            let respelled: Vec<_> = attributes.iter().map(respell).collect();
            assert_eq!(expand(&respelled, &function).to_string(), expansion.to_string());
        }
    });
}

fn is_accepted(input: &str) -> bool {
    let (attributes, function) = read(input.as_bytes()).unwrap();
    check_outcome(&attributes, &function, expand(&attributes, &function))
}

#[test]
fn braces_in_an_option_do_not_end_the_code_around_it() {
    for input in [
        r#"0 cache_evict(name = "a", keys = Page { id }.ids())"#,
        r#"0 cache_evict(name = "a", tags = Page { id }.tags)"#,
        r#"0 cacheable_many(name = "a", keys = ids, guard = |id| match id { _ => 1 } == 1)"#,
    ] {
        assert!(is_accepted(input), "{input}");
    }
}

#[test]
fn the_runtime_is_named_by_a_path_that_can_be_imported() {
    for path in ["a::<u8>", "<T>::a", "<T as A>::a"] {
        assert!(!is_accepted(&format!(r#"0 cacheable(name = "a", crate = {path})"#)), "{path}");
    }
}

/// A digit picks the function. `None` for what the compiler would not pass to us.
fn read(input: &[u8]) -> Option<(Vec<MetaList>, ItemFn)> {
    let (choice, lines) = input.split_first()?;
    let attribute = |line| syn::parse_str(line).ok().filter(|list| kind(list).is_some());
    let attributes: Vec<_> =
        str::from_utf8(lines).ok()?.split('\n').map(attribute).collect::<Option<_>>()?;
    Some((attributes, syn::parse_str(FUNCTIONS[usize::from(*choice) % FUNCTIONS.len()]).unwrap()))
}

fn kind(attribute: &MetaList) -> Option<Kind> {
    Kind::named(&attribute.path.segments.last()?.ident)
}

fn expand(attributes: &[MetaList], function: &ItemFn) -> TokenStream {
    let (first, rest) = attributes.split_first().unwrap();
    stack::expand(kind(first).unwrap(), first.tokens.clone(), quote!(#(#[#rest])* #function))
}

fn text(code: impl ToTokens) -> String {
    code.to_token_stream().to_string()
}

/// What callers see of a function.
fn interface(function: &ItemFn) -> String {
    let syn::Signature { asyncness, ident, generics, inputs, output, .. } = &function.sig;
    let types = inputs.iter().map(|input| match input {
        FnArg::Typed(typed) => text(&typed.ty),
        receiver => text(receiver),
    });
    text(quote!(#asyncness #ident #generics (#(#types),*) #output))
}

/// Whether the attributes were accepted.
fn check_outcome(attributes: &[MetaList], function: &ItemFn, expansion: TokenStream) -> bool {
    let mut errors = syn::parse2::<syn::File>(expansion).expect("it is Rust").items;
    let Some(Item::Fn(emitted)) = errors.pop() else { panic!("the function is gone") };
    assert_eq!(interface(&emitted), interface(function));
    let is_lint = |attribute: &Attribute| attribute.path().is_ident("allow");
    assert!(emitted.attrs.iter().all(is_lint), "an attribute would expand twice");
    let are_valid = attributes.iter().all(|attribute| {
        Operation::parse(kind(attribute).unwrap(), Span::call_site(), attribute.tokens.clone())
            .is_ok()
    });
    if errors.is_empty() {
        assert!(are_valid && text(&emitted.block).contains("as __cache"));
        return true;
    }
    let kept = &emitted.block.stmts[attributes.len() - 1..];
    let written = &function.block.stmts;
    assert_eq!(text(quote!(#(#kept)*)), text(quote!(#(#written)*)));
    for error in errors {
        let Item::Macro(error) = error else { panic!("only errors come before the function") };
        assert_eq!(text(&error.mac.path), text(quote!(::core::compile_error)));
        // Ours say "problem: fix". One from `syn` here is about code that we wrote.
        let message = error.mac.parse_body::<LitStr>().unwrap().value();
        assert!(!are_valid || message.contains(": "), "our own code did not parse: {message}");
    }
    false
}

/// The same options in reverse order, with each flag given its value and each quoted expression bare.
fn respell(attribute: &MetaList) -> MetaList {
    let option = |input: syn::parse::ParseStream| {
        let name = <syn::Ident as syn::ext::IdentExt>::parse_any(input)?;
        if input.parse::<Option<Token![=]>>()?.is_none() {
            return Ok(quote!(#name = true));
        }
        let value: Expr = input.parse()?;
        let expressions = ["key", "condition", "unless", "guard", "fallback", "manager", "crate"];
        let bare = quoted(&value)
            .filter(|_| expressions.iter().any(|known| name == known))
            .map(|text| text.parse::<Expr>().unwrap())
            .filter(|bare| quoted(bare).is_none());
        let value = bare.unwrap_or(value);
        Ok(quote!(#name = #value))
    };
    let list = |input: syn::parse::ParseStream| {
        Punctuated::<_, Token![,]>::parse_terminated_with(input, option)
    };
    let options = list.parse2(attribute.tokens.clone()).unwrap().into_iter().rev();
    MetaList { tokens: quote!(#(#options,)*), ..attribute.clone() }
}
