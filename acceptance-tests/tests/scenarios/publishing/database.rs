//! Both kinds of PostgreSQL. The stand-in router answers for a passthrough Route itself, so the client shows only that the Route serves.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_claimed_host_changes_nothing,
        a_claimed_host_changes_nothing_at_two_sites,
        a_listener_that_refuses_changes_nothing
    ]
}

const ADDRESS: &str = "harmony_postgres_cluster.orders";

fn config(address: &str, site: &Site<'_>, arguments: &str) -> String {
    block(
        address,
        &format!(
            r#"name = "orders";namespace = "{}";storage_size = "1Gi";{arguments}"#,
            site.ns
        ),
    )
}

fn a_claimed_host_changes_nothing(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    let at = |host: &str| config(ADDRESS, site, &format!("expose {{;host = {host:?};}}"));
    site.ws.write(at(&site.host))?.apply()?;
    site.refuses(
        &at(&site.claimed_host()?),
        &["HostAlreadyClaimed", "Change `host`"],
    )?;
    site.ws.write(at(&site.host))?.expect_no_changes().map(drop)
}

fn a_claimed_host_changes_nothing_at_two_sites(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.east()?)?;
    site.ws
        .connect(&[&cx.east()?.admin, &cx.second_site()?.admin])?;
    let at = |host: &str| {
        let sites = format!(
            r#"primary = "east";site {{;name = "east";host = {host:?};}};site {{;name = "west";}}"#
        );
        config("harmony_postgres_failover.orders", site, &sites)
    };
    site.ws.write(at(&site.host))?.apply()?;
    let peers = || {
        anyhow::Ok(
            cx.second_site()?
                .kubectl
                .get(kind::POSTGRES, site.ns, "orders")?["spec"]["externalClusters"]
                .take(),
        )
    };
    let before = peers()?;
    site.refuses(&at(&site.claimed_host()?), &["HostAlreadyClaimed"])?;
    assert_eq!(
        peers()?,
        before,
        "the replica no longer follows its primary"
    );
    site.ws.write(at(&site.host))?.expect_no_changes().map(drop)
}

fn a_listener_that_refuses_changes_nothing(cx: &Context) -> Result<()> {
    let site = &Site::on(cx, cx.west()?)?;
    let at = |listener: &str| {
        let gateway = format!(
            r#"gateway_name = "public";gateway_namespace = "gateways";gateway_listener = {listener:?}"#
        );
        config(
            ADDRESS,
            site,
            &format!(
                r#"expose {{;kind = "gateway";host = {:?};port = 8443;{gateway};}}"#,
                site.host
            ),
        )
    };
    site.ws.write(at("passthrough"))?.apply()?;
    let generation = || {
        anyhow::Ok(
            site.kubectl.get(kind::TLS_ROUTE, site.ns, "orders")?["metadata"]["generation"].take(),
        )
    };
    let before = generation()?;
    site.ws
        .write(at("typo"))?
        .fails(&["apply"])?
        .complains(&["NoMatchingParent"])?;
    assert_eq!(generation()?, before);
    site.expect_no_trial()?;

    let by_hand =
        json!([{ "op": "replace", "path": "/spec/parentRefs/0/sectionName", "value": "typo" }]);
    site.kubectl
        .patch(kind::TLS_ROUTE, site.ns, "orders", &by_hand)?;
    site.ws.write(at("passthrough"))?;
    site.refresh_warns(&["is refused", "NoMatchingParent"], ADDRESS, "ready")
}
