//! The sandbox's own promises, shown without the provider.

use std::process::{Command, Stdio};

use acceptance_tests::kubectl::{kind, name_of, path};
use acceptance_tests::process::{Group, Scratch, built};
use acceptance_tests::sandbox::{APPS_DOMAIN, Pods};
use acceptance_tests::{Context, Scenario, eventually, scenarios, text};
use anyhow::Result;
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_pod_with_a_claim_crashes_logs_recovers_and_goes,
        the_router_assigns_hosts_and_refuses_a_claimed_one,
        a_killed_owner_leaves_no_process_and_no_file,
    ]
}

fn a_pod_with_a_claim_crashes_logs_recovers_and_goes(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let kubectl = &west.kubectl;
    west.set_pods(ns, Pods::Crash)?;
    let metadata = json!({ "name": "app", "namespace": ns });
    kubectl.create(&json!({
        "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata,
        "spec": { "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } },
    }))?;
    kubectl.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata,
        "spec": {
            "selector": { "matchLabels": { "app": "app" } },
            "template": {
                "metadata": { "labels": { "app": "app" } },
                "spec": {
                    "containers": [{ "name": "app", "image": "app:1" }],
                    "volumes": [{ "name": "data", "persistentVolumeClaim": { "claimName": "app" } }],
                },
            },
        },
    }))?;
    let pod = eventually("a crash loop", || {
        let looping = |pod: &serde_json::Value| {
            pod["status"]["containerStatuses"][0]["state"]["waiting"]["reason"]
                == "CrashLoopBackOff"
        };
        Ok(kubectl.list(kind::POD, ns)?.into_iter().find(looping))
    })?;
    let log = kubectl.raw(&format!(
        "{}/log?previous=true",
        path(kind::POD, ns, name_of(&pod))
    ))?;
    assert!(text(&log).contains(Pods::CRASH_LINE), "{log}");

    west.set_pods(ns, Pods::Ready)?;
    kubectl.until(kind::DEPLOYMENT, ns, "app", |deployment| {
        deployment["status"]["readyReplicas"] == 1
    })?;
    kubectl.patch(
        kind::CLAIM,
        ns,
        "app",
        &json!({ "spec": { "resources": { "requests": { "storage": "2Gi" } } } }),
    )?;
    kubectl.until(kind::CLAIM, ns, "app", |claim| {
        claim["status"]["capacity"]["storage"] == "2Gi"
    })?;
    kubectl.delete(kind::DEPLOYMENT, ns, "app")?;
    eventually("the pod to go", || {
        Ok(kubectl.list(kind::POD, ns)?.is_empty().then_some(()))
    })
}

fn the_router_assigns_hosts_and_refuses_a_claimed_one(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (&cx.east()?.kubectl, cx.namespace.as_str());
    kubectl.namespace(ns)?;
    let admission = |name: &str, host: Option<&str>| -> Result<_> {
        let spec = json!({ "host": host, "to": { "kind": "Service", "name": "app" } });
        let metadata = json!({ "name": name, "namespace": ns });
        kubectl.create(
            &json!({ "apiVersion": "route.openshift.io/v1", "kind": "Route", "metadata": metadata, "spec": spec }),
        )?;
        Ok(kubectl.until(kind::ROUTE, ns, name, |route| {
            route["status"]["ingress"].is_array()
        })?["status"]["ingress"][0]
            .take())
    };
    let host = format!("older-{ns}.{APPS_DOMAIN}");
    let older = admission("older", None)?;
    assert_eq!(
        (
            text(&older["host"]),
            text(&older["conditions"][0]["status"])
        ),
        (host.as_str(), "True")
    );
    assert_eq!(
        admission("newer", Some(&host))?["conditions"][0]["reason"],
        "HostAlreadyClaimed"
    );
    Ok(())
}

fn a_killed_owner_leaves_no_process_and_no_file(_: &Context) -> Result<()> {
    let (temporary, group) = (Scratch::new()?, Group::new()?);
    let mut command = Command::new(built("sandbox")?);
    command
        .args(["exec", "true"])
        .env("TMPDIR", temporary.path())
        .stdin(Stdio::null());
    let mut owner = group.spawn(&mut command)?;
    let folders =
        || std::fs::read_dir(temporary.path()).map(|all| all.flatten().map(|entry| entry.path()));
    // A second name for etcd's socket outlasts the folder, and answers for as long as etcd lives.
    let elsewhere = Scratch::new()?;
    let socket = elsewhere.path().join("etcd");
    let link =
        |dir: std::path::PathBuf| std::fs::hard_link(dir.join("localhost:2379"), &socket).ok();
    eventually("etcd's socket", || Ok(folders()?.find_map(link)))?;
    let answers = || std::os::unix::net::UnixStream::connect(&socket).is_ok();
    eventually("etcd to listen", || Ok(answers().then_some(())))?;

    owner.kill()?;
    owner.wait()?;
    eventually("etcd to die", || Ok((!answers()).then_some(())))?;
    eventually("the folders to go", || {
        Ok(folders()?.next().is_none().then_some(()))
    })
}
