//! Why a pod is not ready, and whether waiting can help.

use super::pod_status::{Container, containers, failure, has_succeeded, is_superseded};
use super::related_events::{has_reason, last_seen, latest_event, quote};
use super::{Cause, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch, Report};
use crate::{Object, kinds, used_by_pod};
use k8s_openapi::api::core::v1::{PersistentVolumeClaimStatus, PodStatus};
use serde_json::Value as Json;
use std::collections::HashMap;
use std::time::Duration;

/// Long enough for the kubelet's next try, in case a registry failed briefly or a Secret is just arriving.
const RETRY_GRACE: Duration = Duration::from_secs(15);
/// Attaching a volume that another node has just let go can take minutes.
const MOUNT_GRACE: Duration = Duration::from_secs(420);
/// A node's network plugin can take a while after a restart.
const SANDBOX_GRACE: Duration = Duration::from_secs(120);
const LONGEST_BACK_OFF: u64 = 300;

/// What a [`PodDiagnoser`] needs to see of the pods in `namespace` that have these labels.
pub fn pod_watches(namespace: &str, labels: &str) -> Vec<RelatedWatch> {
    let sources = [(kinds::POD, labels), (kinds::CLAIM, ""), (kinds::EVENT, "")];
    let watch =
        |(kind, labels): (crate::Kind, &str)| RelatedWatch::labelled(kind.all(namespace), labels);
    sources.map(watch).into()
}

/// Judges pods, for conditions on whatever runs them.
pub struct PodDiagnoser {
    scheduling_grace: Duration,
    /// By pod UID, how often each part had failed before this wait began.
    earlier: Option<HashMap<String, HashMap<Part, i64>>>,
}

/// What can fail in a pod.
#[derive(PartialEq, Eq, Hash)]
enum Part {
    Pod,
    ImagePull,
    Container(String),
}

/// Why a pod is not ready.
struct Finding {
    cause: Cause,
    /// The rest of a sentence that starts with the pod's name.
    detail: String,
    /// How long this may last; `None` if waiting can help.
    grace: Option<Duration>,
}

impl Finding {
    fn new(cause: Cause, detail: String, grace: Option<Duration>) -> Self {
        Self {
            cause,
            detail,
            grace,
        }
    }
}

fn failed_pull<'a>(pod: &Json, related: &'a RelatedObjects) -> Option<&'a Json> {
    latest_event(related, pod, |event| {
        event.text("/message").starts_with("Failed to pull image")
    })
}

fn failed_pulls(pod: &Json, related: &RelatedObjects) -> i64 {
    failed_pull(pod, related).map_or(0, |event| event.count("/count").max(1))
}

fn is_bound(claim: &Json) -> bool {
    claim
        .status::<PersistentVolumeClaimStatus>()
        .phase
        .as_deref()
        == Some("Bound")
}

/// The worst verdict has the lowest.
fn rank(verdict: &Progress) -> (u8, Duration) {
    match verdict {
        Progress::Stuck(_, grace) => (0, *grace),
        Progress::Waiting(report) => (1 + u8::from(report.cause == Cause::Pending), Duration::ZERO),
        Progress::Ready => (3, Duration::ZERO),
    }
}

impl PodDiagnoser {
    /// A pod may be without a node or a volume for `scheduling_grace`.
    pub fn new(scheduling_grace: Duration) -> Self {
        Self {
            scheduling_grace,
            earlier: None,
        }
    }

    /// On the first call, notes the failures that an earlier run has already seen, and that may be mended by now.
    pub fn note_earlier_failures(&mut self, related: &RelatedObjects) {
        let failures_of = |pod: &Json| {
            let others = [
                (Part::ImagePull, failed_pulls(pod, related)),
                (Part::Pod, failure(pod).is_some().into()),
            ];
            let exits = containers(pod).map(|it| (Part::Container(it.name), it.exits));
            (pod.uid().to_owned(), exits.chain(others).collect())
        };
        self.earlier
            .get_or_insert_with(|| related.of(kinds::POD).map(failures_of).collect());
    }

    /// Whether the pod existed before this wait.
    pub fn is_earlier(&self, pod: &Json) -> bool {
        self.earlier
            .as_ref()
            .is_some_and(|it| it.contains_key(pod.uid()))
    }

    /// If all `failures` came before this wait: long enough for the kubelet's next try.
    fn back_off(&self, pod: &Json, part: Part, failures: i64) -> Option<Duration> {
        let earlier = *self.earlier.as_ref()?.get(pod.uid())?.get(&part)?;
        let back_off = Duration::from_secs(LONGEST_BACK_OFF.min(5 << failures.clamp(1, 6)));
        (earlier > 0 && earlier >= failures).then_some(back_off + RETRY_GRACE)
    }

    /// The ReplicaSet replaces a pod that has failed, so one that fails in this wait is hopeless only if it
    /// outgrew a limit of its own, or is not the first.
    pub fn evicted<'a>(&self, pods: impl Iterator<Item = &'a Json>) -> Option<Progress> {
        let failures: Vec<_> = pods
            .filter(|pod| self.back_off(pod, Part::Pod, 1).is_none())
            .filter_map(|pod| Some(format!("Pod {} has failed: {}", pod.name(), failure(pod)?)))
            .collect();
        let detail = failures
            .iter()
            .find(|detail| failures.len() > 1 || detail.contains("exceeds the limit"))?;
        Some(Progress::Stuck(
            Report::new(Cause::Evicted, detail),
            Duration::ZERO,
        ))
    }

    /// The verdict on the pod that is worst off.
    pub fn worst<'a>(
        &self,
        pods: impl IntoIterator<Item = &'a Json>,
        related: &RelatedObjects,
        making_room: bool,
    ) -> Option<Progress> {
        pods.into_iter()
            .map(|pod| self.examine(pod, related, making_room))
            .min_by_key(rank)
    }

    /// As [`PodDiagnoser::worst`], for pods whose containers may exit in their ordinary work. Exits are hopeless only once
    /// they have gone on for `exit_grace`, and without one never. Pods of an earlier template do not count. `None` if all
    /// others are ready or have succeeded.
    pub fn worst_allowing_exits<'a>(
        &self,
        pods: impl IntoIterator<Item = &'a Json>,
        related: &RelatedObjects,
        exit_grace: Option<Duration>,
    ) -> Option<Progress> {
        let making_room = related.of(kinds::POD).any(Object::is_terminating);
        let allow_exits = |verdict| match verdict {
            Progress::Stuck(report, grace)
                if matches!(
                    report.cause,
                    Cause::CrashLoop | Cause::TooSlow | Cause::OutOfMemory
                ) =>
            {
                match exit_grace {
                    Some(least) => Progress::Stuck(report, grace.max(least)),
                    None => Progress::Waiting(report),
                }
            }
            verdict => verdict,
        };
        let pods: Vec<_> = pods
            .into_iter()
            .filter(|pod| !pod.is_terminating())
            .collect();
        pods.iter()
            .filter(|pod| !has_succeeded(pod) && !is_superseded(pod, &pods))
            .map(|pod| allow_exits(self.examine(pod, related, making_room)))
            .filter(|verdict| *verdict != Progress::Ready)
            .min_by_key(rank)
    }

    /// While others are `making_room`, a pod without a node is not stuck.
    pub fn examine(&self, pod: &Json, related: &RelatedObjects, making_room: bool) -> Progress {
        if pod.condition("Ready").is_true() {
            return Progress::Ready;
        }
        let finding = if let Some(failure) = failure(pod) {
            Finding::new(Cause::Pending, format!("has failed: {failure}"), None)
        } else if pod.text("/spec/nodeName").is_empty() {
            let mut finding = self.unscheduled(pod, related);
            if making_room {
                finding.grace = None;
            }
            finding
        } else {
            containers(pod)
                .filter(|container| !container.is_ready)
                .filter_map(|container| self.fault(pod, &container, related))
                .min_by_key(|finding| finding.grace.unwrap_or(Duration::MAX))
                .unwrap_or_else(|| starting(pod, related))
        };
        let report = Report {
            cause: finding.cause,
            detail: format!("Pod {} {}", pod.name(), finding.detail),
            pod: Some(pod.clone()),
        };
        match finding.grace {
            Some(grace) => Progress::Stuck(report, grace),
            None => Progress::Waiting(report),
        }
    }

    fn unscheduled(&self, pod: &Json, related: &RelatedObjects) -> Finding {
        let scheduled = pod.condition("PodScheduled");
        let why = without_scheduler_noise(&scheduled.message);
        let blames_volume = [
            "persistentvolumeclaim",
            "persistent volume",
            "volumebinding",
        ]
        .iter()
        .any(|words| why.to_lowercase().contains(words));
        for mounted in used_by_pod("", &pod["spec"])
            .iter()
            .filter(|used| used.is(kinds::CLAIM))
        {
            let claim = related
                .of(kinds::CLAIM)
                .find(|claim| claim.name() == mounted.name);
            let Some(claim) = claim.filter(|claim| !is_bound(claim)) else {
                continue;
            };
            let event = latest_event(
                related,
                claim,
                has_reason(&["ProvisioningFailed", "FailedBinding"]),
            );
            if blames_volume || event.is_some() {
                let event = quote(event.or_else(|| latest_event(related, claim, |_| true)));
                let detail = format!(
                    "waits for claim {}, which is not bound. {why}{event}",
                    mounted.name
                );
                return Finding::new(Cause::Volume, detail, Some(self.scheduling_grace));
            }
        }
        if !scheduled.is_false() {
            return Finding::new(Cause::Pending, "waits for a node.".to_owned(), None);
        }
        let autoscaler = latest_event(
            related,
            pod,
            has_reason(&["TriggeredScaleUp", "Nominated", "NotTriggerScaleUp"]),
        );
        let nominated = pod.status::<PodStatus>().nominated_node_name;
        let is_node_coming = autoscaler.is_some_and(|event| event["reason"] != "NotTriggerScaleUp")
            || nominated.is_some_and(|node| !node.is_empty());
        Finding {
            cause: if blames_volume {
                Cause::Volume
            } else {
                Cause::Unschedulable
            },
            detail: format!("is unschedulable: {why}{}", quote(autoscaler)),
            grace: (!is_node_coming).then_some(self.scheduling_grace),
        }
    }

    /// Why a container that is not ready cannot start, or has ended; `None` if it has done neither.
    fn fault(
        &self,
        pod: &Json,
        container: &Container,
        related: &RelatedObjects,
    ) -> Option<Finding> {
        match &*container.waiting_reason {
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull"
            | "ImageInspectError" => Some(self.pull_fault(pod, container, related)),
            reason @ ("CreateContainerConfigError" | "CreateContainerError") => {
                let detail = format!("cannot start: {reason}: {}", container.waiting_message);
                Some(Finding::new(
                    Cause::Configuration,
                    detail,
                    Some(RETRY_GRACE),
                ))
            }
            _ => self.exit_fault(pod, container, related),
        }
    }

    fn pull_fault(&self, pod: &Json, container: &Container, related: &RelatedObjects) -> Finding {
        let (reason, message) = (&container.waiting_reason, &container.waiting_message);
        let answer = failed_pull(pod, related);
        let mut detail = format!("cannot pull image {}: {reason}: {message}", container.image);
        // While backing off, only an event still has the registry's answer.
        if reason == "ImagePullBackOff" && !message.contains("ErrImagePull") {
            detail += &quote(answer);
        }
        // The status keeps the old failure for as long as the next pull takes.
        let pulling = latest_event(related, pod, has_reason(&["Pulling"])).map(last_seen);
        let is_retrying = answer.is_some_and(|answer| pulling > Some(last_seen(answer)));
        let grace = self
            .back_off(pod, Part::ImagePull, failed_pulls(pod, related))
            .unwrap_or(RETRY_GRACE);
        Finding::new(Cause::ImagePull, detail, (!is_retrying).then_some(grace))
    }

    fn exit_fault(
        &self,
        pod: &Json,
        container: &Container,
        related: &RelatedObjects,
    ) -> Option<Finding> {
        let (exit, name) = (container.last_exit.as_ref()?, &container.name);
        let exit_reason = exit.reason.as_deref().unwrap_or_default();
        let probe = latest_event(related, pod, has_reason(&["Unhealthy"]));
        let killed = latest_event(related, pod, |event| {
            event.text("/message").contains("failed startup probe")
        });
        let cause = match exit_reason {
            "OOMKilled" => Cause::OutOfMemory,
            _ if killed.is_some() => Cause::TooSlow,
            _ => Cause::CrashLoop,
        };
        let is_hopeless = cause != Cause::CrashLoop || container.exits >= 2;
        let grace = match self.back_off(pod, Part::Container(name.clone()), container.exits) {
            Some(back_off) => (!container.is_running).then_some(back_off),
            None => is_hopeless.then_some(Duration::ZERO),
        };
        let state = match &*container.waiting_reason {
            "" => String::new(),
            reason => format!(" ({reason})"),
        };
        let times = match container.exits {
            1 => "once".to_owned(),
            exits => format!("{exits} times"),
        };
        let detail = format!(
            "is not ready{state}: container {name} has exited {times}, last with {exit_reason}, exit code {}.{}{}",
            exit.exit_code,
            quote(killed.and(probe)),
            quote(killed),
        );
        Some(Finding::new(cause, detail, grace))
    }
}

/// The scheduler's message without its remarks on preemption and on deallocation, which never help.
fn without_scheduler_noise(message: &str) -> String {
    let cause = message.split(" preemption:").next().unwrap_or(message);
    let cause = cause.replace(" no new claims to deallocate,", "");
    match cause.strip_suffix(". not found") {
        Some(sentence) => format!("{sentence}."),
        None => cause,
    }
}

/// Whether a mount has failed for want of a Secret, a ConfigMap or a key, and nothing in the namespace is likely to make
/// that. A Job may make it for a server, and so may cert-manager, whose ACME order takes minutes.
fn lacks_source(pod: &Json, failed_mount: &Json, related: &RelatedObjects) -> bool {
    let message = failed_mount.text("/message");
    let lacks =
        |kind: &str| message.contains(&format!("{kind} \"")) && message.ends_with("not found");
    let had_completed = |job: &Json| {
        related.of(kinds::EVENT).any(|event| {
            event["reason"] == "Completed"
                && event["involvedObject"]["uid"] == job["uid"]
                && last_seen(event) < pod.text("/metadata/creationTimestamp")
        })
    };
    let may_come = related
        .of(kinds::EVENT)
        .map(|event| &event["involvedObject"])
        .any(|it| match it.text("/kind") {
            "Certificate" => lacks("secret"),
            "Job" => pod.at("/metadata/ownerReferences/0/kind") != "Job" && !had_completed(it),
            _ => false,
        });
    (lacks("configmap") || lacks("secret") || message.contains("references non-existent"))
        && !may_come
}

fn starting(pod: &Json, related: &RelatedObjects) -> Finding {
    if containers(pod).any(|container| container.is_running) {
        let probe = quote(latest_event(related, pod, has_reason(&["Unhealthy"])));
        let detail = format!("is running, but not ready yet.{probe}");
        return Finding::new(Cause::Starting, detail, None);
    }
    let event = latest_event(related, pod, |event| event["reason"] != "FailedScheduling");
    let finding =
        |cause, what: &str, grace| Finding::new(cause, format!("{what}{}", quote(event)), grace);
    match event.map_or("", |event| event.text("/reason")) {
        "FailedMount" if event.is_some_and(|event| lacks_source(pod, event, related)) => finding(
            Cause::Configuration,
            "cannot mount a volume.",
            Some(FAILURE_GRACE),
        ),
        "FailedMount" | "FailedAttachVolume" => {
            finding(Cause::Volume, "cannot mount a volume.", Some(MOUNT_GRACE))
        }
        "FailedCreatePodSandBox" => finding(
            Cause::Configuration,
            "cannot be set up.",
            Some(SANDBOX_GRACE),
        ),
        _ => finding(Cause::Pending, "is being set up.", None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn a_missing_secret_is_awaited_while_a_job_may_make_it() {
        let pod = json!({"metadata": {"creationTimestamp": "2030-01-01T00:00:05Z"}});
        let mount = json!({"message": "secret \"serving\" not found"});
        let event = |reason: &str, second: u8| {
            json!({
                "kind": "Event", "metadata": {"name": reason}, "reason": reason, "involvedObject": {"kind": "Job", "uid": "j"},
                "lastTimestamp": format!("2030-01-01T00:00:0{second}Z"),
            })
        };
        let lacks = |events: &[Json]| lacks_source(&pod, &mount, &events.iter().cloned().collect());
        assert!(lacks(&[]));
        assert!(!lacks(&[event("SuccessfulCreate", 1)]));
        assert!(!lacks(&[
            event("SuccessfulCreate", 1),
            event("Completed", 7)
        ]));
        assert!(lacks(&[
            event("SuccessfulCreate", 1),
            event("Completed", 3)
        ]));
    }
}
