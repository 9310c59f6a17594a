//! Lets the one copy of the body run either in place or on a task of its own. It goes into a
//! closure that captures owned arguments and is passed borrowed ones, which are copied only when
//! a background load starts.

use super::hygienic;
use crate::expression::{RenameSelf, mention};
use crate::function::{Argument, Contents, Function};
use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::visit_mut::VisitMut;
use syn::{Error, FnArg, Ident, Pat, Result, Type};

const RECEIVER: &str = "__this";

pub struct Detached {
    owned: Vec<(Ident, Span)>,
    borrowed: Vec<Borrowed>,
}

struct Borrowed {
    name: Ident,
    mutability: Option<syn::Token![mut]>,
    target: Type,
    is_optional: bool,
    span: Span,
}

fn refuse(span: Span, what: &str) -> Error {
    Error::new(
        span,
        format!(
            "a background refresh outlives the call, and cannot own {what}: use `logical_expire = \"inline\"`, where one caller refreshes and waits"
        ),
    )
}

impl Detached {
    /// Sorts the arguments that `code` uses into owned and borrowed ones.
    pub fn new(function: &mut Function, code: &TokenStream) -> Result<Self> {
        let mut detached = Self { owned: Vec::new(), borrowed: Vec::new() };
        for (argument, input) in function.arguments.iter().zip(&mut function.item.sig.inputs) {
            let used =
                argument.names.iter().filter(|name| mention(code, &name.to_string()).is_some());
            let reference = argument.reference().or_else(|| argument.optional_reference());
            if reference.is_some_and(|reference| reference.mutability.is_some()) {
                return Err(refuse(argument.span, "a `&mut` argument"));
            }
            for name in used {
                let span = if argument.is_receiver { name.span() } else { argument.ty.span() };
                let span = Span::mixed_site().located_at(span);
                match reference.filter(|reference| {
                    reference.lifetime.as_ref().is_none_or(|life| life.ident != "static")
                }) {
                    Some(reference) => {
                        check_borrowed(argument, &reference.elem)?;
                        let (name, target) = (name.clone(), Type::clone(&reference.elem));
                        let is_optional = argument.reference().is_none();
                        detached.borrowed.push(Borrowed {
                            name,
                            mutability: take_mut(input),
                            target,
                            is_optional,
                            span,
                        });
                    }
                    None => match Contents::of(&argument.ty).borrow {
                        Some(span) => return Err(refuse(span, "a value that borrows")),
                        None if argument.is_conditional => {}
                        None => detached.owned.push((name.clone(), span)),
                    },
                }
            }
        }
        Ok(detached)
    }

    pub fn takes(&self, name: &Ident) -> bool {
        self.owned.iter().any(|(owned, _)| owned == name)
    }

    /// `shed` gives the `fallback`, while the arguments are still there to build it from.
    pub fn around(
        &self,
        output: &Type,
        shed: Option<&TokenStream>,
        load: &TokenStream,
    ) -> Result<TokenStream> {
        let mut load: syn::Block = syn::parse2(hygienic!({ #load }))?;
        let checks = self
            .owned
            .iter()
            .map(|(name, span)| quote_spanned!(*span=> __cache::portable(&#name);));
        let (mut parameters, mut copies, mut loans) = (Vec::new(), Vec::new(), Vec::new());
        for Borrowed { name, mutability, target, is_optional, span } in &self.borrowed {
            let mut parameter = name.clone();
            if name == "self" {
                parameter = Ident::new(RECEIVER, name.span());
                RenameSelf(RECEIVER).visit_block_mut(&mut load);
            }
            let copy = format_ident!("owned_{name}", span = *span);
            if *is_optional {
                parameters.push(quote!(#mutability #parameter: ::core::option::Option<&#target>));
                copies.push(quote_spanned!(*span=> let #copy = #name.map(__cache::owned);));
                loans.push(quote!(#copy.as_ref().map(__cache::Owned::lend)));
            } else {
                parameters.push(quote!(#mutability #parameter: &#target));
                copies.push(quote_spanned!(*span=> let #copy = __cache::owned(#name);));
                loans.push(quote!(#copy.lend()));
            }
        }
        let borrows = self.borrowed.iter().map(|borrowed| &borrowed.name);
        Ok(hygienic! {
            #(#checks)*
            let refresh = reads.look_ahead().await;
            #shed
            let load = async move |#(#[allow(unused_variables)] #parameters),*| -> #output #load;
            let ::core::option::Option::Some(refresh) = refresh else {
                return load(#(#borrows),*).await;
            };
            #(#copies)*
            refresh.spawn(async move { load(#(#loans),*).await }).await
        })
    }
}

fn check_borrowed(argument: &Argument, target: &Type) -> Result<()> {
    let contents = Contents::of(target);
    match (contents.borrow, contents.impl_trait) {
        (Some(span), _) => Err(refuse(span, "a borrow inside a borrow")),
        (_, Some(span)) => Err(refuse(span, "a borrowed `impl Trait`")),
        _ if !argument.is_plain || argument.is_conditional => {
            Err(refuse(argument.span, "a borrow in a pattern or under `#[cfg]`"))
        }
        _ => Ok(()),
    }
}

/// For an argument that is bound again, since it is the new binding that the body changes.
pub fn take_mut(input: &mut FnArg) -> Option<syn::Token![mut]> {
    let FnArg::Typed(typed) = input else { return None };
    let Pat::Ident(binding) = &mut *typed.pat else { return None };
    binding.mutability.take()
}
