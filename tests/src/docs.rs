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
    consistency: "docs/consistency.md",
    avalanche: "docs/avalanche.md",
    batches: "docs/batches.md",
    breakdown: "docs/breakdown.md",
    penetration: "docs/penetration.md",
    configuration: "docs/configuration.md",
}
