//! Creating, adding and removing the sites of `harmony_postgres_failover`.

use acceptance_tests::lifecycle::SitesLifecycle;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        shared_lifecycle: both,
        a_site_is_added_in_place_and_removed_only_unprotected,
        reordered_sites_are_an_update_that_writes_nothing,
        an_upgrade_reaches_the_replica_first,
        a_missing_primary_is_not_initialised_anew,
        a_missing_replica_is_a_warning_and_is_cloned_again,
        a_site_is_never_taken_for_another_or_made_anew_while_leaving,
        what_outlasts_the_clusters_is_still_destroyed_or_used_again,
        a_tenant_runs_a_database_in_its_own_namespace_at_both_sites,
        a_failed_create_is_adopted_at_both_sites,
    ]
}

fn shared_lifecycle(cx: &Context) -> Result<()> {
    let ns = cx.namespace.as_str();
    let runs = |sites: &[Kubectl; 2], size: &str, wal: &[&str]| -> Result<()> {
        for (kubectl, name) in sites.iter().zip(["east", "west"]) {
            let live = kubectl.get(kind::POSTGRES, ns, NAME)?;
            let spec = &live["spec"];
            assert_eq!(
                [&live["status"]["phase"], &spec["storage"]["size"]],
                [HEALTHY, size]
            );
            assert_eq!(
                [&spec["replica"]["self"], &spec["replica"]["primary"]],
                [name, "east"]
            );
            assert!(
                wal.contains(&text(&spec["postgresql"]["parameters"]["wal_keep_size"])),
                "{spec}"
            );
            assert_eq!(spec["smartShutdownTimeout"], 0);
            let bootstrap = if name == "east" {
                "initdb"
            } else {
                "pg_basebackup"
            };
            assert_eq!(spec["bootstrap"][bootstrap]["secret"]["name"], "orders-app");

            let host = |site: &str| format!("{NAME}.{ns}.{site}.example.test");
            assert_eq!(
                kubectl.get(kind::ROUTE, ns, NAME)?["status"]["ingress"][0]["host"],
                host(name)
            );
            assert!(
                items(&spec["certificates"]["serverAltDNSNames"]).any(|found| *found == host(name)),
                "{spec}"
            );
            assert_eq!(
                [
                    &spec["certificates"]["serverCASecret"],
                    &spec["certificates"]["clientCASecret"]
                ],
                ["orders-ca"; 2]
            );
            assert_eq!(items(&spec["externalClusters"]).count(), 2);
            for peer in items(&spec["externalClusters"]) {
                let to = &peer["connectionParameters"];
                assert_eq!(to["host"], host(text(&peer["name"])));
                assert_eq!(
                    [&to["port"], &to["sslmode"], &to["sslnegotiation"]],
                    ["443", "verify-full", "direct"]
                );
                // The local operator renews this one; a copy would expire.
                assert_eq!(peer["sslCert"]["name"], "orders-replication");
            }
        }
        for (secret, key) in [
            ("orders-app", "password"),
            ("orders-ca", "ca.crt"),
            ("orders-ca", "ca.key"),
        ] {
            assert!(
                sites[0].secret(ns, secret, key)? == sites[1].secret(ns, secret, key)?,
                "{key} differs"
            );
        }
        Ok(())
    };
    let updated = r#"storage_size = "40Gi";wal_keep_size = "8Gi";allow = ["192.0.2.0/24"];deletion_protection = false"#;
    SitesLifecycle {
        address: ORDERS,
        created: resource(
            FAILOVER,
            NAME,
            ns,
            &format!("storage_size = \"20Gi\";{}", led_by("east")),
        ),
        updated: resource(FAILOVER, NAME, ns, &format!("{updated};{}", led_by("east"))),
        drift: &|[_, west]| west.delete(kind::ROUTE, ns, NAME),
        check_created: &|sites| runs(sites, "20Gi", &["5GB", "5120MB"]),
        check_updated: &|sites| {
            for kubectl in sites {
                assert_eq!(
                    kubectl.get(kind::ROUTE, ns, NAME)?["metadata"]["annotations"][ALLOW_LIST],
                    "192.0.2.0/24"
                );
            }
            runs(sites, "40Gi", &["8GB", "8192MB"])
        },
    }
    .run(cx)
}

fn a_site_is_added_in_place_and_removed_only_unprotected(cx: &Context) -> Result<()> {
    let mut third = cx.private_cluster()?;
    third.admin.name = "north".into();
    third.install(acceptance_tests::sandbox::Flavour::Routes)?;
    third.install(acceptance_tests::sandbox::Flavour::Postgres)?;
    let (orders, north) = (Orders::created(cx)?, Site::on(cx, &third)?);
    let Orders { east, west, ws } = &orders;
    ws.connect(&[&east.proxy.access, &west.proxy.access, &north.proxy.access])?;
    let uids = [east.uid()?, west.uid()?];

    let three = led_by("east") + &site("north", "");
    orders
        .write(&(led_by("north") + &site("north", "")))?
        .fails(&["plan"])?
        .complains(&["switch over in the next"])?;
    orders
        .write(&three)?
        .apply()?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    let added = north.get()?;
    assert_eq!(
        [
            &added["spec"]["bootstrap"]["pg_basebackup"]["source"],
            &added["status"]["phase"]
        ],
        ["east", HEALTHY]
    );
    assert!(north.secret("app", "password")? == east.secret("app", "password")?);
    assert!(north.secret("ca", "ca.key")? == east.secret("ca", "ca.key")?);
    assert_eq!(items(&west.get()?["spec"]["externalClusters"]).count(), 3);

    let renamed = led_by("east") + &site("arctic", r#"cluster = "north""#);
    for refused in [
        led_by("east"),
        renamed.clone(),
        led_by("east") + "deletion_protection = false",
    ] {
        orders
            .write(&refused)?
            .fails(&["plan"])?
            .complains(&["deletion_protection", "north"])?;
    }
    orders
        .write(&(three + "deletion_protection = false"))?
        .apply()?;
    orders
        .write(&(renamed + "deletion_protection = false"))?
        .fails(&["plan"])?
        .complains(&["Remove it in one apply"])?;
    orders
        .write(&(led_by("east") + "deletion_protection = false"))?
        .apply()?;
    assert!(north.find()?.is_none() && north.secret("ca", "ca.key").is_err());
    assert!(north.kubectl.list(kind::ROUTE, north.ns)?.is_empty());
    assert_eq!([east.uid()?, west.uid()?], uids);
    ws.expect_no_changes().map(drop)
}

fn reordered_sites_are_an_update_that_writes_nothing(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    east.proxy.take();
    west.proxy.take();
    let reordered = format!("primary = \"east\"{}{}", site("west", ""), site("east", ""));
    orders
        .write(&reordered)?
        .apply()?
        .says(&["0 added, 1 changed, 0 destroyed"])?;
    assert_eq!(ws.resource(ORDERS)?["site"][0]["name"], "west");
    east.proxy.expect_no_writes()?;
    west.proxy.expect_no_writes()?;
    ws.expect_no_changes().map(drop)
}

fn an_upgrade_reaches_the_replica_first(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.west.operator(Operator::Paused)?;
    let upgrade = format!("image = {NEWER_IMAGE:?};{}", led_by("east"));
    orders
        .write(&format!("{upgrade};timeouts {{;update = \"8s\";}}"))?
        .fails(&["apply"])?
        .complains(&["west"])?;
    assert_eq!(orders.west.get()?["spec"]["imageName"], NEWER_IMAGE);
    assert_ne!(orders.east.get()?["spec"]["imageName"], NEWER_IMAGE);

    orders.west.operator(Operator::Working)?;
    orders.write(&upgrade)?.apply()?;
    for site in [&orders.east, &orders.west] {
        assert_eq!(
            site.get()?["status"]["pgDataImageInfo"]["image"],
            NEWER_IMAGE
        );
    }
    Ok(())
}

fn a_missing_primary_is_not_initialised_anew(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    let uid = west.uid()?;
    east.kubectl.delete(kind::POSTGRES, east.ns, NAME)?;
    ws.fails(&["apply"])?
        .complains(&["east", "not initialised anew"])?;
    assert!(east.find()?.is_none());

    // A site that does not answer may hold data too.
    west.cut_off(Fault::Reset);
    ws.fails(&["apply"])?;
    assert!(east.find()?.is_none() && !ws.instances(ORDERS)?.is_empty());

    // Nor does a workspace without the state start again.
    west.proxy.heal();
    let fresh = Orders::new(cx)?;
    fresh.write(&led_by("east"))?.fails(&["apply"])?;
    fresh.ws.adopting(&["apply"])?.failed()?;
    assert!(east.find()?.is_none());
    assert_eq!(west.uid()?, uid);
    Ok(())
}

fn a_missing_replica_is_a_warning_and_is_cloned_again(cx: &Context) -> Result<()> {
    const MISSING: &str = "has no database";
    let orders = Orders::created(cx)?;
    let Orders { west, ws, .. } = &orders;
    west.kubectl.delete(kind::POSTGRES, west.ns, NAME)?;
    ws.run(&["plan", "-json"])?
        .warns(&["west", MISSING, "clones it"])?;
    ws.apply()?;
    assert_eq!(orders.roles()?, ["primary", "replica"]);
    ws.expect_no_changes()?.omits(&[MISSING]).map(drop)
}

fn a_site_is_never_taken_for_another_or_made_anew_while_leaving(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    ws.run(&["plan", "-json"])?
        .warns(&["cannot ask", "pods/proxy"])?;
    let misdirected = acceptance_tests::sandbox::Access {
        name: "west".into(),
        ..east.proxy.access.clone()
    };
    ws.connect(&[&east.proxy.access, &misdirected])?;
    ws.fails(&["apply"])?
        .complains(&["site \"west\" leads to another site"])?;
    assert_eq!(orders.writers()?, ["east"]);

    ws.connect(&[&east.proxy.access, &west.proxy.access])?;
    let hold = |finalizers: Value| {
        east.kubectl.patch(
            kind::POSTGRES,
            east.ns,
            NAME,
            &json!({ "metadata": { "finalizers": finalizers } }),
        )
    };
    hold(json!(["example.test/hold"]))?;
    east.kubectl.delete(kind::POSTGRES, east.ns, NAME)?;
    let refused = ws.fails(&["apply"]);
    hold(Value::Null)?;
    refused?
        .complains(&["being deleted", "not initialised anew"])
        .map(drop)
}

fn what_outlasts_the_clusters_is_still_destroyed_or_used_again(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let Orders { east, west, ws } = &orders;
    orders
        .write(&(led_by("east") + "deletion_protection = false"))?
        .apply()?;
    let delete_clusters = || {
        [east, west]
            .iter()
            .try_for_each(|site| site.kubectl.delete(kind::POSTGRES, site.ns, NAME))
    };
    let password = east.secret("app", "password")?;

    delete_clusters()?;
    ws.run(&["plan", "-json", "-out", Plan::FILE])?
        .warns(&["empty database", "east"])?;
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(orders.roles()?, ["primary", "replica"]);
    assert!(west.secret("app", "password")? == password);
    ws.expect_no_changes()?;

    delete_clusters()?;
    ws.destroy()?.says(&["1 destroyed"])?;
    for site in [east, west] {
        assert!(
            site.kubectl.list(kind::ROUTE, site.ns)?.is_empty()
                && site.secret("ca", "ca.key").is_err()
        );
    }
    Ok(())
}

fn a_tenant_runs_a_database_in_its_own_namespace_at_both_sites(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let Orders { east, west, ws } = &orders;
    ws.connect(&[
        &east.cluster.tenant(east.ns)?,
        &west.cluster.tenant(west.ns)?,
    ])?;
    for primary in ["east", "west"] {
        orders
            .write(&(led_by(primary) + "deletion_protection = false"))?
            .apply()?;
        assert_eq!(orders.writers()?, [primary]);
    }
    ws.expect_no_changes()?;
    ws.destroy()?;
    assert!(east.find()?.is_none() && west.find()?.is_none());
    Ok(())
}

fn a_failed_create_is_adopted_at_both_sites(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let is_clone =
        |seen: &acceptance_tests::proxy::Seen| seen.is_write() && seen.path.contains("/clusters/");
    orders
        .west
        .proxy
        .inject(move |seen| is_clone(seen).then_some(Fault::Status(403, "Forbidden")));
    let arguments = led_by("east") + "deletion_protection = false";
    orders
        .write(&arguments)?
        .fails(&["apply"])?
        .complains(&["The next apply adopts them"])?;
    let (uid, password) = (orders.east.uid()?, orders.east.secret("app", "password")?);
    orders.west.proxy.heal();
    orders.ws.apply()?.says(&["Adopting"])?;
    assert!(orders.east.uid()? == uid && orders.west.secret("app", "password")? == password);

    // Nothing is deleted while a site is unaccounted for.
    orders.west.cut_off(Fault::Status(403, "Forbidden"));
    orders.ws.fails(&["destroy"])?.complains(&["lost = true"])?;
    assert_eq!(orders.east.uid()?, uid);
    Ok(())
}
