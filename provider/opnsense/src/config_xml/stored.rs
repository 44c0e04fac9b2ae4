//! The sections of interest, as OPNsense stores them. yaserde skips all others.
//!
//! Every child is a `Vec`, since any may be missing or repeated, and yaserde would silently keep only the last of a
//! repeated `Option`. Every leaf is a [`Text`], since yaserde fails on a `String` that has children.

use super::check;
use std::io::Read;
use xml::reader::XmlEvent;
use yaserde::YaDeserialize;
use yaserde::de::Deserializer;

/// `text` must have passed the check.
pub(super) fn read(text: &str) -> yaserde::Result<Document> {
    let mut reader = Deserializer::new(check::reader(text));
    while !matches!(
        reader.peek()?,
        XmlEvent::StartElement { .. } | XmlEvent::EndDocument
    ) {
        reader.next_event()?;
    }
    Document::deserialize(&mut reader)
}

/// An element's own text, trimmed.
pub(super) struct Text(pub String);

// As in derived code, both of these consume their element's start and leave its end to the parent.
impl YaDeserialize for Text {
    fn deserialize<R: Read>(reader: &mut Deserializer<R>) -> yaserde::Result<Self> {
        reader.next_event()?;
        let mut text = String::new();
        while !matches!(
            reader.peek()?,
            XmlEvent::EndElement { .. } | XmlEvent::EndDocument
        ) {
            match reader.next_event()? {
                XmlEvent::Characters(part) => text.push_str(&part),
                XmlEvent::StartElement { .. } => reader.skip_element(|_| ())?,
                _ => {}
            }
        }
        Ok(Self(text.trim().to_owned()))
    }
}

/// Children whose names are data, such as `<lan>` and `<opt1>`.
pub(super) struct ByName<T>(pub Vec<(String, T)>);

impl<T: YaDeserialize> YaDeserialize for ByName<T> {
    fn deserialize<R: Read>(reader: &mut Deserializer<R>) -> yaserde::Result<Self> {
        reader.next_event()?;
        let mut children = Vec::new();
        loop {
            match reader.peek()? {
                XmlEvent::EndElement { .. } | XmlEvent::EndDocument => return Ok(Self(children)),
                XmlEvent::StartElement { name, .. } => {
                    children.push((name.local_name.clone(), T::deserialize(reader)?))
                }
                _ => {}
            }
            reader.next_event()?;
        }
    }
}

type Interfaces = ByName<Interface>;
type Scopes = ByName<Scope>;

#[derive(YaDeserialize)]
pub(super) struct Document {
    pub system: Vec<System>,
    pub interfaces: Vec<Interfaces>,
    pub dhcpd: Vec<Scopes>,
    pub dnsmasq: Vec<Dnsmasq>,
    pub nat: Vec<Nat>,
    pub bridges: Vec<Bridges>,
    pub vlans: Vec<Vlans>,
    #[yaserde(rename = "OPNsense")]
    pub models: Vec<Models>,
}

#[derive(YaDeserialize)]
pub(super) struct System {
    pub hostname: Vec<Text>,
    pub domain: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Interface {
    pub enable: Vec<Text>,
    #[yaserde(rename = "if")]
    pub device: Vec<Text>,
    pub descr: Vec<Text>,
    pub ipaddr: Vec<Text>,
    pub subnet: Vec<Text>,
    pub ipaddrv6: Vec<Text>,
    pub subnetv6: Vec<Text>,
    #[yaserde(rename = "virtual")]
    pub is_virtual: Vec<Text>,
}

/// ISC dhcpd's settings for one interface.
#[derive(YaDeserialize)]
pub(super) struct Scope {
    pub enable: Vec<Text>,
    pub domain: Vec<Text>,
    pub staticmap: Vec<StaticMap>,
}

#[derive(YaDeserialize)]
pub(super) struct StaticMap {
    pub mac: Vec<Text>,
    pub ipaddr: Vec<Text>,
    pub hostname: Vec<Text>,
    pub domain: Vec<Text>,
    pub descr: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Dnsmasq {
    pub enable: Vec<Text>,
    pub hosts: Vec<Host>,
}

/// `ip` and `hwaddr` are lists. Before dnsmasq served DHCP, a host had no `hwaddr`.
#[derive(YaDeserialize)]
pub(super) struct Host {
    pub host: Vec<Text>,
    pub domain: Vec<Text>,
    pub ip: Vec<Text>,
    pub hwaddr: Vec<Text>,
    pub ignore: Vec<Text>,
    pub descr: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Nat {
    pub rule: Vec<Rule>,
}

/// A port forward. The legacy page and the model that replaced it share `nat/rule`; only the model has `sequence`.
#[derive(YaDeserialize)]
pub(super) struct Rule {
    pub sequence: Vec<Text>,
    pub disabled: Vec<Text>,
    pub nordr: Vec<Text>,
    pub interface: Vec<Text>,
    pub ipprotocol: Vec<Text>,
    pub protocol: Vec<Text>,
    pub source: Vec<Endpoint>,
    pub destination: Vec<Endpoint>,
    pub target: Vec<Text>,
    #[yaserde(rename = "local-port")]
    pub local_port: Vec<Text>,
    pub descr: Vec<Text>,
}

/// The legacy page writes `<any>`, `<address>` or `<network>`; the model writes `<network>`, empty for any.
#[derive(YaDeserialize)]
pub(super) struct Endpoint {
    pub network: Vec<Text>,
    pub address: Vec<Text>,
    pub port: Vec<Text>,
    pub not: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Bridges {
    pub bridged: Vec<Bridge>,
}

#[derive(YaDeserialize)]
pub(super) struct Bridge {
    pub bridgeif: Vec<Text>,
    pub members: Vec<Text>,
    pub descr: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Vlans {
    pub vlan: Vec<Vlan>,
}

#[derive(YaDeserialize)]
pub(super) struct Vlan {
    pub vlanif: Vec<Text>,
    #[yaserde(rename = "if")]
    pub parent: Vec<Text>,
    pub tag: Vec<Text>,
    pub pcp: Vec<Text>,
    pub descr: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Models {
    #[yaserde(rename = "Kea")]
    pub kea: Vec<Kea>,
    #[yaserde(rename = "HAProxy")]
    pub haproxy: Vec<Haproxy>,
}

#[derive(YaDeserialize)]
pub(super) struct Kea {
    pub dhcp4: Vec<Dhcp4>,
}

#[derive(YaDeserialize)]
pub(super) struct Dhcp4 {
    pub general: Vec<General>,
    pub subnets: Vec<Subnets>,
    pub reservations: Vec<Reservations>,
}

#[derive(YaDeserialize)]
pub(super) struct General {
    pub enabled: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Subnets {
    pub subnet4: Vec<Subnet>,
}

#[derive(YaDeserialize)]
pub(super) struct Subnet {
    #[yaserde(attribute = true)]
    pub uuid: Option<String>,
    pub subnet: Vec<Text>,
    pub option_data: Vec<Options>,
}

#[derive(YaDeserialize)]
pub(super) struct Options {
    pub domain_name: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Reservations {
    pub reservation: Vec<Reservation>,
}

#[derive(YaDeserialize)]
pub(super) struct Reservation {
    pub subnet: Vec<Text>,
    pub ip_address: Vec<Text>,
    pub hw_address: Vec<Text>,
    pub hostname: Vec<Text>,
    pub description: Vec<Text>,
    pub option_data: Vec<Options>,
}

#[derive(YaDeserialize)]
pub(super) struct Haproxy {
    pub frontends: Vec<Frontends>,
    pub backends: Vec<Backends>,
    pub servers: Vec<Servers>,
}

#[derive(YaDeserialize)]
pub(super) struct Frontends {
    pub frontend: Vec<Frontend>,
}

#[derive(YaDeserialize)]
pub(super) struct Frontend {
    pub enabled: Vec<Text>,
    pub name: Vec<Text>,
    pub description: Vec<Text>,
    pub bind: Vec<Text>,
    pub mode: Vec<Text>,
    #[yaserde(rename = "defaultBackend")]
    pub default_backend: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Backends {
    pub backend: Vec<Backend>,
}

#[derive(YaDeserialize)]
pub(super) struct Backend {
    #[yaserde(attribute = true)]
    pub uuid: Option<String>,
    pub name: Vec<Text>,
    #[yaserde(rename = "linkedServers")]
    pub linked_servers: Vec<Text>,
}

#[derive(YaDeserialize)]
pub(super) struct Servers {
    pub server: Vec<Server>,
}

#[derive(YaDeserialize)]
pub(super) struct Server {
    #[yaserde(attribute = true)]
    pub uuid: Option<String>,
    pub enabled: Vec<Text>,
    pub name: Vec<Text>,
    pub address: Vec<Text>,
    pub port: Vec<Text>,
}
