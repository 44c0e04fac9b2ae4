//! Finding and quoting the Events about an object.

use super::{Cause, FAILURE_GRACE, Progress, RelatedObjects, Report};
use crate::{Object, kinds};
use serde_json::Value as Json;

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

/// When the event last happened, as text that sorts by time.
pub(super) fn last_seen(event: &Json) -> &str {
    ["/lastTimestamp", "/series/lastObservedTime", "/eventTime"]
        .map(|at| event.text(at))
        .into_iter()
        .max()
        .unwrap_or_default()
}

pub(super) fn has_reason(reasons: &[&str]) -> impl Fn(&Json) -> bool {
    move |event| reasons.contains(&event.text("/reason"))
}

/// A line to append to a message; empty without an event.
pub(super) fn quote(event: Option<&Json>) -> String {
    let line = |event: &Json| {
        format!(
            "\nEvent {}: {}",
            event.text("/reason"),
            event.text("/message")
        )
    };
    event.map(line).unwrap_or_default()
}

/// The API server's refusal of the pods of a workload, if that is its controller's last word.
/// `is_its` is given the `involvedObject` of each Event.
pub fn refused_pods(related: &RelatedObjects, is_its: impl Fn(&Json) -> bool) -> Option<Progress> {
    let attempts = related.of(kinds::EVENT).filter(|event| {
        is_its(&event["involvedObject"]) && has_reason(&["FailedCreate", "SuccessfulCreate"])(event)
    });
    let last = attempts.max_by_key(|event| (last_seen(event), event["type"] == "Normal"))?;
    let report = Report::new(Cause::PodsRefused, last.text("/message"));
    // A new namespace's service account, or its security context constraints, arrive within the grace.
    (last["reason"] == "FailedCreate").then_some(Progress::Stuck(report, FAILURE_GRACE))
}
