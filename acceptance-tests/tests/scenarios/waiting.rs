//! States that waiting cannot mend end a manifest's wait with their cause. Each resource's own are among its scenarios.

use acceptance_tests::kubectl::kind;
use acceptance_tests::sandbox::Pods;
use acceptance_tests::{Context, Scenario, block, quoted, scenarios};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        what_keeps_a_pod_from_starting_is_named,
        pods_that_a_quota_refuses_are_named_by_the_wait_and_by_a_refresh,
        a_terminating_namespace_is_named_with_what_holds_it,
        a_stateful_set_that_keeps_its_broken_pod_is_named,
    ]
}

/// Its timeouts are far beyond every grace, and only end a scenario that fails.
fn manifest(cx: &Context, object: &Value, more: &str) -> String {
    let address = format!(
        "harmony_manifest.{}",
        acceptance_tests::kubectl::name_of(object)
    );
    let timeouts = r#"timeouts {;create = "150s";update = "150s";}"#;
    block(
        &address,
        &format!(
            "namespace = {:?};content = {};{timeouts};{more}",
            cx.namespace,
            quoted(&object.to_string())
        ),
    )
}

fn workload(kind: &str, name: &str, mut pod: Value) -> Value {
    let labels = json!({ "app": name });
    pod["containers"][0]["name"] = "main".into();
    pod["containers"][0]["image"] = "example.test/app:1".into();
    let mut object = json!({
        "apiVersion": "apps/v1", "kind": kind, "metadata": { "name": name },
        "spec": { "template": { "metadata": { "labels": labels }, "spec": pod } },
    });
    if kind == "Job" {
        object["apiVersion"] = "batch/v1".into();
        object["spec"]["template"]["spec"]["restartPolicy"] = "Never".into();
    } else {
        object["spec"]["selector"] = json!({ "matchLabels": labels });
    }
    object
}

fn reading(secret: &str) -> Value {
    json!({ "containers": [{ "envFrom": [{ "secretRef": { "name": secret } }] }] })
}

fn plain() -> Value {
    json!({ "containers": [{}] })
}

fn what_keeps_a_pod_from_starting_is_named(cx: &Context) -> Result<()> {
    let mounting = json!({ "containers": [{}], "volumes": [{ "name": "keys", "secret": { "secretName": "unmounted" } }] });
    let mut unpullable = workload("Job", "pull", plain());
    unpullable["spec"]["template"]["metadata"]["annotations"] =
        json!({ "sandbox.harmony.test/pods": Pods::ImagePull.to_string() });
    let awaited = r#"wait_for {;kind = "Deployment";condition = "Available";}"#;
    let manifests = [
        manifest(cx, &workload("Job", "migrate", reading("for-the-job")), ""),
        manifest(cx, &workload("Job", "mount", mounting), ""),
        manifest(cx, &unpullable, ""),
        manifest(
            cx,
            &workload("Deployment", "web", reading("for-the-deployment")),
            awaited,
        ),
    ];
    let causes = [
        r#"secret "for-the-job" not found"#,
        r#"secret "unmounted" not found"#,
        "Cannot pull the image of Job",
        r#"secret "for-the-deployment" not found"#,
    ];
    let ws = cx.workspace_on(&cx.west()?.admin)?;
    ws.write(manifests.concat())?
        .fails(&["apply"])?
        .complains(&causes)?
        .omits(&["Timed out"])
        .map(drop)
}

fn pods_that_a_quota_refuses_are_named_by_the_wait_and_by_a_refresh(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        &cx.west()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.west()?.admin)?,
    );
    let web = manifest(cx, &workload("Deployment", "web", plain()), "");
    ws.write(&web)?.apply()?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: ResourceQuota, metadata: {{namespace: {ns}, name: none}}, spec: {{hard: {{pods: '0'}}}}}}"
    ))?;
    kubectl.until("v1/ResourceQuota", ns, "none", |it| {
        it["status"]["hard"].is_object()
    })?;
    kubectl.delete(kind::POD, ns, "")?;
    ws.write(web + &manifest(cx, &workload("Job", "migrate", plain()), ""))?
        .fails(&["apply"])?
        .complains(&["The pods of Job", "exceeded quota"])?
        .omits(&["Timed out"])?;
    ws.run(&["plan", "-json"])?
        .warns(&["The pods of Deployment", "exceeded quota"])
        .map(drop)
}

fn a_terminating_namespace_is_named_with_what_holds_it(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        &cx.west()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.west()?.admin)?,
    );
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: ConfigMap, metadata: {{namespace: {ns}, name: held, finalizers: [example.test/hold]}}}}"
    ))?;
    kubectl.delete(kind::NAMESPACE, "", ns)?;
    kubectl.until(kind::NAMESPACE, "", ns, |it| {
        it["status"]["conditions"].is_array()
    })?;
    let map = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "new" } });
    ws.write(manifest(cx, &map, ""))?
        .fails(&["apply"])?
        .complains(&[
            "is being terminated",
            "example.test/hold",
            "once the namespace is gone",
        ])?
        .omits(&["ran out"])?;

    kubectl.patch(
        kind::CONFIG_MAP,
        ns,
        "held",
        &json!({ "metadata": { "finalizers": null } }),
    )?;
    acceptance_tests::retry(|| ws.apply()).map(drop)
}

fn a_stateful_set_that_keeps_its_broken_pod_is_named(cx: &Context) -> Result<()> {
    let (kubectl, ws) = (&cx.west()?.kubectl, cx.workspace_on(&cx.west()?.admin)?);
    ws.write(manifest(
        cx,
        &workload("StatefulSet", "store", reading("typo")),
        "wait = false",
    ))?
    .apply()?;
    kubectl.until(kind::POD, &cx.namespace, "store-0", |it| {
        it["status"]["containerStatuses"].is_array()
    })?;
    ws.write(manifest(cx, &workload("StatefulSet", "store", plain()), ""))?
        .fails(&["apply"])?
        .complains(&[r#"secret "typo" not found"#, "Delete the pod"])?
        .omits(&["Timed out"])?;
    kubectl.delete(kind::POD, &cx.namespace, "store-0")?;
    ws.apply().map(drop)
}
