//! The Job that must succeed before new pods start.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        it_runs_once_for_each_change: both,
        a_failure_shows_the_log_and_leaves_the_old_pods,
        an_interrupted_one_is_never_cut_off,
    ]
}

const JOB: &str = "shop-before-rollout";
const MIGRATE: &str = r#"before_rollout {;args = ["migrate"];}"#;

fn job(shop: &Shop) -> Result<Value> {
    Ok(shop
        .kubectl
        .find(kind::JOB, shop.ns, JOB)?
        .unwrap_or_default())
}

fn image(workload: &Value) -> &str {
    text(&workload["spec"]["template"]["spec"]["containers"][0]["image"])
}

fn it_runs_once_for_each_change(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    let ws = shop.write(1, MIGRATE)?;
    ws.apply()?;
    let first = job(&shop)?;
    assert_eq!(first["status"]["succeeded"], 1);
    let labels = &first["spec"]["template"]["metadata"]["labels"];
    let selector = shop.get(kind::SERVICE)?["spec"]["selector"].take();
    let mut wanted = selector.as_object().into_iter().flatten();
    assert!(
        wanted.any(|(key, value)| labels[key] != *value),
        "it would get requests"
    );
    ws.expect_no_changes()?;
    shop.expect_clean_import(cx)?;

    shop.write(1, &format!("{MIGRATE};replicas = 2"))?.apply()?;
    assert_eq!(uid_of(&job(&shop)?), uid_of(&first));
    shop.write(2, MIGRATE)?.apply()?;
    assert_eq!(image(&job(&shop)?), "example.test/shop:2");

    shop.kubectl.delete(kind::JOB, shop.ns, JOB)?;
    shop.kubectl.await_gone(kind::JOB, shop.ns, JOB)?;
    ws.expect_no_changes()?;
    shop.write(2, &format!("{MIGRATE};replicas = 2"))?.apply()?;
    assert!(
        job(&shop)?.is_null(),
        "a Job that was tidied away ran again"
    );
    shop.write(3, MIGRATE)?.apply()?;
    assert_eq!(image(&job(&shop)?), "example.test/shop:3");
    ws.expect_no_changes()?;
    ws.destroy()?;
    assert!(job(&shop)?.is_null());
    Ok(())
}

fn a_failure_shows_the_log_and_leaves_the_old_pods(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    shop.write(1, MIGRATE)?.apply()?;
    let before = shop.template()?;
    shop.cluster.set_pods(shop.ns, Pods::Crash)?;
    let mut attempts = Vec::new();
    for wait in [true, false] {
        shop.write(2, &format!("{MIGRATE};wait = {wait}"))?
            .fails(&["apply"])?
            .complains(&[JOB, "has failed", Pods::CRASH_LINE, "go on serving"])?;
        assert_eq!(shop.template()?, before);
        attempts.push(uid_of(&job(&shop)?).to_owned());
    }
    assert_ne!(attempts[0], attempts[1], "the retry did not run it again");

    // Going back runs nothing, as the Jobs would still fail.
    shop.write(1, MIGRATE)?.apply()?;
    assert!(job(&shop)?.is_null());
    shop.ws.expect_no_changes()?;

    shop.cluster.set_pods(shop.ns, Pods::ImagePull)?;
    shop.write(2, MIGRATE)?
        .fails(&["apply"])?
        .complains(&["Cannot pull the image", JOB])?;
    shop.cluster.set_pods(shop.ns, Pods::Ready)?;
    shop.write(3, MIGRATE)?.apply()?;
    assert_eq!(image(&shop.get(kind::DEPLOYMENT)?), "example.test/shop:3");
    shop.ws.expect_no_changes().map(drop)
}

fn an_interrupted_one_is_never_cut_off(cx: &Context) -> Result<()> {
    let shop = Shop::webapp(cx)?;
    shop.write(1, MIGRATE)?.apply()?;
    shop.cluster.set_pods(shop.ns, Pods::NeverReady)?;
    let mut apply = shop.write(2, MIGRATE)?.spawn(&["apply"])?;
    let running = apply.until("the Job to run", || {
        Ok(Some(job(&shop)?).filter(|it| it["status"]["ready"] == 1))
    })?;
    apply.interrupted()?;

    shop.write(3, &format!(r#"{MIGRATE};timeouts {{;update = "3s";}}"#))?
        .fails(&["apply"])?
        .complains(&["still running for an earlier apply"])?
        .says(&["the next one waits for its end"])?;
    assert_eq!(uid_of(&job(&shop)?), uid_of(&running));

    shop.cluster.set_pods(shop.ns, Pods::Ready)?;
    shop.write(2, MIGRATE)?.apply()?;
    assert_eq!(uid_of(&job(&shop)?), uid_of(&running), "it ran twice");
    assert_eq!(image(&shop.get(kind::DEPLOYMENT)?), "example.test/shop:2");
    Ok(())
}
