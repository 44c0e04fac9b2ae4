//! How long Ctrl-C takes to end a wait.

use std::time::{Duration, Instant};

use acceptance_tests::kubectl::kind;
use acceptance_tests::sandbox::Cluster;
use acceptance_tests::{Cli, Workspace, block};
use anyhow::Result;

use crate::report::{Row, Target::AtMost};

pub fn run() -> Result<Vec<Row>> {
    // No controller runs, so the wait would never end.
    let (cluster, workspace) = (Cluster::idle("bench")?, Workspace::new(Cli::Tofu)?);
    workspace.connect(&[&cluster.admin])?;
    let model = r#"name = "waiting";namespace = "waiting";model = "example/chat""#;
    let mut apply = workspace
        .write(block("harmony_vllm_deployment.waiting", model))?
        .spawn(&["apply"])?;
    apply.until("the Deployment", || {
        cluster.kubectl.find(kind::DEPLOYMENT, "waiting", "waiting")
    })?;
    std::thread::sleep(Duration::from_secs(1));
    let pressed = Instant::now();
    apply.interrupted()?;
    Ok(vec![Row::time(
        "Seconds from Ctrl-C during a wait to the CLI's end",
        pressed.elapsed().as_secs_f64(),
        AtMost(2.0),
    )])
}
