//! The `#[cache_put]` and `#[cache_evict]` layer.

use super::layer::{Layer, Phase};
use super::{Site, hygienic};
use crate::expression::borrow;
use crate::function::Function;
use crate::list::key_list;
use crate::operation::Operation;
use crate::options::Kind;
use proc_macro2::TokenStream;
use quote::quote;
use syn::{Ident, Result};

/// `has_put` names a variable for telling `body`, the readers' layer, that it must run.
pub fn expand(
    function: &Function,
    sites: &[Site],
    body: &TokenStream,
    has_put: Option<&Ident>,
) -> Result<TokenStream> {
    let declarations = sites.iter().map(|site| declare(function, site));
    let has_put = has_put.map(|has_put| hygienic!(let #has_put = writes.has_put();));
    let layer = Layer {
        function,
        sites,
        state: hygienic!(writes),
        after: sites.iter().filter_map(complete).collect(),
        evicts_on_error: sites.iter().any(|site| site.operation.on_error),
    };
    let run = layer.around(body)?;
    Ok(hygienic! {
        let mut writes = __cache::Writes::new(shape);
        #(#declarations)*
        #has_put
        #run
    })
}

/// The calls on a `Write` that belong to `phase`, conditions aside.
fn details(site: &Site, phase: Phase) -> TokenStream {
    let Operation { key, keys, tags, .. } = site.operation;
    let target = match keys {
        Some(keys) => phase
            .has(&quote!(#keys, #key))
            .then(|| key_list(keys, key.as_ref()))
            .map(|keys| quote!(.keys(&#keys))),
        None => phase.pick(key).map(borrow).map(|key| quote!(.key(#key))),
    };
    let tags = phase.pick(tags).map(|tags| key_list(tags, None)).map(|tags| quote!(.tags(&#tags)));
    let config = phase.config(site.operation).map(|config| quote!(.configure(#config)));
    quote!(#target #tags #config)
}

fn declare(function: &Function, site: &Site) -> TokenStream {
    let (operation, target) = (site.operation, site.target());
    let write = if operation.kind == Kind::Put {
        let codec = site.codec(function);
        hygienic!(writes.put(#target, #codec))
    } else {
        hygienic!(writes.evict(#target))
    };
    let all_entries = operation.all_entries.then(|| quote!(.all_entries()));
    let unless = Phase::Before.pick(&operation.unless).map(|unless| quote!(.unless(#unless)));
    let (timing, details) = (&operation.timing, details(site, Phase::Before));
    let declaration = hygienic!(#write #all_entries #(#timing)* #details #unless;);
    match Phase::Before.pick(&operation.condition) {
        Some(condition) => hygienic!(if (#condition) { #declaration }),
        None => declaration,
    }
}

/// `condition` and `unless` come first, since they may be what makes the key safe to compute.
fn complete(site: &Site) -> Option<TokenStream> {
    let condition = Phase::After
        .pick(&site.operation.condition)
        .map(|condition| hygienic!(write.condition(#condition)));
    let unless =
        Phase::After.pick(&site.operation.unless).map(|unless| hygienic!(write.unless(#unless)));
    let (gates, details): (Vec<_>, _) =
        (condition.into_iter().chain(unless).collect(), details(site, Phase::After));
    let steps = match (gates.is_empty(), details.is_empty()) {
        (true, true) => return None,
        (true, false) => hygienic!(write #details;),
        (false, true) => hygienic!(let _ = #(#gates)&&*;),
        (false, false) => hygienic!(if #(#gates)&&* { write #details; }),
    };
    let name = &site.name;
    Some(hygienic!(if let ::core::option::Option::Some(write) = writes.of(&#name) { #steps }))
}
