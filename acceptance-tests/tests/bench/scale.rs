//! How the cost grows with the number of stacks, and with what else the cluster has.

use std::time::Duration;

use acceptance_tests::kubectl::Kubectl;
use anyhow::Result;
use serde_json::json;

use crate::measure::{self, PLAN};
use crate::report::{Row, Target::AtMost, print_run};
use crate::stacks::Bench;

pub fn run() -> Result<Vec<Row>> {
    let bench = Bench::start()?;
    let (one, hundred) = (bench.stacks("harmony", 1)?, bench.stacks("harmony", 100)?);
    add_crds(&bench.cluster.kubectl, 500)?;
    let crowded = measure::median(&bench, &hundred.workspace, &PLAN)?;
    print_run("harmony", 100, "plan, 500 more CRDs", crowded);
    let thousand = bench.stacks("harmony", 1000)?;
    Ok(vec![
        // The difference leaves out what a process asks only once, such as discovery.
        Row::count(
            "Apply, 100 stacks: requests for each stack after the first",
            (hundred.apply.requests - one.apply.requests) / 99.0,
            AtMost(9.0),
        ),
        Row::count(
            "No-change plan, 100 stacks: requests for each object",
            hundred.plan.requests / 600.0,
            AtMost(1.0),
        ),
        Row::time(
            "Provider's CPU in a plan: 1,000 stacks against 100",
            thousand.plan.provider_cpu / hundred.plan.provider_cpu,
            AtMost(12.0),
        ),
        Row::time(
            "Provider's CPU in an apply: 1,000 stacks against 100",
            thousand.apply.provider_cpu / hundred.apply.provider_cpu,
            AtMost(12.0),
        ),
        Row::note(
            "Time of a plan with 500 more CRDs, against without",
            crowded.seconds / hundred.plan.seconds,
        ),
        Row::count(
            "Requests of a plan with 500 more CRDs, against without",
            crowded.requests / hundred.plan.requests,
            AtMost(1.2),
        ),
    ])
}

fn add_crds(kubectl: &Kubectl, count: u32) -> Result<()> {
    // Some 10 kB, like an operator's.
    let field = |index| {
        (
            format!("field{index}"),
            json!({ "type": "string", "description": "A field. ".repeat(16) }),
        )
    };
    let fields: serde_json::Value = (0..50).map(field).collect();
    let schema = json!({ "openAPIV3Schema": { "type": "object", "properties": fields } });
    for index in 0..count {
        let group = format!("g{index}.example.test");
        kubectl.create(&json!({
                "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
                "metadata": { "name": format!("things.{group}") },
                "spec": {
                    "group": group, "scope": "Namespaced", "names": { "kind": "Thing", "plural": "things" },
                    "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
                },
            }))?;
    }
    // The API server is busy publishing them for a while.
    std::thread::sleep(Duration::from_secs(15));
    Ok(())
}
