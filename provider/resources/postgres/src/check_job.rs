//! A Job that runs one command beside a database's instances, to learn what only a pod there can tell.

use crate::database::Database;
use crate::health::task_state;
use crate::names::CLUSTER_LABEL;
use harmony_kubernetes::backend::{Desired, Error};
use harmony_kubernetes::wait::{
    Cause, Condition, Ending, Progress, RelatedObjects, RelatedWatch, Report, WaitError,
};
use harmony_kubernetes::{Object, ObjectRef, SCC_GROUP, Session, kinds};
use harmony_workload::assigns_user;
use serde_json::{Value as Json, json};
use std::ops::RangeInclusive;
use std::time::Duration;
use tfplugin::Diagnostic;

/// After this long, a check whose pod has not started proves nothing. The image may have to be pulled.
const START_LIMIT: Duration = Duration::from_secs(90);
const RUN_LIMIT: Duration = Duration::from_secs(30);
/// The exit codes with which Barman and PostgreSQL report a failure. Any other, such as a kill's, proves nothing.
const FAILURE_CODES: RangeInclusive<i64> = 1..=4;
/// The user of PostgreSQL's image and of the sidecar's.
const USER: u32 = 26;
const CONTAINER: &str = "check";

pub struct CheckJob {
    /// The argument that is checked.
    pub argument: &'static str,
    /// The `image`, `command`, `env` and `volumeMounts` of the container that decides.
    pub container: Json,
    /// The same for a container that must succeed first.
    pub preparation: Option<Json>,
    pub volumes: Json,
    pub annotations: Json,
}

pub enum Verdict {
    Passed,
    /// With the end of the command's output.
    Failed(String),
    /// With the reason why the command gave no answer.
    Unknown(String),
}

impl CheckJob {
    pub async fn run(self, session: &Session, database: &Database) -> Result<Verdict, Diagnostic> {
        let is_user_assigned =
            assigns_user(session.serves_group(SCC_GROUP).await?, &database.namespace);
        let job = self.render(database, is_user_assigned);
        let outcome = async {
            session
                .create_under_free_name(&job.reference, &job.body)
                .await?;
            Ok(session
                .wait(vec![Box::new(Answered(job.reference.clone()))])
                .await?)
        };
        match outcome.await {
            Ok(()) => Ok(Verdict::Passed),
            Err(Error::Wait(WaitError::Unmet {
                ending: Ending::Stuck,
                report,
                ..
            })) => Ok(match report.cause {
                Cause::Failed => Verdict::Failed(report.detail),
                _ => Verdict::Unknown(report.detail),
            }),
            Err(Error::Request(error)) if error.is_forbidden() => {
                Ok(Verdict::Unknown(error.to_string()))
            }
            Err(error) => Err(error.into()),
        }
    }

    fn render(self, database: &Database, is_user_assigned: bool) -> Desired {
        let mut pod = database.pod_placement();
        pod["restartPolicy"] = "Never".into();
        pod["automountServiceAccountToken"] = false.into();
        let user = (!is_user_assigned).then_some(USER);
        pod["securityContext"] = json!({
            "runAsNonRoot": true, "runAsUser": user, "seccompProfile": {"type": "RuntimeDefault"},
        });
        if let Some(preparation) = self.preparation {
            pod["initContainers"] = json!([restricted("prepare", preparation)]);
        }
        pod["containers"] = json!([restricted(CONTAINER, self.container)]);
        pod["volumes"] = self.volumes;
        // With the instances' label, the same network policies apply to it.
        let metadata =
            json!({"labels": {CLUSTER_LABEL: database.name}, "annotations": self.annotations});
        let spec = json!({
            "backoffLimit": 0, "activeDeadlineSeconds": (START_LIMIT + 2 * RUN_LIMIT).as_secs(), "ttlSecondsAfterFinished": 10,
            "template": {"metadata": metadata, "spec": pod},
        });
        let suffix = hex::encode(&harmony_engine::random_bytes()[..3]);
        let reference = kinds::JOB.named(
            &database.namespace,
            format!("{}-check-{suffix}", database.name),
        );
        Desired::new(reference, self.argument, json!({"spec": spec}))
    }
}

fn restricted(name: &str, mut container: Json) -> Json {
    container["name"] = name.into();
    container["resources"] = json!({"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}});
    container["securityContext"] = json!({"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}});
    container["terminationMessagePolicy"] = "FallbackToLogsOnError".into();
    container
}

/// The Job's pod has succeeded.
struct Answered(ObjectRef);

impl Condition for Answered {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let selector = format!("job-name={}", self.0.name);
        vec![RelatedWatch::labelled(kinds::POD.all(&self.0.namespace), selector).required()]
    }

    fn assess(&mut self, _: Option<&Json>, related: &RelatedObjects) -> Progress {
        let stuck = |cause, detail: &str, grace| {
            Progress::Stuck(Report::new(cause, detail.trim_end()), grace)
        };
        let (job, pod) = (
            &self.0,
            related.of(kinds::POD).next().unwrap_or(&Json::Null),
        );
        let state = task_state(pod, CONTAINER);
        match state.at("/terminated/exitCode").as_i64() {
            Some(0) => Progress::Ready,
            Some(code) if FAILURE_CODES.contains(&code) => stuck(
                Cause::Failed,
                state.text("/terminated/message"),
                Duration::ZERO,
            ),
            Some(code) => stuck(
                Cause::CrashLoop,
                &format!("{job} ended with the code {code}."),
                Duration::ZERO,
            ),
            None if !state["running"].is_null() => {
                stuck(Cause::TooSlow, &format!("{job} did not end."), RUN_LIMIT)
            }
            None if pod.text("/status/phase") == "Failed" => {
                let why = pod.text("/status/initContainerStatuses/0/state/terminated/message");
                stuck(
                    Cause::CrashLoop,
                    &format!("{job} failed before its check. {why}"),
                    Duration::ZERO,
                )
            }
            None => {
                let detail = format!(
                    "The pod of {job} did not start. {}",
                    state.text("/waiting/message")
                );
                stuck(Cause::Unanswered, &detail, START_LIMIT)
            }
        }
    }
}
