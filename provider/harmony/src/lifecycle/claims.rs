//! Volume claims, which can grow and otherwise never change.

use super::{Desired, Error};
use harmony_kubernetes::{Object, ObjectRef, Quantity, fields, kinds, used_by_pod};
use serde_json::Value as Json;

const SIZE: &str = "/spec/resources/requests/storage";

/// The claims that a live workload's pods mount.
pub fn mounted_by(workload: &Json) -> impl Iterator<Item = ObjectRef> + use<> {
    let used = used_by_pod(
        workload.text("/metadata/namespace"),
        workload.at("/spec/template/spec"),
    );
    used.into_iter().filter(|used| used.is(kinds::CLAIM))
}

/// Refuses a claim that is smaller than the `existing` one.
pub fn refuse_shrinking(desired: &Desired, existing: &Json) -> Result<(), Error> {
    let size = |claim: &Json| claim.text(SIZE).parse::<Quantity>().ok();
    match size(existing).zip(size(&desired.body)) {
        Some((from, to)) if desired.reference.is(kinds::CLAIM) && to < from => {
            Err(Error::Shrinking {
                claim: Box::new(desired.reference.clone()),
                argument: desired.argument,
                from: from.to_string(),
                to: to.to_string(),
            })
        }
        _ => Ok(()),
    }
}

/// Whether the live claim must be made anew to become the desired one. That is right only for a claim that was
/// never bound, such as one whose misspelled class failed a create: it holds nothing.
pub fn must_remake(desired: &Desired, live: &Json) -> Result<bool, Error> {
    if !desired.reference.is(kinds::CLAIM) || live.is_null() {
        return Ok(false);
    }
    let next = fields::overlay(live, &desired.body, &desired.body);
    if live.text("/spec/volumeName").is_empty() {
        return Ok(next["spec"] != live["spec"]);
    }
    refuse_shrinking(desired, live)?;
    match ["storageClassName", "accessModes"]
        .into_iter()
        .find(|field| next["spec"][field] != live["spec"][field])
    {
        Some(field) => Err(Error::BoundClaim {
            claim: Box::new(desired.reference.clone()),
            argument: desired.argument,
            setting: format!("{field} {}", live["spec"][field]),
        }),
        None => Ok(false),
    }
}
