//! The further addresses of the firewall's interfaces.

use crate::haproxy::{FRONTEND, HAPROXY, listens_on};
use crate::service::{Conflict, ItemPair, MarkerPlace, PeerSync, Progress};
use crate::transaction::Failure;
use crate::{ErrorKind, Item, Kind, OwnedItems, Service, ServiceInfo};
use async_trait::async_trait;
use std::net::IpAddr;

/// Interfaces > Virtual IPs.
pub const VIRTUAL_IPS: &dyn Service = &VirtualIps;

#[derive(Debug)]
struct VirtualIps;

const INFO: ServiceInfo = ServiceInfo {
    wrapper: Some("vip"),
    title: "Virtual IPs",
    kinds: &[&VIRTUAL_IP],
    marker: Some(MarkerPlace::Description(&Kind::marker_in_description(
        VIRTUAL_IPS,
        "virtual_ip_marker",
    ))),
    refused_value: ("interface", ""),
    reload_path: Some("interfaces/vip_settings/reconfigure"),
    used_by: &[HAPROXY],
    privilege: "\"Interfaces: Virtual IPs: Settings\" (page-firewall-virtualipaddress-edit)",
    ..ServiceInfo::at(
        "interfaces/vip_settings",
        PeerSync::without_daemon("virtualip", "Virtual IPs"),
    )
};

/// An IP alias or a CARP address. Its address must never be changed in place: the old one would stay up.
pub const VIRTUAL_IP: Kind = Kind {
    name: "virtual_ip",
    route: "Item",
    wrapper: Some("vip"),
    path: &["vip"],
    mark: "descr",
    identity: &["subnet"],
    reset_fields: &[("advbase", "1"), ("advskew", "0")],
    secret_field: Some("password"),
    after_read: |fields| {
        fields.retain(|field, _| !["address", "vhid_txt"].contains(&&**field));
        if let Some(text) = fields.get_mut("subnet")
            && let Ok(address) = text.parse::<IpAddr>()
        {
            *text = address.to_string();
        }
    },
    // The action on one item takes the address in this form, and the whole-model `set` in the other.
    before_write: |fields| {
        if let Some((address, length)) = fields.get("subnet").zip(fields.get("subnet_bits")) {
            fields.insert("network".to_owned(), format!("{address}/{length}"));
        }
    },
    ..Kind::of(VIRTUAL_IPS)
};

fn address_of(item: &Item) -> Option<IpAddr> {
    let text = Some(item).filter(|item| item.kind == &VIRTUAL_IP)?;
    text.get("subnet").parse().ok()
}

/// Whether the transaction brings this address up, or keeps it up.
pub(crate) fn is_desired(progress: &Progress<'_>, address: IpAddr) -> bool {
    let desired = progress.owned_before.iter().map(|owned| owned.desired);
    let mut items = desired.flat_map(|it| it.items_in(VIRTUAL_IPS));
    items.any(|item| item.get("subnet").parse() == Ok(address))
}

/// Fails if a new virtual IP is an address that the firewall has already. The API would save it, and deleting it later
/// would take that address off its interface.
async fn refuse_own_address(progress: &Progress<'_>) -> Result<(), Failure> {
    for (position, owned) in progress.owned_before.iter().enumerate() {
        for desired_item in owned.desired.items_in(VIRTUAL_IPS) {
            let address = address_of(&owned.as_desired(desired_item));
            let saved = owned
                .current
                .get(&desired_item.key)
                .and_then(|it| address_of(it));
            let refuse = |why| {
                Err(Failure::of_item(
                    position,
                    &desired_item.key,
                    "subnet",
                    ErrorKind::Conflict(why),
                ))
            };
            let Some(address) = address.filter(|address| saved != Some(*address)) else {
                continue;
            };
            if let Some(saved) = saved {
                return refuse(format!(
                    "Someone has changed this virtual IP to {saved}. Changing it back would leave that address up.\n\nReplace \
                     the resource with `-replace`."
                ));
            }
            let interfaces = progress.interfaces().await;
            let interfaces = interfaces.map_err(|kind| Failure::of_change(position, kind))?;
            if let Some(why) = interfaces.why_unknown(desired_item.get("interface")) {
                let kind = ErrorKind::Conflict(why + ".");
                return Err(Failure::of_item(
                    position,
                    &desired_item.key,
                    "interface",
                    kind,
                ));
            }
            if let Some(interface) = interfaces
                .all()
                .find(|it| it.has_primary(address) || it.has_static(address))
            {
                return refuse(format!(
                    "{address} is the own address of the interface {}. Deleting this virtual IP would take it off that \
                     interface.\n\nUse the address as it is, or choose another.",
                    interface.identifier
                ));
            }
        }
    }
    Ok(())
}

/// Why a resource's address must stay; `None` if it may go.
async fn why_needed(progress: &Progress<'_>, address: IpAddr) -> Result<Option<String>, ErrorKind> {
    progress.before.require(HAPROXY)?;
    let frontends = progress.projected(&[&FRONTEND]);
    if let Some(frontend) = frontends.iter().find(|it| listens_on(&it.item, address)) {
        return Ok(Some(format!(
            "HAProxy's {} listens on it, and would not start without it.\n\nTake the address off that first, in an apply \
             of its own, also in other workspaces. To move to another address in one apply, set `create_before_destroy` on \
             this resource. If you have only renamed the resource, add a `moved` block.",
            frontend.item
        )));
    }
    let ends = progress.session.firewall.connection_ends();
    if ends.is_some_and(|ends| ends.remote == address) {
        return Ok(Some("The provider reaches the firewall through it.\n\nPoint `url` at another address first.".to_owned()));
    }
    let interfaces = progress.interfaces().await?;
    let interface = interfaces.all().find(|it| it.has_static(address));
    Ok(interface.map(|interface| {
        format!(
            "It is also the own address of the interface {}, which would lose it.\n\nRemove the resource from the state \
             instead.",
            interface.identifier
        )
    }))
}

fn leaving<'a>(owned: &'a OwnedItems<'_>) -> impl Iterator<Item = IpAddr> + 'a {
    owned
        .obsolete
        .iter()
        .filter_map(|keyed| address_of(keyed.item))
}

#[async_trait]
impl Service for VirtualIps {
    fn info(&self) -> &'static ServiceInfo {
        &INFO
    }

    fn item_conflicts(&self, pair: &ItemPair<'_>) -> Vec<Conflict> {
        let address = pair.desired_item.get("subnet");
        let is_held = pair.other.get("subnet") == address;
        Vec::from_iter(is_held.then(|| Conflict::new("subnet", format!("The address {address}"))))
    }

    fn import_id<'a>(&self, item: &'a Item) -> Option<&'a str> {
        Some(item.get("subnet"))
    }

    /// The firewall refuses to delete a CARP address while an alias has its VHID.
    fn deletion_groups<'a>(&self, items: Vec<&'a Item>) -> Vec<Vec<&'a Item>> {
        let (carp, aliases) = items.into_iter().partition(|it| it.get("mode") == "carp");
        vec![aliases, carp]
    }

    async fn refuse_harm(&self, progress: &Progress<'_>) -> Result<(), Failure> {
        refuse_own_address(progress).await?;
        for (position, owned) in progress.owned_before.iter().enumerate() {
            for address in leaving(owned) {
                let kind = match why_needed(progress, address).await {
                    Ok(None) => continue,
                    Ok(Some(why)) => {
                        ErrorKind::InUse(format!("The address {address} is not removed. {why}"))
                    }
                    Err(kind) => kind,
                };
                return Err(Failure::of_change(position, kind));
            }
        }
        Ok(())
    }

    /// The firewall answers "ok" also when an address does not come up, as on an interface that is disabled.
    async fn confirm_reload(&self, progress: &Progress<'_>) -> Result<(), ErrorKind> {
        let items = progress.owned_now.iter().flat_map(|it| it.current.values());
        let addresses: Vec<_> = items.filter_map(|item| address_of(item)).collect();
        if addresses.is_empty() {
            return Ok(());
        }
        let interfaces = progress.interfaces().await?;
        match addresses.into_iter().find(|it| !interfaces.has(*it)) {
            Some(address) => Err(ErrorKind::AddressDown(address)),
            None => Ok(()),
        }
    }
}
