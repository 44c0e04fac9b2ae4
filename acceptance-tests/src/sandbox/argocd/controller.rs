//! Plays Argo CD's application controller. It reads no repository, and deploys what `source` gives for the revision.
//!
//! It keeps its old status for ten seconds after a change to a `degraded` revision, does not repeat an automated sync that has
//! failed, and stores no object's health.

use anyhow::Result;
use serde_json::{Value, json};

use super::source::{self, HOOK};
use super::{CONTROLLER, STEP};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::sandbox::stand_in::{Memory, StandIn, now, rollout};
use crate::{items, text};

const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
const REFRESH: &str = "argocd.argoproj.io/refresh";

pub fn start(kubectl: &Kubectl) -> StandIn {
    let controller = Controller {
        kubectl: kubectl.clone(),
        sets: kubectl.watch(kind::STATEFUL_SET),
    };
    StandIn::start(
        kubectl.watch(kind::APPLICATION),
        move |application, memory, _| controller.step(application, memory),
    )
}

/// The Application's hooks and its other objects, in its destination.
fn objects_of(application: &Value) -> (Vec<Value>, Vec<Value>) {
    let (spec, helm) = (&application["spec"], &application["spec"]["source"]["helm"]);
    let values = serde_saphyr::from_str(text(&helm["values"])).unwrap_or(Value::Null);
    let replicas = [&helm["valuesObject"], &values]
        .into_iter()
        .find_map(|it| it["replicas"].as_u64());
    let tag = items(&helm["parameters"])
        .find(|it| it["name"] == "image.tag")
        .map_or("1", |it| text(&it["value"]));
    let revision = text(&spec["source"]["targetRevision"]);
    let mut all = source::objects(
        name_of(application),
        revision,
        &replicas.unwrap_or(1).to_string(),
        tag,
    );
    all.iter_mut()
        .for_each(|it| it["metadata"]["namespace"] = spec["destination"]["namespace"].clone());
    all.into_iter()
        .partition(|it| it["metadata"]["annotations"][HOOK].is_string())
}

fn hook_finalizer(hook: &Value) -> String {
    format!("{}-finalizer.argocd.argoproj.io", name_of(hook))
}

fn kind_of(object: &Value) -> String {
    format!("{}/{}", text(&object["apiVersion"]), text(&object["kind"]))
}

/// How the status lists an object.
fn entry(object: &Value, status: &str) -> Value {
    let (group, version) = text(&object["apiVersion"])
        .rsplit_once('/')
        .unwrap_or(("", "v1"));
    json!({ "group": group, "version": version, "kind": object["kind"], "namespace": namespace_of(object), "name": name_of(object), "status": status })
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
        let (operation, last) = (
            application["operation"].clone(),
            &application["status"]["operationState"],
        );
        if application["metadata"]["deletionTimestamp"].is_string() {
            self.finalize(application)
        } else if !operation.is_object() {
            self.compare(application)
        } else if last["phase"] == "Running" {
            self.sync(application)
        } else {
            application["status"]["operationState"] =
                json!({ "operation": operation, "phase": "Running", "startedAt": now() });
            Ok(())
        }
    }

    /// The hooks run whether or not the objects are to go.
    fn finalize(&self, application: &mut Value) -> Result<()> {
        let ((hooks, objects), finalizers) = (
            objects_of(application),
            &application["metadata"]["finalizers"],
        );
        let has = |name: &str| items(finalizers).any(|it| text(it).starts_with(name));
        for hook in hooks.iter().filter(|hook| has(&hook_finalizer(hook))) {
            self.kubectl.apply(hook)?;
        }
        for object in objects.iter().filter(|_| has(FINALIZER)) {
            self.kubectl
                .delete(&kind_of(object), namespace_of(object), name_of(object))?;
        }
        application["metadata"]["finalizers"] = items(finalizers)
            .filter(|it| !text(it).contains(".argocd.argoproj.io"))
            .cloned()
            .collect();
        Ok(())
    }

    fn sync(&self, application: &mut Value) -> Result<()> {
        let source = application["spec"]["source"].clone();
        self.kubectl
            .namespace(text(&application["spec"]["destination"]["namespace"]))?;
        let apply = |object: &Value| match self.kubectl.apply(object) {
            Ok(_) => entry(object, "Synced"),
            Err(error) => {
                let mut failed = entry(object, "SyncFailed");
                failed["message"] = error.root_cause().to_string().into();
                failed
            }
        };
        let results: Vec<_> = objects_of(application).1.iter().map(apply).collect();
        let (phase, message) = match results.iter().any(|it| it["status"] == "SyncFailed") {
            true => ("Failed", "one or more objects failed to apply"),
            false => ("Succeeded", "successfully synced"),
        };
        application
            .as_object_mut()
            .map(|fields| fields.remove("operation"));
        let state = &mut application["status"]["operationState"];
        (state["phase"], state["message"], state["finishedAt"]) =
            (phase.into(), message.into(), now().into());
        state["syncResult"] =
            json!({ "source": source, "revision": source["targetRevision"], "resources": results });
        Ok(())
    }

    /// Whether the object is as the source has it, and its health.
    fn examine(&self, object: &Value) -> Result<(bool, &'static str)> {
        let Some(live) =
            self.kubectl
                .find(&kind_of(object), namespace_of(object), name_of(object))?
        else {
            return Ok((false, "Missing"));
        };
        let health = match rollout(&live) {
            _ if object["kind"] != "Deployment" => "Healthy",
            _ if live["spec"]["paused"] == true => "Suspended",
            Ok(true) => "Healthy",
            Ok(false) => "Progressing",
            Err(_) => "Degraded",
        };
        let is_same = |at: &&str| live.pointer(at) == object.pointer(at);
        Ok((
            [
                "/data",
                "/spec/paused",
                "/spec/template/metadata/annotations",
            ]
            .iter()
            .all(is_same),
            health,
        ))
    }

    fn compare(&self, application: &mut Value) -> Result<()> {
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
        let (hooks, objects) = objects_of(application);
        for finalizer in hooks
            .iter()
            .map(hook_finalizer)
            .flat_map(|name| [format!("{name}/cleanup"), name])
        {
            let finalizers = &mut application["metadata"]["finalizers"];
            if !items(finalizers).any(|it| *it == finalizer) {
                *finalizers = items(finalizers)
                    .cloned()
                    .chain([finalizer.into()])
                    .collect();
            }
        }
        let (mut sync, mut health, mut entries) = ("Synced", "Healthy", Vec::new());
        for object in &objects {
            let (is_same, own_health) = self.examine(object)?;
            sync = if is_same { sync } else { "OutOfSync" };
            health = if own_health == "Healthy" {
                health
            } else {
                own_health
            };
            entries.push(entry(object, if is_same { "Synced" } else { "OutOfSync" }));
        }
        let status = &mut application["status"];
        status["sync"] = json!({ "status": sync, "revision": revision, "comparedTo": { "source": source, "destination": spec["destination"] } });
        (status["health"], status["resources"], status["conditions"]) =
            (json!({ "status": health }), entries.into(), json!([]));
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
