//! Which live element of a keyed list each desired one is.

use super::place::{Identity, Place, identities};
use super::stated;
use super::stored_form::is_stored_form;
use serde_json::Value as Json;

/// One desired element.
pub(super) struct Pair<'a> {
    pub desired: &'a Json,
    pub identity: Identity,
    pub place: Place<'a>,
    /// The position of the live element with its identity.
    pub found: Option<usize>,
    /// Otherwise, the position of what it became when someone edited its identity.
    pub renamed: Option<usize>,
}

pub(super) fn is_named(element: &Json, identity: &Identity) -> bool {
    identity.iter().all(|(key, value)| element[key] == *value)
}

impl<'a> Place<'a> {
    /// The names of the fields that identify an element of the list here.
    fn keys(&self) -> Vec<String> {
        let first = self.nodes().flat_map(identities).next();
        first
            .map(|(it, _)| it.into_iter().map(|(key, _)| key).collect())
            .unwrap_or_default()
    }

    /// The identity of a live element.
    pub fn identity(&self, element: &Json) -> Identity {
        identity_by(&self.keys(), element)
    }

    /// Pairs the `desired` elements with the `live` ones.
    pub fn pairs(&self, desired: &'a [Json], live: &[Json]) -> Vec<Pair<'a>> {
        let keys = self.keys();
        let given: Vec<_> = desired
            .iter()
            .map(|element| identity_by(&keys, element))
            .collect();
        // The server fills in a key that has a default, such as a port's protocol.
        let completed = |partial: &Identity| {
            let mut known = self.nodes().flat_map(identities).map(|(it, _)| it);
            let extends = |it: &Identity| {
                partial
                    .iter()
                    .all(|(key, value)| it.get(key) == Some(value))
            };
            known.find(|it| extends(it) && !given.contains(it))
        };
        let pair = |(desired, given): (&'a Json, &Identity)| {
            let identity = match given.len() < keys.len() {
                true => completed(given).unwrap_or_else(|| given.clone()),
                false => given.clone(),
            };
            Pair {
                desired,
                place: self.element(&identity),
                found: live
                    .iter()
                    .position(|it| identity_by(&keys, it) == identity),
                renamed: None,
                identity,
            }
        };
        let mut pairs: Vec<_> = desired.iter().zip(&given).map(pair).collect();
        for index in 0..pairs.len() {
            if pairs[index].found.is_some() {
                continue;
            }
            let is_free = |i: &usize| {
                pairs
                    .iter()
                    .all(|pair| pair.found.or(pair.renamed) != Some(*i))
                    && !self.element(&identity_by(&keys, &live[*i])).is_ours()
            };
            let is_in_its_place = |i: usize| i == index && live.len() == desired.len();
            let renamed = (0..live.len())
                .filter(is_free)
                .find(|i| pairs[index].has_become(&live[*i], is_in_its_place(*i)));
            pairs[index].renamed = renamed;
        }
        pairs
    }

    /// The live elements that repeat the identity of a desired one. The last of them may be what counts.
    pub fn repeats(&self, pairs: &[Pair<'_>], live: &[Json]) -> Vec<Json> {
        let keys = self.keys();
        let is_repeat = |(index, element): &(usize, &Json)| {
            pairs.iter().all(|pair| pair.found != Some(*index)) && {
                let identity = identity_by(&keys, element);
                pairs.iter().any(|pair| pair.identity == identity)
            }
        };
        let repeats = live.iter().enumerate().filter(is_repeat);
        repeats.map(|(_, element)| element.clone()).collect()
    }
}

fn identity_by(keys: &[String], element: &Json) -> Identity {
    let values = keys.iter().map(|key| (key.clone(), element[key].clone()));
    values.filter(|(_, value)| !value.is_null()).collect()
}

impl Pair<'_> {
    /// To the server, an element whose identity was edited is another's new element. Left beside ours,
    /// it would be a second container, or a second port of one name.
    fn has_become(&self, element: &Json, is_in_its_place: bool) -> bool {
        let mut rest = stated(self.desired);
        if let Some(members) = rest.as_object_mut() {
            members.retain(|field, _| !self.identity.contains_key(field));
        }
        if rest
            .get("name")
            .is_some_and(|name| *name == element["name"])
        {
            return true;
        }
        let has_rest = rest.as_object().is_some_and(|members| !members.is_empty());
        let was_written = !self.place.recorded.is_null();
        was_written && (has_rest || is_in_its_place) && is_stored_form(&rest, element, true)
    }
}
