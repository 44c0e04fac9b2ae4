//! What happens to a database over the months: new certificates, a new image, and its end.

use std::process::Command;

use acceptance_tests::node::run;
use acceptance_tests::retry;
use anyhow::{Result, ensure};

use crate::database::Database;
use crate::images::NEWER_POSTGRES;
use crate::sites::Site;

pub fn replication_reconnects_with_reissued_certificates(db: &mut Database) -> Result<()> {
    // Local standbys connect from their pods. The router, and so the other site, comes from the pods' gateway.
    let remote = "FROM pg_stat_replication JOIN pg_stat_ssl USING (pid) WHERE host(client_addr) LIKE '10.%.0.1'";
    let leader = db.leader(db.primary)?;
    let ask = |query: &str| db.primary.sql(&db.namespace, &leader, query);
    let old_serial = ask(&format!("SELECT client_serial {remote}"))?;
    ensure!(
        !old_serial.is_empty(),
        "nothing replicates through the router"
    );

    for site in db.sites.both() {
        let old = served_certificate(db, site)?;
        site.kubectl(
            &db.namespace,
            &["delete", "secret", "orders-server", "orders-replication"],
        )?;
        retry(|| {
            ensure!(
                served_certificate(db, site)? != old,
                "{} serves its old certificate",
                site.name
            );
            Ok(())
        })?;
    }
    retry(|| {
        ask(&format!(
            "SELECT pg_terminate_backend(pid) {remote} AND client_serial = {old_serial}"
        ))?;
        let renewed = ask(&format!(
            "SELECT count(*) {remote} AND client_serial <> {old_serial}"
        ))?;
        ensure!(
            renewed == "1",
            "the replica has not connected with its new certificate"
        );
        Ok(())
    })?;
    db.expect_settled()
}

fn served_certificate(db: &Database, site: &Site) -> Result<String> {
    let router = format!("{}:443", site.node.network().address());
    let hello = [
        "s_client",
        "-alpn",
        "postgresql",
        "-connect",
        &router,
        "-servername",
        &db.host(site),
    ];
    run(
        Command::new("openssl").args(["x509", "-noout", "-serial"]),
        &run(Command::new("openssl").args(hello), "")?,
    )
}

pub fn a_minor_upgrade_goes_to_the_replica_first(db: &mut Database) -> Result<()> {
    db.version = NEWER_POSTGRES;
    db.apply()?;
    let started = |site| -> Result<Vec<f64>> {
        let versions = db.ask_instances(site, "SHOW server_version")?;
        ensure!(
            versions == [NEWER_POSTGRES; 2],
            "{} runs {versions:?}",
            site.name
        );
        let times = db.ask_instances(
            site,
            "SELECT extract(epoch FROM pg_postmaster_start_time())",
        )?;
        times.iter().map(|time| Ok(time.parse()?)).collect()
    };
    let (replica, primary) = (started(db.replica())?, started(db.primary)?);
    let in_order = replica
        .iter()
        .all(|replica| primary.iter().all(|primary| replica < primary));
    ensure!(
        in_order,
        "the replica's instances started at {replica:?}, and the primary's at {primary:?}"
    );
    db.expect_settled()
}

pub fn destroy_needs_the_protection_off_and_leaves_nothing(db: &mut Database) -> Result<()> {
    db.workspace
        .fails(&["destroy"])?
        .complains(&["deletion_protection"])?;
    db.protected = false;
    db.apply()?;
    db.workspace.destroy()?;
    db.sites
        .both()
        .into_iter()
        .try_for_each(|site| expect_empty(site, &db.namespace))
}

pub fn expect_empty(site: &Site, namespace: &str) -> Result<()> {
    retry(|| {
        let left = site.kubectl(
            namespace,
            &[
                "get",
                "clusters,routes,secrets,persistentvolumeclaims",
                "-o=name",
            ],
        )?;
        ensure!(left.is_empty(), "{} still has {left}", site.name);
        Ok(())
    })
}
