//! What is refused before anything is sent. One run of the CLI judges a whole table.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        each_wrong_argument_is_refused_where_it_stands,
        no_change_that_loses_data_is_planned
    ]
}

/// Arguments of either resource, and those of which the error has to point at one.
const WRONG: &[(&str, &str)] = &[
    (r#"name = "Orders""#, "name"),
    (r#"name = "1st""#, "name"),
    (
        r#"name = "a23456789012345678901234567890123456789012345678901""#,
        "name",
    ),
    (r#"namespace = "my_db""#, "namespace"),
    ("instances = 0", "instances"),
    (r#"storage_size = "10 GB""#, "storage_size"),
    (r#"storage_size = "0""#, "storage_size"),
    (r#"image = "example.test/postgresql:latest""#, "image"),
    (r#"image = "example.test:5000/postgresql""#, "image"),
    (r#"image = "example.test/postgresql:trixie""#, "image"),
    (r#"image = "example.test/postgresql:12.22""#, "image"),
    (
        r#"image = "postgresql@sha256:1712345678901234567890123456789012345678901234567890123456789012""#,
        "image",
    ),
    (r#"database = """#, "database"),
    (r#"owner = """#, "owner"),
    (r#"parameters = { primary_slot_name = "a" }"#, "parameters"),
    (
        r#"resources {;cpu_request = "2";cpu_limit = "1";}"#,
        "cpu_request cpu_limit",
    ),
];

const WRONG_CLUSTER: &[(&str, &str)] = &[
    (r#"expose {;kind = "ingress";}"#, "kind"),
    (
        r#"expose {;kind = "gateway";host = "a.example.test";}"#,
        "expose kind",
    ),
    (r#"expose {;host = "a.example.test:443";}"#, "host"),
    ("expose {;port = 70000;}", "port"),
    (r#"expose {;allow = ["192.0.2.0/33"];}"#, "allow"),
    (r#"expose {;allow = ["office"];}"#, "allow"),
    // A TLSRoute cannot filter, and must not seem to.
    (
        r#"expose {;kind = "gateway";host = "a.example.test";gateway_name = "a";allow = ["192.0.2.0/24"];}"#,
        "allow",
    ),
];

/// The same for a failover resource. A `site` block's place in a set has no line, so the resource's may do.
fn wrong_failover() -> Vec<(String, &'static str)> {
    let sites = |east: &str, west: &str| {
        format!(
            "primary = \"east\"{}{}",
            site("east", east),
            site("west", west)
        )
    };
    let host = r#"host = "a.example.test""#;
    vec![
        (led_by("north"), "primary"),
        (
            format!("primary = \"east\"{}", site("east", "")),
            "site primary",
        ),
        (
            led_by("east") + &site("west", "port = 8443"),
            "site name resource",
        ),
        (sites("", r#"cluster = "east""#), "site cluster resource"),
        (sites(host, host), "site host resource"),
        (sites("", "port = 0"), "site port resource"),
        (sites("lost = true", ""), "site lost primary resource"),
        (
            format!("wal_keep_size = \"plenty\";{}", led_by("east")),
            "wal_keep_size",
        ),
        (format!("allow = [\"office\"];{}", led_by("east")), "allow"),
    ]
}

/// The errors that point into the resource with this label.
fn errors_of<'a>(diagnostics: &'a [Diagnostic], label: &str) -> Vec<&'a Diagnostic> {
    diagnostics
        .iter()
        .filter(|d| d.is_error && d.block.ends_with(&format!("{label:?}")))
        .collect()
}

fn each_wrong_argument_is_refused_where_it_stands(cx: &Context) -> Result<()> {
    let single = WRONG
        .iter()
        .chain(WRONG_CLUSTER)
        .map(|(arguments, at)| (arguments.to_string(), *at));
    let double = WRONG
        .iter()
        .map(|(arguments, at)| (format!("{arguments};{}", led_by("east")), *at));
    let table = single
        .map(|case| (CLUSTER, case))
        .chain(double.chain(wrong_failover()).map(|case| (FAILOVER, case)));
    let table =
        table.map(|(of, (arguments, at))| ((of, arguments), acceptance_tests::Refused::At(at)));
    Orders::new(cx)?
        .ws
        .expect_refused(table, |label, (of, arguments)| {
            let cluster = if *of == CLUSTER {
                r#"cluster = "east";"#
            } else {
                ""
            };
            resource(of, label, "db", &format!("{cluster}{arguments}"))
        })
}

/// Changes to a protected database on PostgreSQL 18, and a word of the error. Each has a database of its own.
const LOSSES: &[(&str, &str)] = &[
    (r#"name = "renamed""#, "deletion_protection"),
    (r#"namespace = "elsewhere""#, "deletion_protection"),
    (
        r#"name = "renamed";deletion_protection = false"#,
        "deletion_protection",
    ),
    (r#"storage_size = "1000Mi""#, "1000Mi"),
    (r#"image = "example.test/postgresql:17.10""#, "17"),
];

fn no_change_that_loses_data_is_planned(cx: &Context) -> Result<()> {
    let orders = Orders::new(cx)?;
    let places = [
        (CLUSTER, r#"cluster = "east""#.to_owned()),
        (FAILOVER, led_by("east")),
    ];
    let table = places
        .iter()
        .flat_map(|place| LOSSES.iter().map(move |loss| (place, loss)));
    let table: Vec<_> = table
        .enumerate()
        .map(|(index, case)| (format!("case{index}"), case))
        .collect();
    let write = |changed: bool| {
        let hcl = table.iter().map(|(label, ((of, place), (change, _)))| {
            let change = if changed { change } else { "" };
            let image = if change.starts_with("image") {
                ""
            } else {
                r#"image = "example.test/postgresql:18.4""#
            };
            resource(
                of,
                label,
                &cx.namespace,
                &format!("{change};{image};{place}"),
            )
        });
        orders.ws.write(hcl.collect::<String>())
    };
    write(false)?.apply()?;
    let proxies = [&orders.east.proxy, &orders.west.proxy];
    proxies.iter().for_each(|proxy| drop(proxy.take()));

    let diagnostics = write(true)?.fails(&["plan", "-json"])?.diagnostics();
    for (label, ((of, _), (change, word))) in &table {
        let said = format!(
            "{:?}",
            errors_of(&diagnostics, label)
                .iter()
                .map(|d| (&d.summary, &d.detail))
                .collect::<Vec<_>>()
        );
        assert!(said.contains(word), "{of} {change}: {said}");
    }
    let diagnostics = write(false)?.fails(&["destroy", "-json"])?.diagnostics();
    let protects = |d: &&Diagnostic| {
        d.is_error && format!("{} {}", d.summary, d.detail).contains("deletion_protection")
    };
    assert_eq!(
        diagnostics.iter().filter(protects).count(),
        table.len(),
        "{diagnostics:#?}"
    );
    assert!(proxies.iter().all(|proxy| proxy.take_writes().is_empty()));
    Ok(())
}
