//! Whether a create may take over objects that exist already.

use super::layout::Layout;
use super::{Error, Live, secrets, stamps, text};
use harmony_kubernetes::{Object, fields};
use std::time::Duration;

/// What a create found under its names.
#[derive(Debug, PartialEq)]
pub enum Found {
    Nothing,
    /// Objects of an earlier create, with their owner id.
    Adoptable {
        owner_id: String,
        unfinished: bool,
    },
}

/// Judges the objects in `live`, and drops those that are neither needed nor part of what is adopted.
///
/// `youngest_only` is for resources that hold data: a finished one is then adopted only up to that age.
pub fn judge(
    layout: &Layout,
    live: &mut Live,
    youngest_only: Option<Duration>,
) -> Result<Found, Error> {
    let made_here = |object: &serde_json::Value| {
        let maker = object.annotation(stamps::RESOURCE);
        maker == layout.resource || layout.aliases.iter().any(|alias| alias == maker)
    };
    live.0
        .retain(|reference, object| layout.get(reference).is_some() || made_here(object));
    let found: Vec<_> = live
        .0
        .iter()
        .filter(|(reference, _)| !layout.is_shared(reference))
        .collect();
    let Some((_, first)) = found.first() else {
        return Ok(Found::Nothing);
    };
    let anchor = Some(live.anchor(layout))
        .filter(|anchor| !anchor.is_null())
        .unwrap_or(first);
    let unfinished = found
        .iter()
        .any(|(_, object)| stamps::is_unfinished(object));
    for (reference, object) in &found {
        let body = layout.body(reference);
        let mut view = fields::project(&body, object);
        if secrets::is_ours(layout, reference) {
            let hidden = body["data"]
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(_, value)| *value == text::MASKED);
            hidden.for_each(|(key, value)| view["data"][key] = value.clone());
        }
        let reason = if !made_here(object) || stamps::owner(object).is_empty() {
            "This resource did not make it."
        } else if unfinished {
            continue;
        } else if layout.get(reference).is_none() || view != fields::stated(&body) {
            "harmony made it with other arguments, so it may belong to another workspace, or to the instance \
             that `create_before_destroy` keeps."
        } else if youngest_only.is_some_and(|limit| object.age().is_none_or(|age| age > limit)) {
            "It is older than the create timeout and may hold another workspace's data."
        } else {
            continue;
        };
        return Err(Error::taken(layout, reference, reason));
    }
    Ok(Found::Adoptable {
        owner_id: stamps::owner(anchor).to_owned(),
        unfinished,
    })
}
