//! Workloads that the benchmark measures, and whose counts the scenarios check too.

use anyhow::Result;
use serde_json::{Value, json};

use crate::firewall::Firewall;
use crate::proxy::{Proxy, Seen};
use crate::relay::Relay;
use crate::sandbox::Access;
use crate::{Cli, Workspace, block, port_of};

/// What one run of the CLI has sent to the API server, from all its provider processes.
#[derive(Debug)]
pub struct Traffic {
    /// In the order of arrival.
    pub requests: Vec<Seen>,
    /// TCP connections.
    pub connections: usize,
}

impl Traffic {
    /// The longest chain of requests in which each was sent after the one before it was answered.
    pub fn round_trips(&self) -> usize {
        let chains = self.requests.iter().map(|request| request.round_trip);
        chains.max().unwrap_or_default()
    }
}

/// A workspace that reaches its cluster through a proxy, which counts requests and connections.
pub struct Metered {
    /// The workspace.
    pub workspace: Workspace,
    /// The proxy.
    pub proxy: Proxy,
    relay: Relay,
}

impl Metered {
    /// An empty workspace on this cluster.
    pub fn new(cli: Cli, cluster: &Access) -> Result<Self> {
        let proxy = Proxy::start(cluster)?;
        let relay = Relay::tcp(port_of(&proxy.access.server)?)?;
        let workspace = Workspace::new(cli)?;
        let kubeconfig = workspace.point_at(&Access {
            server: relay.url.clone(),
            ..proxy.access.clone()
        })?;
        Ok(Self {
            workspace: workspace.env("KUBECONFIG", kubeconfig),
            proxy,
            relay,
        })
    }

    /// A successful `apply`, with its refresh and plan.
    pub fn apply(&self) -> Result<Traffic> {
        self.workspace.apply()?;
        Ok(Traffic {
            requests: self.proxy.take(),
            connections: self.relay.take(),
        })
    }

    /// Applies a manifest of `count` ConfigMaps. Only one of them holds `value`.
    pub fn apply_config_maps(&self, namespace: &str, count: usize, value: &str) -> Result<Traffic> {
        let config_map = |index| {
            json!({
                "apiVersion": "v1", "kind": "ConfigMap",
                "metadata": { "name": format!("settings-{index}") },
                "data": { "value": if index == count / 2 { value } else { "constant" } },
            })
        };
        write_manifest(&self.workspace, namespace, (0..count).map(config_map), "")?;
        self.apply()
    }
}

/// Makes one `harmony_manifest` of `objects` the configuration. `more` has further arguments.
pub fn write_manifest(
    workspace: &Workspace,
    namespace: &str,
    objects: impl Iterator<Item = Value>,
    more: &str,
) -> Result<()> {
    let content: String = objects.map(|object| format!("---\n{object}\n")).collect();
    workspace.file("objects.yaml", content)?;
    let body = format!(r#"namespace = "{namespace}";content = file("objects.yaml");{more}"#);
    workspace.write(block("harmony_manifest.this", &body))?;
    Ok(())
}

/// The HCL of `count` balancers, each with one service and three servers.
pub fn balancers(firewall: &Firewall, count: usize) -> String {
    let [bind, a, b, c] = [1, 21, 22, 23].map(|host| firewall.address(host));
    let body = format!(
        r#"count = {count}
           name  = "balancer${{count.index}}"
           service {{
             name    = "web"
             bind    = ["{bind}:${{9000 + count.index}}"]
             servers = {{ a = "{a}:8000", b = "{b}:8000", c = "{c}:8000" }}
           }}"#
    );
    block("harmony_opnsense_haproxy.many", &body)
}
