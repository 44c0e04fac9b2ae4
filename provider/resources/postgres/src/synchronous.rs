//! Commits that wait for another copy. Which sites they wait for is decided in `failover`.

use crate::database::Database;
use harmony_kubernetes::Object;
use harmony_kubernetes::types::Key;
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;
use tfplugin::{Choice, Diagnostic, Path};

/// Annotation on each site's Cluster while `synchronous` is `"sites"`.
const ACROSS_SITES: &str = "harmony/synchronous";

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Synchronous {
    Off,
    Instances,
    Sites,
}

pub fn has_standby(synchronous: &Synchronous, instances: &u32) -> Result<(), Diagnostic> {
    match (synchronous, instances) {
        (Synchronous::Instances, 1) => Diagnostic::invalid(
            "synchronous",
            "\"instances\" needs a standby. Set `instances` to 3, or at least to 2.",
        ),
        _ => Ok(()),
    }
}

pub fn commits_wait(
    synchronous: &Synchronous,
    parameters: &BTreeMap<Key, String>,
) -> Result<(), Diagnostic> {
    let is_durable =
        |value: &str| ["on", "true", "yes", "1", "remote_apply"].contains(&&*value.to_lowercase());
    let weakens =
        |(name, value): (&Key, &String)| ***name == *"synchronous_commit" && !is_durable(value);
    if *synchronous == Synchronous::Off || !parameters.iter().any(weakens) {
        return Ok(());
    }
    let detail = "With this value a commit would not wait until another copy has stored it, which `synchronous` asks for.";
    Diagnostic::invalid(Path::from("parameters").key("synchronous_commit"), detail)
}

/// With one standby, waiting for it in any case would stop writes at each restart and drain.
fn can_insist(database: &Database) -> bool {
    database.instances > 2
}

pub fn put_on(database: &Database, cluster: &mut Json) {
    match database.synchronous {
        Synchronous::Off => {}
        Synchronous::Instances => {
            let durability = if can_insist(database) {
                "required"
            } else {
                "preferred"
            };
            cluster["spec"]["postgresql"]["synchronous"] =
                json!({"method": "any", "number": 1, "dataDurability": durability});
        }
        Synchronous::Sites => cluster["metadata"]["annotations"][ACROSS_SITES] = "sites".into(),
    }
}

/// The inverse of [`put_on`]. `settings` are the Cluster's `synchronous`, if they are ours.
pub fn import(cluster: &Json, settings: &Json) -> &'static str {
    match settings {
        _ if !cluster.annotation(ACROSS_SITES).is_empty() => "sites",
        Json::Null => "off",
        _ => "instances",
    }
}

/// The warning of a plan that turns it on.
pub fn cost(database: &Database) -> Option<Diagnostic> {
    let (whom, detail) = match database.synchronous {
        Synchronous::Off => return None,
        Synchronous::Instances if can_insist(database) => (
            "a standby",
            "Each commit takes a round trip to a standby longer, and writes hang while no standby answers.",
        ),
        Synchronous::Instances => (
            "the standby",
            "Each commit takes a round trip to the standby longer. While that is down, writes go on with one copy. With \
             three instances they never do.",
        ),
        Synchronous::Sites => (
            "every site",
            "No acknowledged row is lost with a site. Each commit takes a round trip to the farthest site longer. Writes \
             hang while any site does not stream: while it restarts, for some time after a switchover, and in an outage \
             until you mark a site `lost`.",
        ),
    };
    let summary = format!("Commits of {} will wait for {whom}", database.address());
    Some(Diagnostic::warning(summary, detail).at("synchronous"))
}
