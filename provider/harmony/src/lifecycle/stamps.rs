//! The bookkeeping that we keep on objects. None of it shows in `objects`.

use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use std::collections::BTreeSet;

/// Label: the owner id.
pub const OWNER: &str = "terraform-provider-harmony/owner";
/// Annotation: the type and address of the resource that made it.
pub const RESOURCE: &str = "terraform-provider-harmony/resource";
/// Annotation on the anchor: its create has not succeeded yet.
pub const UNFINISHED: &str = "terraform-provider-harmony/unfinished";
/// Annotation on the anchor: the resource's objects. It is written before them, so it also names those that a
/// killed run could not put in state.
pub const MEMBERS: &str = "terraform-provider-harmony/members";
/// Annotation on an object of someone else's: what it had before we changed it, as JSON.
pub const PREVIOUS: &str = "terraform-provider-harmony/previous";
/// Annotation on a Secret: its revision and a digest of its data.
pub const CHECKSUM: &str = "terraform-provider-harmony/seal";
/// Annotation on a pod template: the revisions of our Secrets that it reads.
pub const SECRET_REVISIONS: &str = "terraform-provider-harmony/secrets";

/// The owner id on an object; empty if it has none.
pub fn owner(object: &Json) -> &str {
    object.label(OWNER)
}

pub fn is_unfinished(anchor: &Json) -> bool {
    !anchor.annotation(UNFINISHED).is_empty()
}

pub fn members(anchor: &Json) -> impl Iterator<Item = ObjectRef> {
    anchor
        .annotation(MEMBERS)
        .lines()
        .filter_map(|key| key.parse().ok())
}

/// The stamps of one write.
#[derive(Clone)]
pub struct Stamps {
    pub owner_id: String,
    pub unfinished: bool,
    pub members: BTreeSet<ObjectRef>,
}

impl Stamps {
    pub fn put_on(&self, body: &mut Json, resource: &str, is_anchor: bool) {
        body["metadata"]["labels"][OWNER] = self.owner_id.as_str().into();
        let annotations = &mut body["metadata"]["annotations"];
        annotations[RESOURCE] = resource.into();
        annotations[UNFINISHED] = (is_anchor && self.unfinished).then_some("true").into();
        annotations[MEMBERS] = is_anchor
            .then(|| {
                self.members
                    .iter()
                    .map(ObjectRef::key)
                    .collect::<Vec<_>>()
                    .join("\n")
            })
            .into();
    }
}

/// 128 bits from the system's generator.
pub fn random() -> Vec<u8> {
    rand::random::<[u8; 16]>().into()
}

/// A key or password of 256 bits, in hexadecimal.
pub fn random_secret() -> String {
    hex::encode([random(), random()].concat())
}

/// A keyed digest, in hexadecimal.
pub fn digest(key: &[u8], text: &str) -> String {
    use aws_lc_rs::hmac;
    hex::encode(hmac::sign(
        &hmac::Key::new(hmac::HMAC_SHA256, key),
        text.as_bytes(),
    ))
}
