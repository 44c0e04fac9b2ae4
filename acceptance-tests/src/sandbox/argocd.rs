//! Plays Argo CD's operator, which makes an instance's objects. Its pod runs nothing: `controller` or the real one does the work.

pub(super) mod controller;
pub(super) mod source;

use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{Memory, StandIn, owned_by, workload};
use crate::kubectl::{Kubectl, Watched, kind, namespace_of};
use crate::{items, text};

const STEP: Duration = Duration::from_millis(300);
const CONTROLLER: &str = "argocd-application-controller";
pub(super) const INSTANCE: Crd = Crd::namespaced("argoproj.io", "ArgoCD", "argocds");

pub(super) fn start_operator(kubectl: &Kubectl) -> Result<StandIn> {
    let kinds = [
        Crd::namespaced("argoproj.io", "Application", "applications"),
        Crd::namespaced("argoproj.io", "AppProject", "appprojects"),
    ];
    crds::install_as(kubectl, "v1alpha1", &kinds)?;
    crds::install_as(kubectl, "v1beta1", &[INSTANCE])?;
    let (operator, sets) = (kubectl.clone(), kubectl.watch(kind::STATEFUL_SET));
    Ok(StandIn::start(
        kubectl.watch(kind::ARGOCD),
        move |instance, memory, _| operate(&operator, &sets, instance, memory),
    ))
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
        let key = json!({ "server.secretkey": "unused" });
        kubectl.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "metadata": metadata("argocd-secret"), "stringData": key }))?;
        let anything = json!({
            "sourceRepos": ["*"], "destinations": [{ "server": "*", "namespace": "*" }],
            "clusterResourceWhitelist": [{ "group": "*", "kind": "*" }],
        });
        kubectl.apply(&json!({ "apiVersion": "argoproj.io/v1alpha1", "kind": "AppProject", "metadata": metadata("default"), "spec": anything }))?;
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
