//! What the field sets of an object say about one place in it.
//!
//! A field set is a tree in the format FieldsV1. Its keys are `f:` and the name of a field, `k:` and the
//! identity of an element, `v:` and an element of a set, and `.` for the node itself.

use super::{Baseline, applied, is_our_apply, managers};
use serde_json::{Map, Value as Json};

/// The fields that identify an element of a list, with their values.
pub(super) type Identity = Map<String, Json>;

/// How the server merges a value.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Shape {
    /// Field by field.
    Map,
    /// Element by element, each with an identity.
    Keyed,
    /// Element by element, each a scalar, in any order.
    Set,
    /// Not at all: it is one value.
    Atomic,
}

/// The nodes for one place in each field set. A set that does not reach it has null.
#[derive(Clone)]
pub(super) struct Place<'a> {
    /// In our own set, as it is now.
    pub ours: &'a Json,
    /// In the baseline.
    pub recorded: &'a Json,
    others: Vec<&'a Json>,
    /// Whether the object has a baseline at all.
    pub has_baseline: bool,
}

fn children<'a>(node: &'a Json, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a Json)> {
    let members = node.as_object().into_iter().flatten();
    members.filter_map(move |(key, child)| Some((key.strip_prefix(prefix)?, child)))
}

/// The elements that a list's node names. The server's spelling of an identity is not ours, so it is parsed.
pub(super) fn identities(node: &Json) -> impl Iterator<Item = (Identity, &Json)> {
    children(node, "k:").filter_map(|(key, child)| Some((serde_json::from_str(key).ok()?, child)))
}

/// The elements that a set's node names.
pub(super) fn set_members(node: &Json) -> impl Iterator<Item = Json> {
    children(node, "v:").filter_map(|(key, _)| serde_json::from_str(key).ok())
}

/// The key of an element in a field set.
pub(super) fn element_key(identity: &Identity) -> String {
    format!("k:{}", Json::Object(identity.clone()))
}

impl<'a> Place<'a> {
    /// The root of a live object.
    pub fn root(live: &'a Json, baseline: Option<&'a Baseline>) -> Self {
        let others = managers(live).iter().filter(|entry| !is_our_apply(entry));
        Self {
            ours: applied(live),
            recorded: baseline.map_or(&Json::Null, |baseline| &baseline.fields),
            others: others.map(|entry| &entry["fieldsV1"]).collect(),
            has_baseline: baseline.is_some(),
        }
    }

    fn descend(&self, child: impl Fn(&'a Json) -> &'a Json) -> Self {
        let others = self.others.iter().map(|node| child(node));
        Self {
            ours: child(self.ours),
            recorded: child(self.recorded),
            others: others.filter(|node| !node.is_null()).collect(),
            has_baseline: self.has_baseline,
        }
    }

    /// The place of a map's field.
    pub fn field(&self, name: &str) -> Self {
        let key = format!("f:{name}");
        self.descend(|node| &node[&key])
    }

    /// The place of a list's element.
    pub fn element(&self, identity: &Identity) -> Self {
        let key = element_key(identity);
        self.descend(|node| {
            let parsed = || {
                identities(node)
                    .find(|(it, _)| it == identity)
                    .map(|(_, child)| child)
            };
            node.get(&key).or_else(parsed).unwrap_or(&Json::Null)
        })
    }

    /// The nodes, from the one that says most about what we wrote.
    pub fn nodes(&self) -> impl Iterator<Item = &'a Json> {
        [self.recorded, self.ours]
            .into_iter()
            .chain(self.others.iter().copied())
    }

    fn has_children(&self, prefix: &str) -> bool {
        self.nodes()
            .any(|node| children(node, prefix).next().is_some())
    }

    /// A set has the same leaf for a map that is one value and for an empty one that merges. The two
    /// differ once anyone sets a field in it.
    pub fn shape(&self, desired: &Json) -> Shape {
        match desired {
            Json::Object(_) if self.has_children("f:") => Shape::Map,
            Json::Object(members) if !members.is_empty() && self.nodes().all(Json::is_null) => {
                Shape::Map
            }
            Json::Array(_) if self.has_children("k:") => Shape::Keyed,
            Json::Array(_) if self.has_children("v:") => Shape::Set,
            _ => Shape::Atomic,
        }
    }

    /// Whether we are among the managers of this place, so that nobody else has changed it.
    pub fn is_ours(&self) -> bool {
        !self.ours.is_null()
    }

    /// Whether someone else manages this place.
    pub fn has_others(&self) -> bool {
        !self.others.is_empty()
    }

    /// Whether nobody else has set this value. If we repeat someone's value, we both manage it.
    pub fn is_only_ours(&self) -> bool {
        self.is_ours() && !self.has_others()
    }
}
