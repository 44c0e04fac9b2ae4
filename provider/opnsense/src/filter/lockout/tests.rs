//! The check against an evaluation of every connection that it cannot rule out.

use super::*;
use ipnet::IpNet;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const PORT: u16 = 8443;
const INTERFACES: [&str; 2] = ["lan", "wan"];
const ADDRESSES: [&str; 3] = ["10.0.0.1", "10.0.1.1", "192.0.2.1"];

fn rule() -> impl Strategy<Value = Item> {
    let network = || select(&["any", "10.0.0.1/32", "10.0.0.0/24", "10.0.0.0/16"][..]);
    let flag = || select(&["0", "1"][..]);
    let fields = [
        ("action", select(&["pass", "block"][..])),
        ("quick", flag()),
        ("sequence", select(&["1", "2", "3", "4"][..])),
        ("interface", select(&["", "lan", "wan"][..])),
        ("protocol", select(&["any", "TCP", "UDP"][..])),
        ("source_net", network()),
        ("source_not", flag()),
        ("destination_net", network()),
        ("destination_port", select(&["", "22", "8000-9000"][..])),
    ];
    let fields = fields.map(|(name, values)| values.prop_map(move |it| (name.into(), it.into())));
    (fields, any::<u64>()).prop_map(|(fields, number)| Item {
        kind: &RULE,
        uuid: format!("{number:016x}"),
        fields: fields
            .into_iter()
            .chain([("enabled".into(), "1".into())])
            .collect(),
    })
}

/// Whether pf passes a connection; `None` if no rule matches it.
fn passes(rules: &[Item], interface: &str, source: &str, destination: &str) -> Option<bool> {
    let holds = |network: &str, address: &str| {
        let address: IpAddr = address.parse().unwrap();
        network == "any" || network.parse::<IpNet>().unwrap().contains(&address)
    };
    let matches = |rule: &&Item| {
        ["", interface].contains(&rule.get("interface"))
            && rule.get("protocol") != "UDP"
            && rule.get("destination_port") != "22"
            && holds(rule.get("source_net"), source) != (rule.get("source_not") == "1")
            && holds(rule.get("destination_net"), destination)
    };
    let mut matching: Vec<_> = rules.iter().filter(matches).collect();
    matching.sort_by_key(|it| {
        (
            !it.get("interface").is_empty(),
            it.get("sequence"),
            &it.uuid,
        )
    });
    let quick = matching.iter().find(|it| it.get("quick") == "1");
    quick
        .or(matching.last())
        .map(|it| it.get("action") == "pass")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(18), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_change_that_is_allowed_keeps_out_no_connection_that_got_in(
        kept in prop::collection::vec(rule(), 0..4),
        removed in prop::collection::vec(rule(), 0..2),
        added in prop::collection::vec(rule(), 0..2),
        known_source in prop::option::of(select(&ADDRESSES[..])),
    ) {
        let (before, after) = ([&kept[..], &removed].concat(), [&kept[..], &added].concat());
        let source = known_source.map(|it| it.parse().unwrap());
        let connection = Connection { source, port: PORT, ..Connection::default() };
        let knowledge = Knowledge { connection, ..Knowledge::default() };
        prop_assert_eq!(knowledge.danger(&before, &before), None);
        if knowledge.danger(&before, &after).is_some() {
            return Ok(());
        }
        let sources = ADDRESSES.into_iter().filter(|it| known_source.is_none_or(|known| known == *it));
        for (source, interface) in sources.flat_map(|source| INTERFACES.map(|it| (source, it))) {
            for destination in ADDRESSES {
                let [was, is] = [&before, &after].map(|it| passes(it, interface, source, destination));
                // Where no rule matches, the firewall's other rules may pass the connection or block it.
                for otherwise in [true, false] {
                    prop_assert!(
                        !was.unwrap_or(otherwise) || is.unwrap_or(otherwise),
                        "from {source} on {interface} to {destination}"
                    );
                }
            }
        }
    }
}
