//! What a large `harmony_manifest` sends to the API server.

use std::time::Duration;

use acceptance_tests::Cli;
use acceptance_tests::cost::Metered;
use acceptance_tests::sandbox::Cluster;
use anyhow::Result;

use crate::report::{Row, Target::AtMost};

pub fn run() -> Result<Vec<Row>> {
    let cluster = Cluster::idle("bench")?;
    let distant = Metered::new(Cli::Tofu, &cluster.admin)?;
    distant.proxy.delay(Duration::from_millis(50));
    let create = distant.apply_config_maps("distant", 100, "first")?;

    let large = Metered::new(Cli::Tofu, &cluster.admin)?;
    large.apply_config_maps("large", 1000, "before")?;
    let change = large.apply_config_maps("large", 1000, "after")?;
    Ok(vec![
        Row::count(
            "Change 1 of 1,000 objects: requests",
            change.requests.len() as f64,
            AtMost(60.0),
        ),
        Row::count(
            "Change 1 of 1,000 objects: connections",
            change.connections as f64,
            AtMost(16.0),
        ),
        Row::count(
            "Create 100 objects with 50 ms of delay: round trips in a row",
            create.round_trips() as f64,
            AtMost(20.0),
        ),
        Row::note(
            "Create 100 objects with 50 ms of delay: requests",
            create.requests.len() as f64,
        ),
    ])
}
