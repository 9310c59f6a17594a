//! Gathers a function's caching attributes. The first to expand handles them all, so that they
//! run in Spring's order however they are listed.

use crate::function::Function;
use crate::operation::Operation;
use crate::options::Kind;
use crate::{expand, validate};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote};
use syn::spanned::Spanned;
use syn::{Attribute, Error, Item, ItemFn, Meta, Result, Stmt, parse_quote};

pub fn expand(kind: Kind, options: TokenStream, item: TokenStream) -> TokenStream {
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else {
        // Editors pass half-typed bodies, whose syntax errors the compiler reports itself.
        let has_body =
            matches!(item.clone().into_iter().last(), Some(proc_macro2::TokenTree::Group(_)));
        if has_body && syn::parse2::<Item>(item.clone()).is_err() {
            return item;
        }
        let problem = format!(
            "`#[{}]` goes on an `async fn` that has a body: in a trait, put it on each impl",
            kind.name()
        );
        let error = Error::new(Span::call_site(), problem).into_compile_error();
        return quote!(#error #item);
    };
    let (siblings, others): (Vec<_>, Vec<_>) =
        function.attrs.into_iter().partition(|attribute| kind_of(attribute).is_some());
    function.attrs = others;

    let mut attributes = vec![(kind, Span::call_site(), options)];
    for sibling in &siblings {
        let options = match &sibling.meta {
            Meta::List(list) => list.tokens.clone(),
            _ => TokenStream::new(),
        };
        attributes.extend(kind_of(sibling).map(|kind| (kind, sibling.path().span(), options)));
    }
    let (mut function, errors) = match rewrite(function.clone(), attributes) {
        Ok(rewritten) => (rewritten, None),
        Err(errors) => {
            function.attrs.push(parse_quote!(#[allow(unused_variables)]));
            (function, Some(errors.into_compile_error()))
        }
    };
    // The compiler never resolves the attributes that we took, and would call their imports unused.
    let paths = siblings.iter().map(Attribute::path);
    function
        .block
        .stmts
        .splice(..0, paths.map(|path| parse_quote!(#[allow(unused_imports)] use #path as _;)));
    quote!(#errors #function)
}

fn kind_of(attribute: &Attribute) -> Option<Kind> {
    Kind::named(&attribute.path().segments.last()?.ident)
}

fn rewrite(item: ItemFn, attributes: Vec<(Kind, Span, TokenStream)>) -> Result<ItemFn> {
    let mut function = Function::new(item)?;
    let is_ours = |statement: &Stmt| matches!(statement, Stmt::Item(Item::Use(import)) if import.to_token_stream().to_string().contains("as __cache"));
    if function.body().stmts.iter().any(is_ours) {
        return Err(Error::new(
            Span::call_site(),
            "stacked caching attributes find each other by name: import this one without `as`",
        ));
    }
    let (mut operations, mut errors) = (Vec::new(), None::<Error>);
    for (kind, span, options) in attributes {
        let checked = Operation::parse(kind, span, options)
            .and_then(|parsed| validate::check(&function, &parsed[0]).map(|()| parsed));
        match (checked, &mut errors) {
            (Ok(parsed), _) => operations.extend(parsed),
            (Err(error), Some(errors)) => errors.combine(error),
            (Err(error), None) => errors = Some(error),
        }
    }
    errors.map_or_else(|| expand::function(function, &operations), Err)
}
