//! `#[cacheable_many]`: the body sees its list argument rebound to the keys that are missing.

use super::layer::Phase;
use super::{Site, hygienic, user_code};
use crate::expression::{borrow, located};
use crate::function::{Function, bare};
use crate::list::{apply, elements, key_list};
use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::{Error, Expr, Result, Stmt, Type};

pub fn expand(function: &mut Function, site: &Site, body: &[Stmt]) -> Result<TokenStream> {
    let operation = site.operation;
    let keys = operation.keys.as_ref().expect("checked when it was parsed");
    let rebinding = rebind(function, keys)?;
    let (target, codec, output) = (site.target(), site.codec(function), &function.output);
    let shape = located(
        output,
        |span| quote_spanned!(span=> __cache::batch_shape(__cache::Returns::<#output>::PROBE)),
    );
    let condition = operation.condition.as_ref().map(|condition| quote!(.condition(#condition)));
    let tags =
        operation.tags.as_ref().map(|tags| key_list(tags, None)).map(|tags| quote!(.tags(#tags)));
    let config = Phase::Before.config(operation).map(|config| quote!(.configure(#config)));

    let element = located(keys, |span| quote_spanned!(span=> element));
    let peek = |key: TokenStream| hygienic!(many.peek(#element, #key););
    let mut step = match &operation.key {
        Some(key) => apply(key, &element, |key| peek(borrow(key))),
        None => peek(element.clone()),
    };
    if let Some(guard) = &operation.guard {
        let passes = apply(guard, &element, |guard| quote!(#guard));
        step = hygienic!(let passes = #passes; if passes { #step } else { many.guarded(); });
    }
    let (elements, body) = (elements(keys), user_code(function, body, |_| true));
    Ok(hygienic! {
        let (shape, map) = #shape;
        let mut many = __cache::Many::new(map, #target, #codec) #condition #tags #config;
        for #element in #elements { #step }
        let ::core::option::Option::Some(missing) = many.missing().await else {
            return many.found();
        };
        #rebinding
        many.invoke(async move { #body }).await
    })
}

/// Gives the list's name the missing keys, as the type that it was declared with.
fn rebind(function: &mut Function, keys: &Expr) -> Result<TokenStream> {
    let name = if let Expr::Path(path) = keys { path.path.get_ident() } else { None };
    let mut arguments = function.arguments.iter().zip(&mut function.item.sig.inputs);
    let found = arguments.find(|(argument, _)| {
        argument.is_plain && !argument.is_receiver && name == argument.names.first()
    });
    let Some((argument, input)) = found.filter(|(argument, _)| !argument.is_mut_reference()) else {
        return Err(Error::new_spanned(
            keys,
            "`keys` names an argument such as `ids: &[K]` or `ids: Vec<K>`, which the body gets with only the missing keys",
        ));
    };
    let (name, mutability) = (&argument.names[0], super::background::take_mut(input));
    let collected = hygienic!(::core::iter::FromIterator::from_iter(missing));
    Ok(match (argument.reference().map(|reference| bare(&reference.elem)), &argument.ty) {
        (Some(Type::Slice(_)), _) => hygienic!(let #mutability #name = missing.as_slice();),
        (Some(list), _) => {
            hygienic!(let missing: #list = #collected; let #mutability #name = &missing;)
        }
        (None, list) => hygienic!(let #mutability #name: #list = #collected;),
    })
}
