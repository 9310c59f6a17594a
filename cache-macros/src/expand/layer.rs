//! What the readers' and the writers' layer have in common: run a body, evaluate the expressions
//! that need its result, and finish.

use super::{Site, hygienic};
use crate::expression::{RenameSelf, located, mention};
use crate::function::Function;
use crate::operation::{Operation, uses_result};
use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use syn::visit_mut::VisitMut;
use syn::{Expr, Ident};

/// When an expression is evaluated: after the body if it names `result`, and before it otherwise.
#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    Before,
    After,
}

impl Phase {
    pub fn pick(self, expression: &Option<Expr>) -> Option<&Expr> {
        expression.as_ref().filter(|expression| self.has(expression))
    }

    pub fn has(self, expression: &dyn ToTokens) -> bool {
        uses_result(expression) == (self == Self::After)
    }

    /// The settings computed in this phase, as a `CacheConfig`.
    pub fn config(self, operation: &Operation) -> Option<TokenStream> {
        let own = operation.computed.iter().filter(|(_, value)| self.has(value));
        let calls: Vec<_> = own.map(|(method, value)| quote!(.#method(#value))).collect();
        (!calls.is_empty()).then(|| quote!(&__cache::CacheConfig::new() #(#calls)*))
    }
}

pub struct Layer<'a> {
    pub function: &'a Function,
    pub sites: &'a [Site<'a>],
    /// The variable that holds the runtime's `Reads` or `Writes`.
    pub state: TokenStream,
    /// The statements that use `result`.
    pub after: TokenStream,
    pub evicts_on_error: bool,
}

impl Layer<'_> {
    pub fn around(self, body: &TokenStream) -> syn::Result<TokenStream> {
        let Self { function, sites, state, after, evicts_on_error } = self;
        if after.is_empty() && !evicts_on_error {
            return Ok(hygienic!(#state.invoke(async move { #body }).await));
        }
        let late = sites
            .iter()
            .flat_map(|site| site.operation.expressions())
            .filter(|expression| uses_result(expression));
        let late = quote!(#(#late)*);
        let mut after: syn::Block = syn::parse2(hygienic!({ #after }))?;
        let (mut saves, mut restores, mut capture) = (Vec::new(), Vec::new(), Some(quote!(move)));
        for (name, argument) in function.variables() {
            let Some(span) = mention(&late, &name.to_string()) else { continue };
            if argument.is_mut_reference() {
                // Lent to the body, and so free again after it.
                capture = None;
            } else if !(argument.is_receiver && argument.reference().is_some()) {
                let saved = format_ident!("saved_{name}", span = Span::mixed_site());
                saves.push(located(
                    &Ident::new("at", span),
                    |span| quote_spanned!(span=> let #saved = ::core::clone::Clone::clone(&#name);),
                ));
                let name = if argument.is_receiver {
                    Ident::new("__saved_self", span)
                } else {
                    name.clone()
                };
                if argument.is_receiver {
                    RenameSelf("__saved_self").visit_block_mut(&mut after);
                }
                restores.push(hygienic!(#[allow(unused_variables)] let #name = #saved;));
            }
        }
        let after = mention(&late, "result").map(|span| {
            let (result, statements) = (Ident::new("result", span), after.stmts);
            hygienic!({ #(#restores)* let #result = &success; #(#statements)* })
        });
        let failure = if evicts_on_error {
            hygienic!(#state.finish_failed(output).await)
        } else {
            hygienic!(output)
        };
        Ok(hygienic! {
            #(#saves)*
            let success = match #state.run(async #capture { #body }).await {
                __cache::Continue(success) => success,
                __cache::Break(output) => return #failure,
            };
            #after
            #state.finish(success).await
        })
    }
}
