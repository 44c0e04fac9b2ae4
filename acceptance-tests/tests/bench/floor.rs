//! harmony beside a provider that gives the same answers and does no work: `acceptance-tests/floor-provider/`.

use std::path::Path;
use std::{env, fs};

use acceptance_tests::process::{Scratch, built, repository};
use acceptance_tests::providers::Providers;
use anyhow::{Context, Result, ensure};

use crate::measure::{self, PLAN};
use crate::report::{Row, Target::AtMost, print_run};
use crate::stacks::Bench;

const STACKS: u32 = 100;
const STATE: &str = "terraform.tfstate";

fn mib(file: &Path) -> Result<f64> {
    Ok(fs::metadata(file)?.len() as f64 / f64::from(1 << 20))
}

pub fn run() -> Result<Vec<Row>> {
    let installed = &Providers::shared()?.installed;
    let harmony = installed.iter().find(|(name, _)| *name == "harmony");
    let (_, harmony) = harmony.context("harmony is not installed")?;
    let executable = match env::var_os("HARMONY_TEST_FLOOR") {
        Some(file) => repository().join(file),
        None => built("terraform-provider-floor")?,
    };
    let bench = Bench::start()?;
    let ours = bench.workspace("harmony", STACKS)?;
    ours.apply()?;

    // It is installed under harmony's address, so that state and configuration need no change.
    let (mirror, answers) = (Scratch::new()?, Scratch::new()?);
    let providers = Providers::install_binary(mirror.path(), executable.clone())?;
    let floor = bench
        .workspace_from(providers.mirror, "harmony", STACKS)?
        .env("FLOOR_ANSWERS", answers.path())
        .env("FLOOR_RECORD", harmony);
    fs::copy(ours.dir().join(STATE), floor.dir().join(STATE))?;
    floor.run(&PLAN)?;
    floor.set_env("FLOOR_RECORD", "");

    // They take turns, so that a change in the machine's speed reaches both.
    let (mut our_plans, mut floor_plans) = (Vec::new(), Vec::new());
    for _ in 0..5 {
        our_plans.push(measure::once(&bench, &ours, &PLAN)?);
        floor_plans.push(measure::once(&bench, &floor, &PLAN)?);
    }
    let (our_plan, floor_plan) = (
        measure::median_of(our_plans),
        measure::median_of(floor_plans),
    );
    print_run("harmony", STACKS, "plan, in turn with the floor", our_plan);
    print_run("floor", STACKS, "plan", floor_plan);
    ensure!(floor_plan.requests == 0.0, "the floor made requests");
    Ok(vec![
        Row::time(
            "No-change plan, 100 stacks: times the floor's time",
            our_plan.seconds / floor_plan.seconds,
            AtMost(1.2),
        ),
        // The CLI hashes a provider's executable before it starts it.
        Row::note("MiB of harmony's executable", mib(harmony)?),
        Row::note("MiB of the floor's executable", mib(&executable)?),
    ])
}
