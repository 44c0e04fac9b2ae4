//! The scenarios that need no root. Each file has a `pub fn all() -> Vec<Scenario>` and a line below.

macro_rules! suites {
    ($($suite:ident,)*) => {
        $(mod $suite;)*

        fn main() -> std::process::ExitCode {
            acceptance_tests::run_scenarios([$($suite::all()),*].into_iter().flatten().collect())
        }
    };
}

suites! {
    okd,
    opnsense,
    postgres,
    vllm,
    shipping,
    cluster,
    config_xml,
    compatibility,
    connection,
    examples,
    fit,
    lifecycle,
    manifest,
    migration,
    protocol,
    release,
    sandbox,
}
