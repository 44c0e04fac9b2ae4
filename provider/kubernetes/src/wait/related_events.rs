//! Finding and quoting the Events about an object.

use super::RelatedObjects;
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
