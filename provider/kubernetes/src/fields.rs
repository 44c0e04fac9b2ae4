//! Our fields in an object that others write to as well.
//!
//! A desired object is JSON in which null means "must be absent". That is for a field which would override or
//! contradict one of ours, such as a container's `command` beside our `args`.

mod place;

use crate::Object;
use place::Place;
use serde_json::{Map, Value as Json};
use std::borrow::Cow;

/// The one field manager of all our writes.
pub const MANAGER: &str = "harmony";
/// The prefix of labels and annotations that are bookkeeping, and so no part of any comparison.
pub const STAMP_PREFIX: &str = "terraform-provider-harmony/";

/// Stands for the field record inside a list that is one value, and is ours.
const ALL_OURS: Json = Json::Bool(true);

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
        Json::Object(members) => members
            .values()
            .all(|member| member.is_null() || is_zero(member)),
        _ => *value == false || *value == 0 || *value == "",
    }
}

/// A desired object without its nulls: what we send, and what we show.
pub fn stated(desired: &Json) -> Json {
    match desired {
        Json::Object(members) => members
            .iter()
            .filter(|(_, v)| !v.is_null())
            .map(|(k, v)| (k, stated(v)))
            .collect(),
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
        || entries
            .iter()
            .any(|entry| !is_our_apply(entry) && entry["subresource"] != "status")
        || forbids_default(desired, live, applied(live), Place::default())
}

fn forbids_default(desired: &Json, live: &Json, applied: &Json, place: Place<'_>) -> bool {
    match (desired, live) {
        (Json::Null, _) => !live.is_null() && applied.is_null(),
        (Json::Object(wanted), Json::Object(_)) if *applied != ALL_OURS => {
            wanted.iter().any(|(key, wanted)| {
                forbids_default(
                    wanted,
                    &live[key],
                    &applied[format!("f:{key}")],
                    place.enter(key),
                )
            })
        }
        (Json::Array(wanted), Json::Array(elements)) if place.merges(wanted) => {
            wanted.iter().any(|wanted| {
                let element = place.find(elements, wanted).map(|i| &elements[i]);
                element.is_some_and(|element| {
                    forbids_default(wanted, element, entry(applied, element), place)
                })
            })
        }
        _ => false,
    }
}

/// `live`, cut down to the fields of `desired` and any more that we once applied. Equal amounts keep the
/// desired spelling, so the result equals [`stated`]`(desired)` exactly when nothing has drifted.
pub fn project(desired: &Json, live: &Json) -> Json {
    view(
        desired,
        &as_submitted(live, desired),
        applied(live),
        Place::default(),
    )
}

/// `live` without the tolerations that the server gives a Pod, which it adds again at each write.
fn as_submitted<'a>(live: &'a Json, desired: &Json) -> Cow<'a, Json> {
    const AT: &str = "/spec/tolerations";
    let is_given = |toleration: &Json| {
        let key = toleration.text("/key");
        key.starts_with("node.kubernetes.io/") && desired.item(AT, "key", key).is_null()
    };
    let mut live = Cow::Borrowed(live);
    if live["kind"] == "Pod" && !desired.items(AT).is_empty() {
        let tolerations = live.to_mut().pointer_mut(AT).and_then(Json::as_array_mut);
        tolerations
            .into_iter()
            .for_each(|all| all.retain(|toleration| !is_given(toleration)));
    }
    live
}

fn view(desired: &Json, live: &Json, applied: &Json, place: Place<'_>) -> Json {
    match (desired, live) {
        (Json::Object(wanted), Json::Object(members)) if !place.is_whole() => {
            let mut seen = Map::new();
            for (key, wanted) in wanted {
                let applied = if *applied == ALL_OURS {
                    applied
                } else {
                    &applied[format!("f:{key}")]
                };
                // Had someone removed it, it would no longer be on record as ours.
                let was_dropped = is_zero(wanted) && !applied.is_null();
                match members.get(key).filter(|member| !member.is_null()) {
                    Some(member) => {
                        seen.insert(key.clone(), view(wanted, member, applied, place.enter(key)))
                    }
                    None if was_dropped || is_blank(key, wanted) && !wanted.is_null() => {
                        seen.insert(key.clone(), stated(wanted))
                    }
                    None => None,
                };
            }
            for (key, member) in members.iter().filter(|(key, _)| !wanted.contains_key(*key)) {
                if !key.starts_with(STAMP_PREFIX)
                    && let Some(applied) = applied.get(format!("f:{key}"))
                {
                    seen.extend(
                        leftover(member, applied, place.enter(key))
                            .map(|member| (key.clone(), member)),
                    );
                }
            }
            Json::Object(seen)
        }
        (Json::Array(wanted), Json::Array(elements)) if place.field == "finalizers" => wanted
            .iter()
            .filter(|wanted| elements.contains(wanted))
            .cloned()
            .collect(),
        (Json::Array(wanted), Json::Array(elements)) if place.merges(wanted) => {
            let mut pairs: Vec<_> = wanted
                .iter()
                .filter_map(|wanted| Some((wanted, place.find(elements, wanted)?)))
                .collect();
            if place.is_ordered(wanted) {
                pairs.sort_by_key(|(_, i)| *i);
            }
            let ours = pairs.iter().map(|(wanted, i)| {
                view(wanted, &elements[*i], entry(applied, &elements[*i]), place)
            });
            let others = elements
                .iter()
                .enumerate()
                .filter(|(i, _)| pairs.iter().all(|(_, paired)| paired != i));
            let leftovers =
                others.filter_map(|(_, element)| leftover(element, entry(applied, element), place));
            ours.chain(leftovers).collect()
        }
        (Json::Array(wanted), Json::Array(elements)) => {
            let each = |(i, element)| {
                view(
                    wanted.get(i).unwrap_or(&Json::Null),
                    element,
                    entry(applied, element),
                    place,
                )
            };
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
        let identity = key
            .strip_prefix("k:")
            .and_then(|key| serde_json::from_str::<Map<String, Json>>(key).ok());
        identity.is_some_and(|identity| {
            identity
                .iter()
                .all(|(field, value)| element[field] == *value)
        })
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
    let submitted = as_submitted(live, desired);
    let next = lay(
        &submitted,
        &project(before, live),
        desired,
        Place::default(),
    );
    if next == *submitted {
        live.clone()
    } else {
        next
    }
}

fn lay(live: &Json, ours: &Json, desired: &Json, place: Place<'_>) -> Json {
    match (desired, live) {
        (Json::Object(wanted), Json::Object(members)) if !place.is_whole() => {
            let mut next = members.clone();
            let dropped = ours
                .as_object()
                .into_iter()
                .flatten()
                .filter(|(key, _)| !wanted.contains_key(*key));
            for (key, ours) in dropped {
                let place = place.enter(key);
                // Others may have entries of their own in these.
                let nothing = match ours {
                    Json::Object(_) if matches!(place.field, "labels" | "annotations" | "data") => {
                        Map::new().into()
                    }
                    Json::Array(elements)
                        if place.merges(elements) || place.field == "finalizers" =>
                    {
                        Json::Array(Vec::new())
                    }
                    _ => Json::Null,
                };
                let rest = next
                    .remove(key)
                    .map(|member| lay(&member, ours, &nothing, place));
                next.extend(
                    rest.filter(|rest| *rest != nothing)
                        .map(|rest| (key.clone(), rest)),
                );
            }
            for (key, wanted) in wanted {
                match members.get(key) {
                    _ if wanted.is_null() => next.remove(key),
                    Some(member) => next.insert(
                        key.clone(),
                        lay(member, &ours[key], wanted, place.enter(key)),
                    ),
                    None if is_blank(key, wanted)
                        && matches!(key.as_str(), "value" | "labels" | "annotations") =>
                    {
                        None
                    }
                    None => next.insert(key.clone(), stated(wanted)),
                };
            }
            Json::Object(next)
        }
        (Json::Array(wanted), Json::Array(elements)) if place.field == "finalizers" => {
            let kept = elements
                .iter()
                .filter(|element| wanted.contains(element) || !ours.items("").contains(element));
            kept.chain(wanted.iter().filter(|wanted| !elements.contains(wanted)))
                .cloned()
                .collect()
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
            let added = wanted
                .iter()
                .filter(|wanted| place.find(elements, wanted).is_none())
                .map(stated);
            let next = kept.chain(added).collect();
            Json::Array(if place.is_ordered(wanted) {
                in_order(next, wanted, place)
            } else {
                next
            })
        }
        (Json::Array(wanted), Json::Array(elements)) if wanted.len() == elements.len() => {
            let pairs = elements.iter().zip(wanted).enumerate();
            let unchanged = pairs
                .into_iter()
                .all(|(i, (element, wanted))| lay(element, &ours[i], wanted, place) == *element);
            if unchanged {
                live.clone()
            } else {
                stated(desired)
            }
        }
        _ if place.same_amount(desired, live) => live.clone(),
        _ => stated(desired),
    }
}

/// Sorts those of `elements` that are `wanted` into that order, and leaves the others where they are.
fn in_order(mut elements: Vec<Json>, wanted: &[Json], place: Place<'_>) -> Vec<Json> {
    let slots: Vec<_> = (0..elements.len())
        .filter(|i| place.find(wanted, &elements[*i]).is_some())
        .collect();
    let mut ours: Vec<_> = slots.iter().map(|i| elements[*i].take()).collect();
    ours.sort_by_key(|element| place.find(wanted, element));
    slots
        .into_iter()
        .zip(ours)
        .for_each(|(i, element)| elements[i] = element);
    elements
}

#[cfg(test)]
mod tests;
