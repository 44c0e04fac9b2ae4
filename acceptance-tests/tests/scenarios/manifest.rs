//! `harmony_manifest`.

mod deleted_claim;
mod moves;
mod overlap;
mod protection;

use acceptance_tests::kubectl::{Kubectl, kind, uid_of};
use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::proxy::Proxy;
use acceptance_tests::sandbox::Pods;
use acceptance_tests::{Context, Plan, Scenario, Workspace, quoted, scenarios, text};
use anyhow::Result;
use serde_json::json;

pub fn all() -> Vec<Scenario> {
    let own = scenarios![ shared_lifecycle: both,
        a_crd_and_its_objects_are_planned_blind_awaited_and_protected,
        a_failed_create_with_another_id_is_adopted_only_whole,
        objects_made_by_hand_are_refused_and_then_imported,
        secret_data_is_masked_and_its_drift_shows,
        an_export_of_one_namespace_makes_another,
        reordered_variables_are_written_and_a_pods_given_tolerations_ignored,
    ];
    let parts = [
        own,
        deleted_claim::all(),
        moves::all(),
        overlap::all(),
        protection::all(),
    ];
    parts.into_iter().flatten().collect()
}

const ADDRESS: &str = "harmony_manifest.this";

/// Much of this the server drops, respells or fills in.
const WEB: &str = "# As people write it.
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, creationTimestamp: null, labels: &labels {app: web}}
spec:
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels, creationTimestamp: null}
    spec:
      hostNetwork: false
      containers:
        - name: web
          image: example.test/web:1
          env: [{name: EMPTY, value: ''}]
          ports: [{containerPort: 53, protocol: UDP}, {containerPort: 53}]
          resources: {requests: {cpu: 0.5, memory: 1024Mi}}
          volumeMounts: [{name: settings, mountPath: /etc/web, readOnly: false}]
          readinessProbe: {tcpSocket: {port: 53}, initialDelaySeconds: 0, timeoutSeconds: 0}
      volumes: [{name: settings, configMap: {name: settings, defaultMode: 0644}}]
status: {}
---
apiVersion: v1
kind: List
items:
  - {apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {level: info}}
  - {apiVersion: v1, kind: Secret, metadata: {name: password}, stringData: {password: correct-horse}}
  - {apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {requests.memory: 65536Mi, pods: 10}}}
";

const UNPROTECTED: &str = "deletion_protection = false";

fn config(cx: &Context, content: &str, more: &str) -> String {
    labelled(cx, "this", content, more)
}

/// The resource `harmony_manifest.LABEL`. In `more`, `;` breaks a line.
fn labelled(cx: &Context, label: &str, content: &str, more: &str) -> String {
    let (content, more) = (quoted(content), more.replace(';', "\n"));
    format!(
        "resource \"harmony_manifest\" \"{label}\" {{\nnamespace = \"{}\"\ncontent = {content}\n{more}\n}}\n",
        cx.namespace
    )
}

fn config_map(name: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}}}, data: {{k: '1'}}}}\n"
    )
}

fn claim(name: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}},
          spec: {{accessModes: [ReadWriteOnce], resources: {{requests: {{storage: 1Gi}}}}}}}}\n"
    )
}

/// A CloudNativePG Cluster.
fn database(name: &str) -> String {
    format!(
        "---\n{{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, metadata: {{name: {name}}},
          spec: {{instances: 1, storage: {{size: 1Gi}}}}}}\n"
    )
}

/// A Deployment whose pod mounts these claims.
fn deployment(name: &str, claims: &[&str]) -> String {
    let volumes: Vec<_> = claims
        .iter()
        .map(|claim| json!({ "name": claim, "persistentVolumeClaim": { "claimName": claim } }))
        .collect();
    let mut pod = json!({ "containers": [{ "name": "app", "image": "example.test/app:1" }] });
    if !volumes.is_empty() {
        pod["volumes"] = volumes.into();
    }
    let labels = json!({ "app": name });
    let spec = json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    let object = json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": name }, "spec": spec });
    format!("---\n{object}\n")
}

/// A workspace on west, and the proxy that its requests go through.
fn proxied(cx: &Context) -> Result<(Workspace, Proxy)> {
    let proxy = Proxy::start(&cx.west()?.admin)?;
    Ok((cx.workspace_on(&proxy.access)?, proxy))
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let role = format!(
        "---\n{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: 'web:{ns}'}},
          rules: [{{apiGroups: [''], resources: [pods], verbs: [get]}}]}}\n"
    );
    let updated = WEB
        .replace("web:1", "web:2")
        .replace("name: password", "name: renamed")
        + &role;
    let updated = updated.replace("  selector:", "  strategy: {type: Recreate}\n  selector:");
    let probe = json!([{ "op": "replace", "path": "/spec/template/spec/containers/0/readinessProbe", "value": { "httpGet": { "port": 53 } } }]);
    let runs = |kubectl: &Kubectl, image: &str, secrets: &str| -> Result<()> {
        let web = kubectl.get(kind::DEPLOYMENT, ns, "web")?;
        assert_eq!(
            web["spec"]["template"]["spec"]["containers"][0]["image"],
            image
        );
        assert_eq!(
            [
                &web["status"]["updatedReplicas"],
                &web["status"]["availableReplicas"]
            ],
            [1, 1]
        );
        assert_eq!(
            kubectl.get(kind::CONFIG_MAP, ns, "settings")?["data"]["level"],
            "info"
        );
        assert_eq!(
            kubectl
                .list(kind::SECRET, ns)?
                .iter()
                .map(|secret| text(&secret["metadata"]["name"]))
                .collect::<String>(),
            secrets
        );
        Ok(())
    };
    Lifecycle {
        address: ADDRESS,
        created: config(cx, &format!("\u{feff}{}", WEB.replace('\n', "\r\n")), ""),
        updated: config(cx, &updated, ""),
        drift: &|kubectl| {
            kubectl.patch(kind::DEPLOYMENT, ns, "web", &probe)?;
            kubectl
                .patch(
                    kind::CONFIG_MAP,
                    ns,
                    "settings",
                    &json!({ "data": { "level": "debug" } }),
                )
                .map(drop)
        },
        check_created: &|kubectl| runs(kubectl, "example.test/web:1", "password"),
        check_updated: &|kubectl| runs(kubectl, "example.test/web:2", "renamed"),
    }
    .run(cx)
}

fn reordered_variables_are_written_and_a_pods_given_tolerations_ignored(
    cx: &Context,
) -> Result<()> {
    let (kubectl, ws) = (&cx.west()?.kubectl, cx.workspace_on(&cx.west()?.admin)?);
    let (url, host) = (
        "{name: URL, value: 'http://$(HOST)'}",
        "{name: HOST, value: db}",
    );
    let pod = "---\n{apiVersion: v1, kind: Pod, metadata: {name: smoke}, spec: {
        containers: [{name: a, image: example.test/a:1, resources: {requests: {memory: 1Mi}}}],
        tolerations: [{key: nvidia.com/gpu, operator: Exists}]}}\n";
    for order in [[url, host], [host, url]] {
        ws.write(config(
            cx,
            &(WEB.replace("{name: EMPTY, value: ''}", &order.join(", ")) + pod),
            "",
        ))?
        .apply()?;
        ws.expect_no_changes()?;
    }
    let web = kubectl.get(kind::DEPLOYMENT, &cx.namespace, "web")?;
    assert_eq!(
        web["spec"]["template"]["spec"]["containers"][0]["env"][0]["name"],
        "HOST"
    );
    assert_eq!(
        kubectl.get(kind::POD, &cx.namespace, "smoke")?["spec"]["tolerations"]
            .as_array()
            .map(Vec::len),
        Some(3)
    );
    Ok(())
}

fn a_crd_and_its_objects_are_planned_blind_awaited_and_protected(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let (kubectl, proxy, group) = (
        &west.kubectl,
        Proxy::start(&west.admin)?,
        format!("{ns}.example.test"),
    );
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let version = |name: &str| json!({ "name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": { "status": {} } });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": format!("widgets.{group}") },
        "spec": { "group": group, "scope": "Namespaced", "names": { "kind": "Widget", "plural": "widgets" }, "versions": [version("v1beta1"), version("v1")] },
    });
    let widget = |version: &str, size: u32| {
        format!(
            "{{apiVersion: {group}/{version}, kind: Widget, metadata: {{name: a}}, spec: {{size: {size}}}}}"
        )
    };
    let both = |version, size| format!("{}\n---\n{crd}", widget(version, size));
    let (ws, widgets, ready) = (
        cx.workspace_on(&proxy.access)?,
        format!("{group}/v1/Widget"),
        r#"wait_for {;kind = "Widget";condition = "Ready";}"#,
    );
    ws.write(config(cx, &both("v1beta1", 1), ready))?.plan()?;
    assert!(proxy.take().is_empty());

    let report = |widget: &serde_json::Value| {
        let condition = json!({ "type": "Ready", "status": "True", "observedGeneration": widget["metadata"]["generation"] });
        kubectl.set_status(widget, &json!({ "conditions": [condition] }))
    };
    let mut apply = ws.spawn(&["apply"])?;
    let made = apply.until("the Widget", || kubectl.find(&widgets, ns, "a"))?;
    report(&made)?;
    apply.wait()?.succeeded()?;
    // It is still Ready, but as of the generation before.
    let brief = format!(r#"{ready};timeouts {{;update = "3s";}}"#);
    ws.write(config(cx, &both("v1beta1", 2), &brief))?
        .fails(&["apply"])?
        .complains(&["Timed out", "current generation"])?;

    ws.write(config(cx, &both("v1", 2), ""))?.apply()?;
    assert_eq!(
        uid_of(&kubectl.get(&widgets, ns, "a")?),
        uid_of(&made),
        "another version of its API is the same object"
    );
    ws.expect_no_changes()?;
    ws.fails(&["destroy"])?
        .complains(&["protected from deletion"])?;
    ws.write(config(cx, &widget("v1", 2), ""))?
        .fails(&["plan"])?
        .complains(&["would delete CustomResourceDefinition"])?;
    ws.write(config(cx, &both("v1", 2), "deletion_protection = false"))?
        .apply()?;
    ws.write(config(
        cx,
        "{apiVersion: v1, kind: ConfigMap, metadata: {name: last}}",
        "",
    ))?
    .apply()?;
    assert!(
        kubectl
            .find(kind::CRD, "", &format!("widgets.{group}"))?
            .is_none()
    );
    ws.expect_no_changes().map(drop)
}

fn a_failed_create_with_another_id_is_adopted_only_whole(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.tenant(ns)?)?;
    let claim = &claim("data");
    let web: String = WEB
        .lines()
        .filter(|line| !line.contains("ResourceQuota"))
        .map(|line| format!("{line}\n"))
        .collect();
    west.set_pods(ns, Pods::Crash)?;
    ws.write(config(cx, &(web.clone() + claim), ""))?
        .fails(&["apply"])?
        .complains(&["crash loop", Pods::CRASH_LINE, "next apply adopts"])?;
    assert!(ws.instances(ADDRESS)?.is_empty());
    let uid = west.kubectl.get(kind::CLAIM, ns, "data")?["metadata"]["uid"].take();

    west.set_pods(ns, Pods::Ready)?;
    // The ServiceAccount becomes the first object, and so the id.
    let mended = web.replace("web:1", "web:2")
        + "---\n{apiVersion: v1, kind: ServiceAccount, metadata: {name: first}}\n";
    ws.write(config(cx, &mended, ""))?
        .fails(&["apply"])?
        .complains(&["belongs to another resource"])?
        .omits(&["import {"])?;
    ws.write(config(cx, &(mended + claim), ""))?
        .apply()?
        .says(&["Adopting"])?;
    assert_eq!(
        west.kubectl.get(kind::CLAIM, ns, "data")?["metadata"]["uid"],
        uid
    );
    ws.expect_no_changes().map(drop)
}

fn objects_made_by_hand_are_refused_and_then_imported(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.admin)?;
    let service = format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: web, namespace: {ns}}}, spec: {{ports: [{{port: 80}}]}}}}"
    );
    west.kubectl.namespace(ns)?;
    west.kubectl.apply_yaml(&service)?;
    ws.write(config(cx, &service, ""))?
        .fails(&["apply"])?
        .complains(&["already exists", &format!("id = \"v1/Service/{ns}/web\"")])?;

    ws.write(format!(
        "provider \"harmony\" {{}}\nimport {{\nto = {ADDRESS}\nid = \"v1/Service/{ns}/web, v1/Namespace/{ns}\"\n}}\n"
    ))?;
    ws.run(&["plan", "-generate-config-out=generated.tf"])?;
    ws.apply()?.says(&["1 imported, 0 added, 0 changed"])?;
    ws.expect_no_changes()?;
    ws.fails(&["destroy"])?
        .complains(&["would delete Namespace"])
        .map(drop)
}

fn secret_data_is_masked_and_its_drift_shows(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let ws = cx.workspace_on(&west.admin)?;
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: a}, stringData: {password: correct-horse}}";
    ws.write(config(cx, secret, ""))?.apply()?;
    west.kubectl.patch(
        kind::SECRET,
        ns,
        "a",
        &json!({ "stringData": { "password": "battery-staple" } }),
    )?;
    let plan = ws.plan()?;
    let change = plan.expect(ADDRESS, &["update"])?.change(ADDRESS);
    let shown = json!([change["before"]["objects"], change["after"]["objects"]]).to_string();
    // With the start of each in base64.
    assert!(
        [
            "correct-horse",
            "battery-staple",
            "Y29ycmVjdC1o",
            "YmF0dGVyeS1z"
        ]
        .iter()
        .all(|it| !shown.contains(it)),
        "{shown}"
    );
    ws.apply()?;
    assert_eq!(west.kubectl.secret(ns, "a", "password")?, "correct-horse");
    ws.write(config(cx, &format!("{secret}\n---\n\n{secret}"), ""))?
        .fails(&["validate"])?
        .complains(&["from line 1 and from line 4"])
        .map(drop)
}

fn an_export_of_one_namespace_makes_another(cx: &Context) -> Result<()> {
    let (west, ns) = (cx.west()?, cx.namespace.as_str());
    let (kubectl, ws, copy) = (
        &west.kubectl,
        cx.workspace_on(&west.admin)?,
        format!("{ns}-copy"),
    );
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: web, namespace: {ns}}}, spec: {{ports: [{{port: 80}}]}}}}
---
{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: default, namespace: {ns}}}, imagePullSecrets: [{{name: registry}}]}}
---
{{apiVersion: batch/v1, kind: Job, metadata: {{name: once, namespace: {ns}}},
 spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: a, image: a, args: [--password=correct-horse]}}]}}}}}}}}"
    ))?;
    let lists = [
        kind::SERVICE,
        "v1/ServiceAccount",
        "batch/v1/Job",
        kind::CONFIG_MAP,
    ]
    .map(|kind| kubectl.get(kind, ns, ""));
    let export = json!([
        kubectl.get(kind::NAMESPACE, "", ns)?,
        lists.into_iter().collect::<Result<Vec<_>>>()?
    ]);
    let export = export.to_string().replace(ns, &copy);
    ws.write(config(
        cx,
        &export,
        "wait = false;deletion_protection = false",
    ))?
    .apply()?;
    assert_eq!(
        kubectl.get("v1/ServiceAccount", &copy, "default")?["imagePullSecrets"],
        json!([{ "name": "registry" }])
    );
    assert!(
        !ws.resource(ADDRESS)?["objects"]
            .to_string()
            .contains("correct-horse")
    );
    ws.expect_no_changes()?;
    ws.destroy().map(drop)
}
