//! Names, leases and boot files, as the real dnsmasq gives them out.

use std::net::Ipv4Addr;

use acceptance_tests::firewall::DhcpClient;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        names_aliases_and_wildcards_resolve,
        every_mac_of_a_host_gets_its_address,
        each_firmware_gets_its_boot_file_and_ipxe_always_wins,
        two_hosts_can_swap_addresses_and_a_host_can_be_renamed,
        reordered_blocks_apply_and_the_state_has_the_configured_order: both,
        a_hand_made_reservation_is_neither_shadowed_nor_touched,
        twenty_resources_share_a_few_reloads,
        two_sets_of_boot_files_cannot_serve_one_interface,
        a_dnsmasq_that_is_off_gives_a_warning,
        names_on_a_dnsmasq_without_dns_give_a_warning,
        a_dnsmasq_that_does_not_come_back_is_an_error,
    ]
}

/// Fails unless each name has just the LAN address that ends in its number, or with 0 none.
fn resolves(site: &Site, names: &[(&str, u8)]) -> Result<()> {
    for &(name, number) in names {
        let (found, expected) = (
            site.fw.lookup(name)?,
            (number > 0).then_some(Ipv4Addr::new(192, 168, 1, number)),
        );
        ensure!(
            found == expected.as_slice(),
            "{name} is {found:?}, not {expected:?}"
        );
    }
    Ok(())
}

fn names_aliases_and_wildcards_resolve(cx: &Context) -> Result<()> {
    let cli = cx.cli;
    each(&[Release::V25_7, Release::V26_7], |&release| {
        let site = Site::with(
            cli,
            Options {
                release,
                ..Options::default()
            },
        )?;
        site.turn_dns_on()?;
        let api = |aliases: &str| {
            format!(r#"host {{;name = "api";address = "192.168.1.2";aliases = [{aliases}];}};"#)
        };
        let nodes = host("cp0", 11, r#"aliases = ["etcd-0"]"#)
            + &host("nas", 12, r#"domain = "store.test""#)
            + &host("tv.home.test", 13, "");
        site.apply(&lab(&(api(
            r#""api-int", "console.other.test", "*.apps.lab.test""#,
        ) + &nodes)))?;
        resolves(
            &site,
            &[
                ("cp0.lab.test", 11),
                ("etcd-0.lab.test", 11),
                ("nas.store.test", 12),
                ("nas.lab.test", 0),
            ],
        )?;
        resolves(&site, &[("tv.home.test", 13)])?;
        let names = [
            "api.lab.test",
            "api-int.lab.test",
            "console.other.test",
            "x.apps.lab.test",
            "y.z.apps.lab.test",
        ];
        resolves(&site, &names.map(|name| (name, 2)))?;
        site.ws.expect_no_changes()?;
        site.apply(&lab(&api(r#""api-int""#)))?;
        resolves(
            &site,
            &[
                ("api-int.lab.test", 2),
                ("console.other.test", 0),
                ("x.apps.lab.test", 0),
                ("cp0.lab.test", 0),
            ],
        )
    })
}

fn every_mac_of_a_host_gets_its_address(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(r#"
        host {;name = "bonded";macs = ["02-00-00-00-00-AA", "0200.0000.00ab"];address = "192.168.1.21";}
        host {;macs = ["0200000000AC"];address = "192.168.1.22";}"#))?;
    site.ws.expect_no_changes()?;
    for (mac, number, name) in [("aa", 21, "bonded"), ("ab", 21, "bonded"), ("ac", 22, "")] {
        let offer = site.fw.dhcp(&DhcpClient {
            mac: format!("02:00:00:00:00:{mac}"),
            ..DhcpClient::default()
        })?;
        let offer = offer.context("no offer")?;
        assert_eq!(
            (offer.address, offer.host_name.as_str()),
            (Ipv4Addr::new(192, 168, 1, number), name)
        );
    }
    Ok(())
}

fn each_firmware_gets_its_boot_file_and_ipxe_always_wins(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let boots = |architecture: Option<u16>, ipxe: bool, file: &str| -> Result<()> {
        let client = DhcpClient {
            mac: "02:00:00:00:00:21".into(),
            architecture,
            user_class: ipxe.then(|| "iPXE".into()),
        };
        let offer = site.fw.dhcp(&client)?.context("no offer")?;
        let from_server = file.is_empty() || offer.next_server == Ipv4Addr::new(192, 168, 1, 5);
        ensure!(
            offer.boot_file == file && from_server,
            "{architecture:?}, iPXE {ipxe}: expected {file:?} in {offer:?}"
        );
        Ok(())
    };
    let script = "http://192.168.1.5:8080/boot.ipxe";
    let first = format!(r#"uefi_file = "x64.efi";ipxe_file = "{script}""#);
    site.apply(&boot(&first))?;
    boots(Some(0), false, "")?;
    boots(Some(7), true, script)?;

    site.apply(&boot(&format!(
        r#"{first};bios_file = "undionly.kpxe";uefi_arm64_file = "arm64.efi""#
    )))?;
    for (architecture, file) in [
        (0, "undionly.kpxe"),
        (7, "x64.efi"),
        (9, "x64.efi"),
        (11, "arm64.efi"),
    ] {
        boots(Some(architecture), false, file)?;
        boots(Some(architecture), true, script)?;
    }
    boots(None, false, "")?;
    site.ws.expect_no_changes().map(drop)
}

/// The firewall refuses any moment at which two reservations have one address.
fn two_hosts_can_swap_addresses_and_a_host_can_be_renamed(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(&(host("a", 21, "")
        + &host("b", 22, "")
        + &host("old", 23, ""))))?;
    site.apply(&lab(&(host("a", 22, "")
        + &host("b", 21, "")
        + &host("new", 23, ""))))?;
    resolves(
        &site,
        &[
            ("a.lab.test", 22),
            ("b.lab.test", 21),
            ("new.lab.test", 23),
            ("old.lab.test", 0),
        ],
    )?;
    site.ws.expect_no_changes().map(drop)
}

fn reordered_blocks_apply_and_the_state_has_the_configured_order(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let a = host("a", 51, "");
    let b = r#"host {;name = "b";address = terraform_data.ipam.output.b;};"#;
    // A new revision makes b's address unknown in the plan, although it stays the same.
    let config = |revision: u8, hosts: [&str; 2]| {
        let input = format!(r#"input = {{ revision = {revision}, b = "192.168.1.52" }}"#);
        let first = format!("output \"first\" {{ value = {HOSTS}.lab.host[0].name }}\n");
        acceptance_tests::block("terraform_data.ipam", &input) + &lab(&hosts.concat()) + &first
    };
    site.apply(&config(1, [&a, b]))?;
    site.fw.reset_counts();
    site.apply(&config(2, [b, &a]))?;
    assert_eq!(site.ws.output("first")?, "b");
    site.ws.expect_no_changes()?;

    site.apply(&config(2, [&a, b]))?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    assert_eq!(site.ws.output("first")?, "a");
    site.expect_no_writes()?;
    site.ws.expect_no_changes().map(drop)
}

fn a_hand_made_reservation_is_neither_shadowed_nor_touched(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let printer = json!({ "host": "printer", "domain": "lab.test", "ip": "192.168.1.90", "hwaddr": "02:00:00:00:00:22" });
    site.fw.add(Service::Dnsmasq, "host", printer)?;
    site.fw.activate(Service::Dnsmasq)?;
    let theirs = site.saved();
    site.refuses(&lab(&host("a", 22, "")))?
        .complains(&["02:00:00:00:00:22", "printer"])?;
    site.apply(&lab(&host("a", 21, "")))?;
    site.ws.destroy()?;
    assert_eq!(site.saved(), theirs);
    resolves(&site, &[("printer.lab.test", 90), ("a.lab.test", 0)])
}

fn twenty_resources_share_a_few_reloads(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.quirks(|quirks| quirks.fragile_reload = true);
    let one = |number| {
        resource(
            HOSTS,
            &format!("n{number}"),
            &format!(
                r#"domain = "lab.test";{}"#,
                host(&format!("n{number}"), number, "")
            ),
        )
    };
    site.apply(&(21..41).map(one).collect::<String>())?;
    // The CLI starts ten at a time, and the first of each ten may go ahead alone.
    assert!(site.fw.counts().reloads <= 5, "{:?}", site.fw.counts());
    site.apply(&(21..42).map(one).collect::<String>())?;
    (21..42).try_for_each(|number| resolves(&site, &[(&format!("n{number}.lab.test"), number)]))?;
    site.fw.reset_counts();
    site.ws
        .apply()?
        .says(&["0 added, 0 changed, 0 destroyed"])?;
    site.expect_no_writes()
}

fn two_sets_of_boot_files_cannot_serve_one_interface(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let on_lan = boot(r#"bios_file = "a.kpxe";interface = "lan""#);
    site.apply(&on_lan)?;
    let everywhere = resource(
        PXE,
        "everywhere",
        r#"server = "192.168.1.6";bios_file = "b.kpxe""#,
    );
    site.refuses(&(on_lan + &everywhere))?
        .complains(&["conflict"])
        .map(drop)
}

fn names_on_a_dnsmasq_without_dns_give_a_warning(cx: &Context) -> Result<()> {
    let site = Site::with(
        cx.cli,
        Options {
            release: Release::V25_7,
            ..Options::default()
        },
    )?;
    let said = warnings(
        &site
            .ws
            .write(lab(&host("a", 21, r#"aliases = ["b"]"#)))?
            .run(&["apply", "-json"])?,
    );
    assert!(said.contains("DNS"), "{said}");
    Ok(())
}

fn a_dnsmasq_that_is_off_gives_a_warning(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw
        .configure(Service::Dnsmasq, json!({ "enable": "0" }))?;
    site.fw.activate(Service::Dnsmasq)?;
    let said = warnings(
        &site
            .ws
            .write(lab(&host("a", 21, "")))?
            .run(&["apply", "-json"])?,
    );
    assert!(said.to_lowercase().contains("dnsmasq"), "{said}");
    assert!(
        !site.fw.running(Service::Dnsmasq),
        "a second DHCP server was started"
    );
    site.ws.expect_no_changes()?;
    site.fw
        .configure(Service::Dnsmasq, json!({ "enable": "1" }))?;
    site.fw.activate(Service::Dnsmasq)?;
    resolves(&site, &[("a.lab.test", 21)])
}

fn a_dnsmasq_that_does_not_come_back_is_an_error(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&lab(&host("a", 21, "")))?;
    let hosts = site.fw.items(Service::Dnsmasq, "host");
    site.fw.quirks(|quirks| quirks.dnsmasq_stays_down = true);
    site.ws
        .write(lab(&host("b", 22, "")))?
        .fails(&["apply"])?
        .complains(&["dnsmasq"])?;
    assert_eq!(site.fw.items(Service::Dnsmasq, "host"), hosts);
    site.fw.quirks(|quirks| quirks.dnsmasq_stays_down = false);
    site.ws.apply()?;
    resolves(&site, &[("a.lab.test", 0), ("b.lab.test", 22)])
}
