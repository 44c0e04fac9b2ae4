//! Reading `config.xml`. Public files from real firewalls are read in the acceptance tests.

#![cfg(test)]

use harmony_opnsense::config_xml::{
    Config, DhcpServer, Error, MAX_BYTES, MAX_DEPTH, Position, Problem,
};
use proptest::prelude::*;

const SAMPLE: &str = include_str!("config_xml/firewall.xml");

fn sample() -> Config {
    Config::from_text(SAMPLE).unwrap()
}

fn inside(sections: &str) -> Config {
    Config::from_text(&format!("<opnsense>{sections}</opnsense>")).unwrap()
}

fn or_dash(value: &Option<impl ToString>) -> String {
    value.as_ref().map_or("-".into(), ToString::to_string)
}

fn at(line: u64, column: u64) -> Position {
    Position { line, column }
}

#[test]
fn interfaces_have_a_mode_and_only_static_ones_an_address() {
    let config = sample();
    assert_eq!(
        [or_dash(&config.hostname), or_dash(&config.domain)],
        ["gate", "example.test"]
    );
    let rows = config.interfaces.iter().map(|it| {
        let v4 = [
            or_dash(&it.ipv4_mode),
            or_dash(&it.ipv4_address),
            or_dash(&it.ipv4_prefix),
        ]
        .join(" ");
        let v6 = [
            or_dash(&it.ipv6_mode),
            or_dash(&it.ipv6_address),
            or_dash(&it.ipv6_prefix),
        ]
        .join(" ");
        format!(
            "{} {} {} {}, {v4}, {v6}",
            it.name,
            or_dash(&it.device),
            it.enabled,
            it.is_virtual
        )
    });
    let expected = [
        "wan igc0 true false, dhcp - -, 6rd - -",
        "lan igc1 true false, static 192.168.1.1 24, static 2001:db8::1 64",
        "opt1 vlan01 false false, static 10.0.20.1 24, - - -",
        "lo0 lo0 true true, static 127.0.0.1 8, - - -",
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    assert_eq!(
        config.interfaces[1].description.as_deref(),
        Some("Café & office")
    );
}

#[test]
fn mappings_are_the_ipv4_ones_with_a_mac_from_all_three_servers() {
    let config = sample();
    let rows = config.static_mappings.iter().map(|it| {
        let rest = [
            or_dash(&it.interface),
            or_dash(&it.ip),
            or_dash(&it.hostname),
            or_dash(&it.domain),
        ]
        .join(" ");
        format!("{:?} {} {rest} {}", it.source, it.mac, it.enabled)
    });
    let expected = [
        "Isc 02:00:00:aa:00:01 lan 192.168.1.20 cp0 - true",
        "Isc 02:00:00:aa:00:02 lan 192.168.1.20 cp0 - true",
        "Isc 02:00:00:aa:00:03 lan 192.168.1.21 - - true",
        "Isc 02:00:00:aa:00:04 lan - guest - true",
        "Isc 02:00:00:aa:00:03 opt1 10.0.20.21 - lab.example.test false",
        "Isc 02:00:00:aa:00:05 opt1 10.0.20.22 scope lab.example.test false",
        "Dnsmasq 02:00:00:bb:00:01 lan 192.168.1.30 nas - true",
        "Dnsmasq 02:00:00:bb:00:02 lan 192.168.1.30 nas - true",
        "Dnsmasq 02:00:00:bb:00:04 - - - - false",
        "Kea 02:00:00:cc:00:01 opt1 10.0.20.40 camera kea.example.test false",
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
    assert!(config.warnings.is_empty());
}

#[test]
fn port_forwards_of_both_forms_come_in_the_order_that_they_apply() {
    let rules = sample().nat_rules;
    let rows = rules.iter().map(|it| {
        let [from, to] = [&it.source, &it.destination].map(|side| {
            format!(
                "{}{}:{}",
                if side.inverted { "!" } else { "" },
                side.address,
                or_dash(&side.port)
            )
        });
        let (name, target, port) = (
            or_dash(&it.description),
            or_dash(&it.target),
            or_dash(&it.local_port),
        );
        let interfaces = it.interfaces.join("+");
        format!(
            "{name} {} {} {interfaces} {} {from} {to} {target}:{port}",
            it.enabled, it.no_redirect, it.protocol
        )
    });
    let expected = [
        "Web true false wan tcp any:- wanip:443 192.168.1.20:8443",
        "Exemption false true lan any any:- any:- -:-",
        "Legacy true false wan+opt1 tcp/udp !blocked:- any:25-26 mail_host:mail_ports",
    ];
    assert_eq!(rows.collect::<Vec<_>>(), expected);
}

#[test]
fn frontends_name_their_backend_and_its_servers() {
    let [api, spare] = &sample().haproxy_frontends[..] else {
        panic!()
    };
    assert_eq!(api.bind, ["192.168.1.1:6443", "[2001:db8::1]:6443"]);
    assert_eq!(
        (api.enabled, &*api.mode, api.default_backend.as_deref()),
        (true, "tcp", Some("masters"))
    );
    let servers: Vec<_> = api
        .servers
        .iter()
        .map(|it| (&*it.name, it.port, it.enabled))
        .collect();
    assert_eq!(servers, [("cp1", None, false), ("cp0", Some(6443), true)]);
    assert_eq!(
        (
            spare.enabled,
            &*spare.mode,
            &spare.default_backend,
            spare.servers.len()
        ),
        (false, "http", &None, 0)
    );
}

#[test]
fn placeholders_are_no_entries() {
    let config = sample();
    let ([bridge], [vlan]) = (&config.bridges[..], &config.vlans[..]) else {
        panic!()
    };
    assert_eq!(bridge.members, ["lan", "opt1"]);
    assert_eq!(
        (vlan.parent.as_deref(), vlan.tag, vlan.priority),
        (Some("igc1"), Some(20), Some(3))
    );
    let empty = "<system/><interfaces><lan/></interfaces><dhcpd><lan><staticmap/></lan></dhcpd><nat><rule/></nat>\
        <dnsmasq><hosts/></dnsmasq><OPNsense><Kea/><HAProxy><frontends><frontend/></frontends></HAProxy></OPNsense>";
    assert_eq!(inside(empty), Config::default());
    assert_eq!(Config::from_text("<opnsense/>"), Ok(Config::default()));
}

#[test]
fn no_secret_is_kept() {
    assert!(!format!("{:?}", sample()).contains("s3cret"));
}

#[test]
fn the_way_a_file_was_saved_changes_nothing() {
    let declaring = |name: &str| SAMPLE.replacen("?>", &format!(" encoding='{name}'?>"), 1);
    let utf16 = |text: &str, order: fn(u16) -> [u8; 2]| {
        text.encode_utf16().flat_map(order).collect::<Vec<_>>()
    };
    let texts = [
        format!("\u{feff}{SAMPLE}"),
        format!("\n\n  {SAMPLE}\n\n<!-- end -->"),
        SAMPLE.replace('\n', "\r\n"),
        SAMPLE.replace('\n', "\r"),
        SAMPLE.replace('\n', ""),
        SAMPLE.replace("<?xml version=\"1.0\"?>", ""),
        SAMPLE.replace(
            "<opnsense>",
            "<!-- <pfsense> --><?editor x?><!DOCTYPE opnsense><opnsense xmlns:x='urn:x'>",
        ),
        SAMPLE.replace("Café &amp; office", "<![CDATA[Café & office]]>"),
        SAMPLE
            .replace(
                "Café &amp; office",
                "\n  Caf&#xE9; <!-- a --> <?b c?>&#38;<![CDATA[ ]]>office\n",
            )
            .replace("> <?", "><?"),
        declaring("UTF-16"),
    ];
    for text in &texts {
        assert_eq!(Config::from_text(text), Ok(sample()), "{text}");
        assert_eq!(Config::from_bytes(text.as_bytes()), Ok(sample()), "{text}");
    }
    let files = [
        utf16(&format!("\u{feff}{}", declaring("UTF-8")), u16::to_le_bytes),
        utf16(&format!("\u{feff}{SAMPLE}"), u16::to_be_bytes),
        utf16(SAMPLE, u16::to_le_bytes),
        utf16(SAMPLE, u16::to_be_bytes),
        declaring("ISO-8859-1")
            .chars()
            .map(|c| u8::try_from(c).unwrap())
            .collect(),
        declaring("latin-1")
            .chars()
            .map(|c| u8::try_from(c).unwrap())
            .collect(),
    ];
    for (index, file) in files.iter().enumerate() {
        assert_eq!(Config::from_bytes(file), Ok(sample()), "file {index}");
    }
    assert_eq!(Config::from_text(&declaring("ISO-8859-1")), Ok(sample()));
}

#[test]
fn known_names_inside_unknown_or_same_named_elements_are_not_misread() {
    let decoys = "<extra><hostname>x</hostname><mac>02:00:00:00:00:99</mac><extra><if>x</if></extra></extra>";
    for parent in [
        "opnsense",
        "system",
        "staticmap",
        "hosts",
        "nat",
        "source",
        "vlan",
        "dhcp4",
        "frontend",
        "mac",
    ] {
        let end = format!("</{parent}>");
        let text = SAMPLE.replace(
            &end,
            &format!("{decoys}<{parent}>{decoys}<{parent}/>{end}{end}"),
        );
        assert_eq!(Config::from_text(&text), Ok(sample()), "{parent}");
    }
    let config =
        inside("<interfaces>text<interfaces><if>em0</if><interfaces/></interfaces></interfaces>");
    assert_eq!(
        (config.interfaces.len(), &*config.interfaces[0].name),
        (1, "interfaces")
    );
}

#[test]
fn repeated_sections_are_joined_and_the_first_value_counts() {
    let config = inside(
        "<system><hostname/><hostname>a</hostname><hostname>b</hostname></system><system><domain>c</domain></system>
         <bridges><bridged><members>lan</members><members>opt1</members></bridged></bridges><bridges/>",
    );
    assert_eq!(
        [or_dash(&config.hostname), or_dash(&config.domain)],
        ["a", "c"]
    );
    assert_eq!(config.bridges[0].members, ["lan", "opt1"]);
}

#[test]
fn macs_of_any_usual_spelling_come_out_alike() {
    for mac in [
        "02:0A:00:00:00:FF",
        "02-0a-00-00-00-ff",
        "020a.0000.00ff",
        "020A000000FF",
        "2:a:0:0:0:ff",
    ] {
        let config = inside(&format!(
            "<dnsmasq><hosts><hwaddr>{mac}</hwaddr></hosts></dnsmasq>"
        ));
        let mapping = &config.static_mappings[0];
        assert_eq!(
            (mapping.source, &*mapping.mac),
            (DhcpServer::Dnsmasq, "02:0a:00:00:00:ff")
        );
    }
}

#[test]
fn an_invalid_value_is_reported_and_hides_nothing_else() {
    let text = SAMPLE
        .replace("02:00:00:AA:00:01", "s3cret")
        .replace("10.0.20.40", "10.0.20.400");
    let config = Config::from_text(&text.replace("<tag>20", "<tag>-20")).unwrap();
    let expected = [
        "ISC mapping 1 of lan has an invalid <mac>.",
        "Kea reservation 1 has an invalid <ip_address>.",
        "VLAN 2 has an invalid <tag>.",
    ];
    assert_eq!(config.warnings, expected);
    assert_eq!(config.static_mappings, sample().static_mappings[1..9]);
    assert_eq!(config.vlans[0].tag, None);
}

#[test]
fn other_input_is_named_and_placed_but_never_quoted() {
    let cases: [(&[u8], _, _); 18] = [
        (b"\n  {\"key\": \"s3cret\"}", at(2, 3), Problem::NotXml),
        (b"\x1f\x8b\x08s3cret", at(1, 1), Problem::NotXml),
        (
            b"---- BEGIN config.xml ----\nVersion: OPNsense\n\ns3cret",
            at(1, 1),
            Problem::Encrypted,
        ),
        (
            b"<!doctype html>\n<html><input value=s3cret>",
            at(1, 1),
            Problem::Html,
        ),
        (
            b"<?xml version='1.0'?>\n<pfsense/>",
            at(2, 1),
            Problem::PfSense,
        ),
        (b"<s3cret/>", at(1, 1), Problem::OtherRoot),
        (
            b"<opnsense xmlns='urn:s3cret'/>",
            at(1, 1),
            Problem::Namespace,
        ),
        (
            b"\n<!DOCTYPE opnsense [<!ENTITY a 's3cret'>]><opnsense>&a;</opnsense>",
            at(2, 21),
            Problem::Declarations,
        ),
        (
            b"<!DOCTYPE opnsense [<!ENTITY a SYSTEM 's3cret.txt'>]><opnsense/>",
            at(1, 21),
            Problem::Declarations,
        ),
        (
            b"<?xml version='1.0' encoding='s3cret'?><opnsense/>",
            at(1, 21),
            Problem::UnknownEncoding,
        ),
        (
            b"<opnsense>\r\n<a>s3cret\xe9</a></opnsense>",
            at(2, 10),
            Problem::Encoding("UTF-8"),
        ),
        (b"<?xml version='1.0'?>\n", at(2, 1), Problem::NoRoot),
        (
            b"<opnsense>\n <prv>s3cret",
            at(2, 13),
            Problem::Truncated(at(2, 2)),
        ),
        (
            b"<opnsense>\n<a>x<s3cret></a></opnsense>",
            at(2, 16),
            Problem::Mismatched(at(2, 5)),
        ),
        (
            b"<opnsense>\n<a>&s3cret;</a></opnsense>",
            at(2, 11),
            Problem::Entity,
        ),
        (
            b"<opnsense>\n<a>\x01s3cret</a></opnsense>",
            at(2, 4),
            Problem::Malformed,
        ),
        (b"<opnsense/>\ns3cret", at(2, 1), Problem::Trailing),
        (b"<opnsense/>\n<opnsense/>", at(2, 1), Problem::Trailing),
    ];
    let (found, expected): (Vec<_>, Vec<_>) = cases
        .into_iter()
        .map(|(input, place, problem)| {
            (
                Config::from_bytes(input).unwrap_err(),
                Error::At(place, problem),
            )
        })
        .unzip();
    assert_eq!(found, expected);
    assert!(
        found
            .iter()
            .all(|error| !format!("{error} {error:?}").contains("s3cret"))
    );
    assert_eq!(Config::from_text("\u{feff} \n"), Err(Error::Empty));
}

#[test]
fn a_file_cut_anywhere_is_reported_as_cut() {
    let text =
        "<?xml version='1.0'?><opnsense><!-- c --><a b='c'>d&amp;<![CDATA[e]]></a><f/></opnsense>";
    for end in 1..text.len() {
        let error = Config::from_text(&text[..end]).unwrap_err();
        assert!(
            matches!(error, Error::At(_, Problem::Truncated(_) | Problem::NoRoot)),
            "{}: {error}",
            &text[..end]
        );
    }
}

#[test]
fn entities_that_would_fill_the_memory_are_never_expanded() {
    let levels: String = (1..12)
        .map(|n| format!("<!ENTITY % e{n} '{}'>", format!("%e{};", n - 1).repeat(10)))
        .collect();
    let text = format!("<!DOCTYPE opnsense [<!ENTITY % e0 'aaaaaaaa'>{levels}]><opnsense/>");
    assert_eq!(
        Config::from_text(&text),
        Err(Error::At(at(1, 21), Problem::Declarations))
    );
    assert_eq!(
        inside("<notes><![CDATA[<!ENTITY a 'b'>]]></notes>"),
        Config::default()
    );
}

#[test]
fn nesting_and_size_have_limits() {
    let nested = |depth: usize| {
        let (open, close) = ("<system>".repeat(depth - 1), "</system>".repeat(depth - 1));
        Config::from_text(&format!("<opnsense>{open}{close}</opnsense>"))
    };
    assert_eq!(nested(MAX_DEPTH), Ok(Config::default()));
    for depth in [MAX_DEPTH + 1, 200_000] {
        assert_eq!(
            nested(depth),
            Err(Error::At(at(1, 11 + 8 * 63), Problem::TooDeep))
        );
    }
    let mut large = vec![b'x'; MAX_BYTES];
    assert_eq!(
        Config::from_bytes(&large),
        Err(Error::At(at(1, 1), Problem::NotXml))
    );
    large.push(b'x');
    assert_eq!(Config::from_bytes(&large), Err(Error::TooLarge));
}

proptest! {
    #[test]
    fn damage_gives_a_result_or_a_placed_error(
        start in 0..SAMPLE.len(),
        length in 0..40_usize,
        patch in "[<>/&;!?\\[\\]'\"=: a-cé-]{0,6}",
    ) {
        let bytes = SAMPLE.as_bytes();
        let damaged = [&bytes[..start], patch.as_bytes(), &bytes[bytes.len().min(start + length)..]].concat();
        prop_assert!(matches!(Config::from_bytes(&damaged), Ok(_) | Err(Error::At(..))));
    }
}
