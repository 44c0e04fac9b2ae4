//! The arguments and their checks.

use crate::haproxy::usable;
use crate::name::{DnsName, Interface, Name};
use harmony_engine::types::{Ip, Span};
use harmony_opnsense::haproxy::Node;
use harmony_opnsense::names::HostPattern;
use itertools::Itertools;
use std::collections::BTreeMap;
use tfplugin::{Choice, Diagnostic, Model, Parsed, Path};

/// The name of the bootstrap machine among the nodes.
pub const BOOTSTRAP: &str = "bootstrap";

type Nodes = BTreeMap<Name, Parsed<Node>>;

/// The load balancer of an OKD or OpenShift cluster, on an OPNsense firewall's HAProxy.
///
/// It balances the API (6443), the machine config server (22623) and ingress (80 and 443), each with the health check
/// that OKD asks for.
#[derive(Model)]
#[tf(rule = addresses_differ(private_address, public_address), rule = api_can_be_public(public_api, public_address))]
#[tf(rule = nodes_differ(control_plane, workers, bootstrap), rule = no_loop(private_address, control_plane, workers))]
#[tf(typo_rule = drains_nodes(drain, control_plane, workers, bootstrap), rule = usable_idle(idle_timeout))]
#[tf(rule = public_arguments(public_address, public_hosts, pass_on), rule = api_has_public_name(public_api, public_hosts, domain))]
#[tf(rule = usable_domain(domain))]
pub struct OkdLoadBalancer {
    /// Any text. It starts the names of the items.
    #[tf(replace)]
    pub name: Name,
    /// The firewall's address on the cluster's network, for all four ports. `api-int` must resolve to it.
    pub private_address: Ip,
    /// Another address of the firewall, for 80 and 443. Port 22623 is never served there.
    pub public_address: Option<Ip>,
    /// Serves 6443 on `public_address` too.
    #[tf(default = false)]
    pub public_api: bool,
    /// The names that this cluster gets on `public_address`, such as `*.apps.prod.example.com`. With them, several
    /// clusters can share that address. Without them, this cluster gets all of its traffic.
    pub public_hosts: Vec<Parsed<HostPattern>>,
    /// The interfaces, such as `wan`, on which a filter rule lets anyone reach the ports of `public_address`.
    pub pass_on: Vec<Interface>,
    /// The cluster's domain, such as `prod.example.com`. Unbound then answers `api`, `api-int` and `*.apps` in it with
    /// `private_address`.
    pub domain: Option<DnsName>,
    /// Tells the routers each client's address with the PROXY protocol, so that a Route's `allow` list can tell clients
    /// apart. The routers must expect it: see [`harmony_okd_router`](okd_router.md#the-clients-address).
    #[tf(default = false)]
    pub proxy_protocol: bool,
    /// By any name, the address or host name of each control-plane node.
    #[tf(required)]
    pub control_plane: Nodes,
    /// The same for the workers. A compact cluster has none.
    pub workers: Nodes,
    /// The bootstrap machine, which then serves 6443 and 22623 too. Remove it once the bootstrap is complete.
    pub bootstrap: Option<Parsed<Node>>,
    /// How the nodes that run a router are found: by the router's own port 1936, by a node health server on
    /// port 25001, or by connecting to 80 and 443.
    #[tf(default = "router")]
    pub ingress_check: IngressCheck,
    /// Names of nodes that keep their connections and get no new ones, as before a reboot.
    pub drain: Vec<Name>,
    /// How long a connection may stay silent. The default outlasts the idle limits of OKD's own router, so a watch,
    /// `oc logs -f`, a websocket or a database link does not end here first.
    #[tf(default = "4h")]
    pub idle_timeout: Span,
}

#[derive(Choice)]
pub enum IngressCheck {
    Router,
    NodeHealth,
    Tcp,
}

type Verdict = Result<(), Diagnostic>;

fn addresses_differ(private: &Ip, public: &Option<Ip>) -> Verdict {
    let exposed = "Port 22623 gives a node's configuration to anyone who asks, and would be open to the public.";
    match public {
        _ if private.is_unspecified() => Diagnostic::invalid(
            "private_address",
            format!(
                "{private} is every address of the firewall. {exposed} Give the one on the cluster's network."
            ),
        ),
        Some(public) if public == private => Diagnostic::invalid(
            "public_address",
            format!("It is the same as `private_address`. {exposed}"),
        ),
        Some(public) if public.is_unspecified() => Diagnostic::invalid(
            "public_address",
            "Give one address of the firewall, not all of them.",
        ),
        _ => Ok(()),
    }
}

fn api_can_be_public(public_api: &bool, public: &Option<Ip>) -> Verdict {
    if *public_api && public.is_none() {
        Diagnostic::invalid("public_api", "It needs a `public_address`.")
    } else {
        Ok(())
    }
}

fn public_arguments(
    public: &Option<Ip>,
    hosts: &[Parsed<HostPattern>],
    pass_on: &[Interface],
) -> Verdict {
    for (argument, is_set) in [
        ("public_hosts", !hosts.is_empty()),
        ("pass_on", !pass_on.is_empty()),
    ] {
        if is_set && public.is_none() {
            return Diagnostic::invalid(argument, "It needs a `public_address`.");
        }
    }
    match hosts.iter().duplicates_by(ToString::to_string).next() {
        Some(host) => Diagnostic::invalid("public_hosts", format!("{host} is listed twice.")),
        None => Ok(()),
    }
}

/// Whether a public host is a name of the API.
pub fn is_api(host: &HostPattern) -> bool {
    !host.is_wildcard && host.name.starts_with("api.")
}

fn api_has_public_name(
    public_api: &bool,
    hosts: &[Parsed<HostPattern>],
    domain: &Option<DnsName>,
) -> Verdict {
    if *public_api
        && !hosts.is_empty()
        && domain.is_none()
        && !hosts.iter().any(|host| is_api(host))
    {
        let detail = "On a shared address the API is found by its name. Set `domain`, or add `api.<domain>` to `public_hosts`.";
        return Diagnostic::invalid("public_api", detail);
    }
    Ok(())
}

fn usable_domain(domain: &Option<DnsName>) -> Verdict {
    match domain {
        Some(domain) if domain.contains('_') || domain.len() > 240 => Diagnostic::invalid(
            "domain",
            "A cluster's domain has no underscore, and at most 240 characters.",
        ),
        Some(domain) if domain.starts_with("apps.") || domain.starts_with("api.") => {
            Err(Diagnostic::warning(
                format!("The API will be called api.{domain}"),
                "`domain` is the cluster's name and its base domain, without `apps` or `api`.",
            )
            .at("domain"))
        }
        _ => Ok(()),
    }
}

fn all<'a>(
    control_plane: &'a Nodes,
    workers: &'a Nodes,
) -> impl Iterator<Item = (Path, &'a str, &'a Node)> {
    let each = |argument: &'static str, nodes: &'a Nodes| {
        nodes
            .iter()
            .map(move |(name, node)| (Path::from(argument).key(name), &***name, &node.0))
    };
    each("control_plane", control_plane).chain(each("workers", workers))
}

fn nodes_differ(
    control_plane: &Nodes,
    workers: &Nodes,
    bootstrap: &Option<Parsed<Node>>,
) -> Verdict {
    if control_plane.is_empty() {
        return Diagnostic::invalid("control_plane", "Give at least one node.");
    }
    let mut seen: Vec<_> = bootstrap.iter().map(|node| (BOOTSTRAP, &node.0)).collect();
    for (path, name, node) in all(control_plane, workers) {
        if name == BOOTSTRAP {
            return Diagnostic::invalid(path, "That name is kept for the machine in `bootstrap`.");
        }
        if let Some((other, _)) = seen
            .iter()
            .find(|(other, address)| *other == name || *address == node)
        {
            let hint = match *other {
                BOOTSTRAP => "The bootstrap machine is one of its own.",
                _ => {
                    "Ingress is balanced over the control plane too, so no node needs to be listed twice."
                }
            };
            return Diagnostic::invalid(
                path,
                format!("Its name or address ({node}) is also that of \"{other}\". {hint}"),
            );
        }
        seen.push((name, node));
    }
    Ok(())
}

fn no_loop(private: &Ip, control_plane: &Nodes, workers: &Nodes) -> Verdict {
    let looped = all(control_plane, workers).find(|(_, _, node)| **node == Node::Ip(private.0));
    looped.map_or(Ok(()), |(path, ..)| {
        Diagnostic::invalid(path, "It is the balancer's own `private_address`.")
    })
}

fn drains_nodes(
    drain: &[Name],
    control_plane: &Nodes,
    workers: &Nodes,
    bootstrap: &Option<Parsed<Node>>,
) -> Verdict {
    let exists = |name: &Name| {
        control_plane.contains_key(name)
            || workers.contains_key(name)
            || bootstrap.is_some() && ***name == *BOOTSTRAP
    };
    if let Some(name) = drain.iter().find(|name| !exists(name)) {
        return Diagnostic::invalid("drain", format!("There is no node called \"{name}\"."));
    }
    if bootstrap.is_none()
        && !drain.is_empty()
        && control_plane.keys().all(|name| drain.contains(name))
    {
        return Diagnostic::invalid(
            "drain",
            "Draining the whole control plane would cut every node off from the API.",
        );
    }
    Ok(())
}

fn usable_idle(timeout: &Span) -> Verdict {
    usable("idle_timeout", timeout)
}
