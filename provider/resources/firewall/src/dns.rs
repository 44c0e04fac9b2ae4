//! `harmony_opnsense_dns`: records and forwards in Unbound.

pub(crate) mod records;
mod spec;

pub use spec::Dns;

use harmony_engine::types::Span;
use harmony_engine::{
    Args, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, imported,
};
use harmony_opnsense::backend::{self, Imported, Live, OnFirewall, Opnsense};
use harmony_opnsense::unbound::{self, FORWARD, OVERRIDE, UNBOUND};
use harmony_opnsense::{DesiredItem, DesiredState, Item, Kind, Scope, Snapshot};
use itertools::Itertools;
use serde_json::{Value as Json, json};
use spec::Server;
use std::collections::BTreeSet;
use std::time::Duration;
use tfplugin::{Diagnostic, Path, async_trait};

pub(crate) const SCOPE: Scope = Scope {
    mark_type: "dns",
    services: &[UNBOUND],
    optional_services: &[],
};

#[async_trait]
impl Definition for Dns {
    const TYPE: ResourceType =
        backend::resource_type("harmony_opnsense_dns", include_str!("dns/manual.md"));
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
        found
            .host
            .sort_by_key(|host| self.host.iter().position(|ours| ours.name == host.name));
        Some(found)
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        backend::import(import, &SCOPE, Self::find).await
    }
}

/// The items of one kind, grouped by `name` in the order of each group's first item.
fn grouped<'a>(
    items: &[&'a Item],
    kind: &Kind,
    name: impl Fn(&Item) -> String,
) -> Vec<(String, Vec<&'a Item>)> {
    let of_kind = || items.iter().copied().filter(|item| item.kind == kind);
    let group = |key: String| {
        let members = of_kind().filter(|item| name(item) == key).collect();
        (key, members)
    };
    of_kind().map(&name).unique().map(group).collect()
}

impl Dns {
    fn items(&self) -> Vec<DesiredItem> {
        let mut items = records::items(&spec::records(&self.host));
        for (index, forward) in self.forward.iter().enumerate() {
            let (domain, argument) = (
                forward.domain.to_lowercase(),
                Path::from("forward").index(index),
            );
            let servers = forward.servers.iter();
            let forwards = servers.map(|server| unbound::forward(&domain, server.0.0));
            items
                .extend(forwards.map(|it| it.from_argument(argument.clone().attribute("servers"))));
        }
        items
    }

    /// The arguments that render what the firewall has under this name.
    fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let found = snapshot.marked(SCOPE.mark_type, name);
        let items: Vec<_> = found.iter().map(|keyed| keyed.item).collect();
        let mut named = BTreeSet::new();
        let host = |(name, records): (String, Vec<&'a Item>)| {
            // Where an earlier host has the address's name, `reverse` makes no difference.
            let is_declined =
                |it: &&Item| it.get("addptr") == "0" && !named.contains(it.get("server"));
            let reverse = name.starts_with('*') || !records.iter().all(is_declined);
            let addresses: Vec<_> = records.iter().map(|it| it.get("server")).collect();
            named.extend(
                records
                    .iter()
                    .filter(|it| it.get("addptr") == "1")
                    .map(|it| it.get("server")),
            );
            let ttl = records[0]
                .get("ttl")
                .parse()
                .map(|it| Span(Duration::from_secs(it)).to_string());
            json!({"name": name, "addresses": addresses, "reverse": reverse, "ttl": ttl.ok()})
        };
        let hosts: Json = grouped(&items, &OVERRIDE, unbound::name_of)
            .into_iter()
            .map(host)
            .collect();
        let forward = |(domain, forwards): (String, Vec<&Item>)| {
            let servers = forwards.into_iter().filter_map(unbound::server_of);
            json!({"domain": domain, "servers": Vec::from_iter(servers.map(|it| Server(it).to_string()))})
        };
        let forwards = grouped(&items, &FORWARD, |item| item.get("domain").to_owned());
        let forwards: Json = forwards.into_iter().map(forward).collect();
        if items.is_empty() {
            return Ok(None);
        }
        Ok(Some(Imported {
            arguments: imported(&json!({"name": name, "host": hosts, "forward": forwards}))?,
            items: found,
        }))
    }
}
