//! `synchronous = "sites"`: whom commits wait for.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_site_waits_for_the_other_until_that_is_lost: both,
        a_forced_failover_waits_for_nobody,
        settings_that_were_removed_by_hand_come_back,
    ]
}

const SITES: &str = r#"synchronous = "sites";"#;

fn awaited(cluster: &Value) -> Value {
    cluster["spec"]["postgresql"]["synchronous"]["standbyNamesPre"].clone()
}

/// Each state is that of a primary and of its replica, which in some is missing or not healthy yet.
fn expect_waiting_only_for_a_running_site(states: &[[Value; 2]]) {
    let without_replica: Vec<_> = states
        .iter()
        .filter(|[_, replica]| replica["status"]["phase"] != HEALTHY)
        .collect();
    assert!(
        without_replica
            .iter()
            .any(|[primary, _]| !primary.is_null()),
        "{states:?}"
    );
    assert!(
        without_replica
            .iter()
            .all(|[primary, _]| awaited(primary).is_null()),
        "commits would hang: {states:?}"
    );
}

fn each_site_waits_for_the_other_until_that_is_lost(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let Orders { east, west, ws } = &orders;
    let write = |sites: &str| orders.write(&format!("{SITES}{sites}"));
    let expect_mutual = || {
        for (site, other) in [(east, west), (west, east)] {
            let cluster = site.get()?;
            assert_eq!(awaited(&cluster), json!([other.name()]));
            assert_eq!(
                cluster["spec"]["postgresql"]["synchronous"]["maxStandbyNamesFromCluster"],
                0
            );
            assert!(
                items(&cluster["spec"]["externalClusters"])
                    .all(|it| it["connectionParameters"]["application_name"] == site.name())
            );
        }
        ws.expect_no_changes().map(drop)
    };
    let (apply, states) = history([east, west], || write(&led_by("east"))?.apply())?;
    apply.says(&["will wait for every site"])?;
    expect_waiting_only_for_a_running_site(&states);
    expect_mutual()?;
    write(&led_by("west"))?.apply()?;
    expect_mutual()?;

    east.cut_off(Fault::Reset);
    ws.run(&["plan", "-json"])?
        .warns(&["Commits", "may hang", "east"])?;
    write(&west_leads("lost = true", ""))?
        .run(&["apply", "-json"])?
        .warns(&["will not wait", "east"])?;
    assert!(west.get()?["spec"]["postgresql"]["synchronous"].is_null());
    ws.expect_no_changes()?;
    east.proxy.heal();
    write(&led_by("west"))?.apply()?;
    expect_mutual()?;

    let (_, states) = history([west, east], || {
        write(&west_leads("generation = 2", ""))?.apply()
    })?;
    expect_waiting_only_for_a_running_site(&states);
    expect_mutual()?;

    orders.write(&west_leads("generation = 2", ""))?.apply()?;
    assert!(awaited(&east.get()?).is_null() && awaited(&west.get()?).is_null());
    ws.expect_no_changes().map(drop)
}

fn a_forced_failover_waits_for_nobody(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    orders
        .write(&format!("{SITES}{}", led_by("east")))?
        .apply()?;
    orders.east.cut_off(Fault::Reset);
    let ws = orders.write(&format!("{SITES}{}", west_leads("lost = true", "")))?;
    let (apply, states) = history([&orders.west], || ws.apply())?;
    apply.says(&["It has every row that was acknowledged"])?;
    let promoted = states
        .iter()
        .find(|[it]| takes_writes(it))
        .context("no promotion")?;
    assert!(awaited(&promoted[0]).is_null());
    orders.ws.expect_no_changes().map(drop)
}

fn settings_that_were_removed_by_hand_come_back(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let Orders { east, ws, .. } = &orders;
    orders
        .write(&format!("{SITES}{}", led_by("east")))?
        .apply()?;
    east.kubectl.patch(
        kind::POSTGRES,
        east.ns,
        NAME,
        &json!({ "spec": { "postgresql": { "synchronous": null } } }),
    )?;
    ws.apply()?.says(&["Commits do not wait for site west"])?;
    assert_eq!(awaited(&east.get()?), json!(["west"]));
    ws.expect_no_changes().map(drop)
}
