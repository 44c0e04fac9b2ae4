//! Removing what the operator would keep from going.

use acceptance_tests::{block, quoted};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![
        a_pooler_goes_without_waiting_for_its_deployment,
        a_database_object_goes_without_an_instance_to_release_it,
    ]
}

const POOLER_KIND: &str = "postgresql.cnpg.io/v1/Pooler";
const DATABASE_KIND: &str = "postgresql.cnpg.io/v1/Database";

fn set_finalizers(site: &Site, kind: &str, name: &str, finalizers: &[&str]) -> Result<()> {
    let patch = json!({ "metadata": { "finalizers": finalizers } });
    site.kubectl.patch(kind, site.ns, name, &patch).map(drop)
}

/// The operator makes the Deployment of a terminating Pooler again and again. Here a finalizer keeps it instead, which is no race.
fn a_pooler_goes_without_waiting_for_its_deployment(cx: &Context) -> Result<()> {
    let single = Single::new(cx)?;
    let Single { site, ws } = &single;
    let names = [&format!("{NAME}-pooler"), "in-a-manifest"];
    let pooler = json!({
        "apiVersion": "postgresql.cnpg.io/v1", "kind": "Pooler", "metadata": { "name": names[1] },
        "spec": { "cluster": { "name": NAME }, "instances": 1, "pgbouncer": {} },
    });
    let manifest = format!(
        r#"namespace = {:?};content = {};timeouts {{;delete = "90s";}}"#,
        site.ns,
        quoted(&pooler.to_string())
    );
    ws.file("pooler.tf", block("harmony_manifest.pooler", &manifest))?;
    single.write("pooler {}")?.apply()?;
    for name in names {
        site.kubectl
            .until(kind::DEPLOYMENT, site.ns, name, |_| true)?;
        set_finalizers(site, kind::DEPLOYMENT, name, &["example.test/hold"])?;
    }

    ws.file("pooler.tf", "")?;
    single.write("")?.apply()?;
    assert_eq!(
        site.kubectl.list(POOLER_KIND, site.ns)?,
        Vec::<Value>::new()
    );
    for name in names {
        set_finalizers(site, kind::DEPLOYMENT, name, &[])?;
        site.kubectl.await_gone(kind::DEPLOYMENT, site.ns, name)?;
    }
    Ok(())
}

/// The stand-in never removes the finalizer, like a site that is hibernated or down.
fn a_database_object_goes_without_an_instance_to_release_it(cx: &Context) -> Result<()> {
    const FINALIZER: &str = "cnpg.io/deleteDatabase";
    const KEPT: &str = r#"extra_database { name = "kept" };"#;
    let orders = Orders::new(cx)?;
    let Orders { east, west, ws } = &orders;
    let write = |more: &str| {
        let arguments = format!("cluster = \"east\";{more}");
        ws.file(
            "single.tf",
            resource(CLUSTER, "single", east.ns, &arguments),
        )?;
        orders.write(&format!("{more};{}", led_by("east")))
    };
    write(&format!(
        r#"{KEPT}extensions = ["vector"];extra_database {{ name = "rag" }}"#
    ))?
    .apply()?;
    let databases = [(east, "single"), (east, NAME), (west, NAME)];
    for (site, name) in databases {
        for suffix in ["", "-rag", "-kept"] {
            set_finalizers(
                site,
                DATABASE_KIND,
                &format!("{name}-database{suffix}"),
                &[FINALIZER],
            )?;
        }
    }

    write(KEPT)?.apply()?;
    for (site, name) in databases {
        let find = |suffix| {
            site.kubectl
                .find(DATABASE_KIND, site.ns, &format!("{name}-database{suffix}"))
        };
        assert_eq!([find("")?, find("-rag")?], [None, None]);
        let kept = find("-kept")?.unwrap_or_default();
        assert_eq!(kept["metadata"]["finalizers"], json!([FINALIZER]));
        set_finalizers(site, DATABASE_KIND, &format!("{name}-database-kept"), &[])?;
    }
    ws.expect_no_changes().map(drop)
}
