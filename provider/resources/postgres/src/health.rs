//! When a Cluster is ready.

use crate::backup::folder::archives;
use crate::names::selector;
use crate::plugin::SIDECAR;
use crate::status::{
    ClusterStatus, DISK_FULL, HEALTHY, HIBERNATION, UNRECOVERABLE, has_hibernated, is_hibernating,
};
use harmony_kubernetes::wait::{
    Cause, Condition, FAILURE_GRACE, PodDiagnoser, Progress, RelatedObjects, RelatedWatch, Report,
    has_succeeded, refused_pods,
};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::{Duration, Instant};

const NEEDS_A_PERSON: [&str; 5] = [
    UNRECOVERABLE,
    "Invalid cluster definition",
    "Waiting for user action",
    "Cluster has incomplete or invalid image catalog",
    "Cluster cannot execute instance online upgrade due to missing architecture binary",
];
/// The operator keeps trying in these phases, and what it lacks may come from the same apply.
const FAILING: [&str; 3] = [
    "Unable to create required cluster objects",
    "Cluster cannot proceed to reconciliation due to an unknown plugin being required",
    "Cluster cannot proceed to reconciliation due to an error while interacting with plugins",
];
/// How long after a change a status may still be about the time before it.
const SETTLING: Duration = Duration::from_secs(3);
pub const SCHEDULING_GRACE: Duration = Duration::from_secs(120);
/// An instance whose volume has just grown may be five minutes from its next start.
const DISK_FULL_GRACE: Duration = Duration::from_secs(6 * 60);

/// The tasks of the operator's Jobs that fail for the same reason at every attempt. Each is also its container's name.
pub const RESTORE_TASK: &str = "full-recovery";
pub const UPGRADE_TASK: &str = "major-upgrade";

/// The `state` of the container that does a Job's `task` in this pod; null if there is none.
pub fn task_state<'a>(pod: &'a Json, task: &str) -> &'a Json {
    &pod.item("/status/containerStatuses", "name", task)["state"]
}

pub fn has_failed(pod: &Json, task: &str) -> bool {
    task_state(pod, task).count("/terminated/exitCode") != 0
}

/// Why the status is not that of a healthy Cluster; `None` if it is.
pub fn unhealthy_reason(cluster: &Json) -> Option<String> {
    let status = ClusterStatus::of(cluster);
    if status.phase.is_empty() {
        let reason = "The operator has not taken it up. Is CloudNativePG running, and does it watch this namespace?";
        return Some(reason.to_owned());
    }
    if has_hibernated(cluster) {
        return Some("It is hibernated.".to_owned());
    }
    if is_hibernating(cluster) {
        let progress = cluster.condition(HIBERNATION).explanation();
        return Some(
            format!("It is to hibernate. {progress}")
                .trim_end()
                .to_owned(),
        );
    }
    let (ready, wanted) = (status.ready_instances, cluster.count("/spec/instances"));
    let image = &status.pg_data_image_info.image;
    let is_healthy = status.phase == HEALTHY
        && ready == wanted
        && status.current_primary == status.target_primary
        && (image.is_empty() || image == cluster.text("/spec/imageName"));
    let reason = format!(
        "{}, with {ready} of {wanted} instances ready. {}",
        status.phase, status.phase_reason
    );
    (!is_healthy).then(|| reason.trim_end().to_owned())
}

/// The Cluster is healthy and all its instances run its image, or it has hibernated as it was asked to.
pub struct Healthy {
    cluster: ObjectRef,
    diagnoser: PodDiagnoser,
    first_seen: Option<Instant>,
    /// Whether it has been unhealthy since then, which shows that the operator has seen the change.
    was_busy: bool,
}

impl Healthy {
    pub fn new(cluster: ObjectRef) -> Self {
        Self {
            cluster,
            diagnoser: PodDiagnoser::new(SCHEDULING_GRACE),
            first_seen: None,
            was_busy: false,
        }
    }
}

impl Condition for Healthy {
    fn subject(&self) -> &ObjectRef {
        &self.cluster
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let own = selector(&self.cluster.name);
        let sources = [
            (kinds::POD, &*own),
            (kinds::CLAIM, &own),
            (kinds::EVENT, ""),
        ];
        sources
            .map(|(kind, labels)| RelatedWatch::labelled(kind.all(&self.cluster.namespace), labels))
            .into()
    }

    fn assess(&mut self, cluster: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.diagnoser.note_earlier_failures(related);
        let stuck =
            |detail: String, grace| Progress::Stuck(Report::new(Cause::Pending, detail), grace);
        let Some(cluster) = cluster else {
            return stuck("Someone deleted it.".to_owned(), Duration::ZERO);
        };
        if has_hibernated(cluster) {
            return Progress::Ready;
        }
        let pods = || {
            related
                .of(kinds::POD)
                .filter(|pod| !pod.is_terminating() && !has_succeeded(pod))
        };
        let has_image =
            |pod: &Json| pod.at("/spec/containers/0/image") == cluster.at("/spec/imageName");
        let outdated_reason = |pod: &Json| {
            if pod.label("cnpg.io/podRole") != "instance" {
                None
            } else if !has_image(pod) {
                Some(format!("Pod {} still runs the old image.", pod.name()))
            } else if archives(cluster)
                && pod.item("/spec/initContainers", "name", SIDECAR).is_null()
            {
                Some(format!(
                    "Pod {} does not have the backup plugin's sidecar yet.",
                    pod.name()
                ))
            } else {
                None
            }
        };
        let unhealthy_reason =
            unhealthy_reason(cluster).or_else(|| pods().find_map(outdated_reason));
        let first_seen = self.first_seen.get_or_insert_with(Instant::now);
        self.was_busy |= unhealthy_reason.is_some();
        let Some(unhealthy_reason) = unhealthy_reason else {
            let is_current = self.was_busy || first_seen.elapsed() >= SETTLING;
            return if is_current {
                Progress::Ready
            } else {
                Progress::pending("It is healthy, but may not have seen the change yet.")
            };
        };
        match &*ClusterStatus::of(cluster).phase {
            "" => return Progress::unanswered(unhealthy_reason),
            phase if NEEDS_A_PERSON.contains(&phase) => {
                return stuck(unhealthy_reason, 2 * SETTLING);
            }
            phase if FAILING.contains(&phase) => return stuck(unhealthy_reason, FAILURE_GRACE),
            DISK_FULL => {
                return Progress::Stuck(
                    Report::new(Cause::Volume, unhealthy_reason),
                    DISK_FULL_GRACE,
                );
            }
            _ => {}
        }
        for task in [RESTORE_TASK, UPGRADE_TASK] {
            if let Some(pod) = pods().find(|pod| has_image(pod) && has_failed(pod, task)) {
                return Progress::failed(
                    format!("The task of pod {} has failed.", pod.name()),
                    Duration::ZERO,
                );
            }
        }
        // A Job, named CLUSTER-NUMBER-TASK, prepares each instance's volume.
        let is_its_job = |involved: &Json| {
            let rest = involved
                .text("/name")
                .strip_prefix(&format!("{}-", self.cluster.name));
            involved["kind"] == "Job"
                && rest.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
        };
        // An instance exits and starts again in its ordinary work, so only what keeps one from running at all is hopeless.
        let is_hopeless = |cause| {
            matches!(
                cause,
                Cause::Unschedulable
                    | Cause::Volume
                    | Cause::ImagePull
                    | Cause::Configuration
                    | Cause::OutOfMemory
            )
        };
        let verdicts = pods().map(|pod| self.diagnoser.examine(pod, related, false));
        let mut verdicts: Vec<_> = verdicts
            .filter(|verdict| *verdict != Progress::Ready)
            .collect();
        verdicts.sort_by_key(
            |verdict| !matches!(verdict, Progress::Stuck(report, _) if is_hopeless(report.cause)),
        );
        match verdicts.into_iter().next() {
            Some(Progress::Stuck(report, grace)) if is_hopeless(report.cause) => {
                Progress::Stuck(report, grace)
            }
            Some(Progress::Stuck(mut report, _) | Progress::Waiting(mut report)) => {
                report.detail = format!("{unhealthy_reason}\n{}", report.detail);
                Progress::Waiting(report)
            }
            _ => refused_pods(related, is_its_job)
                .unwrap_or_else(|| Progress::pending(unhealthy_reason)),
        }
    }
}
