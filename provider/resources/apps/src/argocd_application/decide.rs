//! What to do next to get an Application synced and healthy.

use super::status::{ApplicationStatus, DeployedObject, SyncRun};
use harmony_kubernetes::Object;
use harmony_kubernetes::wait::{FAILURE_GRACE, Progress};
use serde_json::Value as Json;
use std::time::Duration;

pub const REFRESH: &str = "argocd.argoproj.io/refresh";
/// The conditions with which Argo CD syncs nothing.
const ERRORS: [&str; 2] = ["InvalidSpecError", "ComparisonError"];
const NOT_COMPARED: &str =
    "Argo CD has not looked at the new source. Is its application controller running?";
pub const SUSPENDED: &str = "Suspended";
pub const NEEDS_PRUNING: &str = "has left the source";
/// For a repository that fails briefly, and for what the next comparison may correct.
const GRACE: Duration = FAILURE_GRACE;
const MOMENT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Step {
    Done,
    /// Argo CD will not do it by itself.
    Sync,
}

/// Decides, or says why to wait. `earlier` is the sync that had ended before this apply, and `asked`
/// whether this apply has started one. It never asks for a second, nor for one that would prune everything.
pub fn next_step(application: &Json, earlier: Option<&str>, asked: bool) -> Result<Step, Progress> {
    let status = ApplicationStatus::of(application);
    await_comparison(application, &status)?;
    let no_sync = SyncRun::default();
    let sync = status.last_sync.as_ref().unwrap_or(&no_sync);
    if !application["operation"].is_null() || status.last_sync.is_some() && !sync.has_ended() {
        return Err(Progress::pending(format!(
            "It is syncing. {}",
            sync.message
        )));
    }
    let has_current_source = sync.is_about(application);
    let is_new =
        has_current_source && sync.has_ended() && status.finished_sync().as_deref() != earlier;
    // A sync that starts just as such an error is mended still sees it, and fails. The error is gone by now.
    let saw_old_error = ERRORS.iter().any(|kind| sync.message.starts_with(kind));
    if is_new && sync.has_failed() && (asked || !saw_old_error) {
        let failed = |object: &DeployedObject| object.has_failed().then(|| object.message.clone());
        let objects = listed(&sync.result.resources, failed);
        let detail = format!("The sync failed: {}{objects}", sync.message);
        return Err(Progress::failed(detail, Duration::ZERO));
    }
    if is_new && status.reconciled_at < sync.finished_at {
        return Err(Progress::pending(
            "It has synced, and Argo CD has not looked at the result yet.",
        ));
    }
    let objects = &status.resources;
    // Argo CD has this guard for its own syncs, and not for one that it is asked for.
    if !objects.is_empty() && objects.iter().all(|object| object.requires_pruning) {
        return Err(Progress::failed(
            "The source has no objects, so a sync could delete all that it deployed.",
            MOMENT,
        ));
    }
    // A hook that failed shows in neither the sync status nor the health.
    if sync.has_failed() && has_current_source && !asked {
        return Ok(Step::Sync);
    }
    if status.sync.status == "Synced" {
        return await_health(&status).map(|()| Step::Done);
    }
    // An automated sync does not try a revision twice.
    let was_tried =
        sync.has_failed() || has_current_source && sync.result.revision == status.sync.revision;
    let is_automated = !application.at("/spec/syncPolicy/automated").is_null();
    if !is_new && !asked && (was_tried || !is_automated) {
        return Ok(Step::Sync);
    }
    Err(out_of_sync(application, objects, is_new))
}

/// What Argo CD refuses or has failed to do, for a refresh.
pub fn refusal(application: &Json) -> Option<String> {
    let status = ApplicationStatus::of(application);
    let error = ERRORS.into_iter().find_map(|kind| {
        let condition = application.condition(kind);
        (condition.kind == kind).then(|| format!("{kind}: {}", condition.message))
    });
    let failed = status
        .last_sync
        .filter(|sync| sync.has_failed() && status.sync.status != "Synced");
    error.or(failed.map(|sync| format!("The sync failed: {}", sync.message)))
}

/// Passes once Argo CD has compared the current source without an error.
fn await_comparison(application: &Json, status: &ApplicationStatus) -> Result<(), Progress> {
    let is_refreshed = application.annotation(REFRESH).is_empty();
    for (kind, grace) in [
        (
            "InvalidSpecError",
            if is_refreshed { MOMENT } else { GRACE },
        ),
        ("ComparisonError", GRACE),
    ] {
        // Argo CD's conditions have no status: one that is there holds.
        let condition = application.condition(kind);
        if condition.kind == kind {
            return Err(Progress::failed(
                format!("{kind}: {}", condition.message),
                grace,
            ));
        }
    }
    if !is_refreshed || !status.is_about(application) {
        return Err(Progress::unanswered(NOT_COMPARED));
    }
    Ok(())
}

/// The wait is hopeless if this apply's sync `has_run`, or if Argo CD will not start one.
fn out_of_sync(application: &Json, objects: &[DeployedObject], has_run: bool) -> Progress {
    let refusal = application.condition("SyncError").message;
    let prunes = application.at("/spec/syncPolicy/automated/prune") == true;
    let needs_sync = |object: &DeployedObject| object.is_out_of_sync() && !object.requires_pruning;
    let is_declined = !refusal.is_empty() || !prunes && !objects.iter().any(needs_sync);
    let difference = |object: &DeployedObject| {
        let why = if object.requires_pruning {
            NEEDS_PRUNING
        } else {
            "differs from the source"
        };
        object.is_out_of_sync().then(|| why.to_owned())
    };
    let detail = format!(
        "It is out of sync. {refusal}{}",
        listed(objects, difference)
    );
    if has_run || is_declined {
        Progress::failed(detail, GRACE)
    } else {
        Progress::pending(detail)
    }
}

fn await_health(status: &ApplicationStatus) -> Result<(), Progress> {
    let unhealthy = |object: &DeployedObject| match &*object.health.status {
        "" | "Healthy" => None,
        health => Some(format!("{health}. {}", object.health.message)),
    };
    let health = &*status.health.status;
    let detail = format!(
        "It is synced to {}, and {health}.{}",
        status.sync.revision,
        listed(&status.resources, unhealthy)
    );
    match health {
        // Someone has paused a Deployment or suspended a CronJob, and all else is healthy.
        "Healthy" | SUSPENDED => Ok(()),
        "Degraded" => Err(Progress::failed(detail, 2 * MOMENT)),
        _ => Err(Progress::pending(detail)),
    }
}

/// A line for each of the first ten objects that `describe` says something of.
fn listed(
    objects: &[DeployedObject],
    describe: impl Fn(&DeployedObject) -> Option<String>,
) -> String {
    let line = |object: &DeployedObject| {
        let place = format!("{}/{}", object.namespace, object.name);
        let place = place.trim_start_matches('/');
        Some(format!(
            "\n  {} {place}: {}",
            object.kind,
            describe(object)?
        ))
    };
    objects.iter().filter_map(line).take(10).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn application(sync: &str, objects: Json, last_sync: &str, synced: &str) -> Json {
        let source =
            |revision| json!({"repoURL": "https://git.example.test", "targetRevision": revision});
        let result = json!({"source": source(synced), "revision": synced});
        json!({
            "spec": {"source": source("v2"), "syncPolicy": {"automated": {}}},
            "status": {
                "sync": {"status": sync, "revision": "v2", "comparedTo": {"source": source("v2")}},
                "health": {"status": "Healthy"}, "resources": objects,
                "operationState": {"phase": last_sync, "startedAt": "1", "syncResult": result},
            },
        })
    }

    fn step(application: &Json) -> Result<Step, Progress> {
        let earlier = ApplicationStatus::of(application).finished_sync();
        next_step(application, earlier.as_deref(), false)
    }

    fn leaving() -> Json {
        json!({"kind": "Service", "name": "old", "status": "OutOfSync", "requiresPruning": true})
    }

    #[test]
    fn an_empty_source_is_never_synced() {
        let failed = Progress::failed(
            "The source has no objects, so a sync could delete all that it deployed.",
            MOMENT,
        );
        assert_eq!(
            step(&application(
                "OutOfSync",
                json!([leaving()]),
                "Failed",
                "v1"
            )),
            Err(failed)
        );
    }

    #[test]
    fn what_only_needs_pruning_ends_the_wait() {
        let objects = json!([leaving(), {"status": "Synced"}]);
        let failed = Progress::failed(
            format!("It is out of sync. \n  Service old: {NEEDS_PRUNING}"),
            GRACE,
        );
        assert_eq!(
            step(&application("OutOfSync", objects, "Succeeded", "v1")),
            Err(failed)
        );
    }

    #[test]
    fn in_every_state_only_a_healthy_current_application_is_done_and_no_sync_is_harmful() {
        let (mut done, mut syncs) = (0, 0);
        for (compared, health, phase, synced, objects, is_automated, is_earlier, asked) in itertools::iproduct!(
            ["Synced", "OutOfSync", "Unknown"],
            ["Healthy", "Suspended", "Progressing", "Degraded", "Missing"],
            ["Running", "Terminating", "Succeeded", "Failed", "Error"],
            ["v1", "v2"],
            [
                json!([]),
                json!([leaving()]),
                json!([leaving(), {"status": "OutOfSync"}])
            ],
            [true, false],
            [true, false],
            [true, false],
        ) {
            let prunes_all = objects == json!([leaving()]);
            let mut application = application(compared, objects, phase, synced);
            application["status"]["health"]["status"] = health.into();
            if !is_automated {
                application["spec"]["syncPolicy"] = Json::Null;
            }
            let finished = ApplicationStatus::of(&application).finished_sync();
            let earlier = if is_earlier {
                finished.as_deref()
            } else {
                None
            };
            let is_running = matches!(phase, "Running" | "Terminating");
            match next_step(&application, earlier, asked) {
                Ok(Step::Done) => {
                    assert!(
                        compared == "Synced"
                            && matches!(health, "Healthy" | "Suspended")
                            && !is_running,
                        "{application}"
                    );
                    done += 1;
                }
                Ok(Step::Sync) => {
                    assert!(!asked && !is_running && !prunes_all, "{application}");
                    syncs += 1;
                }
                Err(progress) => assert_ne!(progress, Progress::Ready),
            }
            application["spec"]["source"]["targetRevision"] = "v3".into();
            assert!(
                next_step(&application, earlier, asked).is_err(),
                "{application}"
            );
        }
        assert!(done > 0 && syncs > 0);
    }

    #[test]
    fn a_sync_that_failed_on_an_error_which_is_gone_is_repeated_once() {
        let mut application = application("OutOfSync", json!([]), "Error", "v2");
        application["status"]["operationState"]["message"] =
            "InvalidSpecError: no such project".into();
        assert_eq!(next_step(&application, None, false), Ok(Step::Sync));
        assert!(matches!(
            next_step(&application, None, true),
            Err(Progress::Stuck(..))
        ));
    }

    #[test]
    fn a_failed_hook_is_run_again() {
        assert_eq!(
            step(&application("Synced", json!([]), "Failed", "v2")),
            Ok(Step::Sync)
        );
    }

    #[test]
    fn status_from_before_the_refresh_does_not_count() {
        let mut application = application("Synced", json!([]), "Succeeded", "v2");
        assert_eq!(step(&application), Ok(Step::Done));
        application["metadata"]["annotations"][REFRESH] = "normal".into();
        assert_eq!(step(&application), Err(Progress::unanswered(NOT_COMPARED)));
    }
}
