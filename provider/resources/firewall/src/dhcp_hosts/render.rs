//! The items that the hosts and ranges become.

use super::DhcpHosts;
use super::spec::{Host, keys};
use super::unbound::{self, Unbound};
use harmony_opnsense::dnsmasq::{HOST, OPTION, TAG};
use harmony_opnsense::{DesiredItem, digest};
use std::collections::{BTreeMap, HashMap};
use tfplugin::Path;

/// The DHCP option with a client's domain.
const DOMAIN_NAME: u8 = 15;

impl DhcpHosts {
    /// The domain that DHCP could tell a host. A range's own domain reaches only the addresses between its ends.
    pub(super) fn dhcp_domain<'a>(&'a self, host: &'a Host) -> Option<&'a str> {
        let (_, domain) = host.name_and_domain(&self.domain);
        (!domain.is_empty() && !host.macs.is_empty() && host.address.is_ipv4()).then_some(domain)
    }

    /// The host's own entry, and one for each wildcard, which an entry with a MAC cannot be.
    fn entries(
        &self,
        host: &Host,
        key: &str,
        tags: &BTreeMap<&str, DesiredItem>,
    ) -> Vec<DesiredItem> {
        let (label, domain) = host.name_and_domain(&self.domain);
        let entry = |path: &[&str], label: &str, domain: &str| {
            let entry = DesiredItem::new(&HOST, path)
                .with("host", label)
                .with("domain", domain)
                .with("ip", host.address);
            match self.unbound {
                Some(Unbound::Domain) if !domain.is_empty() => entry.with_flag("local", true),
                _ => entry,
            }
        };
        let mut own = entry(&[key], label, domain)
            .with_list("hwaddr", &host.macs)
            .with_flag("ignore", false)
            .with_list("aliases", host.plain_aliases(&self.domain))
            .with_some("comments", host.description.as_ref());
        if let Some(tag) = self.dhcp_domain(host).and_then(|domain| tags.get(domain)) {
            own = own.linking("set_tag", [tag]);
        }
        let wildcards = host
            .wildcard_domains(&self.domain)
            .map(|below| entry(&[key, &format!("*.{below}")], "*", &below));
        [own].into_iter().chain(wildcards).collect()
    }

    /// The entries of all hosts. dnsmasq names an address after its first entry, which must be that of its machine.
    fn host_items(&self, tags: &BTreeMap<&str, DesiredItem>) -> Vec<DesiredItem> {
        let (keys, mut all) = (keys(&self.domain, &self.host), Vec::new());
        let mut machines = HashMap::new();
        for (index, host) in self.host.iter().enumerate() {
            let entries = self.entries(host, &keys[index], tags).into_iter();
            let entries = entries
                .map(|it| it.with_arguments(|key, field| self.argument_path(index, key, field)));
            let entries: Vec<_> = entries.collect();
            // Moving an entry restarts dnsmasq, which the upgrade of a resource from version 0.1.0 must not do.
            if self.send_domain && !host.macs.is_empty() && host.name.is_some() {
                machines.insert(host.address.0, entries[0].clone());
            }
            all.push((host, entries));
        }
        let (mut items, mut last) = (Vec::new(), Vec::new());
        for (host, mut entries) in all {
            match machines
                .get(&host.address.0)
                .filter(|_| host.macs.is_empty())
            {
                Some(machine) => {
                    last.push(entries.remove(0).after([machine]));
                    last.extend(entries);
                }
                None => items.extend(entries),
            }
        }
        items.extend(last);
        items
    }

    pub(super) fn items(&self) -> Vec<DesiredItem> {
        let domains = self.host.iter().filter_map(|host| self.dhcp_domain(host));
        let tag = |domain| {
            (
                domain,
                DesiredItem::new(&TAG, &[&format!("domain{}", digest(domain))]),
            )
        };
        let tags: BTreeMap<_, _> = domains.filter(|_| self.send_domain).map(tag).collect();
        let mut items = self.host_items(&tags);
        for (domain, tag) in tags {
            let option = DesiredItem::new(&OPTION, &[domain])
                .with("type", "set")
                .with("option", DOMAIN_NAME)
                .with("value", domain)
                .linking("tag", [&tag]);
            items.extend([tag, option].map(|item| item.from_argument("send_domain")));
        }
        for (index, range) in self.range.iter().enumerate() {
            let argument = Path::from("range").index(index).attribute("interface");
            items.push(range.item(&self.domain).from_argument(argument));
        }
        if let Some(mode) = self.unbound {
            items.extend(unbound::items(mode, &self.domain, &self.host, &self.range));
        }
        items
    }

    /// The argument behind a field of an entry of the host at `index`.
    fn argument_path(&self, index: usize, key: &[String], field: &str) -> Path {
        Path::from("host").index(index).attribute(match field {
            "ip" => "address",
            _ if key.len() > 2 => "aliases",
            "aliases" => "aliases",
            "hwaddr" => "macs",
            "comments" => "description",
            "domain" if self.host[index].domain.is_some() => "domain",
            "domain"
                if self.host[index]
                    .name
                    .as_ref()
                    .is_none_or(|name| !name.contains('.')) =>
            {
                return "domain".into();
            }
            _ => "name",
        })
    }
}
