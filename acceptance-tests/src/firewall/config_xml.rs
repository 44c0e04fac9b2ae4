//! The backup: a `config.xml` with the models of HAProxy and dnsmasq, and the LAN.

use super::Service;
use super::config::{Config, DOMAIN, HOST_NAME};
use super::model::{Item, Model};

pub fn render(config: &Config) -> String {
    format!(
        "<?xml version=\"1.0\"?>\n<opnsense>\n<system><hostname>{HOST_NAME}</hostname><domain>{DOMAIN}</domain></system>\n\
         <interfaces><lan><enable>1</enable><if>vtnet0</if><ipaddr>192.168.1.1</ipaddr><subnet>24</subnet></lan></interfaces>\n\
         <OPNsense>{}</OPNsense>\n{}\n</opnsense>\n",
        section(&config[Service::Haproxy]),
        section(&config[Service::Dnsmasq])
    )
}

fn section(model: &Model) -> String {
    let mut inner = values(&model.settings, "");
    for kind in &model.schema.kinds {
        let (parent, name) = kind
            .path
            .split_once('.')
            .map_or((None, kind.path), |(parent, name)| (Some(parent), name));
        let item = |item: &Item| {
            format!(
                "<{name} uuid=\"{}\">{}</{name}>\n",
                item.uuid,
                values(item, "")
            )
        };
        let items: String = model.items(kind.name).iter().map(item).collect();
        inner += &parent.map_or_else(|| items.clone(), |parent| element(parent, &items));
    }
    element(model.section(), &inner)
}

/// The fields whose dotted names start with `prefix`, as nested elements.
fn values(item: &Item, prefix: &str) -> String {
    let names = item
        .fields
        .keys()
        .filter_map(|name| name.strip_prefix(prefix))
        .filter(|name| !name.starts_with('%'));
    let mut children: Vec<_> = names.filter_map(|name| name.split('.').next()).collect();
    children.dedup();
    let child = |name: &str| match item.fields.get(&format!("{prefix}{name}")) {
        Some(value) => element(
            name,
            &value
                .replace('&', "&amp;")
                .replace('<', "&lt;")
                .replace('>', "&gt;"),
        ),
        None => element(name, &values(item, &format!("{prefix}{name}."))),
    };
    children.into_iter().map(child).collect()
}

fn element(name: &str, inner: &str) -> String {
    format!("<{name}>{inner}</{name}>")
}
