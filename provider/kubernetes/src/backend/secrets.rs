//! Secrets whose data is in no state: given through a write-only argument, or generated in place.
//!
//! Each carries a checksum annotation: a random revision, and a digest of its data. The digest shows an edit by hand without the
//! value. Pod templates carry the revision, so new data rolls the pods.

use super::layout::Layout;
use super::text::MASKED;
use super::{Desired, Error, Live, stamps};
use crate::{Object, ObjectRef, Session, kinds, pod_template, pod_template_mut, used_by_pod};
use base64::Engine;
use harmony_engine::types::Secret;
use serde_json::{Value as Json, json};

const SOURCE: &str = "harmony/source";
const VERSION: &str = "harmony/version";

/// Where a Secret's value comes from.
#[derive(Clone, Debug)]
pub enum SecretSource {
    /// A write-only argument. The value is absent in state, and may be in a configuration that need not write it.
    Given(Option<Secret>),
    /// Drawn at random, and again when the version changes.
    Generated,
    /// All of its data, in base64, which the resource keeps alike in several places. Null is for showing it only.
    Copied(Json),
}

/// What a Secret that harmony made says about itself.
#[derive(Debug, PartialEq)]
pub struct StoredSecret {
    /// Whether its value was generated.
    pub generated: bool,
    /// The version that it was written with.
    pub version: u32,
}

impl StoredSecret {
    /// `None` for any other object.
    pub fn of(secret: &Json) -> Option<Self> {
        Some(Self {
            generated: secret.annotation(SOURCE) == "generated",
            version: secret.annotation(VERSION).parse().ok()?,
        })
    }
}

impl Desired {
    /// A Secret with one value. It is written when it is missing or damaged, or `version` has changed.
    pub fn secret(
        reference: ObjectRef,
        argument: &'static str,
        key: &'static str,
        source: SecretSource,
        version: u32,
    ) -> Self {
        let origin = if matches!(source, SecretSource::Generated) {
            "generated"
        } else {
            "given"
        };
        let annotations = json!({SOURCE: origin, VERSION: version.to_string()});
        let body = json!({"metadata": {"annotations": annotations}, "data": {key: MASKED}});
        Self {
            secret: Some((key, source)),
            ..Self::new(reference, argument, body)
        }
    }

    /// Whether it is a Secret with [copied](SecretSource::Copied) data, and the `live` one has other values.
    pub fn has_other_data(&self, live: &Json) -> bool {
        let Some((_, SecretSource::Copied(Json::Object(data)))) = &self.secret else {
            return false;
        };
        !live.is_null() && data.iter().any(|(key, value)| live["data"][key] != *value)
    }
}

/// Whether this is such a Secret. One that has left the layout counts as one, since nothing of it is shown then.
pub fn is_ours(layout: &Layout, reference: &ObjectRef) -> bool {
    layout
        .get(reference)
        .map_or(reference.is(kinds::SECRET), |desired| {
            desired.secret.is_some()
        })
}

/// `<revision>:<key>:<digest>`.
fn checksum(revision: &str, key: &str, encoded: &str) -> String {
    format!(
        "{revision}:{key}:{}",
        stamps::digest(revision.as_bytes(), encoded)
    )
}

/// Changes with the value that the checksum covers. It is empty for a Secret of any other kind.
pub fn revision(secret: &Json) -> &str {
    secret
        .annotation(stamps::CHECKSUM)
        .split(':')
        .next()
        .unwrap_or_default()
}

/// Whether a live Secret still has the value that we wrote.
pub fn is_intact(secret: &Json) -> bool {
    let found = secret.annotation(stamps::CHECKSUM);
    let key = found.split(':').nth(1).unwrap_or_default();
    secret["data"][key]
        .as_str()
        .is_some_and(|encoded| checksum(revision(secret), key, encoded) == found)
}

/// Whether a Secret, as its text in `objects` shows it, can stay as it is.
pub fn is_current(desired: &Desired, shown: &Json) -> bool {
    let intact = desired
        .secret
        .as_ref()
        .is_some_and(|(key, _)| shown["data"][key] == MASKED);
    intact && StoredSecret::of(shown) == StoredSecret::of(&desired.body)
}

/// The body to write, with its data. If its version `is_new` to the state, a given value wins over what a failed
/// run has left under the same version.
pub fn fill(
    desired: &Desired,
    live: &Json,
    is_new: bool,
    session: &Session,
) -> Result<Json, Error> {
    let mut body = desired.body.clone();
    let Some((key, source)) = &desired.secret else {
        return Ok(body);
    };
    if let SecretSource::Copied(data) = source {
        let encoded = data[key].as_str().unwrap_or_default();
        session.conceal(encoded);
        let revision = if live["data"][key] == encoded && is_intact(live) {
            revision(live).to_owned()
        } else {
            hex::encode(harmony_engine::random_bytes())
        };
        body["metadata"]["annotations"][stamps::CHECKSUM] =
            checksum(&revision, key, encoded).into();
        body["data"] = data.clone();
        return Ok(body);
    }
    let is_current = is_intact(live) && StoredSecret::of(live) == StoredSecret::of(&body);
    let current = if is_current {
        live.secret_text(key)
    } else {
        None
    };
    let value = match (source, current.clone()) {
        (SecretSource::Given(Some(given)), current) if is_new || current.is_none() => {
            given.expose().to_owned()
        }
        (_, Some(current)) => current,
        (SecretSource::Generated, None) => stamps::random_secret(),
        (_, None) => {
            return Err(Error::ValueNeeded(
                desired.argument,
                Box::new(desired.reference.clone()),
            ));
        }
    };
    session.conceal(&value);
    let revision = if current.as_ref() == Some(&value) {
        revision(live).to_owned()
    } else {
        hex::encode(harmony_engine::random_bytes())
    };
    let encoded = base64::engine::general_purpose::STANDARD.encode(value);
    body["metadata"]["annotations"][stamps::CHECKSUM] = checksum(&revision, key, &encoded).into();
    body["data"][key] = encoded.into();
    Ok(body)
}

/// Our Secrets whose change restarts an object's pods. A Job's template cannot change, so it has none.
pub fn read_by<'a>(layout: &'a Layout, workload: &Desired) -> impl Iterator<Item = &'a Desired> {
    let used = used_by_pod(
        &workload.reference.namespace,
        &pod_template(&workload.body)["spec"],
    );
    let restarts = !workload.reference.is(kinds::JOB);
    layout.objects.iter().filter(move |object| {
        restarts && object.secret.is_some() && used.contains(&object.reference)
    })
}

fn revisions(layout: &Layout, workload: &Desired, live: &Live) -> String {
    read_by(layout, workload)
        .map(|secret| revision(live.get(&secret.reference)))
        .collect::<Vec<_>>()
        .join(",")
}

/// Makes a workload's template name the live revisions of its Secrets, which must have been written before it.
pub fn tie_pods(layout: &Layout, workload: &Desired, live: &Live, body: &mut Json) {
    let revisions =
        Some(revisions(layout, workload, live)).filter(|revisions| !revisions.is_empty());
    if revisions.is_some() || !tied_revisions(live.get(&workload.reference)).is_empty() {
        pod_template_mut(body)["metadata"]["annotations"][stamps::SECRET_REVISIONS] =
            revisions.into();
    }
}

/// The revisions of our Secrets with which a live workload's pods start.
pub fn tied_revisions(workload: &Json) -> &str {
    pod_template(workload).annotation(stamps::SECRET_REVISIONS)
}

/// Whether a run ended between writing a Secret and rolling the pods.
pub fn pods_are_stale(layout: &Layout, workload: &Desired, live: &Live) -> bool {
    revisions(layout, workload, live) != tied_revisions(live.get(&workload.reference))
}
