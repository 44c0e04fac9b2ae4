//! `harmony_opnsense_haproxy`: load-balanced services.

pub(super) mod import;
pub(super) mod render;
mod rules;
pub(super) mod spec;
mod status;

pub(super) use rules::usable;
pub use spec::Haproxy;

use crate::firewall::{FirewallResource, Imported};
use harmony_opnsense::haproxy::{FRONTEND, HAPROXY};
use harmony_opnsense::{DesiredItem, Mark, Services, Snapshot, as_in_key};
use tfplugin::{Diagnostic, Path};

impl FirewallResource for Haproxy {
    const NAME: &'static str = "harmony_opnsense_haproxy";
    const TYPE: &'static str = "haproxy";
    const MANUAL: &'static str = include_str!("haproxy/manual.md");
    const SERVICES: Services = &[HAPROXY];

    fn name(&self) -> &str {
        &self.name
    }

    fn render(&self) -> Vec<DesiredItem> {
        render::items(&self.name, &self.service)
    }

    fn import<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let hand_made = snapshot
            .of(&FRONTEND)
            .find(|frontend| frontend.get("name") == name && Mark::on(frontend).is_none());
        import::arguments(name, snapshot, Self::marked(name, snapshot), hand_made)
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
