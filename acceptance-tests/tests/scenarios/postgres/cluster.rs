//! `harmony_postgres_cluster`.

use acceptance_tests::lifecycle::Lifecycle;
use acceptance_tests::sandbox::Flavour;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle: both,
        a_route_passes_tls_through_for_the_allowed,
        a_gateway_gets_a_tls_route,
        a_tenant_runs_an_exposed_database_in_its_own_namespace,
        a_missing_or_old_operator_is_named_and_an_invisible_one_trusted,
        a_failed_create_taints_nothing_and_is_adopted,
    ]
}

const ADDRESS: &str = "harmony_postgres_cluster.orders";

fn config(cx: &Context, arguments: &str) -> String {
    resource(CLUSTER, NAME, &cx.namespace, arguments)
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let runs = |kubectl: &Kubectl, instances: u32| -> Result<Value> {
        let live = kubectl.get(kind::POSTGRES, ns, NAME)?;
        assert_eq!(live["status"]["phase"], HEALTHY);
        assert_eq!(
            [
                &live["spec"]["instances"],
                &live["status"]["readyInstances"]
            ],
            [instances; 2]
        );
        assert_eq!(
            live["status"]["pgDataImageInfo"]["image"],
            live["spec"]["imageName"]
        );
        assert_ne!(live["spec"]["enableSuperuserAccess"], true);
        Ok(live)
    };
    let updated = r#"instances = 2;storage_size = "2Gi";deletion_protection = false;labels = { team = "shop" }
        parameters = { max_connections = "200" };resources {;cpu_request = "500m";memory_limit = "1024Mi";}"#;
    let by_hand = json!({ "spec": { "enableSuperuserAccess": true } });
    Lifecycle {
        address: ADDRESS,
        created: config(cx, ""),
        updated: config(cx, updated),
        drift: &|kubectl| kubectl.patch(kind::POSTGRES, ns, NAME, &by_hand).map(drop),
        check_created: &|kubectl| runs(kubectl, 1).map(drop),
        check_updated: &|kubectl| {
            let spec = runs(kubectl, 2)?["spec"].take();
            assert_eq!(
                [
                    &spec["storage"]["size"],
                    &spec["postgresql"]["parameters"]["max_connections"]
                ],
                ["2Gi", "200"]
            );
            assert_eq!(spec["resources"]["requests"]["cpu"], "500m");
            Ok(())
        },
    }
    .run(cx)
}

fn a_route_passes_tls_through_for_the_allowed(cx: &Context) -> Result<()> {
    let (east, ws) = (Site::on(cx, cx.east()?)?, cx.workspace()?);
    ws.connect(&[&east.proxy.access])?;
    ws.write(config(
        cx,
        r#"expose {;allow = ["192.0.2.0/24", "2001:db8::/32"];}"#,
    ))?
    .apply()?;
    let (route, state) = (
        east.kubectl.get(kind::ROUTE, east.ns, NAME)?,
        ws.resource(ADDRESS)?,
    );
    let spec = &route["spec"];
    assert_eq!(
        route["status"]["ingress"][0]["conditions"][0]["status"],
        "True"
    );
    assert_eq!(
        [
            &spec["host"],
            &spec["to"]["name"],
            &spec["tls"]["termination"]
        ],
        [&east.host(), "orders-rw", "passthrough"]
    );
    assert_eq!(
        route["metadata"]["annotations"][ALLOW_LIST],
        "192.0.2.0/24 2001:db8::/32"
    );
    assert_eq!(
        east.get()?["spec"]["certificates"]["serverAltDNSNames"],
        json!([east.host()])
    );
    assert_eq!(
        json!([
            state["external_host"],
            state["external_port"],
            state["port"]
        ]),
        json!([east.host(), 443, 5432])
    );
    assert!(
        text(&state["host"]).starts_with(&format!("orders-rw.{}", east.ns)),
        "{state}"
    );
    assert!(
        text(&state["read_only_host"]).starts_with("orders-ro."),
        "{state}"
    );
    assert_eq!(state["ca_certificate"], east.secret("ca", "ca.crt")?);

    // The status says "healthy" at once, but about the old image.
    ws.write(config(cx, &format!("image = {NEWER_IMAGE:?}")))?
        .apply()?;
    assert_eq!(
        east.get()?["status"]["pgDataImageInfo"]["image"],
        NEWER_IMAGE
    );
    assert!(east.kubectl.find(kind::ROUTE, east.ns, NAME)?.is_none());
    assert!(ws.resource(ADDRESS)?["external_host"].is_null());
    Ok(())
}

fn a_gateway_gets_a_tls_route(cx: &Context) -> Result<()> {
    let west = Site::on(cx, cx.west()?)?;
    let ws = cx.workspace_on(&west.proxy.access)?;
    let expose = r#"expose {;kind = "gateway";host = "db.example.test";port = 8443
        gateway_name = "public";gateway_namespace = "gateways";gateway_listener = "passthrough";}"#;
    ws.write(config(cx, expose))?.apply()?;
    let route = west.kubectl.get(kind::TLS_ROUTE, west.ns, NAME)?;
    let backend = &route["spec"]["rules"][0]["backendRefs"][0];
    assert_eq!(
        route["status"]["parents"][0]["conditions"][0]["reason"],
        "Accepted"
    );
    assert_eq!(
        json!([backend["name"], backend["port"]]),
        json!(["orders-rw", 5432])
    );
    assert_eq!(route["spec"]["hostnames"], json!(["db.example.test"]));
    assert_eq!(
        west.get()?["spec"]["certificates"]["serverAltDNSNames"],
        route["spec"]["hostnames"]
    );
    assert_eq!(ws.resource(ADDRESS)?["external_port"], 8443);
    ws.expect_no_changes().map(drop)
}

fn a_tenant_runs_an_exposed_database_in_its_own_namespace(cx: &Context) -> Result<()> {
    let (east, ws) = (Site::on(cx, cx.east()?)?, cx.workspace()?);
    ws.connect(&[&east.cluster.tenant(east.ns)?])?;
    ws.write(config(cx, "deletion_protection = false;expose {;}"))?
        .apply()?;
    let state = ws.resource(ADDRESS)?;
    assert_eq!(
        json!([state["ready"], state["external_host"]]),
        json!([true, east.host()])
    );
    ws.expect_no_changes()?;
    ws.destroy()?;
    assert!(east.find()?.is_none() && east.kubectl.list(kind::ROUTE, east.ns)?.is_empty());
    Ok(())
}

fn a_missing_or_old_operator_is_named_and_an_invisible_one_trusted(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    let ws = cx.workspace_on(&cluster.admin)?;
    ws.write(config(cx, r#"timeouts {;create = "4s";}"#))?
        .fails(&["apply"])?
        .complains(&["CloudNativePG", "nstall"])?;

    cluster.install(Flavour::Postgres)?;
    let labels = json!({ "app.kubernetes.io/name": "cloudnative-pg" });
    let container =
        json!({ "name": "manager", "image": "ghcr.io/cloudnative-pg/cloudnative-pg:1.26.0" });
    cluster.kubectl.namespace("cnpg-system")?;
    cluster.kubectl.create(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": { "name": "cnpg-controller-manager", "namespace": "cnpg-system", "labels": labels },
        "spec": {
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
        },
    }))?;
    ws.write(config(cx, ""))?.fails(&["apply"])?.complains(&[
        "CloudNativePG",
        "1.26.0",
        "1.26.1",
    ])?;
    assert!(cluster.kubectl.list(kind::POSTGRES, "")?.is_empty());

    ws.point_at(&cluster.tenant(&cx.namespace)?)?;
    ws.apply()?;
    assert_eq!(ws.resource(ADDRESS)?["ready"], true);
    Ok(())
}

fn a_failed_create_taints_nothing_and_is_adopted(cx: &Context) -> Result<()> {
    let east = Site::on(cx, cx.east()?)?;
    let ws = cx.workspace_on(&east.proxy.access)?;
    let paused = r#"annotations = { "sandbox.harmony.test/operator" = "paused" };timeouts {;create = "4s";}"#;
    ws.write(config(cx, paused))?
        .fails(&["apply"])?
        .complains(&[NAME])?;
    assert!(ws.instances(ADDRESS)?.is_empty());
    let uid = east.uid()?;
    ws.write(config(cx, ""))?
        .apply()?
        .says(&["1 added, 0 changed, 0 destroyed"])?;
    assert_eq!(east.uid()?, uid);

    ws.run(&["taint", ADDRESS])?;
    ws.fails(&["apply"])?.complains(&["deletion_protection"])?;
    assert_eq!(east.uid()?, uid);
    Ok(())
}
