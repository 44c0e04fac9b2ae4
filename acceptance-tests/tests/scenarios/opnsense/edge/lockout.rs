//! Changes that would cut off the provider, which connects from 127.0.0.1 to the LAN address.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_block_of_the_providers_connection_is_refused,
        the_only_rule_that_lets_the_provider_in_stays,
        a_forward_of_the_guis_port_is_refused,
        behind_a_tunnel_the_guis_own_port_is_guarded_too,
    ]
}

fn gui_port(site: &Site) -> Result<String> {
    Ok(site
        .fw
        .url()
        .rsplit(':')
        .next()
        .context("no port")?
        .to_owned())
}

fn a_block_of_the_providers_connection_is_refused(cx: &Context) -> Result<()> {
    on_each_release(cx, |site, _| {
        let (port, everything) = (gui_port(site)?, rule("block", "any", ["any", "any", "any"]));
        let rules = |blocks: &[&str]| resource(RULES, "lab", &blocks.concat());
        site.fw.set_anti_lockout(false);
        let listed = r#"alias {;name = "nets";addresses = ["127.0.0.0/8"];};"#.to_owned()
            + &rule("reject", "any", ["nets", "(self)", "1024-65535"]);
        for blocks in [
            &everything,
            &listed,
            &rule("block", "any", ["!203.0.113.0/24", "lanip", &port]),
        ] {
            site.refuses(&rules(&[blocks]))?.complains(&[
                "lock the provider out",
                "127.0.0.1",
                &port,
            ])?;
        }
        site.expect_no_writes()?;

        site.restrict(&[Privilege::Filter, Privilege::Alias])?;
        let elsewhere = rule("block", "wan", ["any", "any", "any"]);
        site.refuses(&rules(&[&elsewhere]))?
            .complains(&["cannot rule out", "page-status-interfaces"])?;
        site.apply(&rules(&[&rule("block", "any", ["any", "any", "25"])]))?;

        site.provider(&site.fw.block(""))?;
        let admin = rule("pass", "any", ["127.0.0.1", "(self)", &port]);
        site.apply(&rules(&[&admin, &elsewhere, &everything]))?;
        ensure!(site.fw.passes(
            "lan",
            "127.0.0.1".parse()?,
            format!("127.0.0.1:{port}").parse()?
        ));
        site.refuses(&rules(&[&everything, &admin]))?
            .complains(&["lock the provider out"])?;
        // Behind NAT the firewall sees another address, which the rule does not name.
        site.apply(&rules(&[&admin]))?;
        site.provider(&site.fw.block(r#"client_address = "127.0.0.9""#))?;
        site.refuses(&rules(&[&admin, &everything]))?
            .complains(&["127.0.0.9"])?;

        site.fw.set_anti_lockout(true);
        site.apply(&rules(&[&everything])).map(drop)
    })
}

fn the_only_rule_that_lets_the_provider_in_stays(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let port = gui_port(&site)?;
    let config = |admins: &[&str], ports: &str| {
        let alias = format!(
            r#"alias {{;name = "admins";addresses = {};}};"#,
            json!(admins)
        );
        resource(
            RULES,
            "lab",
            &(alias + &rule("pass", "lan", ["admins", "lanip", ports])),
        )
    };
    site.apply(&config(&["127.0.0.1"], &port))?;
    for factory in site.fw.items(Service::Filter, "rule") {
        if factory.get("description").starts_with("Default allow") {
            site.fw.delete(Service::Filter, "rule", &factory.uuid)?;
        }
    }
    site.fw.set_anti_lockout(false);
    for change in [
        String::new(),
        config(&["127.0.0.2"], &port),
        config(&["127.0.0.1"], "22"),
    ] {
        site.refuses(&change)?.complains(&["may come in through"])?;
    }
    let wider = config(&["127.0.0.0/24", "192.0.2.5"], &format!("22,{port}"));
    site.apply(&wider)?;

    // An alias that no rule of the API's uses may still be used on the legacy pages.
    let unused = |address| {
        let alias = format!(r#"alias {{;name = "old";addresses = ["{address}"];}};"#);
        wider.clone() + &resource(RULES, "legacy", &alias)
    };
    site.restrict(&[Privilege::Filter, Privilege::Alias])?;
    site.apply(&unused("127.0.0.1"))?;
    site.refuses(&unused("127.0.0.2"))?
        .complains(&["legacy pages may use the alias \"old\""])
        .map(drop)
}

fn a_forward_of_the_guis_port_is_refused(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    let forward = r#"port_forward {;interface = "lan";protocol = "tcp";source = ["any"];destination = "any"
        port = "1024-65535";target = "192.168.1.30";}"#;
    site.refuses(&resource(RULES, "lab", forward))?
        .complains(&["could send it elsewhere"])
        .map(drop)
}

fn behind_a_tunnel_the_guis_own_port_is_guarded_too(cx: &Context) -> Result<()> {
    let site = Site::new(cx)?;
    site.fw.set_anti_lockout(false);
    site.provider(&site.fw.block("gui_port = 8080"))?;
    let block = |port| resource(RULES, "lab", &rule("block", "any", ["any", "any", port]));
    let url_port = gui_port(&site)?;
    for port in ["8080", &url_port] {
        site.refuses(&block(port))?
            .complains(&["lock the provider out", &format!("to port {port}")])?;
    }
    let everywhere = site
        .shop(&[21], "")
        .replace(&format!("{}:", site.fw.address(1)), "0.0.0.0:");
    site.refuses(&everywhere)?
        .complains(&["is where the web GUI answers"])?;
    site.apply(&block("25")).map(drop)
}
