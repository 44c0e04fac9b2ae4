//! Fields that we manage and do not desire.

use super::STAMP_PREFIX;
use super::elements::is_named;
use super::place::{identities, set_members};
use serde_json::{Map, Value as Json};

/// What our field set `ours` has of `live`. A failed or killed update leaves such fields.
fn leftover(live: &Json, ours: &Json) -> Option<Json> {
    let seen = match live {
        _ if ours.as_object()?.is_empty() => return Some(live.clone()),
        Json::Array(elements) => {
            let members = set_members(ours).filter(|it| elements.contains(it));
            members.chain(leftover_elements(elements, ours)).collect()
        }
        _ => Json::Object(leftover_fields(live, ours, |_| true)),
    };
    (!is_empty(&seen)).then_some(seen)
}

pub(super) fn leftover_fields(
    live: &Json,
    ours: &Json,
    counts: impl Fn(&str) -> bool,
) -> Map<String, Json> {
    let nodes = ours.as_object().into_iter().flatten();
    let field = |(key, node): (&String, &Json)| {
        let name = key
            .strip_prefix("f:")
            .filter(|it| counts(it) && !it.starts_with(STAMP_PREFIX))?;
        // An empty map that we applied may since hold nothing but stamps.
        let is_stamp = |key: &String| key.starts_with(STAMP_PREFIX);
        let value = live.get(name).filter(|it| {
            !it.as_object()
                .is_some_and(|it| !it.is_empty() && it.keys().all(is_stamp))
        })?;
        Some((name.to_owned(), leftover(value, node)?))
    };
    nodes.filter_map(field).collect()
}

pub(super) fn leftover_elements<'a>(
    live: impl IntoIterator<Item = &'a Json>,
    ours: &Json,
) -> Vec<Json> {
    let element = |element: &Json| {
        let (_, node) = identities(ours).find(|(identity, _)| is_named(element, identity))?;
        leftover(element, node)
    };
    live.into_iter().filter_map(element).collect()
}

pub(super) fn is_empty(value: &Json) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}
