//! `harmony_okd_router`. The default routers of east serve other scenarios, so none of these changes them.

use std::net::Ipv4Addr;

use acceptance_tests::firewall::Firewall;
use acceptance_tests::https::Authority;
use acceptance_tests::visitor::Visitor;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        an_allow_list_tells_clients_apart_only_with_the_proxy_protocol,
        shared_lifecycle_restores_a_spec_without_a_strategy: both,
        what_cannot_work_is_refused_and_a_protocol_set_by_hand_comes_back,
    ]
}

const ADDRESS: &str = "harmony_okd_router.default";
const OPERATOR: &str = "openshift-ingress-operator";
const STRATEGY: &str = "endpointPublishingStrategy";
/// The last bytes of addresses in the firewall's network.
const BALANCER: u8 = 1;
const NODE: u8 = 21;
const ADMIN: u8 = 200;
const STRANGER: u8 = 201;

fn config(name: &str, proxy_protocol: bool) -> String {
    block(
        ADDRESS,
        &format!("name = {name:?};proxy_protocol = {proxy_protocol}"),
    )
}

fn add_controller(kubectl: &Kubectl, name: &str, spec: &Value) -> Result<Value> {
    kubectl.create(&json!({
        "apiVersion": "operator.openshift.io/v1", "kind": "IngressController",
        "metadata": { "namespace": OPERATOR, "name": name }, "spec": spec,
    }))
}

fn controller(kubectl: &Kubectl, name: &str) -> Result<Value> {
    kubectl.get(kind::INGRESS_CONTROLLER, OPERATOR, name)
}

fn edit_spec(kubectl: &Kubectl, name: &str, spec: Value) -> Result<()> {
    let patch = json!({ "spec": spec });
    kubectl
        .patch(kind::INGRESS_CONTROLLER, OPERATOR, name, &patch)
        .map(drop)
}

/// The routers must have rolled out, with the PROXY protocol or without.
fn expect_routers(kubectl: &Kubectl, name: &str, proxy_protocol: bool) -> Result<()> {
    let routers = kubectl.get(
        kind::DEPLOYMENT,
        "openshift-ingress",
        &format!("router-{name}"),
    )?;
    let variables = &routers["spec"]["template"]["spec"]["containers"][0]["env"];
    assert_eq!(
        items(variables).any(|it| it["name"] == "ROUTER_USE_PROXY_PROTOCOL"),
        proxy_protocol
    );
    let status = &routers["status"];
    assert_eq!(
        status["observedGeneration"],
        routers["metadata"]["generation"]
    );
    for count in ["replicas", "updatedReplicas", "availableReplicas"] {
        assert_eq!(status[count], 1, "{count}");
    }
    Ok(())
}

fn shared_lifecycle_restores_a_spec_without_a_strategy(cx: &Context) -> Result<()> {
    let (kubectl, name) = (&cx.east()?.kubectl, &cx.namespace);
    let before = add_controller(kubectl, name, &json!({ "replicas": 1 }))?;
    Lifecycle {
        address: ADDRESS,
        created: config(name, false),
        updated: config(name, true),
        drift: &|kubectl| {
            let strategy = json!({ "hostNetwork": { "protocol": "PROXY" } });
            edit_spec(kubectl, name, json!({ STRATEGY: strategy }))
        },
        check_created: &|kubectl| expect_routers(kubectl, name, false),
        check_updated: &|kubectl| expect_routers(kubectl, name, true),
    }
    .run(cx)?;
    let after = controller(kubectl, name)?;
    assert_eq!(after["spec"], before["spec"]);
    assert_eq!(after["metadata"]["annotations"], Value::Null);
    expect_routers(kubectl, name, false)
}

fn what_cannot_work_is_refused_and_a_protocol_set_by_hand_comes_back(cx: &Context) -> Result<()> {
    let (kubectl, proxy) = (&cx.east()?.kubectl, Proxy::start(&cx.east()?.admin)?);
    let ws = cx.workspace_on(&proxy.access)?;
    let [cloud, rejected, name] =
        ["cloud", "rejected", "ports"].map(|it| format!("{}-{it}", cx.namespace));
    let refuses = |name: &str, cause: &str| -> Result<()> {
        ws.write(config(name, false))?
            .fails(&["apply"])?
            .complains(&[cause])?;
        Ok(())
    };
    refuses(&name, "does not create one")?;
    add_controller(
        kubectl,
        &cloud,
        &json!({ STRATEGY: { "type": "LoadBalancerService" } }),
    )?;
    refuses(&cloud, "published as LoadBalancerService")?;
    add_controller(kubectl, &rejected, &json!({ "domain": APPS_DOMAIN }))?;
    refuses(&rejected, "conflicts with: default")?;

    let by_hand = json!({ "type": "NodePortService", "nodePort": { "protocol": "PROXY" } });
    add_controller(kubectl, &name, &json!({ STRATEGY: by_hand }))?;
    kubectl.until(kind::INGRESS_CONTROLLER, OPERATOR, &name, |it| {
        !it["status"][STRATEGY].is_null()
    })?;
    edit_spec(kubectl, &name, json!({ STRATEGY: { "type": "Private" } }))?;
    refuses(&name, "its spec names Private")?;
    assert!(proxy.take_writes().is_empty());

    // The operator keeps what was in effect, and would not take it back from a spec without a strategy.
    edit_spec(kubectl, &name, json!({ STRATEGY: null }))?;
    ws.write(config(&name, true))?.apply()?;
    expect_routers(kubectl, &name, true)?;

    // A retry must not get past a rollout that is stuck, and on to the balancer.
    let pause = |paused: bool| {
        let (routers, patch) = (
            format!("router-{name}"),
            json!({ "spec": { "paused": paused } }),
        );
        kubectl.patch(kind::DEPLOYMENT, "openshift-ingress", &routers, &patch)
    };
    pause(true)?;
    for _ in 0..2 {
        ws.write(config(&name, false))?
            .fails(&["apply"])?
            .complains(&["paused", "wait = false"])?;
    }
    pause(false)?;
    ws.apply()?;
    ws.destroy()?.says(&["ingress fails"])?;
    expect_routers(kubectl, &name, true)?;
    assert_eq!(controller(kubectl, &name)?["spec"][STRATEGY], Value::Null);

    cx.workspace_on(&cx.west()?.admin)?
        .write(config("default", true))?
        .fails(&["apply"])?
        .complains(&["not a full OKD cluster"])
        .map(drop)
}

/// Leads from port 443 of the firewall to that of the node. `proxy_protocol` is an expression.
fn balancer(firewall: &Firewall, proxy_protocol: &str) -> String {
    let (address, node) = (firewall.address(BALANCER), firewall.address(NODE));
    block(
        "harmony_okd_loadbalancer.lab",
        &format!(
            r#"name = "lab";private_address = "{address}";control_plane = {{ cp0 = "{node}" }}
               ingress_check = "tcp";proxy_protocol = {proxy_protocol}"#
        ),
    )
}

fn an_allow_list_tells_clients_apart_only_with_the_proxy_protocol(cx: &Context) -> Result<()> {
    let (mut cluster, firewall) = (cx.private_cluster()?, Firewall::start()?);
    cluster.install(Flavour::Okd)?;
    cluster.install(Flavour::OkdOperators)?;
    let _node = cluster.serve_router_at(firewall.socket(NODE, 443))?;
    let (kubectl, ws) = (&cluster.kubectl, cx.workspace_on(&cluster.admin)?);
    ws.sign_in(&firewall.client());
    let before = controller(kubectl, "default")?;
    kubectl.apply(&json!({
        "apiVersion": "v1", "kind": "Service", "metadata": { "namespace": "default", "name": "web" }, "spec": { "ports": [{ "port": 80 }] },
    }))?;

    // It edits the same IngressController, and keeps a note of its own there.
    let issued = Authority::new()?.issue(&[&format!("*.{APPS_DOMAIN}")])?;
    let [chain, key, root] =
        [&issued.certificate, &issued.key, &issued.authority].map(|it| quoted(it));
    let certificate = block(
        "harmony_okd_ingress_certificate.this",
        &format!(
            "certificate = {chain};private_key_wo = {key};private_key_wo_version = 1;ca_certificate = {root}"
        ),
    );
    // One Route admits the administrator, and the other what the router sees of a client without the header.
    let routes = [
        ("admin", firewall.address(ADMIN)),
        ("balancer", Ipv4Addr::LOCALHOST),
    ]
    .map(|(name, allowed)| {
        block(
            &format!("harmony_okd_route.{name}"),
            &format!(
                r#"name = "{name}";namespace = "default";service = "web";allow = ["{allowed}"]"#
            ),
        )
    });
    let site = |proxy_protocol: bool| {
        let router = block(ADDRESS, &format!("proxy_protocol = {proxy_protocol}"));
        let balancer = balancer(&firewall, &format!("{ADDRESS}.proxy_protocol"));
        router + &balancer + &routes.concat()
    };
    let visitor = |route: &str, client, server| -> Result<Visitor> {
        let host = format!("{route}-default.{APPS_DOMAIN}");
        let visitor = Visitor::new(&cluster, &host, &issued.authority)?;
        Ok(visitor.between(firewall.address(client), firewall.socket(server, 443)))
    };
    let admitted = |route, server| -> Result<[bool; 2]> {
        let [admin, stranger] = [ADMIN, STRANGER].map(|client| visitor(route, client, server));
        Ok([admin?.ask().is_ok(), stranger?.ask().is_ok()])
    };

    ws.write(site(false))?.apply()?;
    visitor("balancer", ADMIN, BALANCER)?.await_answer()?;
    assert_eq!(admitted("balancer", BALANCER)?, [true, true]);
    assert_eq!(admitted("admin", BALANCER)?, [false, false]);
    assert_eq!(admitted("admin", NODE)?, [true, false]);

    ws.write(site(true) + &certificate)?
        .apply()?
        .says(&["Ingress will be interrupted", "until the balancer does"])?;
    visitor("admin", ADMIN, BALANCER)?.await_answer()?;
    assert_eq!(admitted("admin", BALANCER)?, [true, false]);
    assert_eq!(admitted("balancer", BALANCER)?, [false, false]);
    assert_eq!(admitted("admin", NODE)?, [false, false]);
    ws.expect_no_changes()?.omits(&["be interrupted"])?;

    ws.destroy()?;
    assert_eq!(controller(kubectl, "default")?["spec"], before["spec"]);
    expect_routers(kubectl, "default", false)?;

    let platform = json!({ "type": "BareMetal", "baremetal": { "ingressIPs": ["192.0.2.5"] } });
    kubectl.apply(&json!({
        "apiVersion": "config.openshift.io/v1", "kind": "Infrastructure", "metadata": { "name": "cluster" },
        "status": { "platformStatus": platform },
    }))?;
    ws.write(config("default", true))?
        .fails(&["apply"])?
        .complains(&["ingress VIP", "192.0.2.5"])
        .map(drop)
}
