//! Binds to addresses that the firewall lacks. They pass the configuration test, and the reload then stops HAProxy.

use super::{FRONTEND, HAPROXY, Node, address, shared};
use crate::service::{Progress, ProjectedItem};
use crate::transaction::Failure;
use crate::{ErrorKind, Item, virtual_ip};
use std::net::IpAddr;

/// An address on which HAProxy will listen.
struct Listener {
    address: IpAddr,
    /// Says which frontend listens there.
    frontend: String,
    /// If the transaction makes or changes the frontend: its resource's position in the batch, a key, and a field.
    changed_by: Option<(usize, String, String)>,
}

/// Whether a frontend is a shared one that goes with its last cluster.
fn is_abandoned(frontend: &Item, progress: &Progress<'_>) -> bool {
    let is_obsolete = |uuid: &str| {
        let mut obsolete = progress.owned_before.iter().flat_map(|it| &it.obsolete);
        obsolete.any(|keyed| keyed.item.uuid == uuid)
    };
    let is_own = |uuid: &str| progress.before.find(uuid).is_none_or(shared::is_shared);
    shared::is_shared(frontend) && frontend.linked().all(|it| is_obsolete(it) || is_own(it))
}

/// The addresses of all frontends as they will be, apart from those that every machine has.
fn listeners(progress: &Progress<'_>) -> Vec<Listener> {
    let mut listeners = Vec::new();
    for (position, owned) in progress.owned_before.iter().enumerate() {
        for key in owned.desired.keys() {
            if let Some(Node::Ip(address)) = shared::bind_of(key).map(|bind| bind.node) {
                listeners.push(Listener {
                    address,
                    frontend: "the shared frontend".to_owned(),
                    changed_by: Some((position, key.to_owned(), String::new())),
                });
            }
        }
    }
    for ProjectedItem { item, changed_by } in progress.projected(&[&FRONTEND]) {
        // A transparent bind may name any address.
        let is_transparent = item.get("bindOptions").contains("transparent");
        if item.get("enabled") != "1" || is_transparent || is_abandoned(&item, progress) {
            continue;
        }
        for bind in item.list("bind") {
            let with_field = |(position, key)| (position, key, format!("bind={bind}"));
            listeners.extend(address::host_of(bind).map(|address| Listener {
                address,
                frontend: format!("the {item}"),
                changed_by: changed_by.clone().map(with_field),
            }));
        }
    }
    listeners.retain(|it| !it.address.is_unspecified() && !it.address.is_loopback());
    listeners
}

/// Fails if any frontend, ours or not, would listen on an address that is not up. A key that may not read the
/// interfaces goes without this check.
pub(super) async fn refuse_missing_addresses(progress: &Progress<'_>) -> Result<(), Failure> {
    let owned = &progress.owned_before;
    let will_run =
        progress.before.is_enabled(HAPROXY) || owned.iter().any(|it| it.desired.uses(HAPROXY));
    let mut listeners = listeners(progress);
    listeners.retain(|it| !virtual_ip::is_desired(progress, it.address));
    if listeners.is_empty() || !will_run {
        return Ok(());
    }
    let Some(interfaces) = progress.interfaces_if_allowed().await? else {
        return Ok(());
    };
    let Some(Listener {
        address,
        frontend,
        changed_by,
    }) = listeners.into_iter().find(|it| !interfaces.has(it.address))
    else {
        return Ok(());
    };
    let kind = ErrorKind::Conflict(format!(
        "The firewall lacks the address {address}, on which {frontend} listens. A reload would stop HAProxy, with all of \
         its frontends.\n\nNothing was changed. Correct that frontend's address, or add the address first, for example \
         with harmony_opnsense_virtual_ip."
    ));
    Err(match changed_by {
        Some((position, key, field)) => Failure::of_item(position, &key, &field, kind),
        None => kind.into(),
    })
}
