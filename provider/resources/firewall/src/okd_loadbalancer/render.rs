//! The items that a balancer becomes.

use super::spec::{BOOTSTRAP, IngressCheck, is_api};
use super::{
    API, HTTPS, MACHINE_CONFIG, NODE_HEALTH_CHECK, NODE_HEALTH_PORT, OkdLoadBalancer, ROUTER_PORT,
};
use crate::haproxy::render;
use crate::haproxy::spec::{Balance, Check, CheckType, Handshake, Mode, Persistence, Service};
use crate::name::Name;
use crate::pass_on;
use harmony_engine::types::{Ip, Span};
use harmony_opnsense::haproxy::{BACKEND, Bind, Endpoint, Node, SERVER_OPTIONS, shared};
use harmony_opnsense::names::HostPattern;
use harmony_opnsense::{DesiredItem, as_in_key, key, unbound};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tfplugin::{Parsed, Path};

const HTTP: &str = "http";
const FIVE_SECONDS: Span = Span(Duration::from_secs(5));

/// OKD wants an API server out of the pool within 30 s of failing, and a router within 45 s.
fn check(port: Option<u16>, path: Option<&str>, tls: Handshake, fall: u32) -> Check {
    Check {
        r#type: Some(if path.is_some() {
            CheckType::Http
        } else {
            CheckType::Tcp
        }),
        port,
        path: path.map(Into::into),
        method: None,
        status: None,
        tls,
        host: None,
        verify: false,
        interval: FIVE_SECONDS,
        timeout: Some(FIVE_SECONDS),
        rise: 2,
        fall,
    }
}

impl OkdLoadBalancer {
    fn service(
        &self,
        name: &str,
        port: u16,
        is_public: bool,
        health_check: Check,
    ) -> Option<Service> {
        let is_ingress = matches!(port, 80 | 443);
        let bootstrap = BOOTSTRAP.parse::<Name>().ok().zip(self.bootstrap.clone());
        let others: BTreeMap<_, _> = if is_ingress {
            self.workers.clone()
        } else {
            bootstrap.into_iter().collect()
        };
        let endpoint = |(name, node): (&Name, &Parsed<Node>)| {
            (
                name.clone(),
                Parsed(Endpoint {
                    node: node.0.clone(),
                    port,
                }),
            )
        };
        let public_address = if is_public && self.public_hosts.is_empty() {
            self.public_address.as_ref()
        } else {
            None
        };
        let addresses = [&self.private_address].into_iter().chain(public_address);
        Some(Service {
            name: name.parse().ok()?,
            bind: addresses
                .map(|address| {
                    Parsed(Bind {
                        node: Node::Ip(address.0),
                        port,
                    })
                })
                .collect(),
            mode: Mode::Tcp,
            servers: self
                .control_plane
                .iter()
                .chain(&others)
                .map(endpoint)
                .collect(),
            drain: self.drain.clone(),
            // The API must have no persistence. For ingress, hashing gives it without a table.
            balance: if is_ingress {
                Balance::Source
            } else {
                Balance::Roundrobin
            },
            persistence: Persistence::None,
            proxy_protocol: None,
            forwarded_for: None,
            client_timeout: Some(self.idle_timeout),
            server_timeout: Some(self.idle_timeout),
            tunnel_timeout: Some(self.idle_timeout),
            connect_timeout: Some(FIVE_SECONDS),
            certificates: Vec::new(),
            redirect_from: Vec::new(),
            pass_on: Vec::new(),
            health_check,
            route: Vec::new(),
        })
    }

    fn services(&self) -> Vec<Service> {
        let ingress = || match self.ingress_check {
            IngressCheck::Router => check(
                Some(ROUTER_PORT),
                Some("/healthz/ready"),
                Handshake::None,
                2,
            ),
            IngressCheck::NodeHealth => check(
                Some(NODE_HEALTH_PORT),
                Some(NODE_HEALTH_CHECK),
                Handshake::None,
                2,
            ),
            IngressCheck::Tcp => check(None, None, Handshake::None, 2),
        };
        let services = [
            self.service(
                API,
                6443,
                self.public_api,
                check(None, Some("/readyz"), Handshake::Tls, 3),
            ),
            // The machine config server hands a node's configuration, secrets included, to anyone who asks.
            self.service(
                MACHINE_CONFIG,
                22623,
                false,
                check(None, None, Handshake::None, 3),
            ),
            self.service(HTTP, 80, true, ingress()),
            self.service(HTTPS, 443, true, ingress()),
        ];
        services.into_iter().flatten().collect()
    }

    pub(super) fn items(&self) -> Vec<DesiredItem> {
        let services = self.services();
        let mut items = render::items(&self.name, &services);
        if self.proxy_protocol {
            let ingress = [HTTP, HTTPS].map(|service| key(&BACKEND, &[service]));
            for backend in items.iter_mut().filter(|item| ingress.contains(&item.key)) {
                // The plugin's own setting would send the header to the port of the health check too, which refuses it.
                backend
                    .fields
                    .insert(SERVER_OPTIONS.to_owned(), "send-proxy-v2".to_owned());
            }
        }
        let (nodes, shared) = (self.node_paths(), self.shared_routes(&items));
        let items = items.into_iter();
        items
            .map(|item| item.with_arguments(|key, field| self.argument_path(&nodes, key, field)))
            .chain(
                shared
                    .into_iter()
                    .map(|it| it.from_argument("public_hosts")),
            )
            .chain(self.records().map(|it| it.from_argument("domain")))
            .chain(pass_on::rules(
                &self.pass_on,
                &self.public_binds(),
                &"pass_on".into(),
            ))
            .collect()
    }

    fn public_binds(&self) -> Vec<Bind> {
        let ports = [80, 443].into_iter().chain(self.public_api.then_some(6443));
        let bind = |port| {
            Some(Bind {
                node: Node::Ip(self.public_address?.0),
                port,
            })
        };
        ports.filter_map(bind).collect()
    }

    fn in_domain(&self, start: &str) -> Option<HostPattern> {
        format!("{start}.{}", self.domain.as_ref()?).parse().ok()
    }

    /// The cluster's names in Unbound.
    fn records(&self) -> impl Iterator<Item = DesiredItem> {
        ["api", "api-int", "*.apps"]
            .into_iter()
            .filter_map(|start| {
                Some(unbound::record(
                    &self.in_domain(start)?,
                    self.private_address.0,
                    start == "api",
                ))
            })
    }

    /// What leads from the shared frontends of the public address to the backends among `items`.
    fn shared_routes(&self, items: &[DesiredItem]) -> Vec<DesiredItem> {
        let mut routes = Vec::new();
        for bind in self
            .public_binds()
            .iter()
            .filter(|_| !self.public_hosts.is_empty())
        {
            let mut hosts: BTreeSet<_> = self
                .public_hosts
                .iter()
                .map(|host| host.0.clone())
                .collect();
            let service = match bind.port {
                80 => HTTP,
                443 => HTTPS,
                _ => API,
            };
            let Some(mut backend) = items
                .iter()
                .find(|it| it.key == key(&BACKEND, &[service]))
                .cloned()
            else {
                continue;
            };
            if service == API {
                hosts.retain(is_api);
                hosts.extend(self.in_domain("api"));
            } else if service == HTTP {
                // A frontend that reads the Host header needs a backend in its own mode. It has the same servers.
                let mut twin =
                    harmony_opnsense::haproxy::item(&BACKEND, &self.name, &["public-http"]);
                (twin.fields, twin.links) = (backend.fields, backend.links);
                backend = twin.with("mode", Mode::Http.as_str());
                routes.push(backend.clone());
            }
            routes.extend(
                hosts
                    .iter()
                    .flat_map(|host| shared::route(&self.name, bind, host, &backend)),
            );
        }
        routes
    }

    /// The argument of each node but the bootstrap machine, by its name in keys.
    fn node_paths(&self) -> BTreeMap<String, Path> {
        let mut paths = BTreeMap::new();
        for (argument, nodes) in [
            ("control_plane", &self.control_plane),
            ("workers", &self.workers),
        ] {
            for name in nodes.keys() {
                paths.insert(as_in_key(name), Path::from(argument).key(name));
            }
        }
        paths
    }

    fn argument_path(&self, nodes: &BTreeMap<String, Path>, key: &[String], field: &str) -> Path {
        let conflicting_bind = field
            .strip_prefix("bind=")
            .and_then(|bind| bind.parse::<Bind>().ok());
        let is_conflicting = |address: &Ip| {
            conflicting_bind
                .as_ref()
                .is_some_and(|bind| bind.covers(address.0))
        };
        match (key[0].as_str(), key.get(2)) {
            ("server", Some(node)) => nodes
                .get(node)
                .cloned()
                .unwrap_or_else(|| "bootstrap".into()),
            _ if field.starts_with("tuning_timeout") => "idle_timeout".into(),
            ("frontend", _) if self.public_address.as_ref().is_some_and(is_conflicting) => {
                "public_address".into()
            }
            ("frontend", _) if field != "name" => "private_address".into(),
            _ => "name".into(),
        }
    }
}
