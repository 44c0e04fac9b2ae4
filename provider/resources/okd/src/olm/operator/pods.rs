//! The operator's own Deployments and pods. A CSV says neither why they fail, nor whether they have the Subscription's settings.

use crate::olm::CSV;
use harmony_kubernetes::wait::{
    PodDiagnoser, Progress, RelatedObjects, RelatedWatch, Rollout, is_run_by, pod_watches,
    refused_pods,
};
use harmony_kubernetes::{Object, kinds};
use serde_json::Value as Json;
use std::time::Duration;

/// For a pod without a node, or one that keeps exiting.
const GRACE: Duration = Duration::from_secs(120);

pub fn watches(namespace: &str) -> Vec<RelatedWatch> {
    let mut watches = pod_watches(namespace, "");
    watches.push(kinds::DEPLOYMENT.all(namespace).into());
    watches
}

/// Judges the pods of a CSV.
pub struct Pods(PodDiagnoser);

fn deployment_names<'a>(csv: &str, seen: &'a RelatedObjects) -> Vec<&'a str> {
    let csv = seen
        .of(CSV)
        .find(|it| it.name() == csv)
        .unwrap_or(&Json::Null);
    let deployments = csv.items("/spec/install/spec/deployments").iter();
    deployments.map(|it| it.text("/name")).collect()
}

/// Whether OLM has given the Deployment the variables and the node selector of the Subscription's `config`.
fn has_config(deployment: &Json, config: &Json) -> bool {
    let pod = deployment.at("/spec/template/spec");
    let has_variable = |wanted: &Json| {
        let mut containers = pod.items("/containers").iter();
        containers.any(|it| {
            it.item("/env", "name", wanted.text("/name")).text("/value") == wanted.text("/value")
        })
    };
    let mut labels = config["nodeSelector"].as_object().into_iter().flatten();
    config.items("/env").iter().all(has_variable)
        && labels.all(|(key, value)| pod["nodeSelector"][key] == *value)
}

impl Pods {
    pub fn new() -> Self {
        Self(PodDiagnoser::new(GRACE))
    }

    /// See [`PodDiagnoser::note_earlier_failures`].
    pub fn note_earlier_failures(&mut self, seen: &RelatedObjects) {
        self.0.note_earlier_failures(seen);
    }

    /// Why the CSV's pods are not ready; `detail` if they do not say.
    pub fn explain(&self, csv: &str, detail: String, seen: &RelatedObjects) -> Progress {
        let names = deployment_names(csv, seen);
        let pods = seen
            .of(kinds::POD)
            .filter(|pod| names.iter().any(|name| is_run_by(pod, "Deployment", name)));
        let is_its_set = |involved: &Json| {
            let deployment = involved
                .text("/name")
                .rsplit_once('-')
                .map(|(name, _hash)| name);
            involved["kind"] == "ReplicaSet" && deployment.is_some_and(|name| names.contains(&name))
        };
        self.0
            .worst_allowing_exits(pods, seen, Some(GRACE))
            .or_else(|| refused_pods(seen, is_its_set))
            .unwrap_or_else(|| Progress::pending(detail))
    }

    /// A CSV stays `Succeeded` for a while after the Subscription's `config` has changed. This passes once the Deployments
    /// have rolled out with it, or if they cannot be read.
    pub fn await_rollout(
        &self,
        csv: &str,
        subscription: &Json,
        seen: &RelatedObjects,
    ) -> Result<(), Progress> {
        let names = deployment_names(csv, seen);
        for deployment in seen
            .of(kinds::DEPLOYMENT)
            .filter(|it| names.contains(&it.name()))
        {
            let name = deployment.name();
            if !has_config(deployment, subscription.at("/spec/config")) {
                return Err(Progress::unanswered(format!(
                    "OLM has not given Deployment {name} the new settings."
                )));
            }
            if !Rollout::is_complete(deployment) {
                return Err(self.explain(
                    csv,
                    format!("Deployment {name} has not rolled out yet."),
                    seen,
                ));
            }
        }
        Ok(())
    }
}
