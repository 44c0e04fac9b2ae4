//! TLS that ends on the firewall, routes by name, and the certificates for them.

use std::net::TcpStream;

use super::super::nodes::soon;
use super::tls::{Identity, TlsClient, get, is_from};
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        sites_are_offloaded_redirected_and_routed_by_host,
        a_renewal_is_served_while_a_connection_stays_open,
        tcp_is_routed_by_sni_beside_a_rule_made_by_hand,
        a_certificate_in_use_is_never_deleted,
        someones_saved_certificate_swap_stops_a_reload,
        a_hand_made_certificate_is_imported_and_renewed,
    ]
}

fn route(site: &Site, host: &str, node: u8) -> String {
    format!(
        r#"route {{;hosts = ["{host}"];servers = {};}};"#,
        site.members([node], ":8000")
    )
}

fn refids(names: &[&str]) -> String {
    let each: Vec<_> = names
        .iter()
        .map(|name| format!("{CERTIFICATE}.{name}.refid"))
        .collect();
    format!("certificates = [{}];", each.join(", "))
}

fn sites_are_offloaded_redirected_and_routed_by_host(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let (fw, [shop_node, ..]) = (&site.fw, &site.nodes([21, 22, 23], &[8000])?);
        let (shop, blog) = (
            Identity::new("shop.example.com")?,
            Identity::new("*.example.com")?,
        );
        let certificates = shop.resource(&site.ws, "shop")? + &blog.resource(&site.ws, "blog")?;
        let routes = route(site, "*.example.com", 22) + &route(site, "shop.example.com", 21);
        let config = |tls: &str| {
            let more = format!(r#"mode = "http";{tls};{routes}"#);
            certificates.clone()
                + &resource(HAPROXY, "sites", &site.service("web", 443, &[23], &more))
        };
        let edge = format!(
            r#"redirect_from = ["{}:80"];pass_on = ["wan"]"#,
            fw.address(1)
        );
        site.restrict(&[
            Privilege::Haproxy,
            Privilege::Certificate,
            Privilege::Filter,
        ])?;
        site.apply(&config(&(refids(&["blog", "shop"]) + &edge)))?;

        let connect = |name| TlsClient::connect(fw.socket(1, 443), name);
        for (name, identity, host, node) in [
            (
                "shop.example.com",
                &shop,
                "SHOP.example.com:443",
                "n21:8000",
            ),
            ("blog.example.com", &blog, "blog.example.com", "n22:8000"),
            ("other.test", &blog, "other.test", "n23:8000"),
        ] {
            ensure!(
                connect(name)?.was_shown(identity),
                "{name} has the wrong certificate"
            );
            soon(|| is_from(connect(name)?.get(host), node))?;
        }
        shop_node.hears("8000 x-forwarded-proto: https")?;
        let moved = get(TcpStream::connect(fw.socket(1, 80))?, "shop.example.com:80")?;
        ensure!(
            moved.contains(" 301 ")
                && moved.contains("location: https://shop.example.com/page?a=1\r"),
            "{moved}"
        );
        for port in [80, 443] {
            ensure!(site.admits(STRANGER, &format!("{}:{port}", fw.address(1)))?);
        }
        site.ws.expect_no_changes()?;
        let importer = site.colleague()?;
        importer.expect_clean_import(&format!("{HAPROXY}.sites"), "sites")?;

        site.apply(&config(""))?;
        soon(|| {
            is_from(
                get(TcpStream::connect(fw.socket(1, 443))?, "shop.example.com"),
                "n21:8000",
            )
        })?;
        ensure!(!site.admits(STRANGER, &format!("{}:443", fw.address(1)))?);
        site.ws.destroy().map(drop)
    })
}

fn a_renewal_is_served_while_a_connection_stays_open(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let (fw, _node) = (&site.fw, site.nodes([21], &[8000])?);
        let [old, new] = [
            Identity::new("db.example.com")?,
            Identity::new("db.example.com")?,
        ];
        let balancer = site.shop(&[21], &(refids(&["db"]) + r#";tunnel_timeout = "1h""#));
        site.ws.trace(true);
        let created = site.apply(&(old.resource(&site.ws, "db")? + &balancer))?;
        let mut open = TlsClient::connect(fw.socket(1, 8080), "db.example.com")?;
        ensure!(open.was_shown(&old));

        // A renewal whose reload fails is undone, key included.
        site.ws.write(new.resource(&site.ws, "db")? + &balancer)?;
        let stored = fw.items(Service::Certificate, "cert");
        fw.fault_on("haproxy/service/reconfigure", 1, Fault::Status(403));
        let failed = site.ws.fails(&["apply"])?;
        assert_eq!(fw.items(Service::Certificate, "cert"), stored);

        fw.reset_counts();
        let plan = site.ws.plan()?;
        let renewed = site.ws.run(&["apply", acceptance_tests::Plan::FILE])?;
        renewed.says(&["0 added, 1 changed, 0 destroyed"])?;
        assert_eq!(site.reloads(), ["haproxy/service/reconfigure"]);
        ensure!(TlsClient::connect(fw.socket(1, 8080), "db.example.com")?.was_shown(&new));
        is_from(open.ask(), "n21:8000")?;
        site.ws.expect_no_changes()?;

        let gui_key = stored[0]
            .get("prv_payload")
            .lines()
            .nth(2)
            .context("the GUI has no key")?;
        site.keeps_secret(
            &[old.secret(), new.secret(), gui_key],
            &[&created, &failed, &plan.run, &renewed],
        )
    })
}

fn tcp_is_routed_by_sni_beside_a_rule_made_by_hand(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let (fw, _nodes) = (&site.fw, site.nodes([21, 22], &[8000])?);
    let config = |routes: &[(&str, u8)]| {
        let routes: String = routes
            .iter()
            .map(|(host, node)| route(&site, host, *node))
            .collect();
        let bind = format!(r#"name = "web";bind = ["{}:8080"]"#, fw.address(1));
        resource(HAPROXY, "shop", &format!("service {{;{bind};{routes};}}"))
    };
    let ask = |name| TlsClient::connect(fw.socket(1, 8080), name)?.ask();
    site.apply(&config(&[("a.example.com", 21)]))?;
    soon(|| is_from(ask("a.example.com"), "n21:8000"))?;
    ensure!(ask("b.example.com").is_err());

    let line = json!({"name": "theirs", "type": "custom", "custom": "tcp-request content reject if { src 192.0.2.66 }"});
    let theirs = fw.add(Service::Haproxy, "action", line)?;
    let frontend = fw.items(Service::Haproxy, "frontend").remove(0);
    let rules = format!("{theirs},{}", frontend.get("linkedActions"));
    fw.set(
        Service::Haproxy,
        "frontend",
        &frontend.uuid,
        json!({"linkedActions": rules}),
    )?;
    fw.activate(Service::Haproxy)?;
    site.ws.expect_no_changes()?;

    site.apply(&config(&[("*.example.com", 21), ("*.b.example.com", 22)]))?;
    soon(|| is_from(ask("x.b.example.com"), "n22:8000"))?;
    is_from(ask("a.example.com"), "n21:8000")?;
    site.deployed(&["reject if { src 192.0.2.66 }"])?;
    site.ws.destroy()?;
    assert_eq!(fw.items(Service::Haproxy, "action").len(), 1);
    Ok(())
}

/// A hand-made frontend on port 9000 with these certificates, deployed.
fn hand_made_offload(site: &Site, refids: &str) -> Result<String> {
    let frontend = site.hand_made_frontend("legacy", 9000, &[&site.hand_made_server(90)?])?;
    let fields = json!({"ssl_enabled": "1", "ssl_certificates": refids});
    site.fw
        .set(Service::Haproxy, "frontend", &frontend, fields)?;
    site.deploy_by_hand()?;
    Ok(frontend)
}

fn hand_made_certificate(site: &Site, identity: &Identity, name: &str, refid: &str) -> Result<()> {
    let (certificate, key) = (&identity.certificate, &identity.key);
    let fields = json!({"action": "import", "descr": name, "refid": refid, "crt_payload": certificate, "prv_payload": key});
    site.fw.add(Service::Certificate, "cert", fields).map(drop)
}

fn a_certificate_in_use_is_never_deleted(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let identity = Identity::new("shop.example.com")?;
    site.apply(&identity.resource(&site.ws, "shop")?)?;
    let refid = site.ws.resource(&format!("{CERTIFICATE}.shop"))?["refid"].clone();
    hand_made_certificate(
        &site,
        &Identity::new("old.example.com")?,
        "old",
        "0123456789abc",
    )?;
    // The firewall's own check misses a certificate that is one of several.
    let frontend = hand_made_offload(
        &site,
        &format!("0123456789abc,{}", acceptance_tests::text(&refid)),
    )?;
    site.refuses("")?.complains(&["in use", "legacy"])?;
    site.restrict(&[Privilege::Certificate])?;
    site.refuses("")?.complains(&["page-services-haproxy"])?;

    site.provider(&site.fw.block(""))?;
    site.fw.set(
        Service::Haproxy,
        "frontend",
        &frontend,
        json!({"ssl_certificates": "0123456789abc"}),
    )?;
    site.apply("")?;
    assert_eq!(site.fw.items(Service::Certificate, "cert").len(), 2);
    Ok(())
}

fn someones_saved_certificate_swap_stops_a_reload(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    for (name, refid) in [("a", "aaaaaaaaaaaaa"), ("b", "bbbbbbbbbbbbb")] {
        hand_made_certificate(&site, &Identity::new(name)?, name, refid)?;
    }
    let frontend = hand_made_offload(&site, "aaaaaaaaaaaaa")?;
    site.fw.set(
        Service::Haproxy,
        "frontend",
        &frontend,
        json!({"ssl_certificates": "bbbbbbbbbbbbb"}),
    )?;
    site.refuses(&site.shop(&[21], ""))?
        .complains(&["pending", "the certificates of frontend legacy"])?;
    site.fw.activate(Service::Haproxy)?;
    site.ws.apply().map(drop)
}

fn a_hand_made_certificate_is_imported_and_renewed(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let [old, new] = [
        Identity::new("shop.example.com")?,
        Identity::new("shop.example.com")?,
    ];
    hand_made_certificate(&site, &old, "shop", "0123456789abc")?;
    hand_made_offload(&site, "0123456789abc")?;
    let address = format!("{CERTIFICATE}.shop");
    site.ws
        .write(old.resource(&site.ws, "shop")?)?
        .run(&["import", &address, "shop"])?;
    site.ws.expect_no_changes()?;
    site.apply(&new.resource(&site.ws, "shop")?)?;
    assert_eq!(site.ws.resource(&address)?["refid"], "0123456789abc");
    ensure!(TlsClient::connect(site.fw.socket(1, 9000), "shop.example.com")?.was_shown(&new));
    site.uuid(Service::Certificate, "cert", "descr", "shop")?;
    site.ws.expect_no_changes().map(drop)
}
