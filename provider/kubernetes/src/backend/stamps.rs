//! The bookkeeping that we keep on objects. None of it shows in `objects`.

use super::layout::Layout;
use crate::{Object, ObjectRef};
use harmony_engine::backend::Stamps;
use harmony_engine::{ObjectInfo, random_bytes};
use serde_json::Value as Json;
use std::collections::BTreeSet;

/// Label: the owner id.
pub const OWNER: &str = "terraform-provider-harmony/owner";
/// Annotation: the type and address of the resource that made it.
pub const RESOURCE: &str = "terraform-provider-harmony/resource";
/// Annotation on the anchor: the owner ids of the creates that worked on it, while none has
/// finished. Release 0.1.0 wrote `true`.
pub const UNFINISHED: &str = "terraform-provider-harmony/unfinished";
/// Annotation on the anchor while a create runs: that create's owner id, a colon and a counter.
pub const HEARTBEAT: &str = "terraform-provider-harmony/heartbeat";
/// Annotation on an object that holds data: its resource's `deletion_protection`.
pub const PROTECTED: &str = "terraform-provider-harmony/protected";
/// Annotation on the anchor: the resource's objects. It is written before them, so it also names those that a
/// killed run could not put in state.
pub const MEMBERS: &str = "terraform-provider-harmony/members";
/// Annotation on an object of someone else's: what it had before we changed it, as JSON.
pub const PREVIOUS: &str = "terraform-provider-harmony/previous";
/// Annotation on a Secret: its revision and a digest of its data.
pub const CHECKSUM: &str = "terraform-provider-harmony/seal";
/// Annotation on a pod template: the revisions of our Secrets that it reads.
pub const SECRET_REVISIONS: &str = "terraform-provider-harmony/secrets";
/// Annotation on a pod template: the version of the Secret of someone else's that it follows.
pub const FOLLOWED_SECRET: &str = "terraform-provider-harmony/followed-secret";

/// The owner id on an object; empty if it has none.
pub fn owner(object: &Json) -> &str {
    object.label(OWNER)
}

pub(super) fn is_unfinished(anchor: &Json) -> bool {
    !anchor.annotation(UNFINISHED).is_empty()
}

/// The objects that an anchor lists.
pub fn members(anchor: &Json) -> impl Iterator<Item = ObjectRef> {
    anchor
        .annotation(MEMBERS)
        .lines()
        .filter_map(|key| key.parse().ok())
}

/// The stored `deletion_protection`. Any value but `false` protects.
pub fn protection(object: &Json) -> Option<bool> {
    match object.annotation(PROTECTED) {
        "" => None,
        stored => Some(stored != "false"),
    }
}

/// The owner id of the create whose heartbeat is on the object.
pub(super) fn running_create(anchor: &Json) -> Option<&str> {
    Some(anchor.annotation(HEARTBEAT).split_once(':')?.0)
}

/// What the engine needs to know of an object.
pub(super) fn info(reference: &ObjectRef, object: &Json, holds_data: bool) -> ObjectInfo {
    let creates = object.annotation(UNFINISHED).split_whitespace();
    let creates = creates
        .flat_map(|create| [create, owner(object)])
        .filter(|create| *create != "true");
    let heartbeat = object.annotation(HEARTBEAT);
    ObjectInfo {
        key: reference.key(),
        title: reference.to_string(),
        uid: object.uid().to_owned(),
        owner_id: owner(object).to_owned(),
        resource: object.annotation(RESOURCE).to_owned(),
        unfinished_creates: creates.map(Into::into).collect(),
        heartbeat: (!heartbeat.is_empty()).then(|| heartbeat.to_owned()),
        holds_data: holds_data || protection(object).is_some(),
        stored_protection: protection(object),
        keeps_alive: Vec::new(),
        contents: Vec::new(),
    }
}

/// The annotations of the anchor that say whether its create is running and has finished.
pub(super) fn progress(stamps: &Stamps) -> Json {
    let creates = Vec::from_iter(stamps.unfinished_creates.iter().cloned()).join(" ");
    serde_json::json!({
        UNFINISHED: (!creates.is_empty()).then_some(creates),
        HEARTBEAT: stamps.running_create.as_ref().map(|owner_id| format!("{owner_id}:0")),
    })
}

/// Adds all stamps to the body of one of the layout's objects.
pub(super) fn put_on(
    stamps: &Stamps,
    body: &mut Json,
    reference: &ObjectRef,
    layout: &Layout,
    members: &BTreeSet<ObjectRef>,
) {
    let is_anchor = layout.anchor() == Some(reference);
    let progress = if is_anchor {
        progress(stamps)
    } else {
        Json::Null
    };
    let members = members.iter().map(ObjectRef::key);
    body["metadata"]["labels"][OWNER] = stamps.owner_id.as_str().into();
    let annotations = &mut body["metadata"]["annotations"];
    annotations[RESOURCE] = layout.resource.as_str().into();
    annotations[UNFINISHED] = progress[UNFINISHED].clone();
    annotations[HEARTBEAT] = progress[HEARTBEAT].clone();
    annotations[MEMBERS] = is_anchor
        .then(|| members.collect::<Vec<_>>().join("\n"))
        .into();
    annotations[PROTECTED] = layout.protection(reference).map(|on| on.to_string()).into();
}

/// A key or password of 256 bits, in hexadecimal.
pub fn random_secret() -> String {
    hex::encode([random_bytes(), random_bytes()].concat())
}

/// A keyed digest, in hexadecimal.
pub(super) fn digest(key: &[u8], text: &str) -> String {
    use aws_lc_rs::hmac;
    hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, key),
        text.as_bytes(),
    ))
}
