//! A `harmony_webapp` with a `postgres` block. `make test-postgres` runs one against the real database.

use acceptance_tests::block;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        it_restarts_in_the_apply_that_changes_its_hosts_or_password: both,
        another_workspaces_application_restarts_at_its_next_apply,
    ]
}

fn application(ns: &str, secret: &str) -> String {
    let arguments = format!(
        r#"cluster = "west";name = "shop";namespace = "{ns}";image = "example.test/shop:1";expose = false
           postgres {{;secret = {secret};}};before_rollout {{;args = ["migrate"];}}"#
    );
    block("harmony_webapp.shop", &arguments)
}

fn pods(site: &Site) -> Result<Value> {
    Ok(site.kubectl.get(kind::DEPLOYMENT, site.ns, "shop")?["spec"]["template"].take())
}

fn it_restarts_in_the_apply_that_changes_its_hosts_or_password(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let Orders { east, west, ws } = &orders;
    ws.file(
        "shop.tf",
        application(west.ns, &format!("{ORDERS}.connection_secret")),
    )?;
    let job = || {
        west.kubectl
            .live_uid(kind::JOB, west.ns, "shop-before-rollout")
    };
    let apply = |database: &str| -> Result<Value> {
        orders.write(database)?.plan()?;
        ws.run(&["apply", Plan::FILE])?;
        ws.expect_no_changes()?;
        pods(west)
    };
    let first = apply(&led_by("west"))?;
    let migration = job()?;
    assert_eq!(apply(&led_by("east"))?, first, "a switchover restarted it");

    let rotated = apply(&format!("password_generation = 2;{}", led_by("east")))?;
    assert_ne!(rotated, first);
    east.cut_off(Fault::Reset);
    let alone = apply(&format!(
        "password_generation = 2;{}",
        west_leads("lost = true", "")
    ))?;
    assert!(rotated.to_string().contains(&east.host()));
    assert!(!alone.to_string().contains(&east.host()));
    assert_eq!(job()?, migration);
    Ok(())
}

fn another_workspaces_application_restarts_at_its_next_apply(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let (west, team) = (&orders.west, cx.workspace()?);
    team.connect(&[&west.cluster.admin])?;
    team.write(application(west.ns, r#""typo""#))?
        .fails(&["apply"])?
        .complains(&["\"typo\" not found", "connection_secret"])?;
    team.write(application(west.ns, r#""orders-connection""#))?
        .apply()?;
    let before = pods(west)?;

    orders.east.cut_off(Fault::Reset);
    orders.write(&west_leads("lost = true", ""))?.apply()?;
    team.apply()?
        .says(&["have not restarted since a Secret changed", "1 changed"])?;
    let after = pods(west)?;
    assert_ne!(after, before);

    // New pods could not start without it.
    west.kubectl
        .delete(kind::SECRET, west.ns, "orders-connection")?;
    team.expect_no_changes().map(drop)
}
