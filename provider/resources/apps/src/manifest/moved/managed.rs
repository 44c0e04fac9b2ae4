//! The fields that one manager has on a live object, by its `managedFields`.

use harmony_kubernetes::fields::managers;
use serde_json::{Map, Value as Json, json};

/// Never atomic. Where a manager has one of these and no field in it, the fields are someone else's.
const GRANULAR: [&str; 7] = [
    "annotations",
    "data",
    "labels",
    "metadata",
    "resources",
    "securityContext",
    "spec",
];

/// The object with only the manager's fields, and those of them that an apply replaces whole, by name.
pub fn fields_of(manager: &str, live: &Json) -> (Json, Vec<(String, Json)>) {
    let is_its = |entry: &&Json| entry["manager"] == manager && entry["subresource"].is_null();
    let mut owned = json!({});
    for entry in managers(live).iter().filter(is_its) {
        merge(&mut owned, &entry["fieldsV1"]);
    }
    let mut atomic = Vec::new();
    (select(live, &owned, &mut atomic), atomic)
}

/// A manager has an entry for each operation and API version.
fn merge(all: &mut Json, more: &Json) {
    for (key, fields) in more.as_object().into_iter().flatten() {
        if let Some(all) = all.as_object_mut() {
            merge(all.entry(key).or_insert_with(|| json!({})), fields);
        }
    }
}

fn select(live: &Json, owned: &Json, atomic: &mut Vec<(String, Json)>) -> Json {
    match live {
        Json::Object(members) => {
            let mut selected = Map::new();
            for (field, member) in members {
                let Some(inner) = owned.get(format!("f:{field}")) else {
                    continue;
                };
                if inner.as_object().is_some_and(|inner| !inner.is_empty()) {
                    selected.insert(field.clone(), select(member, inner, atomic));
                } else if !(member.is_object() && GRANULAR.contains(&field.as_str())) {
                    if member.is_object() || member.is_array() {
                        atomic.push((field.clone(), member.clone()));
                    }
                    selected.insert(field.clone(), member.clone());
                }
            }
            Json::Object(selected)
        }
        Json::Array(elements) => elements
            .iter()
            .filter_map(|element| select_element(element, owned, atomic))
            .collect(),
        scalar => scalar.clone(),
    }
}

/// An element of a set is recorded as `v:` and its value, and one of a keyed list as `k:` and its keys.
fn select_element(element: &Json, owned: &Json, atomic: &mut Vec<(String, Json)>) -> Option<Json> {
    owned.as_object()?.iter().find_map(|(name, inner)| {
        let (form, text) = name.split_once(':')?;
        match (form, serde_json::from_str(text).ok()?) {
            ("v", value) if value == *element => Some(value),
            ("k", Json::Object(keys)) if keys.iter().all(|(key, value)| element[key] == *value) => {
                let mut selected = select(element, inner, atomic);
                selected.as_object_mut()?.extend(keys);
                Some(selected)
            }
            _ => None,
        }
    })
}

/// Whether `live` can be the object that `kubernetes_manifest` stored: the manager has applied it, and
/// no field that it still has contradicts the state. A field that someone has edited is no longer its.
pub fn agrees(manager: &str, live: &Json, stored: &Json) -> bool {
    let entries = managers(live);
    let has_applied = entries
        .iter()
        .any(|it| it["manager"] == manager && it["operation"] == "Apply");
    has_applied && is_consistent(&fields_of(manager, live).0, stored)
}

fn is_consistent(live: &Json, stored: &Json) -> bool {
    match (live, stored) {
        (Json::Object(members), Json::Object(others)) => {
            // The state wraps a value of dynamic type.
            let is_wrapped =
                others.len() == 2 && others.contains_key("type") && !members.contains_key("value");
            match others.get("value") {
                Some(value) if is_wrapped => is_consistent(live, value),
                _ => members
                    .iter()
                    .all(|(field, member)| is_consistent(member, &stored[field])),
            }
        }
        (Json::Array(elements), Json::Array(others)) => elements
            .iter()
            .all(|element| others.iter().any(|other| is_consistent(element, other))),
        (Json::String(text), Json::String(other)) => text == other,
        (Json::Bool(flag), Json::Bool(other)) => flag == other,
        (Json::Number(number), Json::Number(other)) => number.as_f64() == other.as_f64(),
        // The state has null for what it ignores, and text for a number that may also be a name.
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fields_of_others_are_left_out() {
        let owned = json!({"f:spec": {"f:args": {}, "f:resources": {}, "f:env": {r#"k:{"name":"A"}"#: {".": {}, "f:value": {}}}}});
        let live = json!({
            "metadata": {"managedFields": [{"manager": "old", "fieldsV1": owned}]},
            "spec": {
                "args": ["a"], "replicas": 3, "resources": {"limits": {"cpu": "1"}},
                "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}],
            },
        });
        let (fields, atomic) = fields_of("old", &live);
        assert_eq!(
            fields,
            json!({"spec": {"args": ["a"], "env": [{"name": "A", "value": "1"}]}})
        );
        assert_eq!(atomic, [("args".to_owned(), json!(["a"]))]);
        assert_eq!(fields_of("other", &live).0, json!({}));
    }
}
