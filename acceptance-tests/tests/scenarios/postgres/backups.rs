//! Backups and restores. No data moves here: `make test-postgres` has the real plugin.

use acceptance_tests::Cli;

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        every_block_is_made_imported_and_removed: both,
        a_folder_is_never_used_twice,
        a_refresh_warns_of_failing_archiving_and_an_overdue_backup,
        missing_keys_are_refused_before_anything_changes,
        a_check_and_a_backup_survive_lost_answers,
        a_restore_happens_only_when_the_database_is_made,
        a_retry_does_not_pass_an_existing_database_off_as_the_restore,
        each_site_archives_to_its_own_folder_and_reads_the_primarys: both,
        a_failing_archive_stops_a_switchover_before_the_demotion,
        a_demotion_that_cannot_archive_still_ends_with_a_primary,
        an_interrupted_destroy_is_undone_by_an_apply,
        the_action_backs_up_the_primary: both,
        bad_arguments_are_refused_on_the_argument,
    ]
}

const SCHEDULE_KIND: &str = "postgresql.cnpg.io/v1/ScheduledBackup";
const BACKUP_KIND: &str = "postgresql.cnpg.io/v1/Backup";

/// All that both resources can have beside their usual arguments.
const EVERYTHING: &str = r#"instances = 3;synchronous = "instances";wal_storage_size = "2Gi";password_generation = 4
    extensions = ["vector"];shared_preload_libraries = ["pg_stat_statements"];image_pull_secrets = ["registry"]
    node_selector = { "kubernetes.io/os" = "linux" };anti_affinity = "required";toleration {;key = "db";operator = "Exists";}
    backup {;destination = "s3://backups/shop";secret = "s3";region = "garage";schedule = "30 3 * * 7";retention = "4w";}
    role {;name = "Report_Writer";member_of = ["pg_read_all_data"];connection_limit = 5;database = "app";}
    extra_database {;name = "rag";owner = "Report_Writer";extensions = ["vector"];}
    pooler {;mode = "transaction";parameters = { default_pool_size = "30" };}
    pod_monitor {;max_lag_seconds = 60;};"#;

fn every_block_is_made_imported_and_removed(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    let Orders { east, ws, .. } = &orders;
    let write = |more: &str| {
        let single = resource(
            CLUSTER,
            "single",
            east.ns,
            &format!("cluster = \"east\";{more}"),
        );
        ws.file("single.tf", single)?;
        orders.write(&format!("{more};{}", led_by("east")))
    };
    write(EVERYTHING)?.apply()?;
    ws.expect_no_changes()?;
    let get =
        |kind: &str, name: &str| anyhow::Ok(east.kubectl.get(kind, east.ns, name)?["spec"].take());
    let suspend = json!({ "spec": { "suspend": true } });
    east.kubectl.patch(SCHEDULE_KIND, east.ns, NAME, &suspend)?;
    ws.apply()?;
    assert_eq!(get(SCHEDULE_KIND, NAME)?["suspend"], false);
    for (address, name) in [
        (ORDERS, NAME),
        ("harmony_postgres_cluster.single", "single"),
    ] {
        let (cluster, state) = (get(kind::POSTGRES, name)?, ws.resource(address)?);
        assert_eq!(
            cluster["postgresql"]["synchronous"]["dataDurability"],
            "required"
        );
        assert_eq!(cluster["smartShutdownTimeout"], 0);
        assert_eq!(cluster["affinity"]["podAntiAffinityType"], "required");
        assert_eq!(
            cluster["managed"]["roles"][0]["passwordSecret"]["name"],
            state["role_secrets"]["Report_Writer"]
        );
        assert!(
            items(&cluster["certificates"]["serverAltDNSNames"])
                .any(|it| *it == format!("{name}-pooler.{}.svc", east.ns))
        );
        assert_eq!(get(SCHEDULE_KIND, name)?["schedule"], "0 30 3 * * 0");
        assert_eq!(
            get(
                "postgresql.cnpg.io/v1/Database",
                &format!("{name}-database-rag")
            )?["databaseReclaimPolicy"],
            "retain"
        );
        let rules = get(
            "monitoring.coreos.com/v1/PrometheusRule",
            &format!("{name}-postgres"),
        )?
        .to_string();
        assert!(
            rules.contains(&format!("> {}", (7 * 24 + 2) * 3600)),
            "{rules}"
        );
        assert!(
            state["last_backup"].is_string() && state["recoverable_since"].is_string(),
            "{state}"
        );

        ws.run(&["state", "rm", address])?;
        ws.run(&["import", address, text(&state["id"])])?;
    }
    let plan = ws.plan()?;
    for address in [ORDERS, "harmony_postgres_cluster.single"] {
        let change = plan.change(address);
        let differing = |(name, value): &(&String, &Value)| {
            change["before"][name] != **value && !["timeouts", "cluster"].contains(&name.as_str())
        };
        let differing: Vec<_> = change["after"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(differing)
            .collect();
        assert!(
            differing.is_empty(),
            "after the import of {address}: {differing:?}"
        );
    }
    ws.apply()?;

    let removed = write(r#"instances = 3;wal_storage_size = "2Gi";password_generation = 4"#)?
        .run(&["apply", "-json"])?;
    removed
        .warns(&["stays in PostgreSQL"])?
        .warns(&["no new backups"])?;
    for kind in [
        "postgresql.cnpg.io/v1/Database",
        "postgresql.cnpg.io/v1/Pooler",
        kind::OBJECT_STORE,
    ] {
        assert_eq!(east.kubectl.list(kind, east.ns)?, Vec::<Value>::new());
    }
    let cluster = east.get()?;
    assert!(
        ["plugins", "managed"]
            .iter()
            .all(|field| cluster["spec"][field].is_null()),
        "{cluster}"
    );
    assert!(ws.resource(ORDERS)?["backup_source"].is_null());
    ws.expect_no_changes().map(drop)
}

fn a_folder_is_never_used_twice(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let (Single { site, ws }, mut folders) = (&single, Vec::new());
    let mut expect_new_folder = |when: &str| {
        let (folder, state) = (site.folder()?, ws.resource(SINGLE)?);
        assert!(
            !folders.contains(&folder),
            "{when}, it archives to {folder} again"
        );
        assert!(
            text(&state["backup_source"]).ends_with(&format!("/shop/{folder}")),
            "{when}: {state}"
        );
        assert!(state["last_backup"].is_string(), "{when}, it has no backup");
        folders.push(folder);
        ws.expect_no_changes().map(drop)
    };
    single.write(BACKUP)?.apply()?;
    expect_new_folder("at first")?;
    let folder = site.folder()?;
    single
        .write(&format!("image = {NEWER_IMAGE:?};{BACKUP}"))?
        .apply()?;
    assert_eq!(site.folder()?, folder, "a minor upgrade keeps it");

    site.kubectl.delete(kind::POSTGRES, site.ns, NAME)?;
    site.kubectl.await_gone(kind::POSTGRES, site.ns, NAME)?;
    ws.apply()?;
    expect_new_folder("after its Cluster was deleted")?;
    let mut plugins = site.get()?["spec"]["plugins"].take();
    plugins[0]["parameters"]["serverName"] = "by-hand".into();
    site.kubectl.patch(
        kind::POSTGRES,
        site.ns,
        NAME,
        &json!({ "spec": { "plugins": plugins } }),
    )?;
    ws.apply()?;
    expect_new_folder("after an edit by hand")?;
    single.write("")?.apply()?;
    single.write(BACKUP)?.apply()?;
    expect_new_folder("after a time without backups")?;
    single
        .write(&BACKUP.replace("s3://backups", "s3://other"))?
        .apply()?
        .says(&["begin anew"])?;
    expect_new_folder("in another bucket")?;
    ws.destroy()?;
    ws.apply()?;
    expect_new_folder("after a destroy")
}

fn a_refresh_warns_of_failing_archiving_and_an_overdue_backup(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let Single { site, ws } = &single;
    single.write(BACKUP)?.apply()?;
    site.set_last_backup("2020-01-01T02:00:00Z")?;
    let plan = || ws.run(&["plan", "-json", "-detailed-exitcode"]);
    plan()?.warns(&["overdue", "2020-01-01T02:00:00Z"])?;
    site.operator(Operator::ArchiveFails)?;
    let cluster = site.until(|cluster| {
        cluster["status"]
            .to_string()
            .contains("ContinuousArchiving")
    })?;
    assert_eq!(cluster["status"]["phase"], HEALTHY);
    plan()?
        .warns(&["fails to archive", "exit status 4"])
        .map(drop)
}

fn missing_keys_are_refused_before_anything_changes(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let site = &single.site;
    single.write("")?.apply()?;
    let spec = site.get()?["spec"].take();
    site.kubectl.patch(
        kind::SECRET,
        site.ns,
        "s3",
        &json!({ "data": { "AWS_SECRET_ACCESS_KEY": null } }),
    )?;
    single
        .write(BACKUP)?
        .fails(&["apply"])?
        .complains(&["has no AWS_SECRET_ACCESS_KEY", "Nothing was changed"])?;
    assert_eq!(site.get()?["spec"], spec);
    Ok(())
}

fn a_check_and_a_backup_survive_lost_answers(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let site = &single.site;
    single.write("")?.apply()?;
    site.proxy.take();
    site.proxy.lose_answers_to_writes();
    single
        .write(&format!(r#"parameters = {{ work_mem = "10MB" }};{BACKUP}"#))?
        .run(&["apply"])?
        .omits(&["Cannot check"])?;
    let writes = site.proxy.take_writes();
    for collection in ["/jobs/", "/backups/"] {
        assert!(
            writes.iter().any(|write| write.path.contains(collection)),
            "{writes:?}"
        );
    }
    assert_eq!(site.kubectl.list(BACKUP_KIND, site.ns)?.len(), 1);
    Ok(())
}

fn a_restore_happens_only_when_the_database_is_made(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let Single { site, ws } = &single;
    let restore = |source: &str, time: &str| {
        format!(r#"{BACKUP}restore {{;source = "s3://backups/old/{source}";time = "{time}";}}"#)
    };
    let future = single
        .write(&restore("a", "2999-01-01T00:00:00Z"))?
        .fails(&["apply"])?;
    future.complains(&["is in the future"])?;
    assert!(site.find()?.is_none());

    let other_major = single.write(&restore("orders-pg18-0123456789ab", "2026-01-01T10:00:00Z"))?;
    other_major
        .fails(&["plan"])?
        .complains(&["backups of PostgreSQL 18"])?;

    single.write(&restore("a", "2026-01-01 11:00:00+01"))?;
    let (_, states) = history([site], || ws.apply())?;
    let spec = &states
        .iter()
        .find(|[it]| !it.is_null())
        .context("no Cluster")?[0]["spec"];
    assert_eq!(
        spec["bootstrap"]["recovery"]["recoveryTarget"]["targetTime"],
        "2026-01-01T10:00:00.000000Z"
    );
    assert_eq!(
        spec["externalClusters"][0]["plugin"]["parameters"]["serverName"],
        "a"
    );
    let uid = site.uid()?;
    assert!(site.get()?["spec"]["externalClusters"].is_null());
    assert_eq!(site.kubectl.list(kind::OBJECT_STORE, site.ns)?.len(), 1);
    ws.expect_no_changes()?;

    let earlier = single
        .write(&restore("a", "2025-12-31T00:00:00Z"))?
        .fails(&["plan"])?;
    earlier.complains(&["`restore` has no effect"])?;
    single
        .write(&restore("b", "2026-01-01T10:00:00Z"))?
        .apply()?
        .says(&["`restore` has no effect"])?;
    single.write(BACKUP)?.apply()?;
    assert_eq!(site.uid()?, uid);
    single
        .write(&restore("a", "2026-01-01T10:00:00Z"))?
        .fails(&["plan"])?
        .complains(&["another `name`"])
        .map(drop)
}

fn a_retry_does_not_pass_an_existing_database_off_as_the_restore(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let restore =
        |source: &str| format!(r#"restore {{;source = "s3://backups/{source}";secret = "s3";}};"#);
    let failing = format!(r#"{}extensions = ["no_such_extension"]"#, restore("a"));
    single
        .write(&failing)?
        .fails(&["apply"])?
        .complains(&["is not available"])?;
    let uid = single.site.uid()?;
    single
        .write(&restore("b"))?
        .fails(&["apply"])?
        .complains(&["was restored from s3://backups/a"])?;
    single.write(&restore("a"))?.apply()?;
    assert_eq!(single.site.uid()?, uid);
    assert_eq!(
        single
            .site
            .kubectl
            .list(kind::OBJECT_STORE, single.site.ns)?,
        Vec::<Value>::new()
    );
    single.ws.expect_no_changes().map(drop)
}

fn each_site_archives_to_its_own_folder_and_reads_the_primarys(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    let Orders { east, west, ws } = &orders;
    let expect_reading = |replica: &Site, primary: &Site| {
        let cluster = replica.get()?;
        let peer =
            items(&cluster["spec"]["externalClusters"]).find(|it| it["name"] == primary.name());
        assert_eq!(
            peer.context("no peer")?["plugin"]["parameters"]["serverName"],
            primary.folder()?
        );
        assert!(cluster["metadata"]["annotations"]["cnpg.io/skipWalArchiving"].is_null());
        assert_ne!(replica.folder()?, primary.folder()?);
        assert_eq!(
            ws.resource(ORDERS)?["backup_source"],
            format!("s3://backups/shop/{}", primary.folder()?)
        );
        ws.expect_no_changes().map(drop)
    };
    orders.write(&led_by("east"))?.apply()?;
    orders
        .write(&format!("{BACKUP}{}", led_by("east")))?
        .apply()?
        .says(&["restarts the instances"])?;
    expect_reading(west, east)?;

    // A clone must find its folder empty, whether `generation` was raised or not.
    let first = west.folder()?;
    west.kubectl.delete(kind::POSTGRES, west.ns, NAME)?;
    west.kubectl.await_gone(kind::POSTGRES, west.ns, NAME)?;
    ws.apply()?;
    assert_ne!(west.folder()?, first);
    orders
        .write(&format!("{BACKUP}{}", led_by("west")))?
        .apply()?;
    expect_reading(east, west)?;

    // Once every site is gone, the state still says where the backups are.
    let source = ws.resource(ORDERS)?["backup_source"].take();
    for site in [east, west] {
        site.kubectl.delete(kind::POSTGRES, site.ns, NAME)?;
        site.kubectl.await_gone(kind::POSTGRES, site.ns, NAME)?;
    }
    ws.run(&["apply", "-refresh-only"])?;
    assert_eq!(ws.resource(ORDERS)?["backup_source"], source);
    let restore = format!("{BACKUP}restore {{;source = {source};}};{}", led_by("west"));
    orders
        .write(&restore)?
        .apply()?
        .says(&["will be restored at \"west\""])?;
    assert_ne!(ws.resource(ORDERS)?["backup_source"], source);
    expect_reading(east, west)
}

fn a_failing_archive_stops_a_switchover_before_the_demotion(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    orders
        .write(&format!("{BACKUP}{}", led_by("east")))?
        .apply()?;
    orders.east.operator(Operator::ArchiveFails)?;
    orders.east.until(|cluster| {
        cluster["status"]
            .to_string()
            .contains("ContinuousArchiving")
    })?;
    let refused = orders
        .write(&format!("{BACKUP}{}", led_by("west")))?
        .fails(&["apply"])?;
    refused.complains(&["fails to archive", "The primary has not moved"])?;
    assert_eq!(orders.writers()?, ["east"]);

    // A disaster does not wait for the object store.
    orders.west.operator(Operator::ArchiveFails)?;
    orders.east.cut_off(Fault::Reset);
    orders
        .write(&format!("{BACKUP}{}", west_leads("lost = true", "")))?
        .apply()?;
    assert!(takes_writes(&orders.west.get()?));
    orders.ws.expect_no_changes().map(drop)
}

fn a_demotion_that_cannot_archive_still_ends_with_a_primary(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    orders
        .write(&format!("{BACKUP}{}", led_by("east")))?
        .apply()?;
    let folder = orders.east.folder()?;
    orders.east.operator(Operator::ArchiveFailsInDemotion)?;
    orders.with_one_writer(|| {
        let apply = orders
            .write(&format!("{BACKUP}{}", led_by("west")))?
            .apply()?;
        apply
            .says(&["The object store failed while site \"east\" was demoted"])
            .map(drop)
    })?;
    assert_eq!(orders.writers()?, ["west"]);
    assert!(
        orders.west.get()?["spec"]["replica"]["promotionToken"].is_string(),
        "the promotion was forced"
    );
    assert!(
        ![&folder, ""].contains(&&*orders.east.folder()?),
        "a folder with a gap must not go on"
    );
    orders.ws.expect_no_changes().map(drop)
}

fn an_interrupted_destroy_is_undone_by_an_apply(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    let Orders { east, west, ws } = &orders;
    let single = resource(
        CLUSTER,
        "single",
        east.ns,
        &format!("cluster = \"east\";deletion_protection = false;{BACKUP}"),
    );
    ws.file("single.tf", single)?;
    orders
        .write(&format!(
            "deletion_protection = false;{BACKUP}{}",
            led_by("east")
        ))?
        .apply()?;
    let is_hibernating = |name: &str| {
        let cluster = east.kubectl.get(kind::POSTGRES, east.ns, name)?;
        anyhow::Ok(cluster["metadata"]["annotations"]["cnpg.io/hibernation"] == "on")
    };
    let set_operators = |operator| {
        [NAME, "single"]
            .into_iter()
            .try_for_each(|name| east.cluster.set_operator(east.ns, name, operator))
    };
    set_operators(Operator::Paused)?;
    let mut destroy = ws.spawn(&["destroy"])?;
    destroy.until("the hibernation", || {
        Ok((is_hibernating(NAME)? && is_hibernating("single")?).then_some(()))
    })?;
    destroy.interrupted()?;
    set_operators(Operator::Working)?;
    ws.apply()?.says(&["A destroy was interrupted"])?;
    assert!(!is_hibernating(NAME)? && !is_hibernating("single")? && west.find()?.is_some());
    ws.expect_no_changes().map(drop)
}

fn the_action_backs_up_the_primary(cx: &Context) -> Result<()> {
    let orders = Orders::with_store(cx)?;
    let Orders { east, west, ws } = &orders;
    orders.write(&led_by("west"))?.apply()?;
    if cx.cli == Cli::Tofu {
        // It has no actions, and must take no notice of them in the schema.
        return ws.expect_no_changes().map(drop);
    }
    ws.file(
        "action.tf",
        format!("action \"harmony_postgres_backup\" \"now\" {{\nconfig {{ id = {ORDERS}.id }}\n}}"),
    )?;
    let invoke = ["apply", "-invoke=action.harmony_postgres_backup.now"];
    ws.fails(&invoke)?.complains(&["no `backup` block"])?;
    orders
        .write(&format!("{BACKUP}{}", led_by("west")))?
        .apply()?;
    let counts = || {
        anyhow::Ok([
            east.kubectl.list(BACKUP_KIND, east.ns)?.len(),
            west.kubectl.list(BACKUP_KIND, west.ns)?.len(),
        ])
    };
    assert_eq!(counts()?, [1, 1]);
    ws.run(&invoke)?
        .says(&["on cluster \"west\"", ": completed"])?;
    assert_eq!(counts()?, [1, 2]);
    Ok(())
}

fn bad_arguments_are_refused_on_the_argument(cx: &Context) -> Result<()> {
    let backup = |lines: &str| format!(r#"backup {{;secret = "s3";{lines};}}"#);
    let to_bucket = |lines: &str| backup(&format!(r#"destination = "s3://b/x";{lines}"#));
    let restore = |lines: &str| format!(r#"restore {{;{lines};}}"#);
    let cases = [
        (backup(r#"destination = "https://s3.example.test/b""#), "endpoint_url"),
        (backup(r#"destination = "s3://b/../x""#), "between the slashes"),
        (to_bucket(r#"schedule = "0 0 2 * * *""#), "It has 6 fields"),
        (to_bucket(r#"retention = "30 days""#), "30d"),
        (to_bucket(r#"endpoint_url = "s3.example.test""#), "Give a URL"),
        (to_bucket(r#"ca_certificate = "ca.pem""#), "BEGIN CERTIFICATE"),
        (restore(r#"source = "s3://b/x""#), "It needs a `secret`"),
        (restore(r#"source = "s3://b";secret = "s3""#), "whole bucket"),
        (restore(r#"source = "s3://b/x";secret = "s3";time = "2026-12-24 10:00""#), "with an offset"),

        (r#"role {;name = "app";}"#.to_owned(), "That is the `owner`"),
        (r#"role {;name = "a_b";};role {;name = "A-b";}"#.to_owned(), "Names must differ"),
        (r#"role {;name = "a";password_wo = "x";}"#.to_owned(), "password_wo_version"),
        (r#"extra_database {;name = "rag";owner = "typo";}"#.to_owned(), "no `role` called"),
        (r#"pooler {;parameters = { default_pool_size = "1O" };}"#.to_owned(), "Give a whole number"),
        (r#"pooler {;parameters = { query_timeout = "30s" };}"#.to_owned(), "without a unit"),
        (r#"pooler {;parameters = { client_tls_sslmode = "required" };}"#.to_owned(), "Give one of disable"),
        (r#"synchronous = "instances""#.to_owned(), "needs a standby"),
        (r#"synchronous = "sites""#.to_owned(), "is for harmony_postgres_failover"),
        (r#"instances = 3;synchronous = "instances";parameters = { synchronous_commit = "off" }"#.to_owned(), "would not wait"),
        (r#"parameters = { shared_preload_libraries = "vchord.so" }"#.to_owned(), "the argument `shared_preload_libraries`"),
        (r#"image = "postgresql:16.9";expose {;}"#.to_owned(), "`expose` needs PostgreSQL 17"),
    ];
    let ws = cx.workspace()?;
    let resources = cases
        .iter()
        .enumerate()
        .map(|(index, (arguments, _))| resource(CLUSTER, &format!("db{index}"), "shop", arguments));
    let refused = ws
        .write(String::from_iter(resources))?
        .fails(&["validate"])?;
    refused.complains(&cases.each_ref().map(|(_, phrase)| *phrase))?;
    let allowed = r#"image = "postgresql:16.9";shared_preload_libraries = ["vchord.so"]"#;
    ws.write(resource(CLUSTER, NAME, "shop", allowed))?
        .validate()
        .map(drop)
}
