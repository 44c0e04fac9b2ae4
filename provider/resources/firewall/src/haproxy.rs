//! `harmony_opnsense_haproxy`: load-balanced services.

pub(crate) mod import;
pub(crate) mod render;
mod rules;
pub(crate) mod spec;
mod status;

pub(crate) use rules::usable;
pub use spec::Haproxy;

use crate::name::Name;
use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::haproxy::{FRONTEND, HAPROXY};
use harmony_opnsense::{DesiredItem, DesiredState, Mark, Services, Snapshot, as_in_key};
use tfplugin::{Diagnostic, Path, async_trait};

/// Its type in the marks on its items. Changing it would disown them.
pub(crate) const MARK_TYPE: &str = "haproxy";
pub(crate) const SERVICES: Services = &[HAPROXY];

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
        let mut found = Self::find(&self.name, &edited.snapshot).ok()??.arguments;
        let position = |name: &Name| self.service.iter().position(|ours| ours.name == *name);
        found.service.sort_by_key(|service| position(&service.name));
        Some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, SERVICES, Self::find).await
    }
}

impl Haproxy {
    fn items(&self) -> Vec<DesiredItem> {
        let items = render::items(&self.name, &self.service).into_iter();
        items
            .map(|item| item.with_arguments(|key, field| self.argument_path(key, field)))
            .collect()
    }

    /// The arguments that render what the firewall has under this name.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let hand_made = snapshot
            .of(&FRONTEND)
            .find(|frontend| frontend.get("name") == name && Mark::on(frontend).is_none());
        import::arguments(name, snapshot, snapshot.marked(MARK_TYPE, name), hand_made)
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
        match (key[0].as_str(), field) {
            (_, "sslVerify" | "ssl") => check("tls"),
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
