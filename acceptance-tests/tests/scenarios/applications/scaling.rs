//! Several replicas, and who chooses their number.

use std::collections::BTreeSet;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        replicas_are_spread_and_scaling_restarts_none,
        an_autoscaler_takes_over_without_losing_a_pod,
    ]
}

fn replicas(shop: &Shop) -> Result<Value> {
    Ok(shop.get(kind::DEPLOYMENT)?["spec"]["replicas"].take())
}

fn replicas_are_spread_and_scaling_restarts_none(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    shop.write(1, "")?.apply()?;
    let template = shop.template()?;
    assert!(!shop.has(kind::DISRUPTION_BUDGET)?);
    assert_eq!(
        template["spec"]["topologySpreadConstraints"][0]["topologyKey"],
        "kubernetes.io/hostname"
    );

    shop.write(1, "replicas = 2")?.apply()?;
    assert_eq!(shop.template()?, template);
    assert!(shop.has(kind::DISRUPTION_BUDGET)?);
    let pods = shop.kubectl.list(kind::POD, shop.ns)?;
    let nodes: BTreeSet<_> = pods
        .iter()
        .map(|it| text(&it["spec"]["nodeName"]))
        .collect();
    assert_eq!(nodes.len(), 2);

    shop.write(1, "replicas = 2;disruption_budget = false")?
        .apply()?;
    assert!(!shop.has(kind::DISRUPTION_BUDGET)?);
    shop.expect_clean_import(cx)?;
    shop.write(1, "replicas = 2")?
        .run(&["plan", "-json"])?
        .warns(&["gets a disruption budget"])?;
    Ok(())
}

fn an_autoscaler_takes_over_without_losing_a_pod(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    let request = r#"resources {;cpu_request = "10m";}"#;
    let scaled = |min: u32| format!("{request};autoscale {{;min = {min};max = 8;cpu = 70;}}");
    shop.write(1, &format!("{request};replicas = 3"))?.apply()?;
    let generation = shop.get(kind::DEPLOYMENT)?["metadata"]["generation"].take();
    shop.write(1, &scaled(2))?.apply()?;
    assert_eq!(
        shop.get(kind::DEPLOYMENT)?["metadata"]["generation"],
        generation
    );
    // The real controller has found its target. It has no metrics here.
    shop.kubectl
        .until(kind::AUTOSCALER, shop.ns, "shop", |it| {
            it["status"]["currentReplicas"] == 3
        })?;

    let scale = json!({ "spec": { "replicas": 5 } });
    shop.kubectl
        .patch(kind::DEPLOYMENT, shop.ns, "shop", &scale)?;
    shop.ws.expect_no_changes()?;
    shop.write(2, &scaled(2))?.apply()?;
    assert_eq!(replicas(&shop)?, 5);
    shop.expect_clean_import(cx)?;
    let stop = json!({ "spec": { "replicas": 0 } });
    shop.kubectl
        .patch(kind::DEPLOYMENT, shop.ns, "shop", &stop)?;
    shop.ws.apply()?.says(&["turns its autoscaler off"])?;
    assert_eq!(replicas(&shop)?, 2);
    shop.write(2, &scaled(6))?.apply()?;
    assert_eq!(
        shop.get(kind::DEPLOYMENT)?["status"]["availableReplicas"],
        6
    );

    shop.write(2, request)?.apply()?;
    assert!(!shop.has(kind::AUTOSCALER)?);
    assert_eq!(replicas(&shop)?, 1);
    shop.ws.expect_no_changes().map(drop)
}
