//! `config.xml`: every model, and the links between them.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use anyhow::Result;

use super::model::{Item, Model};
use super::schema::Directive;
use super::{Release, Service, filter_rules, trust, unbound_conf, virtual_ips};

pub const HOST_NAME: &str = "fw";
pub const DOMAIN: &str = "internal";

/// A copy is cheap: it shares each model until that is written to.
#[derive(Clone)]
pub struct Config {
    pub release: Release,
    models: Vec<Arc<Model>>,
    /// The refid of the web GUI's certificate.
    pub gui_certificate: String,
}

impl Index<Service> for Config {
    type Output = Model;

    fn index(&self, service: Service) -> &Model {
        &self.models[service as usize]
    }
}

impl IndexMut<Service> for Config {
    fn index_mut(&mut self, service: Service) -> &mut Model {
        Arc::make_mut(&mut self.models[service as usize])
    }
}

impl Config {
    pub fn factory(release: Release) -> Result<Self> {
        let models = Service::ALL.map(|service| Model::new(service, release).map(Arc::new));
        let mut config = Self {
            release,
            models: models.into_iter().collect::<Result<_>>()?,
            gui_certificate: String::new(),
        };
        config.derive(Service::Filter);
        Ok(config)
    }

    pub fn modern(&self) -> bool {
        self.release == Release::V26_7
    }

    pub fn models(&self) -> impl Iterator<Item = &Model> {
        self.models.iter().map(Arc::as_ref)
    }

    /// The keys that a link in `model` may hold, with their labels.
    pub fn link_targets<'a>(&'a self, model: &'a Model, target: &str) -> Vec<(&'a str, &'a str)> {
        let (model, kind) = match target.split_once('.') {
            Some((service, kind)) => (
                self.models().find(|model| model.service.name() == service),
                kind,
            ),
            None => (Some(model), target),
        };
        let Some((model, kind)) = model.and_then(|model| Some((model, model.schema.kind(kind)?)))
        else {
            return Vec::new();
        };
        let key = |item: &'a Item| match kind.directives.word("key") {
            "" => item.uuid.as_str(),
            field => item.get(field),
        };
        let label = |item: &'a Item| match kind.directives.word("label") {
            "" => item.label(),
            field => item.get(field),
        };
        let linkable = |item: &&Item| {
            let mut barred = kind.directives.all("unlinked").flat_map(Directive::values);
            !barred.any(|(field, value)| item.get(field) == value)
        };
        model
            .shown(kind.name)
            .filter(linkable)
            .map(|item| (key(item), label(item)))
            .collect()
    }

    /// Works out the fields that upstream computes whenever it loads a model, after a write to `service`.
    pub fn derive(&mut self, service: Service) {
        match service {
            Service::Filter => filter_rules::derive(&mut self[service]),
            Service::VirtualIp => virtual_ips::derive(&mut self[service]),
            Service::Unbound => unbound_conf::derive(&mut self[service]),
            Service::Haproxy => trust::mark_used(self),
            Service::Certificate | Service::Authority => trust::derive(self),
            Service::Dnsmasq => {
                let settings = &mut self[service].settings;
                let port = settings.get("port").to_owned();
                settings.set("dns_port", if port.is_empty() { "53" } else { &port });
            }
            Service::Alias | Service::PortForward | Service::HaSync => {}
        }
    }
}
