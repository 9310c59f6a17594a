//! Each mistake gives one error at the user's token. The callers in these cases prove that the
//! function is still there. `TRYBUILD=overwrite` rewrites the expected messages.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}

#[test]
fn every_page_with_rust_in_it_is_compiled() {
    let (listed, mut pages) = (include_str!("../src/docs.rs"), 0);
    for page in
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap().flatten()
    {
        if std::fs::read_to_string(page.path()).is_ok_and(|text| text.contains("```rust")) {
            assert!(listed.contains(&format!("docs/{}", page.file_name().display())), "{page:?}");
            pages += 1;
        }
    }
    assert!(pages > 0);
}
