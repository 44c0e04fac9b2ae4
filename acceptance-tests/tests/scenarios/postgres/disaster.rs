//! A site is lost, and returns.

use acceptance_tests::block;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_silent_site_warns_and_keeps_its_state,
        a_site_that_is_fine_is_not_lost,
        forced_failover_return_and_rebuild,
        disaster_with_apps_takes_one_plain_apply: both,
        an_unrecoverable_primary_ends_an_update_with_its_cause,
        an_object_replaced_by_hand_holds_up_neither_a_plan_nor_a_failover,
    ]
}

fn a_silent_site_warns_and_keeps_its_state(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let before = orders.ws.resource(ORDERS)?;
    orders.east.cut_off(Fault::Hang);
    let run = orders.ws.run(&["plan", "-json", "-detailed-exitcode"])?;
    run.warns(&["east", "reach"])?;
    // Without a limit of its own, the read would sit out a request's 35 seconds.
    assert!(run.took < Duration::from_secs(35), "{run}");

    // A balancer's "not found" is not the API's.
    orders.east.cut_off(Fault::Html(404));
    orders.ws.run(&["apply", "-refresh-only"])?;
    assert_eq!(orders.roles()?, ["unreachable", "replica"]);
    let after = orders.ws.resource(ORDERS)?;
    for kept in ["objects", "primary", "primary_host", "ca_certificate"] {
        assert_eq!(after[kept], before[kept], "{kept}");
    }
    orders.east.proxy.heal();
    orders.ws.expect_no_changes().map(drop)
}

fn a_site_that_is_fine_is_not_lost(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders
        .write(&west_leads("lost = true", ""))?
        .fails(&["plan"])?
        .complains(&["lost", "east"])?;

    // It may also come back between the plan and the apply.
    orders.east.cut_off(Fault::Reset);
    orders.ws.run(&["plan", "-out", Plan::FILE])?;
    orders.east.proxy.heal();
    orders
        .ws
        .fails(&["apply", Plan::FILE])?
        .complains(&["lost", "east"])?;
    assert_eq!(orders.writers()?, ["east"]);
    Ok(())
}

fn forced_failover_return_and_rebuild(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    let (uids, lost) = ([east.uid()?, west.uid()?], west_leads("lost = true", ""));
    east.cut_off(Fault::Reset);
    orders
        .write(&led_by("west"))?
        .fails(&["apply"])?
        .complains(&["lost", "east"])?;
    assert_eq!(orders.writers()?, ["east"]);
    orders
        .write(&lost)?
        .run(&["plan", "-json", "-out", Plan::FILE])?
        .warns(&["forced", "west", "transactions"])?;
    ws.run(&["apply", Plan::FILE]).context("forced failover")?;
    let promoted = west.get()?;
    assert!(
        takes_writes(&promoted) && promoted["spec"]["replica"]["promotionToken"].is_null(),
        "{promoted}"
    );
    assert_eq!(orders.roles()?, ["unreachable", "primary"]);

    let early = west_leads("lost = true;generation = 2", "");
    orders
        .write(&early)?
        .fails(&["plan"])?
        .complains(&["Raise this once it is back"])?;

    east.proxy.heal();
    orders
        .write(&lost)?
        .run(&["plan", "-json", "-out", Plan::FILE])?
        .warns(&["two primaries"])?;
    ws.run(&["apply", Plan::FILE]).context("fencing")?;
    // Demoting it would lift the fence.
    let returned = east.get()?;
    assert!(
        is_fenced(&returned) && names_itself_primary(&returned),
        "{returned}"
    );
    assert_eq!(orders.roles()?, ["fenced", "primary"]);
    ws.expect_no_changes()?;

    orders.with_one_writer(|| {
        // Whether this is refused or not, only `generation` may give up the data.
        orders
            .write(&(led_by("west") + r#"timeouts {;update = "5s";}"#))?
            .attempt(&["apply"])?;
        assert!(is_fenced(&east.get()?));
        orders
            .write(&west_leads("", "generation = 2"))?
            .fails(&["plan"])?
            .complains(&["generation", "west"])?;
        assert_eq!([east.uid()?, west.uid()?], uids);

        orders
            .write(&west_leads("generation = 2", ""))?
            .apply()
            .context("rebuild")
            .map(drop)
    })?;
    let rebuilt = east.get()?;
    assert!(
        uid_of(&rebuilt) != uids[0] && !is_fenced(&rebuilt) && west.uid()? == uids[1],
        "{rebuilt}"
    );
    assert_eq!(
        [
            &rebuilt["spec"]["bootstrap"]["pg_basebackup"]["source"],
            &rebuilt["status"]["phase"]
        ],
        ["west", HEALTHY]
    );
    assert_eq!(orders.roles()?, ["replica", "primary"]);
    ws.expect_no_changes().map(drop)
}

fn disaster_with_apps_takes_one_plain_apply(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let (Orders { east, west, ws }, ns) = (&orders, cx.namespace.as_str());
    let apps = format!(
        r#"for_each = toset(["east", "west"]);cluster = each.key;name = "shop";namespace = "{ns}"
           image = "example.test/shop:1";env = {{ PGHOST = {ORDERS}.primary_host }}"#
    );
    ws.file("apps.tf", block("harmony_webapp.shop", &apps))?;
    orders.write(&led_by("east"))?.apply().context("create")?;
    let database_of = |site: &Site| -> Result<String> {
        let app = site.kubectl.get(kind::DEPLOYMENT, ns, "shop")?;
        let env = &app["spec"]["template"]["spec"]["containers"][0]["env"];
        let host = items(env).find(|variable| variable["name"] == "PGHOST");
        Ok(text(&host.context("no PGHOST")?["value"]).to_owned())
    };

    east.cut_off(Fault::Reset);
    east.proxy.take();
    let clusters = [&east.proxy.access, &west.proxy.access];
    ws.connect_with_lost(&clusters, &["east"])?;
    // A lost cluster is not enough to promote the other site.
    orders
        .write(&led_by("west"))?
        .fails(&["apply"])?
        .complains(&["lost", "east"])?;
    assert_eq!(orders.writers()?, ["east"]);

    orders
        .write(&west_leads("lost = true", ""))?
        .run(&["apply", "-json"])
        .context("the disaster")?
        .warns(&["is marked lost"])?;
    assert!(takes_writes(&west.get()?));
    assert_eq!(
        [database_of(east)?, database_of(west)?],
        [east.host(), west.host()]
    );
    let mut for_the_app = east.proxy.take();
    for_the_app.retain(|seen| seen.path.ends_with("/shop") || seen.path.ends_with("/ingresses"));
    assert!(for_the_app.is_empty(), "{for_the_app:?}");

    // The failover alone still probes east, and fences it when it returns.
    east.proxy.heal();
    ws.apply().context("fencing")?;
    assert_eq!(orders.writers()?, ["west"]);
    assert_eq!(database_of(east)?, east.host());

    ws.connect(&clusters)?;
    ws.apply().context("the return")?;
    assert_eq!(database_of(east)?, west.host());
    ws.expect_no_changes().map(drop)
}

fn an_unrecoverable_primary_ends_an_update_with_its_cause(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.east.operator(Operator::Paused)?;
    orders.east.kubectl.set_status(
        &orders.east.get()?,
        &json!({ "phase": "Waiting for user action" }),
    )?;
    orders.write(&(led_by("east") + "deletion_protection = false"))?;
    orders
        .ws
        .fails(&["apply"])?
        .complains(&["cannot become ready", "Waiting for user action"])
        .map(drop)
}

fn an_object_replaced_by_hand_holds_up_neither_a_plan_nor_a_failover(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, ws, .. } = &orders;
    let disown = json!({ "metadata": { "labels": { "terraform-provider-harmony/owner": null } } });
    let theirs = east.kubectl.patch(kind::ROUTE, east.ns, NAME, &disown)?;
    ws.run(&["plan", "-json"])?
        .warns(&["route", "is not this resource's"])?;
    ws.fails(&["apply"])?
        .complains(&["is not this resource's"])?;

    east.operator(Operator::Paused)?;
    east.kubectl
        .set_status(&east.get()?, &json!({ "phase": "Waiting for user action" }))?;
    orders.write(&west_leads("lost = true", ""))?.apply()?;
    assert_eq!(orders.writers()?, ["west"]);
    assert_eq!(east.kubectl.get(kind::ROUTE, east.ns, NAME)?, theirs);
    Ok(())
}
