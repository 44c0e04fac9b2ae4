//! Our fields in an object that others write to as well.
//!
//! A desired object is JSON in which null means "must be absent". That is for a field which would override or
//! contradict one of ours, such as a container's `command` beside our `args`.
//!
//! No field is known here by its name. The API server's `managedFields` say which lists and maps are one
//! value and what identifies an element, and its answer to a write says how it stores our values.

mod additions;
mod baseline;
mod elements;
mod leftover;
mod order;
mod place;
mod stored_form;
mod takeover;
mod view;

pub use additions::without_added_elements;
pub use baseline::Baseline;
pub use order::in_live_order;
pub use stored_form::is_equivalent;
pub use takeover::{Takeover, managers_after};
pub use view::{edited, project};

use crate::Object;
use serde_json::{Value as Json, json};

/// The one field manager of all our writes.
pub const MANAGER: &str = "harmony";
/// The prefix of labels and annotations that are bookkeeping, and so no part of any comparison.
pub const STAMP_PREFIX: &str = "terraform-provider-harmony/";
/// Stands in a desired object for a null that is a value, as in a Helm chart's values.
pub const NULL_VALUE: &str = "\0null";

/// What we send of a desired object, and what we show.
pub fn stated(desired: &Json) -> Json {
    match desired {
        Json::Object(members) => members
            .iter()
            .filter(|(_, v)| !v.is_null())
            .map(|(k, v)| (k, stated(v)))
            .collect(),
        Json::Array(elements) => elements.iter().map(stated).collect(),
        Json::String(text) if text == NULL_VALUE => Json::Null,
        other => other.clone(),
    }
}

/// Leaves out each [`NULL_VALUE`] that `is_refused`, by its name, and tells whether there was one.
pub fn drop_nulls(desired: &mut Json, is_refused: &dyn Fn(&str) -> bool) -> bool {
    let mut has_dropped = false;
    match desired {
        Json::Object(members) => members.retain(|name, member| {
            let is_dropped = member == NULL_VALUE && is_refused(name);
            has_dropped |= is_dropped || drop_nulls(member, is_refused);
            !is_dropped
        }),
        Json::Array(elements) => elements
            .iter_mut()
            .for_each(|it| has_dropped |= drop_nulls(it, is_refused)),
        _ => {}
    }
    has_dropped
}

/// The server's record of the fields that we have applied to `live`, or null.
pub fn applied(live: &Json) -> &Json {
    managers(live)
        .iter()
        .find(|entry| is_our_apply(entry))
        .map_or(&Json::Null, |e| &e["fieldsV1"])
}

/// The object with `managedFields` which say that we have applied the fields of all its maps.
pub fn as_applied(mut object: Json) -> Json {
    fn all_fields(value: &Json) -> Json {
        let members = value.as_object().into_iter().flatten();
        members
            .map(|(name, member)| (format!("f:{name}"), all_fields(member)))
            .collect()
    }
    object["metadata"]["managedFields"] =
        json!([{"manager": MANAGER, "operation": "Apply", "fieldsV1": all_fields(&object)}]);
    object
}

/// The object's `managedFields`.
pub fn managers(live: &Json) -> &[Json] {
    live.items("/metadata/managedFields")
}

fn is_our_apply(entry: &Json) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

#[cfg(test)]
mod tests;
