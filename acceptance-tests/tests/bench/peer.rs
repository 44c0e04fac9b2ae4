//! harmony beside hashicorp/kubernetes, and beside `terraform_data`, which needs no provider.

use anyhow::Result;

use crate::measure;
use crate::report::Target::{AtLeast, AtMost};
use crate::report::{Row, print_run};
use crate::stacks::{Bench, Stacks};

struct Pair {
    ours: Stacks,
    peer: Stacks,
}

fn side_by_side(bench: &Bench, count: u32) -> Result<Pair> {
    bench.stacks("terraform_data", count)?;
    Ok(Pair {
        ours: bench.stacks("harmony", count)?,
        peer: bench.stacks("peer", count)?,
    })
}

pub fn run() -> Result<Vec<Row>> {
    let bench = Bench::start()?;
    let one = side_by_side(&bench, 1)?;
    side_by_side(&bench, 10)?;
    let Pair { ours, peer } = side_by_side(&bench, 100)?;
    let mut slowest_apply = ours.apply.seconds;
    for prefix in ["second", "third"] {
        let workspace = bench
            .workspace("harmony", 100)?
            .env("TF_VAR_prefix", prefix);
        let apply = measure::once(&bench, &workspace, &["apply"])?;
        print_run("harmony", 100, &format!("{prefix} apply"), apply);
        slowest_apply = slowest_apply.max(apply.seconds);
    }
    Ok(vec![
        Row::time(
            "No-change plan, 100 stacks: times the peer's speed",
            peer.plan.seconds / ours.plan.seconds,
            AtLeast(25.0),
        ),
        Row::time(
            "No-change plan, 1 stack: times the peer's speed",
            one.peer.plan.seconds / one.ours.plan.seconds,
            AtLeast(4.0),
        ),
        Row::time(
            "Apply, 100 stacks, the slowest of three: times the peer's speed",
            peer.apply.seconds / slowest_apply,
            AtLeast(12.0),
        ),
        Row::count(
            "Peak memory, 100 stacks: share of the peer's",
            ours.peak_mib() / peer.peak_mib(),
            AtMost(0.19),
        ),
    ])
}
