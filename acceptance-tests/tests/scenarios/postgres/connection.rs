//! The connection Secrets, and the passwords in them.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        every_site_lists_the_sites_in_service: both,
        passwords_are_the_same_everywhere_and_change_only_when_asked: both,
        a_single_clusters_secret_follows_the_operators,
        a_secret_of_someone_elses_is_left_alone,
    ]
}

fn every_site_lists_the_sites_in_service(cx: &Context) -> Result<()> {
    let orders = Orders::created(cx)?;
    let Orders { east, west, ws } = &orders;
    assert_eq!(
        ws.resource(ORDERS)?["connection_secret"],
        "orders-connection"
    );
    let (service, password) = (
        format!("orders-rw.{}.svc", east.ns),
        east.secret("app", "password")?,
    );
    let options = "sslnegotiation=direct&target_session_attrs=read-write&connect_timeout=5";
    for (site, other) in [(east, west), (west, east)] {
        let hosts = format!("{service}:5432,{}:443,{}:443", other.host(), site.host());
        let uri = |sslmode| {
            format!("postgresql://app:{password}@{hosts}/app?sslmode={sslmode}&{options}")
        };
        assert_eq!(site.secret("connection", "uri")?, uri("verify-full"));
        assert_eq!(site.secret("app", "uri")?, uri("require"));
        let jdbc = site.secret("connection", "jdbc-uri")?;
        assert!(
            jdbc.starts_with(&format!("jdbc:postgresql://{hosts}/app?"))
                && jdbc.contains("targetServerType=primary"),
            "{jdbc}"
        );
        assert_eq!(site.secret("connection", "port")?, "5432,443,443");
        assert_eq!(
            site.secret("connection", "ca.crt")?,
            site.secret("ca", "ca.crt")?
        );
        assert!(site.secret("connection", "ca.key").is_err());
    }

    let version = || {
        anyhow::Ok(
            west.kubectl
                .get(kind::SECRET, west.ns, "orders-connection")?["metadata"]["resourceVersion"]
                .take(),
        )
    };
    let before = version()?;
    orders
        .write(&led_by("west"))?
        .apply()?
        .omits(&["must restart"])?;
    assert_eq!(version()?, before, "a switchover changes no Secret");

    let uri = west.secret("connection", "uri")?;
    west.kubectl.patch(
        kind::SECRET,
        west.ns,
        "orders-connection",
        &json!({ "stringData": { "uri": "edited" } }),
    )?;
    ws.apply()?.says(&["does not have the values in force"])?;
    assert_eq!(west.secret("connection", "uri")?, uri);

    east.cut_off(Fault::Reset);
    orders
        .write(&west_leads("lost = true", ""))?
        .run(&["apply", "-json"])?
        .warns(&["Clients", "must restart"])?;
    assert_eq!(
        west.secret("connection", "host")?,
        format!("{service},{}", west.host())
    );
    ws.expect_no_changes().map(drop)
}

fn passwords_are_the_same_everywhere_and_change_only_when_asked(cx: &Context) -> Result<()> {
    let mut orders = Orders::new(cx)?;
    orders.ws = orders.ws.traced();
    let Orders { east, west, ws } = &orders;
    ws.file(
        "variables.tf",
        "variable \"password\" {\ntype = string\nephemeral = true\ndefault = null\n}",
    )?;
    let write = |owner: &str, role: &str| {
        orders.write(&format!(
            r#"{owner};role {{;name = "reports";{role};}};{}"#,
            led_by("east")
        ))
    };
    let passwords = || {
        let at = |site: &Site| {
            anyhow::Ok([
                site.secret("app", "password")?,
                site.secret("role-reports", "password")?,
            ])
        };
        assert_eq!(at(east)?, at(west)?);
        assert_eq!(west.secret("connection", "password")?, at(east)?[0]);
        at(east)
    };
    write("", "")?.apply()?;
    let [owner, role] = passwords()?;
    assert_ne!(owner, role);
    east.kubectl
        .delete(kind::SECRET, east.ns, "orders-role-reports")?;
    ws.apply()?;
    assert_eq!(passwords()?, [&*owner, &*role]);

    write("password_generation = 2", "")?
        .apply()?
        .says(&["\"app\"", "gets a new password"])?;
    let [rotated, same] = passwords()?;
    assert!(rotated != owner && same == role);

    let given = "password_wo = var.password;password_wo_version = 1";
    write("password_generation = 2", given)?
        .fails(&["plan"])?
        .complains(&["A password is needed"])?;
    ws.set_env("TF_VAR_password", "a given p@ss/word");
    ws.run(&["plan", "-out", Plan::FILE])?;
    ws.run(&["apply", Plan::FILE])?;
    assert_eq!(passwords()?, [&*rotated, "a given p@ss/word"]);
    assert!(
        west.secret("role-reports", "uri")?
            .starts_with("postgresql://reports:a%20given%20p%40ss%2Fword@")
    );
    for (place, record) in ws.records()? {
        assert!(
            !record.contains("a given p") && !record.contains(&rotated),
            "a password is in {place}"
        );
    }

    ws.set_env("TF_VAR_password", "another one");
    write("password_generation = 2;instances = 2", given)?.apply()?;
    assert_eq!(passwords()?, [&*rotated, "a given p@ss/word"]);
    ws.expect_no_changes().map(drop)
}

fn a_single_clusters_secret_follows_the_operators(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let Single { site, ws } = &single;
    let expect_current = || {
        let password = site.secret("app", "password")?;
        let uri = format!(
            "postgresql://app:{password}@orders-rw.{}.svc:5432/app?sslmode=verify-full",
            site.ns
        );
        assert_eq!(site.secret("connection", "uri")?, uri);
        assert!(site.secret("app", "uri")?.contains(&password));
        for secret in ["connection", "role-reports"] {
            assert_eq!(
                site.secret(secret, "ca.crt")?,
                ws.resource(SINGLE)?["ca_certificate"]
            );
        }
        ws.expect_no_changes()?;
        anyhow::Ok(password)
    };
    let role = r#"role {;name = "reports";}"#;
    single.write(role)?.apply()?;
    let first = expect_current()?;
    site.kubectl
        .delete(kind::SECRET, site.ns, "orders-connection")?;
    ws.apply()?;
    assert_eq!(expect_current()?, first);
    single
        .write(&format!("password_generation = 2;{role}"))?
        .apply()?;
    assert_ne!(expect_current()?, first);
    ws.destroy()?;
    site.kubectl
        .await_gone(kind::SECRET, site.ns, "orders-connection")
}

fn a_secret_of_someone_elses_is_left_alone(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let Single { site, ws } = &single;
    let metadata = json!({ "name": "orders-connection", "namespace": site.ns });
    site.kubectl.create(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": { "uri": "theirs" } }))?;
    single
        .write("")?
        .apply()?
        .says(&["is not this database's"])?;
    ws.expect_no_changes()?;
    ws.destroy()?;
    assert_eq!(site.secret("connection", "uri")?, "theirs");
    Ok(())
}
