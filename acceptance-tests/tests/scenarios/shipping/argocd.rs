//! `data harmony_argocd` and `harmony_argocd_application`.

use acceptance_tests::process::repository;
use acceptance_tests::registry::{Registry, USER};
use acceptance_tests::sandbox::Controller;

use super::*;

pub fn all() -> Vec<Scenario> {
    let mut all = scenarios![
        the_example_installs_argo_cd_and_instances_are_told_apart,
        shared_lifecycle: both,
        an_imported_values_object_becomes_text,
        only_status_about_the_new_revision_counts,
        a_failed_sync_stops_the_apply_and_is_tried_again,
        a_suspended_application_is_settled_and_an_unpullable_image_is_named,
        keeping_the_workloads_runs_no_delete_hook,
        a_source_that_argo_cd_would_refuse_is_refused_at_validate,
    ];
    // The stand-in pulls nothing.
    if Controller::Argocd.is_wanted() {
        all.extend(scenarios![
            a_pushed_chart_is_deployed_from_a_private_registry
        ]);
    }
    all
}

const ADDRESS: &str = "harmony_argocd_application.shop";

/// It has the name of the scenario's namespace, which is also its destination.
fn config(cx: &Context, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(
            r#"name = "{0}";destination_namespace = "{0}";{arguments}"#,
            cx.namespace
        ),
    )
}

fn from_git(cx: &Context, revision: &str, more: &str) -> String {
    config(
        cx,
        &format!(
            r#"repo_url = "git://git.example.test/shop.git";path = "deploy";revision = "{revision}";on_destroy = "keep";{more}"#
        ),
    )
}

/// The revision and the Helm values that were last deployed, or null.
fn deployed(kubectl: &Kubectl, name: &str) -> Result<Value> {
    let map = kubectl
        .find(kind::CONFIG_MAP, name, name)?
        .unwrap_or_default();
    Ok(map["data"].clone())
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let name = cx.namespace.as_str();
    let chart = r#"repo_url = "oci://registry.example.test/charts";chart = "shop";revision = "1.2.0";on_destroy = "remove"
        values = yamlencode({ replicas = 2 });parameters = { "image.tag" = "7" };sync {;automated = false;prune = true;}"#;
    Lifecycle {
        address: ADDRESS,
        created: from_git(cx, "v1", ""),
        updated: config(cx, chart),
        drift: &|kubectl| {
            let finalizers = json!({ "metadata": { "finalizers": ["resources-finalizer.argocd.argoproj.io/background"] } });
            kubectl.patch(kind::APPLICATION, "argocd", name, &finalizers).map(drop)
        },
        check_created: &|kubectl| {
            assert!(kubectl.get(kind::APPLICATION, "argocd", name)?["metadata"]["finalizers"][0].is_null());
            deployed(kubectl, name).map(|found| assert_eq!(found["revision"], "v1"))
        },
        check_updated: &|kubectl| {
            assert_eq!(kubectl.get(kind::APPLICATION, "argocd", name)?["spec"]["source"]["repoURL"], "registry.example.test/charts");
            deployed(kubectl, name).map(|found| assert_eq!(found, json!({ "revision": "1.2.0", "replicas": "2", "tag": "7" })))
        },
    }
    .run(cx)?;
    assert!(deployed(&cx.east()?.kubectl, name)?.is_null());
    Ok(())
}

fn an_imported_values_object_becomes_text(cx: &Context) -> Result<()> {
    let (kubectl, name, ws) = (
        &cx.east()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    kubectl.namespace(name)?;
    let helm = json!({ "valuesObject": { "replicas": 2 } });
    let source = json!({ "repoURL": "https://charts.example.test", "chart": "shop", "targetRevision": "1.0.0", "helm": helm });
    let destination = json!({ "server": "https://kubernetes.default.svc", "namespace": name });
    kubectl.create(&json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": { "namespace": "argocd", "name": name },
        "spec": { "project": "default", "source": source, "destination": destination },
    }))?;
    ws.write(format!(
        "provider \"harmony\" {{}}\nimport {{\nto = {ADDRESS}\nid = \"argocd/{name}\"\n}}\n"
    ))?;
    ws.run(&["plan", "-generate-config-out=generated.tf"])?;
    ws.apply()?;
    assert_eq!(
        kubectl.get(kind::APPLICATION, "argocd", name)?["spec"]["source"]["helm"],
        json!({ "values": "replicas: 2\n" })
    );
    assert_eq!(deployed(kubectl, name)?["replicas"], "2");
    ws.expect_no_changes()?;
    ws.destroy().map(drop)
}

fn only_status_about_the_new_revision_counts(cx: &Context) -> Result<()> {
    let (kubectl, ws) = (&cx.east()?.kubectl, cx.workspace_on(&cx.east()?.admin)?);
    ws.write(from_git(cx, "v1", "").replace("keep", "remove"))?
        .apply()?;
    assert_eq!(
        ws.resource(ADDRESS)?["id"],
        format!("argocd/{}", cx.namespace)
    );
    ws.write(from_git(cx, "v2-degraded", ""))?
        .fails(&["apply"])?
        .complains(&[", and Degraded", "is running, but not ready"])?;
    // That apply was also to keep the workloads.
    ws.fails(&["destroy"])?
        .complains(&["unclear whether the workloads should go"])?;
    // Naming the namespace that was found replaces nothing.
    ws.write(from_git(
        cx,
        "v3",
        r#"namespace = "argocd";sync {;prune = true;}"#,
    ))?
    .apply()?
    .says(&["0 added, 1 changed, 0 destroyed"])?;
    let live = kubectl.get(kind::APPLICATION, "argocd", &cx.namespace)?;
    assert_eq!(
        ws.resource(ADDRESS)?["synced_revision"],
        live["status"]["operationState"]["syncResult"]["revision"]
    );
    ws.destroy()?;
    assert!(
        kubectl
            .find(kind::APPLICATION, "argocd", &cx.namespace)?
            .is_none()
    );
    assert_eq!(deployed(kubectl, &cx.namespace)?["revision"], "v3");
    Ok(())
}

fn a_failed_sync_stops_the_apply_and_is_tried_again(cx: &Context) -> Result<()> {
    let (kubectl, name, ws) = (
        &cx.east()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    ws.write(from_git(cx, "v1", r#"project = "other""#))?
        .fails(&["apply"])?
        .complains(&["InvalidSpecError", "project other"])?;
    kubectl.namespace(name)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: ResourceQuota, metadata: {{namespace: {name}, name: none}}, spec: {{hard: {{configmaps: '0'}}}}}}"
    ))?;
    kubectl.until("v1/ResourceQuota", name, "none", |it| {
        it["status"]["hard"].is_object()
    })?;
    let refused = ws
        .write(from_git(cx, "v1", "sync {;retries = 0;}"))?
        .fails(&["apply"])?;
    refused
        .complains(&[
            "The sync failed",
            &format!("ConfigMap {name}/{name}: "),
            "exceeded quota",
        ])?
        .omits(&["Timed out"])?;
    assert!(
        ws.instances(ADDRESS)?.is_empty()
            && kubectl.find(kind::APPLICATION, "argocd", name)?.is_some()
    );

    // Argo CD would not try the same revision again, and the earlier failure is still in the status.
    kubectl.delete("v1/ResourceQuota", name, "none")?;
    ws.apply()?;
    assert_eq!(ws.resource(ADDRESS)?["ready"], true);

    kubectl.patch(
        kind::APPLICATION,
        "argocd",
        name,
        &json!({ "metadata": { "annotations": { "argocd.argoproj.io/refresh": "normal" } }, "spec": { "project": "other" } }),
    )?;
    acceptance_tests::retry(|| {
        ws.run(&["apply", "-refresh-only", "-json"])?
            .warns(&["InvalidSpecError"])
            .map(drop)
    })?;
    assert_eq!(ws.resource(ADDRESS)?["ready"], false);
    ws.destroy().map(drop)
}

fn a_suspended_application_is_settled_and_an_unpullable_image_is_named(cx: &Context) -> Result<()> {
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    ws.write(from_git(cx, "v2-unpullable", ""))?
        .fails(&["apply"])?
        .complains(&["Progressing", "cannot pull image"])?
        .omits(&["Timed out"])?;
    ws.write(from_git(cx, "v2-suspended", ""))?
        .run(&["apply", "-json"])?
        .warns(&["is Suspended"])?;
    let state = ws.resource(ADDRESS)?;
    assert_eq!(
        json!([state["health_status"], state["ready"]]),
        json!(["Suspended", false])
    );
    ws.destroy().map(drop)
}

fn keeping_the_workloads_runs_no_delete_hook(cx: &Context) -> Result<()> {
    let (kubectl, name, ws) = (
        &cx.east()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    ws.write(from_git(cx, "v2-hooked", ""))?.apply()?;
    let finalizers =
        kubectl.get(kind::APPLICATION, "argocd", name)?["metadata"]["finalizers"].to_string();
    assert!(
        finalizers.contains("pre-delete-") && finalizers.contains("post-delete-"),
        "{finalizers}"
    );
    ws.destroy()?;
    assert!(kubectl.find(kind::APPLICATION, "argocd", name)?.is_none());
    assert_eq!(deployed(kubectl, name)?["revision"], "v2-hooked");
    for hook in ["pre-delete", "post-delete"] {
        assert!(
            kubectl.find(kind::CONFIG_MAP, name, hook)?.is_none(),
            "{hook} has run"
        );
    }
    Ok(())
}

fn the_example_installs_argo_cd_and_instances_are_told_apart(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    cluster.install(Flavour::Olm)?;
    let (kubectl, [example, probe, other]) = (
        &cluster.kubectl,
        [(); 3].map(|()| cx.workspace_on(&cluster.admin)),
    );
    let (example, probe, other) = (example?, probe?, other?);
    let look = |namespace: &str| -> Result<Value> {
        probe
            .write(block(
                "data.harmony_argocd.this",
                &format!("namespace = {namespace:?}"),
            ))?
            .apply()?;
        let found = probe.resource("data.harmony_argocd.this")?;
        Ok(json!([
            found["status"],
            found["instance_namespace"],
            found["version"],
            found["ready"]
        ]))
    };
    assert_eq!(look("argocd")?, json!(["absent", null, null, false]));
    example.file("versions.tf", "")?;
    example
        .write(std::fs::read_to_string(
            repository().join("examples/argocd/main.tf"),
        )?)?
        .apply()?
        .says(&["4 added"])?;
    assert_eq!(deployed(kubectl, "shop")?["revision"], "1.4.0");
    assert_eq!(
        look("argocd")?,
        json!(["in_namespace", "argocd", "v3.5.1", true])
    );

    cluster.add_argocd("teams", &["team-*"])?;
    assert_eq!(look("team-a")?[0], "elsewhere");
    other
        .write(from_git(cx, "v1", r#"namespace = "team-a""#))?
        .fails(&["apply"])?
        .complains(&["No Argo CD serves", "sourceNamespaces"])?;
    other
        .write(from_git(cx, "v1", ""))?
        .fails(&["apply"])?
        .complains(&[r#"one of ["argocd", "teams"]"#])?;
    kubectl.patch(
        "argoproj.io/v1alpha1/AppProject",
        "teams",
        "default",
        &json!({ "spec": { "sourceNamespaces": ["*"] } }),
    )?;
    assert_eq!(
        look("team-a")?,
        json!(["served_from_elsewhere", "teams", "v3.5.1", true])
    );
    other
        .write(from_git(cx, "v1", r#"namespace = "team-a""#).replace("keep", "remove"))?
        .apply()?;

    example.destroy()?;
    kubectl.delete(kind::ARGOCD, "teams", "argocd")?;
    eventually("the controllers to go", || {
        Ok(kubectl
            .list(kind::STATEFUL_SET, "")?
            .is_empty()
            .then_some(()))
    })?;
    assert!(deployed(kubectl, "shop")?.is_null());
    assert_eq!(
        look("argocd")?,
        json!(["absent", null, null, false]),
        "its CRDs are still there"
    );
    other
        .fails(&["destroy"])?
        .complains(&["Argo CD is not running"])
        .map(drop)
}

fn a_source_that_argo_cd_would_refuse_is_refused_at_validate(cx: &Context) -> Result<()> {
    let with = |url: &str, more: &str| {
        format!(
            r#"name = "a";destination_namespace = "a";on_destroy = "keep";repo_url = "{url}";{more}"#
        )
    };
    let git = |more: &str| with("https://git.example.test/a.git", more);
    cx.workspace()?.expect_invalid(
        "harmony_argocd_application",
        &[
            (git(""), "either `path`"),
            (git(r#"chart = "a";revision = "1""#), "named by `path`"),
            (
                with("oci://example.test", r#"chart = "a""#),
                "needs its version",
            ),
            (
                with("https://me:token@git.example.test/a", r#"path = ".""#),
                "would enter the state",
            ),
            (git(r#"path = ".";values = "values.yaml""#), "YAML mapping"),
            (git(r#"path = ".";values = "a: [1""#), "line 1"),
            (
                git(r#"path = ".";sync {;automated = false;self_heal = true;}"#),
                "needs `automated`",
            ),
        ],
    )
}

fn a_pushed_chart_is_deployed_from_a_private_registry(cx: &Context) -> Result<()> {
    let (east, ns, registry) = (cx.east()?, &cx.namespace, Registry::start_with_tls()?);
    let ws = cx.workspace_on(&east.admin)?.on_registry(&registry)?;
    let repository = format!("{}/charts", registry.host);
    let login = format!(
        r#"name = "{ns}";namespace = "argocd";labels = {{ "argocd.argoproj.io/secret-type" = "repository" }};data_wo_version = 1
           data_wo = {{ type = "helm", enableOCI = "true", insecure = "true", name = "{ns}", url = "{repository}"
             username = "{USER}", password = var.registry_password }}"#
    );
    let application = r#"repo_url = harmony_helm_chart.shop.repository;chart = harmony_helm_chart.shop.name
        revision = harmony_helm_chart.shop.version;on_destroy = "remove";depends_on = [harmony_secret.login]"#;
    for version in ["1.0.0", "1.1.0"] {
        let files = format!(
            r#"name = "shop";chart_version = "{version}";image = "example.test/shop:{version}";expose = false
               config_files = {{ "/a" = "{version}" }};before_rollout {{;args = ["migrate"];}}"#
        );
        let chart = format!(
            r#"files = data.harmony_webapp_chart.shop.files;repository = "oci://{repository}""#
        );
        let blocks = [
            block("data.harmony_webapp_chart.shop", &files),
            block("harmony_helm_chart.shop", &chart),
            block("harmony_secret.login", &login),
            config(cx, application),
        ];
        ws.write(blocks.concat())?.apply()?;
        for (kind, name) in [
            (kind::DEPLOYMENT, "shop"),
            (kind::JOB, "shop-before-rollout"),
        ] {
            let pod = east.kubectl.get(kind, ns, name)?["spec"]["template"]["spec"].take();
            assert_eq!(
                pod["containers"][0]["image"],
                format!("example.test/shop:{version}")
            );
        }
    }
    ws.destroy().map(drop)
}
