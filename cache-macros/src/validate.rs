//! Checks the attributes against the function that they are on.

use crate::expression::{mention, spelled};
use crate::function::{Argument, Contents, Function, bare, first_parameter};
use crate::operation::Operation;
use crate::options::{Kind, nearest};
use syn::{Error, Expr, GenericParam, Result, Type};

pub fn check(function: &Function, operation: &Operation) -> Result<()> {
    if operation.kind != Kind::Limit {
        check_output(function, operation.kind)?;
    }
    if operation.kind == Kind::Read && operation.key.is_none() {
        check_default_key(function, operation)?;
    }
    for (option, key) in &operation.quoted {
        check_quoted_key(function, option, key)?;
    }
    if function.variables().any(|(name, _)| name == "result")
        && let Some(span) =
            operation.expressions().find_map(|expression| mention(expression, "result"))
    {
        return Err(Error::new(
            span,
            "here `result` is the function's success value: rename the argument of that name",
        ));
    }
    Ok(())
}

fn check_output(function: &Function, kind: Kind) -> Result<()> {
    let contents = Contents::of(&function.output);
    if let Some(span) = contents.impl_trait {
        return Err(Error::new(
            span,
            "caching attributes need to know the return type: write the concrete type in place of `impl Trait`",
        ));
    }
    let success = first_parameter(&function.output, "Result").unwrap_or(&function.output);
    if let Some(span) =
        Contents::of(success).borrow.filter(|_| matches!(kind, Kind::Read | Kind::Put))
    {
        return Err(Error::new(
            span,
            "a cached value outlives the call, so it cannot borrow: return an owned value or an `Arc`",
        ));
    }
    if kind == Kind::Put && matches!(bare(success), Type::Tuple(tuple) if tuple.elems.is_empty()) {
        return Err(Error::new(
            function.item.sig.ident.span(),
            "a put stores what its function returns, and this one returns `()`: return the saved value, or use `#[cache_evict]`",
        ));
    }
    Ok(())
}

fn check_default_key(function: &Function, operation: &Operation) -> Result<()> {
    let any = |test: fn(&Argument) -> bool| function.arguments.iter().any(test);
    let parameters = &function.item.sig.generics.params;
    let is_generic =
        parameters.iter().any(|parameter| !matches!(parameter, GenericParam::Lifetime(_)))
            || any(|argument| Contents::of(&argument.ty).impl_trait.is_some());
    let problem = if any(|argument| argument.is_receiver) {
        "a method needs a `key`, and `self` is not in it unless named: write `key = \"id\"` if all receivers share entries, or `key = \"(self.tenant, id)\"` if not"
    } else if is_generic {
        "a generic function needs a `key`, and its type parameters are not in it unless named: write `key = \"id\"`, or `key = \"(T::NAME, id)\"` if the result depends on `T`"
    } else if function.item.sig.asyncness.is_none() {
        "a function in a trait needs a `key`, and the implementing type is not in it unless named: write `key = \"id\"`, or `key = \"(Self::NAME, id)\"`"
    } else if any(|argument| argument.is_partial || argument.is_conditional) {
        "the default key is all of the arguments, and one has no name or is under `#[cfg]`: spell the key out, as in `key = \"id\"`"
    } else {
        return Ok(());
    };
    Err(Error::new(operation.span, problem))
}

/// A quoted word that names no argument is a typo, or was meant as text.
fn check_quoted_key(function: &Function, option: &str, key: &Expr) -> Result<()> {
    let Expr::Path(path) = key else { return Ok(()) };
    let Some(ident) = path.path.get_ident() else { return Ok(()) };
    let (word, names) = (
        ident.to_string(),
        function.variables().map(|(name, _)| name.to_string()).collect::<Vec<_>>(),
    );
    if word == "result" || word.starts_with(char::is_uppercase) || names.contains(&word) {
        return Ok(());
    }
    let fix = match nearest(&word, names.iter().map(String::as_str)) {
        Some(meant) => format!("did you mean `{}`?", spelled(option, &format!("\"{meant}\""))),
        None if names.iter().any(|name| name.starts_with("__arg")) => {
            "`#[async_trait]` hides the names in a pattern, so take the argument whole".into()
        }
        None => {
            format!(
                "a quoted key is an expression; for constant text, write `{}`",
                spelled(option, &format!("(\"{word}\")"))
            )
        }
    };
    Err(Error::new(ident.span(), format!("no argument is named `{word}`: {fix}")))
}
