//! A real HAProxy on a node's port 443 that follows passthrough Routes, choosing by SNI as OKD's router does.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{Node, run};
use crate::kubectl::{name_of, namespace_of};
use crate::{items, text};

/// Serves and admits the node's passthrough Routes for as long as the node runs. The Route kind must exist.
pub fn start_router(node: &Arc<Node>) -> Result<()> {
    let watch = [
        "get",
        "routes",
        "--all-namespaces",
        "--watch",
        "--output=name",
    ];
    let mut kubectl = node
        .command("kubectl")
        .args(watch)
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let changes = BufReader::new(kubectl.stdout.take().context("no pipe from kubectl")?).lines();
    let node = Arc::downgrade(node);
    thread::spawn(move || {
        for node in changes.map_while(|change| change.ok().and_then(|_| node.upgrade())) {
            if let Err(error) = follow(&node) {
                eprintln!("the router of {}: {error:#}", node.name());
            }
        }
        kubectl.wait().ok();
    });
    Ok(())
}

fn follow(node: &Node) -> Result<()> {
    let list: Value = serde_json::from_str(&node.kubectl(&[
        "get",
        "routes",
        "--all-namespaces",
        "--output=json",
    ])?)?;
    let routes: Vec<_> = items(&list["items"])
        .filter(|it| it["spec"]["tls"]["termination"] == "passthrough")
        .collect();
    load(node, &configuration(&node.network.address(), &routes))?;
    for route in routes
        .into_iter()
        .filter(|route| route["status"]["ingress"][0]["host"] != route["spec"]["host"])
    {
        let admitted = json!({"type": "Admitted", "status": "True"});
        let ingress = json!({"host": route["spec"]["host"], "routerName": "default", "conditions": [admitted]});
        let patch = format!("--patch={}", json!({"status": {"ingress": [ingress]}}));
        let namespace = format!("--namespace={}", namespace_of(route));
        node.kubectl(&[
            "patch",
            "route",
            name_of(route),
            &namespace,
            "--subresource=status",
            "--type=merge",
            &patch,
        ])?;
    }
    Ok(())
}

/// Starts an HAProxy if the configuration is new. The one before it keeps its open connections.
fn load(node: &Node, configuration: &str) -> Result<()> {
    let (file, pid_file) = (node.dir.join("haproxy.cfg"), node.dir.join("haproxy.pid"));
    if fs::read_to_string(&file).is_ok_and(|loaded| loaded == configuration) {
        return Ok(());
    }
    fs::write(&file, configuration)?;
    let mut haproxy = node.command("haproxy");
    haproxy
        .args(["-D", "-f"])
        .arg(&file)
        .arg("-p")
        .arg(&pid_file);
    if let Ok(old) = fs::read_to_string(&pid_file) {
        haproxy.args(["-sf", old.trim()]);
    }
    run(&mut haproxy, "").map(drop)
}

fn configuration(address: &str, routes: &[&Value]) -> String {
    let (mut rules, mut backends) = (String::new(), String::new());
    for route in routes {
        let (spec, namespace) = (&route["spec"], namespace_of(route));
        let backend = format!("{namespace}:{}", name_of(route));
        rules += &format!(
            "  use_backend {backend} if {{ req.ssl_sni -i {} }}\n",
            text(&spec["host"])
        );
        backends += &format!("backend {backend}\n");
        if let Some(allowed) =
            route["metadata"]["annotations"]["haproxy.router.openshift.io/ip_allowlist"].as_str()
        {
            backends += &format!("  tcp-request content reject unless {{ src {allowed} }}\n");
        }
        // A Route may precede its Service, so the one port name that CloudNativePG uses is not looked up.
        let target = &spec["port"]["targetPort"];
        if let Some(port) = target.as_u64().or((target == "postgres").then_some(5432)) {
            let service = format!(
                "{}.{namespace}.svc.cluster.local",
                text(&spec["to"]["name"])
            );
            backends +=
                &format!("  server service {service}:{port} resolvers cluster init-addr none\n");
        }
    }
    format!(
        "global
  maxconn 500
defaults
  mode tcp
  retries 0
  timeout connect 5s
  timeout client 1h
  timeout server 1h
resolvers cluster
  nameserver coredns {address}:53
  hold valid 1s
  hold nx 1s
frontend router
  bind {address}:443
  tcp-request inspect-delay 5s
  tcp-request content accept if {{ req.ssl_hello_type 1 }}
{rules}{backends}"
    )
}
