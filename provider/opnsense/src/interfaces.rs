//! The firewall's interfaces, with the addresses that are up.

use crate::{ErrorKind, Session};
use ipnet::IpNet;
use serde::Deserialize;
use std::net::IpAddr;

const DEFAULT_ROUTE: &str = "default";

/// All interfaces. It is empty if they could not be read.
#[derive(Clone, Default, Deserialize)]
pub(crate) struct Interfaces {
    rows: Vec<Interface>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Interface {
    /// Such as `lan` or `opt1`; empty for a device that is not assigned.
    pub identifier: String,
    /// Its name in the GUI.
    description: String,
    addr4: String,
    addr6: String,
    ipv4: Vec<Address>,
    ipv6: Vec<Address>,
    /// The destinations that are routed through it.
    routes: Vec<String>,
    config: Settings,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Settings {
    ipaddr: String,
    ipaddrv6: String,
}

#[derive(Clone, Deserialize)]
struct Address {
    /// With its prefix length.
    ipaddr: String,
}

impl Interface {
    /// Its addresses with their prefix lengths, the virtual ones included.
    pub fn networks(&self) -> impl Iterator<Item = IpNet> {
        let all = self.ipv4.iter().chain(&self.ipv6);
        all.filter_map(|address| address.ipaddr.parse().ok())
    }

    pub fn has(&self, address: IpAddr) -> bool {
        self.networks().any(|network| network.addr() == address)
    }

    /// Whether this is its own address, and not a virtual one.
    pub fn has_primary(&self, address: IpAddr) -> bool {
        let own = [&self.addr4, &self.addr6].into_iter();
        own.filter_map(|text| text.parse::<IpNet>().ok())
            .any(|network| network.addr() == address)
    }

    /// Whether this is the address in its own settings. An interface without one shows a virtual address as its primary.
    pub fn has_static(&self, address: IpAddr) -> bool {
        let Settings { ipaddr, ipaddrv6 } = &self.config;
        [ipaddr, ipaddrv6]
            .iter()
            .any(|text| text.parse() == Ok(address))
    }

    /// The length of its longest prefix that leads to this address.
    fn route_to(&self, address: IpAddr) -> Option<u8> {
        let routes = self.routes.iter().filter_map(|route| network(route));
        let matching = routes
            .chain(self.networks())
            .filter(|it| it.contains(&address));
        matching.map(|network| network.prefix_len()).max()
    }
}

/// Reads a prefix, or a single address.
pub fn network(text: &str) -> Option<IpNet> {
    let address = || text.parse::<IpAddr>().ok().map(IpNet::from);
    text.parse().ok().or_else(address)
}

impl Interfaces {
    pub fn all(&self) -> impl Iterator<Item = &Interface> {
        self.rows.iter().filter(|it| !it.identifier.is_empty())
    }

    /// By its identifier, or by its name in the GUI.
    pub fn named(&self, name: &str) -> Option<&Interface> {
        let by_description = || self.all().find(|it| it.description == name);
        self.all()
            .find(|it| it.identifier == name)
            .or_else(by_description)
    }

    /// The error's text if no interface has this identifier. `None` also if the interfaces could not be read.
    pub fn why_unknown(&self, identifier: &str) -> Option<String> {
        let name = |it: &Interface| format!("{} ({})", it.identifier, it.description);
        let names = Vec::from_iter(self.all().map(name)).join(", ");
        (!names.is_empty() && self.all().all(|it| it.identifier != identifier))
            .then(|| format!("The firewall has no interface {identifier:?}, only {names}"))
    }

    /// Whether the address is up on any device, assigned or not.
    pub fn has(&self, address: IpAddr) -> bool {
        self.rows.iter().any(|interface| interface.has(address))
    }

    /// The interface with the most specific route to this address, apart from the default route.
    pub fn towards(&self, address: IpAddr) -> Option<&Interface> {
        let routed = self
            .all()
            .filter_map(|it| Some((it.route_to(address)?, it)));
        routed.max_by_key(|(length, _)| *length).map(|(_, it)| it)
    }

    /// The interface with the default route, if just one has it.
    pub fn uplink(&self) -> Option<&Interface> {
        let mut uplinks = self
            .all()
            .filter(|it| it.routes.iter().any(|route| route == DEFAULT_ROUTE));
        uplinks.next().filter(|_| uplinks.next().is_none())
    }
}

impl Session {
    pub(crate) async fn interfaces(&self) -> Result<Interfaces, ErrorKind> {
        self.json("interfaces/overview/interfaces_info", None).await
    }

    /// For warnings: the interfaces as first read, or none if that failed.
    pub(crate) async fn known_interfaces(&self) -> Interfaces {
        let read = async || self.interfaces().await.unwrap_or_default();
        self.firewall
            .known_interfaces
            .get_or_init(read)
            .await
            .clone()
    }
}
