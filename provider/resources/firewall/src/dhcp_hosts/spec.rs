//! The arguments and their checks.

use super::range::{Range, distinct_ranges};
use super::unbound::{Unbound, fits_unbound};
use crate::name::{DnsName, Name};
use harmony_engine::types::Ip;
use harmony_opnsense::dnsmasq::are_on_one_network;
use harmony_opnsense::names::MacAddress;
use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed, Path};

/// DHCP ranges, reservations and DNS names in an OPNsense firewall's dnsmasq.
///
/// However many hosts it has, an apply restarts dnsmasq once.
#[derive(Model)]
#[tf(rule = has_blocks(host, range), rule = distinct_hosts(domain, host), rule = distinct_ranges(range))]
#[tf(rule = fits_unbound(unbound, domain, host))]
pub struct DhcpHosts {
    /// Any text. It marks the entries as this resource's.
    #[tf(replace)]
    pub name: Name,
    /// The domain of the hosts that name none, and of the clients of each `range`.
    pub domain: Option<DnsName>,
    /// Has Unbound, which clients ask, answer for these names. `hosts` gives it a record for each name and address here.
    /// `domain` also forwards the rest of their domains to dnsmasq: then the clients of a `range` resolve too, and no
    /// other name in those domains does.
    pub(crate) unbound: Option<Unbound>,
    /// Whether DHCP tells each host with `macs` its domain, in place of the firewall's. When it is left out, an
    /// existing resource keeps its value, which is `false` for one that version 0.1.0 made.
    #[tf(default = true)]
    pub send_domain: bool,
    #[tf(block)]
    pub(crate) host: Vec<Host>,
    #[tf(block)]
    pub(crate) range: Vec<Range>,
}

/// One machine, or without `macs` only a DNS name. Several blocks may have one name, such as one for each IP version.
#[derive(Model)]
#[tf(rule = is_something(name, macs), rule = usable_address(address), rule = one_domain(name, domain), rule = one_line(description))]
pub struct Host {
    /// Its host name. With dots, the rest is its domain.
    pub name: Option<DnsName>,
    /// Its domain. Default: the resource's.
    pub domain: Option<DnsName>,
    /// Its MAC addresses, in any usual spelling. Give one for each port of a bond: whichever asks gets the address.
    pub macs: Vec<Parsed<MacAddress>>,
    /// Its IP address.
    pub address: Ip,
    /// More names for that address. `*.apps.example.com` is that domain and every name below it. `api` and `*.apps` are
    /// in the host's domain.
    pub aliases: Vec<Parsed<Alias>>,
    /// A note, shown in the entry's comments.
    pub description: Option<String>,
}

pub struct Alias {
    /// For a wildcard, the domain after `*.`.
    name: DnsName,
    is_wildcard: bool,
}

impl FromStr for Alias {
    type Err = <DnsName as FromStr>::Err;
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let below = text.strip_prefix("*.");
        Ok(Self {
            name: below.unwrap_or(text).parse()?,
            is_wildcard: below.is_some(),
        })
    }
}

impl fmt::Display for Alias {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}{}",
            if self.is_wildcard { "*." } else { "" },
            self.name
        )
    }
}

fn qualified(label: &str, domain: &str) -> String {
    if domain.is_empty() {
        label.to_owned()
    } else {
        format!("{label}.{domain}")
    }
}

impl Host {
    /// Either is empty if it has none. OPNsense takes no dot in the first.
    pub fn name_and_domain<'a>(&'a self, default: &'a Option<DnsName>) -> (&'a str, &'a str) {
        let name = self.name.as_ref().map_or("", |name| name);
        name.split_once('.').unwrap_or((
            name,
            self.domain
                .as_ref()
                .or(default.as_ref())
                .map_or("", |domain| domain),
        ))
    }

    /// Its full name, or else its lowest MAC.
    pub fn identity(&self, default: &Option<DnsName>) -> String {
        match self.name_and_domain(default) {
            ("", _) => self
                .macs
                .iter()
                .min()
                .map(|mac| mac.to_string().replace(':', "-"))
                .unwrap_or_default(),
            (label, domain) => qualified(label, domain).to_lowercase(),
        }
    }

    /// The aliases of one sort, in full.
    fn qualified_aliases<'a>(
        &'a self,
        default: &'a Option<DnsName>,
        wildcards: bool,
    ) -> impl Iterator<Item = String> {
        let (_, domain) = self.name_and_domain(default);
        let aliases = self
            .aliases
            .iter()
            .filter(move |alias| alias.is_wildcard == wildcards);
        aliases.map(move |alias| {
            qualified(
                &alias.name,
                if alias.name.contains('.') { "" } else { domain },
            )
        })
    }

    pub fn plain_aliases<'a>(
        &'a self,
        default: &'a Option<DnsName>,
    ) -> impl Iterator<Item = String> {
        self.qualified_aliases(default, false)
    }

    pub fn wildcard_domains<'a>(
        &'a self,
        default: &'a Option<DnsName>,
    ) -> impl Iterator<Item = String> {
        self.qualified_aliases(default, true)
    }
}

/// What tells each host from the others. Of several with one identity, all but the lowest address add theirs.
pub fn keys(default: &Option<DnsName>, hosts: &[Host]) -> Vec<String> {
    let mut lowest = HashMap::new();
    for host in hosts {
        let address = lowest
            .entry(host.identity(default))
            .or_insert(host.address.0);
        *address = host.address.0.min(*address);
    }
    let key = |host: &Host| match host.identity(default) {
        identity if lowest[&identity] == host.address.0 => identity,
        identity => format!("{identity}@{}", host.address),
    };
    hosts.iter().map(key).collect()
}

type Verdict = Result<(), Diagnostic>;

fn is_something(name: &Option<DnsName>, macs: &[Parsed<MacAddress>]) -> Verdict {
    if name.is_none() && macs.is_empty() {
        return Err(Diagnostic::error(
            "A host needs a name or a MAC address",
            "Set `name`, `macs` or both.",
        )
        .at("address"));
    }
    Ok(())
}

fn usable_address(address: &Ip) -> Verdict {
    let is_shared =
        address.is_unspecified() || address.is_multicast() || address.0 == IpAddr::from([255; 4]);
    if is_shared {
        Diagnostic::invalid(
            "address",
            format!("{address} is not the address of one machine."),
        )
    } else {
        Ok(())
    }
}

fn one_domain(name: &Option<DnsName>, domain: &Option<DnsName>) -> Verdict {
    if domain.is_some() && name.as_ref().is_some_and(|name| name.contains('.')) {
        return Diagnostic::invalid(
            "name",
            "It has a domain in it, and `domain` is set too. Give only one of them.",
        );
    }
    Ok(())
}

fn one_line(description: &Option<String>) -> Verdict {
    match description {
        Some(text) if text.contains(char::is_control) => {
            Diagnostic::invalid("description", "It must be one line.")
        }
        _ => Ok(()),
    }
}

fn has_blocks(hosts: &[Host], ranges: &[Range]) -> Verdict {
    if hosts.is_empty() && ranges.is_empty() {
        return Err(Diagnostic::error(
            "Missing host",
            "Add at least one `host` or `range` block.",
        ));
    }
    Ok(())
}

/// Whether dnsmasq would serve only one of two hosts that have this argument's value in common.
fn collide(argument: &str, host: &Host, other: &Host) -> bool {
    let are_reserved = !host.macs.is_empty() && !other.macs.is_empty();
    let is_one_network = are_on_one_network(host.address.0, other.address.0);
    match argument {
        "macs" => is_one_network,
        // Several names may share an address, as long as only one of them reserves it.
        "address" => are_reserved,
        // A name may have several addresses, but DHCP gives it to one machine on a network.
        "name" => host.address == other.address || are_reserved && is_one_network,
        _ => host.address == other.address,
    }
}

/// OPNsense would save a repeated MAC or name, and dnsmasq then pick one of the entries.
fn distinct_hosts(domain: &Option<DnsName>, hosts: &[Host]) -> Verdict {
    let (mut holders, mut warning) = (HashMap::<_, Vec<&Host>>::new(), None);
    for (index, host) in hosts.iter().enumerate() {
        let macs = host
            .macs
            .iter()
            .map(|mac| ("macs", "MAC address", mac.to_string()));
        let address = ("address", "address", host.address.to_string());
        let name = host
            .name
            .as_ref()
            .map(|_| ("name", "name", host.identity(domain)));
        let wildcards = host
            .wildcard_domains(domain)
            .map(|below| format!("*.{below}"));
        let aliases = host
            .plain_aliases(domain)
            .chain(wildcards)
            .map(|alias| ("aliases", "name", alias.to_lowercase()));
        for (argument, what, value) in macs.chain([address]).chain(name).chain(aliases) {
            let others = holders.entry((what, value.clone())).or_default();
            let at = || Path::from("host").index(index).attribute(argument);
            let detail = |other: &Host| {
                format!(
                    "{value} is already given to host \"{}\".",
                    other.identity(domain)
                )
            };
            if let Some(other) = others.iter().find(|other| collide(argument, host, other)) {
                return Err(Diagnostic::error(format!("Duplicate {what}"), detail(other)).at(at()));
            }
            let is_same_version =
                |other: &&&Host| other.address.is_ipv4() == host.address.is_ipv4();
            if let Some(other) = others
                .iter()
                .find(is_same_version)
                .filter(|_| argument != "address")
            {
                let effect = match argument {
                    "macs" => "That works only if the two addresses are on different networks.",
                    _ => "DNS will answer with both addresses.",
                };
                warning = Some(
                    Diagnostic::warning(format!("Repeated {what}"), detail(other))
                        .note(effect)
                        .at(at()),
                );
            }
            others.push(host);
        }
    }
    warning.map_or(Ok(()), Err)
}
