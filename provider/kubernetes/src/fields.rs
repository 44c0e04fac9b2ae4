//! Our fields in an object that others write to as well.
//!
//! A desired object is JSON in which null means "must be absent". That is for a field which would override or
//! contradict one of ours, such as a container's `command` beside our `args`.

use crate::{Object, Quantity};
use serde_json::{Map, Value as Json};

/// The one field manager of all our writes.
pub const MANAGER: &str = "harmony";
/// The prefix of labels and annotations that are bookkeeping, and so no part of any comparison.
pub const STAMP_PREFIX: &str = "terraform-provider-harmony/";

/// The maps whose values are amounts, which the server respells.
const AMOUNT_MAPS: [&str; 9] =
    ["requests", "limits", "hard", "capacity", "max", "min", "default", "defaultRequest", "maxLimitRequestRatio"];
/// Stands for the field record inside a list that is one value, and is ours.
const ALL_OURS: Json = Json::Bool(true);

/// The last two field names on the way to a value, which say how to compare it.
#[derive(Clone, Copy, Default)]
struct Place<'a> {
    parent: &'a str,
    field: &'a str,
}

impl<'a> Place<'a> {
    fn enter(self, field: &'a str) -> Self {
        Self { parent: self.field, field }
    }

    /// For a list that the server merges, the fields of which any one identifies an element. Other lists are
    /// one value, in which an added element is a change.
    fn merge_keys(self) -> &'static [&'static str] {
        match self.field {
            "containers" | "env" | "volumes" | "imagePullSecrets" | "webhooks" => &["name"],
            "volumeMounts" => &["mountPath"],
            "ports" => &["name", "port", "containerPort"],
            _ => &[],
        }
    }

    fn merges(self, elements: &[Json]) -> bool {
        let keys = self.merge_keys();
        !keys.is_empty() && elements.iter().all(|element| keys.iter().any(|key| !element[key].is_null()))
    }

    fn find(self, among: &[Json], wanted: &Json) -> Option<usize> {
        let keys = self.merge_keys().iter().filter(|key| !wanted[key].is_null());
        // One port number can be listed for both TCP and UDP.
        let protocol = |port: &Json| port["protocol"].as_str().unwrap_or("TCP").to_owned();
        let fits = |key: &str, element: &Json| {
            element[key] == wanted[key] && (key == "name" || protocol(element) == protocol(wanted))
        };
        keys.into_iter().find_map(|key| among.iter().position(|element| fits(key, element)))
    }

    /// Whether a map is one value: any added key changes what a selector selects.
    fn is_whole(self) -> bool {
        matches!(self.field, "selector" | "nodeSelector")
    }

    fn same_amount(self, a: &Json, b: &Json) -> bool {
        let amount =
            |value: &Json| value.as_str().map_or_else(|| value.to_string(), Into::into).parse::<Quantity>().ok();
        let holds_amount = AMOUNT_MAPS.contains(&self.parent)
            || matches!(self.field, "sizeLimit" | "averageValue" | "divisor" | "memoryTarget");
        holds_amount && amount(a).is_some_and(|a| Some(a) == amount(b))
    }
}

/// Whether the server stores this field as nothing. An empty text in a map, such as a label's, is something.
fn is_blank(field: &str, value: &Json) -> bool {
    match value {
        Json::String(text) => text.is_empty() && field == "value",
        Json::Array(elements) => elements.is_empty(),
        Json::Object(members) => members.values().all(|member| is_blank("", member)),
        other => other.is_null(),
    }
}

/// Built-in kinds drop most fields that have such a value.
fn is_zero(value: &Json) -> bool {
    match value {
        Json::Object(members) => members.values().all(|member| member.is_null() || is_zero(member)),
        _ => *value == false || *value == 0 || *value == "",
    }
}

/// A desired object without its nulls: what we send, and what we show.
pub fn stated(desired: &Json) -> Json {
    match desired {
        Json::Object(members) => members.iter().filter(|(_, v)| !v.is_null()).map(|(k, v)| (k, stated(v))).collect(),
        Json::Array(elements) => elements.iter().map(stated).collect(),
        other => other.clone(),
    }
}

/// The server's record of the fields that we have applied to `live`, or null.
pub fn applied(live: &Json) -> &Json {
    live.items("/metadata/managedFields")
        .iter()
        .find(|entry| is_our_apply(entry))
        .map_or(&Json::Null, |e| &e["fieldsV1"])
}

fn is_our_apply(entry: &Json) -> bool {
    entry["manager"] == MANAGER && entry["operation"] == "Apply"
}

/// Whether a server-side apply could leave something in `live` that has to go: another manager's field, or a default.
pub(crate) fn outlasts_apply(desired: &Json, live: &Json) -> bool {
    let entries = live.items("/metadata/managedFields");
    entries.is_empty()
        || entries.iter().any(|entry| !is_our_apply(entry) && entry["subresource"] != "status")
        || forbids_default(desired, live, applied(live), Place::default())
}

fn forbids_default(desired: &Json, live: &Json, applied: &Json, place: Place<'_>) -> bool {
    match (desired, live) {
        (Json::Null, _) => !live.is_null() && applied.is_null(),
        (Json::Object(wanted), Json::Object(_)) if *applied != ALL_OURS => wanted
            .iter()
            .any(|(key, wanted)| forbids_default(wanted, &live[key], &applied[format!("f:{key}")], place.enter(key))),
        (Json::Array(wanted), Json::Array(elements)) if place.merges(wanted) => wanted.iter().any(|wanted| {
            let element = place.find(elements, wanted).map(|i| &elements[i]);
            element.is_some_and(|element| forbids_default(wanted, element, entry(applied, element), place))
        }),
        _ => false,
    }
}

/// `live`, cut down to the fields of `desired` and any more that we once applied. Equal amounts keep the
/// desired spelling, so the result equals [`stated`]`(desired)` exactly when nothing has drifted.
pub fn project(desired: &Json, live: &Json) -> Json {
    view(desired, live, applied(live), Place::default())
}

fn view(desired: &Json, live: &Json, applied: &Json, place: Place<'_>) -> Json {
    match (desired, live) {
        (Json::Object(wanted), Json::Object(members)) if !place.is_whole() => {
            let mut seen = Map::new();
            for (key, wanted) in wanted {
                let applied = if *applied == ALL_OURS { applied } else { &applied[format!("f:{key}")] };
                // Had someone removed it, it would no longer be on record as ours.
                let was_dropped = is_zero(wanted) && !applied.is_null();
                match members.get(key).filter(|member| !member.is_null()) {
                    Some(member) => seen.insert(key.clone(), view(wanted, member, applied, place.enter(key))),
                    None if was_dropped || is_blank(key, wanted) && !wanted.is_null() => {
                        seen.insert(key.clone(), stated(wanted))
                    }
                    None => None,
                };
            }
            for (key, member) in members.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
                if let Some(applied) = applied.get(format!("f:{key}")).filter(|_| !key.starts_with(STAMP_PREFIX)) {
                    seen.extend(leftover(member, applied, place.enter(key)).map(|member| (key.clone(), member)));
                }
            }
            Json::Object(seen)
        }
        (Json::Array(wanted), Json::Array(elements)) if place.field == "finalizers" => {
            wanted.iter().filter(|wanted| elements.contains(wanted)).cloned().collect()
        }
        (Json::Array(wanted), Json::Array(elements)) if place.merges(wanted) => {
            let pairs: Vec<_> =
                wanted.iter().filter_map(|wanted| Some((wanted, place.find(elements, wanted)?))).collect();
            let ours =
                pairs.iter().map(|(wanted, i)| view(wanted, &elements[*i], entry(applied, &elements[*i]), place));
            let others = elements.iter().enumerate().filter(|(i, _)| pairs.iter().all(|(_, paired)| paired != i));
            let leftovers = others.filter_map(|(_, element)| leftover(element, entry(applied, element), place));
            ours.chain(leftovers).collect()
        }
        (Json::Array(wanted), Json::Array(elements)) => {
            let each =
                |(i, element)| view(wanted.get(i).unwrap_or(&Json::Null), element, entry(applied, element), place);
            elements.iter().enumerate().map(each).collect()
        }
        _ if place.same_amount(desired, live) => desired.clone(),
        _ => live.clone(),
    }
}

/// What we once applied of `live`, which is no longer desired: a failed or killed update leaves such fields.
fn leftover(live: &Json, applied: &Json, place: Place<'_>) -> Option<Json> {
    let nothing = match live {
        _ if applied.as_object()?.is_empty() => return Some(live.clone()),
        Json::Array(_) => Json::Array(Vec::new()),
        _ => Json::Object(Map::new()),
    };
    Some(view(&nothing, live, applied, place)).filter(|seen| *seen != nothing)
}

/// The part of a list's field record that is about `element`, or null.
fn entry<'a>(applied: &'a Json, element: &Json) -> &'a Json {
    if *applied == ALL_OURS || applied.as_object().is_some_and(Map::is_empty) {
        return &ALL_OURS;
    }
    let names_element = |key: &str| {
        let identity = key.strip_prefix("k:").and_then(|key| serde_json::from_str::<Map<String, Json>>(key).ok());
        identity.is_some_and(|identity| identity.iter().all(|(field, value)| element[field] == *value))
    };
    applied
        .as_object()
        .into_iter()
        .flatten()
        .find(|(key, _)| names_element(key))
        .map_or(&Json::Null, |(_, entry)| entry)
}

/// `live` as it should become: with the fields of `desired`, without those that only `before` has or that we
/// once applied, and with everyone else's untouched.
pub fn overlay(live: &Json, before: &Json, desired: &Json) -> Json {
    lay(live, &project(before, live), desired, Place::default())
}

fn lay(live: &Json, ours: &Json, desired: &Json, place: Place<'_>) -> Json {
    match (desired, live) {
        (Json::Object(wanted), Json::Object(members)) if !place.is_whole() => {
            let mut next = members.clone();
            let dropped = ours.as_object().into_iter().flatten().filter(|(key, _)| !wanted.contains_key(*key));
            for (key, ours) in dropped {
                let place = place.enter(key);
                // Others may have entries of their own in these.
                let nothing = match ours {
                    Json::Object(_) if matches!(place.field, "labels" | "annotations" | "data") => Map::new().into(),
                    Json::Array(elements) if place.merges(elements) || place.field == "finalizers" => {
                        Json::Array(Vec::new())
                    }
                    _ => Json::Null,
                };
                let rest = next.remove(key).map(|member| lay(&member, ours, &nothing, place));
                next.extend(rest.filter(|rest| *rest != nothing).map(|rest| (key.clone(), rest)));
            }
            for (key, wanted) in wanted {
                match members.get(key) {
                    _ if wanted.is_null() => next.remove(key),
                    Some(member) => next.insert(key.clone(), lay(member, &ours[key], wanted, place.enter(key))),
                    None if is_blank(key, wanted) && matches!(key.as_str(), "value" | "labels" | "annotations") => None,
                    None => next.insert(key.clone(), stated(wanted)),
                };
            }
            Json::Object(next)
        }
        (Json::Array(wanted), Json::Array(elements)) if place.field == "finalizers" => {
            let kept = elements.iter().filter(|element| wanted.contains(element) || !ours.items("").contains(element));
            kept.chain(wanted.iter().filter(|wanted| !elements.contains(wanted))).cloned().collect()
        }
        (Json::Array(wanted), Json::Array(elements)) if place.merges(wanted) => {
            let ours = ours.as_array().map_or(&[][..], Vec::as_slice);
            let kept = elements.iter().filter_map(|element| {
                let was = place.find(ours, element).map(|i| &ours[i]);
                match place.find(wanted, element) {
                    Some(i) => Some(lay(element, was.unwrap_or(&Json::Null), &wanted[i], place)),
                    None => was.is_none().then(|| element.clone()),
                }
            });
            kept.chain(wanted.iter().filter(|wanted| place.find(elements, wanted).is_none()).map(stated)).collect()
        }
        (Json::Array(wanted), Json::Array(elements)) if wanted.len() == elements.len() => {
            let pairs = elements.iter().zip(wanted).enumerate();
            let unchanged =
                pairs.into_iter().all(|(i, (element, wanted))| lay(element, &ours[i], wanted, place) == *element);
            if unchanged { live.clone() } else { stated(desired) }
        }
        _ if place.same_amount(desired, live) => live.clone(),
        _ => stated(desired),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn pod(container: Json) -> Json {
        json!({"spec": {"containers": [container]}})
    }

    #[test]
    fn defaults_additions_and_respelled_amounts_are_no_drift_and_cause_no_write() {
        let desired = pod(json!({
            "name": "app", "command": null, "resources": {"limits": {"cpu": "2000m", "memory": "8192Mi"}},
            "env": [{"name": "EMPTY", "value": ""}],
        }));
        let live = json!({"status": {}, "spec": {"dnsPolicy": "ClusterFirst", "containers": [
            {"name": "sidecar"},
            {"name": "app", "resources": {"limits": {"cpu": "2", "memory": "8Gi"}},
             "env": [{"name": "INJECTED", "value": "1"}, {"name": "EMPTY"}]},
        ]}});
        assert_eq!(project(&desired, &live), stated(&desired));
        assert_eq!(overlay(&live, &desired, &desired), live);
    }

    #[test]
    fn a_missing_label_is_drift_even_if_its_value_is_empty() {
        let desired = json!({"labels": {"a": ""}, "nodeSelector": {"gpu": ""}});
        assert_eq!(project(&desired, &json!({})), json!({}));
        assert_eq!(overlay(&json!({}), &desired, &desired), desired);
    }

    #[test]
    fn text_that_only_looks_like_an_amount_is_compared_as_text() {
        let (desired, live) = (json!({"data": {"n": "1000"}}), json!({"data": {"n": "1k"}}));
        assert_eq!(project(&desired, &live), live);
    }

    #[test]
    fn an_added_argument_selector_key_or_forbidden_field_is_drift_and_is_removed() {
        let desired = json!({"args": ["a"], "selector": {"app": "x"}, "command": null});
        let live = json!({"args": ["a", "b"], "selector": {"app": "x", "tier": "y"}, "command": ["sh"]});
        assert_eq!(project(&desired, &live), live);
        assert_eq!(overlay(&live, &desired, &desired), stated(&desired));
    }

    #[test]
    fn fields_left_by_a_failed_update_are_drift_but_stamps_are_not() {
        let desired = pod(json!({"name": "app", "env": [{"name": "A", "value": "1"}]}));
        let mut live = pod(json!({"name": "app", "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "2"}]}));
        let shown = live.clone();
        let variable = json!({".": {}, "f:name": {}, "f:value": {}});
        let owner = format!("{STAMP_PREFIX}owner");
        live["metadata"] = json!({"labels": {&owner: "1"}, "managedFields": [{"manager": MANAGER, "operation": "Apply", "fieldsV1": {
            "f:metadata": {"f:labels": {format!("f:{owner}"): {}}},
            "f:spec": {"f:containers": {r#"k:{"name":"app"}"#: {"f:env": {r#"k:{"name":"B"}"#: variable}}}},
        }}]});
        assert_eq!(project(&desired, &live), shown);
        assert_eq!(overlay(&live, &desired, &desired)["spec"], desired["spec"]);
    }

    #[test]
    fn what_left_the_configuration_goes_and_what_others_added_stays() {
        let before = json!({"labels": {"ours": "1"}, "env": [{"name": "OURS", "value": "1"}], "tls": {"a": 1}});
        let live = json!({
            "labels": {"ours": "edited", "theirs": "1"}, "tls": {"a": 1, "default": 2},
            "env": [{"name": "OURS", "value": "edited"}, {"name": "THEIRS"}],
        });
        assert_eq!(
            overlay(&live, &before, &json!({})),
            json!({"labels": {"theirs": "1"}, "env": [{"name": "THEIRS"}]})
        );
    }

    #[test]
    fn a_zero_that_the_server_dropped_is_no_drift_but_one_that_someone_removed_is() {
        let desired =
            json!({"spec": {"hostNetwork": false, "automount": false, "rules": [{"group": "", "verb": "get"}]}});
        let ours = json!({"f:spec": {"f:hostNetwork": {}, "f:rules": {}}});
        let record = json!([{"manager": MANAGER, "operation": "Apply", "fieldsV1": ours}]);
        let live = json!({"metadata": {"managedFields": record}, "spec": {"rules": [{"verb": "get"}]}});
        assert_eq!(
            project(&desired, &live),
            json!({"spec": {"hostNetwork": false, "rules": desired["spec"]["rules"]}})
        );
    }

    #[test]
    fn the_finalizers_of_others_are_no_drift_and_stay() {
        let (desired, live) = (json!({"finalizers": ["a"]}), json!({"finalizers": ["b", "a"]}));
        assert_eq!((project(&desired, &live), overlay(&live, &desired, &desired)), (desired.clone(), live.clone()));
        assert_eq!(overlay(&live, &desired, &json!({})), json!({"finalizers": ["b"]}));
    }

    #[test]
    fn one_port_number_can_serve_two_protocols() {
        let desired = json!({"ports": [{"containerPort": 53, "protocol": "UDP"}, {"containerPort": 53}]});
        let live =
            json!({"ports": [{"containerPort": 53, "protocol": "TCP"}, {"containerPort": 53, "protocol": "UDP"}]});
        assert_eq!((project(&desired, &live), overlay(&live, &desired, &desired)), (desired, live));
    }

    #[test]
    fn a_renumbered_port_is_put_back_and_not_added_twice() {
        let desired = json!({"ports": [{"name": "http", "port": 8000}]});
        let live = json!({"ports": [{"name": "http", "port": 9000, "protocol": "TCP"}]});
        let repaired = json!({"ports": [{"name": "http", "port": 8000, "protocol": "TCP"}]});
        assert_eq!(overlay(&live, &desired, &desired), repaired);
    }
}
