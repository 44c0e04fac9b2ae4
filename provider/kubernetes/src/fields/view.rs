//! A live object, cut down to our fields.

use super::baseline::{DROPPED, REPEATS, digest, repeats_digest};
use super::elements::Pair;
use super::leftover::{is_empty, leftover_elements, leftover_fields};
use super::order::{is_order_kept, live_order};
use super::place::{Place, Shape, set_members};
use super::stored_form::is_stored_form;
use super::{Baseline, NULL_VALUE, stated};
use crate::Object;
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
        let order = match is_order_kept(self.uid, &pairs, place) {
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
            if repeats_digest(self.uid, &repeats).is_some_and(|it| place.recorded[REPEATS] != it) {
                seen.extend(repeats);
            }
        }
        seen
    }
}

/// The desired elements that a live set has, and any more that we once applied.
pub(super) fn set_view(desired: &Json, live: &Json, place: &Place<'_>) -> Json {
    let (wanted, live) = (desired.items(""), live.items(""));
    let leftover = set_members(place.ours).filter(|it| !wanted.contains(it));
    let all = wanted.iter().cloned().chain(leftover);
    all.filter(|it| live.contains(it)).collect()
}
