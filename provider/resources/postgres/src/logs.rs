//! Why a restore, an upgrade or a backup has failed. Only the logs say so.

use crate::database::Database;
use crate::health::has_failed;
use crate::names::selector;
use crate::plugin::SIDECAR;
use crate::status::ClusterStatus;
use harmony_kubernetes::{Object, Session, kinds};
use serde_json::Value as Json;

const SHOWN_LINES: usize = 12;
const LINE_WIDTH: usize = 400;

/// The pods of the Cluster's instances and Jobs. `None` if they cannot be listed.
pub async fn pods(session: &Session, database: &Database) -> Option<Vec<Json>> {
    let all = kinds::POD.all(&database.namespace);
    session.select(&all, &selector(&database.name)).await.ok()
}

/// The errors in the logs of a pod whose `task` has failed, one to a line. `None` if no pod has failed.
pub async fn errors(session: &Session, pods: &[Json], task: &str) -> Option<String> {
    let pod = pods.iter().find(|pod| has_failed(pod, task))?;
    let mut log = String::new();
    for container in [SIDECAR, task] {
        log += &session.log(pod, container, false).await.unwrap_or_default();
    }
    Some(summary(pod, log.lines()))
}

/// The latest errors of the sidecar of a live Cluster's first instance.
pub async fn sidecar_errors(session: &Session, cluster: &Json) -> Option<String> {
    let pod = kinds::POD.named(
        cluster.text("/metadata/namespace"),
        ClusterStatus::of(cluster).current_primary,
    );
    let log = session
        .afterwards()
        .log(&pod.skeleton(), SIDECAR, false)
        .await?;
    Some(summary(&pod.skeleton(), log.lines().rev()))
}

fn summary<'a>(pod: &Json, log: impl Iterator<Item = &'a str>) -> String {
    let mut lines: Vec<String> = Vec::new();
    for error in log.filter_map(error_in) {
        let line = format!(
            "  {}",
            String::from_iter(error.trim().chars().take(LINE_WIDTH))
        );
        if !lines.contains(&line) {
            lines.push(line);
        }
    }
    lines.truncate(SHOWN_LINES);
    let namespace = pod.text("/metadata/namespace");
    lines.push(format!(
        "The whole log: kubectl logs --namespace {namespace} {} --all-containers",
        pod.name()
    ));
    lines.join("\n")
}

/// The error in one line of a log, whether it is the operator's, PostgreSQL's or that of a program which they run.
fn error_in(line: &str) -> Option<String> {
    let entry: Json = serde_json::from_str(line).ok()?;
    let (message, record) = (entry.text("/msg"), entry.text("/record/message"));
    let barmans = [message, entry.text("/stderr")]
        .into_iter()
        .find_map(|text| text.split_once("ERROR: "));
    if let Some((_, error)) = barmans {
        // PostgreSQL asks for WAL files until one is missing.
        let is_end_of_archive = error.starts_with("WAL file") && error.ends_with("does not exist");
        error
            .lines()
            .next()
            .filter(|_| !is_end_of_archive)
            .map(str::to_owned)
    } else if entry.text("/logger") == "pg_upgrade" {
        let is_progress = message.ends_with(" ok")
            || message.starts_with("---")
            || message.starts_with("Performing ");
        (!is_progress).then(|| message.to_owned())
    } else if entry.text("/record/error_severity") == "FATAL" {
        // Clients that come too early are refused with FATAL too.
        (!record.starts_with("the database system is")).then(|| record.to_owned())
    } else if record.starts_with("last completed transaction") {
        Some(record.to_owned())
    } else {
        let error = entry.text("/error");
        let says_something = !error.is_empty() && !error.contains("exit status");
        (entry.text("/level") == "error" && says_something).then(|| error.to_owned())
    }
}
