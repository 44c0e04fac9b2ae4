//! What the API server and its webhooks made of a write.

use super::order::order_digest;
use super::place::{Place, Shape, element_key};
use super::stored_form::is_stored_form;
use super::view::set_view;
use super::{NULL_VALUE, stated};
use crate::Object;
use aws_lc_rs::hmac;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

/// In a keyed list's node: the deviation of the order of our elements.
pub(super) const ORDER: &str = "order";
/// In a keyed list's node: the deviation of the elements that admission has added with an identity of ours.
pub(super) const REPEATS: &str = "repeats";
/// The node of a [`NULL_VALUE`] that was not stored, because the schema has no place for a null there.
pub(super) const DROPPED: &str = "dropped";

/// The record of one object's last write.
///
/// It holds no value, only digests. Their key is the object's UID, which the state does not have, so
/// they allow no guessing of a Secret.
#[derive(Debug, Deserialize, Serialize)]
pub struct Baseline {
    /// The digest of the desired object.
    #[serde(rename = "d")]
    desired: String,
    /// Our field set, cut down to the lists, the maps that are one value, and the deviations. A deviation
    /// is a value that was stored otherwise than it was sent, and its node is the digest of the two.
    #[serde(rename = "f")]
    pub(super) fields: Json,
}

/// 64 bits, for values of the object with this UID.
pub(super) fn digest(uid: &str, sent: &Json, stored: &Json) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, uid.as_bytes());
    let tag = hmac::sign(&key, format!("{sent} {stored}").as_bytes());
    hex::encode(&tag.as_ref()[..8])
}

/// The node for [`REPEATS`], unless there are none.
pub(super) fn repeats_digest(uid: &str, repeats: &[Json]) -> Option<String> {
    (!repeats.is_empty()).then(|| digest(uid, &Json::Null, &repeats.into()))
}

impl Baseline {
    /// Records the `answer` to a write of `sent`, which is `desired` with our stamps and Secret values.
    /// Also gives the paths of the values that admission has changed, unless `earlier` knows of that.
    pub fn of(
        desired: &Json,
        sent: &Json,
        answer: &Json,
        earlier: Option<&Self>,
    ) -> (Self, Vec<String>) {
        let mut recorder = Recorder {
            uid: answer.uid(),
            changed: Vec::new(),
        };
        let earlier = earlier.map_or(&Json::Null, |earlier| &earlier.fields);
        let fields = recorder.record(sent, answer, &Place::root(answer, None), earlier, "");
        let baseline = Self {
            desired: digest(answer.uid(), desired, &Json::Null),
            fields: fields.unwrap_or_default(),
        };
        (baseline, recorder.changed)
    }

    /// Whether it is about a write of `desired` to this object.
    pub fn is_of(&self, desired: &Json, live: &Json) -> bool {
        self.desired == digest(live.uid(), desired, &Json::Null)
    }

    /// Reads what [`Baseline::to_note`] gives.
    pub fn from_note(note: &str) -> Option<Self> {
        serde_json::from_str(note).ok()
    }

    /// As the private state keeps it.
    pub fn to_note(&self) -> String {
        json!(self).to_string()
    }
}

struct Recorder<'a> {
    uid: &'a str,
    changed: Vec<String>,
}

impl Recorder<'_> {
    /// The node for one place, or `None` if there is nothing to say about it.
    fn record(
        &mut self,
        sent: &Json,
        stored: &Json,
        place: &Place<'_>,
        earlier: &Json,
        path: &str,
    ) -> Option<Json> {
        let mut node = Map::new();
        match (place.shape(sent), sent) {
            (Shape::Map, Json::Object(members)) => {
                for (name, member) in members {
                    let is_plain = !member.is_object() && !member.is_array();
                    if is_plain && *member == stored[name] {
                        continue;
                    }
                    let (key, path) = (format!("f:{name}"), format!("{path}.{name}"));
                    let child = match stored.get(name) {
                        None if member == NULL_VALUE => Some(DROPPED.into()),
                        _ => self.record(
                            member,
                            &stored[name],
                            &place.field(name),
                            &earlier[&key],
                            &path,
                        ),
                    };
                    node.extend(child.map(|child| (key, child)));
                }
            }
            (Shape::Keyed, Json::Array(elements)) => {
                let pairs = place.pairs(elements, stored.items(""));
                for (index, pair) in pairs.iter().enumerate() {
                    let (key, path) = (element_key(&pair.identity), format!("{path}[{index}]"));
                    let child = match pair.found {
                        Some(i) => self.record(
                            pair.desired,
                            &stored[i],
                            &pair.place,
                            &earlier[&key],
                            &path,
                        ),
                        None => {
                            Some(self.deviation(pair.desired, &Json::Null, &earlier[&key], &path))
                        }
                    };
                    // A leaf would say that the element is one value.
                    node.insert(key, child.unwrap_or(Json::Bool(true)));
                }
                let repeats = place.repeats(&pairs, stored.items(""));
                node.extend(
                    repeats_digest(self.uid, &repeats).map(|it| (REPEATS.to_owned(), it.into())),
                );
                node.extend(order_digest(self.uid, &pairs).map(|it| (ORDER.to_owned(), it.into())));
            }
            (shape, _) => {
                let seen = match shape {
                    Shape::Set => set_view(sent, stored, place),
                    _ => stored.clone(),
                };
                if stated(sent) != seen {
                    return Some(self.deviation(sent, &seen, earlier, path));
                }
                return (shape == Shape::Atomic && sent.is_object()).then(|| json!({}));
            }
        }
        (!node.is_empty()).then_some(Json::Object(node))
    }

    fn deviation(&mut self, sent: &Json, stored: &Json, earlier: &Json, path: &str) -> Json {
        // Where the schema allows no null, the server puts its default.
        let is_default = sent == NULL_VALUE;
        let sent = stated(sent);
        let node = Json::String(digest(self.uid, &sent, stored));
        if node != *earlier && !is_default && !is_stored_form(&sent, stored, true) {
            self.changed.push(path.trim_start_matches('.').to_owned());
        }
        node
    }
}
