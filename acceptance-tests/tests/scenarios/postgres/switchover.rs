//! Moving the primary between sites that both answer.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        there_and_back_and_there_with_fresh_tokens,
        a_token_shown_once_is_kept,
        no_token_means_no_promotion,
        killed_after_the_demotion_and_finished,
        killed_after_the_demotion_and_undone,
        an_unhealthy_target_costs_no_demotion,
        a_stale_configuration_does_not_move_the_primary_back,
    ]
}

/// Fails unless `to` is the one writer, healthy, and promoted with the token that `from` shows. Returns that token.
fn switched(orders: &Orders, from: &Site, to: &Site) -> Result<Value> {
    let (token, status) = (
        from.get()?["status"]["demotionToken"].take(),
        to.get()?["status"].take(),
    );
    assert!(
        token.is_string() && status["lastPromotionToken"] == token,
        "{token} and {status}"
    );
    assert_eq!(status["phase"], HEALTHY);
    assert_eq!(orders.writers()?, [to.name()]);
    assert_eq!(orders.ws.resource(ORDERS)?["primary_host"], to.host());
    Ok(token)
}

fn there_and_back_and_there_with_fresh_tokens(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    assert_eq!(orders.roles()?, ["primary", "replica"]);
    let uids = [east.uid()?, west.uid()?];
    orders.with_one_writer(|| {
        let mut tokens = Vec::new();
        for (from, to) in [(east, west), (west, east), (east, west)] {
            let plan =
                orders
                    .write(&led_by(to.name()))?
                    .run(&["plan", "-json", "-out", Plan::FILE])?;
            plan.warns(&["switch", "east", "west"])?;
            ws.run(&["apply", Plan::FILE])?;
            let token = switched(&orders, from, to)?;
            assert!(!tokens.contains(&token));
            tokens.push(token);
        }
        Ok(())
    })?;
    assert_eq!(orders.roles()?, ["replica", "primary"]);
    assert_eq!([east.uid()?, west.uid()?], uids);
    ws.expect_no_changes().map(drop)
}

fn a_token_shown_once_is_kept(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.east.operator(Operator::ErasesToken)?;
    orders.with_one_writer(|| orders.write(&led_by("west"))?.apply().map(drop))?;
    assert!(orders.east.get()?["status"]["demotionToken"].is_null());
    let status = orders.west.get()?["status"].take();
    assert!(
        status["lastPromotionToken"].is_string() && status["phase"] == HEALTHY,
        "{status}"
    );
    assert_eq!(orders.writers()?, ["west"]);
    Ok(())
}

fn no_token_means_no_promotion(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.east.operator(Operator::WithholdsToken)?;
    orders.write(&(led_by("west") + r#"timeouts {;update = "8s";}"#))?;
    for _attempt in 0..2 {
        orders
            .ws
            .fails(&["apply"])?
            .complains(&["o site is writable"])?;
        assert!(orders.writers()?.is_empty());
    }
    Ok(())
}

/// Kills a switchover to west between the demotion and the promotion, and returns east's token.
fn killed_midway(orders: &Orders) -> Result<Value> {
    orders.east.operator(Operator::Paused)?;
    let mut apply = orders.write(&led_by("west"))?.spawn(&["apply"])?;
    apply.until("the demotion", || {
        Ok(orders.writers()?.is_empty().then_some(()))
    })?;
    apply.kill()?;
    orders.east.operator(Operator::Working)?;
    orders.east.token()
}

fn killed_after_the_demotion_and_finished(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.with_one_writer(|| {
        let token = killed_midway(&orders)?;
        orders.ws.apply()?;
        assert_eq!(switched(&orders, &orders.east, &orders.west)?, token);
        orders.ws.expect_no_changes().map(drop)
    })
}

fn killed_after_the_demotion_and_undone(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.with_one_writer(|| {
        let token = killed_midway(&orders)?;
        orders.write(&led_by("east"))?.apply()?;
        assert_eq!(orders.east.get()?["status"]["lastPromotionToken"], token);
        assert_eq!(orders.writers()?, ["east"]);
        assert!(orders.west.get()?["status"]["lastPromotionToken"].is_null());
        orders.ws.expect_no_changes().map(drop)
    })
}

fn an_unhealthy_target_costs_no_demotion(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    west.operator(Operator::Paused)?;
    let sick =
        json!({ "phase": "Waiting for the instances to become active", "readyInstances": null });
    west.kubectl.set_status(&west.get()?, &sick)?;
    orders
        .write(&(led_by("west") + r#"timeouts {;update = "4s";}"#))?
        .fails(&["apply"])?
        .complains(&["west"])?;
    west.cut_off(Fault::Reset);
    ws.fails(&["apply"])?.complains(&["west"])?;
    assert_eq!(orders.writers()?, ["east"]);
    assert!(east.get()?["status"]["switchReplicaClusterStatus"].is_null());
    Ok(())
}

fn a_stale_configuration_does_not_move_the_primary_back(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    orders
        .write(&format!("instances = 2;{}", led_by("east")))?
        .run(&["plan", "-out", Plan::FILE])?;
    let token = east.demote_for("west")?;
    west.promote_with(&token)?;

    // Neither does a plan from before the switchover, or a refresh that has put the news in the state.
    ws.fails(&["apply", Plan::FILE])?.complains(&["west"])?;
    orders
        .write(&led_by("east"))?
        .fails(&["plan"])?
        .complains(&["primary", "west"])?;
    ws.run(&["apply", "-refresh-only"])?;
    ws.fails(&["apply"])?.complains(&["primary", "west"])?;

    orders.write(&led_by("west"))?.apply()?;
    assert_eq!(switched(&orders, east, west)?, token);
    ws.expect_no_changes()?;
    orders.with_one_writer(|| orders.write(&led_by("east"))?.apply().map(drop))?;
    switched(&orders, west, east).map(drop)
}
