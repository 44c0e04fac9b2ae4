//! How the cost of a plan grows with the number of balancers on one firewall.

use acceptance_tests::cost::balancers;
use acceptance_tests::firewall::Firewall;
use acceptance_tests::{Cli, Workspace};
use anyhow::{Result, ensure};

use crate::measure::{self, Cost, PLAN, RequestCounter};
use crate::report::{Row, Target::AtMost, print_run};

impl RequestCounter for Firewall {
    fn requests(&self) -> Result<f64> {
        Ok(self.counts().calls as f64)
    }
}

struct Plan {
    cost: Cost,
    model_reads: usize,
}

fn plan(count: u32) -> Result<Plan> {
    let (firewall, workspace) = (Firewall::start()?, Workspace::new(Cli::Tofu)?);
    for (name, value) in firewall.env() {
        workspace.set_env(name, value);
    }
    workspace.write(balancers(&firewall, count.try_into()?))?;
    // Creates that start together share one transaction, and so one reload.
    workspace.run(&["apply", &format!("-parallelism={count}")])?;

    firewall.reset_counts();
    workspace.run(&PLAN)?;
    let calls = firewall.calls().into_iter();
    let model_reads = calls
        .filter(|call| call.path.ends_with("settings/get"))
        .count();
    let cost = measure::median(&firewall, &workspace, &PLAN)?;
    print_run("harmony", count, "plan of balancers", cost);
    ensure!(
        model_reads > 0 && cost.provider_cpu > 0.0,
        "a measurement is broken"
    );
    Ok(Plan { cost, model_reads })
}

pub fn run() -> Result<Vec<Row>> {
    let (few, many) = (plan(5)?, plan(50)?);
    Ok(vec![
        Row::time(
            "Provider's CPU in a plan: 50 balancers against 5",
            many.cost.provider_cpu / few.cost.provider_cpu,
            AtMost(10.0),
        ),
        Row::count(
            "Reads of the model in a plan of 50 balancers",
            many.model_reads as f64,
            AtMost(1.0),
        ),
    ])
}
