//! Whether a site can reach its object store. The provider may have no route there, so a Job beside the instances asks.

use super::restore;
use super::store::{ACCESS_KEY, SECRET_KEY, Store};
use crate::advice::INSTALL_PLUGIN;
use crate::check_job::{CheckJob, Verdict};
use crate::database::Database;
use crate::names::OBJECT_STORE;
use crate::plugin::{self, SIDECAR};
use crate::status::has_data;
use crate::{Postgres, logs};
use harmony_engine::{Run, Site};
use harmony_kubernetes::backend::Error;
use harmony_kubernetes::wait::ARRIVAL_GRACE;
use harmony_kubernetes::{Object, Session, kinds};
use harmony_workload::pod::{literal, secret_variable, variable};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::Diagnostic;

/// After this long, a server that takes the connection and never answers counts as down.
const ANSWER_LIMIT: Duration = Duration::from_secs(20);
/// Runs its further arguments for at most the seconds in its first. Barman itself would wait for minutes.
const WITH_TIME_LIMIT: &str = "import subprocess, sys
try:
    sys.exit(subprocess.run(sys.argv[2:], timeout=int(sys.argv[1])).returncode)
except subprocess.TimeoutExpired:
    sys.exit('The server does not answer.')";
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
    match job(&store, &image).run(session, database).await? {
        Verdict::Passed => {}
        Verdict::Unknown(why) => {
            warn(Diagnostic::warning(
                format!("Cannot check the object store from cluster {cluster:?}"),
                why,
            ));
        }
        Verdict::Failed(output) => {
            let summary = format!(
                "Cluster {cluster:?} cannot reach the object store {}",
                store.location()
            );
            let errors = output
                .lines()
                .map(|line| line.split_once("ERROR: ").map_or(line, |(_, error)| error));
            return Err(Diagnostic::error(
                summary,
                Vec::from_iter(errors).join("\n"),
            ));
        }
    }
    Ok(())
}

/// Runs Barman's own check on a folder that is never used. Like archiving, that creates a missing bucket.
fn job(store: &Store<'_>, image: &str) -> CheckJob {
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

    // The CA's own Secret is written only after the check.
    let file = json!({"path": "ca.crt", "fieldRef": {"fieldPath": format!("metadata.annotations['{CA_ANNOTATION}']")}});
    CheckJob {
        argument: "backup",
        container: json!({
            "image": image, "command": command, "env": environment, "volumeMounts": [{"name": "ca", "mountPath": "/ca"}],
        }),
        preparation: None,
        volumes: json!([{"name": "ca", "downwardAPI": {"items": [file]}}]),
        annotations: json!({CA_ANNOTATION: authority}),
    }
}
