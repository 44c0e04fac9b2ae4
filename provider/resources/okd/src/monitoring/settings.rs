//! Our keys in a shared `config.yaml`. What they were before is noted on the ConfigMap, in the same write.

use super::yaml::Document;
use harmony_kubernetes::backend::stamps::PREVIOUS;
use harmony_kubernetes::{Object, ObjectRef};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

const TEXT: &str = "config.yaml";

/// Keys such as `alertmanager.enabled`, and their values.
pub type Settings = Vec<(&'static str, bool)>;

#[derive(Default, Serialize, Deserialize)]
struct Previous {
    /// Null for a key that was absent.
    values: BTreeMap<String, Json>,
    /// The sections that were absent.
    sections: BTreeSet<String>,
    had_text: bool,
    had_map: bool,
}

fn document(reference: &ObjectRef, map: &Json) -> Result<Document, Diagnostic> {
    Document::parse(map["data"][TEXT].as_str().unwrap_or_default()).map_err(|error| {
        Diagnostic::error(
            format!("Cannot read {TEXT} in {reference}"),
            format!("{error}\n\nCorrect it by hand. It was not changed."),
        )
    })
}

/// What OKD makes of a key's value: an absent one is off. `None` if it is no boolean.
pub fn is_on(value: &Json) -> Option<bool> {
    value.as_bool().or(value.is_null().then_some(false))
}

/// A key's value, which is null if it is absent. `None` if the text cannot be read.
pub fn value(reference: &ObjectRef, map: &Json, key: &str) -> Option<Json> {
    Some(document(reference, map).ok()?.get(key).clone())
}

pub fn differences(reference: &ObjectRef, map: &Json, wanted: &Settings) -> Vec<String> {
    let document = match document(reference, map) {
        Ok(document) => document,
        Err(error) => return vec![format!("{}.", error.summary)],
    };
    let differing = wanted
        .iter()
        .filter(|(key, value)| is_on(document.get(key)) != Some(*value));
    differing
        .map(|(key, _)| format!("{key} is {} in {reference}.", document.get(key)))
        .collect()
}

/// Gives `map`, which may be null, the `wanted` settings, and restores any others that we once set.
pub fn set(reference: &ObjectRef, map: &mut Json, wanted: &Settings) -> Result<(), Diagnostic> {
    let noted = serde_json::from_str(map.annotation(PREVIOUS)).ok();
    if noted.is_none() && wanted.is_empty() {
        return Ok(());
    }
    let untouched = || Previous {
        had_text: !map["data"][TEXT].is_null(),
        had_map: !map.is_null(),
        ..Previous::default()
    };
    let (mut previous, mut document) = (noted.unwrap_or_else(untouched), document(reference, map)?);
    for (key, value) in wanted {
        let section = key.split_once('.').map(|(section, _)| section);
        previous.sections.extend(
            section
                .filter(|section| !document.has(section))
                .map(Into::into),
        );
        previous
            .values
            .entry((*key).to_owned())
            .or_insert_with(|| document.get(key).clone());
        document.set(key, &Json::Bool(*value));
    }
    for (key, value) in previous
        .values
        .extract_if(.., |key, _| wanted.iter().all(|(wanted, _)| wanted != key))
    {
        document.set(&key, &value);
    }
    let is_empty = |value: &Json| value.as_object().is_none_or(serde_json::Map::is_empty);
    let emptied: Vec<_> = previous
        .sections
        .extract_if(.., |section| is_empty(document.get(section)))
        .collect();
    emptied
        .iter()
        .for_each(|section| document.set(section, &Json::Null));

    if map.is_null() {
        *map = reference.skeleton();
    }
    let has_text = previous.had_text || !document.text.trim().is_empty();
    map["data"][TEXT] = has_text.then_some(document.text).into();
    map["metadata"]["annotations"][PREVIOUS] = (!wanted.is_empty())
        .then(|| serde_json::json!(previous).to_string())
        .into();
    if !previous.had_map
        && map["data"]
            .as_object()
            .is_some_and(|data| data.values().all(Json::is_null))
    {
        *map = Json::Null;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use harmony_kubernetes::kinds;
    use serde_json::json;

    fn round_trip(text: &str) -> (String, String) {
        let (reference, mut map) = (
            kinds::CONFIG_MAP.named("a", "b"),
            json!({"data": {TEXT: text}}),
        );
        let wanted = vec![("enableUserWorkload", true), ("alertmanager.enabled", true)];
        set(&reference, &mut map, &wanted).unwrap();
        assert_eq!(differences(&reference, &map, &wanted), [""; 0], "{text}");
        let changed = map.clone();
        set(&reference, &mut map, &wanted).unwrap();
        assert_eq!(map, changed);
        set(&reference, &mut map, &Vec::new()).unwrap();
        (
            changed["data"][TEXT].text("").to_owned(),
            map["data"][TEXT].text("").to_owned(),
        )
    }

    #[test]
    fn comments_order_and_spelling_survive_a_change_and_its_undoing() {
        let text = "# ours\nprometheus:\n    retention: '15d' # a fortnight\nalertmanager:\n    enabled: false # for now\n    logLevel: info\n";
        let changed = text.replace("false", "true") + "enableUserWorkload: true\n";
        assert_eq!(round_trip(text), (changed, text.to_owned()));
        for text in [
            "",
            "# nothing yet\n",
            "---\na: 1\n",
            "a: 1\r\nalertmanager:\r\n  logLevel: info\r\n",
            "alertmanager:\n",
            "a:\n  enabled: false\n",
        ] {
            assert_eq!(round_trip(text).1, text);
        }
    }

    #[test]
    fn any_other_style_keeps_its_meaning() {
        for text in [
            "{\"alertmanager\": {\"logLevel\": \"info\"}}",
            "a: 1\nalertmanager: {enabled: false}",
            "a: |\n  text",
            "  a: 1\n",
        ] {
            let meaning = |text: &str| serde_saphyr::from_str::<Json>(text).unwrap();
            assert_eq!(meaning(&round_trip(text).1), meaning(text));
        }
    }
}
