//! Whether a site can reach its object store. The provider may have no route there, so a Job beside the instances asks.

use super::restore;
use super::store::{ACCESS_KEY, SECRET_KEY, Store};
use crate::advice::INSTALL_PLUGIN;
use crate::database::Database;
use crate::health::task_state;
use crate::names::{CLUSTER_LABEL, OBJECT_STORE};
use crate::plugin::{self, SIDECAR};
use crate::status::has_data;
use crate::{Postgres, logs};
use harmony_engine::{Run, Site};
use harmony_kubernetes::backend::{Desired, Error};
use harmony_kubernetes::wait::{
    ARRIVAL_GRACE, Cause, Condition, Ending, Progress, RelatedObjects, RelatedWatch, Report,
    WaitError,
};
use harmony_kubernetes::{Object, ObjectRef, SCC_GROUP, Session, kinds};
use harmony_workload::assigns_user;
use harmony_workload::pod::{literal, secret_variable, variable};
use serde_json::{Value as Json, json};
use std::ops::RangeInclusive;
use std::time::Duration;
use tfplugin::Diagnostic;

/// After this long, a check whose pod has not started proves nothing. The image may have to be pulled.
const START_LIMIT: Duration = Duration::from_secs(90);
/// After this long, a server that takes the connection and never answers counts as down.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
/// Runs its further arguments for at most the seconds in its first. Barman itself would wait for minutes.
const WITH_TIME_LIMIT: &str = "import subprocess, sys
try:
    sys.exit(subprocess.run(sys.argv[2:], timeout=int(sys.argv[1])).returncode)
except subprocess.TimeoutExpired:
    sys.exit('The server does not answer.')";
/// Barman's exit codes for a failure. Any other, such as a kill's, says nothing about the store.
const FAILURE_CODES: RangeInclusive<i64> = 1..=4;
/// The user of the sidecar's image.
const USER: u32 = 26;
const CONTAINER: &str = "check";
const CA_ANNOTATION: &str = "harmony/ca-certificate";

/// Whether this run has the site use an object store in a way that it has not before.
pub fn is_needed<D: Postgres>(run: &Run<'_, D>, site: &Site<D>) -> bool {
    let database = run.args.resource.database();
    let rendered = |database: &Database| {
        let store = database.backup.as_ref()?.store();
        let objects = store.render(database.names().backup, "backup");
        Some(Vec::from_iter(
            objects.into_iter().map(|object| object.body),
        ))
    };
    let prior = run
        .prior
        .filter(|prior| prior.tracking.records.contains_key(&site.name));
    let is_new = rendered(database)
        .is_some_and(|new| prior.and_then(|it| rendered(it.args.resource.database())) != Some(new));
    is_new || restore::is_due(run, site)
}

/// Refuses what would leave the site with an archive that fails: WAL would then fill its volume. A Cluster that names a
/// missing plugin is not reconciled at all, so it would not even fail over.
pub async fn check<D: Postgres>(run: &Run<'_, D>, site: &Site<D>) -> Result<(), Diagnostic> {
    let (database, session) = (run.args.resource.database(), &site.backend()?.session);
    let is_running = has_data(site.live.get(&database.names().cluster));
    let argument = if database.backup.is_some() {
        "backup"
    } else {
        "restore"
    };
    let served = session.await_kind(&OBJECT_STORE.all("")).await;
    served
        .map_err(|error| Diagnostic::from(Error::Refused(argument, error)).note(INSTALL_PLUGIN))?;
    let source = restore::store(database).filter(|_| restore::is_due(run, site));
    if !run.wait() && !is_running && source.is_none() {
        return Ok(());
    }
    let image = plugin::await_running(session).await?;
    if let Some(source) = source {
        restore::refuse_future(database)?;
        require_keys(session, database, &source)
            .await
            .map_err(|error| error.at("restore"))?;
    }
    let Some(store) = database.backup.as_ref().map(super::Backup::store) else {
        return Ok(());
    };
    let checked = async {
        require_keys(session, database, &store).await?;
        reach(session, database, image, &run.warner()).await
    };
    checked
        .await
        .map_err(|error| error.at("backup").note("Nothing was changed."))
}

/// Credentials that may not read the Secret pass.
async fn require_keys(
    session: &Session,
    database: &Database,
    store: &Store<'_>,
) -> Result<(), Diagnostic> {
    let reference = kinds::SECRET.named(&database.namespace, store.secret);
    let secret = match session.await_object(&reference, ARRIVAL_GRACE).await {
        Err(error) if error.is_forbidden() => return Ok(()),
        secret => secret?,
    };
    for key in [ACCESS_KEY, SECRET_KEY] {
        let Some(value) = secret.as_ref().and_then(|secret| secret.secret_text(key)) else {
            let problem = if secret.is_some() {
                &format!("has no {key}")
            } else {
                "does not exist"
            };
            let summary = format!(
                "{reference} {problem} on cluster {:?}",
                session.cluster_name()
            );
            let detail =
                format!("`secret` must name a Secret with the keys {ACCESS_KEY} and {SECRET_KEY}.");
            return Err(Diagnostic::error(summary, detail));
        };
        session.conceal(&value);
    }
    Ok(())
}

/// Fails if the `backup` store cannot be listed from this site now. The check runs in the sidecar's image: that of a
/// running instance, or else `image`. If it cannot run, that is only a warning.
pub async fn reach(
    session: &Session,
    database: &Database,
    image: Option<String>,
    warn: &(dyn Fn(Diagnostic) + Sync),
) -> Result<(), Diagnostic> {
    let pods = logs::pods(session, database).await.unwrap_or_default();
    let sidecar_image = |pod: &Json| {
        Some(
            pod.item("/spec/initContainers", "name", SIDECAR)["image"]
                .as_str()?
                .to_owned(),
        )
    };
    let (Some(backup), Some(image)) = (
        &database.backup,
        pods.iter().find_map(sidecar_image).or(image),
    ) else {
        return Ok(());
    };
    let (store, cluster) = (backup.store(), session.cluster_name());
    let is_user_assigned =
        assigns_user(session.serves_group(SCC_GROUP).await?, &database.namespace);
    let job = job(database, &store, &image, is_user_assigned);
    let outcome = async {
        session.create(&job.reference, &job.body).await?;
        Ok(session
            .wait(vec![Box::new(Answered(job.reference.clone()))])
            .await?)
    };
    let why = match outcome.await {
        Ok(()) => return Ok(()),
        Err(Error::Wait(WaitError::Unmet {
            ending: Ending::Stuck,
            report,
            ..
        })) => match report.cause {
            Cause::Failed => {
                let summary = format!(
                    "Cluster {cluster:?} cannot reach the object store {}",
                    store.location()
                );
                return Err(Diagnostic::error(summary, report.detail));
            }
            _ => report.detail,
        },
        Err(Error::Request(error)) if error.is_forbidden() => error.to_string(),
        Err(error) => return Err(error.into()),
    };
    warn(Diagnostic::warning(
        format!("Cannot check the object store from cluster {cluster:?}"),
        why,
    ));
    Ok(())
}

/// Runs Barman's own check on a folder that is never used. Like archiving, that creates a missing bucket.
fn job(database: &Database, store: &Store<'_>, image: &str, is_user_assigned: bool) -> Desired {
    let limit = ANSWER_LIMIT.as_secs().to_string();
    let mut command = Vec::from(
        [
            "python3",
            "-c",
            WITH_TIME_LIMIT,
            &limit,
            "barman-cloud-check-wal-archive",
        ]
        .map(str::to_owned),
    );
    command.extend(
        store
            .endpoint
            .endpoint_url
            .iter()
            .map(|url| literal(&format!("--endpoint-url={url}"))),
    );
    command.extend([store.path, "connection-check"].map(str::to_owned));
    let mut environment = store.environment();
    environment.extend([ACCESS_KEY, SECRET_KEY].map(|key| secret_variable(key, store.secret, key)));
    let authority = store.endpoint.ca_certificate.as_ref().map(|it| it.pem());
    environment.extend(
        authority
            .iter()
            .map(|_| variable("AWS_CA_BUNDLE", "/ca/ca.crt")),
    );

    let mut pod = database.pod_placement();
    pod["restartPolicy"] = "Never".into();
    pod["automountServiceAccountToken"] = false.into();
    pod["securityContext"] = json!({
        "runAsNonRoot": true, "runAsUser": (!is_user_assigned).then_some(USER), "seccompProfile": {"type": "RuntimeDefault"},
    });
    pod["containers"] = json!([{
        "name": CONTAINER, "image": image, "command": command, "env": environment,
        "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "1", "memory": "256Mi"}},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }]);
    // The CA's own Secret is written only after the check.
    let file = json!({"path": "ca.crt", "fieldRef": {"fieldPath": format!("metadata.annotations['{CA_ANNOTATION}']")}});
    pod["volumes"] = json!([{"name": "ca", "downwardAPI": {"items": [file]}}]);
    // With the instances' label, the same network policies apply to it.
    let metadata = json!({"labels": {CLUSTER_LABEL: database.name}, "annotations": {CA_ANNOTATION: authority}});
    let spec = json!({
        "backoffLimit": 0, "activeDeadlineSeconds": (START_LIMIT + 2 * ANSWER_LIMIT).as_secs(), "ttlSecondsAfterFinished": 10,
        "template": {"metadata": metadata, "spec": pod},
    });
    let name = format!(
        "{}-check-{}",
        database.name,
        hex::encode(&harmony_engine::random_bytes()[..3])
    );
    Desired::new(
        kinds::JOB.named(&database.namespace, name),
        "backup",
        json!({"spec": spec}),
    )
}

/// The Job's pod has succeeded.
struct Answered(ObjectRef);

impl Condition for Answered {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let pods = RelatedWatch::labelled(
            kinds::POD.all(&self.0.namespace),
            format!("job-name={}", self.0.name),
        );
        vec![pods.required()]
    }

    fn assess(&mut self, _: Option<&Json>, related: &RelatedObjects) -> Progress {
        let stuck = |cause, detail: &str, grace| Progress::Stuck(Report::new(cause, detail), grace);
        let pod = related.of(kinds::POD).next().unwrap_or(&Json::Null);
        let state = task_state(pod, CONTAINER);
        match state.at("/terminated/exitCode").as_i64() {
            Some(0) => Progress::Ready,
            Some(code) if FAILURE_CODES.contains(&code) => {
                let lines = state.text("/terminated/message").lines();
                let errors =
                    lines.map(|line| line.split_once("ERROR: ").map_or(line, |(_, error)| error));
                stuck(
                    Cause::Failed,
                    &Vec::from_iter(errors).join("\n"),
                    Duration::ZERO,
                )
            }
            Some(code) => stuck(
                Cause::CrashLoop,
                &format!("{} ended with the code {code}.", self.0),
                Duration::ZERO,
            ),
            None if !state["running"].is_null() => stuck(
                Cause::TooSlow,
                &format!("{} did not end.", self.0),
                ANSWER_LIMIT * 3 / 2,
            ),
            None => {
                let detail = format!(
                    "The pod of {} did not start. {}",
                    self.0,
                    state.text("/waiting/message")
                );
                stuck(Cause::Unanswered, detail.trim_end(), START_LIMIT)
            }
        }
    }
}
