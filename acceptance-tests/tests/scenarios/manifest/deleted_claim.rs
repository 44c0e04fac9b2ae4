//! A claim that someone has deleted, and that only its pod keeps alive.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        deleted_claim_is_refused_at_plan_and_from_a_saved_plan: both,
        deleted_claim_keeps_the_workload_of_another_resource,
        deleted_claim_of_each_instance_refuses_a_change_to_a_database,
        deleted_claim_without_protection_is_made_again,
        deleted_claim_gets_its_volume_back_by_the_errors_advice,
    ]
}

const ADVICE: [&str; 2] = ["protected from deletion", "Retain"];

fn claim_and_workload() -> String {
    claim("data") + &deployment("db", &["data"])
}

/// Deletes the claim, runs `body`, and fails unless the claim and the pod that holds it are both still there.
fn with_deleted_claim(cx: &Context, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let (kubectl, ns) = (&cx.west()?.kubectl, cx.namespace.as_str());
    let (claim, pods) = (
        kubectl.live_uid(kind::CLAIM, ns, "data")?,
        kubectl.list(kind::POD, ns)?,
    );
    assert_eq!(pods.len(), 1);
    kubectl.delete(kind::CLAIM, ns, "data")?;
    body()?;
    kubectl.live_uid(kind::DEPLOYMENT, ns, "db")?;
    assert_eq!(
        kubectl.live_uid(kind::POD, ns, text(&pods[0]["metadata"]["name"]))?,
        uid_of(&pods[0])
    );
    assert_eq!(uid_of(&kubectl.get(kind::CLAIM, ns, "data")?), claim);
    Ok(())
}

fn deleted_claim_is_refused_at_plan_and_from_a_saved_plan(cx: &Context) -> Result<()> {
    let (ws, proxy) = proxied(cx)?;
    let original = config(cx, &claim_and_workload(), "");
    ws.write(&original)?.apply()?;
    ws.write(config(
        cx,
        &(claim_and_workload() + &config_map("other")),
        "",
    ))?
    .run(&["plan", "-out", Plan::FILE])?;
    with_deleted_claim(cx, || {
        ws.fails(&["apply", Plan::FILE])?.complains(&ADVICE)?;
        proxy.take();
        ws.write(&original)?;
        for verb in ["plan", "apply"] {
            ws.fails(&[verb])?.complains(&ADVICE)?;
        }
        ws.fails(&["destroy"])?
            .complains(&["protected from deletion"])?;
        proxy.expect_no_writes()
    })
}

fn deleted_claim_keeps_the_workload_of_another_resource(cx: &Context) -> Result<()> {
    let admin = &cx.west()?.admin;
    let (storage, app) = (cx.workspace_on(admin)?, cx.workspace_on(admin)?);
    storage.write(config(cx, &claim("data"), ""))?.apply()?;
    // The workload's own resource has nothing to protect.
    let content = config_map("settings") + &deployment("db", &["data"]);
    app.write(config(cx, &content, UNPROTECTED))?.apply()?;
    app.run(&["plan", "-destroy", "-out", Plan::FILE])?;
    with_deleted_claim(cx, || {
        app.fails(&["apply", Plan::FILE])?.complains(&ADVICE)?;
        app.fails(&["destroy"])?.complains(&ADVICE)?;
        app.write(config(cx, &content.replace("app:1", "app:2"), UNPROTECTED))?
            .fails(&["apply"])?
            .complains(&ADVICE)?;
        app.write(config(cx, &config_map("settings"), UNPROTECTED))?
            .fails(&["apply"])?
            .complains(&ADVICE)
            .map(drop)
    })
}

fn deleted_claim_of_each_instance_refuses_a_change_to_a_database(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let (kubectl, ws) = (&west.kubectl, cx.workspace_on(&west.admin)?);
    let sized = |size| config(cx, &database("orders").replace("1Gi", size), "");
    ws.write(sized("1Gi"))?.apply()?;
    // The stand-in operator makes no claims and no pods, so a finalizer plays the pod.
    let claims = [
        ("orders-1", "orders-1"),
        ("orders-2", "orders-2"),
        ("orders-2-wal", "orders-2"),
    ];
    for (name, instance) in claims {
        let labels = json!({"cnpg.io/cluster": "orders", "cnpg.io/instanceName": instance});
        kubectl.create(&json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": ns, "name": name, "labels": labels, "finalizers": ["example.test/pod"]},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
        }))?;
    }

    kubectl.delete(kind::CLAIM, ns, "orders-1")?;
    ws.write(sized("2Gi"))?.apply()?;
    kubectl.delete(kind::CLAIM, ns, "orders-2-wal")?;
    ws.write(sized("3Gi"))?
        .fails(&["apply"])?
        .complains(&ADVICE)?;
    let cluster = kubectl.get(kind::POSTGRES, ns, "orders")?;
    assert_eq!(cluster["spec"]["storage"]["size"], "2Gi");

    for (name, _) in claims {
        kubectl.patch(
            kind::CLAIM,
            ns,
            name,
            &json!({"metadata": {"finalizers": null}}),
        )?;
    }
    ws.apply().map(drop)
}

fn deleted_claim_without_protection_is_made_again(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.admin)?;
    ws.write(config(cx, &claim_and_workload(), UNPROTECTED))?
        .apply()?;
    let uid = west.kubectl.live_uid(kind::CLAIM, ns, "data")?;
    west.kubectl.delete(kind::CLAIM, ns, "data")?;
    ws.apply()?;
    assert_ne!(west.kubectl.live_uid(kind::CLAIM, ns, "data")?, uid);
    ws.expect_no_changes().map(drop)
}

fn deleted_claim_gets_its_volume_back_by_the_errors_advice(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let (kubectl, ws) = (&west.kubectl, cx.workspace_on(&west.admin)?);
    ws.write(config(cx, &claim_and_workload(), ""))?.apply()?;
    let volume = text(&kubectl.get(kind::CLAIM, ns, "data")?["spec"]["volumeName"]).to_owned();
    let uid = kubectl.live_uid(kind::VOLUME, "", &volume)?;
    kubectl.delete(kind::CLAIM, ns, "data")?;
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    let reserve = json!({"spec": {"claimRef": {"uid": null}}});
    ws.fails(&["apply"])?
        .complains(&[&retain.to_string(), &reserve.to_string()])?;

    kubectl.patch(kind::VOLUME, "", &volume, &retain)?;
    kubectl.patch(
        kind::DEPLOYMENT,
        ns,
        "db",
        &json!({"spec": {"replicas": 0}}),
    )?;
    kubectl.await_gone(kind::CLAIM, ns, "data")?;
    kubectl.patch(kind::VOLUME, "", &volume, &reserve)?;
    // A volume without any `claimRef` would go to this claim.
    let other = cx.workspace_on(&west.admin)?;
    let content = claim("other") + &deployment("other", &["other"]);
    other.write(config(cx, &content, ""))?.apply()?;
    ws.apply()?;

    let claim = kubectl.until(kind::CLAIM, ns, "data", |claim| {
        claim["status"]["phase"] == "Bound"
    })?;
    assert_eq!(claim["spec"]["volumeName"], volume);
    assert_eq!(kubectl.live_uid(kind::VOLUME, "", &volume)?, uid);
    ws.expect_no_changes().map(drop)
}
