//! Compiles and runs the code in the README and the docs.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
        attributes: "docs/attributes.md",
    avalanche: "docs/avalanche.md",
    batches: "docs/batches.md",
    breakdown: "docs/breakdown.md",
    configuration: "docs/configuration.md",
    consistency: "docs/consistency.md",
    operations: "docs/operations.md",
    outbox: "docs/outbox.md",
    penetration: "docs/penetration.md",
    settings: "docs/settings.md",
    testing: "docs/testing.md",
}
