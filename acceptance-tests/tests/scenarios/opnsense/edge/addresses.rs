//! Virtual IPs.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        an_address_comes_up_before_its_bind_and_never_goes_under_it,
        a_bind_to_an_address_that_is_not_up_is_refused_whoever_has_it,
        a_mistyped_interface_is_named_before_the_address_is_destroyed,
        the_interfaces_own_address_is_refused,
        a_dhcp_range_may_lie_on_an_address_of_the_same_apply,
        an_update_removes_its_marker_despite_a_transient_fault,
        a_carp_password_is_written_only_with_its_version_and_shown_nowhere,
    ]
}

fn is_up(site: &Site, address: &str) -> Result<bool> {
    Ok(site.fw.addresses_up().contains(&address.parse()?))
}

fn an_address_comes_up_before_its_bind_and_never_goes_under_it(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let (factory, _node) = (site.saved(), site.nodes([21], &[8000])?);
        let [first, second] = [5, 6].map(|host| site.fw.address(host).to_string());
        let bind = format!("{}:8080", site.fw.address(1));
        let balancer = |address: &str| {
            site.shop(&[21], "")
                .replace(&bind, &format!("{address}:8080"))
        };
        let chained = balancer(&format!("${{{VIRTUAL_IP}.web.ip}}"));
        site.restrict(&[
            Privilege::VirtualIp,
            Privilege::InterfaceStatus,
            Privilege::Haproxy,
        ])?;
        site.apply(&(virtual_ip("web", &format!("{first}/32"), "") + &chained))?;
        assert_eq!(
            site.reloads(),
            [
                "interfaces/vip_settings/reconfigure",
                "haproxy/service/reconfigure"
            ]
        );
        site.reaches(site.fw.socket(5, 8080), &[21], 8000)?;
        site.apply(&(virtual_ip("web", &format!("{first}/24"), "") + &chained))?
            .says(&["0 added, 1 changed, 0 destroyed"])?;

        site.refuses(&balancer(&first))?
            .complains(&["not removed", "shop_web"])?;
        site.refuses(&(virtual_ip("web", &format!("{second}/24"), "") + &chained))?
            .complains(&["create_before_destroy"])?;
        ensure!(is_up(site, &first)?);

        let moved = virtual_ip(
            "web",
            &format!("{second}/24"),
            "lifecycle { create_before_destroy = true }",
        );
        site.apply(&(moved + &chained))?;
        ensure!(is_up(site, &second)? && !is_up(site, &first)?);
        site.reaches(site.fw.socket(6, 8080), &[21], 8000)?;
        site.ws.destroy()?;
        ensure!(!is_up(site, &second)?);
        assert_eq!(site.saved(), factory);
        Ok(())
    })
}

fn a_bind_to_an_address_that_is_not_up_is_refused_whoever_has_it(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let _nodes = site.nodes([21, 22], &[8000])?;
    let shop = site.shop(&[21], "");
    site.apply(&shop)?;
    site.fw.reset_counts();
    let service = site.service("web", 8081, &[21], "");
    let public = resource(
        HAPROXY,
        "public",
        &service.replace(&format!("{}:", site.fw.address(1)), "198.51.100.8:"),
    );
    let cluster = site.cluster(
        [],
        r#"public_address = "198.51.100.8";public_hosts = ["a.example.com"]"#,
    );
    for typo in [&public, &cluster] {
        site.refuses(&(shop.clone() + typo))?
            .complains(&["lacks the address 198.51.100.8"])?;
    }
    site.expect_no_writes()?;

    // Another workspace adds the address in the same apply, and someone then deletes it by hand.
    let address = virtual_ip("public", "198.51.100.8/32", "").replace("\"lan\"", "\"wan\"");
    let colleague = site.colleague()?;
    let users =
        (public + &cluster).replace("198.51.100.8", &format!("${{{VIRTUAL_IP}.public.ip}}"));
    colleague.write(address + &users)?.apply()?;
    let saved = site.fw.items(Service::VirtualIp, "vip").remove(0);
    site.fw.delete(Service::VirtualIp, "vip", &saved.uuid)?;
    site.fw.activate(Service::VirtualIp)?;
    ensure!(!is_up(&site, "198.51.100.8")?);
    site.refuses(&site.shop(&[21, 22], ""))?
        .complains(&["lacks the address 198.51.100.8", "public_web"])?;
    site.serves(8080, &[21])?;
    colleague.destroy()?;
    site.ws.apply()?;
    site.serves(8080, &[21, 22])
}

fn a_mistyped_interface_is_named_before_the_address_is_destroyed(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let address = virtual_ip("web", "192.0.2.10/24", "");
    let typo = address.replace("\"lan\"", "\"lna\"");
    let phrases = ["no interface \"lna\"", "lan (LAN), wan (WAN)"];
    site.refuses(&typo)?.complains(&phrases)?;
    site.apply(&address)?;
    site.refuses(&typo)?.complains(&[
        "no interface \"lna\"",
        "lan, lo0, wan",
        "its replacement",
    ])?;
    let range = r#"range {;interface = "lna";network = "192.0.2.0/24";}"#;
    site.refuses(&(address + &resource(HOSTS, "lab", range)))?
        .complains(&phrases)
        .map(drop)
}

fn the_interfaces_own_address_is_refused(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.refuses(&virtual_ip("own", "198.51.100.1/32", ""))?
        .complains(&["own address of the interface wan"])?;
    site.restrict(&[Privilege::VirtualIp])?;
    site.refuses(&virtual_ip("own", "198.51.100.1/32", ""))?
        .complains(&["page-status-interfaces"])?;
    site.expect_no_writes()?;

    // One that someone has made by hand can be imported, and is then not deleted.
    site.provider(&site.fw.block(""))?;
    let fields = json!({"interface": "wan", "mode": "ipalias", "network": "198.51.100.1/32"});
    site.fw.add(Service::VirtualIp, "vip", fields)?;
    site.ws
        .expect_clean_import(&format!("{VIRTUAL_IP}.own"), "198.51.100.1")?;
    site.ws
        .fails(&["destroy"])?
        .complains(&["also the own address"])?;
    ensure!(is_up(&site, "198.51.100.1")?);
    Ok(())
}

fn a_carp_password_is_written_only_with_its_version_and_shown_nowhere(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let theirs = json!({"interface": "lan", "mode": "carp", "network": "192.0.2.9/24", "vhid": "9", "password": "their-password"});
    site.fw.add(Service::VirtualIp, "vip", theirs)?;
    let write = |password: &str, more: &str| {
        site.ws.file("password", password)?;
        let carp = format!(r#"carp {{;password_wo = file("password");{more};}}"#);
        let alias = format!("vhid = {VIRTUAL_IP}.shared.carp.vhid");
        site.ws.write(
            virtual_ip("shared", "192.0.2.10/24", &carp)
                + &virtual_ip("more", "192.0.2.11/32", &alias),
        )
    };
    let saved = || {
        site.fw.items(Service::VirtualIp, "vip")[1]
            .get("password")
            .to_owned()
    };
    site.ws.trace(true);
    let refused = write("first-password", "vhid = 9")?.fails(&["apply"])?;
    refused.complains(&["VHID 9 is already in use"])?;
    let created = write("first-password", "vhid = 7")?.apply()?;
    write("second-password", "vhid = 7;advskew = 10")?.apply()?;
    assert_eq!(saved(), "first-password");
    write(
        "second-password",
        "vhid = 7;advskew = 10;password_wo_version = 2",
    )?
    .fails(&["plan"])?
    .complains(&["keep using the old one", "`advskew`"])?;
    let plan = write(
        "second-password",
        "vhid = 7;advskew = 11;password_wo_version = 2",
    )?
    .plan()?;
    let rotated = site.ws.run(&["apply", acceptance_tests::Plan::FILE])?;
    assert_eq!(saved(), "second-password");
    let secrets = ["first-password", "second-password", "their-password"];
    site.keeps_secret(&secrets, &[&refused, &created, &plan.run, &rotated])?;
    site.ws.destroy()?;
    assert_eq!(site.fw.items(Service::VirtualIp, "vip").len(), 1);
    Ok(())
}

fn an_update_removes_its_marker_despite_a_transient_fault(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.apply(&virtual_ip("web", "192.0.2.10/24", ""))?;
    // The first save makes the change, and the second takes the marker out of the description.
    site.fw.fault_on("vip_settings/set", 2, Fault::Status(500));
    site.apply(&virtual_ip("web", "192.0.2.10/25", ""))?;
    assert_eq!(site.fw.faults_fired(), 1);
    site.ws.expect_no_changes().map(drop)
}

fn a_dhcp_range_may_lie_on_an_address_of_the_same_apply(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    // For the warnings about a forward, the provider reads the interfaces before the address is up.
    let forward = r#"port_forward {;interface = "wan";protocol = "tcp";source = ["any"];destination = "wanip"
        port = "2222";target = "192.168.1.30";}"#;
    let address = virtual_ip(
        "lab",
        "192.0.2.1/24",
        &format!("depends_on = [{RULES}.ssh]"),
    );
    let range = format!(
        r#"depends_on = [{VIRTUAL_IP}.lab];range {{;interface = "lan";start = "192.0.2.100";end = "192.0.2.199";}}"#
    );
    site.apply(&(resource(RULES, "ssh", forward) + &address + &resource(HOSTS, "lab", &range)))?;
    site.deployed(&["192.0.2.100"])
}
