//! What is particular to virtual IPs. Their own actions speak of one `network`, where the model has two fields.

use std::net::IpAddr;

use ipnet::IpNet;

use super::Service;
use super::config::Config;
use super::deletion::InUse;
use super::json::Json;
use super::model::{Item, Model};

pub fn derive(model: &mut Model) {
    for vip in model.items_mut("vip") {
        vip.set(
            "address",
            format!("{}/{}", vip.get("subnet"), vip.get("subnet_bits")),
        );
        let [vhid, base, skew] = ["vhid", "advbase", "advskew"].map(|field| vip.get(field));
        let text = match vip.get("mode") {
            "carp" => format!("{vhid} (freq. {base}/{skew})"),
            _ => vhid.to_owned(),
        };
        vip.set("vhid_txt", text);
    }
}

pub fn as_form(vip: &Item, mut view: Json) -> Json {
    view.take("subnet");
    view.take("subnet_bits");
    view.put("network", vip.get("address").into());
    view
}

/// Gives the address that the next reconfigure takes down. From 26.1 a changed one stays up.
pub fn read_form(
    modern: bool,
    before: Option<&Item>,
    vip: &mut Item,
    sent: &Json,
) -> Option<String> {
    let sent = |field| sent.at(field).and_then(Json::text).unwrap_or_default();
    let network = sent("network");
    if !network.is_empty()
        || (modern && (sent("subnet").is_empty() || sent("subnet_bits").is_empty()))
    {
        let (address, bits) = network.split_once('/').unwrap_or((&network, ""));
        vip.set("subnet", address);
        vip.set("subnet_bits", bits);
    }
    let old = before?.get("subnet");
    (!modern && old != vip.get("subnet")).then(|| old.to_owned())
}

pub fn about_form(
    config: &Config,
    before: Option<&Item>,
    vip: &Item,
    found: &mut Vec<(String, String)>,
) {
    if let Some(before) = before.filter(|before| before.get("subnet") != vip.get("subnet")) {
        found.extend(
            users(config, before)
                .into_iter()
                .map(|user| ("subnet".to_owned(), user)),
        );
    }
    // The complaints about both fields become one array.
    let address: Vec<_> = found
        .extract_if(.., |(field, _)| field.starts_with("subnet"))
        .collect();
    for (_, message) in address {
        found.extend(std::iter::repeat_n(("network".to_owned(), message), 2));
    }
}

pub fn about(model: &Model, vip: &Item, complain: &mut impl FnMut(&str, &str)) {
    let others = || {
        model
            .items("vip")
            .iter()
            .filter(|other| other.uuid != vip.uuid)
    };
    let [address, interface, vhid] = ["subnet", "interface", "vhid"].map(|field| vip.get(field));
    match format!("{address}/{}", vip.get("subnet_bits")).parse::<IpNet>() {
        _ if address.parse::<IpAddr>().is_err() => {
            complain("subnet", "A valid network address is required.")
        }
        Err(_) => complain("subnet_bits", "A valid network subnet is required."),
        Ok(_) if others().any(|other| other.get("subnet") == address) => {
            complain("subnet", "Address already assigned.")
        }
        Ok(IpNet::V4(net)) if net.prefix_len() < 31 && vip.get("mode") != "proxyarp" => {
            if net.addr() == net.network() {
                complain("subnet", "You cannot use the network address.");
            } else if net.addr() == net.broadcast() {
                complain("subnet", "You cannot use the broadcast address.");
            }
        }
        Ok(_) => {}
    }
    let group = others().any(|other| {
        ["mode", "interface", "vhid"].map(|field| other.get(field)) == ["carp", interface, vhid]
    });
    match vip.get("mode") {
        _ if vhid.is_empty() => {}
        "carp" if group => complain(
            "vhid",
            &format!(
                "VHID {vhid} is already in use on interface {interface}. Pick a unique number on this interface."
            ),
        ),
        "ipalias" if !group => complain(
            "vhid",
            &format!("VHID {vhid} must be defined on interface {interface} as a CARP VIP first."),
        ),
        _ => {}
    }
}

fn users(config: &Config, vip: &Item) -> Vec<String> {
    let (address, forwards) = (
        vip.get("subnet"),
        config[Service::PortForward].items("rule").iter(),
    );
    forwards
        .filter(|forward| forward.get("destination.network") == address)
        .map(|forward| {
            format!(
                r#"Address {address} referenced by port forward "{}""#,
                forward.get("descr")
            )
        })
        .collect()
}

pub fn in_use(config: &Config, vip: &Item) -> Option<InUse> {
    let (vhid, mut vips) = (
        vip.get("vhid"),
        config[Service::VirtualIp].items("vip").iter(),
    );
    let shared = vip.get("mode") == "carp"
        && vips.any(|other| other.get("mode") == "ipalias" && other.get("vhid") == vhid);
    InUse::by(users(config, vip).join("<br/>")).or_else(|| {
        shared.then(|| InUse {
            title: "Error".to_owned(),
            message: format!(
                "Cannot delete CARP Virtual IP, IP Alias with VHID Group {vhid} still exists."
            ),
        })
    })
}
