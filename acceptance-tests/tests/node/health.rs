//! `harmony_node_health` on a real kubelet, behind a real HAProxy that `harmony_okd_loadbalancer` has set up.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::time::Duration;

use acceptance_tests::firewall::Firewall;
use acceptance_tests::node::{BUSYBOX, Image, Node, run};
use acceptance_tests::process::built;
use acceptance_tests::{Cli, Workspace, block, items, retry};
use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::scenario::ensure_eq;

const IMAGE: &str = "localhost/node-health:1";
const BOTH: &str = "/health?check=okd_router_1936,node_ready";

fn get(address: SocketAddr, path: &str) -> Result<(u16, String)> {
    let (mut stream, mut answer) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    Ok((
        head.split(' ').nth(1).context("no status")?.parse()?,
        body.to_owned(),
    ))
}

/// A host-network pod that answers OKD's router check, and serves a page at `address`.
fn start_router(node: &Node, address: SocketAddr) -> Result<()> {
    let script = format!(
        "cd /tmp; mkdir healthz; echo ok >healthz/ready; echo router >index.html; httpd -p 1936; exec httpd -f -p {address}"
    );
    node.apply(json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "router"},
        "spec": {
            "hostNetwork": true, "terminationGracePeriodSeconds": 1,
            "containers": [{"name": "router", "image": BUSYBOX, "command": ["sh", "-c", script]}],
        },
    }))
}

/// It stops an API server, so it has a node to itself. The firewall runs on that node's loopback, which is possible
/// because no other scenario of this binary starts the harness's runtime.
pub fn stopping_the_router_takes_the_node_out_of_the_pool() -> Result<()> {
    let node = Node::start()?;
    node.enter()?;
    node.import(IMAGE, &Image::of_program(&built("node-health")?)?)?;
    let firewall = Firewall::start()?;
    start_router(&node, firewall.socket(21, 80))?;
    let workspace = Workspace::new(Cli::Tofu)?.on_firewall(&firewall);
    let workspace = workspace.env("KUBECONFIG", node.kubeconfig());
    let balancer = format!(
        r#"name = "lab";private_address = "{}";control_plane = {{ node = "{}" }};ingress_check = "node_health"
           depends_on = [harmony_node_health.this]"#,
        firewall.address(1),
        firewall.address(21)
    );
    workspace
        .write(
            block("harmony_node_health.this", &format!("image = {IMAGE:?}"))
                + &block("harmony_okd_loadbalancer.lab", &balancer),
        )?
        .apply()?;

    let health = |path| {
        get(firewall.socket(21, 25001), path)
            .and_then(|(status, body)| Ok((status, serde_json::from_str::<Value>(&body)?)))
    };
    let passed = |path| {
        health(path).map(|(status, body)| {
            json!([
                status,
                items(&body["checks"])
                    .map(|check| &check["passed"])
                    .collect::<Vec<_>>()
            ])
        })
    };
    let pool_is = |state: &str| {
        retry(|| {
            let states = firewall.server_states()?;
            let ingress: Vec<_> = states
                .iter()
                .filter(|(name, _)| name.contains("http"))
                .map(|(_, state)| state)
                .collect();
            ensure!(ingress == [state; 2], "{states:?}");
            Ok(())
        })
    };
    retry(|| ensure_eq(passed(BOTH)?, json!([200, [true, true]])))?;
    pool_is("UP")?;
    ensure_eq(get(firewall.socket(1, 80), "/")?.1, "router\n")?;
    ensure_eq(health("/health?check=okd_router")?.0, 400)?;
    node.kubectl(&["cordon", &node.name()])?;
    retry(|| {
        ensure_eq(
            passed("/health?check=node_schedulable,node_ready")?,
            json!([503, [false, true]]),
        )
    })?;
    node.kubectl(&["uncordon", &node.name()])?;

    node.kubectl(&["delete", "pod", "router"])?;
    ensure_eq(passed(BOTH)?, json!([503, [false, true]]))?;
    pool_is("DOWN")?;
    start_router(&node, firewall.socket(21, 80))?;
    pool_is("UP")?;

    // Neither the outage nor a restart of the server during it takes the node out.
    let kill = |program: &str| {
        run(
            node.command("busybox").args(["killall", "-KILL", program]),
            "",
        )
    };
    kill("kube-apiserver")?;
    ensure_eq(passed(BOTH)?, json!([200, [true, true]]))?;
    kill("entrypoint")?;
    retry(|| {
        let (status, body) = health(BOTH)?;
        ensure!(
            status == 200 && body.to_string().contains("has not answered yet"),
            "{body}"
        );
        Ok(())
    })
}
