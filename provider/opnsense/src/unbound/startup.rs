//! Records that the API saves, and with which Unbound then does not start. There is no configuration test.

use super::{OVERRIDE, OVERRIDE_ALIAS, UNBOUND, joined, name_of};
use crate::names::is_below;
use crate::service::{Progress, ProjectedItem};
use crate::transaction::Failure;
use crate::{ErrorKind, Item, Session};
use std::net::IpAddr;

const NO_DNS: &str = "Unbound would not start, and the network would have no DNS.";

/// A name that Unbound will have data for.
struct Record<'a> {
    /// For a wildcard, its domain.
    name: String,
    is_wildcard: bool,
    source: &'a ProjectedItem,
}

fn is_enabled(item: &Item) -> bool {
    item.get("enabled") == "1"
}

fn records<'a>(items: &'a [ProjectedItem]) -> Vec<Record<'a>> {
    let record = |source: &'a ProjectedItem| {
        let item = Some(&source.item).filter(|item| is_enabled(item))?;
        let name = if item.kind == &OVERRIDE_ALIAS {
            // An alias takes from its override what it leaves empty.
            let mut hosts = items.iter().map(|it| &it.item);
            let host = hosts.find(|it| it.uuid == item.get("host") && is_enabled(it))?;
            let part = |field| match item.get(field) {
                "" => host.get(field),
                own => own,
            };
            joined(part("hostname"), part("domain"))
        } else {
            name_of(item)
        };
        Some(Record {
            name: name.trim_start_matches("*.").to_owned(),
            is_wildcard: name.starts_with("*."),
            source,
        })
    };
    items.iter().filter_map(record).collect()
}

/// Whether an A or AAAA record holds something else than an address of its family.
fn is_malformed(item: &Item) -> bool {
    let address = item.get("server").parse::<IpAddr>();
    match item.get("rr") {
        "A" => !address.is_ok_and(|address| address.is_ipv4()),
        "AAAA" => !address.is_ok_and(|address| address.is_ipv6()),
        _ => false,
    }
}

/// The firewall's own domain, which is a zone of its own; `None` if the key may not read it.
async fn system_domain(session: &Session) -> Result<Option<String>, ErrorKind> {
    let path = "diagnostics/system/system_information";
    match session.text(path, None, "name").await {
        Ok(name) => Ok(name
            .split_once('.')
            .map(|(_, domain)| domain.to_lowercase())),
        Err(kind) if kind.is_unavailable() => Ok(None),
        Err(kind) => Err(kind),
    }
}

/// A wildcard's zone may have data only at its top. Each pair is a wildcard and a record below it.
fn below_wildcards<'a>(records: &'a [Record<'a>]) -> Vec<(&'a Record<'a>, &'a Record<'a>)> {
    let wildcards = || records.iter().filter(|record| record.is_wildcard);
    let with_zone = |record: &'a Record<'a>| {
        let zones =
            wildcards().filter(|it| it.name == record.name || is_below(&record.name, &it.name));
        let zone = zones.max_by_key(|wildcard| wildcard.name.len())?;
        (zone.name != record.name).then_some((zone, record))
    };
    records.iter().filter_map(with_zone).collect()
}

/// Fails if Unbound would not start with the records as they will be. Those of others count too: a reload activates them,
/// and a rollback could not take them out.
pub(super) async fn refuse_fatal_records(progress: &Progress<'_>) -> Result<(), Failure> {
    if !progress.before.is_enabled(UNBOUND) {
        return Ok(());
    }
    let items = progress.projected(&[&OVERRIDE, &OVERRIDE_ALIAS]);
    let records = records(&items);
    if let Some(record) = records.iter().find(|it| is_malformed(&it.source.item)) {
        let item = &record.source.item;
        let why = format!(
            "The saved {} record of {} holds {:?}. After a reload {NO_DNS}\n\nMend it under Services > Unbound DNS > \
             Overrides.",
            item.get("rr"),
            record.name,
            item.get("server")
        );
        return Err(record.source.refusal("", why));
    }

    let pairs = below_wildcards(&records);
    let wildcards = || records.iter().filter(|record| record.is_wildcard);
    if pairs.is_empty() && wildcards().next().is_none() {
        return Ok(());
    }
    let own_domain = system_domain(progress.session).await?;
    if let Some(wildcard) = wildcards().find(|it| Some(&it.name) == own_domain.as_ref()) {
        let why = format!(
            "{0} is the firewall's own domain. With the wildcard *.{0}, {NO_DNS}\n\nUse a subdomain, such as *.apps.{0}.",
            wildcard.name
        );
        return Err(wildcard.source.refusal("", why));
    }
    for (wildcard, record) in pairs {
        let is_in_own_zone = own_domain.as_ref().is_some_and(|domain| {
            is_below(domain, &wildcard.name)
                && (record.name == *domain || is_below(&record.name, domain))
        });
        if !is_in_own_zone {
            let why = format!(
                "The record {} would lie below the wildcard *.{}. {NO_DNS}\n\nRemove one of the two. Both are listed under \
                 Services > Unbound DNS > Overrides, unless this change adds them.",
                record.name, wildcard.name
            );
            let is_record_ours = record.source.changed_by.is_some();
            return Err(if is_record_ours { record } else { wildcard }
                .source
                .refusal("", why));
        }
    }
    Ok(())
}
