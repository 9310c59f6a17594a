//! The annotated function: its arguments, its output, and where its asynchronous body is.

use proc_macro2::Span;
use quote::format_ident;
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{
    AssocType, Block, Error, Expr, FnArg, GenericArgument, Ident, ItemFn, Pat, PatIdent,
    PathArguments, ReceiverKind, Result, ReturnType, Stmt, Type, TypeReference, parse_quote,
};

pub struct Function {
    pub item: ItemFn,
    /// What awaiting a call gives.
    pub output: Type,
    pub arguments: Vec<Argument>,
}

pub struct Argument {
    /// The variables that it binds; `self` for the receiver.
    pub names: Vec<Ident>,
    pub ty: Type,
    pub is_receiver: bool,
    /// Whether the pattern is one plain name.
    pub is_plain: bool,
    /// Whether the pattern leaves part of the value unnamed.
    pub is_partial: bool,
    /// Whether a `#[cfg]` may remove it.
    pub is_conditional: bool,
    pub span: Span,
}

impl Function {
    pub fn new(mut item: ItemFn) -> Result<Self> {
        let declared = match &item.sig.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, ty) => Type::clone(ty),
        };
        let output = match item.sig.asyncness {
            Some(_) => Some(declared),
            None => boxed_body(&mut item.block).and_then(|_| future_output(&declared)),
        };
        let Some(output) = output else {
            return Err(Error::new(
                item.sig.fn_token.span,
                "caching attributes need an `async fn`, since Redis and other callers are awaited: add `async`",
            ));
        };
        if let Some(body) = boxed_body(&mut item.block).filter(|_| item.sig.asyncness.is_none()) {
            body.stmts.iter_mut().for_each(excuse_rebinding);
        }
        let arguments = item.sig.inputs.iter_mut().enumerate().map(Argument::new).collect();
        Ok(Self { item, output, arguments })
    }

    /// The block that is awaited: the function's own, or the one that `#[async_trait]` boxed.
    pub fn body(&mut self) -> &mut Block {
        if self.item.sig.asyncness.is_some() {
            return &mut self.item.block;
        }
        boxed_body(&mut self.item.block).expect("found in `new`")
    }

    pub fn variables(&self) -> impl DoubleEndedIterator<Item = (&Ident, &Argument)> {
        self.arguments
            .iter()
            .flat_map(|argument| argument.names.iter().map(move |name| (name, argument)))
    }
}

fn boxed_body(block: &mut Block) -> Option<&mut Block> {
    let Stmt::Expr(Expr::Call(call), None) = block.stmts.last_mut()? else { return None };
    let Expr::Path(callee) = &*call.func else { return None };
    let mut segments = callee.path.segments.iter().rev().map(|segment| &segment.ident);
    let is_box_pin = segments.next()? == "pin" && segments.next()? == "Box";
    match call.args.first_mut()? {
        Expr::Async(future) if is_box_pin => Some(&mut future.block),
        _ => None,
    }
}

/// `#[async_trait]` starts a body with `let id = id;`, which is unused if only a key names `id`.
fn excuse_rebinding(statement: &mut Stmt) {
    if let Stmt::Local(local) = statement
        && let Pat::Ident(binding) = &local.pat
        && let Some(Expr::Path(value)) = local.init.as_ref().map(|init| &*init.expr)
        && value.path.is_ident(&binding.ident)
    {
        local.attrs.push(parse_quote!(#[allow(unused_variables)]));
    }
}

fn future_output(future: &Type) -> Option<Type> {
    struct Finder(Option<Type>);
    impl Visit<'_> for Finder {
        fn visit_assoc_type(&mut self, binding: &AssocType) {
            if binding.ident == "Output" {
                self.0.get_or_insert_with(|| binding.ty.clone());
            }
        }
    }
    let mut finder = Finder(None);
    finder.visit_type(future);
    finder.0
}

#[derive(Default)]
struct Bindings {
    names: Vec<Ident>,
    is_partial: bool,
}

impl Visit<'_> for Bindings {
    fn visit_pat_ident(&mut self, binding: &PatIdent) {
        self.names.push(binding.ident.clone());
        visit::visit_pat_ident(self, binding);
    }

    fn visit_pat_wild(&mut self, _: &syn::PatWild) {
        self.is_partial = true;
    }

    fn visit_pat_rest(&mut self, _: &syn::PatRest) {
        self.is_partial = true;
    }
}

impl Argument {
    fn new((position, input): (usize, &mut FnArg)) -> Self {
        let span = input.span();
        let mut bindings = Bindings::default();
        let (ty, attributes, is_plain) = match &mut *input {
            FnArg::Receiver(receiver) => {
                bindings.names.push(Ident::new("self", receiver.self_token.span));
                let ty = match &receiver.kind {
                    ReceiverKind::Reference(_, _, mutability) => parse_quote!(&#mutability Self),
                    ReceiverKind::Typed(_, ty) => Type::clone(ty),
                    _ => parse_quote!(Self),
                };
                (ty, &receiver.attrs, true)
            }
            FnArg::Typed(typed) => {
                bindings.visit_pat(&typed.pat);
                if matches!(*typed.pat, Pat::Wild(_))
                    && !matches!(bare(&typed.ty), Type::Reference(_))
                {
                    // Named, so that it can be dropped in its turn along with the body.
                    let name = format_ident!("_unnamed{position}", span = Span::mixed_site());
                    *typed.pat = parse_quote!(#name);
                    bindings.names.push(name);
                }
                let is_plain =
                    matches!(*typed.pat, Pat::Ident(PatIdent { by_ref: None, subpat: None, .. }));
                (bare(&typed.ty).clone(), &typed.attrs, is_plain)
            }
        };
        let is_conditional = attributes.iter().any(|attribute| attribute.path().is_ident("cfg"));
        let Bindings { names, is_partial } = bindings;
        Self {
            names,
            ty,
            is_receiver: matches!(input, FnArg::Receiver(_)),
            is_plain,
            is_partial,
            is_conditional,
            span,
        }
    }

    pub fn reference(&self) -> Option<&TypeReference> {
        as_reference(&self.ty)
    }

    pub fn is_mut_reference(&self) -> bool {
        self.reference().is_some_and(|reference| reference.mutability.is_some())
    }

    /// The reference in an `Option<&T>`.
    pub fn optional_reference(&self) -> Option<&TypeReference> {
        as_reference(first_parameter(&self.ty, "Option")?)
    }
}

fn as_reference(ty: &Type) -> Option<&TypeReference> {
    match bare(ty) {
        Type::Reference(reference) => Some(reference),
        _ => None,
    }
}

/// Looks through parentheses and the invisible groups of `macro_rules!`.
pub fn bare(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => bare(&group.elem),
        Type::Paren(paren) => bare(&paren.elem),
        other => other,
    }
}

/// The `T` of a type spelled `outer<T, ..>`.
pub fn first_parameter<'a>(ty: &'a Type, outer: &str) -> Option<&'a Type> {
    let Type::Path(path) = bare(ty) else { return None };
    let last = path.path.segments.last().filter(|last| last.ident == outer)?;
    let PathArguments::AngleBracketed(parameters) = &last.arguments else { return None };
    match parameters.args.first()? {
        GenericArgument::Type(parameter) => Some(parameter),
        _ => None,
    }
}

/// What a type contains that some options cannot work with.
#[derive(Default)]
pub struct Contents {
    pub impl_trait: Option<Span>,
    /// A borrow that is not `'static`.
    pub borrow: Option<Span>,
}

impl Contents {
    pub fn of(ty: &Type) -> Self {
        let mut contents = Self::default();
        contents.visit_type(ty);
        contents
    }
}

impl Visit<'_> for Contents {
    fn visit_type_impl_trait(&mut self, ty: &syn::TypeImplTrait) {
        self.impl_trait.get_or_insert(ty.impl_token.span);
    }

    fn visit_type_reference(&mut self, reference: &TypeReference) {
        if reference.lifetime.is_none() {
            self.borrow.get_or_insert(reference.and_token.span);
        }
        visit::visit_type_reference(self, reference);
    }

    fn visit_lifetime(&mut self, lifetime: &syn::Lifetime) {
        if lifetime.ident != "static" {
            self.borrow.get_or_insert(lifetime.span());
        }
    }

    /// The borrows in a function's signature are not held by the function.
    fn visit_type_fn_ptr(&mut self, _: &syn::TypeFnPtr) {}

    fn visit_parenthesized_generic_arguments(&mut self, _: &syn::ParenthesizedGenericArguments) {}
}
