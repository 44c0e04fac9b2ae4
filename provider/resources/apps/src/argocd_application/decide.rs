//! What an Application's status means. None of it has a generation, and its parts are written at different times.

use harmony_kubernetes::Object;
use harmony_kubernetes::wait::Progress;
use serde_json::Value as Json;
use std::time::Duration;

pub const REFRESH: &str = "argocd.argoproj.io/refresh";
pub const NEEDS_PRUNING: &str = "has left the source";
/// For a repository that blinks, and for what the next comparison may correct.
const GRACE: Duration = Duration::from_secs(30);
const MOMENT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq)]
pub enum Step {
    Done,
    /// Argo CD will not do it by itself.
    Sync,
}

/// Without the empty and false fields, which Argo CD drops.
fn gist(value: &Json) -> Json {
    let is_blank = |value: &Json| {
        value.is_null()
            || *value == false
            || *value == ""
            || value.as_array().is_some_and(Vec::is_empty)
    };
    match value {
        Json::Object(members) => {
            let kept: serde_json::Map<_, _> = members
                .iter()
                .map(|(key, it)| (key.clone(), gist(it)))
                .filter(|(_, it)| !is_blank(it))
                .collect();
            if kept.is_empty() {
                Json::Null
            } else {
                kept.into()
            }
        }
        Json::Array(elements) => elements.iter().map(gist).collect(),
        other => other.clone(),
    }
}

/// Whether its sync and health status are about its current source and destination.
pub fn is_compared(application: &Json) -> bool {
    let (spec, compared) = (
        &application["spec"],
        application.at("/status/sync/comparedTo"),
    );
    // Older releases fill in whichever of the server and the name is missing.
    let mut destination = spec["destination"].as_object().into_iter().flatten();
    gist(&compared["source"]) == gist(&spec["source"])
        && destination.all(|(field, value)| compared["destination"][field] == *value)
}

/// When its last sync began, if that has ended.
pub fn finished_sync(application: &Json) -> Option<String> {
    let sync = application.at("/status/operationState");
    matches!(sync.text("/phase"), "Succeeded" | "Failed" | "Error")
        .then(|| format!("{} {}", sync["startedAt"], sync["syncResult"]["source"]))
}

fn listed(objects: &[Json], describe: impl Fn(&Json) -> Option<String>) -> String {
    let line = |object: &Json| {
        let place = [object.text("/namespace"), object.text("/name")].join("/");
        Some(format!(
            "\n  {} {}: {}",
            object.text("/kind"),
            place.trim_start_matches('/'),
            describe(object)?
        ))
    };
    objects.iter().filter_map(line).take(10).collect()
}

/// `earlier` is the sync that had ended before this apply, and `asked` whether this apply has started one.
pub fn next_step(application: &Json, earlier: Option<&str>, asked: bool) -> Result<Step, Progress> {
    let (status, sync) = (
        &application["status"],
        application.at("/status/operationState"),
    );
    let is_fresh = application.annotation(REFRESH).is_empty();
    for (kind, grace) in [
        ("InvalidSpecError", if is_fresh { MOMENT } else { GRACE }),
        ("ComparisonError", GRACE),
    ] {
        if let Some(message) = application.condition(kind)["message"].as_str() {
            return Err(Progress::failed(format!("{kind}: {message}"), grace));
        }
    }
    if !is_fresh || !is_compared(application) {
        return Err(Progress::pending(
            "Argo CD has not looked at the new source yet.",
        ));
    }
    let finished = finished_sync(application);
    if !application["operation"].is_null() || !sync.is_null() && finished.is_none() {
        return Err(Progress::pending(format!(
            "It is syncing. {}",
            sync.text("/message")
        )));
    }
    let source = [
        sync.at("/syncResult/source"),
        sync.at("/operation/sync/source"),
    ]
    .into_iter()
    .find(|source| !source.is_null());
    let is_about_it =
        source.is_none_or(|source| gist(source) == gist(application.at("/spec/source")));
    let (is_new, has_failed) = (
        finished.is_some() && finished.as_deref() != earlier && is_about_it,
        matches!(sync.text("/phase"), "Failed" | "Error"),
    );
    if is_new && has_failed {
        let failed = |object: &Json| {
            let has_failed = object["status"] == "SyncFailed"
                || matches!(object.text("/hookPhase"), "Failed" | "Error");
            has_failed.then(|| object.text("/message").to_owned())
        };
        let detail = format!(
            "The sync failed: {}{}",
            sync.text("/message"),
            listed(sync.items("/syncResult/resources"), failed)
        );
        return Err(Progress::failed(detail, Duration::ZERO));
    }
    if status.text("/reconciledAt") < sync.text("/finishedAt") && is_new {
        return Err(Progress::pending(
            "It has synced, and Argo CD has not looked at the result yet.",
        ));
    }
    let (objects, policy) = (
        status.items("/resources"),
        application.at("/spec/syncPolicy/automated"),
    );
    // Argo CD has this guard for its own syncs, and not for one that it is asked for.
    if !objects.is_empty()
        && objects
            .iter()
            .all(|object| object["requiresPruning"] == true)
    {
        return Err(Progress::failed(
            "The source has no objects, so a sync could delete all that it deployed.",
            MOMENT,
        ));
    }
    // A hook that failed shows in neither the sync status nor the health.
    if has_failed && is_about_it && !asked {
        return Ok(Step::Sync);
    }
    if status["sync"]["status"] != "Synced" {
        let tried = has_failed
            || is_about_it && sync.at("/syncResult/revision") == status.at("/sync/revision");
        let differs = |object: &Json| {
            let why = if object["requiresPruning"] == true {
                NEEDS_PRUNING
            } else {
                "differs from the source"
            };
            (object["status"] == "OutOfSync").then(|| why.to_owned())
        };
        let refusal = application.condition("SyncError").text("/message");
        let needs_sync =
            |object: &Json| object["status"] == "OutOfSync" && object["requiresPruning"] != true;
        let is_declined =
            !refusal.is_empty() || policy["prune"] != true && !objects.iter().any(needs_sync);
        let detail = format!("It is out of sync. {refusal}{}", listed(objects, differs));
        return match () {
            () if !is_new && !asked && (tried || policy.is_null()) => Ok(Step::Sync),
            () if is_new || is_declined => Err(Progress::failed(detail, GRACE)),
            () => Err(Progress::pending(detail)),
        };
    }
    let unwell = |object: &Json| {
        let health = Some(object.text("/health/status"))
            .filter(|health| !["", "Healthy"].contains(health))?;
        Some(format!("{health}. {}", object.text("/health/message")))
    };
    let health = status.text("/health/status");
    let detail = format!(
        "It is synced to {}, and {health}.{}",
        status.text("/sync/revision"),
        listed(status.items("/resources"), unwell)
    );
    match health {
        "Healthy" => Ok(Step::Done),
        "Degraded" => Err(Progress::failed(detail, 2 * MOMENT)),
        _ => Err(Progress::pending(detail)),
    }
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
        next_step(application, finished_sync(application).as_deref(), false)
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
        assert_eq!(
            step(&application),
            Err(Progress::pending(
                "Argo CD has not looked at the new source yet."
            ))
        );
    }
}
