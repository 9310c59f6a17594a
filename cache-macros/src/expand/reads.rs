//! The `#[cacheable]` layer.

use super::background::Detached;
use super::layer::{Layer, Phase};
use super::{Site, hygienic, user_code};
use crate::expression::{borrow, located};
use crate::function::Function;
use crate::list::key_list;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, Result, Stmt, parse_quote};

pub fn expand(
    function: &mut Function,
    sites: &[Site],
    body: Vec<Stmt>,
    must_run: Option<&Ident>,
) -> Result<TokenStream> {
    let peeks: Vec<_> = sites.iter().map(|site| peek(function, site)).collect();
    let settings =
        |phase| sites.iter().filter_map(|site| settings(site, phase)).collect::<TokenStream>();
    let (before, after) = (settings(Phase::Before), settings(Phase::After));

    let in_background = sites.iter().any(|site| site.operation.background.is_some());
    let detached =
        in_background.then(|| Detached::new(function, &quote!(#(#body)* #after))).transpose()?;
    let body = user_code(function, &body, |name| {
        detached.as_ref().is_none_or(|detached| detached.takes(name))
    });
    let layer = Layer { function, sites, state: hygienic!(reads), after, evicts_on_error: false };
    let load = layer.around(&body)?;
    let fallback = sites.iter().find_map(|site| site.operation.fallback.as_ref());
    let shed = fallback.map(|fallback| hygienic!(if reads.is_shed().await { return #fallback; }));
    let load = match detached {
        Some(detached) => detached.around(&function.output, shed.as_ref(), &load)?,
        None => quote!(#shed #load),
    };
    let must_run = must_run.map(|must_run| quote!(.must_run(#must_run)));
    let with_fallback = fallback.map(|_| quote!(.with_fallback()));
    Ok(hygienic! {
        let mut reads = __cache::Reads::new(shape) #must_run #with_fallback;
        #(#peeks)*
        #before
        #load
    })
}

fn peek(function: &Function, site: &Site) -> TokenStream {
    let (target, codec) = (site.target(), site.codec(function));
    let key = site.operation.key.clone().unwrap_or_else(|| {
        match function.variables().map(|(name, _)| name).collect::<Vec<_>>().as_slice() {
            [only] => parse_quote!(#only),
            names => located(
                &function.item.sig.inputs,
                |span| syn::parse_quote_spanned!(span=> (#(#names),*)),
            ),
        }
    });
    let key = borrow(&key);
    let hit = match site.operation.tags.as_ref().map(|tags| key_list(tags, None)) {
        Some(tags) => hygienic!(reads.peek_tagged(#target, #codec, #key, &#tags)),
        None => hygienic!(reads.peek(#target, #codec, #key)),
    };
    let peek = hygienic! {
        if let ::core::option::Option::Some(hit) = #hit {
            return hit;
        }
    };
    match &site.operation.condition {
        Some(condition) => hygienic!(if (#condition) { #peek }),
        None => peek,
    }
}

fn settings(site: &Site, phase: Phase) -> Option<TokenStream> {
    let unless = phase.pick(&site.operation.unless).map(|unless| hygienic!(read.unless(#unless);));
    let config = phase.config(site.operation).map(|config| hygienic!(read.configure(#config);));
    let name = &site.name;
    (unless.is_some() || config.is_some())
        .then(|| hygienic!(if let ::core::option::Option::Some(read) = reads.of(&#name) { #unless #config }))
}
