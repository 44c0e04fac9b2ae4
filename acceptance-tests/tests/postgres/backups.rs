//! One site with backups, roles and a pooler: restoring it to a time, and upgrading it.

use std::collections::BTreeMap;

use acceptance_tests::{Cli, Workspace, retry, text};
use anyhow::{Result, ensure};
use serde_json::Value;

use crate::application::Application;
use crate::database::{DIGEST, expect_quiet_plan};
use crate::images::{NEWER_POSTGRES, NEXT_MAJOR_POSTGRES, PGBOUNCER_IMAGE, postgres_image};
use crate::sites::{Site, Sites};
use crate::store::Store;

const LIBRARIES: &str = "shared_preload_libraries = [\"pg_prewarm\"]";

/// A `harmony_postgres_cluster` at east, which one scenario hands on to the next.
pub struct Shop {
    sites: &'static Sites,
    site: &'static Site,
    workspace: Workspace,
    namespace: String,
    name: &'static str,
    version: &'static str,
    /// More arguments and blocks, by a name of the scenario's choosing.
    arguments: BTreeMap<&'static str, String>,
}

impl Shop {
    fn planned(sites: &'static Sites, namespace: &str, name: &'static str) -> Result<Self> {
        Ok(Self {
            sites,
            site: &sites.east,
            workspace: sites.workspace()?,
            namespace: namespace.to_owned(),
            name,
            version: NEWER_POSTGRES,
            arguments: BTreeMap::new(),
        })
    }

    /// Backups are added to it while it runs, first with wrong keys.
    pub fn create(sites: &'static Sites, store: &Store, namespace: &str) -> Result<Self> {
        let mut shop = Self::planned(sites, namespace, "shop")?;
        store.prepare(shop.site, namespace)?;
        shop.set("wal", "wal_storage_size = \"1Gi\"")
            .configured()?
            .apply()?;
        shop.sql("CREATE TABLE writes AS SELECT generate_series(1, 1000) AS id; ALTER TABLE writes OWNER TO app")?;
        let started = shop.sql("SELECT pg_postmaster_start_time()")?;
        let refused = shop
            .set("backup", store.backup_block("wrong"))
            .configured()?
            .fails(&["apply"])?;
        refused.complains(&[
            "cannot reach the object store",
            "403",
            "Nothing was changed",
        ])?;
        ensure!(
            shop.sql("SELECT pg_postmaster_start_time()")? == started,
            "the refused change restarted it"
        );
        shop.set("backup", store.backup_block("s3"))
            .configured()?
            .apply()?;
        Ok(shop)
    }

    fn set(&mut self, key: &'static str, lines: impl Into<String>) -> &mut Self {
        self.arguments.insert(key, lines.into());
        self
    }

    fn configured(&self) -> Result<&Workspace> {
        let (
            Self {
                namespace, name, ..
            },
            image,
        ) = (self, postgres_image(self.version));
        let more = String::from_iter(self.arguments.values().map(|lines| format!("{lines}\n")));
        self.workspace.write(format!(
            r#"resource "harmony_postgres_cluster" "this" {{
                 cluster             = "east"
                 name                = "{name}"
                 namespace           = "{namespace}"
                 image               = "{image}"
                 storage_size        = "1Gi"
                 deletion_protection = false
                 {more}
                 timeouts {{
                   create = "5m"
                   update = "5m"
                 }}
               }}"#
        ))
    }

    fn attributes(&self) -> Result<Value> {
        self.workspace.resource("harmony_postgres_cluster.this")
    }

    fn sql(&self, statement: &str) -> Result<String> {
        self.site
            .sql(&self.namespace, &format!("{}-1", self.name), statement)
    }

    /// Runs the action.
    fn back_up_now(&self) -> Result<()> {
        let (terraform, id) = (
            self.sites.workspace_for(Cli::Terraform)?,
            &self.attributes()?["id"],
        );
        terraform.write(format!(
            "action \"harmony_postgres_backup\" \"now\" {{\nconfig {{ id = {id} }}\n}}"
        ))?;
        let run = terraform.run(&["apply", "-invoke=action.harmony_postgres_backup.now"])?;
        run.says(&["Backing up", ": completed"]).map(drop)
    }
}

pub fn a_dropped_table_is_restored_to_just_before(shop: &mut Shop, store: &Store) -> Result<()> {
    let state = shop.attributes()?;
    let (source, since) = (
        text(&state["backup_source"]),
        text(&state["recoverable_since"]),
    );
    ensure!(
        !since.is_empty() && state["last_backup"].is_string(),
        "the apply ended without a backup"
    );
    expect_quiet_plan(&shop.workspace)?;
    shop.sql("INSERT INTO writes SELECT generate_series(1001, 1500)")?;
    let (rows, before) = (shop.sql(DIGEST)?, shop.sql("SELECT now()")?);
    shop.sql("DROP TABLE writes")?;
    shop.back_up_now()?;
    let after = shop.sql("SELECT now()")?;

    let mut copy = Shop::planned(shop.sites, &shop.namespace, "copy")?;
    let restore = |source: &str, secret: &str, time: &str| {
        format!(
            "restore {{\nsource = \"{source}\"\ntime = \"{time}\"\n{}\n}}",
            store.access(secret)
        )
    };
    for (block, cause) in [
        (
            restore("s3://backups/shop/typo", "s3", &before),
            "holds no backup",
        ),
        (restore(source, "wrong", &before), "refuses the keys"),
        (restore(source, "s3", &after), "no commit after `time`"),
    ] {
        copy.set("restore", block)
            .configured()?
            .fails(&["apply"])?
            .complains(&[cause])?;
    }
    copy.set("restore", restore(source, "s3", &before))
        .configured()?
        .apply()?;
    let application = Application::start(copy.site, &copy.namespace, "copy-connection", "uri")?;
    let restored = application.query(DIGEST)?;
    ensure!(restored == rows, "the restore has {restored}, not {rows}");
    expect_quiet_plan(&copy.workspace)?;
    let stores = copy
        .site
        .get(&copy.namespace, "objectstores", "{.items[*].metadata.name}")?;
    ensure!(stores == "shop-backup", "the ObjectStores are {stores}");
    copy.workspace.destroy().map(drop)
}

pub fn roles_and_databases_are_reached_through_pgbouncer(shop: &mut Shop, _: &Store) -> Result<()> {
    let role = |password: &str| format!("role {{\nname = \"Report_Writer\"\n{password}\n}}");
    let database = |extension: &str| {
        format!(
            "extra_database {{\nname = \"rag\"\nowner = \"Report_Writer\"\nextensions = [\"{extension}\"]\n}}"
        )
    };
    shop.set("role", role(""))
        .set("database", database("no_such_extension"));
    shop.set("extensions", "extensions = [\"pg_buffercache\"]")
        .set("libraries", LIBRARIES);
    shop.set(
        "pooler",
        format!("pooler {{\nmode = \"transaction\"\nimage = \"{PGBOUNCER_IMAGE}\"\n}}"),
    );
    shop.configured()?
        .fails(&["apply"])?
        .complains(&["no_such_extension", "is not available"])?;
    shop.set("database", database("pg_trgm"))
        .configured()?
        .apply()?;
    expect_quiet_plan(&shop.workspace)?;
    ensure!(
        shop.sql("SHOW shared_preload_libraries")? == "pg_prewarm",
        "the library is not loaded"
    );
    shop.sql("SELECT count(*) FROM pg_buffercache")?;

    let (site, namespace) = (shop.site, &shop.namespace.clone());
    let secret = &text(&shop.attributes()?["role_secrets"]["Report_Writer"]).to_owned();
    let pooled = Application::start(site, namespace, secret, "pooler-uri")?;
    pooled.query("CREATE TABLE notes AS SELECT similarity('word', 'word')")?;
    let pooler = site.get(
        namespace,
        "pods",
        r#"{.items[?(@.metadata.labels.cnpg\.io/podRole=="pooler")].status.podIP}"#,
    )?;
    let seen = pooled.query("SELECT current_user, current_database(), inet_client_addr()")?;
    ensure!(
        seen == format!("Report_Writer|rag|{pooler}"),
        "the server sees {seen}, and the pooler is {pooler}"
    );

    let started = shop.sql("SELECT pg_postmaster_start_time()")?;
    let typos = [
        ("shared_preload_libraries = [\"pg_prewam\"]", "pg_prewam"),
        (
            "parameters = { shared_buffers = \"1OOMB\" }",
            "shared_buffers",
        ),
    ];
    for (typo, cause) in typos {
        shop.set("libraries", typo)
            .configured()?
            .fails(&["apply"])?
            .complains(&["would not start", cause])?;
    }
    shop.set("libraries", LIBRARIES)
        .set("role", role("member_of = [\"pg_read_all_dat\"]"));
    shop.configured()?
        .fails(&["apply"])?
        .complains(&["pg_read_all_dat"])?;
    shop.set("role", role("")).configured()?.apply()?;
    ensure!(
        shop.sql("SELECT pg_postmaster_start_time()")? == started,
        "a typo restarted PostgreSQL"
    );

    let old = [secret, "shop-connection"]
        .map(|secret| Application::start(site, namespace, secret, "uri"));
    shop.set(
        "role",
        role("password_wo = \"p@ss:w/rd ?&%\"\npassword_wo_version = 1"),
    );
    shop.set("owner", "password_generation = 2")
        .configured()?
        .apply()?
        .says(&["gets a new password"])?;
    for (old, secret) in old.into_iter().zip([secret, "shop-connection"]) {
        ensure!(
            old?.query("SELECT 1").is_err(),
            "the old password of {secret} still works"
        );
        Application::start(site, namespace, secret, "uri")?.query("SELECT 1")?;
    }
    Application::start(site, namespace, "shop-app", "uri")?.query("SELECT 1")?;
    ensure!(
        !shop.workspace.state()?.to_string().contains("p@ss"),
        "the state holds the password"
    );
    expect_quiet_plan(&shop.workspace)?;

    let id = text(&shop.attributes()?["id"]).to_owned();
    shop.workspace
        .run(&["state", "rm", "harmony_postgres_cluster.this"])?;
    shop.workspace
        .run(&["import", "harmony_postgres_cluster.this", &id])?;
    let plan = shop.workspace.plan()?;
    let change = plan.change("harmony_postgres_cluster.this");
    ensure!(
        change["before"]["objects"] == change["after"]["objects"],
        "after the import: {change}"
    );

    let direct = Application::start(site, namespace, secret, "uri")?;
    let edit = r#"--patch={"spec": {"databaseReclaimPolicy": "delete"}}"#;
    site.kubectl(
        namespace,
        &["patch", "database/shop-database-rag", "--type=merge", edit],
    )?;
    shop.arguments
        .retain(|key, _| !["role", "database", "pooler"].contains(key));
    shop.configured()?
        .adopting(&["apply"])?
        .succeeded()?
        .says(&["stays in PostgreSQL"])?;
    let kept = shop.sql("SELECT pg_get_userbyid(datdba) FROM pg_database WHERE datname = 'rag'")?;
    ensure!(kept == "Report_Writer", "the database belongs to {kept:?}");
    ensure!(
        direct.query("SELECT * FROM notes")? == "1",
        "the table is gone"
    );
    retry(|| {
        let left = site.kubectl(namespace, &["get", "deployments,services", "-o=name"])?;
        ensure!(!left.contains("shop-pooler"), "the pooler has left {left}");
        Ok(())
    })
}

pub fn a_failed_upgrade_is_undone_and_the_next_succeeds(shop: &mut Shop, _: &Store) -> Result<()> {
    // pg_upgrade refuses a column of this type.
    shop.sql(
        "CREATE TABLE kept AS SELECT 'row' AS value; CREATE TABLE obstacle (function regproc)",
    )?;
    let source = shop.attributes()?["backup_source"].take();
    shop.version = NEXT_MAJOR_POSTGRES;
    shop.configured()?
        .fails(&["apply"])?
        .complains(&["reg*", "The old version runs again"])?;
    ensure!(
        shop.sql("SHOW server_version")? == NEWER_POSTGRES,
        "the old version does not run"
    );
    shop.version = NEWER_POSTGRES;
    shop.configured()?;
    expect_quiet_plan(&shop.workspace)?;
    shop.workspace.run(&["apply", "-refresh-only"])?;
    let state = shop.attributes()?;
    let has_new_folder = state["backup_source"] != source && state["last_backup"].is_string();
    ensure!(
        has_new_folder,
        "a folder with a gap must not go on: {state}"
    );

    shop.sql("DROP TABLE obstacle")?;
    shop.version = NEXT_MAJOR_POSTGRES;
    shop.configured()?.apply()?;
    let found = shop.sql("SELECT current_setting('server_version'), value FROM kept")?;
    ensure!(
        found == format!("{NEXT_MAJOR_POSTGRES}|row"),
        "it has {found}"
    );
    let state = shop.attributes()?;
    ensure!(
        state["backup_source"] != source && state["last_backup"].is_string(),
        "no new backup in {state}"
    );
    expect_quiet_plan(&shop.workspace)
}

pub fn it_lets_its_node_drain_hibernates_and_keeps_its_plugin(
    shop: &mut Shop,
    store: &Store,
) -> Result<()> {
    let (site, namespace) = (shop.site, &shop.namespace.clone());
    let instance = "--pod-selector=cnpg.io/cluster=shop,cnpg.io/podRole=instance";
    site.node.kubectl(&[
        "drain",
        &site.node.name(),
        instance,
        "--delete-emptydir-data",
        "--dry-run=server",
        "--timeout=20s",
    ])?;

    // The names in the alerts of `pod_monitor`.
    let metrics = site.node.kubectl(&[
        "get",
        "--raw",
        &format!("/api/v1/namespaces/{namespace}/pods/shop-1:9187/proxy/metrics"),
    ])?;
    for name in [
        "cnpg_pg_replication_lag",
        "cnpg_pg_replication_in_recovery",
        "cnpg_pg_replication_is_wal_receiver_up",
        "cnpg_pg_stat_archiver_last_failed_time",
        "cnpg_pg_stat_archiver_last_archived_time",
        "barman_cloud_cloudnative_pg_io_last_available_backup_timestamp",
    ] {
        ensure!(
            metrics.lines().any(|line| line.starts_with(name)),
            "there is no metric {name}"
        );
    }

    shop.set("database", "extra_database { name = \"dormant\" }")
        .configured()?
        .apply()?;
    let finalizers = site.get(
        namespace,
        "database/shop-database-dormant",
        "{.metadata.finalizers[*]}",
    )?;
    ensure!(
        finalizers == "cnpg.io/deleteDatabase",
        "its finalizers are {finalizers:?}"
    );

    let hibernation =
        |state: &str| format!("annotations = {{ \"cnpg.io/hibernation\" = \"{state}\" }}");
    shop.set("hibernation", hibernation("on"))
        .configured()?
        .apply()?;
    let running = site.get(namespace, "pods", "{.items[*].metadata.name}")?;
    ensure!(
        !running.split(' ').any(|pod| pod == "shop-1"),
        "it still runs: {running}"
    );
    shop.set("database", "").configured()?.apply()?;
    expect_quiet_plan(&shop.workspace)?;
    let plugin = r#"-target=harmony_postgres_backup_plugin.this["east"]"#;
    store
        .plugins
        .fails(&["destroy", plugin])?
        .complains(&["still in use", "-backup"])?;
    store.plugins.expect_no_changes()?;
    shop.set("hibernation", hibernation("off"))
        .configured()?
        .apply()?;
    let kept = retry(|| shop.sql("SELECT count(*) FROM pg_database WHERE datname = 'dormant'"))?;
    ensure!(kept == "1", "removing its block has dropped the database");
    shop.workspace.destroy().map(drop)
}
