//! Each mistake gives one error at the user's token. The callers in these cases prove that the
//! function is still there. `TRYBUILD=overwrite` rewrites the expected messages.

#[test]
fn mistakes_are_explained() {
    trybuild::TestCases::new().compile_fail("ui/*.rs");
}
