//! What a server without webhooks could make of a value.

use crate::Quantity;
use serde_json::Value as Json;

/// Whether the server would store both alike, as far as that can be told without it.
pub fn is_equivalent(a: &Json, b: &Json) -> bool {
    is_stored_form(a, b, true) && is_stored_form(b, a, true)
}

/// Whether `stored` is what a server without webhooks could make of `sent`. This stands in for a missing
/// baseline, and tells a change by admission from a default. Only in a value that `is_ours` can a default
/// not be someone's edit.
pub(super) fn is_stored_form(sent: &Json, stored: &Json, is_ours: bool) -> bool {
    let amount = |value: &Json| {
        let text = value.as_str().map_or_else(|| value.to_string(), Into::into);
        text.parse::<Quantity>().ok()
    };
    match (sent, stored) {
        _ if sent == stored => true,
        (Json::Object(members), Json::Object(_) | Json::Null) => {
            let mut extra = stored.as_object().into_iter().flatten();
            members
                .iter()
                .all(|(name, it)| is_stored_form(it, &stored[name], is_ours))
                && (is_ours || extra.all(|(name, _)| members.contains_key(name)))
        }
        (Json::Array(elements), _) if elements.is_empty() => is_ours || stored.is_null(),
        (Json::Array(elements), Json::Array(others)) => {
            elements.len() == others.len()
                && elements
                    .iter()
                    .zip(others)
                    .all(|(a, b)| is_stored_form(a, b, is_ours))
        }
        // The server drops a zero value, or puts its default there.
        _ if *sent == "" || *sent == 0 || *sent == false && stored.is_null() => is_ours,
        // Base64 loses its line breaks.
        (Json::String(text), Json::String(other)) if text.replace(['\r', '\n'], "") == *other => {
            is_ours
        }
        _ => {
            (is_ours || sent.is_number())
                && amount(sent).is_some_and(|it| Some(it) == amount(stored))
        }
    }
}
