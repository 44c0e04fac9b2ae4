//! What the released provider has made, in the hands of the present one. Run by `make test-upgrade`.

mod production;

use std::process::ExitCode;

use acceptance_tests::kubectl::kind;
use acceptance_tests::process::Scratch;
use acceptance_tests::providers::Providers;
use acceptance_tests::{Context, block, scenarios};
use anyhow::{Context as _, Result};
use serde_json::json;

use crate::production::{DATA, Production, released_provider};

fn main() -> ExitCode {
    let scenarios = scenarios![
        an_upgrade_and_the_next_update_restart_nothing: both,
        released_objects_show_drift_keep_ignored_values_and_lose_dropped_fields,
        released_data_stays_protected_from_its_owner_and_from_others: both,
        a_released_route_gets_the_older_name_of_its_allow_list_in_place,
        a_released_application_gets_the_pod_defaults_with_its_next_restart,
    ];
    acceptance_tests::run_scenarios(scenarios, &[])
}

fn an_upgrade_and_the_next_update_restart_nothing(cx: &Context) -> Result<()> {
    let production = Production::released(cx)?;
    let (ws, before) = (&production.ws, production.workloads()?);
    let password = || {
        cx.east()?
            .kubectl
            .secret(&cx.namespace, "orders-app", "password")
    };
    let released_password = password()?;
    ws.plan()?;
    production.expect_no_writes()?;

    // Only the two databases change: they gain their connection Secrets.
    ws.apply()?.says(&["0 added, 2 changed, 0 destroyed"])?;
    assert_eq!(
        (production.workloads()?, password()?),
        (before.clone(), released_password)
    );
    for secret in ["single-connection", "orders-connection", "orders-app"] {
        cx.east()?.kubectl.secret(&cx.namespace, secret, "uri")?;
    }
    ws.expect_no_changes().context("after the upgrade")?;

    // This is the first write of every other object by the present provider.
    ws.write(production.updated())?
        .apply()?
        .says(&["0 added, 6 changed, 0 destroyed"])?;
    assert_eq!(production.workloads()?, before);
    ws.expect_no_changes().context("after the update")?;
    production.expect_data_protected()
}

fn released_objects_show_drift_keep_ignored_values_and_lose_dropped_fields(
    cx: &Context,
) -> Result<()> {
    let production = Production::released(cx)?;
    let (ws, kubectl, ns) = (&production.ws, &cx.east()?.kubectl, &*cx.namespace);
    let spec = |name| anyhow::Ok(kubectl.get(kind::DEPLOYMENT, ns, name)?["spec"].take());
    for name in ["shop", "chat"] {
        kubectl.patch(
            kind::DEPLOYMENT,
            ns,
            name,
            &json!({ "spec": { "replicas": 0 } }),
        )?;
    }
    let config = production
        .config()
        .replace(
            "name = \"shop\"",
            "name = \"shop\"\nlifecycle { ignore_changes = [replicas] }",
        )
        .replace(
            "volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]",
            "",
        );
    // Two of the four are the databases, which gain their connection Secrets.
    ws.write(config)?
        .apply()?
        .says(&["0 added, 4 changed, 0 destroyed"])?;
    assert_eq!(spec("shop")?["replicas"], 0);
    assert_eq!(spec("chat")?["replicas"], 1);
    assert!(spec("store")?["template"]["spec"]["volumes"].is_null());
    ws.expect_no_changes().map(drop)
}

fn released_data_stays_protected_from_its_owner_and_from_others(cx: &Context) -> Result<()> {
    let production = Production::released(cx)?;
    let (ws, second) = (&production.ws, production.workspace(cx)?);
    production.expect_data_protected()?;

    second
        .write(production.config())?
        .fails(&["apply"])?
        .complains(&["already exists"])?;
    assert_eq!(
        acceptance_tests::items(&second.state()?["resources"]).count(),
        0
    );
    ws.with_test("", || ws.fails(&["test"]))?
        .complains(&["already exists"])?;

    // The variable would adopt the resources without data, so these runs have only those with data.
    let unprotected = "protect = false";
    second.write(production.data())?;
    second.file("terraform.tfvars", unprotected)?;
    for run in [
        second.adopting(&["apply"])?,
        second.with_test(unprotected, || second.adopting(&["test"]))?,
    ] {
        run.failed()?
            .complains(&["would lower the deletion protection"])?
            .complains(&DATA)?;
    }
    production.expect_no_writes()?;
    ws.apply()?
        .says(&["0 added, 2 changed, 0 destroyed"])
        .map(drop)
}

fn a_released_route_gets_the_older_name_of_its_allow_list_in_place(cx: &Context) -> Result<()> {
    let (east, ns, mirror) = (cx.east()?, &*cx.namespace, Scratch::new()?);
    let ws = cx.workspace_on(&east.admin)?;
    ws.use_providers(&released_provider(&mirror)?)?;
    let arguments = format!(
        r#"name = "web";namespace = "{ns}";service = "web";target_port = "http";allow = ["192.0.2.0/24"]"#
    );
    ws.write(block("harmony_okd_route.web", &arguments))?
        .apply()?;
    let uid = east.kubectl.live_uid(kind::ROUTE, ns, "web")?;

    ws.use_providers(Providers::shared()?)?;
    ws.apply()?.says(&["0 added, 1 changed, 0 destroyed"])?;
    assert_eq!(east.kubectl.live_uid(kind::ROUTE, ns, "web")?, uid);
    let route = east.kubectl.get(kind::ROUTE, ns, "web")?;
    assert_eq!(
        route["metadata"]["annotations"]["haproxy.router.openshift.io/ip_whitelist"],
        "192.0.2.0/24"
    );
    ws.expect_no_changes().map(drop)
}

fn a_released_application_gets_the_pod_defaults_with_its_next_restart(cx: &Context) -> Result<()> {
    let (kubectl, ns, mirror) = (&cx.east()?.kubectl, &*cx.namespace, Scratch::new()?);
    let ws = cx.workspace_on(&cx.east()?.admin)?;
    let write = |more: &str| {
        let arguments = format!(
            r#"name = "shop";namespace = "{ns}";image = "example.test/shop:1";health_path = "/up";{more}
               lifecycle {{;ignore_changes = [image];}}"#
        );
        ws.write(block("harmony_webapp.shop", &arguments))
    };
    let pods = || anyhow::Ok(kubectl.get(kind::DEPLOYMENT, ns, "shop")?["spec"]["template"].take());
    let has_budget = || anyhow::Ok(kubectl.find(kind::DISRUPTION_BUDGET, ns, "shop")?.is_some());
    ws.use_providers(&released_provider(&mirror)?)?;
    write("replicas = 2")?.apply()?;
    ws.use_providers(Providers::shared()?)?;
    ws.expect_no_changes()?;

    let mut edited = pods()?;
    edited["spec"]["containers"][0]["image"] = "example.test/shop:2".into();
    kubectl.patch(
        kind::DEPLOYMENT,
        ns,
        "shop",
        &json!({ "spec": { "template": edited } }),
    )?;
    write("replicas = 3")?.apply()?;
    assert_eq!((pods()?, has_budget()?), (edited, true));
    ws.expect_no_changes()?;

    write(r#"replicas = 3;args = ["new"]"#)?.apply()?;
    let restarted = pods()?.to_string();
    for default in [
        "httpHeaders",
        "preStop",
        "topologySpreadConstraints",
        "shop:2",
    ] {
        assert!(restarted.contains(default), "no {default} in {restarted}");
    }
    ws.expect_no_changes().map(drop)
}
