//! The order of our elements in a keyed list. It counts, since a variable can name only those before it,
//! and init containers run in turn.

use super::Baseline;
use super::baseline::{ORDER, digest};
use super::elements::Pair;
use super::place::{Place, Shape};
use crate::Object;
use serde_json::{Value as Json, json};

/// The digest of the order of our elements, unless that is the desired one.
pub(super) fn order_digest(uid: &str, pairs: &[Pair<'_>]) -> Option<String> {
    let order = live_order(pairs);
    let identities = || json!(Vec::from_iter(pairs.iter().map(|pair| &pair.identity)));
    (!order.is_sorted()).then(|| digest(uid, &identities(), &json!(order)))
}

/// Whether the live order is no drift. That of an object which we have never written is not ours yet.
pub(super) fn is_order_kept(uid: &str, pairs: &[Pair<'_>], place: &Place<'_>) -> bool {
    let differs = |it: String| place.recorded[ORDER] != it.as_str();
    !place.has_baseline && !place.is_ours() || !order_digest(uid, pairs).is_some_and(differs)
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
    fn sorted(uid: &str, desired: &Json, before: &Json, live: &Json, place: &Place<'_>) -> Json {
        match (place.shape(desired), desired) {
            (Shape::Map, Json::Object(wanted)) => wanted
                .iter()
                .map(|(name, it)| {
                    (
                        name,
                        sorted(uid, it, &before[name], &live[name], &place.field(name)),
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
                let order = match is_same && is_order_kept(uid, &pairs, place) {
                    true => live_order(&pairs),
                    false => (0..pairs.len()).collect(),
                };
                let element = |pair: &Pair<'_>| {
                    let was = earlier.iter().find(|it| it.identity == pair.identity);
                    let live = pair.found.map_or(&Json::Null, |i| &live[i]);
                    sorted(
                        uid,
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
    sorted(
        live.uid(),
        desired,
        before,
        live,
        &Place::root(live, baseline),
    )
}
