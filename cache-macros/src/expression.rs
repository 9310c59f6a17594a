//! The Rust expressions in options: reading them, and finding and renaming what they name.

use crate::options::{quoted, ungroup};
use proc_macro2::{Group, Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Error, Expr, Item, Lit, LitStr, Macro, Result};

/// Reads an option's value, quoted or bare.
pub fn parse(option: &str, value: &Expr) -> Result<Expr> {
    let Some(literal) = quoted(value) else { return Ok(value.clone()) };
    let text = literal.value();
    let refuse = |problem: String| Err(Error::new(literal.span(), problem));
    let is_key = matches!(option, "key" | "tags");
    let is_plain = !text.contains('"');
    if is_plain && text.contains('#') && !text.contains("r#") {
        return refuse(format!(
            "expressions are Rust, and name arguments without `#`: write `{option} = {:?}`",
            text.replace('#', "")
                .replace(" == null", ".is_none()")
                .replace(" != null", ".is_some()")
        ));
    }
    if let Some(parts) = template_parts(&text).filter(|_| is_plain && is_key && !text.contains('|'))
    {
        return refuse(format!(
            "a key is an expression, not a template: write `{}`",
            spelled(option, &format!("({})", parts.join(", ")))
        ));
    }
    literal.parse().or_else(|_| {
        let hint = if is_key {
            format!("; for constant text, write `{}`", spelled(option, &format!("({text:?})")))
        } else {
            String::new()
        };
        refuse(format!("a quoted `{option}` must be a Rust expression{hint}"))
    })
}

/// How `option` is given the one `value`.
pub fn spelled(option: &str, value: &str) -> String {
    if option == "tags" { format!("tags = [{value}]") } else { format!("{option} = {value}") }
}

/// The pieces of text such as `user:{id}`, as the elements of a tuple.
fn template_parts(text: &str) -> Option<Vec<String>> {
    let mut parts = Vec::new();
    let mut has_field = false;
    for (position, piece) in text.split(['{', '}']).enumerate() {
        if position % 2 == 1 {
            let is_name = !piece.is_empty()
                && piece.chars().all(|c| c.is_alphanumeric() || matches!(c, '_' | '.'));
            has_field = is_name.then_some(true)?;
            parts.push(piece.to_owned());
        } else if piece.contains(char::is_alphanumeric) {
            parts.push(format!("{:?}", piece.trim_matches(|c: char| !c.is_alphanumeric())));
        }
    }
    has_field.then_some(parts)
}

/// A reference to `key` that moves nothing: tuple and array elements are borrowed one by one.
pub fn borrow(key: &Expr) -> TokenStream {
    match ungroup(key.clone()) {
        Expr::Paren(inner) => borrow(&inner.expr),
        Expr::Tuple(syn::ExprTuple { elems, .. }) | Expr::Array(syn::ExprArray { elems, .. }) => {
            let elements = elems.iter().map(borrow);
            located(key, |span| quote::quote_spanned!(span=> &(#(#elements,)*)))
        }
        Expr::Binary(_) | Expr::Cast(_) | Expr::Range(_) | Expr::Closure(_) | Expr::Assign(_) => {
            located(key, |span| quote::quote_spanned!(span=> &(#key)))
        }
        _ => located(key, |span| quote::quote_spanned!(span=> &#key)),
    }
}

/// Our tokens, placed at the user's so that errors point there while lints know they are ours.
pub fn located<T>(at: &dyn ToTokens, build: impl FnOnce(Span) -> T) -> T {
    let first =
        at.to_token_stream().into_iter().next().map_or_else(Span::call_site, |token| token.span());
    build(Span::mixed_site().located_at(first))
}

/// `!condition`, whatever its precedence.
pub fn negate(condition: &Expr) -> TokenStream {
    quote!(!(#condition))
}

fn is_punct(token: Option<&TokenTree>, character: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == character)
}

/// Whether the identifier at `position` could be a variable, and not a field or part of a path.
fn is_variable(tokens: &[TokenTree], position: usize) -> bool {
    let before = |distance| position.checked_sub(distance).and_then(|at| tokens.get(at));
    let is_field = is_punct(before(1), '.') && !is_punct(before(2), '.');
    let ends_path = is_punct(before(1), ':') && is_punct(before(2), ':');
    let starts_path =
        is_punct(tokens.get(position + 1), ':') && is_punct(tokens.get(position + 2), ':');
    !(is_field || ends_path || starts_path)
}

/// Where a format string such as `"{id:?}"` names the variable `name`.
fn captures(text: &str, name: &str) -> Vec<usize> {
    let is_capture = |at: &usize| {
        let braces = text[..*at].bytes().rev().take_while(|byte| *byte == b'{').count();
        let after = &text[at + name.len()..];
        (braces % 2 == 1 && after.starts_with(['}', ':'])) || after.starts_with('$')
    };
    text.match_indices(name).map(|(at, _)| at).filter(is_capture).collect()
}

/// Where `code` first names the variable `name`, inside macro calls too.
pub fn mention(code: &dyn ToTokens, name: &str) -> Option<Span> {
    let tokens: Vec<_> = code.to_token_stream().into_iter().collect();
    tokens.iter().enumerate().find_map(|(position, token)| match token {
        TokenTree::Ident(ident) => {
            (ident == name && is_variable(&tokens, position)).then(|| ident.span())
        }
        TokenTree::Group(group) => mention(&group.stream(), name),
        TokenTree::Literal(literal) => {
            captures(&literal.to_string(), name).first().map(|_| literal.span())
        }
        TokenTree::Punct(_) => None,
    })
}

/// Renames `self`, for code that is given a copy of the receiver.
pub struct RenameSelf<'a>(pub &'a str);

impl RenameSelf<'_> {
    fn rename_in(&self, stream: TokenStream) -> TokenStream {
        let tokens: Vec<_> = stream.into_iter().collect();
        let rename = |(position, token): (usize, &TokenTree)| match token {
            TokenTree::Ident(ident) if ident == "self" && is_variable(&tokens, position) => {
                Ident::new(self.0, ident.span()).into_token_stream()
            }
            TokenTree::Group(group) => {
                let mut renamed = Group::new(group.delimiter(), self.rename_in(group.stream()));
                renamed.set_span(group.span());
                renamed.into_token_stream()
            }
            TokenTree::Literal(literal) => match Lit::new(literal.clone()) {
                Lit::Str(text) if !captures(&text.value(), "self").is_empty() => {
                    let mut renamed = text.value();
                    for at in captures(&renamed, "self").into_iter().rev() {
                        renamed.replace_range(at..at + "self".len(), self.0);
                    }
                    LitStr::new(&renamed, text.span()).into_token_stream()
                }
                _ => token.to_token_stream(),
            },
            _ => token.to_token_stream(),
        };
        tokens.iter().enumerate().map(rename).collect()
    }
}

impl VisitMut for RenameSelf<'_> {
    fn visit_expr_path_mut(&mut self, path: &mut syn::ExprPath) {
        if path.path.is_ident("self") {
            let ident = &mut path.path.segments[0].ident;
            *ident = Ident::new(self.0, ident.span());
        }
        visit_mut::visit_expr_path_mut(self, path);
    }

    fn visit_macro_mut(&mut self, call: &mut Macro) {
        call.tokens = self.rename_in(std::mem::take(&mut call.tokens));
    }

    /// A nested item has a `self` of its own, but a nested `macro_rules!` sees ours.
    fn visit_item_mut(&mut self, item: &mut Item) {
        if let Item::Macro(definition) = item {
            self.visit_macro_mut(&mut definition.mac);
        }
    }
}
