//! `make bench`: the same stacks with harmony, hashicorp/kubernetes and `terraform_data`, on one API server.

mod measure;

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use acceptance_tests::kubectl::kind;
use acceptance_tests::process::repository;
use acceptance_tests::providers::{Providers, peer_mirror};
use acceptance_tests::sandbox::{Access, Cluster};
use acceptance_tests::{Cli, Workspace, block};
use anyhow::{Result, ensure};
use measure::Cost;
use serde_json::json;

const PLAN: [&str; 2] = ["plan", "-detailed-exitcode"];

struct Bench {
    cluster: Cluster,
    user: Access,
}

struct Stacks {
    workspace: Workspace,
    apply: Cost,
    plan: Cost,
}

fn copy(workspace: &Workspace, from: &Path, to: &Path) -> Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let to = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy(workspace, &entry.path(), &to)?;
        } else {
            workspace.file(&to.to_string_lossy(), fs::read(entry.path())?)?;
        }
    }
    Ok(())
}

fn report(subject: &str, count: u32, step: &str, cost: Cost) -> Cost {
    let Cost {
        seconds,
        cpu,
        provider_cpu,
        provider_mib,
        requests,
    } = cost;
    println!(
        "| {subject} | {count} | {step} | {seconds:.2} | {cpu:.2} | {provider_cpu:.2} | {provider_mib:.0} | {requests} |"
    );
    cost
}

impl Bench {
    fn stacks(&self, subject: &str, count: u32) -> Result<Stacks> {
        let workspace = Workspace::new(Cli::Tofu)?
            .with_mirrors(&[Providers::shared()?.mirror.clone(), peer_mirror()?])?;
        workspace.file("versions.tf", "")?;
        copy(
            &workspace,
            &repository()
                .join("acceptance-tests/tests/bench")
                .join(subject),
            Path::new(""),
        )?;
        let kubeconfig = workspace.point_at(&self.user)?;
        let workspace = workspace
            .env("KUBECONFIG", &kubeconfig)
            .env("TF_VAR_kubeconfig", &kubeconfig)
            .env("TF_VAR_n", count.to_string());
        workspace.run(&["init"])?;
        let apply = report(
            subject,
            count,
            "apply",
            measure::once(&self.cluster.kubectl, &workspace, &["apply"])?,
        );
        let plan = report(
            subject,
            count,
            "plan",
            measure::median(&self.cluster.kubectl, &workspace, &PLAN)?,
        );
        Ok(Stacks {
            workspace,
            apply,
            plan,
        })
    }

    /// From Ctrl-C during a wait to the CLI's end. No controller runs, so the wait would never end.
    fn ctrl_c(&self) -> Result<Duration> {
        let workspace = Workspace::new(Cli::Tofu)?;
        workspace.connect(&[&self.user])?;
        let model = r#"name = "waiting";namespace = "waiting";model = "example/chat""#;
        let mut apply = workspace
            .write(block("harmony_vllm_deployment.waiting", model))?
            .spawn(&["apply"])?;
        apply.until("the Deployment", || {
            self.cluster
                .kubectl
                .find(kind::DEPLOYMENT, "waiting", "waiting")
        })?;
        std::thread::sleep(Duration::from_secs(1));
        let pressed = Instant::now();
        apply.interrupted().map(|_| pressed.elapsed())
    }

    fn add_crds(&self, count: u32) -> Result<()> {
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
            self.cluster.kubectl.create(&json!({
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
}

fn main() -> Result<()> {
    let cluster = Cluster::idle("bench")?;
    let everything = json!([{ "apiGroups": ["*"], "resources": ["*"], "verbs": ["*"] }]);
    let bench = Bench {
        user: cluster.user("default", "bench", "ClusterRole", &everything)?,
        cluster,
    };
    println!(
        "| Provider | Stacks | Step | Wall s | CPU s | Provider's CPU s | Provider's MiB | Requests |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let side_by_side = |count| -> Result<_> {
        bench.stacks("floor", count)?;
        Ok((
            bench.stacks("harmony", count)?,
            bench.stacks("peer", count)?,
        ))
    };
    let ((one, peer_one), _, (ours, peer)) =
        (side_by_side(1)?, side_by_side(10)?, side_by_side(100)?);
    let ctrl_c = bench.ctrl_c()?;
    bench.add_crds(500)?;
    let crowded = report(
        "harmony",
        100,
        "plan, 500 more CRDs",
        measure::median(&bench.cluster.kubectl, &ours.workspace, &PLAN)?,
    );
    let thousand = bench.stacks("harmony", 1000)?;

    let memory = |stacks: &Stacks| stacks.apply.provider_mib.max(stacks.plan.provider_mib);
    println!("\n| Measure | Result | Target |\n|---|---|---|");
    for (measure, result, target) in [
        (
            "No-change plan, 100 stacks: times the peer's speed",
            peer.plan.seconds / ours.plan.seconds,
            "15 or more",
        ),
        (
            "Apply, 100 stacks: times the peer's speed",
            peer.apply.seconds / ours.apply.seconds,
            "8 or more",
        ),
        (
            "No-change plan, 1 stack: times the peer's speed",
            peer_one.plan.seconds / one.plan.seconds,
            "4 or more",
        ),
        (
            "Peak memory, 100 stacks: share of the peer's",
            memory(&ours) / memory(&peer),
            "0.25 or less",
        ),
        (
            "Requests for each object, in a plan of 100 stacks",
            ours.plan.requests / 600.0,
            "far below 1",
        ),
        (
            "Provider's CPU in a plan: 1,000 stacks against 100",
            thousand.plan.provider_cpu / ours.plan.provider_cpu,
            "12 or less",
        ),
        (
            "Provider's CPU in an apply: 1,000 stacks against 100",
            thousand.apply.provider_cpu / ours.apply.provider_cpu,
            "12 or less",
        ),
        (
            "Time of a plan with 500 more CRDs, against without",
            crowded.seconds / ours.plan.seconds,
            "1",
        ),
        (
            "Seconds from Ctrl-C during a wait to the CLI's end",
            ctrl_c.as_secs_f64(),
            "2 or less",
        ),
    ] {
        println!("| {measure} | {result:.2} | {target} |");
    }
    // Times vary too much to fail on. These do not.
    ensure!(
        [&ours, &peer]
            .iter()
            .all(|it| it.plan.requests > 0.0 && memory(it) > 0.0),
        "a measurement is broken"
    );
    ensure!(
        ours.plan.requests <= 600.0 && crowded.requests <= ours.plan.requests * 1.2,
        "a plan asks too much"
    );
    ensure!(
        memory(&ours) <= memory(&peer) / 4.0,
        "the provider takes too much memory"
    );
    Ok(())
}
