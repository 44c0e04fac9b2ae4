//! The promises of the operator's stand-in, shown without the provider.

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![only_the_fresh_token_promotes_and_no_replica_keeps_one]
}

fn only_the_fresh_token_promotes_and_no_replica_keeps_one(cx: &Context) -> Result<()> {
    let Orders { east, west, .. } = Orders::new(cx)?;
    let (initdb, clone) = (
        json!({ "initdb": {} }),
        json!({ "pg_basebackup": { "source": "east" } }),
    );
    for (site, source, bootstrap) in [(&east, "west", initdb), (&west, "east", clone)] {
        site.kubectl.namespace(site.ns)?;
        site.kubectl.create(&json!({
            "apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": { "name": NAME, "namespace": site.ns },
            "spec": {
                "instances": 1, "storage": { "size": "1Gi" }, "bootstrap": bootstrap,
                "replica": { "self": site.name(), "primary": "east", "source": source },
                "externalClusters": [{ "name": "east" }, { "name": "west" }],
            },
        }))?;
        site.until(|cluster| cluster["status"]["phase"] == HEALTHY)?;
    }
    assert!(east.secret("app", "password").is_ok() && west.secret("app", "password").is_err());

    let first = east.demote_for("west")?;
    assert_eq!(west.promote_with(&first)?["status"]["timelineID"], 2);
    assert_eq!(east.get()?["status"]["demotionToken"], first);
    let refusal = west
        .set_replica(json!({ "primary": "east" }))
        .err()
        .context("a replica kept its token")?;
    assert!(
        format!("{refusal:#}").contains("only allowed for primary clusters"),
        "{refusal:#}"
    );

    let second = west.demote_for("east")?;
    east.set_replica(json!({ "primary": "east", "promotionToken": first }))?;
    east.until(|cluster| text(&cluster["status"]["phase"]).contains("unrecoverable"))?;
    east.set_replica(json!({ "primary": "west", "promotionToken": null }))?;
    east.until(|cluster| cluster["status"]["phase"] == HEALTHY)?;
    assert!(east.promote_with(&second)?["status"]["demotionToken"].is_null());
    Ok(())
}
