//! Changes to the settings of a running database.

use acceptance_tests::sandbox::Pods;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        settings_that_fail_at_one_site_reach_no_site,
        a_site_that_is_primary_again_takes_changes
    ]
}

fn settings_that_fail_at_one_site_reach_no_site(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    // West would be changed first.
    orders.east.cluster.set_pods(orders.east.ns, Pods::Crash)?;
    for settings in [
        r#"parameters = { work_mem = "1OMB" }"#,
        r#"shared_preload_libraries = ["pg_prewam"]"#,
    ] {
        let refused = orders
            .write(&format!("{settings};{}", led_by("east")))?
            .fails(&["apply"])?;
        refused.complains(&["would not start", "sandbox told this container"])?;
        orders.write(&led_by("east"))?.expect_no_changes()?;
    }

    orders.east.cluster.set_pods(orders.east.ns, Pods::Ready)?;
    let settings = r#"parameters = { work_mem = "10MB" }"#;
    orders
        .write(&format!("{settings};{}", led_by("east")))?
        .apply()?;
    for site in [&orders.east, &orders.west] {
        assert_eq!(
            site.get()?["spec"]["postgresql"]["parameters"]["work_mem"],
            "10MB"
        );
    }
    Ok(())
}

fn a_site_that_is_primary_again_takes_changes(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let write = |primary: &str, more: &str| {
        orders.write(&format!(
            r#"extensions = ["vector"];{more};{}"#,
            led_by(primary)
        ))
    };
    for primary in ["east", "west", "east"] {
        write(primary, "")?.apply()?;
    }
    write("east", r#"parameters = { work_mem = "10MB" }"#)?
        .apply()?
        .says(&["1 changed"])?;
    let database = orders.east.kubectl.get(
        "postgresql.cnpg.io/v1/Database",
        orders.east.ns,
        "orders-database",
    )?;
    assert!(database["status"]["applied"].is_null(), "{database}");
    Ok(())
}
