//! A live object, cut down to our fields.

use super::baseline::{DROPPED, ORDER, REPEATS, digest, order_digest};
use super::elements::{Pair, is_named};
use super::place::{Place, Shape, identities, set_members};
use super::{Baseline, NULL_VALUE, STAMP_PREFIX, stated};
use crate::{Object, Quantity};
use serde_json::{Map, Value as Json};

/// `live`, cut down to the fields of `desired` and any more that we once applied. A value that is as our
/// last write left it has the desired spelling, so the result equals [`stated`]`(desired)` exactly when
/// nothing has drifted.
pub fn project(desired: &Json, live: &Json, baseline: Option<&Baseline>) -> Json {
    let viewer = Viewer {
        uid: live.uid(),
        shows_own_changes: true,
        shows_removals: true,
    };
    let seen = viewer.view(desired, live, &Place::root(live, baseline));
    seen.unwrap_or_default()
}

/// `desired`, with only the changes that others have made to `live`. What a failed or killed update of
/// ours has written is left out.
pub fn edited(
    desired: &Json,
    live: &Json,
    baseline: Option<&Baseline>,
    with_removals: bool,
) -> Json {
    let viewer = Viewer {
        uid: live.uid(),
        shows_own_changes: false,
        shows_removals: with_removals,
    };
    let seen = viewer.view(desired, live, &Place::root(live, baseline));
    seen.unwrap_or_default()
}

struct Viewer<'a> {
    uid: &'a str,
    shows_own_changes: bool,
    shows_removals: bool,
}

impl Viewer<'_> {
    /// `None` if the place is empty.
    fn view(&self, desired: &Json, live: &Json, place: &Place<'_>) -> Option<Json> {
        let seen = match (place.shape(desired), desired) {
            (Shape::Map, Json::Object(wanted)) if live.is_object() || live.is_null() => {
                Json::Object(self.fields(wanted, live, place))
            }
            (Shape::Keyed, Json::Array(wanted)) if live.is_array() || live.is_null() => {
                Json::Array(self.elements(wanted, live.items(""), place))
            }
            (Shape::Set, _) => return self.value(desired, &set_view(desired, live, place), place),
            _ => return self.value(desired, live, place),
        };
        (!live.is_null() || !is_empty(&seen) || seen == stated(desired)).then_some(seen)
    }

    fn value(&self, desired: &Json, live: &Json, place: &Place<'_>) -> Option<Json> {
        let sent = stated(desired);
        let is_unchanged = sent == *live
            || place
                .recorded
                .as_str()
                .is_some_and(|it| it == digest(self.uid, &sent, live))
            || !place.has_baseline && is_stored_form(&sent, live, place.is_ours())
            || !self.shows_own_changes && place.is_only_ours()
            || !self.shows_removals && live.is_null();
        match is_unchanged {
            true => (!desired.is_null()).then_some(sent),
            false => (!live.is_null()).then(|| live.clone()),
        }
    }

    fn fields(
        &self,
        wanted: &Map<String, Json>,
        live: &Json,
        place: &Place<'_>,
    ) -> Map<String, Json> {
        let mut seen = Map::new();
        for (name, desired) in wanted {
            let member = match (desired, live.get(name)) {
                (Json::Null, None) => None,
                (Json::String(_) | Json::Number(_) | Json::Bool(_), Some(same))
                    if same == desired =>
                {
                    Some(same.clone())
                }
                // To a chart, a null and a missing value differ.
                (_, None) if desired == NULL_VALUE => {
                    (place.field(name).recorded == DROPPED).then_some(Json::Null)
                }
                _ => self.view(desired, &live[name], &place.field(name)),
            };
            seen.extend(member.map(|member| (name.clone(), member)));
        }
        if self.shows_own_changes {
            let mut rest = leftover_fields(live, place.ours, |name| !wanted.contains_key(name));
            seen.append(&mut rest);
        }
        seen
    }

    fn elements(&self, wanted: &[Json], live: &[Json], place: &Place<'_>) -> Vec<Json> {
        let pairs = place.pairs(wanted, live);
        let order = match self.is_order_kept(&pairs, place) {
            true => (0..pairs.len()).collect(),
            false => live_order(&pairs),
        };
        let view = |pair: &Pair<'_>| match (pair.found, pair.renamed) {
            (Some(i), _) => self.view(pair.desired, &live[i], &pair.place),
            (None, Some(i)) => {
                let identity = place.identity(&live[i]);
                let mut seen = self.view(pair.desired, &live[i], &place.element(&identity))?;
                seen.as_object_mut()?.extend(identity);
                Some(seen)
            }
            (None, None) if self.shows_removals && !pair.place.recorded.is_string() => None,
            (None, None) => self.value(pair.desired, &Json::Null, &pair.place),
        };
        let mut seen: Vec<_> = order.into_iter().filter_map(|i| view(&pairs[i])).collect();
        if self.shows_own_changes {
            let repeats = place.repeats(&pairs, live);
            let is_unpaired = |i: &usize| {
                pairs.iter().all(|pair| pair.found != Some(*i)) && !repeats.contains(&live[*i])
            };
            let unpaired = (0..live.len()).filter(is_unpaired);
            seen.extend(leftover_elements(unpaired.map(|i| &live[i]), place.ours));
            if !repeats.is_empty()
                && place.recorded[REPEATS] != digest(self.uid, &Json::Null, &repeats.clone().into())
            {
                seen.extend(repeats);
            }
        }
        seen
    }

    /// The order counts, since a variable can name only those before it, and init containers run in turn.
    /// That of an object which we have never written is not ours yet.
    fn is_order_kept(&self, pairs: &[Pair<'_>], place: &Place<'_>) -> bool {
        let differs = |it: String| place.recorded[ORDER] != it.as_str();
        !place.has_baseline && !place.is_ours()
            || !order_digest(self.uid, pairs).is_some_and(differs)
    }
}

/// The positions of the pairs, in the order of their live elements. One that is missing stays where it is.
pub(super) fn live_order(pairs: &[Pair<'_>]) -> Vec<usize> {
    let position = |i: &usize| pairs[*i].found.or(pairs[*i].renamed);
    let slots: Vec<_> = (0..pairs.len()).filter(|i| position(i).is_some()).collect();
    let mut sorted = slots.clone();
    sorted.sort_by_key(position);
    let mut order: Vec<_> = (0..pairs.len()).collect();
    slots
        .into_iter()
        .zip(sorted)
        .for_each(|(slot, i)| order[slot] = i);
    order
}

/// `desired`, with the elements of each list in their live order where that is no drift and `before` has
/// the same elements. To sort them would restart the pods of an imported workload.
pub fn in_live_order(
    desired: &Json,
    before: &Json,
    live: &Json,
    baseline: Option<&Baseline>,
) -> Json {
    fn sorted(
        viewer: &Viewer<'_>,
        desired: &Json,
        before: &Json,
        live: &Json,
        place: &Place<'_>,
    ) -> Json {
        match (place.shape(desired), desired) {
            (Shape::Map, Json::Object(wanted)) => wanted
                .iter()
                .map(|(name, it)| {
                    (
                        name,
                        sorted(viewer, it, &before[name], &live[name], &place.field(name)),
                    )
                })
                .collect(),
            (Shape::Keyed, Json::Array(wanted)) => {
                let pairs = place.pairs(wanted, live.items(""));
                let earlier = place.pairs(before.items(""), live.items(""));
                let is_same = pairs
                    .iter()
                    .map(|it| &it.identity)
                    .eq(earlier.iter().map(|it| &it.identity));
                let order = match is_same && viewer.is_order_kept(&pairs, place) {
                    true => live_order(&pairs),
                    false => (0..pairs.len()).collect(),
                };
                let element = |pair: &Pair<'_>| {
                    let was = earlier.iter().find(|it| it.identity == pair.identity);
                    let live = pair.found.map_or(&Json::Null, |i| &live[i]);
                    sorted(
                        viewer,
                        pair.desired,
                        was.map_or(&Json::Null, |it| it.desired),
                        live,
                        &pair.place,
                    )
                };
                order.into_iter().map(|i| element(&pairs[i])).collect()
            }
            _ => desired.clone(),
        }
    }
    let viewer = Viewer {
        uid: live.uid(),
        shows_own_changes: true,
        shows_removals: true,
    };
    sorted(&viewer, desired, before, live, &Place::root(live, baseline))
}

/// `live` without the elements that others have added to our lists, and to the lists within our elements.
pub fn without_added_elements(live: &Json) -> Json {
    fn strip(value: &mut Json, place: &Place<'_>, is_in_our_element: bool) {
        match (place.shape(value), value) {
            (Shape::Map, Json::Object(members)) => {
                for (name, member) in members {
                    strip(member, &place.field(name), is_in_our_element);
                }
            }
            (Shape::Keyed, Json::Array(elements)) if place.is_ours() || is_in_our_element => {
                elements.retain_mut(|element| {
                    let place = place.element(&place.identity(element));
                    strip(element, &place, true);
                    place.is_ours()
                });
            }
            _ => {}
        }
    }
    let mut stripped = live.clone();
    if let Some(spec) = stripped.get_mut("spec") {
        strip(spec, &Place::root(live, None).field("spec"), false);
    }
    stripped
}

/// The desired elements that a live set has, and any more that we once applied.
pub(super) fn set_view(desired: &Json, live: &Json, place: &Place<'_>) -> Json {
    let (wanted, live) = (desired.items(""), live.items(""));
    let leftover = set_members(place.ours).filter(|it| !wanted.contains(it));
    let all = wanted.iter().cloned().chain(leftover);
    all.filter(|it| live.contains(it)).collect()
}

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

fn leftover_fields(live: &Json, ours: &Json, counts: impl Fn(&str) -> bool) -> Map<String, Json> {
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

fn leftover_elements<'a>(live: impl IntoIterator<Item = &'a Json>, ours: &Json) -> Vec<Json> {
    let element = |element: &Json| {
        let (_, node) = identities(ours).find(|(identity, _)| is_named(element, identity))?;
        leftover(element, node)
    };
    live.into_iter().filter_map(element).collect()
}

fn is_empty(value: &Json) -> bool {
    value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
}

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
