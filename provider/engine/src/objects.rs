//! The attribute `objects`: one text for each object. Work that is pending but changes no field is
//! a comment at the start of a text, which the plan removes.

use serde_json::Value as Json;
use std::collections::BTreeMap;

/// Texts by key.
pub type Texts = BTreeMap<String, String>;

/// In the text of an object that is protected although its resource is not.
pub(crate) const STILL_PROTECTED: &str = "# Its stored deletion protection is on.\n";

/// Starts the text of an object whose deletion has begun.
pub const TERMINATING: &str = "# Someone is deleting this. It will be made again.\n";

/// The comment for an object whose `stored` protection is not the `desired` one; otherwise empty.
pub fn protection_note(stored: Option<bool>, desired: Option<bool>) -> &'static str {
    match (stored, desired) {
        (Some(true), Some(false) | None) => STILL_PROTECTED,
        (Some(false), Some(true)) => "# Its stored deletion protection is off.\n",
        _ => "",
    }
}

/// A value as YAML.
pub fn yaml(value: &Json) -> String {
    // JSON is YAML too, and any value can be written as JSON.
    serde_saphyr::to_string(value).unwrap_or_else(|_| format!("{value:#}\n"))
}

/// Each line of these notes as a comment.
pub(crate) fn comments(notes: &[String]) -> String {
    notes
        .iter()
        .flat_map(|note| note.lines())
        .map(|line| format!("# {line}\n"))
        .collect()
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
