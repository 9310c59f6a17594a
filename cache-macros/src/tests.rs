mod properties;

use crate::options::Kind;
use crate::stack;
use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Item, ItemFn};

fn pretty(code: TokenStream) -> String {
    prettyplease::unparse(&syn::parse2(code).unwrap())
}

fn read(path: &str) -> String {
    std::fs::read_to_string(format!("{}/../{path}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn function(source: &str, name: &str) -> ItemFn {
    let named = |item| match item {
        Item::Fn(function) if function.sig.ident == name => Some(function),
        _ => None,
    };
    syn::parse_file(source).unwrap().items.into_iter().find_map(named).unwrap()
}

#[test]
fn the_docs_show_the_real_expansion_of_the_example() {
    let mut product = function(&read("examples/examples/products.rs"), "product");
    let options = product.attrs.remove(0).meta.require_list().unwrap().tokens.clone();
    let expansion = pretty(stack::expand(Kind::Read, options, product.into_token_stream()));
    assert!(read("docs/expansion.md").contains(&expansion), "the expansion is now:\n{expansion}");
}

#[test]
fn a_half_typed_body_is_passed_through() {
    let function = quote!(async fn product(id: u64) -> u64 { let name = ; id. });
    let expansion = stack::expand(Kind::Read, quote!(name = "products"), function.clone());
    assert_eq!(expansion.to_string(), function.to_string());
}
