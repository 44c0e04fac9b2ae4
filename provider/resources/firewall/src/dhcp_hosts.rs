//! `harmony_opnsense_dhcp_hosts`: DHCP reservations and DNS names.

mod spec;

pub use spec::DhcpHosts;

use harmony_engine::{
    Args, Definition, Goal, Identity, Import, Inputs, Phase, Rendered, Report, ResourceType, Run,
    Step, imported,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::dnsmasq::{DNSMASQ, HOST};
use harmony_opnsense::{DesiredItem, DesiredState, KeyedItem, Services, Snapshot, unkey};
use serde_json::{Value as Json, json};
use spec::Host;
use std::collections::HashMap;
use tfplugin::{Diagnostic, Path, async_trait};

/// Its type in the marks on its items. Changing it would disown them.
pub(crate) const MARK_TYPE: &str = "hosts";
pub(crate) const SERVICES: Services = &[DNSMASQ];

#[async_trait]
impl Definition for DhcpHosts {
    const TYPE: ResourceType = backend::resource_type(
        "harmony_opnsense_dhcp_hosts",
        include_str!("dhcp_hosts/manual.md"),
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

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        let warning = match (run.goal, run.phase()) {
            (Goal::Create, Phase::AfterWrite) => self.dns_warning(&run.live().snapshot),
            _ => None,
        };
        Ok(run.first_pending(warning.map(Step::Warn)))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<()> {
        backend::report(run)
    }

    fn arguments_of(&self, edited: &Live) -> Option<Self> {
        let mut found = Self::find(&self.name, &edited.snapshot).ok()??.arguments;
        let ours = self.host.iter().map(|host| host.identity(&self.domain));
        let positions: HashMap<_, usize> = ours.zip(0..).collect();
        found
            .host
            .sort_by_cached_key(|host| positions.get(&host.identity(&found.domain)));
        Some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, SERVICES, Self::find).await
    }
}

impl DhcpHosts {
    /// The host's own entry, and one for each wildcard, which an entry with a MAC cannot be.
    fn entries(&self, host: &Host) -> Vec<DesiredItem> {
        let (label, domain) = host.name_and_domain(&self.domain);
        let identity = host.identity(&self.domain);
        let entry = |path: &[&str], label: &str, domain: &str| {
            DesiredItem::new(&HOST, path)
                .with("host", label)
                .with("domain", domain)
                .with("ip", host.address)
        };
        let own = entry(&[&identity], label, domain)
            .with_list("hwaddr", &host.macs)
            .with_flag("ignore", false)
            .with_list("aliases", host.plain_aliases(&self.domain))
            .with_some("comments", host.description.as_ref());
        let wildcards = host
            .wildcard_domains(&self.domain)
            .map(|below| entry(&[&identity, &format!("*.{below}")], "*", &below));
        [own].into_iter().chain(wildcards).collect()
    }

    fn items(&self) -> Vec<DesiredItem> {
        let mut items = Vec::new();
        for (index, host) in self.host.iter().enumerate() {
            let entries = self.entries(host).into_iter();
            items.extend(entries.map(|item| {
                item.with_arguments(|key, field| self.argument_path(index, key, field))
            }));
        }
        items
    }

    /// The arguments that render what the firewall has under this name.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let found = snapshot.marked(MARK_TYPE, name);
        let hosts = || {
            found
                .iter()
                .filter(|keyed| keyed.item.kind == &HOST)
                .map(|KeyedItem { key, item }| (unkey(key), *item))
        };
        let entries: Vec<_> = hosts().filter(|(path, _)| path.len() == 2).collect();
        let Some((_, first)) = entries.first() else {
            return Ok(None);
        };
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let shared = some(first.get("domain"))
            .filter(|domain| entries.iter().all(|(_, item)| item.get("domain") == domain));
        let blocks = entries.iter().map(|(path, item)| {
            let wildcards = hosts()
                .filter(|(other, _)| other.len() == 3 && other[1] == path[1])
                .map(|(_, wildcard)| format!("*.{}", wildcard.get("domain")));
            json!({
                "name": some(item.get("host")),
                "domain": if shared.is_none() { some(item.get("domain")) } else { None },
                "address": item.list("ip").next(),
                "macs": item.list("hwaddr").collect::<Vec<_>>(),
                "aliases": item.list("aliases").map(str::to_owned).chain(wildcards).collect::<Vec<_>>(),
                "description": some(item.get("comments")),
            })
        });
        let arguments = json!({"name": name, "domain": shared, "host": blocks.collect::<Json>()});
        Ok(Some(Imported {
            arguments: imported(&arguments)?,
            items: found,
        }))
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

    /// The warning for names that clients would not get from dnsmasq.
    fn dns_warning(&self, snapshot: &Snapshot) -> Option<Diagnostic> {
        let port = snapshot
            .setting(DNSMASQ, "port")
            .filter(|port| !matches!(*port, "" | "53"));
        let has_names = self
            .host
            .iter()
            .any(|host| host.name.is_some() || !host.aliases.is_empty());
        let warning = |port| {
            let port = if port == "0" {
                "0, which turns DNS off"
            } else {
                port
            };
            let detail = format!(
                "Its DNS port is {port}. Clients get these names only if it listens, and the resolver on port 53 forwards \
                 their domain to it. For Unbound, that is under Services > Unbound DNS > Query Forwarding."
            );
            Diagnostic::warning("dnsmasq is not the DNS server on port 53", detail)
        };
        if has_names { port.map(warning) } else { None }
    }
}
