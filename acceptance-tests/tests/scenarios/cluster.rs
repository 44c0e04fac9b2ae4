//! `data "harmony_cluster"`.

use acceptance_tests::kubectl::kind;
use acceptance_tests::proxy::{Fault, Proxy};
use acceptance_tests::sandbox::{APPS_DOMAIN, Access, Flavour, Node};
use acceptance_tests::{Context, Scenario, items, scenarios, text};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        okd_shows_its_version_domain_and_gpus: both,
        plain_kubernetes_shows_its_own_apis_and_unlabelled_gpus,
        the_apps_domain_overrides_and_routes_alone_mean_microshift,
        a_tenant_gets_what_it_may_read,
        a_refused_login_is_an_error_and_no_empty_answer,
    ]
}

const DATA: &str = r#"data "harmony_cluster" "this" {}"#;

fn read(cx: &Context, access: &Access) -> Result<Value> {
    let ws = cx.workspace_on(access)?;
    ws.write(DATA)?.apply()?;
    ws.resource("data.harmony_cluster.this")
}

fn lists(list: &Value, wanted: &str) -> bool {
    items(list).any(|item| item == wanted)
}

fn okd_shows_its_version_domain_and_gpus(cx: &Context) -> Result<()> {
    let east = cx.east()?;
    let proxy = Proxy::start(&east.admin)?;
    let facts = read(cx, &proxy.access)?;
    assert_eq!(
        [
            &facts["distribution"],
            &facts["apps_domain"],
            &facts["server"]
        ],
        ["openshift", APPS_DOMAIN, &proxy.access.server]
    );
    assert_eq!(
        facts["version"],
        east.kubectl.raw("/version")?["gitVersion"]
    );
    let release = east
        .kubectl
        .get("config.openshift.io/v1/ClusterVersion", "", "version")?;
    assert_eq!(
        facts["openshift_version"],
        release["status"]["desired"]["version"]
    );
    assert!(
        lists(&facts["api_groups"], "route.openshift.io")
            && lists(&facts["api_versions"], "apps/v1"),
        "{facts}"
    );
    assert_eq!(
        facts["gpus"]["gpu-2"],
        json!({ "count": 8, "product": "NVIDIA-L40S", "memory_mib": 46068, "resource": "nvidia.com/gpu" })
    );
    assert_eq!(
        (&facts["gpus"]["cpu-1"], &facts["unreadable"]),
        (&Value::Null, &json!([]))
    );
    assert!(proxy.take_writes().is_empty());
    Ok(())
}

fn plain_kubernetes_shows_its_own_apis_and_unlabelled_gpus(cx: &Context) -> Result<()> {
    let west = cx.west()?;
    west.add_node(&Node {
        name: &cx.namespace,
        gpus: 2,
        product: None,
        reserved: true,
    })?;
    let ws = cx.workspace()?;
    let connection = west.admin.hcl() + "public_domain = \"west.example.test\"";
    ws.write(format!(
        "provider \"harmony\" {{\nkubernetes {{\n{connection}\n}}\n}}\n{DATA}"
    ))?
    .apply()?;
    let facts = ws.resource("data.harmony_cluster.this")?;
    assert_eq!(
        [&facts["distribution"], &facts["public_domain"]],
        ["other", "west.example.test"]
    );
    assert!(
        facts["apps_domain"].is_null() && facts["openshift_version"].is_null(),
        "{facts}"
    );
    assert!(
        lists(&facts["api_groups"], "gateway.networking.k8s.io")
            && !lists(&facts["api_groups"], "route.openshift.io")
    );
    assert_eq!(
        facts["gpus"][&cx.namespace],
        json!({ "count": 2, "product": null, "memory_mib": null, "resource": "nvidia.com/gpu" })
    );
    Ok(())
}

fn the_apps_domain_overrides_and_routes_alone_mean_microshift(cx: &Context) -> Result<()> {
    let mut cluster = cx.private_cluster()?;
    cluster.install(Flavour::Okd)?;
    let kubectl = &cluster.kubectl;
    kubectl.patch(
        "config.openshift.io/v1/Ingress",
        "",
        "cluster",
        &json!({ "spec": { "appsDomain": "own.example.test" } }),
    )?;
    assert_eq!(read(cx, &cluster.admin)?["apps_domain"], "own.example.test");

    for plural in ["clusterversions", "ingresses"] {
        kubectl.delete(kind::CRD, "", &format!("{plural}.config.openshift.io"))?;
    }
    let gone = || {
        Ok((!kubectl
            .raw("/apis")?
            .to_string()
            .contains("config.openshift.io"))
        .then_some(()))
    };
    acceptance_tests::eventually("the configuration API to go", gone)?;
    let facts = read(cx, &cluster.admin)?;
    assert_eq!(
        (text(&facts["distribution"]), &facts["apps_domain"]),
        ("microshift", &Value::Null)
    );
    Ok(())
}

fn a_tenant_gets_what_it_may_read(cx: &Context) -> Result<()> {
    let facts = read(cx, &cx.east()?.tenant(&cx.namespace)?)?;
    assert_eq!(facts["distribution"], "openshift");
    assert!(
        text(&facts["version"]).starts_with("v1.")
            && lists(&facts["api_groups"], "route.openshift.io"),
        "{facts}"
    );
    assert!(
        facts["apps_domain"].is_null() && facts["gpus"]["gpu-1"].is_null(),
        "{facts}"
    );
    assert_eq!(
        items(&facts["unreadable"]).count(),
        3,
        "the nodes, the version and the domain: {facts}"
    );
    Ok(())
}

fn a_refused_login_is_an_error_and_no_empty_answer(cx: &Context) -> Result<()> {
    let proxy = Proxy::start(&cx.east()?.admin)?;
    proxy.inject(|seen| {
        seen.path
            .ends_with("/nodes")
            .then_some(Fault::Status(401, "Unauthorized"))
    });
    cx.workspace_on(&proxy.access)?
        .write(DATA)?
        .fails(&["plan"])?
        .complains(&[&proxy.access.server])
        .map(drop)
}
