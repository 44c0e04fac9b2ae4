//! `harmony_okd_loadbalancer`: the four services that OKD needs, as a preset of `harmony_opnsense_haproxy`.

mod spec;

pub use spec::OkdLoadBalancer;

use super::haproxy::spec::{Balance, Check, CheckType, Handshake, Mode, Persistence, Service};
use super::haproxy::{import, render};
use crate::name::Name;
use harmony_engine::types::{Ip, Span};
use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, imported,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::haproxy::{Bind, Endpoint, HAPROXY, Node};
use harmony_opnsense::{DesiredItem, DesiredState, Services, Snapshot, as_in_key};
use serde_json::json;
use spec::{BOOTSTRAP, IngressCheck};
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Diagnostic, Parsed, Path, async_trait};

/// What `ingress_check = "node_health"` asks the node health server for.
pub const NODE_HEALTH_CHECK: &str = "/health?check=okd_router_1936,node_ready";

const API: &str = "api";
const MACHINE_CONFIG: &str = "machine-config";
const HTTPS: &str = "https";
const ROUTER_PORT: u16 = 1936;
const NODE_HEALTH_PORT: u16 = 25001;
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

/// Its type in the marks on its items. Changing it would disown them.
pub(crate) const MARK_TYPE: &str = "okd";
pub(crate) const SERVICES: Services = &[HAPROXY];

#[async_trait]
impl Definition for OkdLoadBalancer {
    const TYPE: ResourceType = backend::resource_type(
        "harmony_okd_loadbalancer",
        include_str!("okd_loadbalancer/manual.md"),
    );
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        Rendered::new(DesiredState {
            services: SERVICES,
            r#type: MARK_TYPE,
            name: self.name.to_string(),
            items: self.items(),
        })
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        Some(Self::find(&self.name, &edited.snapshot).ok()??.arguments)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, SERVICES, Self::find).await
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
        let public_address = if is_public {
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
            health_check,
        })
    }

    fn items(&self) -> Vec<DesiredItem> {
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
            self.service("http", 80, true, ingress()),
            self.service(HTTPS, 443, true, ingress()),
        ];
        let nodes = self.node_paths();
        render::items(&self.name, &Vec::from_iter(services.into_iter().flatten()))
            .into_iter()
            .map(|item| item.with_arguments(|key, field| self.argument_path(&nodes, key, field)))
            .collect()
    }

    /// The arguments that render what the firewall has under this name.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let Some(Imported {
            arguments: haproxy, ..
        }) = import::arguments(name, snapshot, snapshot.marked(MARK_TYPE, name), None)?
        else {
            return Ok(None);
        };
        let service = |service_name: &str| {
            let incomplete = || {
                Diagnostic::error(
                    format!("Cannot import {name}"),
                    format!("Its frontend for \"{service_name}\" is missing."),
                )
            };
            haproxy
                .service
                .iter()
                .find(|service| **service.name == *service_name)
                .ok_or_else(incomplete)
        };
        let (api, private, https) = (
            service(API)?,
            service(MACHINE_CONFIG)?.bind.first(),
            service(HTTPS)?,
        );
        let public = https
            .bind
            .iter()
            .find(|bind| private.is_some_and(|private| private.node != bind.node));
        let nodes = |service: &Service| -> BTreeMap<_, _> {
            service
                .servers
                .iter()
                .map(|(name, server)| (name.to_string(), server.node.to_string()))
                .collect()
        };
        let (mut control_plane, mut workers) = (nodes(api), nodes(https));
        let bootstrap = control_plane.remove(BOOTSTRAP);
        workers.retain(|name, _| !control_plane.contains_key(name));
        let ingress_check = match https.health_check.port {
            Some(ROUTER_PORT) => IngressCheck::Router,
            Some(NODE_HEALTH_PORT) => IngressCheck::NodeHealth,
            _ => IngressCheck::Tcp,
        };
        let arguments = json!({
            "name": name,
            "private_address": private.map(|bind| bind.node.to_string()),
            "public_address": public.map(|bind| bind.node.to_string()),
            "public_api": public.is_some() && api.bind.len() > 1,
            "control_plane": control_plane,
            "workers": workers,
            "bootstrap": bootstrap,
            "ingress_check": ingress_check.as_str(),
            "drain": api.drain.iter().chain(&https.drain).collect::<std::collections::BTreeSet<_>>(),
            "idle_timeout": api.tunnel_timeout.map(|span| span.to_string()),
        });
        Ok(Some(Imported {
            arguments: imported(&arguments)?,
            items: snapshot.marked(MARK_TYPE, name),
        }))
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
