//! Taking fields from other managers.
//!
//! Server-side apply removes a field only if we are its one manager. So a field that has to go is first
//! made ours, by a change of `managedFields` alone, and the apply then makes the whole change at once.

use super::place::{Identity, Place, Shape, element_key};
use super::{Baseline, MANAGER, applied, is_our_apply, managers};
use crate::Object;
use serde_json::{Map, Value as Json, json};

/// Which fields a write takes, beside those that must be absent.
pub struct Takeover<'a> {
    /// What the resource had before this write.
    pub before: &'a Json,
    /// Whether a field that only `before` has goes, also if someone else has set it since. Otherwise it is
    /// left to them, as `kubectl apply --server-side` leaves `replicas` to an autoscaler.
    pub removes_dropped: bool,
    /// Whether this is our first write of an object that someone else made. Its fields then pass to us,
    /// so that one which is dropped now or later goes.
    pub is_migration: bool,
    /// Whether the server's refusal of an earlier attempt has this text. What others have set then goes, if it is
    /// the remainder of a dropped field, as a probe's timeout is, or stands in for one of ours, as a volume's source can.
    pub refusal_has: &'a (dyn Fn(&str) -> bool + Sync),
}

/// A place in a field set, as its keys from the root.
type FieldPath = Vec<String>;

/// The places that a write has to do with.
#[derive(Default)]
struct Survey {
    /// They must become empty, whoever has them.
    forbidden: Vec<FieldPath>,
    /// Each starts a part that only `before` has, and comes with the leaves of that part.
    dropped: Vec<(FieldPath, Vec<FieldPath>)>,
    /// The leaves of what is desired.
    kept: Vec<FieldPath>,
    /// Each is a field that someone has set in a map which lacks one of ours, and comes with the name of that.
    substitutes: Vec<(FieldPath, String)>,
}

fn below(path: &[String], key: String) -> FieldPath {
    path.iter().cloned().chain([key]).collect()
}

impl Survey {
    fn visit(
        &mut self,
        desired: &Json,
        before: &Json,
        live: &Json,
        place: &Place<'_>,
        path: FieldPath,
    ) {
        match (place.shape(desired), desired) {
            _ if live.is_null() => {}
            (_, Json::Null) => self.forbidden.push(path),
            (Shape::Map, Json::Object(wanted)) => {
                let at = |name: &str| (place.field(name), below(&path, format!("f:{name}")));
                for (name, member) in wanted {
                    let (place, path) = at(name);
                    self.visit(member, &before[name], &live[name], &place, path);
                }
                let is_missing = |name: &&String| !wanted[*name].is_null() && live[*name].is_null();
                for missing in wanted.keys().filter(is_missing) {
                    let present = live.as_object().into_iter().flatten();
                    let foreign = present
                        .filter(|(name, _)| !wanted.contains_key(*name))
                        .map(|(name, _)| at(name));
                    let managed = foreign.filter(|(place, _)| place.has_others());
                    self.substitutes
                        .extend(managed.map(|(_, path)| (path, missing.clone())));
                }
                let earlier = before.as_object().into_iter().flatten();
                for (name, member) in
                    earlier.filter(|(name, it)| !wanted.contains_key(*name) && !it.is_null())
                {
                    let (place, path) = at(name);
                    self.drop_part(member, &live[name], &place, path);
                }
            }
            (Shape::Keyed, Json::Array(wanted)) => {
                let at = |identity: &Identity| below(&path, element_key(identity));
                let elements = live.items("");
                let (pairs, earlier) = (
                    place.pairs(wanted, elements),
                    place.pairs(before.items(""), elements),
                );
                for pair in &pairs {
                    let was = earlier.iter().find(|it| it.identity == pair.identity);
                    if let Some(i) = pair.found {
                        self.kept.push(below(&at(&pair.identity), ".".to_owned()));
                        let was = was.map_or(&Json::Null, |it| it.desired);
                        self.visit(
                            pair.desired,
                            was,
                            &elements[i],
                            &pair.place,
                            at(&pair.identity),
                        );
                    }
                    self.forbidden
                        .extend(pair.renamed.map(|i| at(&place.identity(&elements[i]))));
                }
                for was in earlier
                    .iter()
                    .filter(|it| pairs.iter().all(|pair| pair.identity != it.identity))
                {
                    let live = was.found.map_or(&Json::Null, |i| &elements[i]);
                    self.drop_part(was.desired, live, &was.place, at(&was.identity));
                }
            }
            (Shape::Set, Json::Array(wanted)) => {
                let at = |element: &Json| below(&path, format!("v:{element}"));
                self.kept.extend(wanted.iter().map(at));
                let dropped = before.items("").iter().filter(|it| !wanted.contains(it));
                self.dropped
                    .extend(dropped.map(|it| (at(it), vec![at(it)])));
            }
            _ => self.kept.push(path),
        }
    }

    fn drop_part(&mut self, before: &Json, live: &Json, place: &Place<'_>, path: FieldPath) {
        let mut part = Self::default();
        part.visit(before, &Json::Null, live, place, path.clone());
        self.dropped.push((path, part.kept));
    }
}

/// The node's own spelling of `key`, since the server escapes an identity otherwise than we do.
fn spelled(node: &Map<String, Json>, key: &str) -> Option<String> {
    let parsed = |key: &str| serde_json::from_str::<Json>(key.get(2..)?).ok();
    let is_same = |it: &&String| {
        it.get(..2) == key.get(..2) && parsed(it).is_some() && parsed(it) == parsed(key)
    };
    match node.contains_key(key) {
        true => Some(key.to_owned()),
        false if key.starts_with("f:") => None,
        false => node.keys().find(is_same).cloned(),
    }
}

fn has(set: &Json, path: &[String]) -> bool {
    let Some((key, rest)) = path.split_first() else {
        return true;
    };
    let key = set.as_object().and_then(|node| spelled(node, key));
    key.is_some_and(|key| has(&set[key], rest))
}

/// Removes a place with all below it, and returns that. A node that this empties would be a leaf, and goes too.
fn remove(set: &mut Json, path: &[String]) -> Option<Json> {
    let (key, rest) = path.split_first()?;
    let node = set.as_object_mut()?;
    let key = spelled(node, key)?;
    if rest.is_empty() {
        return node.remove(&key);
    }
    let removed = remove(node.get_mut(&key)?, rest)?;
    let is_field = key.starts_with("f:");
    let is_empty = |child: &Map<String, Json>| child.keys().all(|key| is_field && key == ".");
    if node[&key].as_object().is_some_and(is_empty) {
        node.remove(&key);
    }
    Some(removed)
}

fn insert(set: &mut Json, path: &[String], part: Json) {
    match path.split_first() {
        Some((key, rest)) => {
            let key = set
                .as_object()
                .and_then(|node| spelled(node, key))
                .unwrap_or_else(|| key.clone());
            insert(&mut set[key], rest, part);
        }
        None => {
            if set.is_null() {
                *set = json!({});
            }
            for (key, child) in part.as_object().into_iter().flatten() {
                insert(set, std::slice::from_ref(key), child.clone());
            }
        }
    }
}

/// The `managedFields` that `live` needs before `desired` is applied; `None` if it has them.
pub fn managers_after(
    takeover: &Takeover<'_>,
    desired: &Json,
    live: &Json,
    baseline: Option<&Baseline>,
) -> Option<Json> {
    let mut survey = Survey::default();
    survey.visit(
        desired,
        takeover.before,
        live,
        &Place::root(live, baseline),
        Vec::new(),
    );
    for (path, missing) in std::mem::take(&mut survey.substitutes) {
        let name = path.last().and_then(|key| key.strip_prefix("f:"));
        let is_refused = |name: &str| (takeover.refusal_has)(&format!(".{name}: "));
        if is_refused(&missing) || name.is_some_and(is_refused) {
            survey.forbidden.push(path);
        }
    }
    let (mut ours, mut entries) = (applied(live).clone(), Vec::new());
    for entry in managers(live).iter().filter(|entry| !is_our_apply(entry)) {
        let mut entry = entry.clone();
        // What an autoscaler or one of Kubernetes' own controllers has set was never the old manager's.
        let is_controller =
            entry.get("subresource").is_some() || entry["manager"] == "kube-controller-manager";
        let is_replaced = !is_controller && (takeover.is_migration || entry["manager"] == MANAGER);
        let theirs = &mut entry["fieldsV1"];
        let mut taken: Vec<_> = survey.forbidden.iter().collect();
        for (part, leaves) in &survey.dropped {
            // Release 0.1.0 left an imported object's fields with the old manager as well.
            let is_shared = baseline.is_none()
                && leaves
                    .iter()
                    .any(|it| has(theirs, it) && has(applied(live), it));
            let is_taken = is_replaced || !is_controller && (takeover.removes_dropped || is_shared);
            let name = part.last().map_or("", String::as_str);
            // A field that someone has set in our element must not keep that in its list.
            let is_remainder = match name.strip_prefix("f:") {
                Some(field) => (takeover.refusal_has)(&format!(".{field}")),
                None => name.starts_with("k:") && !has(theirs, &below(part, ".".to_owned())),
            };
            if is_taken && leaves.iter().any(|leaf| has(theirs, leaf))
                || !is_controller && is_remainder
            {
                taken.push(part);
            }
        }
        if !is_controller && baseline.is_none() {
            taken.extend(
                survey
                    .kept
                    .iter()
                    .filter(|it| takeover.is_migration || has(applied(live), it)),
            );
        }
        for path in taken {
            if let Some(part) = remove(theirs, path) {
                insert(&mut ours, path, part);
            }
        }
        if theirs.as_object().is_some_and(|set| !set.is_empty()) {
            entries.push(entry);
        }
    }
    // A default has no manager.
    for path in survey.forbidden.iter().filter(|it| !has(applied(live), it)) {
        insert(&mut ours, path, json!({}));
    }
    let others = managers(live).iter().filter(|entry| !is_our_apply(entry));
    if ours == *applied(live) && others.eq(&entries) {
        return None;
    }
    let own = managers(live)
        .iter()
        .find(|entry| is_our_apply(entry))
        .cloned();
    let mut own = own.unwrap_or_else(|| {
        json!({"manager": MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"], "fieldsType": "FieldsV1"})
    });
    own["fieldsV1"] = ours;
    entries.push(own);
    Some(entries.into())
}
