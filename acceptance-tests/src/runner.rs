//! Runs scenarios in parallel, each in its own namespace of the same clusters.

use std::env;
use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::Result;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::context::Clusters;
use crate::faults::{self, FaultMode};
use crate::process::repository;
use crate::providers::Providers;
use crate::{Cli, Context};

/// Return this as the error of a scenario that cannot run here. It is counted as skipped, with the reason,
/// except in CI with upstream's data, where it fails.
#[derive(Debug)]
pub struct Skip(pub String);

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Skip {}

/// Whether everything must run: in CI with upstream's data, a skip would hide a test that is broken.
fn skips_are_failures() -> bool {
    env::var_os("CI").is_some() && env::var_os("HARMONY_UPSTREAM_DATA").is_some()
}

/// A scenario's result as the test harness wants it. This is the only place where a test is skipped.
pub fn completion(result: Result<()>) -> Result<Completion, Failed> {
    match result {
        Ok(()) => Ok(Completion::Completed),
        Err(error) if !error.is::<Skip>() => Err(format!("{error:#}").into()),
        Err(skip) if skips_are_failures() => Err(format!("CI skips no test, but: {skip:#}").into()),
        Err(skip) => Ok(Completion::ignored_with(skip)),
    }
}

/// As [`upstream_file`], for a file that has a weaker substitute. CI with upstream's data accepts no substitute.
pub fn optional_upstream_file(name: &str) -> Result<Option<PathBuf>> {
    match upstream_file(name) {
        Err(_) if !skips_are_failures() => Ok(None),
        found => found.map(Some),
    }
}

/// A file below `HARMONY_UPSTREAM_DATA`, or a [`Skip`] that names it.
pub fn upstream_file(name: &str) -> Result<PathBuf> {
    let file = env::var_os("HARMONY_UPSTREAM_DATA")
        .map(|dir| repository().join(dir).join(name))
        .filter(|file| file.exists());
    Ok(file.ok_or_else(|| Skip(format!("needs {name} in HARMONY_UPSTREAM_DATA")))?)
}

/// A named test. [`scenarios!`](crate::scenarios) makes them from functions.
pub struct Scenario {
    /// The module's path and the function's name.
    pub name: &'static str,
    /// Whether it also runs under Terraform.
    pub both_clis: bool,
    /// The test.
    pub body: fn(&Context) -> Result<()>,
}

/// Lists functions as scenarios. They run under OpenTofu; `name: both` also runs under Terraform.
#[macro_export]
macro_rules! scenarios {
    (@both) => { false };
    (@both both) => { true };
    ($($body:ident $(: $both:ident)?),* $(,)?) => {
        vec![$($crate::Scenario {
            name: concat!(module_path!(), "::", stringify!($body)),
            both_clis: $crate::scenarios!(@both $($both)?),
            body: $body,
        }),*]
    };
}

/// The `main` of a test binary: takes the arguments of `cargo test`. Under OpenTofu, the scenarios whose names have any of the
/// `quick` words get the mark `[quick]`, which can be filtered by. A filter may have several words with `|` between them.
pub fn run_scenarios(scenarios: Vec<Scenario>, quick: &[&str]) -> ExitCode {
    let mut arguments = Arguments::from_args();
    // Scenarios mostly wait. The upper bound keeps them within the sandbox's GPUs.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    arguments.test_threads.get_or_insert((cores * 3).min(12));
    if !arguments.list {
        // Copies the binaries now; a failure is reported by each scenario that needs them.
        let _ = Providers::shared();
        if FaultMode::any_are_wanted() {
            println!(
                "The seed of the faults is HARMONY_FAULTS={}",
                faults::seed()
            );
        }
    }
    let clusters = Arc::<Clusters>::default();
    let mut trials = Vec::new();
    for Scenario {
        name,
        both_clis,
        body,
    } in scenarios
    {
        let name = name.split_once("::").map_or(name, |(_binary, rest)| rest);
        for cli in [Cli::Tofu]
            .into_iter()
            .chain(both_clis.then_some(Cli::Terraform))
        {
            let name = if both_clis {
                format!("{name}::{}", cli.program())
            } else {
                name.to_owned()
            };
            let clusters = clusters.clone();
            let is_quick = cli == Cli::Tofu && quick.iter().any(|word| name.contains(word));
            let trial = Trial::ignorable_test(name, move || {
                completion(body(&Context::new(cli, clusters)?))
            });
            trials.push(trial.with_kind(if is_quick { "quick" } else { "" }));
        }
    }
    if let Some(words) = arguments.filter.take_if(|filter| filter.contains('|')) {
        trials.retain(|trial| words.split('|').any(|word| trial.name().contains(word)));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    faults::summary().inspect(|summary| println!("{summary}"));
    conclusion.exit_code()
}
