//! `examples/shop`: from source to a row over HTTP, with the real buildah and docker-registry.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use acceptance_tests::process::repository;
use acceptance_tests::registry::{PASSWORD, Registry, USER};
use acceptance_tests::{Workspace, block, retry};
use anyhow::{Context, Result, anyhow, ensure};

use crate::images::{POSTGRES, copy_client_files, postgres_image};
use crate::sites::Sites;

const CONTAINERFILE: &str =
    "FROM scratch\nCOPY root /\nCOPY --chmod=755 shop /app/\nENTRYPOINT [\"/app/entrypoint\"]\n";
/// It drops its connections at once when it is told to stop, as the least careful application does.
const ENTRYPOINT: &str = r#"#!/bin/sh
[ "$1" != migrate ] || exec psql --no-psqlrc --set ON_ERROR_STOP=1 --file /app/migration.sql "$DATABASE_URL"
trap exit TERM
httpd -f -p 8080 -h /app &
wait"#;
/// httpd runs this for any path that is no file. It connects by the `PG*` variables alone.
const HANDLER: &str = r#"#!/bin/sh
case $HTTP_HOST$REQUEST_URI in
  shop.example.com/healthz/) body=ok ;;
  shop.example.com/rows/) body=$(psql -qAtX -c "SELECT string_agg(name, ',' ORDER BY id) FROM items") ;;
  shop.example.com/write/) body=$(psql -qAtX -c "INSERT INTO items (name) VALUES ('written') RETURNING inet_server_addr()") ;;
  shop.example.com/settings/) body="$(cat /etc/shop.yaml) ${#SESSION_KEY} $PGSSLMODE" ;;
  *) false ;;
esac || printf 'Status: 500\r\n'
printf 'Content-Type: text/plain\r\n\r\n%s' "$body""#;

/// The body of a successful answer from the Service, over a new connection and with no second attempt.
fn get(service: &str, path: &str) -> Result<String> {
    let patience = Duration::from_secs(20);
    let mut stream = TcpStream::connect_timeout(&format!("{service}:80").parse()?, patience)?;
    stream.set_read_timeout(Some(patience))?;
    write!(
        stream,
        "GET {path} HTTP/1.0\r\nHost: shop.example.com\r\n\r\n"
    )?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    let (head, body) = answer.split_once("\r\n\r\n").context("no answer")?;
    ensure!(head.contains(" 200 "), "{answer}");
    Ok(body.to_owned())
}

/// Fails if any request for the rows does during `work`. Returns their number.
fn under_requests(service: &str, work: impl FnOnce() -> Result<()>) -> Result<usize> {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let client = scope.spawn(|| {
            let mut count = 0;
            while !is_done.load(Ordering::Relaxed) {
                count += 1;
                let rows = get(service, "/rows/").with_context(|| format!("request {count}"))?;
                ensure!(rows.starts_with("first"), "request {count} got {rows:?}");
                thread::sleep(Duration::from_millis(50));
            }
            Ok(count)
        });
        let outcome = work();
        is_done.store(true, Ordering::Relaxed);
        let count = client.join().map_err(|_| anyhow!("the client panicked"))?;
        outcome.and(count)
    })
}

/// The example as it is, with a file that overrides what is particular to these clusters.
fn configure(ws: &Workspace, registry: &Registry, namespace: &str, primary: &str) -> Result<()> {
    let example = fs::read_to_string(repository().join("examples/shop/main.tf"))?;
    ensure!(example.lines().count() <= 45, "the example has grown");
    ws.write(example)?;
    let (host, place) = (&registry.host, format!("namespace = {namespace:?}"));
    let login = format!(
        r#"cluster = "east";name = "pull";{place};data_wo_version = 1
           registry {{;host = "{host}";username = "{USER}";password_wo = var.registry_password;}}"#
    );
    ws.file("pull.tf", block("harmony_secret.pull", &login))?;
    let database = format!(
        r#"{place};image = "{}";instances = 1;primary = "{primary}""#,
        postgres_image(POSTGRES)
    );
    let application = format!(
        r#"{place};image_pull_secrets = [harmony_secret.pull.name];health_path = "/healthz/""#
    );
    let overrides = [
        block(
            "harmony_image.shop",
            &format!(r#"repository = "{host}/shop""#),
        ),
        block("harmony_postgres_failover.orders", &database),
        block("harmony_secret.shop", &place),
        block("harmony_webapp.shop", &application),
    ];
    ws.file("override.tf", overrides.concat()).map(drop)
}

pub fn is_built_migrated_rolled_out_and_follows_a_switchover(
    sites: &Sites,
    namespace: &str,
) -> Result<()> {
    // The registry is on east's loopback, where containerd pulls without TLS.
    let east = &sites.east;
    east.node.enter()?;
    let (registry, ws) = (Registry::start()?, sites.workspace()?.for_builds()?);
    registry.store_login(&ws.home().join(".docker/config.json"), PASSWORD)?;
    ws.file("app/Containerfile", CONTAINERFILE)?;
    ws.file("app/shop/entrypoint", ENTRYPOINT)?;
    ws.file("app/shop/cgi-bin/index.cgi", HANDLER)?;
    copy_client_files(&ws.dir().join("app/root"))?;
    let migrate = |sql: &str| ws.file("app/shop/migration.sql", sql).map(drop);
    let pods = || {
        let running = ["--selector=app.kubernetes.io/component=web", "--no-headers"];
        let columns =
            "--output=custom-columns=:.metadata.uid,:.status.containerStatuses[0].restartCount";
        east.kubectl(
            namespace,
            &[&["get", "pods", columns][..], &running].concat(),
        )
    };

    migrate(
        "CREATE TABLE items (id serial, name text); INSERT INTO items (name) VALUES ('first');",
    )?;
    configure(&ws, &registry, namespace, "east")?;
    let created = ws.apply()?;
    let service = &east.get(namespace, "service/shop", "{.spec.clusterIP}")?;
    // kube-proxy learns of a ready pod a moment after the apply does.
    ensure!(retry(|| get(service, "/rows/"))? == "first");
    let settings = get(service, "/settings/")?;
    ensure!(settings == "currency: EUR 64 verify-full", "{settings}");
    ws.expect_no_changes()?;

    let old_pods = pods()?;
    let requests = under_requests(service, || {
        migrate("ALTER TABLE missing ADD COLUMN price int;")?;
        ws.fails(&["apply"])?
            .complains(&[r#"relation "missing" does not exist"#, "go on serving"])?;
        ensure!(pods()? == old_pods, "a failed migration changed the pods");

        migrate("INSERT INTO items (name) VALUES ('second');")?;
        ws.apply()?;
        retry(|| {
            let now = pods()?;
            ensure!(
                old_pods.lines().all(|old| !now.contains(old)),
                "an old pod is left"
            );
            Ok(())
        })
    })?;
    let rows = get(service, "/rows/")?;
    ensure!(
        rows == "first,second",
        "each migration must run once: {rows}"
    );

    let pods_before = pods()?;
    configure(&ws, &registry, namespace, "west")?;
    ws.apply()?.says(&["1 changed"])?;
    let west = sites.west.node.network().address();
    for _ in 0..4 {
        let server = get(service, "/write/")?;
        ensure!(
            server.split('.').take(2).eq(west.split('.').take(2)),
            "{server} took the write"
        );
    }
    ensure!(pods()? == pods_before, "the switchover restarted a pod");
    ws.expect_no_changes()?;
    println!(
        "\n  the first apply took {:.0?}; none of {requests} requests failed",
        created.took
    );
    sites.both().into_iter().try_for_each(|site| {
        let delete = ["delete", "namespace", namespace, "--wait=false"];
        site.kubectl(namespace, &delete).map(drop)
    })
}
