//! `examples/okd-cluster`, phase by phase.

use acceptance_tests::firewall::{Firewall, RecordType, Service, expect_phrases};
use acceptance_tests::process::repository;
use acceptance_tests::registry::{PASSWORD, Registry};
use acceptance_tests::sandbox::Node;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![three_nodes_go_from_network_boot_to_the_final_balancer]
}

fn three_nodes_go_from_network_boot_to_the_final_balancer(cx: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let registry = Registry::start()?;
    let ws = cx.workspace()?.on_firewall(&firewall).for_builds()?;
    registry.store_login(&ws.home().join(".docker/config.json"), PASSWORD)?;
    // The real Containerfile would pull its base images.
    ws.file(
        "checkout/provider/node-health/Containerfile",
        "FROM scratch\nCOPY . /\n",
    )?;
    ws.set_env("TF_VAR_harmony_checkout", "checkout");
    ws.set_env(
        "TF_VAR_node_health_repository",
        format!("{}/node-health", registry.host),
    );
    let ws = ws.env(
        "TF_VAR_firewall_network",
        format!("{}/24", firewall.address(0)),
    );
    ws.file("versions.tf", "")?;
    ws.write(std::fs::read_to_string(
        repository().join("examples/okd-cluster/main.tf"),
    )?)?;

    // There is no cluster yet, and no kubeconfig.
    ws.apply()?.says(&["3 added"])?;
    let balancer = || firewall.live_config(Service::Haproxy);
    let bootstrap = format!("{}:22623", firewall.address(10));
    expect_phrases(&balancer(), &[&bootstrap, "port 1936"], &["25001"])?;
    assert!(
        firewall
            .live_config(Service::Dnsmasq)
            .contains("snponly.efi")
    );
    for name in ["api-int", "console.apps"] {
        let answer = firewall.resolve_dns(&format!("{name}.prod.example.com"), RecordType::A)?;
        assert_eq!(answer.records, [firewall.address(1).to_string()]);
    }

    let mut cluster = cx.private_cluster()?;
    [Flavour::Okd, Flavour::Olm]
        .into_iter()
        .try_for_each(|flavour| cluster.install(flavour))?;
    cluster.kubectl.delete(kind::NODE, "", "")?;
    let nodes = ["cp0", "cp1", "cp2"];
    nodes.into_iter().try_for_each(|name| {
        cluster.add_node(&Node {
            name,
            gpus: 0,
            product: None,
            reserved: false,
        })
    })?;
    let kubeconfig = ws.point_at(&cluster.admin)?;
    let ws = ws
        .env("KUBECONFIG", kubeconfig)
        .env("TF_VAR_installed", "true");

    cluster.set_pods("harmony-node-health", Pods::Slow(3))?;
    let mut apply = ws.spawn(&["apply"])?;
    apply.until("the final balancer", || {
        Ok(balancer().contains("port 25001").then_some(()))
    })?;
    let daemons = cluster
        .kubectl
        .get(kind::DAEMON_SET, "harmony-node-health", "node-health")?;
    assert_eq!(
        daemons["status"]["numberReady"], 3,
        "the balancer checks a port that nodes do not serve yet"
    );
    assert_eq!(
        daemons["spec"]["template"]["spec"]["containers"][0]["image"],
        format!(
            "{}/node-health@{}",
            registry.host,
            registry.digests("node-health")[0]
        )
    );
    apply.wait()?.succeeded()?;
    assert!(!balancer().contains(&bootstrap));
    for node in nodes {
        let state = cluster.kubectl.get(kind::NETWORK_STATE, "", node)?;
        assert!(
            items(&state["status"]["currentState"]["interfaces"])
                .any(|interface| interface["type"] == "bond"),
            "{state}"
        );
    }
    ws.expect_no_changes()?;

    ws.destroy()?;
    for kind in [
        kind::NETWORK_POLICY,
        kind::NMSTATE,
        kind::CSV,
        kind::CATALOG,
    ] {
        assert!(cluster.kubectl.list(kind, "")?.is_empty(), "{kind}");
    }
    assert!(firewall.items(Service::Haproxy, "frontend").is_empty());
    Ok(())
}
