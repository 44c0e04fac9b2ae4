//! `harmony_postgres_credentials`, and where keys and passwords never go.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![credentials_are_handed_on_and_recorded_nowhere: both, credentials_from_a_standby_warn_and_name_its_site: both]
}

/// Writes the credentials of a database into the Secret `LABEL-api-key`, through a write-only argument.
fn copy(of: &str, label: &str, namespace: &str, version: u32) -> String {
    format!(
        r#"ephemeral "harmony_postgres_credentials" "{label}" {{
             id = {of}.{label}.id
           }}
           resource "harmony_vllm_deployment" "{label}" {{
             cluster            = "east"
             name               = "{label}"
             namespace          = "{namespace}"
             model              = "example/chat"
             replicas           = 0
             api_key_wo         = base64encode(jsonencode(ephemeral.harmony_postgres_credentials.{label}))
             api_key_wo_version = {version}
           }}
           "#
    )
}

fn credentials_are_handed_on_and_recorded_nowhere(cx: &Context) -> Result<()> {
    let mut orders = Orders::new(cx)?;
    orders.ws = orders.ws.traced();
    let (Orders { east, west, ws }, ns) = (&orders, cx.namespace.as_str());
    let secret = |name: &str, key: &str| east.kubectl.secret(ns, name, key);
    let single = resource(
        CLUSTER,
        "single",
        ns,
        r#"cluster = "east";database = "shop";owner = "clerk""#,
    );
    let mut records = Vec::new();

    for (version, primary) in [(1, east), (2, west)] {
        ws.file(
            "more.tf",
            single.clone() + &copy(CLUSTER, "single", ns, 1) + &copy(FAILOVER, NAME, ns, version),
        )?;
        let plan = orders
            .write(&led_by(primary.name()))?
            .run(&["plan", "-out", Plan::FILE])?;
        records.push((
            "the output",
            format!("{plan}{}", ws.run(&["apply", Plan::FILE])?),
        ));
        records.extend(ws.records()?);

        let inside = format!("single-rw.{ns}");
        for (name, user, database, host) in [
            (NAME, "app", "app", primary.host()),
            ("single", "clerk", "shop", inside),
        ] {
            let handed = BASE64_STANDARD.decode(secret(&format!("{name}-api-key"), "api-key")?)?;
            let handed: Value = serde_json::from_slice(&handed)?;
            let password = secret(&format!("{name}-app"), "password")?;
            assert_eq!(
                [&handed["user"], &handed["database"], &handed["password"]],
                [user, database, &password]
            );
            assert_eq!(
                handed["ca_certificate"],
                secret(&format!("{name}-ca"), "ca.crt")?
            );
            let uri = text(&handed["uri"]);
            assert!(
                uri.starts_with(&format!("postgresql://{user}:{password}@{host}")),
                "{uri}"
            );
            assert!(
                uri.contains(&format!("/{database}?")) && uri.contains("sslmode=verify-full"),
                "{uri}"
            );
            assert!(
                name != NAME || uri.contains("sslnegotiation=direct"),
                "{uri}"
            );
            assert!(
                text(&handed["internal_uri"]).contains(&format!("@{name}-rw.{ns}")),
                "{handed}"
            );
        }
    }

    assert!(
        ws.log()?.contains("promoting west"),
        "the provider logged nothing"
    );
    for name in [NAME, "single"] {
        let (password, key) = (
            secret(&format!("{name}-app"), "password")?,
            secret(&format!("{name}-ca"), "ca.key")?,
        );
        let line = key.lines().nth(1).context("an empty key")?.to_owned();
        assert!(password.len() >= 24);
        for hidden in [
            BASE64_STANDARD.encode(&password),
            BASE64_STANDARD.encode(&key),
            password,
            line,
        ] {
            for (place, record) in &records {
                assert!(
                    !record.contains(&hidden),
                    "{hidden} of {name} is in {place}"
                );
            }
        }
    }
    Ok(())
}

fn credentials_from_a_standby_warn_and_name_its_site(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    orders.ws.file(
        "more.tf",
        copy(FAILOVER, NAME, &cx.namespace, 1).replace("\"east\"", "\"west\""),
    )?;
    orders
        .ws
        .run(&["plan", "-json"])?
        .omits(&["is not the primary"])?;
    orders.east.cut_off(Fault::Reset);
    orders
        .ws
        .run(&["plan", "-json"])?
        .warns(&["is not the primary", "west"])
        .map(drop)
}
