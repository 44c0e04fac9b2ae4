//! From a balancer's items back to its arguments.

use super::spec::{BOOTSTRAP, IngressCheck};
use super::{API, HTTPS, MACHINE_CONFIG, NODE_HEALTH_PORT, OkdLoadBalancer, ROUTER_PORT, SCOPE};
use crate::haproxy::import;
use crate::haproxy::spec::Service;
use crate::pass_on;
use harmony_engine::imported;
use harmony_opnsense::backend::Imported;
use harmony_opnsense::haproxy::routing::routed_host;
use harmony_opnsense::haproxy::{BACKEND, SERVER_OPTIONS, shared};
use harmony_opnsense::unbound::{OVERRIDE, name_of};
use harmony_opnsense::{KeyedItem, Snapshot, key};
use serde_json::json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

impl OkdLoadBalancer {
    /// The arguments that render what the firewall has under this name.
    pub(super) fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let Some(Imported {
            arguments: haproxy,
            items,
        }) = import::arguments(name, snapshot, snapshot.marked(SCOPE.mark_type, name), None)?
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
        let routes = items
            .iter()
            .filter_map(|KeyedItem { key, item }| Some((shared::bind_of(key)?, *item)));
        let routes: Vec<_> = routes.collect();
        let public = public
            .map(|bind| &bind.0)
            .or(routes.first().map(|(bind, _)| bind));
        let on_https = routes.iter().filter(|(bind, _)| bind.port == 443);
        let public_hosts =
            on_https.filter_map(|(_, rule)| Some(routed_host(snapshot, rule)?.to_string()));
        let mut records = items.iter().filter(|keyed| keyed.item.kind == &OVERRIDE);
        let domain =
            records.find_map(|keyed| Some(name_of(keyed.item).strip_prefix("api.")?.to_owned()));
        let backend = items
            .iter()
            .find(|keyed| keyed.key == key(&BACKEND, &[HTTPS]));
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
            "public_api": public.is_some() && api.bind.len() > 1 || routes.iter().any(|(bind, _)| bind.port == 6443),
            "public_hosts": Vec::from_iter(public_hosts),
            "pass_on": pass_on::interfaces(&items, |_| true),
            "domain": domain,
            "proxy_protocol": backend.is_some_and(|it| it.item.get(SERVER_OPTIONS) == "send-proxy-v2"),
            "control_plane": control_plane,
            "workers": workers,
            "bootstrap": bootstrap,
            "ingress_check": ingress_check.as_str(),
            "drain": api.drain.iter().chain(&https.drain).collect::<std::collections::BTreeSet<_>>(),
            "idle_timeout": api.tunnel_timeout.map(|span| span.to_string()),
        });
        Ok(Some(Imported {
            arguments: imported(&arguments)?,
            items,
        }))
    }
}
