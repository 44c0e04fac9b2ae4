//! Resources on a cluster whose `kubernetes` block says `lost = true`.

use acceptance_tests::kubectl::kind;
use acceptance_tests::proxy::Proxy;
use acceptance_tests::{Context, Scenario, Workspace, block, scenarios};
use anyhow::{Result, ensure};

pub fn all() -> Vec<Scenario> {
    scenarios![
        an_update_is_stored_and_planned_again_when_the_cluster_is_back: both,
        creates_replacements_and_protected_destroys_are_refused_and_others_forget: both,
    ]
}

const APP: &str = "harmony_webapp.shop";
const DATABASE: &str = "harmony_postgres_cluster.orders";
const LOST: &str = "is marked lost";

fn app(cx: &Context, name: &str, version: u8) -> String {
    let ns = &cx.namespace;
    block(
        APP,
        &format!(r#"name = "{name}";namespace = "{ns}";image = "example.test/shop:{version}""#),
    )
}

/// Applies `config` on east, and then marks east as lost. It still answers, so the proxy sees any request.
fn applied_and_lost(cx: &Context, config: &str) -> Result<(Workspace, Proxy)> {
    let (ws, proxy) = (cx.workspace()?, Proxy::start(&cx.east()?.admin)?);
    ws.connect(&[&proxy.access])?;
    ws.write(config)?.apply()?;
    ws.connect_with_lost(&[&proxy.access], &["east"])?;
    proxy.take();
    Ok((ws, proxy))
}

fn expect_no_requests(proxy: &Proxy) -> Result<()> {
    let seen = proxy.take();
    ensure!(seen.is_empty(), "the lost cluster was asked {seen:?}");
    Ok(())
}

fn an_update_is_stored_and_planned_again_when_the_cluster_is_back(cx: &Context) -> Result<()> {
    let (ws, proxy) = applied_and_lost(cx, &app(cx, "shop", 1))?;
    let before = ws.resource(APP)?;
    ws.run(&["apply", "-json"])?
        .warns(&[LOST, "east"])?
        .says(&["0 added, 0 changed, 0 destroyed"])?;
    assert_eq!(ws.resource(APP)?, before);

    ws.write(app(cx, "shop", 2))?
        .apply()?
        .says(&[LOST, "1 changed"])?;
    assert_eq!(ws.resource(APP)?["image"], "example.test/shop:2");
    ws.expect_no_changes()?;
    expect_no_requests(&proxy)?;

    ws.connect(&[&proxy.access])?;
    ws.apply()?.says(&["0 added, 1 changed, 0 destroyed"])?;
    let live = cx
        .east()?
        .kubectl
        .get(kind::DEPLOYMENT, &cx.namespace, "shop")?;
    assert_eq!(
        live["spec"]["template"]["spec"]["containers"][0]["image"],
        "example.test/shop:2"
    );
    ws.expect_no_changes().map(drop)
}

fn creates_replacements_and_protected_destroys_are_refused_and_others_forget(
    cx: &Context,
) -> Result<()> {
    let ns = cx.namespace.as_str();
    let database = block(
        DATABASE,
        &format!(r#"name = "orders";namespace = "{ns}";storage_size = "1Gi""#),
    );
    let both = app(cx, "shop", 1) + &database;
    let (ws, proxy) = applied_and_lost(cx, &both)?;
    ws.fails(&["plan", "-replace", APP])?.complains(&[LOST])?;
    let created = both.clone() + &app(cx, "blog", 1).replacen("shop", "blog", 1);
    let replaced = app(cx, "store", 1) + &database;
    let read = both + &block("data.harmony_cluster.this", "");
    for config in [created, replaced, read] {
        ws.write(config)?.fails(&["plan"])?.complains(&[LOST])?;
    }
    ws.write(app(cx, "shop", 1))?
        .fails(&["plan"])?
        .complains_of_any(&[LOST, "protected from deletion"])?;

    ws.write(database)?
        .run(&["apply", "-json"])?
        .warns(&[LOST, "Deployment", "Service"])?;
    assert!(ws.instances(APP)?.is_empty() && !ws.instances(DATABASE)?.is_empty());
    expect_no_requests(&proxy)?;
    cx.east()?
        .kubectl
        .live_uid(kind::DEPLOYMENT, ns, "shop")
        .map(drop)
}
