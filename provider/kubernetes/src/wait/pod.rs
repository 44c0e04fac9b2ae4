//! Why a pod is not ready, and whether waiting can help.

use super::{Cause, Progress, RelatedObjects, Report};
use crate::{Object, kinds, used_by_pod};
use serde_json::Value as Json;
use std::collections::HashMap;
use std::time::Duration;

/// Long enough for the kubelet's next try, in case a registry blinked or a Secret is just arriving.
const RETRY_GRACE: Duration = Duration::from_secs(15);
/// Attaching a volume that another node has just let go can take minutes.
const MOUNT_GRACE: Duration = Duration::from_secs(420);
/// A node's network plugin can take a while after a restart.
const SANDBOX_GRACE: Duration = Duration::from_secs(120);
const LONGEST_BACK_OFF: u64 = 300;
const PULLS: &str = "Pulls";
const FAILED: &str = "Failed";

/// Judges pods, for conditions on whatever runs them.
pub struct PodDiagnoser {
    scheduling_grace: Duration,
    /// How often something had failed before this wait began, by pod UID and by container, `PULLS` or `FAILED`.
    earlier: Option<HashMap<(String, String), i64>>,
}

pub(super) fn containers(pod: &Json) -> impl Iterator<Item = &Json> {
    pod.items("/status/initContainerStatuses")
        .iter()
        .chain(pod.items("/status/containerStatuses"))
}

/// How a container last ended, or null.
pub(super) fn last_exit(container: &Json) -> &Json {
    [
        container.at("/state/terminated"),
        container.at("/lastState/terminated"),
    ]
    .into_iter()
    .find(|exit| !exit.is_null())
    .unwrap_or(&Json::Null)
}

/// The restart count includes only exits after which the container was started again.
fn exits(container: &Json) -> i64 {
    let is_down = container.at("/state/running").is_null() && !last_exit(container).is_null();
    container.count("/restartCount") + i64::from(is_down)
}

/// The newest event about `object` that passes `wanted`.
pub(super) fn latest_event<'a>(
    related: &'a RelatedObjects,
    object: &Json,
    wanted: impl Fn(&Json) -> bool,
) -> Option<&'a Json> {
    let events = related
        .of(kinds::EVENT)
        .filter(|event| event.text("/involvedObject/uid") == object.uid() && wanted(event));
    events.max_by_key(|event| last_seen(event))
}

fn last_seen(event: &Json) -> &str {
    ["/lastTimestamp", "/series/lastObservedTime", "/eventTime"]
        .map(|at| event.text(at))
        .into_iter()
        .max()
        .unwrap_or_default()
}

fn failed_pull<'a>(pod: &Json, related: &'a RelatedObjects) -> Option<&'a Json> {
    latest_event(related, pod, |event| {
        event.text("/message").starts_with("Failed to pull image")
    })
}

fn failed_pulls(pod: &Json, related: &RelatedObjects) -> i64 {
    failed_pull(pod, related).map_or(0, |event| event.count("/count").max(1))
}

fn has_failed(pod: &Json) -> bool {
    pod.at("/status/phase") == "Failed"
}

fn failure(pod: &Json) -> String {
    format!(
        "has failed: {}: {}",
        pod.text("/status/reason"),
        pod.text("/status/message").trim()
    )
}

fn has_reason(reasons: &[&str]) -> impl Fn(&Json) -> bool {
    move |event| reasons.contains(&event.text("/reason"))
}

fn quote(event: Option<&Json>) -> String {
    event
        .map(|event| {
            format!(
                "\nEvent {}: {}",
                event.text("/reason"),
                event.text("/message")
            )
        })
        .unwrap_or_default()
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
        let each = |pod: &Json| {
            let others = [
                (PULLS, failed_pulls(pod, related)),
                (FAILED, has_failed(pod).into()),
            ];
            let counts = containers(pod)
                .map(|container| (container.text("/name"), exits(container)))
                .chain(others);
            counts
                .map(|(what, count)| ((pod.uid().into(), what.into()), count))
                .collect::<Vec<_>>()
        };
        self.earlier
            .get_or_insert_with(|| related.of(kinds::POD).flat_map(each).collect());
    }

    /// If all `failures` came before this wait: long enough for the kubelet's next try.
    fn back_off(&self, pod: &Json, what: &str, failures: i64) -> Option<Duration> {
        let earlier = *self
            .earlier
            .as_ref()?
            .get(&(pod.uid().to_owned(), what.to_owned()))?;
        let back_off = Duration::from_secs(LONGEST_BACK_OFF.min(5 << failures.clamp(1, 6)));
        (earlier > 0 && earlier >= failures).then_some(back_off + RETRY_GRACE)
    }

    /// The ReplicaSet replaces a pod that has failed, so one that fails in this wait is hopeless only if it
    /// outgrew a limit of its own, or is not the first.
    pub fn evicted<'a>(&self, pods: impl Iterator<Item = &'a Json>) -> Option<Progress> {
        let failed: Vec<_> = pods
            .filter(|pod| has_failed(pod) && self.back_off(pod, FAILED, 1).is_none())
            .collect();
        let pod = failed.iter().find(|pod| {
            failed.len() > 1 || pod.text("/status/message").contains("exceeds the limit")
        })?;
        Some(Progress::Stuck(
            Report::new(
                Cause::Evicted,
                format!("Pod {} {}", pod.name(), failure(pod)),
            ),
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
            .min_by_key(|verdict| match verdict {
                Progress::Stuck(_, grace) => (0, *grace),
                Progress::Waiting(report) => {
                    (1 + u8::from(report.cause == Cause::Pending), Duration::ZERO)
                }
                Progress::Ready => (3, Duration::ZERO),
            })
    }

    /// While others are `making_room`, a pod without a node is not stuck.
    pub fn examine(&self, pod: &Json, related: &RelatedObjects, making_room: bool) -> Progress {
        if pod.condition("Ready")["status"] == "True" {
            return Progress::Ready;
        }
        let (cause, detail, grace) = if has_failed(pod) {
            (Cause::Pending, failure(pod), None)
        } else if pod.text("/spec/nodeName").is_empty() {
            let (cause, detail, grace) = self.unscheduled(pod, related);
            (cause, detail, grace.filter(|_| !making_room))
        } else {
            let faults = containers(pod)
                .filter(|c| c["ready"] != true)
                .filter_map(|c| self.fault(pod, c, related));
            faults
                .min_by_key(|(_, _, grace)| grace.unwrap_or(Duration::MAX))
                .unwrap_or_else(|| starting(pod, related))
        };
        let report = Report {
            cause,
            detail: format!("Pod {} {detail}", pod.name()),
            pod: Some(pod.clone()),
        };
        match grace {
            Some(grace) => Progress::Stuck(report, grace),
            None => Progress::Waiting(report),
        }
    }

    fn unscheduled(&self, pod: &Json, related: &RelatedObjects) -> Finding {
        let scheduled = pod.condition("PodScheduled");
        let (refused, why) = (scheduled["status"] == "False", scheduled.text("/message"));
        // The scheduler goes on about preemption, which is never what helps.
        let why = why
            .split(" preemption:")
            .next()
            .unwrap_or(why)
            .replace(" no new claims to deallocate,", "");
        let why = why
            .strip_suffix(". not found")
            .map_or(why.clone(), |sentence| format!("{sentence}."));
        let grace = Some(self.scheduling_grace);
        let blames_volume = [
            "persistentvolumeclaim",
            "persistent volume",
            "volumebinding",
        ]
        .iter()
        .any(|w| why.to_lowercase().contains(w));
        for mounted in used_by_pod("", &pod["spec"])
            .iter()
            .filter(|used| used.is(kinds::CLAIM))
        {
            let claim = related
                .of(kinds::CLAIM)
                .find(|claim| claim.name() == mounted.name);
            let Some(claim) = claim.filter(|claim| claim.at("/status/phase") != "Bound") else {
                continue;
            };
            let event = latest_event(
                related,
                claim,
                has_reason(&["ProvisioningFailed", "FailedBinding"]),
            );
            if blames_volume || event.is_some() {
                let event = quote(event.or_else(|| latest_event(related, claim, |_| true)));
                return (
                    Cause::Volume,
                    format!(
                        "waits for claim {}, which is not bound. {why}{event}",
                        mounted.name
                    ),
                    grace,
                );
            }
        }
        if !refused {
            return (Cause::Pending, "waits for a node.".to_owned(), None);
        }
        let autoscaler = latest_event(
            related,
            pod,
            has_reason(&["TriggeredScaleUp", "Nominated", "NotTriggerScaleUp"]),
        );
        let node_coming = autoscaler.is_some_and(|event| event["reason"] != "NotTriggerScaleUp")
            || !pod.text("/status/nominatedNodeName").is_empty();
        let cause = if blames_volume {
            Cause::Volume
        } else {
            Cause::Unschedulable
        };
        (
            cause,
            format!("is unschedulable: {why}{}", quote(autoscaler)),
            grace.filter(|_| !node_coming),
        )
    }

    fn fault(&self, pod: &Json, container: &Json, related: &RelatedObjects) -> Option<Finding> {
        let (name, waiting) = (container.text("/name"), container.at("/state/waiting"));
        let (reason, message) = (waiting.text("/reason"), waiting.text("/message"));
        match reason {
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull"
            | "ImageInspectError" => {
                // While backing off, only an event still has the registry's answer.
                let answer = failed_pull(pod, related);
                let event =
                    quote(answer.filter(|_| {
                        reason == "ImagePullBackOff" && !message.contains("ErrImagePull")
                    }));
                let detail = format!(
                    "cannot pull image {}: {reason}: {message}{event}",
                    container.text("/image")
                );
                // The status keeps the old failure for as long as the next pull takes.
                let pulling = latest_event(related, pod, has_reason(&["Pulling"])).map(last_seen);
                let is_retrying = answer.is_some_and(|answer| pulling > Some(last_seen(answer)));
                let grace = self
                    .back_off(pod, PULLS, failed_pulls(pod, related))
                    .unwrap_or(RETRY_GRACE);
                return Some((Cause::ImagePull, detail, (!is_retrying).then_some(grace)));
            }
            "CreateContainerConfigError" | "CreateContainerError" => {
                return Some((
                    Cause::Configuration,
                    format!("cannot start: {reason}: {message}"),
                    Some(RETRY_GRACE),
                ));
            }
            _ => {}
        }
        let (exit, exits) = (last_exit(container), exits(container));
        if exit.is_null() {
            return None;
        }
        let probe = latest_event(related, pod, has_reason(&["Unhealthy"]));
        let killed = latest_event(related, pod, |event| {
            event.text("/message").contains("failed startup probe")
        });
        let (cause, hopeless) = match exit.text("/reason") {
            "OOMKilled" => (Cause::OutOfMemory, true),
            _ if killed.is_some() => (Cause::TooSlow, true),
            _ => (Cause::CrashLoop, exits >= 2),
        };
        let grace = match self.back_off(pod, name, exits) {
            Some(back_off) => container.at("/state/running").is_null().then_some(back_off),
            None => hopeless.then_some(Duration::ZERO),
        };
        let state = if reason.is_empty() {
            String::new()
        } else {
            format!(" ({reason})")
        };
        let detail = format!(
            "is not ready{state}: container {name} has exited {}, last with {}, exit code {}.{}{}",
            if exits == 1 {
                "once".to_owned()
            } else {
                format!("{exits} times")
            },
            exit.text("/reason"),
            exit["exitCode"],
            quote(killed.and(probe)),
            quote(killed),
        );
        Some((cause, detail, grace))
    }
}

/// Why a pod is not ready, the rest of a sentence about it, and how long that may last if it is hopeless.
type Finding = (Cause, String, Option<Duration>);

fn starting(pod: &Json, related: &RelatedObjects) -> Finding {
    if containers(pod).any(|container| !container.at("/state/running").is_null()) {
        let probe = quote(latest_event(related, pod, has_reason(&["Unhealthy"])));
        return (
            Cause::Starting,
            format!("is running, but not ready yet.{probe}"),
            None,
        );
    }
    let event = latest_event(related, pod, |event| event["reason"] != "FailedScheduling");
    match event.map_or("", |event| event.text("/reason")) {
        "FailedMount" | "FailedAttachVolume" => (
            Cause::Volume,
            format!("cannot mount a volume.{}", quote(event)),
            Some(MOUNT_GRACE),
        ),
        "FailedCreatePodSandBox" => (
            Cause::Configuration,
            format!("cannot be set up.{}", quote(event)),
            Some(SANDBOX_GRACE),
        ),
        _ => (
            Cause::Pending,
            format!("is being set up.{}", quote(event)),
            None,
        ),
    }
}
