//! The attribute `objects`: one JSON text for each object, of which both CLIs print only what changes.
//! Work that is pending but changes no field is a note in a text, which the plan removes.

use serde_json::{Value as Json, json};
use std::collections::BTreeMap;

/// Texts by key.
pub type Texts = BTreeMap<String, String>;

/// The field that lists a text's notes.
const NOTES: &str = "(notes)";

/// The note on an object that is protected although its resource is not.
pub(crate) const STILL_PROTECTED: &str = "Its stored deletion protection is on.";

/// The note on an object whose deletion has begun.
pub const TERMINATING: &str = "Someone is deleting this. It will be made again.";

/// The note for an object whose `stored` protection is not the `desired` one.
pub fn protection_note(stored: Option<bool>, desired: Option<bool>) -> Option<&'static str> {
    match (stored, desired) {
        (Some(true), Some(false) | None) => Some(STILL_PROTECTED),
        (Some(false), Some(true)) => Some("Its stored deletion protection is off."),
        _ => None,
    }
}

/// The text of an object with these fields and notes.
pub fn text<'a>(mut fields: Json, notes: impl IntoIterator<Item = &'a str>) -> String {
    let notes: Vec<Json> = notes.into_iter().map(Into::into).collect();
    if let Some(members) = fields.as_object_mut().filter(|_| !notes.is_empty()) {
        let earlier = members.entry(NOTES).or_insert_with(|| json!([]));
        earlier
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.extend(notes.clone()));
    }
    fields.to_string()
}

/// A text as JSON again.
pub fn parse(text: &str) -> Json {
    serde_json::from_str(text).unwrap_or_default()
}

/// Whether a text has this note.
pub fn has_note(text: &str, note: &str) -> bool {
    let is_listed = |notes: &Vec<Json>| notes.iter().any(|it| it == note);
    text.contains(NOTES) && parse(text)[NOTES].as_array().is_some_and(is_listed)
}

/// Rewrites the texts of state format 0, which are YAML with the notes as comments at the start.
pub(crate) fn upgrade_from_yaml(state: &mut Json) {
    let texts = state.get_mut("objects").and_then(Json::as_object_mut);
    for stored in texts.into_iter().flat_map(|texts| texts.values_mut()) {
        let old = stored.as_str().unwrap_or_default();
        let notes = old.lines().map_while(|line| line.strip_prefix("# "));
        let fields = serde_saphyr::from_str(old).ok().filter(Json::is_object);
        *stored = text(fields.unwrap_or_else(|| json!({})), notes).into();
    }
}

/// A value as YAML.
pub fn yaml(value: &Json) -> String {
    // JSON is YAML too, and any value can be written as JSON.
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

/// One site's texts under the keys that they have in `objects`. The one site of most resources has
/// no name. An empty key stands for the whole site.
pub fn at_site(site: &str, texts: Texts) -> impl Iterator<Item = (String, String)> + use<'_> {
    texts
        .into_iter()
        .map(move |(key, text)| match (site, &*key) {
            ("", _) => (key, text),
            (_, "") => (site.to_owned(), text),
            _ => (format!("{site}: {key}"), text),
        })
}

/// The inverse of [`at_site`].
pub fn of_site(site: &str, objects: &Texts) -> Texts {
    let own = objects.iter().filter_map(|(key, text)| {
        let key = match key.strip_prefix(site)? {
            rest if site.is_empty() || rest.is_empty() => rest,
            rest => rest.strip_prefix(": ")?,
        };
        Some((key.to_owned(), text.clone()))
    });
    own.collect()
}
