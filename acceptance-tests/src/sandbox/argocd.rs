//! Plays Argo CD's operator and application controller. No repository is read: an Application deploys one ConfigMap of its
//! name, and its revision says how that goes.
//!
//! | A revision with | Does |
//! |---|---|
//! | `degraded` | Keeps the old status for three seconds, syncs, and is Degraded |
//! | `refused` | Fails to sync, while its destination has no ConfigMap `mended`. An automated sync is not tried again |

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{Memory, StandIn, now, owned_by, workload};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::{items, text};

const STEP: Duration = Duration::from_millis(300);
const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
const REFRESH: &str = "argocd.argoproj.io/refresh";
const CONTROLLER: &str = "argocd-application-controller";
pub(super) const INSTANCE: Crd = Crd::namespaced("argoproj.io", "ArgoCD", "argocds");

pub(super) fn start(kubectl: &Kubectl) -> Result<[StandIn; 2]> {
    let kinds = [
        Crd::namespaced("argoproj.io", "Application", "applications"),
        Crd::namespaced("argoproj.io", "AppProject", "appprojects"),
    ];
    crds::install_as(kubectl, "v1alpha1", &kinds)?;
    crds::install_as(kubectl, "v1beta1", &[INSTANCE])?;
    let (operator, sets) = (kubectl.clone(), kubectl.watch(kind::STATEFUL_SET));
    let instances = StandIn::start(kubectl.watch(kind::ARGOCD), move |instance, memory, _| {
        operate(&operator, &sets, instance, memory)
    });
    let controller = Controller {
        kubectl: kubectl.clone(),
        sets: kubectl.watch(kind::STATEFUL_SET),
    };
    Ok([
        instances,
        StandIn::start(
            kubectl.watch(kind::APPLICATION),
            move |application, memory, _| controller.step(application, memory),
        ),
    ])
}

fn operate(kubectl: &Kubectl, sets: &Watched, instance: &Value, memory: &mut Memory) -> Result<()> {
    let (namespace, spec) = (namespace_of(instance), &instance["spec"]);
    if memory.status["phase"].is_null() || memory.status["observed"] != *spec {
        let labels = json!({ "app.kubernetes.io/part-of": "argocd", "app.kubernetes.io/component": "application-controller" });
        let metadata = |name| json!({ "namespace": namespace, "name": name, "labels": labels, "ownerReferences": owned_by(instance) });
        let mut set = workload("StatefulSet", namespace, CONTROLLER, json!({}));
        let others = items(&spec["sourceNamespaces"])
            .map(text)
            .collect::<Vec<_>>()
            .join(",");
        set["metadata"] = metadata(CONTROLLER);
        set["spec"]["template"]["spec"]["containers"][0] = json!({ "name": "main", "image": "quay.io/argoproj/argocd:v3.5.1", "command": [CONTROLLER, "--application-namespaces", others] });
        kubectl.apply(&set)?;
        kubectl.apply(
            &json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata("argocd-cm") }),
        )?;
        kubectl.apply(
            &json!({ "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata("default") }),
        )?;
        memory.age_of(spec);
        return memory.report(
            kubectl,
            instance,
            json!({ "phase": "Pending", "observed": spec }),
        );
    }
    let is_up = |set: &Value| {
        set["status"]["readyReplicas"] == 1
            && set["status"]["currentRevision"] == set["status"]["updateRevision"]
    };
    if memory.age_of(spec) > STEP
        && sets
            .get(namespace, CONTROLLER)
            .is_some_and(|set| is_up(&set))
    {
        memory.report(
            kubectl,
            instance,
            json!({ "phase": "Available", "observed": spec }),
        )?;
    }
    Ok(())
}

struct Controller {
    kubectl: Kubectl,
    sets: Watched,
}

impl Controller {
    fn serves(&self, namespace: &str) -> bool {
        self.sets
            .all()
            .iter()
            .filter(|set| name_of(set) == CONTROLLER && set["status"]["readyReplicas"] == 1)
            .any(|set| {
                let others = text(&set["spec"]["template"]["spec"]["containers"][0]["command"][2]);
                let covers = |pattern: &str| {
                    pattern
                        .strip_suffix('*')
                        .map_or(pattern == namespace, |start| namespace.starts_with(start))
                };
                namespace_of(set) == namespace || others.split(',').any(covers)
            })
    }

    /// One write for each step, as comparing and syncing are separate in the real one.
    fn step(&self, application: &Value, memory: &mut Memory) -> Result<()> {
        let (namespace, name, spec) = (
            namespace_of(application),
            name_of(application),
            &application["spec"],
        );
        let is_late = text(&spec["source"]["targetRevision"]).contains("degraded")
            && application["status"]["sync"]["comparedTo"]["source"] != spec["source"];
        if !self.serves(namespace)
            || memory.age_of(&application["metadata"]["resourceVersion"])
                < STEP * if is_late { 34 } else { 1 }
        {
            return Ok(());
        }
        let mut next = application.clone();
        self.advance(&mut next)?;
        if next != *application {
            self.kubectl.request(
                "PUT",
                &crate::kubectl::path(kind::APPLICATION, namespace, name),
                "application/json",
                &next,
            )?;
        }
        Ok(())
    }

    fn advance(&self, application: &mut Value) -> Result<()> {
        let (name, spec) = (name_of(application).to_owned(), application["spec"].clone());
        let (source, target, revision) = (
            &spec["source"],
            text(&spec["destination"]["namespace"]),
            text(&spec["source"]["targetRevision"]),
        );
        if application["metadata"]["deletionTimestamp"].is_string() {
            self.kubectl.delete(kind::CONFIG_MAP, target, &name)?;
            application["metadata"]["finalizers"] = items(&application["metadata"]["finalizers"])
                .filter(|it| *it != FINALIZER)
                .cloned()
                .collect();
            return Ok(());
        }
        let (operation, last) = (
            application["operation"].clone(),
            application["status"]["operationState"].clone(),
        );
        let object = json!({ "kind": "ConfigMap", "group": "", "version": "v1", "namespace": target, "name": name });
        if operation.is_object() && last["phase"] != "Running" {
            application["status"]["operationState"] =
                json!({ "operation": operation, "phase": "Running", "startedAt": now() });
            return Ok(());
        }
        if operation.is_object() {
            let is_refused = revision.contains("refused")
                && self
                    .kubectl
                    .find(kind::CONFIG_MAP, target, "mended")?
                    .is_none();
            let mut result = object;
            (result["status"], result["message"]) = if is_refused {
                ("SyncFailed".into(), "a quota forbids it".into())
            } else {
                ("Synced".into(), "".into())
            };
            if !is_refused {
                self.kubectl.namespace(target)?;
                let metadata = json!({ "namespace": target, "name": name });
                self.kubectl.apply(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": { "source": source.to_string() } }))?;
            }
            application
                .as_object_mut()
                .map(|fields| fields.remove("operation"));
            application["status"]["operationState"] = json!({
                "operation": operation, "startedAt": last["startedAt"], "finishedAt": now(), "phase": if is_refused { "Failed" } else { "Succeeded" },
                "message": if is_refused { "one or more objects failed to apply" } else { "successfully synced" },
                "syncResult": { "source": source, "revision": revision, "resources": [result] },
            });
            return Ok(());
        }
        self.compare(application, object)
    }

    fn compare(&self, application: &mut Value, mut object: Value) -> Result<()> {
        let (spec, before) = (application["spec"].clone(), application["status"].clone());
        let (source, revision) = (&spec["source"], text(&spec["source"]["targetRevision"]));
        application["metadata"]["annotations"]
            .as_object_mut()
            .map(|annotations| annotations.remove(REFRESH));
        if spec["project"] != "default" {
            let message = format!(
                "Application referencing project {} which does not exist",
                text(&spec["project"])
            );
            application["status"]["conditions"] =
                json!([{ "type": "InvalidSpecError", "message": message }]);
            return Ok(());
        }
        let deployed = self
            .kubectl
            .find(
                kind::CONFIG_MAP,
                text(&object["namespace"]),
                text(&object["name"]),
            )?
            .unwrap_or_default();
        let running = text(&deployed["data"]["source"]);
        let sync = if serde_json::from_str(running).ok() == Some(source.clone()) {
            "Synced"
        } else {
            "OutOfSync"
        };
        let health = if running.is_empty() {
            "Missing"
        } else if running.contains("degraded") {
            "Degraded"
        } else {
            "Healthy"
        };
        (object["status"], object["health"]) = (
            sync.into(),
            json!({ "status": health, "message": format!("the sandbox says {health}") }),
        );
        let status = &mut application["status"];
        status["sync"] = json!({ "status": sync, "revision": revision, "comparedTo": { "source": source, "destination": spec["destination"] } });
        (status["health"], status["resources"], status["conditions"]) =
            (json!({ "status": health }), json!([object]), json!([]));
        if *status != before
            || text(&status["reconciledAt"]) < text(&status["operationState"]["finishedAt"])
        {
            status["reconciledAt"] = now().into();
        } else if sync != "Synced"
            && spec["syncPolicy"]["automated"].is_object()
            && before["operationState"]["syncResult"]["source"] != *source
        {
            application["operation"] = json!({ "initiatedBy": { "automated": true }, "sync": { "revision": revision, "source": source } });
        }
        Ok(())
    }
}
