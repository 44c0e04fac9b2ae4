//! Names in rules that mean nothing on the firewall, found without a save.

use super::{ALIAS, PORT_FORWARD, RULE, port_range};
use crate::{DesiredState, Snapshot, network};

const NETWORK_FIELDS: [&str; 4] = [
    "source_net",
    "destination_net",
    "source.network",
    "destination.network",
];
const PORT_FIELDS: [&str; 2] = ["destination_port", "destination.port"];

/// The services that a port field takes by name, as far as an alias could have that name too.
const SERVICES: &str = "aol auth cvsup domain ftp hbci http https igmpv3lite imap imaps isakmp l2f ldap ldaps msnp nntp \
    ntp openvpn pop3 pop3s pptp radius rfb sip smtp snmp snmptrap ssh submission submissions telnet teredo tftp urd wins";

/// Says which name in the desired rules and forwards is no alias, interface or service.
pub(crate) fn why_name_is_unknown(desired: &DesiredState, snapshot: &Snapshot) -> Option<String> {
    let own = desired.items.iter().filter(|it| it.kind == &ALIAS);
    let saved = snapshot.of(&ALIAS);
    let aliases: Vec<_> = own
        .map(|it| it.get("name"))
        .chain(saved.map(|it| it.get("name")))
        .collect();

    for item in desired
        .items
        .iter()
        .filter(|it| [&RULE, &PORT_FORWARD].contains(&it.kind))
    {
        let interfaces = snapshot.choices(item.kind, "interface");
        let is_network = |name: &str| {
            let is_of =
                |interface: &String| matches!(name.strip_prefix(interface), Some("" | "ip"));
            name == "(self)"
                || network(name).is_some()
                || interfaces.is_empty()
                || interfaces.iter().any(is_of)
        };
        let is_port = |name: &str| {
            port_range(name).is_some()
                || SERVICES.split(' ').any(|it| it.eq_ignore_ascii_case(name))
        };
        let networks = NETWORK_FIELDS.iter().map(|field| item.get(field));
        let ports = PORT_FIELDS.iter().map(|field| item.get(field));
        let mut names = networks
            .filter(|it| !is_network(it))
            .chain(ports.filter(|it| !is_port(it)));
        if let Some(name) = names.find(|it| !matches!(*it, "" | "any") && !aliases.contains(it)) {
            return Some(format!("The firewall has no alias {name:?}"));
        }
    }
    None
}
