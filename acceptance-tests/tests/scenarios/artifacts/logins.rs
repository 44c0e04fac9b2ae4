//! How the provider reaches a registry.

use acceptance_tests::https::{Certificates, Server, respond};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        the_block_wins_over_the_credential_files,
        a_private_ca_must_be_named,
        only_the_registrys_own_not_found_drops_the_state,
    ]
}

fn the_block_wins_over_the_credential_files(cx: &Context) -> Result<()> {
    let (registry, ws) = (&Registry::start()?, cx.workspace()?);
    ws.write(chart(registry, "1.0.0", "a"))?
        .fails(&["apply"])?
        .complains(&["401", "No login was found"])?;
    let store = |file: &str, password: &str| registry.store_login(&ws.home().join(file), password);
    store(".docker/config.json", PASSWORD)?;
    ws.apply()?;
    store(".config/containers/auth.json", "an-old-password")?;
    ws.fails(&["plan"])?
        .complains(&["401", "containers/auth.json"])?
        .omits(&["an-old-password"])?;
    ws.on_registry(registry)?.expect_no_changes().map(drop)
}

fn a_private_ca_must_be_named(cx: &Context) -> Result<()> {
    let mut registry = Registry::start_with_tls()?;
    let authority = registry.authority.take();
    let ws = cx.workspace()?.on_registry(&registry)?;
    ws.write(chart(&registry, "1.0.0", "a"))?
        .fails(&["apply"])?
        .complains(&["certificate", "`ca_certificate`"])?;
    registry.authority = authority;
    ws.on_registry(&registry)?.apply()?;
    assert_eq!(registry.digests("charts/shop").len(), 1);
    Ok(())
}

fn only_the_registrys_own_not_found_drops_the_state(cx: &Context) -> Result<()> {
    let mut registry = Registry::start()?;
    let ws = cx.workspace()?.on_registry(&registry)?;
    ws.write(chart(&registry, "1.0.0", "a"))?.apply()?;

    let certificates = Certificates::new()?;
    let balancer = Server::start(&certificates, |_| {
        std::future::ready(Some(respond(404, "text/html", "<h1>No such site</h1>")))
    })?;
    let host = format!("127.0.0.1:{}", balancer.port);
    let state = ws.state()?.to_string().replace(&registry.host, &host);
    ws.file("terraform.tfstate", state)?;
    (registry.host, registry.authority) = (host, Some(certificates.authority));
    let ws = ws.on_registry(&registry)?;
    ws.write(chart(&registry, "1.0.0", "a"))?
        .fails(&["apply", "-refresh-only"])?
        .complains(&["Cannot read", "404"])?;
    ws.resource(CHART).map(drop)
}
