//! The pods of an Application's workloads. Argo CD calls one that cannot start `Progressing` for ten minutes or for ever.

use super::IN_CLUSTER;
use super::status::ApplicationStatus;
use harmony_kubernetes::wait::{
    Cause, PodDiagnoser, Progress, RelatedObjects, RelatedWatch, is_run_by, pod_watches,
};
use harmony_kubernetes::{Object, kinds};
use serde_json::Value as Json;
use std::time::Duration;

/// What a pod lacks may come from another object of the Application, such as a sealed or an external Secret.
const GRACE: Duration = Duration::from_secs(120);

/// Judges the pods in the destination namespace.
pub struct Pods(PodDiagnoser);

/// Nothing for an Application that deploys to another cluster.
pub fn watches(application: &Json) -> Vec<RelatedWatch> {
    let destination = application.at("/spec/destination");
    if destination["server"] == IN_CLUSTER || destination["name"] == "in-cluster" {
        pod_watches(destination.text("/namespace"), "")
    } else {
        Vec::new()
    }
}

impl Pods {
    pub fn new() -> Self {
        Self(PodDiagnoser::new(GRACE))
    }

    /// Adds what the worst pod says, and makes a wait that has no other cause hopeless if that pod is.
    pub fn explain(
        &mut self,
        progress: Progress,
        application: &Json,
        related: &RelatedObjects,
    ) -> Progress {
        self.0.note_earlier_failures(related);
        let status = ApplicationStatus::of(application);
        let hooks = status
            .last_sync
            .iter()
            .flat_map(|sync| &sync.result.resources);
        let workloads: Vec<_> = status.resources.iter().chain(hooks).collect();
        // A sync that has yet to reach a broken pod may be what mends it.
        let is_synced = status.is_about(application) && status.sync.status == "Synced";
        let pods = related.of(kinds::POD).filter(|pod| {
            workloads
                .iter()
                .any(|it| is_run_by(pod, &it.kind, &it.name))
                && (is_synced || !self.0.is_earlier(pod))
        });
        let (mut report, grace) = match self.0.worst_allowing_exits(pods, related, None) {
            Some(Progress::Stuck(report, grace)) if report.cause == Cause::ImagePull => {
                (report, Some(grace))
            }
            Some(Progress::Stuck(report, grace)) => (report, Some(grace.max(GRACE))),
            Some(Progress::Waiting(report)) => (report, None),
            _ => return progress,
        };
        match (progress, grace) {
            (Progress::Waiting(own), grace) => {
                report.detail = format!("{}\n{}", own.detail, report.detail);
                match grace {
                    Some(grace) => Progress::Stuck(report, grace),
                    None => Progress::Waiting(report),
                }
            }
            // Argo CD 3 does not store which object is Degraded.
            (Progress::Stuck(mut own, grace), _) if status.health.status == "Degraded" => {
                own.detail += &format!("\n{}", report.detail);
                Progress::Stuck(own, grace)
            }
            (progress, _) => progress,
        }
    }
}
