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
        an_upgrade_changes_nothing_and_the_next_update_restarts_nothing: both,
        released_objects_show_drift_keep_ignored_values_and_lose_dropped_fields,
        released_data_stays_protected_from_its_owner_and_from_others: both,
        a_released_route_gets_the_older_name_of_its_allow_list_in_place,
    ];
    acceptance_tests::run_scenarios(scenarios, &[])
}

fn an_upgrade_changes_nothing_and_the_next_update_restarts_nothing(cx: &Context) -> Result<()> {
    let production = Production::released(cx)?;
    let (ws, before) = (&production.ws, production.workloads()?);
    ws.expect_no_changes().context("after the upgrade")?;
    ws.apply()?.says(&["0 added, 0 changed, 0 destroyed"])?;
    production.expect_no_writes()?;

    // This is the first write of every object by the present provider.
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
    ws.write(config)?
        .apply()?
        .says(&["0 added, 2 changed, 0 destroyed"])?;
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
    ws.expect_no_changes().map(drop)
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
