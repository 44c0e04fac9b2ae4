//! From dnsmasq's entries back to the arguments.

use super::{DhcpHosts, SCOPE, range};
use harmony_engine::imported;
use harmony_opnsense::backend::Imported;
use harmony_opnsense::dnsmasq::{HOST, RANGE, TAG};
use harmony_opnsense::unbound::{FORWARD, OVERRIDE};
use harmony_opnsense::{KeyedItem, Kind, Snapshot, unkey};
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

impl DhcpHosts {
    /// The arguments that render what the firewall has under this name.
    pub(super) fn find<'a>(
        name: &str,
        snapshot: &'a Snapshot,
    ) -> Result<Option<Imported<'a, Self>>, Diagnostic> {
        let found = snapshot.marked(SCOPE.mark_type, name);
        let hosts = || {
            found
                .iter()
                .filter(|keyed| keyed.item.kind == &HOST)
                .map(|KeyedItem { key, item }| (unkey(key), *item))
        };
        let entries: Vec<_> = hosts().filter(|(path, _)| path.len() == 2).collect();
        let of_kind = |kind: &'static Kind| {
            found
                .iter()
                .map(|it| it.item)
                .filter(move |it| it.kind == kind)
        };
        if entries.is_empty() && of_kind(&RANGE).next().is_none() {
            return Ok(None);
        }
        let some = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let of_all = |domain: &String| entries.iter().all(|(_, item)| item.get("domain") == domain);
        let shared = of_kind(&RANGE).find_map(|range| some(range.get("domain")));
        let has_pool = of_kind(&RANGE).any(|range| !range.get("end_addr").is_empty());
        let shared = shared.or_else(|| {
            some(entries.first()?.1.get("domain")).filter(|it| of_all(it) && !has_pool)
        });
        let blocks = entries.iter().map(|(path, item)| {
            let wildcards = hosts()
                .filter(|(other, _)| other.len() == 3 && other[1] == path[1])
                .map(|(_, wildcard)| format!("*.{}", wildcard.get("domain")));
            json!({
                "name": some(item.get("host")),
                "domain": some(item.get("domain")).filter(|domain| Some(domain) != shared.as_ref()),
                "address": item.list("ip").next(),
                "macs": item.list("hwaddr").collect::<Vec<_>>(),
                "aliases": item.list("aliases").map(str::to_owned).chain(wildcards).collect::<Vec<_>>(),
                "description": some(item.get("comments")),
            })
        });
        let has = |kind| of_kind(kind).next().is_some();
        let mut arguments: Self = imported(&json!({
            "name": name,
            "domain": shared,
            "unbound": has(&FORWARD).then_some("domain").or(has(&OVERRIDE).then_some("hosts")),
            "host": blocks.collect::<Json>(),
            "range": of_kind(&RANGE).map(range::block).collect::<Json>(),
        }))?;
        arguments.send_domain = has(&TAG)
            || arguments
                .host
                .iter()
                .all(|it| arguments.dhcp_domain(it).is_none());
        Ok(Some(Imported {
            arguments,
            items: found,
        }))
    }
}
