//! The scenarios that need no root. Each file has a `pub fn all() -> Vec<Scenario>` and a line below.

/// What `make test` runs: each resource's whole lifecycle, and what needs no cluster.
const QUICK: [&str; 5] = [
    "shared_lifecycle",
    "each_wrong_",
    "refused_at_validate",
    "near_misses",
    "compatibility::",
];

macro_rules! suites {
    ($($suite:ident,)*) => {
        $(mod $suite;)*

        fn main() -> std::process::ExitCode {
            acceptance_tests::run_scenarios([$($suite::all()),*].into_iter().flatten().collect(), &QUICK)
        }
    };
}

suites! {
    okd,
    opnsense,
    postgres,
    vllm,
    shipping,
    applications,
    artifacts,
    cluster,
    config_xml,
    compatibility,
    connection,
    plans,
    cost,
    examples,
    fit,
    gateway,
    identity,
    lifecycle,
    lost_cluster,
    manifest,
    migration,
    moved,
    ownership,
    protocol,
    publishing,
    waiting,
    release,
    sandbox,
}
