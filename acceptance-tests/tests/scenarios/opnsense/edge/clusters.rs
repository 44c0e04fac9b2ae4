//! Clusters that are reachable after one apply, and that share a public address.

use std::net::TcpStream;

use super::super::nodes::{Client, soon};
use super::tls::{TlsClient, get, is_from};
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        two_workspaces_share_one_address_by_sni_and_host,
        one_apply_takes_a_cluster_from_closed_to_reachable,
        two_clusters_without_public_hosts_are_refused_at_plan,
        a_serving_cluster_starts_and_stops_sharing_its_address,
        a_failed_join_leaves_the_shared_frontends_as_they_were,
        routers_learn_the_clients_address_and_their_checks_get_no_header,
    ]
}

const PUBLIC: u8 = 3;

/// A cluster with its private address at `number`, and one node at ten times that.
fn cluster(fw: &Firewall, name: &str, number: u8, more: &str) -> String {
    let [private, public, node] = [number, PUBLIC, 10 * number].map(|host| fw.address(host));
    let addresses = format!(r#"private_address = "{private}";public_address = "{public}""#);
    let nodes = format!(r#"control_plane = {{ cp0 = "{node}" }};ingress_check = "tcp""#);
    resource(OKD, name, &format!("{addresses};{nodes};{more}"))
}

fn sharing(fw: &Firewall, name: &str, number: u8, more: &str) -> String {
    cluster(
        fw,
        name,
        number,
        &format!(r#"public_hosts = ["*.apps.{name}.example.com"];{more}"#),
    )
}

/// Waits until this host leads to the node, on both public ports.
fn leads_to(fw: &Firewall, host: &str, node: u8) -> Result<()> {
    soon(|| {
        is_from(
            TlsClient::connect(fw.socket(PUBLIC, 443), host)?.ask(),
            &format!("n{node}:443"),
        )?;
        let plain = TcpStream::connect(fw.socket(PUBLIC, 80))?;
        is_from(
            get(plain, &format!("{}:80", host.to_uppercase())),
            &format!("n{node}:80"),
        )
    })
}

fn two_workspaces_share_one_address_by_sni_and_host(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let (fw, other, empty) = (&site.fw, site.colleague()?, site.saved());
        let _nodes = site.nodes([10, 20], &[80, 443, 6443])?;
        let api =
            |name| format!(r#"public_api = true;domain = "{name}.example.com";pass_on = ["wan"]"#);
        site.apply(&sharing(fw, "east", 1, &api("east")))?;
        // A name wins over the other cluster's wildcard, although that was there first.
        let west = r#"public_hosts = ["*.apps.west.example.com", "moved.apps.east.example.com"]"#;
        other
            .write(cluster(fw, "west", 2, &format!("{west};{}", api("west"))))?
            .apply()?;
        leads_to(fw, "shop.apps.east.example.com", 10)?;
        leads_to(fw, "a.b.apps.west.example.com", 20)?;
        leads_to(fw, "moved.apps.east.example.com", 20)?;
        is_from(
            TlsClient::connect(fw.socket(PUBLIC, 6443), "api.west.example.com")?.ask(),
            "n20:6443",
        )?;
        for (port, name) in [
            (443, "apps.north.example.com"),
            (6443, "shop.apps.west.example.com"),
        ] {
            ensure!(
                TlsClient::connect(fw.socket(PUBLIC, port), name).is_err(),
                "{name} is served"
            );
        }
        site.ws.expect_no_changes()?;

        let third = site.colleague()?;
        third.write(sharing(fw, "east", 4, "").replacen(
            "name = \"east\"",
            "name = \"thief\"",
            1,
        ))?;
        third
            .fails(&["apply"])?
            .complains(&["*.apps.east.example.com", "is held by"])?;
        third
            .write(cluster(fw, "greedy", 4, ""))?
            .fails(&["apply"])?
            .complains(&["public_hosts"])?;

        let mut open = TlsClient::connect(fw.socket(PUBLIC, 443), "shop.apps.west.example.com")?;
        site.ws.destroy()?;
        is_from(open.ask(), "n20:443")?;
        leads_to(fw, "shop.apps.west.example.com", 20)?;
        ensure!(TlsClient::connect(fw.socket(PUBLIC, 443), "shop.apps.east.example.com").is_err());
        ensure!(site.admits(STRANGER, &format!("{}:443", fw.address(PUBLIC)))?);
        other.expect_no_changes()?;

        // What someone takes off the shared frontend is drift of the cluster that it belongs to.
        let frontend = site.uuid(
            Service::Haproxy,
            "frontend",
            "bind",
            &format!("{}:80", fw.address(PUBLIC)),
        )?;
        fw.set(
            Service::Haproxy,
            "frontend",
            &frontend,
            json!({"linkedActions": ""}),
        )?;
        fw.activate(Service::Haproxy)?;
        other.apply()?.says(&["lacks a rule", "1 changed"])?;
        leads_to(fw, "shop.apps.west.example.com", 20)?;
        other.destroy()?;
        assert_eq!(site.saved(), empty);
        Ok(())
    })
}

fn one_apply_takes_a_cluster_from_closed_to_reachable(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _node) = (&site.fw, site.nodes([10, 20], &[80, 443])?);
    let (private, public) = (fw.address(1).to_string(), fw.address(PUBLIC));
    site.restrict(&[Privilege::Haproxy, Privilege::Unbound, Privilege::Filter])?;
    let edge = |name| format!(r#"domain = "{name}.example.com";pass_on = ["wan"]"#);
    let both = |more: &str| {
        sharing(fw, "prod", 1, &(edge("prod") + more)) + &sharing(fw, "test", 2, &edge("test"))
    };
    ensure!(!site.admits(STRANGER, &format!("{public}:443"))?);
    // While one cluster reads, the CLI has time to start the other, also on a busy machine.
    fw.fault_on("haproxy/settings/get", 1, Fault::Slow);
    site.apply(&both(""))?
        .says(&["reloads the packet filter"])?;
    let reloads = [
        "unbound/service/reconfigure",
        "haproxy/service/reconfigure",
        "firewall/filter/apply",
    ];
    assert_eq!(site.reloads(), reloads);

    for name in ["api", "api-int", "console.apps", "a.b.apps"] {
        site.answers_with(
            &format!("{name}.prod.example.com"),
            RecordType::A,
            &[&private],
        )?;
        site.answers_with(&format!("{name}.prod.example.com"), RecordType::Aaaa, &[])?;
    }
    assert_eq!(fw.leaked_queries(), [""; 0]);
    leads_to(fw, "shop.apps.prod.example.com", 10)?;
    let ports = [80, 443, 6443, 22623];
    let open =
        |address: &str| ports.map(|port| site.admits(STRANGER, &format!("{address}:{port}")).ok());
    assert_eq!(
        open(&public.to_string()),
        [true, true, false, false].map(Some)
    );
    assert_eq!(open(&private), [Some(false); 4]);

    // A new worker is no reason to restart the resolver, or to activate anyone's saved rules.
    fw.reset_counts();
    let run = site.apply(&both(&format!(
        r#";workers = {{ wk0 = "{}" }}"#,
        fw.address(11)
    )))?;
    run.omits(&["packet filter"])?;
    assert_eq!(site.reloads(), ["haproxy/service/reconfigure"]);

    site.apply(&(sharing(fw, "prod", 1, "") + &sharing(fw, "test", 2, "")))?;
    assert_eq!(open(&public.to_string()), [Some(false); 4]);
    assert_eq!(
        fw.resolve_dns("api.prod.example.com", RecordType::A)?.code,
        "NXDOMAIN"
    );
    site.restrict(&[Privilege::Haproxy])?;
    site.ws.expect_no_changes().map(drop)
}

fn two_clusters_without_public_hosts_are_refused_at_plan(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let fw = &site.fw;
    let same_host = r#"public_hosts = ["*.apps.a.example.com"]"#;
    for (first, second) in [("", ""), (same_host, ""), (same_host, same_host)] {
        site.ws
            .write(cluster(fw, "a", 1, first) + &cluster(fw, "b", 2, second))?;
        site.ws
            .fails(&["plan"])?
            .complains(&["Two resources conflict", "public_hosts"])?;
    }
    assert_eq!(site.paths(), [""; 0]);
    Ok(())
}

fn a_serving_cluster_starts_and_stops_sharing_its_address(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _nodes) = (&site.fw, site.nodes([10, 20], &[80, 443])?);
    site.apply(&cluster(fw, "east", 1, ""))?;
    let alone = site.saved();
    leads_to(fw, "anything.example.com", 10)?;
    let mut open = TlsClient::connect(fw.socket(PUBLIC, 443), "shop.apps.east.example.com")?;

    fw.reset_counts();
    let west = sharing(fw, "west", 2, &format!("depends_on = [{OKD}.east]"));
    site.apply(&(sharing(fw, "east", 1, "") + &west))?;
    assert_eq!(site.reloads().len(), 2);
    leads_to(fw, "shop.apps.east.example.com", 10)?;
    leads_to(fw, "shop.apps.west.example.com", 20)?;

    site.apply(&cluster(fw, "east", 1, ""))?;
    leads_to(fw, "anything.example.com", 10)?;
    assert_eq!(site.saved(), alone);
    is_from(open.ask(), "n10:443")
}

fn a_failed_join_leaves_the_shared_frontends_as_they_were(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _node) = (&site.fw, site.nodes([10], &[80, 443])?);
    // A name that does not resolve fails the configuration test, after all is saved and linked.
    let broken = r#"workers = { wk0 = "nowhere.example.com" }"#;
    site.refuses(&sharing(fw, "west", 2, broken))?
        .complains(&["configuration test failed"])?;
    let east = sharing(fw, "east", 1, "");
    site.apply(&east)?;
    site.refuses(&(east + &sharing(fw, "west", 2, broken)))?
        .complains(&["put back as they were"])?;
    site.refuses(&cluster(fw, "east", 1, broken))?;
    leads_to(fw, "shop.apps.east.example.com", 10)
}

fn routers_learn_the_clients_address_and_their_checks_get_no_header(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let (fw, [node]) = (&site.fw, site.nodes([10], &[80, 443, 1936, 6443])?);
        let config = |on: bool| {
            sharing(fw, "prod", 1, &format!("proxy_protocol = {on}"))
                .replace("\"tcp\"", "\"router\"")
        };
        site.apply(&config(true))?;
        node.hears("1936 GET /healthz/ready ")?;
        let client = |host| format!("{:?}", fw.address(host).octets()).replace(']', ",");
        Client::connect(fw, 201, fw.socket(1, 443))?.ask()?;
        node.hears(&format!("443 PROXY v2 {}", client(201)))?;
        get(
            Client::connect(fw, 202, fw.socket(PUBLIC, 80))?.into_stream(),
            "shop.apps.prod.example.com",
        )?;
        node.hears(&format!("80 PROXY v2 {}", client(202)))?;
        soon(|| {
            Client::connect(fw, 201, fw.socket(1, 6443))?
                .ask()
                .map(drop)
        })?;
        ensure!(!node.has_heard("1936 PROXY") && !node.has_heard("6443 PROXY"));

        site.apply(&config(false))?;
        ensure!(!fw.live_config(Service::Haproxy).contains("send-proxy"));
        site.ws.expect_no_changes().map(drop)
    })
}
