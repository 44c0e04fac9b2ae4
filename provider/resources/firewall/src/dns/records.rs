//! Names with their addresses, as Unbound's host overrides.

use harmony_engine::types::Span;
use harmony_opnsense::names::{HostPattern, is_below};
use harmony_opnsense::{DesiredItem, unbound};
use std::collections::HashMap;
use std::net::IpAddr;
use tfplugin::{Diagnostic, Path};

/// One address of one name.
pub struct Record {
    pub host: HostPattern,
    pub address: IpAddr,
    /// Whether it may be the name of its address. The first such record is.
    pub may_be_reverse: bool,
    pub ttl: Option<Span>,
    /// The argument that gives it.
    pub argument: Path,
}

/// The overrides, with the one that names each address first. Before OPNsense 26.1.3 that order is all that decides.
pub fn items(records: &[Record]) -> Vec<DesiredItem> {
    let item = |record: &Record, has_reverse| {
        unbound::record(&record.host, record.address, has_reverse)
            .with_some("ttl", record.ttl.map(Span::seconds))
            .from_argument(record.argument.clone())
    };
    let (mut items, mut positions, mut others) = (Vec::new(), HashMap::new(), Vec::new());
    for record in records {
        if record.may_be_reverse
            && !record.host.is_wildcard
            && !positions.contains_key(&record.address)
        {
            positions.insert(record.address, items.len());
            items.push(item(record, true));
        } else {
            others.push(record);
        }
    }
    for record in others {
        let position = positions
            .get(&record.address)
            .filter(|_| !record.host.is_wildcard);
        items.push(item(record, false).after(position.map(|position| &items[*position])));
    }
    items
}

/// Refuses records that the API would refuse, or that it would save and Unbound not start with.
pub fn check(records: &[Record]) -> Result<(), Diagnostic> {
    for Record { host, argument, .. } in records {
        let last_label = host.name.rsplit('.').next().unwrap_or_default();
        if last_label.contains('_') || host.is_wildcard && host.name.contains('_') {
            let detail = format!("OPNsense takes no underscore in the domain of {host}.");
            return Diagnostic::invalid(argument.clone(), detail);
        }
        let mut wildcards = records
            .iter()
            .map(|it| &it.host)
            .filter(|it| it.is_wildcard);
        if let Some(wildcard) = wildcards.clone().find(|it| is_below(&host.name, &it.name))
            && !wildcards.any(|it| it.name == host.name)
        {
            let detail = format!(
                "{host} lies below the wildcard {wildcard}. Unbound does not start with both, and the network would have no DNS."
            );
            return Diagnostic::invalid(argument.clone(), detail);
        }
        if !host.is_wildcard
            && records
                .iter()
                .any(|it| it.host.is_wildcard && it.host.name == host.name)
        {
            let detail = format!(
                "The wildcard *.{host} answers for {host} itself too, so the two would share their addresses."
            );
            return Diagnostic::invalid(argument.clone(), detail);
        }
    }
    Ok(())
}
