//! `data "harmony_opnsense_config"`.

use std::fs;

use acceptance_tests::firewall::{Firewall, Privilege, Service};
use acceptance_tests::process::repository;
use acceptance_tests::{Context, Scenario, Workspace, items, quoted, scenarios, upstream_file};
use anyhow::Result;
use serde_json::{Value, json};

pub fn all() -> Vec<Scenario> {
    scenarios![
        content_is_read_with_no_connection_and_never_shown: both,
        a_path_reads_any_encoding_and_keeps_secrets_out_of_the_state: both,
        content_that_is_known_only_at_apply_is_read_then: both,
        other_input_is_refused_with_its_place_and_never_quoted: both,
        misused_arguments_are_explained,
        an_invalid_value_is_a_warning,
        public_files_give_what_another_parser_finds: both,
        the_firewall_is_read_in_one_call_with_one_privilege: both,
        a_firewall_that_gives_no_config_says_why,
        the_example_moves_isc_mappings_to_dnsmasq: both,
    ]
}

/// Each of its secrets starts with `s3cret`.
const SAMPLE: &str = include_str!("../../../provider/opnsense/tests/config_xml/firewall.xml");
const ADDRESS: &str = "data.harmony_opnsense_config.this";

fn data(arguments: &str) -> String {
    format!("data \"harmony_opnsense_config\" \"this\" {{\n{arguments}\n}}\n")
}

fn column(list: &Value, name: &str) -> Value {
    items(list).map(|item| item[name].clone()).collect()
}

fn workspace_on(cx: &Context, firewall: &Firewall) -> Result<Workspace> {
    Ok(cx.workspace()?.on_firewall(firewall))
}

fn content_is_read_with_no_connection_and_never_shown(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?.traced();
    ws.file(
        "config.xml",
        format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n")),
    )?;
    let output = format!("output \"name\" {{ value = {ADDRESS}.hostname }}");
    ws.write(data("content = file(\"config.xml\")") + &output)?
        .apply()?
        .omits(&["s3cret", "invalid values"])?;
    assert_eq!(ws.output("name")?, "gate");
    ws.run(&["show"])?
        .says(&["(sensitive value)"])?
        .omits(&["s3cret"])?;
    ws.expect_no_changes()?;
    assert!(!ws.log()?.contains("s3cret"));

    let config = ws.resource(ADDRESS)?;
    assert_eq!(
        column(&config["interfaces"], "name"),
        json!(["wan", "lan", "opt1", "lo0"])
    );
    assert_eq!(
        config["static_mappings"][0],
        json!({
            "source": "isc", "interface": "lan", "mac": "02:00:00:aa:00:01", "ip": "192.168.1.20", "hostname": "cp0",
            "domain": null, "description": "First port", "enabled": true,
        })
    );
    assert_eq!(
        [
            &config["static_mappings"][6]["source"],
            &config["static_mappings"][9]["source"]
        ],
        ["dnsmasq", "kea"]
    );
    assert_eq!(
        column(&config["nat_rules"], "local_port"),
        json!(["8443", null, "mail_ports"])
    );
    assert_eq!(
        config["nat_rules"][0]["destination"],
        json!({ "address": "wanip", "port": "443", "inverted": false })
    );
    assert_eq!(
        config["bridges"],
        json!([{ "device": "bridge0", "members": ["lan", "opt1"], "description": null }])
    );
    assert_eq!(
        config["vlans"],
        json!([{ "device": "vlan01", "parent": "igc1", "tag": 20, "priority": 3, "description": "Lab" }])
    );
    assert_eq!(
        column(&config["haproxy_frontends"][0]["servers"], "port"),
        json!([null, 6443])
    );
    Ok(())
}

fn a_path_reads_any_encoding_and_keeps_secrets_out_of_the_state(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    let utf16: Vec<_> = format!("\u{feff}{SAMPLE}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    ws.file("my backups/config.xml", utf16)?;
    ws.write(data("path = \"${path.module}/my backups/config.xml\""))?
        .apply()?;
    assert_eq!(
        ws.resource(ADDRESS)?["interfaces"][1]["description"],
        "Café & office"
    );
    assert!(!ws.state()?.to_string().contains("s3cret"));
    Ok(())
}

fn content_that_is_known_only_at_apply_is_read_then(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    let later = "resource \"terraform_data\" \"name\" { input = \"late\" }\n";
    let xml =
        "<opnsense><system><hostname>${terraform_data.name.output}</hostname></system></opnsense>";
    ws.write(data(&format!("content = \"{xml}\"")) + later)?
        .apply()?;
    let config = ws.resource(ADDRESS)?;
    assert_eq!(
        (&config["hostname"], &config["static_mappings"]),
        (&json!("late"), &json!([]))
    );
    Ok(())
}

fn other_input_is_refused_with_its_place_and_never_quoted(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    let deep = format!("<opnsense>{}", "<a>".repeat(10_000));
    for (content, complaint) in [
        (
            "<opnsense>\n<prv>s3cret",
            "line 2, column 12: the document ends inside the element that starts at line 2",
        ),
        (
            "<opnsense><a>x<s3cret></a></opnsense>",
            "line 1, column 26: this closing tag does not match",
        ),
        (
            "<pfsense><a>s3cret</a></pfsense>",
            "line 1, column 1: this is a pfSense configuration",
        ),
        (
            "---- BEGIN config.xml ----\ns3cret",
            "this is an encrypted backup",
        ),
        (
            "<!doctype html><input value=s3cret>",
            "this is an HTML page",
        ),
        (
            "<!DOCTYPE opnsense [<!ENTITY a 's3cret'>]><opnsense/>",
            "such as entities",
        ),
        (&deep, "the limit of 64 levels"),
        ("", "It is empty"),
    ] {
        ws.write(data(&format!("content = {}", quoted(content))))?;
        ws.fails(&["plan"])?
            .complains(&["`content` is not an OPNsense config.xml", complaint])?
            .omits(&["s3cret"])?;
    }
    Ok(())
}

fn misused_arguments_are_explained(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    ws.file("config.xml", SAMPLE)?;
    fs::File::create(ws.dir().join("huge.xml"))?.set_len(65 << 20)?;
    for (command, arguments, complaint) in [
        (
            "validate",
            "content = \"<opnsense/>\"\nfirewall = \"edge\"",
            "Set only one of",
        ),
        (
            "validate",
            "content = \"<opnsense/>\"\npath = \"config.xml\"",
            "Set only one of",
        ),
        ("plan", "content = \"config.xml\"", "Give that as `path`"),
        ("plan", "path = file(\"config.xml\")", "without file()"),
        (
            "plan",
            "path = \"missing.xml\"",
            "\"missing.xml\": No such file",
        ),
        ("plan", "path = \"huge.xml\"", "the limit of 64 MiB"),
        ("plan", "", "HARMONY_OPNSENSE_URL"),
    ] {
        ws.write(data(arguments))?
            .fails(&[command])?
            .complains(&[complaint])?
            .omits(&["s3cret"])?;
    }
    Ok(())
}

fn an_invalid_value_is_a_warning(cx: &Context) -> Result<()> {
    let ws = cx.workspace()?;
    ws.file("config.xml", SAMPLE.replace("02:00:00:AA:00:01", "s3cret"))?;
    let run = ws.write(data("path = \"config.xml\""))?.apply()?;
    run.says(&[
        "Warning: The config.xml has invalid values",
        "ISC mapping 1 of lan has an invalid <mac>",
    ])?
    .omits(&["s3cret"])?;
    assert_eq!(items(&ws.resource(ADDRESS)?["static_mappings"]).count(), 9);
    Ok(())
}

/// The expected values were read from the same files with Python's ElementTree.
fn public_files_give_what_another_parser_finds(cx: &Context) -> Result<()> {
    let lists = [
        "interfaces",
        "static_mappings",
        "nat_rules",
        "bridges",
        "vlans",
        "haproxy_frontends",
    ];
    let files = [
        (
            "configs/appliance-22.4.xml",
            Some("OPNsense"),
            [2, 0, 0, 0, 0, 0],
        ),
        (
            "configs/bridge-staticmap-no-hostname.xml",
            Some("host.example.com"),
            [5, 1, 0, 1, 1, 0],
        ),
        ("configs/configd-test.xml", None, [3, 0, 0, 0, 0, 0]),
        (
            "configs/dnsmasq-hosts-vlans-nat-25.xml",
            Some("supergate"),
            [8, 11, 3, 0, 5, 0],
        ),
        (
            "configs/factory-24.7.xml",
            Some("OPNsense"),
            [2, 0, 0, 0, 0, 0],
        ),
        (
            "configs/factory-26.7.xml",
            Some("OPNsense"),
            [2, 0, 0, 0, 0, 0],
        ),
        (
            "configs/isc-12-scopes.xml",
            Some("OPNsense"),
            [14, 1, 0, 0, 0, 0],
        ),
        (
            "configs/nat-missing-fields.xml",
            Some("legacy-port-forwards-test"),
            [3, 0, 3, 0, 0, 0],
        ),
        ("okd-config.xml", Some("OPNsense"), [2, 0, 0, 0, 0, 4]),
    ];
    let ws = cx.workspace()?;
    for (name, ..) in files {
        ws.file(name, fs::read(upstream_file(&format!("opnsense/{name}"))?)?)?;
    }
    let output = format!("output \"all\" {{\nvalue = {ADDRESS}\nsensitive = true\n}}");
    ws.write(data("for_each = fileset(\".\", \"**/*.xml\")\ncontent = file(each.key)") + &output)?;
    ws.apply()?.omits(&["invalid values"])?;
    let all = ws.output("all")?;
    for (name, hostname, counts) in files {
        let found = (
            all[name]["hostname"].as_str(),
            lists.map(|list| items(&all[name][list]).count()),
        );
        assert_eq!(found, (hostname, counts), "{name}");
    }

    let mapping = |file: &str, index: usize| {
        let mapping = &all[file]["static_mappings"][index];
        json!(["source", "mac", "ip", "hostname"].map(|name| &mapping[name]))
    };
    let [_, bridged, _, dnsmasq, _, _, isc, nat, okd] = files.map(|(name, ..)| name);
    assert_eq!(
        mapping(bridged, 0),
        json!(["isc", "02:00:00:00:00:02", "10.22.1.100", null])
    );
    assert_eq!(
        mapping(isc, 0),
        json!(["isc", "aa:bb:cc:dd:ee:ff", "10.1.1.100", "myLaptop"])
    );
    assert_eq!(
        mapping(dnsmasq, 10),
        json!([
            "dnsmasq",
            "84:3e:1d:00:00:0b",
            "192.168.150.3",
            "bedroom-tcl"
        ])
    );
    assert_eq!(all[dnsmasq]["static_mappings"][10]["interface"], "opt5");
    assert_eq!(
        all[bridged]["bridges"][0]["members"],
        json!(["lan", "opt1"])
    );
    assert_eq!(all[dnsmasq]["vlans"][1]["tag"], 100);
    assert_eq!(
        column(&all[dnsmasq]["nat_rules"], "local_port"),
        json!(["32400", "443", "80"])
    );
    assert_eq!(
        column(&all[nat]["nat_rules"], "target"),
        json!(["192.168.10.50", "MAIL_HOST", null])
    );
    assert_eq!(
        column(&all[nat]["nat_rules"], "local_port"),
        json!(["8443", "MAIL_PORTS", null])
    );
    assert_eq!(
        column(&all[nat]["nat_rules"], "enabled"),
        json!([true, true, false])
    );
    assert_eq!(
        all[nat]["nat_rules"][1]["source"],
        json!({ "address": "TRUSTED_NETS", "port": null, "inverted": true })
    );
    let frontends = &all[okd]["haproxy_frontends"];
    assert_eq!(
        column(frontends, "bind"),
        json!([
            ["0.0.0.0:80"],
            ["0.0.0.0:443"],
            ["0.0.0.0:22623"],
            ["0.0.0.0:6443"]
        ])
    );
    assert_eq!(
        items(frontends)
            .map(|it| items(&it["servers"]).count())
            .collect::<Vec<_>>(),
        [13, 13, 3, 3]
    );
    Ok(())
}

fn the_firewall_is_read_in_one_call_with_one_privilege(cx: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    firewall.serve_config_xml(SAMPLE);
    let key = firewall.key(&[Privilege::Backup])?;
    let ws = workspace_on(cx, &firewall)?.traced();
    let ws = ws
        .env("HARMONY_OPNSENSE_API_KEY", key.key)
        .env("HARMONY_OPNSENSE_API_SECRET", key.secret);
    ws.write(data(""))?.apply()?;
    let calls: Vec<_> = firewall.calls().into_iter().map(|call| call.path).collect();
    assert_eq!(calls, ["core/backup/download/this"]);
    assert_eq!(ws.resource(ADDRESS)?["hostname"], "gate");
    assert!(!ws.state()?.to_string().contains("s3cret") && !ws.log()?.contains("s3cret"));
    Ok(())
}

fn a_firewall_that_gives_no_config_says_why(cx: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let ws = cx.workspace()?;
    let provider = format!(
        "provider \"harmony\" {{\n{}\n}}\n",
        firewall.block("name = \"edge\"")
    );
    ws.write(provider + &data("firewall = \"edge\""))?;
    firewall.serve_config_xml("");
    ws.fails(&["plan"])?
        .complains(&["\"edge\" has no configuration history", "backup count"])?;
    firewall.serve_config_xml("<opnsense><prv>s3cret");
    ws.fails(&["plan"])?
        .complains(&["sent no readable config.xml", "cut off"])?
        .omits(&["s3cret"])?;

    let key = firewall.key(&[Privilege::Haproxy])?;
    let ws = workspace_on(cx, &firewall)?;
    let ws = ws
        .env("HARMONY_OPNSENSE_API_KEY", key.key)
        .env("HARMONY_OPNSENSE_API_SECRET", key.secret);
    ws.write(data(""))?
        .fails(&["plan"])?
        .complains(&["Configuration History"])?;
    Ok(())
}

fn the_example_moves_isc_mappings_to_dnsmasq(cx: &Context) -> Result<()> {
    let firewall = Firewall::start()?;
    let config = SAMPLE.replace("<hostname/>", "<hostname>CP0</hostname>");
    firewall.serve_config_xml(&config);
    let ws = workspace_on(cx, &firewall)?;
    ws.file("versions.tf", "")?;
    ws.write(fs::read_to_string(
        repository().join("examples/isc-to-dnsmasq/main.tf"),
    )?)?
    .apply()?;
    let hosts = firewall.items(Service::Dnsmasq, "host");
    let mut hosts: Vec<_> = hosts
        .iter()
        .map(|host| ["ip", "host", "hwaddr"].map(|name| host.get(name)))
        .collect();
    hosts.sort();
    let expected = [
        ["10.0.20.22", "scope", "02:00:00:aa:00:05"],
        ["192.168.1.20", "cp0", "02:00:00:aa:00:01,02:00:00:aa:00:02"],
        ["192.168.1.21", "", "02:00:00:aa:00:03"],
    ];
    assert_eq!(hosts, expected);
    assert_eq!(
        firewall.lookup("cp0.example.test")?,
        [std::net::Ipv4Addr::new(192, 168, 1, 20)]
    );
    assert_eq!(
        firewall.lookup("scope.lab.example.test")?,
        [std::net::Ipv4Addr::new(10, 0, 20, 22)]
    );
    let left = [
        "02:00:00:aa:00:04 on lan",
        "02:00:00:aa:00:03 on opt1",
        "the name CP0 of 192.168.1.21",
    ];
    assert_eq!(ws.output("not_moved")?, json!(left));
    ws.expect_no_changes()?;

    // Deleting ISC's mappings must not take the moved hosts with them.
    firewall
        .serve_config_xml("<opnsense><system><domain>example.test</domain></system></opnsense>");
    ws.fails(&["plan"])?.complains(&["set `backup`"])?;
    ws.file("backup.xml", config)?;
    ws.file("terraform.tfvars", "backup = \"backup.xml\"")?;
    ws.expect_no_changes()?;

    ws.run(&["apply", "-var=interfaces=[\"opt1\"]"])?;
    let addresses: Vec<_> = firewall
        .items(Service::Dnsmasq, "host")
        .iter()
        .map(|it| it.get("ip").to_owned())
        .collect();
    assert!(
        addresses.len() == 2
            && addresses
                .iter()
                .all(|address| address.starts_with("10.0.20.")),
        "{addresses:?}"
    );
    Ok(())
}
