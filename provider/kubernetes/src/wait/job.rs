//! Waiting for a Job.

use super::pod_status::failure;
use super::{
    Condition, HasCondition, PodDiagnoser, Progress, RelatedObjects, RelatedWatch, pod_watches,
    refused_pods,
};
use crate::{Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::Duration;

/// A Job is complete. How often its pods may fail is for the Job itself to say.
pub struct JobCompletion {
    completion: HasCondition,
    diagnoser: PodDiagnoser,
    is_mandatory: bool,
}

impl JobCompletion {
    /// A pod may be without a node or a volume for `scheduling_grace`.
    pub fn new(job: ObjectRef, scheduling_grace: Duration) -> Self {
        Self {
            completion: HasCondition::new(job, "Complete"),
            diagnoser: PodDiagnoser::new(scheduling_grace),
            is_mandatory: false,
        }
    }

    /// See [`Condition::is_mandatory`].
    pub fn mandatory(self) -> Self {
        Self {
            is_mandatory: true,
            ..self
        }
    }
}

impl Condition for JobCompletion {
    fn subject(&self) -> &ObjectRef {
        self.completion.subject()
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let ObjectRef {
            namespace, name, ..
        } = self.subject();
        pod_watches(namespace, &format!("job-name={name}"))
    }

    fn is_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn assess(&mut self, job: Option<&Json>, related: &RelatedObjects) -> Progress {
        self.diagnoser.note_earlier_failures(related);
        let progress = self.completion.assess(job, related);
        let job = job.unwrap_or(&Json::Null);
        let (failed, others): (Vec<_>, Vec<_>) = related
            .of(kinds::POD)
            .filter(|pod| pod.is_owned_by(job))
            .partition(|pod| failure(pod).is_some());
        match progress {
            Progress::Ready => Progress::Ready,
            Progress::Stuck(mut report, grace) => {
                let last = failed
                    .into_iter()
                    .max_by_key(|pod| pod.text("/metadata/creationTimestamp"));
                report.pod = last.cloned();
                Progress::Stuck(report, grace)
            }
            Progress::Waiting(_) => {
                // Pods that are held back by a quota or by a full cluster may start when the running ones end.
                if others.iter().any(|pod| pod.condition("Ready").is_true()) {
                    return Progress::pending("It is running.");
                }
                self.diagnoser
                    .worst_allowing_exits(others, related, None)
                    .or_else(|| refused_pods(related, |involved| involved["uid"] == job.uid()))
                    .unwrap_or_else(|| Progress::pending("It has not completed yet."))
            }
        }
    }
}
