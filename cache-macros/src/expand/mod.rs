//! Builds the new body. Writers wrap readers, which wrap the user's code; that nesting is Spring's
//! order: early evictions, lookup, body, fills, puts, late evictions.

mod background;
mod batch;
mod layer;
mod reads;
mod writes;

use crate::expression::{located, negate};
use crate::function::Function;
use crate::operation::Operation;
use crate::options::Kind;
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::{Error, Ident, ItemFn, Result, Stmt, Type, parse_quote};

/// `quote!` for code whose variables the user's code cannot see.
macro_rules! hygienic {
    ($($tokens:tt)*) => {
        quote::quote_spanned!(proc_macro2::Span::mixed_site()=> $($tokens)*)
    };
}
use hygienic;

/// An operation, and the static that describes it to the runtime.
struct Site<'a> {
    name: Ident,
    operation: &'a Operation,
}

pub fn function(mut function: Function, operations: &[Operation]) -> Result<ItemFn> {
    let sites = |kind: Kind, label: &str| -> Vec<_> {
        let own = operations.iter().filter(|operation| operation.kind == kind).enumerate();
        own.map(|(number, operation)| Site { name: format_ident!("__{label}_{number}"), operation })
            .collect()
    };
    let readers = sites(Kind::Read, "READ");
    let mut writers = sites(Kind::Put, "PUT");
    let has_put = !writers.is_empty();
    writers.extend(sites(Kind::Evict, "EVICT"));

    let (batches, limits) = (sites(Kind::Batch, "BATCH"), sites(Kind::Limit, "LIMIT"));
    if let Some(batch) = batches.last().filter(|_| operations.len() > limits.len() + 1) {
        return Err(Error::new(
            batch.operation.span,
            "`#[cacheable_many]` takes one cache, and stacks only with `#[rate_limit]`: move the others to functions of their own",
        ));
    }

    let body = std::mem::take(&mut function.body().stmts);
    let output = function.output.clone();
    let shape = hygienic!(let shape = (&&&__cache::Returns::<#output>::PROBE).shape(););
    let layers = |code| quote!(#shape #code);
    let code = match (batches.first(), readers.is_empty(), writers.is_empty()) {
        (Some(batch), ..) => batch::expand(&mut function, batch, &body)?,
        (None, true, true) => quote!({ #(#body)* }),
        (None, false, true) => layers(reads::expand(&mut function, &readers, body, None)?),
        (None, true, false) => {
            let body = user_code(&function, &body, |_| true);
            layers(writes::expand(&function, &writers, &body, None)?)
        }
        (None, false, false) => {
            let must_run = has_put.then(|| Ident::new("has_put", Span::mixed_site()));
            let reads = reads::expand(&mut function, &readers, body, must_run.as_ref())?;
            layers(writes::expand(&function, &writers, &reads, must_run.as_ref())?)
        }
    };

    let runtime = operations.iter().find_map(|operation| operation.runtime.clone());
    let runtime = runtime.unwrap_or_else(|| parse_quote!(::cache_runtime));
    let statics =
        [&readers, &writers, &batches, &limits].into_iter().flatten().map(Site::declaration);
    let probe = (readers.len() + writers.len() > 0).then(|| quote!(, Probe as _));
    let limits = limits.iter().map(|site| site.limit(&output));
    let filters = readers.iter().filter_map(|site| site.operation.bloom).map(|span| {
        let span = Span::mixed_site().located_at(span);
        quote_spanned!(span=> if false { return __cache::MayBeAbsent::absent(); })
    });
    let guards = readers.iter().filter_map(|site| {
        let (guard, target) = (site.operation.guard.as_ref()?, site.target());
        let (refused, absent) = (
            negate(guard),
            located(guard, |span| quote_spanned!(span=> __cache::MayBeAbsent::absent())),
        );
        Some(hygienic!(if #refused { #target.guarded(); return #absent; }))
    });
    let code = hygienic! {
        use #runtime::__private::{self as __cache #probe};
        #(#statics)*
        #(#limits)*
        #(#guards)*
        #(#filters)*
        #code
    };
    function.body().stmts = syn::parse::Parser::parse2(syn::Block::parse_within, code)?;
    Ok(function.item)
}

/// The user's statements, as the contents of an async block.
///
/// A branch that is never taken gives the block the declared return type, and moves the arguments
/// that it `takes` into it, last first, so that they drop in the order they would have.
fn user_code(function: &Function, body: &[Stmt], takes: impl Fn(&Ident) -> bool) -> TokenStream {
    let variables = function.variables().rev();
    let owned = variables.filter(|(name, argument)| {
        argument.reference().is_none() && !argument.is_conditional && takes(name)
    });
    let owned: Vec<_> = owned.map(|(name, _)| name).collect();
    let allow = owned
        .iter()
        .any(|name| name.to_string().starts_with('_'))
        .then(|| quote!(#[allow(clippy::used_underscore_binding)]));
    let take = (!owned.is_empty()).then(|| hygienic!(#allow let _ = (#(#owned,)*);));
    hygienic! {
        if false {
            #take
            return shape.output();
        }
        { #(#body)* }
    }
}

impl Site<'_> {
    fn declaration(&self) -> TokenStream {
        let (site, Operation { kind, name, tags, literals, computed, .. }) =
            (&self.name, self.operation);
        let role = match kind {
            Kind::Read => quote!(reader),
            Kind::Batch => quote!(batch),
            Kind::Put | Kind::Evict => quote!(writer),
            Kind::Limit => quote!(limit),
        };
        let default_key = self.has_default_key().then(|| quote!(.default_key()));
        let settings = computed.iter().map(|(method, _)| method.to_string());
        let settings: Vec<_> = settings.chain(tags.as_ref().map(|_| "tags".into())).collect();
        let computes = (!settings.is_empty()).then(|| quote!(.computes(&[#(#settings),*])));
        hygienic! {
            static #site: __cache::Site =
                __cache::Site::#role(#name, &|| (), __cache::CacheConfig::new() #(#literals)*) #default_key #computes;
            __cache::submit!(__cache::Registered(&#site));
        }
    }

    fn limit(&self, output: &Type) -> TokenStream {
        let Operation { key, rate, condition, .. } = self.operation;
        let (target, key) =
            (self.target(), key.as_ref().map_or_else(|| quote!(&()), crate::expression::borrow));
        let refusal =
            located(output, |span| quote_spanned!(span=> __cache::MayBeLimited::refusal(limited)));
        let limit = hygienic! {
            let permit = #target.acquire(#rate, #key);
            if let ::core::result::Result::Err(limited) = permit.await {
                return #refusal;
            }
        };
        match condition {
            Some(condition) => hygienic!(if (#condition) { #limit }),
            None => hygienic!({ #limit }),
        }
    }

    fn target(&self) -> TokenStream {
        let site = &self.name;
        let within = self.has_default_key().then(|| quote!(.within(&|| ())));
        match self.operation.manager.as_ref().map(crate::expression::borrow) {
            Some(manager) => quote!(#site.on(#manager) #within),
            None => quote!(#site.here() #within),
        }
    }

    fn has_default_key(&self) -> bool {
        self.operation.kind == Kind::Read && self.operation.key.is_none()
    }

    /// Placed at the return type, where a missing derive is reported.
    fn codec(&self, function: &Function) -> TokenStream {
        let tier = if self.operation.local { "local" } else { "shared" };
        located(&function.output, |span| {
            let tier = Ident::new(tier, span);
            quote_spanned!(span=> __cache::#tier(shape))
        })
    }
}
