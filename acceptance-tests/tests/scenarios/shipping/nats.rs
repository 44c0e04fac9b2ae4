//! `harmony_nats_pki`, and real NATS servers that use its certificates.

use std::io::{BufRead, Write};

use acceptance_tests::process::repository;
use anyhow::Context as _;

use super::nats_server::Server;
use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![shared_lifecycle: both, two_sites_exchange_a_message_over_mutual_tls, a_lost_ca_has_its_leaves_issued_again, a_destroy_that_left_keys_goes_on]
}

const ADDRESS: &str = "harmony_nats_pki.this";

fn config(cx: &Context, arguments: &str) -> String {
    block(
        ADDRESS,
        &format!(
            r#"name = "nats";namespace = "{}";{arguments}"#,
            cx.namespace
        ),
    )
}

fn secrets(kubectl: &Kubectl, namespace: &str) -> Result<Vec<String>> {
    Ok(kubectl
        .list(kind::SECRET, namespace)?
        .iter()
        .map(|secret| name_of(secret).to_owned())
        .collect())
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let issued = |kubectl: &Kubectl, role: &str| -> Result<Value> {
        let mut certificate = kubectl.get(kind::CERTIFICATE, ns, &format!("nats-{role}"))?;
        let ready = items(&certificate["status"]["conditions"])
            .find(|it| it["type"] == "Ready")
            .context("no condition")?;
        assert_eq!(
            [&ready["status"], &ready["observedGeneration"]],
            [&"True".into(), &certificate["metadata"]["generation"]]
        );
        Ok(certificate["spec"].take())
    };
    Lifecycle {
        address: ADDRESS,
        created: config(cx, ""),
        updated: config(
            cx,
            r#"gateway_names = ["nats.east.example.test"];certificate_days = 30;cluster_domain = "lab""#,
        ),
        drift: &|kubectl| {
            kubectl
                .patch(kind::CERTIFICATE, ns, "nats-route", &json!({ "spec": { "usages": ["server auth"] } }))
                .map(drop)
        },
        check_created: &|kubectl| {
            let (root, route) = (issued(kubectl, "ca")?, issued(kubectl, "route")?);
            assert_eq!([&root["duration"], &root["privateKey"]["rotationPolicy"]], ["175200h0m0s", "Never"]);
            assert!(items(&route["usages"]).any(|usage| usage == "client auth"));
            assert!(items(&route["dnsNames"]).any(|name| *name == format!("*.nats-headless.{ns}.svc.cluster.local")));
            Ok(())
        },
        check_updated: &|kubectl| {
            issued(kubectl, "gateway")
                .map(|spec| assert!(items(&spec["dnsNames"]).any(|name| name == "nats.east.example.test")))
        },
    }
    .run(cx)?;
    assert_eq!(secrets(&cx.east()?.kubectl, ns)?, ["nats-ca"]);
    Ok(())
}

fn a_lost_ca_has_its_leaves_issued_again(cx: &Context) -> Result<()> {
    let (kubectl, ns, ws) = (
        &cx.west()?.kubectl,
        cx.namespace.as_str(),
        cx.workspace_on(&cx.west()?.admin)?.traced(),
    );
    kubectl.namespace(ns)?;
    kubectl.apply_yaml(&format!(
        "{{apiVersion: v1, kind: Secret, metadata: {{namespace: {ns}, name: nats-server}}}}"
    ))?;
    ws.write(config(cx, "keep_ca = false"))?
        .fails(&["apply"])?
        .complains(&["nats-server already exists"])?;
    kubectl.delete(kind::SECRET, ns, "nats-server")?;
    ws.apply()?;

    kubectl.delete(kind::SECRET, ns, "nats-ca")?;
    kubectl.until(kind::SECRET, ns, "nats-ca", |_| true)?;
    ws.plan()?.run.says(&["signed by an earlier CA"])?;
    ws.apply()?;
    assert_eq!(
        ws.resource(ADDRESS)?["ca_certificate"],
        kubectl.secret(ns, "nats-route", "ca.crt")?
    );
    let key = kubectl.secret(ns, "nats-ca", "tls.key")?;
    let encoded = kubectl.get(kind::SECRET, ns, "nats-ca")?["data"]["tls.key"].take();
    for (place, record) in ws.records()? {
        assert!(
            !record.contains(key.lines().nth(2).context("a short key")?)
                && !record.contains(text(&encoded)),
            "{place} has the key"
        );
    }
    ws.destroy()?;
    assert_eq!(secrets(kubectl, ns)?, [""; 0]);
    Ok(())
}

fn a_destroy_that_left_keys_goes_on(cx: &Context) -> Result<()> {
    let (kubectl, ns, proxy) = (
        &cx.west()?.kubectl,
        cx.namespace.as_str(),
        Proxy::start(&cx.west()?.admin)?,
    );
    let ws = cx.workspace_on(&proxy.access)?;
    ws.write(config(cx, ""))?.apply()?;
    proxy.inject(|seen| {
        (seen.method == "DELETE" && seen.path.contains("/secrets/"))
            .then_some(Fault::Status(403, "Forbidden"))
    });
    ws.fails(&["destroy"])?;
    assert!(kubectl.list(kind::CERTIFICATE, ns)?.is_empty());
    proxy.heal();
    ws.destroy()?.says(&["1 destroyed"])?;
    assert_eq!(secrets(kubectl, ns)?, ["nats-ca"]);
    Ok(())
}

/// The reference page's example, with the loopback address added.
fn two_sites_exchange_a_message_over_mutual_tls(cx: &Context) -> Result<()> {
    let (sites, ns, ws) = (
        [("east", cx.east()?), ("west", cx.west()?)],
        cx.namespace.as_str(),
        cx.workspace()?,
    );
    ws.connect(&[&sites[0].1.admin, &sites[1].1.admin])?;
    let example = std::fs::read_to_string(
        repository().join("examples/resources/harmony_nats_pki/resource.tf"),
    )?;
    ws.write(example.replace("\"messaging\"", &quoted(ns)).replace(
        "gateway_names",
        "ip_addresses = [\"127.0.0.1\"]\ngateway_names",
    ))?
    .apply()?;
    for (site, cluster) in sites {
        for (role, key, file) in ["server", "route", "gateway"]
            .into_iter()
            .flat_map(|role| [(role, "tls.crt", "crt"), (role, "tls.key", "key")])
        {
            ws.file(
                &format!("{site}/{role}.{file}"),
                cluster.kubectl.secret(ns, &format!("nats-{role}"), key)?,
            )?;
        }
        ws.file(
            &format!("{site}/ca.crt"),
            cluster.kubectl.secret(ns, "nats-route", "ca.crt")?,
        )?;
        ws.file(
            &format!("{site}/sites.crt"),
            text(&cluster.kubectl.get(kind::CONFIG_MAP, ns, "nats-sites")?["data"]["ca.crt"]),
        )?;
    }

    let west = Server::start(&ws, "west-0", "west", "sites.crt", (json!([]), json!([])))?;
    let gateways = json!([{ "name": "west", "url": west.url("gateways")? }]);
    let distrustful = Server::start(
        &ws,
        "alone",
        "east",
        "ca.crt",
        (json!([]), gateways.clone()),
    )?;
    distrustful.logged("certificate signed by unknown authority")?;
    drop(distrustful);
    let first = Server::start(
        &ws,
        "east-0",
        "east",
        "sites.crt",
        (json!([]), gateways.clone()),
    )?;
    let second = Server::start(
        &ws,
        "east-1",
        "east",
        "sites.crt",
        (json!([first.url("route")?]), gateways),
    )?;

    let authority = |site: &str| std::fs::read_to_string(ws.dir().join(site).join("ca.crt"));
    let mut publisher = second.connect(&authority("east")?)?;
    for mut subscriber in [
        first.connect(&authority("east")?)?,
        west.connect(&authority("west")?)?,
    ] {
        subscriber.get_mut().write_all(b"SUB orders 1\r\n")?;
        // A message that is sent before the subscription has spread is dropped.
        eventually("the message", || {
            publisher
                .get_mut()
                .write_all(b"PUB orders 5\r\nhello\r\n")?;
            Ok((&mut subscriber)
                .lines()
                .map_while(Result::ok)
                .find(|line| line == "hello"))
        })?;
    }
    Ok(())
}
