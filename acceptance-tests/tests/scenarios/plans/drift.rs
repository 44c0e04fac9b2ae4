//! Whose a field is, after others have written to the object too.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        replicas_that_leave_the_text_stay_with_the_autoscaler,
        an_addition_inside_one_value_is_drift_and_one_to_a_merged_list_is_not,
        an_import_takes_the_fields_over_without_a_restart,
        a_dropped_part_goes_with_what_others_have_set_in_it,
        a_repeated_element_and_a_substituted_field_are_undone,
        an_import_leaves_what_others_have_added_to_them,
        a_null_that_the_schema_has_no_place_for_is_left_out,
        a_plan_needs_only_read_permission,
    ]
}

fn replicas_that_leave_the_text_stay_with_the_autoscaler(cx: &Context) -> Result<()> {
    let (ws, kubectl) = on_west(cx)?;
    ws.write(manifest(cx, &web("replicas: 2", "")))?.apply()?;
    scale(kubectl, &cx.namespace, "web", 6)?;
    ws.plan()?.expect(MANIFEST, &["update"])?;
    ws.write(manifest(cx, &web("", "")))?.apply()?;
    assert_eq!(
        kubectl.get(kind::DEPLOYMENT, &cx.namespace, "web")?["spec"]["replicas"],
        6
    );
    scale(kubectl, &cx.namespace, "web", 3)?;
    ws.expect_no_changes().map(drop)
}

fn an_addition_inside_one_value_is_drift_and_one_to_a_merged_list_is_not(
    cx: &Context,
) -> Result<()> {
    const POLICY: &str = "networking.k8s.io/v1/NetworkPolicy";
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let content =
        "{apiVersion: v1, kind: ServiceAccount, metadata: {name: build}, secrets: [{name: git}]}
---
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny},
 spec: {podSelector: {}, ingress: [{from: [{podSelector: {}}], ports: [{port: 80}]}]}}";
    ws.write(manifest(cx, content))?.apply()?;
    kubectl.patch(
        "v1/ServiceAccount",
        ns,
        "build",
        &set("/secrets/0", json!({ "name": "pull" })),
    )?;
    ws.expect_no_changes()?;

    let written = kubectl.get(POLICY, ns, "deny")?["spec"].take();
    for (path, value, shown) in [
        (
            "/spec/podSelector/matchLabels",
            json!({ "a": "b" }),
            "matchLabels",
        ),
        ("/spec/ingress/0/ports/-", json!({ "port": 2222 }), "2222"),
        ("/spec/ingress/0/ports/0/endPort", json!(9000), "endPort"),
        (
            "/spec/ingress/0/from/0/namespaceSelector",
            json!({}),
            "namespaceSelector",
        ),
    ] {
        kubectl.patch(POLICY, ns, "deny", &set(path, value))?;
        ws.apply()?.says(&[shown, "1 changed"])?;
        assert_eq!(kubectl.get(POLICY, ns, "deny")?["spec"], written, "{path}");
    }
    ws.write(manifest(cx, &content.replace("git", "hub")))?
        .apply()?;
    let secrets = kubectl.get("v1/ServiceAccount", ns, "build")?["secrets"].take();
    let mut names: Vec<_> = items(&secrets).map(|it| text(&it["name"])).collect();
    names.sort_unstable();
    assert_eq!(names, ["hub", "pull"]);
    ws.expect_no_changes().map(drop)
}

fn an_import_takes_the_fields_over_without_a_restart(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let extras =
        "env: [{name: B, value: b}, {name: A, value: a}], livenessProbe: {tcpSocket: {port: 80}}";
    let claim = "---\n{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},
        spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let content = web("replicas: 0", extras) + claim;
    kubectl.namespace(ns)?;
    for mut object in serde_saphyr::from_multiple::<Value>(&content)? {
        object["metadata"]["namespace"] = ns.into();
        kubectl.create(&object)?;
    }
    let template =
        || anyhow::Ok(kubectl.get(kind::DEPLOYMENT, ns, "web")?["spec"]["template"].take());
    let made = template()?;

    let protected =
        |content: &str| manifest(cx, content).replace("deletion_protection = false", "");
    let id = format!("v1/PersistentVolumeClaim/{ns}/data,apps/v1/Deployment/{ns}/web");
    ws.write(protected(&content))?
        .run(&["import", MANIFEST, &id])?;
    ws.apply()?;
    assert_eq!(template()?, made);
    ws.expect_no_changes()?;

    ws.write(protected(
        &(web("replicas: 0", "env: [{name: A, value: a}]") + claim),
    ))?
    .apply()?;
    let container = template()?["spec"]["containers"][0].take();
    assert_eq!(container["env"], json!([{ "name": "A", "value": "a" }]));
    assert_eq!(container["livenessProbe"], Value::Null);
    ws.expect_no_changes().map(drop)
}

fn a_dropped_part_goes_with_what_others_have_set_in_it(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let parts = "ports: [{containerPort: 80}], livenessProbe: {tcpSocket: {port: 80}}, resources: {limits: {cpu: 1}}";
    ws.write(manifest(cx, &web("replicas: 0", parts)))?
        .apply()?;
    for (field, value) in [
        ("ports/0/name", json!("http")),
        ("livenessProbe/initialDelaySeconds", json!(5)),
        ("resources/limits/memory", json!("1Gi")),
    ] {
        kubectl.patch(
            kind::DEPLOYMENT,
            ns,
            "web",
            &set(&format!("{CONTAINER}/{field}"), value),
        )?;
    }
    ws.write(manifest(cx, &web("replicas: 0", "")))?.apply()?;
    let deployment = kubectl.get(kind::DEPLOYMENT, ns, "web")?;
    let left =
        ["ports", "livenessProbe", "resources"].map(|field| &at(&deployment, CONTAINER)[field]);
    // Only the limit can stand by itself.
    assert_eq!(
        json!(left),
        json!([null, null, { "limits": { "memory": "1Gi" } }])
    );
    ws.expect_no_changes().map(drop)
}

fn a_repeated_element_and_a_substituted_field_are_undone(cx: &Context) -> Result<()> {
    const POD: &str = "/spec/template/spec";
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let container = "env: [{name: A, value: a}], lifecycle: {preStop: {exec: {command: [a]}}}";
    let volumes =
        "      volumes: [{name: a, configMap: {name: a}}, {name: b, secret: {secretName: b}}]\n";
    ws.write(manifest(cx, &(web("replicas: 0", container) + volumes)))?
        .apply()?;
    let pod = || anyhow::Ok(at(&kubectl.get(kind::DEPLOYMENT, ns, "web")?, POD).clone());
    let written = pod()?;
    for (op, path, value) in [
        (
            "add",
            "containers/0/env/-",
            json!({ "name": "A", "value": "again" }),
        ),
        (
            "replace",
            "volumes/0",
            json!({ "name": "a", "secret": { "secretName": "a" } }),
        ),
        (
            "replace",
            "volumes/1",
            json!({ "name": "b", "emptyDir": {} }),
        ),
        (
            "replace",
            "containers/0/lifecycle/preStop",
            json!({ "sleep": { "seconds": 1 } }),
        ),
    ] {
        let patch = json!([{ "op": op, "path": format!("{POD}/{path}"), "value": value }]);
        kubectl.patch(kind::DEPLOYMENT, ns, "web", &patch)?;
        ws.apply()?.says(&["1 changed"])?;
        assert_eq!(pod()?, written, "{path}");
    }
    ws.expect_no_changes().map(drop)
}

fn an_import_leaves_what_others_have_added_to_them(cx: &Context) -> Result<()> {
    let ((first, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let config = shop(
        cx,
        r#"expose = false;image = "example.test/app:1";env = { TOKEN = "ours" }"#,
    ) + &chat(cx, "");
    first.write(&config)?.apply()?;
    let (second, _) = on_west(cx)?;
    second.write(config.replace("wait = false", ""))?;
    for (address, name) in [(SHOP, "shop"), (CHAT, "chat")] {
        let added = json!({ "name": "DEBUG", "value": "by-hand" });
        kubectl.patch(
            kind::DEPLOYMENT,
            ns,
            name,
            &set(&format!("{CONTAINER}/env/-"), added),
        )?;
        second.run(&["import", address, &format!("{ns}/{name}")])?;
    }
    ensure!(
        !second.state()?.to_string().contains("by-hand"),
        "the state has another's value"
    );
    second.expect_no_changes().map(drop)
}

fn a_null_that_the_schema_has_no_place_for_is_left_out(cx: &Context) -> Result<()> {
    let (ws, kubectl) = on_west(cx)?;
    let group = format!("{}.test", cx.namespace);
    let thing = "---\n{apiVersion: example.test/v1, kind: Thing, metadata: {name: a},
        spec: {ratio: null, tags: null, mode: null, unknown: null, routes: [{host: a, weight: null}], values: {user: null}}}";
    let content = (include_str!("thing.yaml").to_owned() + thing).replace("example.test", &group);
    ws.write(manifest(cx, &content))?
        .apply()?
        .omits(&["Admission"])?;
    let get = || {
        anyhow::Ok(kubectl.get(&format!("{group}/v1/Thing"), &cx.namespace, "a")?["spec"].take())
    };
    let expected = json!({ "mode": "plain", "routes": [{ "host": "a", "port": 80 }], "values": { "user": null } });
    assert_eq!(get()?, expected);
    ws.expect_no_changes()?;

    let removal = json!([{ "op": "remove", "path": "/spec/values/user" }]);
    kubectl.patch(&format!("{group}/v1/Thing"), &cx.namespace, "a", &removal)?;
    ws.apply()?.says(&["1 changed"])?;
    assert_eq!(get()?, expected);
    ws.destroy().map(drop)
}

fn a_plan_needs_only_read_permission(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    ws.write(manifest(cx, &web("replicas: 0", "")))?.apply()?;
    let rules = json!([
        { "apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["get"] },
        { "apiGroups": [""], "resources": ["pods"], "verbs": ["list"] },
    ]);
    ws.point_at(&cx.west()?.user(ns, "reader", "Role", &rules)?)?;
    ws.expect_no_changes()?;
    kubectl.patch(
        kind::DEPLOYMENT,
        ns,
        "web",
        &set(&format!("{CONTAINER}/image"), "by-hand"),
    )?;
    ws.plan()?
        .expect(MANIFEST, &["update"])?
        .run
        .says(&["by-hand"])
        .map(drop)
}
