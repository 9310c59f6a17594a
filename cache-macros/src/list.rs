//! The options that name many things: `tags`, `keys`, and the closures that go with `keys`.

use crate::expression::{self, borrow};
use crate::options::{quoted, ungroup};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::{Block, Error, Expr, ExprForLoop, Pat, Result, Stmt};

/// Reads a list, in which each quoted element is an expression, as a quoted `key` is.
pub fn parse(option: &str, value: &Expr) -> Result<Expr> {
    let Expr::Array(list) = value else { return expression::parse(option, value) };
    let mut list = list.clone();
    for element in &mut list.elems {
        *element = expression::parse(option, &ungroup(element.clone()))?;
    }
    Ok(Expr::Array(list))
}

/// The quoted elements of a list as it was written, or the list itself if it is quoted, parsed.
pub fn quoted_parts(value: &Expr) -> Vec<Expr> {
    let parts = match value {
        Expr::Array(list) => list.elems.iter().cloned().map(ungroup).collect(),
        whole => vec![whole.clone()],
    };
    parts.iter().filter_map(|part| quoted(part)?.parse().ok()).collect()
}

/// The parameter and the body of a closure such as `|id| (self.tenant, id)`. It is inlined, so
/// that its value can borrow.
pub fn per_element<'a>(option: &str, closure: &'a Expr) -> Result<(&'a Pat, &'a Expr)> {
    match closure {
        Expr::Closure(closure) if closure.inputs.len() == 1 => {
            Ok((&closure.inputs[0], &closure.body))
        }
        other => {
            let example = if option == "key" { "|id| (self.tenant, id)" } else { "|id| *id > 0" };
            Err(Error::new_spanned(
                other,
                format!(
                    "beside `keys`, `{option}` is a closure of one element, as in `{option} = \"{example}\"`"
                ),
            ))
        }
    }
}

/// Runs `then` on the closure's body, with its parameter bound to `element`.
pub fn apply(
    closure: &Expr,
    element: &TokenStream,
    then: impl FnOnce(&Expr) -> TokenStream,
) -> TokenStream {
    let (parameter, body) = per_element("key", closure).expect("checked when it was parsed");
    // As a statement, `match id { .. } && open` would end at its brace.
    let is_whole = syn::parse2::<Block>(quote!({ #body }))
        .is_ok_and(|block| matches!(block.stmts[..], [Stmt::Expr(..) | Stmt::Macro(_)]));
    let then = if is_whole { then(body) } else { then(&parenthesized(body)) };
    quote!({ let #parameter = #element; #then })
}

fn parenthesized(inner: &dyn ToTokens) -> Expr {
    expression::located(inner, |span| Expr::Verbatim(quote_spanned!(span=> (#inner))))
}

/// The elements of a collection, borrowed, or those of what a call returns, for a `for` loop.
pub fn elements(list: &Expr) -> TokenStream {
    let elements = match list {
        Expr::MethodCall(_) | Expr::Call(_) | Expr::Range(_) | Expr::Reference(_) => {
            list.to_token_stream()
        }
        Expr::Path(_) | Expr::Field(_) | Expr::Array(_) => {
            expression::located(list, |span| quote_spanned!(span=> #list.iter()))
        }
        _ => expression::located(list, |span| quote_spanned!(span=> (#list).iter())),
    };
    // The braces of `Page { number }.ids()` would be taken for the loop's.
    match syn::parse2::<ExprForLoop>(quote!(for _ in #elements {})) {
        Ok(_) => elements,
        Err(_) => parenthesized(&elements).into_token_stream(),
    }
}

/// A `KeyList` of `list`'s elements, or of the keys that `key` gives for them.
pub fn key_list(list: &Expr, key: Option<&Expr>) -> TokenStream {
    let span = Span::mixed_site();
    let push = |key: &Expr| {
        let key = borrow(key);
        quote_spanned!(span=> list.push(#key);)
    };
    let pushes = match (list, key) {
        (Expr::Array(list), None) => list.elems.iter().map(push).collect(),
        _ => {
            let (elements, element) = (elements(list), quote_spanned!(span=> element));
            let step = match key {
                Some(key) => apply(key, &element, push),
                None => quote_spanned!(span=> { list.push(&element); }),
            };
            quote_spanned!(span=> for element in #elements #step)
        }
    };
    quote_spanned!(span=> { let mut list = __cache::KeyList::default(); #pushes list })
}
