//! Two sites with backups: switching over, losing the object store or a site, upgrading, and restoring.

use std::thread;
use std::time::{Duration, Instant};

use acceptance_tests::node::ObjectStore;
use acceptance_tests::{retry, text};
use anyhow::{Result, bail, ensure};

use crate::application::Application;
use crate::database::{CLUSTER, DIGEST, Database};
use crate::images::NEXT_MAJOR_POSTGRES;
use crate::sites::{Site, Sites};
use crate::store::Store;
use crate::switchover::{switch, switch_until_the_demotion};

const FOLDER: &str = "{.spec.plugins[0].parameters.serverName}";
const ARCHIVING: &str = r#"{.status.conditions[?(@.type=="ContinuousArchiving")].status}"#;

/// With one instance at each site, backups, a role and a further database.
pub fn create<'a>(sites: &'a Sites, store: &Store, namespace: &str) -> Result<Database<'a>> {
    let mut db = Database::planned(sites, namespace)?;
    sites
        .both()
        .into_iter()
        .try_for_each(|site| store.prepare(site, namespace))?;
    db.instances = 1;
    db.arguments.insert("backup", store.backup_block("s3"));
    let role =
        "role { name = \"reports\" }\nextra_database {\nname = \"rag\"\nowner = \"reports\"\n}";
    db.arguments.insert("role", role.to_owned());
    db.with_table()
}

fn folder(db: &Database, site: &Site) -> Result<String> {
    site.get(&db.namespace, CLUSTER, FOLDER)
}

/// Has the primary finish a WAL file, which it and the replica then archive. Its row is none of a writer's.
fn finish_wal_file(db: &Database) -> Result<()> {
    let statement = "BEGIN; INSERT INTO writes SELECT least(min(id), 0) - 1 FROM writes; COMMIT; SELECT pg_switch_wal()";
    db.primary
        .sql(&db.namespace, &db.leader(db.primary)?, statement)
        .map(drop)
}

/// Waits until `holds` is true of each site. `failure` says what it means if it is not.
fn await_sites(db: &Database, failure: &str, holds: impl Fn(&Site) -> Result<bool>) -> Result<()> {
    for site in db.sites.both() {
        retry(|| {
            if holds(site)? {
                return Ok(());
            }
            // A replica's backup, and an archiver's next attempt, would otherwise wait for minutes.
            finish_wal_file(db)?;
            thread::sleep(Duration::from_secs(3));
            bail!("{} {failure}", site.name)
        })?;
    }
    Ok(())
}

fn await_archiving(db: &Database) -> Result<()> {
    await_sites(db, "does not archive", |site| {
        Ok(site.get(&db.namespace, CLUSTER, ARCHIVING)? == "True")
    })
}

/// Waits until each site archives, and has a backup in its folder.
fn await_backups(db: &Database) -> Result<()> {
    await_archiving(db)?;
    await_sites(db, "has no backup", |site| {
        let window = format!(
            "{{.status.serverRecoveryWindow.{}.lastSuccessfulBackupTime}}",
            folder(db, site)?
        );
        Ok(!site
            .get(&db.namespace, "objectstore/orders-backup", &window)?
            .is_empty())
    })
}

pub fn each_site_has_a_folder_and_clients_follow_a_switchover(
    db: &mut Database,
    _: &Store,
) -> Result<()> {
    let state = db.attributes()?;
    let (east, west) = (folder(db, db.primary)?, folder(db, db.replica())?);
    ensure!(east != west, "both sites archive to {east}");
    ensure!(
        state["backup_source"] == format!("s3://backups/shop/{east}"),
        "{}",
        state["backup_source"]
    );
    ensure!(
        state["last_backup"].is_string() && state["recoverable_since"].is_string(),
        "no backup in {state}"
    );
    ensure!(
        !db.workspace
            .state()?
            .to_string()
            .contains(ObjectStore::SECRET_KEY),
        "the state holds the store's key"
    );
    await_backups(db)?;

    let (namespace, old) = (&db.namespace.clone(), db.primary);
    let applications = [
        Application::start(old, namespace, text(&state["connection_secret"]), "uri")?,
        Application::start(
            db.replica(),
            namespace,
            text(&state["role_secrets"]["reports"]),
            "uri",
        )?,
        Application::start(old, namespace, "orders-app", "uri")?,
    ];
    let expect_primary_at = |site: &Site| {
        for (application, login) in applications
            .iter()
            .zip(["app|app", "reports|rag", "app|app"])
        {
            let found = application.query(
                "SELECT current_user, current_database(), pg_is_in_recovery(), inet_server_addr()",
            )?;
            let network = format!(
                "{}.0.",
                site.node
                    .network()
                    .address()
                    .strip_suffix(".1.1")
                    .unwrap_or_default()
            );
            ensure!(
                found.starts_with(&format!("{login}|f|{network}")),
                "{} is the primary: {found}",
                site.name
            );
        }
        Ok(())
    };
    expect_primary_at(old)?;
    let mut writer = db.writer()?;
    let switchover = switch(db, &writer)?;
    expect_primary_at(db.primary)?;
    db.expect_no_loss(&mut writer)?;
    println!(
        "\n  with archiving on, {switchover}; {} reconnections",
        writer.reconnections()
    );
    let source = text(&db.attributes()?["backup_source"]).to_owned();
    ensure!(source.ends_with(&west), "backup_source is {source}");
    db.expect_settled()
}

pub fn a_switchover_is_refused_while_the_store_is_silent(
    db: &mut Database,
    store: &Store,
) -> Result<()> {
    let mut writer = db.writer()?;
    store.cut(|| {
        // No WAL file has failed yet, so only a check of the store itself can tell.
        db.primary = db.replica();
        let refused = db.configured()?.fails(&["apply"])?;
        db.primary = db.replica();
        refused
            .complains(&["object store", "The primary has not moved"])
            .map(drop)
    })?;
    db.expect_no_loss(&mut writer)?;
    ensure!(
        writer.reconnections() == 0,
        "the client lost its connection"
    );
    db.configured()?;
    db.expect_settled()
}

pub fn a_switchover_ends_although_the_store_fails_in_it(
    db: &mut Database,
    store: &Store,
) -> Result<()> {
    let (mut writer, start) = (db.writer()?, Instant::now());
    let (old, new) = (db.primary, db.replica());
    let old_folder = folder(db, old)?;
    let apply = switch_until_the_demotion(db)?;
    store.cut(|| {
        apply
            .wait()?
            .succeeded()?
            .says(&["The object store failed while site"])?;
        writer.writes_again()?;
        db.workspace
            .run(&["plan", "-json"])?
            .warns(&["fails to archive", new.name])
            .map(drop)
    })?;
    db.expect_no_loss(&mut writer)?;
    println!("\n  writes paused {:.0?}", writer.pause_since(start));
    ensure!(
        folder(db, old)? != old_folder,
        "{} goes on in a folder with a gap",
        old.name
    );
    // An apply takes no backup at a site that still reports failed archiving.
    await_archiving(db)?;
    db.apply()?;
    await_backups(db)?;
    db.expect_settled()
}

pub fn a_replica_that_cannot_stream_catches_up_from_the_archive(
    db: &mut Database,
    _: &Store,
) -> Result<()> {
    let (primary, replica) = (db.primary, db.replica());
    db.sites.apart(|| {
        finish_wal_file(db)?;
        let expected = db.ask_instances(primary, DIGEST)?;
        retry(|| {
            let found = db.ask_instances(replica, DIGEST)?;
            ensure!(
                found == expected,
                "{} has {found:?}, not {expected:?}",
                replica.name
            );
            Ok(())
        })
    })?;
    retry(|| db.expect_settled())
}

pub fn synchronous_sites_lose_no_row_and_lost_releases_commits(
    db: &mut Database,
    _: &Store,
) -> Result<()> {
    db.arguments
        .insert("synchronous", "synchronous = \"sites\"".to_owned());
    db.apply()?.says(&["will wait for every site"])?;
    let (sites, first, second) = (db.sites, db.primary, db.replica());
    let expect_synchronous = |db: &Database| {
        let states = db.ask_instances(
            first,
            "SELECT application_name, sync_state FROM pg_stat_replication",
        )?;
        ensure!(
            states == [format!("{}|quorum", second.name)],
            "the primary's standbys are {states:?}"
        );
        Ok(())
    };
    expect_synchronous(db)?;

    let mut writer = db.writer()?;
    sites.apart(|| {
        retry(|| {
            db.configured()?
                .run(&["plan", "-json"])?
                .warns(&["Commits of", "hang", second.name])
                .map(drop)
        })?;
        let acknowledged = writer.count();
        db.site_arguments.insert(second.name, "lost = true");
        db.configured()?
            .run(&["plan", "-json"])?
            .warns(&["Clients", "must restart"])?;
        ensure!(
            writer.count() == acknowledged,
            "rows were acknowledged without {}",
            second.name
        );
        db.apply()?;
        writer.writes_again()
    })?;
    db.site_arguments.remove(second.name);
    db.apply()?;
    expect_synchronous(db)?;

    writer.writes_again()?;
    sites.without(first, || {
        db.primary = second;
        db.site_arguments.insert(first.name, "lost = true");
        db.apply()?;
        writer.writes_again()?;
        let uri = second.secret(&db.namespace, "orders-connection", "uri")?;
        ensure!(
            !uri.contains(&db.host(first)),
            "the lost site is still in the URI"
        );
        db.expect_no_loss(&mut writer)
    })?;
    println!("\n  {} rows acknowledged, none lost", writer.count());

    // The first apply after its return fences it.
    db.apply()?;
    db.site_arguments.insert(first.name, "generation = 2");
    db.apply()?;
    ensure!(
        folder(db, first)?.contains("-g2-"),
        "the new clone has the old folder"
    );
    await_backups(db)?;
    db.expect_settled()
}

pub fn a_major_upgrade_clones_the_other_site_only_by_generation(
    db: &mut Database,
    _: &Store,
) -> Result<()> {
    let rows = db.client(&[db.primary])?.query(DIGEST)?;
    db.version = NEXT_MAJOR_POSTGRES;
    db.configured()?
        .fails(&["plan"])?
        .complains(&["generation", db.replica().name])?;
    db.site_arguments
        .insert(db.replica().name, "generation = 3");
    db.apply()?.says(&["causes downtime", "ANALYZE"])?;
    for site in db.sites.both() {
        let versions = db.ask_instances(site, "SHOW server_version")?;
        ensure!(
            versions == [NEXT_MAJOR_POSTGRES],
            "{} runs {versions:?}",
            site.name
        );
        ensure!(
            folder(db, site)?.contains("-pg18-"),
            "{} has its old folder",
            site.name
        );
    }
    ensure!(
        db.client(&[db.primary])?.query(DIGEST)? == rows,
        "the upgrade changed the rows"
    );
    await_backups(db)?;
    db.expect_settled()
}

pub fn both_sites_are_destroyed_and_restored_from_the_bucket(
    db: &mut Database,
    store: &Store,
) -> Result<()> {
    db.protected = false;
    db.apply()?;
    let source = text(&db.attributes()?["backup_source"]).to_owned();
    // This row is in no WAL file that has been archived yet.
    let primary = db.client(&[db.primary])?;
    primary.query("INSERT INTO writes SELECT coalesce(max(id), 0) + 1 FROM writes")?;
    let rows = primary.query(DIGEST)?;
    db.workspace.destroy()?;
    for site in db.sites.both() {
        let left = site.kubectl(
            &db.namespace,
            &[
                "get",
                "clusters,objectstores,databases,scheduledbackups",
                "-o=name",
            ],
        )?;
        ensure!(left.is_empty(), "{} still has {left}", site.name);
        site.node.kubectl(&["delete", "namespace", &db.namespace])?;
        store.prepare(site, &db.namespace)?;
    }

    db.workspace = db.sites.workspace()?;
    db.site_arguments.clear();
    db.arguments
        .insert("restore", format!("restore {{ source = \"{source}\" }}"));
    db.make()?;
    ensure!(
        db.client(&[db.primary])?.query(DIGEST)? == rows,
        "the restored rows differ"
    );
    ensure!(
        db.attributes()?["backup_source"] != source,
        "the new database archives to its source"
    );
    db.expect_settled()?;
    db.workspace.destroy().map(drop)
}
