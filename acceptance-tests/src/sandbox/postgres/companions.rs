//! The operator's other kinds: Backups complete, Databases are applied, and a Pooler gets its Deployment.

use anyhow::Result;
use serde_json::{Value, json};

use super::PACE;
use super::site::names_itself_primary;
use crate::kubectl::{Kubectl, kind, name_of, namespace_of};
use crate::sandbox::crds::{self, Crd};
use crate::sandbox::stand_in::{Memory, StandIn, owned_by};
use crate::{items, text};

const GROUP: &str = "postgresql.cnpg.io";
/// The extension that no image has.
const MISSING_EXTENSION: &str = "no_such_extension";

type Reconcile = fn(&Kubectl, &Value, &Value, &mut Memory) -> Result<()>;

pub(super) fn start(kubectl: &Kubectl) -> Result<Vec<StandIn>> {
    let kinds = [
        Crd::namespaced(GROUP, "Backup", "backups"),
        Crd::namespaced(GROUP, "ScheduledBackup", "scheduledbackups"),
        Crd::namespaced(GROUP, "Database", "databases"),
        Crd::namespaced(GROUP, "Pooler", "poolers"),
    ];
    crds::install(kubectl, &kinds)?;
    let controllers: [(_, Reconcile); 3] =
        [("Backup", back_up), ("Database", apply), ("Pooler", deploy)];
    let start = |(name, reconcile): (&str, Reconcile)| {
        let (kubectl, clusters) = (kubectl.clone(), kubectl.watch(kind::POSTGRES));
        StandIn::start(
            kubectl.watch(&format!("{GROUP}/v1/{name}")),
            move |object, memory, _| {
                let cluster = clusters.get(
                    namespace_of(object),
                    text(&object["spec"]["cluster"]["name"]),
                );
                match cluster.filter(|_| memory.age_of(&object["spec"]) > PACE) {
                    Some(cluster) => reconcile(&kubectl, object, &cluster, memory),
                    None => Ok(()),
                }
            },
        )
    };
    Ok(controllers.map(start).into())
}

/// It ends only once its WAL is archived. The Cluster itself never says when it can be restored to.
fn back_up(kubectl: &Kubectl, backup: &Value, cluster: &Value, memory: &mut Memory) -> Result<()> {
    let parameters = &cluster["spec"]["plugins"][0]["parameters"];
    let fails = |it: &Value| it["type"] == "ContinuousArchiving" && it["status"] == "False";
    let status = if memory.status["phase"] == "completed" {
        return Ok(());
    } else if backup["spec"]["method"] != "plugin" || parameters.is_null() {
        json!({ "phase": "failed", "error": "cannot proceed with the backup as the cluster has no backup section" })
    } else if items(&cluster["status"]["conditions"]).any(fails) {
        json!({ "phase": "started" })
    } else {
        let store = kubectl.get(
            kind::OBJECT_STORE,
            namespace_of(backup),
            text(&parameters["barmanObjectName"]),
        )?;
        let (folder, now) = (text(&parameters["serverName"]), &memory.timestamp);
        let first =
            store["status"]["serverRecoveryWindow"][folder]["firstRecoverabilityPoint"].as_str();
        let window = json!({ "firstRecoverabilityPoint": first.unwrap_or(now), "lastSuccessfulBackupTime": now });
        kubectl.set_status(
            &store,
            &json!({ "serverRecoveryWindow": { folder: window } }),
        )?;
        json!({ "phase": "completed", "stoppedAt": now })
    };
    memory.report(kubectl, backup, status)
}

fn apply(kubectl: &Kubectl, database: &Value, cluster: &Value, memory: &mut Memory) -> Result<()> {
    let status = if !names_itself_primary(cluster) {
        json!({ "applied": null, "message": "waiting for the cluster to become primary" })
    } else if database["status"]["observedGeneration"] == database["metadata"]["generation"] {
        // Like the operator, it does not take back what it said as a replica.
        return Ok(());
    } else if items(&database["spec"]["extensions"]).any(|it| it["name"] == MISSING_EXTENSION) {
        let message = format!("ERROR: extension \"{MISSING_EXTENSION}\" is not available");
        json!({ "applied": false, "extensions": [{ "name": MISSING_EXTENSION, "applied": false, "message": message }] })
    } else {
        json!({ "applied": true, "message": null, "extensions": null, "observedGeneration": database["metadata"]["generation"] })
    };
    memory.report(kubectl, database, status)
}

fn deploy(kubectl: &Kubectl, pooler: &Value, _: &Value, memory: &mut Memory) -> Result<()> {
    let status = json!({ "instances": pooler["spec"]["instances"] });
    if status == memory.status || !pooler["metadata"]["deletionTimestamp"].is_null() {
        return Ok(());
    }
    let (name, labels) = (
        name_of(pooler),
        json!({ "cnpg.io/poolerName": name_of(pooler) }),
    );
    let image = pooler["spec"]["template"]["spec"]["containers"][0]["image"].as_str();
    let container = json!({
        "name": "pgbouncer", "image": image.unwrap_or("ghcr.io/cloudnative-pg/pgbouncer:1.25.1"),
        "securityContext": { "allowPrivilegeEscalation": false, "capabilities": { "drop": ["ALL"] } },
    });
    let security = json!({ "runAsNonRoot": true, "seccompProfile": { "type": "RuntimeDefault" } });
    let mut owners = owned_by(pooler);
    owners[0]["blockOwnerDeletion"] = true.into();
    kubectl.apply(&json!({
        "apiVersion": "apps/v1", "kind": "Deployment",
        "metadata": { "name": name, "namespace": namespace_of(pooler), "ownerReferences": owners },
        "spec": {
            "replicas": pooler["spec"]["instances"], "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": [container], "securityContext": security } },
        },
    }))?;
    memory.report(kubectl, pooler, status)
}
