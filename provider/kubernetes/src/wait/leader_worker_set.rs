//! Waiting for a LeaderWorkerSet.

use super::pod_status::containers;
use super::related_events::{has_reason, latest_event, quote};
use super::{
    Cause, Condition, FAILURE_GRACE, PodDiagnoser, Progress, RelatedObjects, RelatedWatch, Report,
    pod_watches, refused_pods,
};
use crate::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

const REVISION: &str = "leaderworkerset.sigs.k8s.io/template-revision-hash";

/// Every group of a LeaderWorkerSet runs its current templates and is ready.
pub struct GroupRollout {
    set: ObjectRef,
    diagnoser: PodDiagnoser,
    /// By pod name, the UIDs under which one of its containers has exited. The controller makes a whole group anew
    /// after any exit, so no single pod ever shows a crash loop.
    exits: BTreeMap<String, BTreeSet<String>>,
}

impl GroupRollout {
    /// The label that has the set's name, on its pods and StatefulSets.
    pub const NAME_LABEL: &str = "leaderworkerset.sigs.k8s.io/name";

    /// A pod may be without a node or a volume for `scheduling_grace`.
    pub fn new(set: ObjectRef, scheduling_grace: Duration) -> Self {
        Self {
            set,
            diagnoser: PodDiagnoser::new(scheduling_grace),
            exits: BTreeMap::new(),
        }
    }

    /// Whether the set's status is about its current generation, and says that the rollout is over.
    pub fn is_complete(set: &Json) -> bool {
        // The counts include a spare group, so they also match while that stands in for one that is starting.
        set.is_observed()
            && set.condition("Available").is_true()
            && group_counts(set) == [set.count("/spec/replicas"); 3]
    }

    /// Notes an exit in this pod, and reports it if the pod's predecessor had one too.
    fn repeated_exit(&mut self, pod: &Json) -> Option<Report> {
        // The last exit of a pod that is being deleted is no failure.
        let failed = containers(pod).find(|it| it.exits > i64::from(pod.is_terminating()));
        let exit = failed?.last_exit?;
        let uids = self.exits.entry(pod.name().to_owned()).or_default();
        uids.insert(pod.uid().to_owned());
        let cause = match exit.reason.as_deref() {
            Some("OOMKilled") => Cause::OutOfMemory,
            _ => Cause::CrashLoop,
        };
        let detail = format!(
            "Pod {} has exited again after its group was made anew, with code {}.\n{}",
            pod.name(),
            exit.exit_code,
            exit.message.unwrap_or_default()
        );
        (uids.len() > 1).then(|| Report::new(cause, detail.trim_end()))
    }
}

/// All groups, the updated ones and the ready ones.
fn group_counts(set: &Json) -> [i64; 3] {
    ["replicas", "updatedReplicas", "readyReplicas"].map(|it| set.count(&format!("/status/{it}")))
}

impl Condition for GroupRollout {
    fn subject(&self) -> &ObjectRef {
        &self.set
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let namespace = &self.set.namespace;
        let labels = format!("{}={}", Self::NAME_LABEL, self.set.name);
        let mut watches = pod_watches(namespace, &labels);
        let stateful_sets = kinds::STATEFUL_SET.all(namespace);
        watches.push(RelatedWatch::labelled(stateful_sets, labels));
        watches
    }

    fn assess(&mut self, set: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.diagnoser.note_earlier_failures(related);
        let Some(set) = set.filter(|set| !set.is_terminating()) else {
            return Progress::failed("Someone deleted it.", Duration::ZERO);
        };
        if Self::is_complete(set) {
            return Progress::Ready;
        }
        if !set.is_observed() {
            let failure = latest_event(related, set, has_reason(&["FailedCreate", "FailedUpdate"]));
            let detail = format!(
                "The LeaderWorkerSet controller has not taken the change.{}",
                quote(failure)
            );
            return match failure {
                Some(_) => Progress::failed(detail, FAILURE_GRACE),
                None => Progress::unanswered(detail),
            };
        }
        let stateful_sets = || related.of(kinds::STATEFUL_SET);
        let leaders = stateful_sets().find(|it| it.is_owned_by(set));
        let is_current =
            |pod: &&Json| leaders.is_some_and(|it| it.label(REVISION) == pod.label(REVISION));
        let pods: Vec<_> = related.of(kinds::POD).filter(is_current).collect();
        if let Some(report) = pods.iter().find_map(|pod| self.repeated_exit(pod)) {
            return Progress::Stuck(report, Duration::ZERO);
        }
        let making_room = related.of(kinds::POD).any(Object::is_terminating);
        let staying = pods.into_iter().filter(|pod| !pod.is_terminating());
        let [_, updated, ready] = group_counts(set);
        let wanted = set.count("/spec/replicas");
        let refusal =
            stateful_sets().find_map(|set| refused_pods(related, |it| it["uid"] == set.uid()));
        let verdict = self.diagnoser.worst(staying, related, making_room);
        refusal
            .or(verdict.filter(|it| *it != Progress::Ready))
            .unwrap_or_else(|| {
                Progress::pending(format!(
                    "Of {wanted} groups, {updated} are updated and {ready} ready."
                ))
            })
    }
}
