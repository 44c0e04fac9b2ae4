//! The kernel's bonding options, as NMState takes them. Its CRD checks nothing of a desired state, so a mistake would show
//! only on the node.

use super::spec::Port;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Path};

enum Values {
    /// A whole number up to this.
    Number(u32),
    Switch,
    /// One of these words, or its position among them.
    Word(&'static [&'static str]),
    Text,
}

const ANY_NUMBER: Values = Values::Number(u32::MAX);
const OPTIONS: [(&str, Values); 27] = [
    ("ad_actor_sys_prio", Values::Number(65535)),
    ("ad_actor_system", Values::Text),
    ("ad_select", Values::Word(&["stable", "bandwidth", "count"])),
    ("ad_user_port_key", Values::Number(65535)),
    ("all_slaves_active", Values::Word(&["dropped", "delivered"])),
    ("arp_all_targets", Values::Word(&["any", "all"])),
    ("arp_interval", ANY_NUMBER),
    ("arp_ip_target", Values::Text),
    ("arp_missed_max", Values::Number(255)),
    (
        "arp_validate",
        Values::Word(&[
            "none",
            "active",
            "backup",
            "all",
            "filter",
            "filter_active",
            "filter_backup",
        ]),
    ),
    ("balance-slb", Values::Switch),
    ("downdelay", ANY_NUMBER),
    ("fail_over_mac", Values::Word(&["none", "active", "follow"])),
    ("lacp_rate", Values::Word(&["slow", "fast"])),
    ("lp_interval", ANY_NUMBER),
    ("miimon", ANY_NUMBER),
    ("min_links", ANY_NUMBER),
    ("num_grat_arp", Values::Number(255)),
    ("num_unsol_na", Values::Number(255)),
    ("packets_per_slave", ANY_NUMBER),
    ("primary", Values::Text),
    (
        "primary_reselect",
        Values::Word(&["always", "better", "failure"]),
    ),
    ("resend_igmp", ANY_NUMBER),
    ("tlb_dynamic_lb", Values::Switch),
    ("updelay", ANY_NUMBER),
    ("use_carrier", Values::Switch),
    (
        "xmit_hash_policy",
        Values::Word(&[
            "layer2",
            "layer3+4",
            "layer2+3",
            "encap2+3",
            "encap3+4",
            "vlan+srcmac",
        ]),
    ),
];

fn values_of(name: &str) -> Option<Values> {
    OPTIONS
        .into_iter()
        .find(|(known, _)| *known == name)
        .map(|(_, values)| values)
}

/// An option's value as the desired state spells it.
pub fn typed(name: &str, value: &str) -> Json {
    match values_of(name) {
        Some(Values::Number(_) | Values::Switch) => {
            serde_json::from_str(value).unwrap_or_else(|_| value.into())
        }
        _ => value.into(),
    }
}

fn invalid(name: &str, detail: impl Into<String>) -> Result<(), Diagnostic> {
    Diagnostic::invalid(Path::from("options").key(name), detail)
}

pub fn known_options(options: &BTreeMap<String, String>, ports: &[Port]) -> Result<(), Diagnostic> {
    options.iter().try_for_each(|(name, value)| {
        let expected = match values_of(name) {
            None => {
                let names = OPTIONS.map(|(name, _)| name).join(", ");
                return invalid(name, format!("NMState knows these: {names}."));
            }
            Some(Values::Number(most)) if !value.parse::<u32>().is_ok_and(|it| it <= most) => {
                format!("a whole number up to {most}")
            }
            Some(Values::Switch) if value.parse::<bool>().is_err() => "true or false".to_owned(),
            Some(Values::Word(words))
                if !words
                    .iter()
                    .zip(0..)
                    .any(|(word, at)| word == value || format!("{at}") == *value) =>
            {
                format!("one of {}", words.join(", "))
            }
            Some(_) if name == "primary" && ports.iter().all(|port| port.to_string() != *value) => {
                return invalid(name, format!("{value:?} is not one of `ports`."));
            }
            Some(_) => return Ok(()),
        };
        invalid(name, format!("Expected {expected}, not {value:?}."))
    })
}

/// Refuses options that contradict the mode, `mac_from` or each other.
pub fn options_fit(
    mode: &str,
    options: &BTreeMap<String, String>,
    mac_from: &Option<Port>,
) -> Result<(), Diagnostic> {
    let value = |name: &str| options.get(name).map_or("", String::as_str);
    let is_on = |name: &str| !matches!(value(name), "" | "0" | "false");
    options.keys().try_for_each(|name| {
        let detail = match name.as_str() {
            "arp_interval" if is_on(name) && is_on("miimon") => {
                "A bond watches its links by ARP or by `miimon`, not both."
            }
            "arp_interval"
                if is_on(name) && ["802.3ad", "balance-tlb", "balance-alb"].contains(&mode) =>
            {
                "In this `mode` a bond watches its links only by `miimon`."
            }
            "lacp_rate" if mode != "802.3ad" => "It is only for `mode = \"802.3ad\"`.",
            "balance-slb"
                if is_on(name)
                    && (mode != "balance-xor"
                        || !matches!(value("xmit_hash_policy"), "vlan+srcmac" | "5")) =>
            {
                "It needs `mode = \"balance-xor\"` and `xmit_hash_policy = \"vlan+srcmac\"`."
            }
            "ad_actor_system" if value(name).to_uppercase().starts_with("01:00:5E") => {
                "It cannot be a multicast address."
            }
            "fail_over_mac"
                if matches!(value(name), "active" | "1")
                    && mode == "active-backup"
                    && mac_from.is_some() =>
            {
                "The bond then takes the active port's MAC address, so it cannot have `mac_from`."
            }
            _ => return Ok(()),
        };
        invalid(name, detail)
    })
}
