//! What an apply costs the API server. `make bench` has the times, and `--nocapture` shows the counts.
//!
//! Each scenario has an API server without controllers, so that nothing else writes or watches.

use std::time::Duration;

use acceptance_tests::cost::{Metered, write_manifest};
use acceptance_tests::kubectl::{Kubectl, kind, name_of};
use acceptance_tests::sandbox::Cluster;
use acceptance_tests::{Context, Scenario, scenarios, text};
use anyhow::{Result, ensure};
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_model_in_a_new_namespace_takes_nine_requests,
        changing_one_of_a_thousand_objects_takes_few_requests_and_connections,
        waiting_for_many_deployments_holds_few_watches,
    ]
}

fn a_model_in_a_new_namespace_takes_nine_requests(cx: &Context) -> Result<()> {
    const FURTHER_STACKS: usize = 10;
    let cluster = Cluster::idle("cost")?;
    let apply = |stacks: usize| {
        let metered = Metered::new(cx.cli, &cluster.admin)?;
        let workspace = &metered.workspace;
        workspace.file("versions.tf", include_str!("../bench/harmony/main.tf"))?;
        workspace.set_env("TF_VAR_n", stacks.to_string());
        metered.apply().map(|traffic| traffic.requests)
    };
    // The difference leaves out what a process asks only once, such as discovery.
    let (one, many) = (apply(1)?, apply(1 + FURTHER_STACKS)?);
    let further = many.len() - one.len();
    println!("{further} requests for {FURTHER_STACKS} further stacks");
    ensure!(
        further <= 9 * FURTHER_STACKS,
        "{FURTHER_STACKS} further stacks took {further} requests. One alone took {one:#?}"
    );
    Ok(())
}

fn changing_one_of_a_thousand_objects_takes_few_requests_and_connections(
    cx: &Context,
) -> Result<()> {
    let cluster = Cluster::idle("cost")?;
    let metered = Metered::new(cx.cli, &cluster.admin)?;
    metered.apply_config_maps(&cx.namespace, 1000, "before")?;
    let change = metered.apply_config_maps(&cx.namespace, 1000, "after")?;
    let objects = cluster.kubectl.list(kind::CONFIG_MAP, &cx.namespace)?;
    let changed = objects.iter().filter(|it| it["data"]["value"] == "after");
    assert_eq!(changed.count(), 1);

    let (requests, connections) = (change.requests.len(), change.connections);
    let counts = format!("{requests} requests on {connections} connections");
    println!("{counts}");
    ensure!(requests <= 60 && connections <= 16, "{counts}");
    Ok(())
}

fn deployment(index: usize) -> Value {
    let name = format!("web-{index}");
    let labels = json!({ "app": name });
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": {
                "metadata": { "labels": labels },
                "spec": { "containers": [{ "name": "web", "image": "example.test/web:1" }] },
            },
        },
    })
}

/// As the API server counts them, with its own.
fn open_watches(kubectl: &Kubectl) -> Result<i64> {
    let metrics = kubectl.raw("/metrics")?;
    let gauges = text(&metrics).lines().filter(|line| {
        line.starts_with("apiserver_longrunning_requests{") && line.contains(r#"verb="WATCH""#)
    });
    Ok(gauges
        .filter_map(|line| line.rsplit(' ').next()?.parse::<i64>().ok())
        .sum())
}

/// Does the Deployment controller's part.
fn finish_rollout(kubectl: &Kubectl, namespace: &str, name: &str) -> Result<()> {
    let deployment = kubectl.get(kind::DEPLOYMENT, namespace, name)?;
    let status = json!({
        "observedGeneration": deployment["metadata"]["generation"],
        "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1,
    });
    kubectl.set_status(&deployment, &status).map(drop)
}

fn waiting_for_many_deployments_holds_few_watches(cx: &Context) -> Result<()> {
    const DEPLOYMENTS: usize = 60;
    let cluster = Cluster::idle("cost")?;
    let (kubectl, metered) = (&cluster.kubectl, Metered::new(cx.cli, &cluster.admin)?);
    let objects = (0..DEPLOYMENTS).map(deployment);
    let wait = r#"wait = true;timeouts {;create = "3m";}"#;
    write_manifest(&metered.workspace, &cx.namespace, objects, wait)?;
    let before = open_watches(kubectl)?;

    let mut apply = metered.workspace.spawn(&["apply"])?;
    apply.until("a watch", || {
        let requests = metered.proxy.take();
        Ok(requests.iter().any(|it| it.is_watch()).then_some(()))
    })?;
    // They become ready in groups, so that the samples cover the whole wait.
    let mut most = 0;
    let run = loop {
        std::thread::sleep(Duration::from_millis(500));
        most = most.max(open_watches(kubectl)? - before);
        let deployments = kubectl.list(kind::DEPLOYMENT, &cx.namespace)?;
        let pending = deployments
            .iter()
            .filter(|it| it["status"]["observedGeneration"] != it["metadata"]["generation"]);
        for deployment in pending.take(10) {
            finish_rollout(kubectl, &cx.namespace, name_of(deployment))?;
        }
        if let Some(run) = apply.finished()? {
            break run;
        }
    };
    run.succeeded()?;
    println!("at most {most} watches at once");
    ensure!((1..=32).contains(&most), "{most} watches were open at once");
    Ok(())
}
