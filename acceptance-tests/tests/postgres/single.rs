//! `harmony_postgres_cluster`, on one site.

use std::process::Command;

use acceptance_tests::node::run;
use acceptance_tests::{retry, text};
use anyhow::{Result, ensure};

use crate::client::Client;
use crate::images::{NEWER_POSTGRES, postgres_image, psql};
use crate::sites::Sites;
use crate::upkeep::expect_empty;

const RESOURCE: &str = "harmony_postgres_cluster.app";

fn config(namespace: &str, arguments: &str) -> String {
    let image = postgres_image(NEWER_POSTGRES);
    format!(
        r#"resource "harmony_postgres_cluster" "app" {{
             cluster      = "east"
             name         = "app"
             namespace    = "{namespace}"
             image        = "{image}"
             storage_size = "1Gi"
             {arguments}
           }}"#
    )
}

pub fn an_exposed_cluster_is_reached_changed_imported_and_destroyed(
    sites: &Sites,
    namespace: &str,
) -> Result<()> {
    let (site, workspace) = (&sites.east, sites.workspace()?);
    let address = site.node.network().address();
    let configure = |work_mem: &str, allowed: &str, more: &str| {
        let arguments = format!(
            r#"parameters = {{ work_mem = "{work_mem}" }}
               expose {{
                 allow = ["{allowed}/32"]
               }}
               {more}"#
        );
        workspace.write(config(namespace, &arguments))
    };
    let outside = sites.outside.address();
    configure("8MB", &outside, "timeouts { create = \"4m\" }")?.apply()?;
    let state = workspace.resource(RESOURCE)?;
    let client = Client {
        hosts: vec![(text(&state["external_host"]).to_owned(), address.clone())],
        password: site.secret(namespace, "app-app", "password")?,
        ca_file: workspace.file("ca.crt", text(&state["ca_certificate"]))?,
    };
    let work_mem_is = |expected: &str| {
        let found = client.query("SHOW work_mem")?;
        ensure!(found == expected, "work_mem is {found}");
        Ok(())
    };
    work_mem_is("8MB")?;
    workspace.expect_no_changes()?;

    let mut by_uri = Command::new(psql()?);
    by_uri
        .args([
            "-qAtX",
            "--command=SELECT current_user",
            &workspace.ephemeral("harmony_postgres_credentials", RESOURCE, "uri")?,
        ])
        .env_clear();
    by_uri
        .env("HOME", workspace.home())
        .env("PGHOSTADDR", &address)
        .env("PGSSLROOTCERT", &client.ca_file);
    ensure!(
        run(&mut by_uri, "")?.trim() == "app",
        "the URI is not the owner's"
    );

    configure("16MB", &outside, "")?.apply()?;
    retry(|| work_mem_is("16MB"))?;
    workspace.expect_no_changes()?;

    workspace.run(&["state", "rm", RESOURCE])?;
    workspace.run(&["import", RESOURCE, text(&state["id"])])?;
    workspace.expect_no_changes()?;

    configure("16MB", "192.0.2.1", "")?.apply()?;
    retry(|| {
        ensure!(
            client.query("SELECT 1").is_err(),
            "a client that is not on the allow list connects"
        );
        Ok(())
    })?;
    configure("16MB", &outside, "deletion_protection = false")?
        .adopting(&["apply"])?
        .succeeded()?;
    retry(|| work_mem_is("16MB"))?;
    workspace.destroy()?;
    expect_empty(site, namespace)
}

pub fn a_change_is_refused_while_the_only_claim_is_being_deleted(
    sites: &Sites,
    namespace: &str,
) -> Result<()> {
    let (site, workspace) = (&sites.east, sites.workspace()?);
    // A change to `max_connections` restarts the instance.
    let configure = |max_connections: u32| {
        let arguments = format!(
            r#"instances  = 1
               parameters = {{ max_connections = "{max_connections}" }}"#
        );
        workspace.write(config(namespace, &arguments))
    };
    configure(50)?.apply()?;
    site.kubectl(namespace, &["delete", "pvc/app-1", "--wait=false"])?;
    configure(60)?
        .fails(&["apply"])?
        .complains(&["app-1 is protected from deletion", "Retain"])?;
    let found = site.sql(namespace, "app-1", "SHOW max_connections")?;
    ensure!(found == "50", "max_connections is {found}");
    site.kubectl(namespace, &["delete", "clusters.postgresql.cnpg.io/app"])
        .map(drop)
}
