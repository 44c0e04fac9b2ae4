//! `harmony_olm_catalog_source` and `harmony_olm_operator`.

use std::time::{Duration, Instant};

use k8s_openapi::jiff::Timestamp;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        an_operator_and_its_database_fit_in_one_apply,
        shared_lifecycle_of_an_operator: both,
        shared_lifecycle_of_a_catalog: both,
        a_pin_approves_nothing_else,
        a_killed_destroy_goes_on_and_a_second_install_succeeds,
        a_deleted_csv_is_installed_again_even_if_olm_makes_it_meanwhile,
        a_destroy_keeps_the_csv_while_olm_may_repeat_its_plan,
        operators_share_exactly_one_group,
        a_subscription_that_has_lost_its_status_gets_its_csv_back,
        what_cannot_be_installed_is_named,
        new_settings_are_awaited_on_the_operators_pods,
        a_plan_that_fails_half_way_is_named_and_goes_on_once_mended,
        an_upgrade_that_cannot_pull_its_image_is_named_and_can_be_taken_back,
        an_installation_for_all_namespaces_elsewhere_is_named,
    ]
}

const CATALOG: &str = "harmony_olm_catalog_source.lab";

fn catalog(cx: &Context, arguments: &str) -> String {
    block(
        CATALOG,
        &format!(r#"name = "lab";namespace = "{}";{arguments}"#, cx.namespace),
    )
}

/// A catalog in the scenario's namespace, made by hand.
fn with_catalog(cx: &Context) -> Result<&Kubectl> {
    let kubectl = &cx.east()?.kubectl;
    kubectl.namespace(&cx.namespace)?;
    kubectl.apply(&json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "CatalogSource", "metadata": { "namespace": cx.namespace, "name": "lab" },
        "spec": { "sourceType": "grpc", "image": "example.test/catalog:1" },
    }))?;
    Ok(kubectl)
}

/// It watches only the scenario's namespace, so that other scenarios can install the same package.
fn operator(cx: &Context, name: &str, arguments: &str) -> String {
    unscoped(
        cx,
        name,
        &format!("target_namespaces = [{:?}];{arguments}", cx.namespace),
    )
}

fn unscoped(cx: &Context, name: &str, arguments: &str) -> String {
    let ns = &cx.namespace;
    let place =
        format!(r#"name = "{name}";namespace = "{ns}";source = "lab";source_namespace = "{ns}""#);
    block(
        &format!("harmony_olm_operator.{name}"),
        &format!(r#"{place};{arguments};timeouts {{;create = "6m";update = "6m";}}"#),
    )
}

/// Each CSV's name and phase.
fn installed(kubectl: &Kubectl, namespace: &str) -> Result<Vec<String>> {
    let csvs = kubectl.list(kind::CSV, namespace)?;
    Ok(csvs
        .iter()
        .filter(|csv| csv["metadata"]["labels"]["olm.copiedFrom"].is_null())
        .map(|csv| format!("{} {}", name_of(csv), text(&csv["status"]["phase"])))
        .collect())
}

fn has(kubectl: &Kubectl, namespace: &str, csvs: &[&str]) -> Result<()> {
    // OLM removes the one that was replaced a moment after its successor has succeeded, and may check that once more.
    let found = installed(kubectl, namespace)?;
    let expected: Vec<_> = csvs
        .iter()
        .map(|csv| format!("the-{csv} Succeeded"))
        .collect();
    assert!(
        csvs.iter()
            .all(|csv| found.iter().any(|it| it.contains(csv))),
        "{found:?}"
    );
    acceptance_tests::retry(|| {
        let found = installed(kubectl, namespace)?;
        anyhow::ensure!(
            found == expected,
            "{namespace} has the CSVs {found:?}, not {expected:?}"
        );
        Ok(())
    })
}

fn shared_lifecycle_of_a_catalog(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let serves = |kubectl: &Kubectl, image: &str| -> Result<Value> {
        // The status has no generation, and can still report the change of pods after the new one is ready.
        kubectl.until(kind::CATALOG, ns, "lab", |it| {
            it["status"]["connectionState"]["lastObservedState"] == "READY"
        })?;
        let mut pods = kubectl.list(kind::POD, ns)?;
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        assert_eq!(
            pods.iter()
                .map(|pod| items(&pod["spec"]["initContainers"])
                    .last()
                    .unwrap_or(&pod["spec"]["containers"][0]))
                .map(|container| &container["image"])
                .collect::<Vec<_>>(),
            [image]
        );
        Ok(pods[0]["spec"].take())
    };
    let updated = r#"image = "example.test/catalog:2";poll_interval = "1h";priority = -5;grpc_pod_config {;memory_target = "1024Mi"
        node_selector = { "kubernetes.io/hostname" = "cpu-1" };toleration {;key = "infra";operator = "Exists";};extract_content {};}"#;
    Lifecycle {
        address: CATALOG,
        created: catalog(cx, r#"image = "example.test/catalog:1""#),
        updated: catalog(cx, updated),
        drift: &|kubectl| {
            kubectl.patch(
                kind::CATALOG,
                ns,
                "lab",
                &json!({ "spec": { "image": "example.test/other:1" } }),
            )?;
            let is_other = |pod: &Value| {
                pod["spec"]["containers"][0]["image"] == "example.test/other:1"
                    && pod["status"]["phase"] == "Running"
            };
            acceptance_tests::eventually("the other pod", || {
                Ok(kubectl
                    .list(kind::POD, ns)?
                    .into_iter()
                    .find(is_other)
                    .map(drop))
            })
        },
        check_created: &|kubectl| serves(kubectl, "example.test/catalog:1").map(drop),
        check_updated: &|kubectl| {
            let pod = serves(kubectl, "example.test/catalog:2")?;
            let memory = &pod["containers"][0]["resources"]["requests"]["memory"];
            assert_eq!(
                [&pod["nodeName"], memory, &pod["tolerations"][0]["key"]],
                ["cpu-1", "1Gi", "infra"]
            );
            Ok(())
        },
    }
    .run(cx)
}

fn shared_lifecycle_of_an_operator(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (with_catalog(cx)?, cx.namespace.as_str());
    Lifecycle {
        address: "harmony_olm_operator.widgets",
        created: operator(cx, "widgets", r#"version = "1.1.0""#),
        updated: unscoped(
            cx,
            "widgets",
            r#"version = "1.2.1";target_namespaces = ["default"];env = { LEVEL = "debug" }"#,
        ),
        drift: &|kubectl| kubectl.delete(kind::OPERATOR_GROUP, ns, "harmony"),
        check_created: &|kubectl| {
            acceptance_tests::eventually("the CSV", || {
                Ok((installed(kubectl, ns)? == ["the-widgets.v1.1.0 Succeeded"]).then_some(()))
            })
        },
        check_updated: &|kubectl| {
            assert_eq!(
                kubectl.get(kind::OPERATOR_GROUP, ns, "harmony")?["spec"]["targetNamespaces"],
                json!(["default"])
            );
            has(kubectl, ns, &["widgets.v1.2.1"])
        },
    }
    .run(cx)?;
    assert!(
        installed(kubectl, ns)?.is_empty() && kubectl.list(kind::OPERATOR_GROUP, ns)?.is_empty()
    );
    Ok(())
}

fn an_operator_and_its_database_fit_in_one_apply(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    cluster.install(Flavour::Olm)?;
    let proxy = Proxy::start(&cluster.admin)?;
    let ws = cx.workspace_on(&proxy.access)?;
    let source = block(CATALOG, r#"name = "lab";image = "example.test/catalog:1""#);
    let operator = block(
        "harmony_olm_operator.cnpg",
        &format!(r#"name = "cloudnative-pg";namespace = "cnpg";source = {CATALOG}.name"#),
    );
    let database = r#"name = "app";namespace = "db";storage_size = "1Gi";depends_on = [harmony_olm_operator.cnpg]"#;
    ws.write(source + &operator + &block("harmony_postgres_cluster.app", database))?
        .plan()?;
    assert!(
        proxy.take().is_empty(),
        "a create is planned without a connection"
    );
    ws.apply()?.says(&["3 added"])?;
    assert_eq!(ws.resource("harmony_postgres_cluster.app")?["ready"], true);
    assert_eq!(
        ws.resource("harmony_olm_operator.cnpg")?["installed_version"],
        "1.30.0"
    );
    // The namespace controller clears only `spec.finalizers`.
    assert!(cluster.kubectl.get(kind::NAMESPACE, "", "cnpg")?["metadata"]["finalizers"].is_null());

    ws.run(&["state", "rm", "harmony_postgres_cluster.app"])?;
    ws.destroy()?;
    assert!(
        cluster.kubectl.list(kind::CSV, "")?.is_empty()
            && cluster.kubectl.find(kind::POSTGRES, "db", "app")?.is_some()
    );
    Ok(())
}

fn a_pin_approves_nothing_else(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let pinned = |version: &str| operator(cx, "widgets", &format!("version = {version:?}"));
    ws.write(pinned("1.2.0"))?.apply()?;
    let offered = kubectl.until(kind::SUBSCRIPTION, ns, "widgets", |it| {
        it["status"]["currentCSV"] == "the-widgets.v1.2.1"
    })?;
    ws.write(pinned("1.1.0"))?
        .fails(&["plan"])?
        .complains(&["cannot go back"])?;

    // The only plan that can install another operator here would upgrade this one too.
    let both = |version| pinned(version) + &operator(cx, "gadgets", r#"version = "2.1.0""#);
    ws.write(both("1.2.0"))?.fails(&["apply"])?.complains(&[
        "would also install the-widgets.v1.2.1",
        "namespace of its own",
    ])?;
    has(kubectl, ns, &["widgets.v1.2.0"])?;
    assert_eq!(
        kubectl.get(
            kind::INSTALL_PLAN,
            ns,
            text(&offered["status"]["installPlanRef"]["name"])
        )?["spec"]["approved"],
        false
    );
    assert_eq!(
        ws.resource("harmony_olm_operator.widgets")?["pending_csv"],
        "the-widgets.v1.2.1"
    );
    ws.write(both("1.3.0"))?.apply()?;
    has(kubectl, ns, &["gadgets.v2.1.0", "widgets.v1.3.0"])
}

fn a_killed_destroy_goes_on_and_a_second_install_succeeds(cx: &Context) -> Result<()> {
    let (kubectl, ns, proxy) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        Proxy::start(&cx.east()?.admin)?,
    );
    let ws = cx.workspace_on(&proxy.access)?;
    ws.write(operator(cx, "gadgets", ""))?.apply()?;
    for stuck in ["/clusterserviceversions/", "/operatorgroups/"] {
        for resume in ["apply", "destroy"] {
            proxy.inject(move |seen| {
                (seen.method == "DELETE" && seen.path.contains(stuck))
                    .then_some(Fault::Status(403, "Forbidden"))
            });
            ws.fails(&["destroy"])?;
            assert!(kubectl.list(kind::SUBSCRIPTION, ns)?.is_empty());
            proxy.heal();
            ws.run(&[resume])?;
            has(
                kubectl,
                ns,
                if resume == "apply" {
                    &["gadgets.v2.1.0"]
                } else {
                    &[]
                },
            )?;
        }
        assert!(kubectl.list(kind::OPERATOR_GROUP, ns)?.is_empty());
        ws.apply()?;
    }

    // One that we were not removing is not ours to delete.
    kubectl.delete(kind::SUBSCRIPTION, ns, "gadgets")?;
    ws.fails(&["apply"])?
        .complains(&["left from an earlier installation", "kubectl delete csv"])?;
    has(kubectl, ns, &["gadgets.v2.1.0"])
}

/// The real OLM executes some plans once more after completing them, and that would bring a deleted CSV back. Here it is a plan
/// that the Subscription does not name, as when OLM has made it for another operator of the namespace.
fn a_destroy_keeps_the_csv_while_olm_may_repeat_its_plan(cx: &Context) -> Result<()> {
    const CSV: &str = "the-gadgets.v2.1.0";
    let (kubectl, ns) = (with_catalog(cx)?, cx.namespace.as_str());
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    ws.write(operator(cx, "gadgets", ""))?.apply()?;
    let plan = kubectl.create(&json!({
        "apiVersion": "operators.coreos.com/v1alpha1", "kind": "InstallPlan", "metadata": { "namespace": ns, "name": "another" },
        "spec": { "approval": "Manual", "approved": false, "clusterServiceVersionNames": [CSV] },
    }))?;
    let completion = Instant::now();
    let installed = json!({ "type": "Installed", "status": "True", "lastTransitionTime": Timestamp::now().to_string() });
    kubectl.set_status(
        &plan,
        &json!({ "phase": "Complete", "catalogSources": [], "conditions": [installed] }),
    )?;

    let destroy = ws.spawn(&["destroy"])?;
    kubectl.await_gone(kind::CSV, ns, CSV)?;
    let kept = completion.elapsed();
    assert!(
        kept > Duration::from_secs(8),
        "the CSV was gone after {kept:?}"
    );
    destroy.wait()?.succeeded()?;
    has(kubectl, ns, &[])
}

/// With a pin, OLM cannot execute a plan of its own, so the scenario decides when the CSV comes back.
fn a_deleted_csv_is_installed_again_even_if_olm_makes_it_meanwhile(cx: &Context) -> Result<()> {
    const CSV: &str = "the-gadgets.v2.1.0";
    let (kubectl, ns, proxy) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        Proxy::start(&cx.east()?.admin)?,
    );
    let ws = cx.workspace_on(&proxy.access)?;
    // This is the answer if another operator of the namespace discards the plan just before its approval.
    let mut once = Some(Fault::Status(404, "NotFound"));
    proxy.inject(move |seen| {
        once.take_if(|_| seen.method == "PUT" && seen.path.contains("/installplans/"))
    });
    ws.write(operator(cx, "gadgets", r#"version = "2.1.0""#))?
        .apply()?;
    let mut csv = kubectl.get(kind::CSV, ns, CSV)?;
    csv["metadata"] = json!({ "namespace": ns, "name": CSV });
    kubectl.delete(kind::CSV, ns, CSV)?;
    kubectl.await_gone(kind::CSV, ns, CSV)?;

    let deletes_subscription = |seen: &acceptance_tests::proxy::Seen| {
        seen.method == "DELETE" && seen.path.contains("/subscriptions/")
    };
    proxy.inject(move |seen| {
        deletes_subscription(seen).then_some(Fault::Status(503, "ServiceUnavailable"))
    });
    let mut apply = ws.spawn(&["apply"])?;
    apply.until("the deletion of the Subscription", || {
        Ok(proxy.take().iter().any(deletes_subscription).then_some(()))
    })?;
    kubectl.create(&csv)?;
    proxy.heal();
    let apply = apply.wait()?.succeeded()?;
    apply.says(&["ClusterServiceVersion was deleted"])?;
    ws.expect_no_changes()?;
    has(kubectl, ns, &["gadgets.v2.1.0"])
}

fn a_subscription_that_has_lost_its_status_gets_its_csv_back(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    ws.write(operator(cx, "gadgets", r#"version = "2.1.0""#))?
        .apply()?;
    let lost = json!({ "currentCSV": null, "installedCSV": null, "installPlanRef": null, "installplan": null, "state": null });
    let subscription = kubectl.until(kind::SUBSCRIPTION, ns, "gadgets", |it| {
        it["status"]["state"] == "AtLatestKnown"
    })?;
    kubectl.set_status(&subscription, &lost)?;
    ws.apply()?.says(&["0 added, 1 changed"])?;
    ws.expect_no_changes()?;
    has(kubectl, ns, &["gadgets.v2.1.0"])
}

fn operators_share_exactly_one_group(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let groups = || {
        anyhow::Ok(
            kubectl
                .list(kind::OPERATOR_GROUP, ns)?
                .iter()
                .map(|it| name_of(it).to_owned())
                .collect::<Vec<_>>(),
        )
    };
    let (levers, gears) = (
        unscoped(cx, "levers", r#"version = "1.0.0""#),
        unscoped(cx, "gears", ""),
    );
    ws.write(levers.clone() + &gears)?.apply()?;
    has(kubectl, ns, &["gears.v1.0.0", "levers.v1.0.0"])?;
    ws.write(levers.clone() + &unscoped(cx, "solo", ""))?
        .fails(&["apply"])?
        .complains(&["does not fit", "solo supports OwnNamespace"])?;
    assert_eq!(groups()?, ["harmony"]);
    has(kubectl, ns, &["levers.v1.0.0"])?;
    ws.destroy()?;
    assert!(
        groups()?.is_empty(),
        "the group stays, beside the CSVs {:?}",
        installed(kubectl, ns)?
    );

    let metadata = json!({ "namespace": ns, "name": "theirs" });
    kubectl.create(&json!({ "apiVersion": "operators.coreos.com/v1", "kind": "OperatorGroup", "metadata": metadata, "spec": { "targetNamespaces": [ns] } }))?;
    ws.write(levers + &unscoped(cx, "solo", ""))?.apply()?;
    has(kubectl, ns, &["levers.v1.0.0", "solo.v0.47.0"])?;
    ws.destroy()?;
    assert_eq!(groups()?, ["theirs"]);
    Ok(())
}

fn what_cannot_be_installed_is_named(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let misspelled = [
        operator(cx, "widgts", ""),
        operator(cx, "widgets", r#"version = "1.9.0""#),
        operator(cx, "gadgets", r#"channel = "fast""#),
        unscoped(cx, "solo", r#"target_namespaces = ["*"]"#),
        operator(cx, "leap", "").replace("\"lab\"", "\"lap\""),
    ];
    let causes = [
        "no package \"widgts\"",
        "1.3.0, 1.2.1",
        "channels are: stable",
        "cannot watch these namespaces",
        "are: [\"lab\"]",
    ];
    ws.write(misspelled.concat())?
        .fails(&["apply"])?
        .complains(&causes)?;
    assert!(
        kubectl.list(kind::SUBSCRIPTION, ns)?.is_empty()
            && kubectl.list(kind::OPERATOR_GROUP, ns)?.is_empty()
    );

    ws.write(operator(cx, "broken", "") + &operator(cx, "future", ""))?
        .fails(&["apply"])?
        .complains(&[
            "the-broken.v1.0.0",
            "InstallCheckFailed",
            "minKubeVersion (99.0.0)",
        ])?
        .omits(&["Timed out"])?;
    ws.destroy()?;
    ws.write(operator(cx, "leap", r#"version = "1.0.0""#))?
        .apply()?;
    ws.write(operator(cx, "leap", r#"version = "1.1.0""#))?
        .fails(&["apply"])?
        .complains(&["offers only the-leap.v2.0.0"])?;
    has(kubectl, ns, &["leap.v1.0.0"])
}

fn a_plan_that_fails_half_way_is_named_and_goes_on_once_mended(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    ws.write(operator(cx, "half", r#"version = "1.0.0""#))?
        .apply()?;
    ws.write(operator(cx, "half", r#"version = "1.1.0""#))?
        .fails(&["apply"])?
        .complains(&["InstallPlan", "has failed", "VerticalPodAutoscaler"])?
        .omits(&["Timed out"])?;
    assert_eq!(
        installed(kubectl, ns)?,
        ["the-half.v1.0.0 Replacing", "the-half.v1.1.0 Pending"]
    );
    ws.run(&["plan", "-json"])?
        .warns(&["the-half.v1.1.0", "RequirementsNotMet"])?;

    acceptance_tests::eventually("the plan to fail for good", || {
        Ok(kubectl
            .list(kind::INSTALL_PLAN, ns)?
            .into_iter()
            .find(|plan| plan["status"]["phase"] == "Failed"))
    })?;
    cx.east()?.add_kind(
        "autoscaling.k8s.io",
        "VerticalPodAutoscaler",
        "verticalpodautoscalers",
    )?;
    ws.apply()?;
    has(kubectl, ns, &["half.v1.1.0"])
}

fn an_upgrade_that_cannot_pull_its_image_is_named_and_can_be_taken_back(
    cx: &Context,
) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let pinned = |version: &str| operator(cx, "unpullable", &format!("version = {version:?}"));
    ws.write(pinned("1.0.0"))?.apply()?;
    ws.write(pinned("1.1.0"))?
        .fails(&["apply"])?
        .complains(&["cannot pull image example.test/unpullable:1.1.0"])?
        .omits(&["Timed out"])?;

    kubectl.delete(kind::CSV, ns, "the-unpullable.v1.1.0")?;
    kubectl.await_gone(kind::CSV, ns, "the-unpullable.v1.1.0")?;
    // OLM may or may not have recorded the new version. If it has not, the Subscription still names the old one.
    let old = json!({ "installedCSV": "the-unpullable.v1.0.0" });
    kubectl.set_status(&kubectl.get(kind::SUBSCRIPTION, ns, "unpullable")?, &old)?;
    let subscription = kubectl.live_uid(kind::SUBSCRIPTION, ns, "unpullable")?;
    ws.write(pinned("1.0.0"))?
        .fails(&["apply"])?
        .complains(&["kubectl delete csv", "the-unpullable.v1.0.0"])?;
    assert_eq!(
        kubectl.live_uid(kind::SUBSCRIPTION, ns, "unpullable")?,
        subscription
    );

    kubectl.delete(kind::CSV, ns, "the-unpullable.v1.0.0")?;
    kubectl.await_gone(kind::CSV, ns, "the-unpullable.v1.0.0")?;
    ws.apply()?;
    has(kubectl, ns, &["unpullable.v1.0.0"])
}

fn an_installation_for_all_namespaces_elsewhere_is_named(cx: &Context) -> Result<()> {
    let (kubectl, ns) = (with_catalog(cx)?, cx.namespace.as_str());
    let (first, second) = (
        cx.workspace_on(&cx.east()?.admin)?,
        cx.workspace_on(&cx.east()?.admin)?,
    );
    first.write(unscoped(cx, "springs", ""))?.apply()?;
    let other = format!("{ns}-other");
    second
        .write(unscoped(cx, "springs", "").replacen(
            &format!("\nnamespace = {ns:?}"),
            &format!("\nnamespace = {other:?}"),
            1,
        ))?
        .fails(&["apply"])?
        .complains(&[
            &format!("springs is already installed in {ns}"),
            "the-springs.v1.0.0",
        ])?;
    assert!(kubectl.find(kind::NAMESPACE, "", &other)?.is_none());
    first.destroy().map(drop)
}

fn new_settings_are_awaited_on_the_operators_pods(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        with_catalog(cx)?,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.east()?.admin)?,
    );
    let at = |level: &str| operator(cx, "gadgets", &format!("env = {{ LEVEL = {level:?} }}"));
    ws.write(at("info"))?.apply()?;
    ws.write(at("debug"))?.apply()?;
    let deployment = kubectl.get(kind::DEPLOYMENT, ns, "gadgets")?;
    let mut variables = items(&deployment["spec"]["template"]["spec"]["containers"][0]["env"]);
    assert!(variables.any(|it| it["value"] == "debug"), "{deployment}");
    cx.east()?.set_pods(ns, Pods::ImagePull)?;
    ws.write(at("trace"))?
        .fails(&["apply"])?
        .complains(&["cannot pull image"])
        .map(drop)
}
