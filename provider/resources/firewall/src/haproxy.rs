//! `harmony_opnsense_haproxy`: load-balanced services.

pub(crate) mod import;
pub(crate) mod render;
mod rules;
pub(crate) mod spec;
mod status;
mod tls;

pub(crate) use rules::usable;
pub use spec::Haproxy;

use crate::name::Name;
use crate::pass_on;
use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::filter::FILTER;
use harmony_opnsense::haproxy::{FRONTEND, HAPROXY};
use harmony_opnsense::{DesiredItem, DesiredState, Mark, Scope, Snapshot, as_in_key};
use spec::Route;
use tfplugin::{Diagnostic, Path, async_trait};

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "haproxy",
    services: &[HAPROXY],
    optional_services: &[FILTER],
};

#[async_trait]
impl Definition for Haproxy {
    const TYPE: ResourceType = backend::resource_type(
        "harmony_opnsense_haproxy",
        include_str!("haproxy/manual.md"),
    );
    type Placement = OnFirewall;
    type Facts = ();
    type Status = ();
    type Outputs = ();

    fn identity(&self, (): &()) -> Identity {
        backend::identity(&self.name)
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Opnsense> {
        Rendered::new(DesiredState::new(&SCOPE, &self.name, self.items()))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let mut found = Self::find(&self.name, &edited.snapshot).ok()??.arguments;
        let position = |name: &Name| self.service.iter().position(|ours| ours.name == *name);
        found.service.sort_by_key(|service| position(&service.name));
        for (found, ours) in found.service.iter_mut().zip(&self.service) {
            let shares_host =
                |a: &Route, b: &Route| a.hosts.iter().any(|host| b.hosts.contains(host));
            let position = |route: &Route| ours.route.iter().position(|it| shares_host(it, route));
            found.route.sort_by_key(position);
        }
        Some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}

impl Haproxy {
    fn items(&self) -> Vec<DesiredItem> {
        let items = render::items(&self.name, &self.service).into_iter();
        let items =
            items.map(|item| item.with_arguments(|key, field| self.argument_path(key, field)));
        let rules = self
            .service
            .iter()
            .enumerate()
            .flat_map(|(index, service)| {
                let argument = Path::from("service").index(index).attribute("pass_on");
                pass_on::rules(&service.pass_on, service.binds(), &argument)
            });
        items.chain(rules).collect()
    }

    /// The arguments that render what the firewall has under this name.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let hand_made = snapshot
            .of(&FRONTEND)
            .find(|frontend| frontend.get("name") == name && Mark::on(frontend).is_none());
        import::arguments(
            name,
            snapshot,
            snapshot.marked(SCOPE.mark_type, name),
            hand_made,
        )
    }

    fn argument_path(&self, key: &[String], field: &str) -> Path {
        let Some(index) = self
            .service
            .iter()
            .position(|service| key.get(1) == Some(&as_in_key(&service.name)))
        else {
            return Path::default();
        };
        let service = Path::from("service").index(index);
        let check = |argument| {
            service
                .clone()
                .attribute("health_check")
                .attribute(argument)
        };
        let route = |host: &str| {
            let has_host = |route: &Route| {
                route
                    .hosts
                    .iter()
                    .any(|it| as_in_key(&it.to_string()) == host)
            };
            let position = self.service[index].route.iter().position(has_host);
            service
                .clone()
                .attribute("route")
                .index(position.unwrap_or_default())
        };
        match (key[0].as_str(), field) {
            (_, "sslVerify" | "ssl") => check("tls"),
            ("server", _) if key.len() > 3 => route(&key[2]).attribute("servers").key(&key[3]),
            ("condition" | "action", _) if key.len() > 3 => route(&key[3]).attribute("hosts"),
            ("frontend" | "action", _)
                if key
                    .last()
                    .is_some_and(|it| key.len() > 2 && it == tls::REDIRECT) =>
            {
                service.attribute("redirect_from")
            }
            (_, "ssl_enabled" | "ssl_certificates" | "ssl_default_certificate") => {
                service.attribute("certificates")
            }
            ("server", _) => service
                .attribute("servers")
                .key(key.get(2).map_or("", String::as_str)),
            (_, "checkport") => check("port"),
            (_, "interval") => check("interval"),
            (_, "http_uri") => check("path"),
            (_, "http_method") => check("method"),
            (_, "http_value") => check("status"),
            (_, "http_host" | "sslSNI") => check("host"),
            (_, "healthCheckRise") => check("rise"),
            (_, "healthCheckFall") => check("fall"),
            (_, "tuning_timeoutCheck") => check("timeout"),
            (_, "mode") => service.attribute("mode"),
            (_, "algorithm") => service.attribute("balance"),
            (_, "persistence" | "stickiness_pattern") => service.attribute("persistence"),
            (_, "proxyProtocol") => service.attribute("proxy_protocol"),
            (_, "forwardFor") => service.attribute("forwarded_for"),
            (_, "tuning_timeoutClient") => service.attribute("client_timeout"),
            (_, "tuning_timeoutServer") => service.attribute("server_timeout"),
            (_, "tuning_timeoutConnect") => service.attribute("connect_timeout"),
            ("frontend", _) if field.is_empty() || field.starts_with("bind") => {
                service.attribute("bind")
            }
            _ => service.attribute("name"),
        }
    }
}
