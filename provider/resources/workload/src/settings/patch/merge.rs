//! Kubernetes' strategic merge, for the types of a pod template. Maps are merged, null removes, and a list is replaced
//! unless its elements have a merge key.

use super::BadPatch;
use harmony_kubernetes::Object;
use serde_json::{Value as Json, json};

const DIRECTIVE: &str = "$patch";

/// Of the fields of each group, a probe, a hook or a variable has only one. A patch that sets one removes the others, since
/// its author cannot see what we have set.
const ALTERNATIVES: [&[&str]; 2] = [
    &["exec", "httpGet", "tcpSocket", "grpc", "sleep"],
    &["value", "valueFrom"],
];

/// The field that identifies an element of the list with this name: its `patchMergeKey` in `core/v1`.
fn merge_key(list: &str) -> Option<&'static str> {
    Some(match list {
        "containers" | "initContainers" | "env" | "volumes" | "imagePullSecrets" => "name",
        "resourceClaims" | "schedulingGates" => "name",
        "ports" => "containerPort",
        "volumeMounts" => "mountPath",
        "volumeDevices" => "devicePath",
        "hostAliases" => "ip",
        "topologySpreadConstraints" => "topologyKey",
        _ => return None,
    })
}

/// Whether the patch's elements come first, as all do with kubectl. That lets `derived_env` refer to its variables.
/// In the other lists ours stay in front, which keeps our container the default one.
fn is_prepended(list: &str) -> bool {
    matches!(list, "env" | "imagePullSecrets")
}

/// Whether this element says that the patch's other elements replace the list.
fn replaces_list(element: &Json) -> bool {
    *element == json!({DIRECTIVE: "replace"})
}

/// The maps whose keys are the user's own, and so are neither directives nor lists.
fn is_free_form(field: &str) -> bool {
    matches!(
        field,
        "labels" | "annotations" | "nodeSelector" | "matchLabels" | "volumeAttributes"
    )
}

pub fn validate(patch: &Json) -> Result<(), BadPatch> {
    for (name, value) in patch.as_object().into_iter().flatten() {
        if name.starts_with('$') && (name != DIRECTIVE || value != "delete" && value != "replace") {
            return Err(BadPatch::Directive(format!("This use of `{name}`")));
        }
        if let Some(key) = merge_key(name).filter(|_| !value.is_null()) {
            let has_key = |element: &Json| !element[key].is_null() || replaces_list(element);
            if !value.as_array().is_some_and(|all| all.iter().all(has_key)) {
                return Err(BadPatch::NoMergeKey(name.clone(), key));
            }
        }
        if !is_free_form(name) {
            validate(value)?;
        }
    }
    patch.items("").iter().try_for_each(validate)
}

pub fn merge(target: &mut Json, patch: &Json) {
    let Json::Object(fields) = patch else {
        *target = patch.clone();
        return;
    };
    if !target.is_object() || fields.contains_key(DIRECTIVE) {
        *target = json!({});
    }
    if patch[DIRECTIVE] == "delete" {
        return;
    }
    for (name, value) in fields.iter().filter(|(name, _)| *name != DIRECTIVE) {
        match (value, merge_key(name)) {
            (Json::Null, _) => drop(target.as_object_mut().map(|it| it.remove(name))),
            (Json::Array(elements), Some(key)) => {
                target[name] = merged_list(name, key, target[name].items(""), elements).into();
            }
            _ => {
                if !is_free_form(name) {
                    remove_alternatives(&mut target[name], value);
                }
                merge(&mut target[name], value);
            }
        }
    }
}

fn remove_alternatives(target: &mut Json, patch: &Json) {
    for group in ALTERNATIVES {
        if let Json::Object(fields) = target
            && group.iter().any(|name| !patch[name].is_null())
        {
            fields.retain(|name, _| !group.contains(&&**name) || !patch[name].is_null());
        }
    }
}

fn merged_list(list: &str, key: &str, ours: &[Json], patch: &[Json]) -> Vec<Json> {
    let mut merged = match patch.iter().any(replaces_list) {
        true => Vec::new(),
        false => ours.to_vec(),
    };
    let elements = || patch.iter().filter(|it| !replaces_list(it));
    for element in elements() {
        let found = merged.iter().position(|it| it[key] == element[key]);
        match found {
            _ if element[DIRECTIVE] == "delete" => merged.retain(|it| it[key] != element[key]),
            Some(index) => {
                remove_alternatives(&mut merged[index], element);
                merge(&mut merged[index], element);
            }
            None => {
                let mut new = Json::Null;
                merge(&mut new, element);
                merged.push(new);
            }
        }
    }
    if is_prepended(list) {
        let position = |it: &Json| elements().position(|element| element[key] == it[key]);
        merged.sort_by_key(|it| position(it).unwrap_or(usize::MAX));
    }
    merged
}

/// Takes out of a patched `target` the elements that the patch has moved to the front. Patching puts them back.
pub fn remove_elements(target: &mut Json, patch: &Json) {
    for (name, value) in patch.as_object().into_iter().flatten() {
        match (target.get_mut(name), merge_key(name)) {
            (Some(Json::Array(elements)), Some(key)) => elements.retain_mut(|element| {
                let patch = value.items("").iter().find(|it| it[key] == element[key]);
                patch.inspect(|patch| remove_elements(element, patch));
                patch.is_none() || !is_prepended(name)
            }),
            (Some(member), _) => remove_elements(member, value),
            (None, _) => {}
        }
    }
}
