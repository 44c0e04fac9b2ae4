//! Volume claims, which can grow and otherwise never change.

use super::{Desired, Error};
use crate::fields::Baseline;
use crate::{Object, ObjectRef, Quantity, fields, kinds, used_by_pod};
use serde_json::Value as Json;

const SIZE: &str = "/spec/resources/requests/storage";

/// The claims that the pods of a live workload mount. A Pod is a workload too.
pub fn mounted_by(workload: &Json) -> impl Iterator<Item = ObjectRef> + use<> {
    let namespace = workload.text("/metadata/namespace");
    let pods = [
        "/spec/template/spec",
        "/spec/jobTemplate/spec/template/spec",
        "/spec/leaderWorkerTemplate/leaderTemplate/spec",
        "/spec",
    ];
    let used = pods
        .iter()
        .flat_map(|pod| used_by_pod(namespace, workload.at(pod)));
    let mut claims: Vec<_> = used.filter(|used| used.is(kinds::CLAIM)).collect();
    let first = workload.count("/spec/ordinals/start");
    for template in workload.items("/spec/volumeClaimTemplates") {
        let name = |ordinal| format!("{}-{}-{ordinal}", template.name(), workload.name());
        claims.extend(
            (first..first + workload.count("/spec/replicas"))
                .map(|ordinal| kinds::CLAIM.named(namespace, name(ordinal))),
        );
    }
    claims.into_iter()
}

/// Whether deleting any object of this kind can lose data.
pub fn is_storage(reference: &ObjectRef) -> bool {
    [kinds::CLAIM, kinds::VOLUME, kinds::NAMESPACE, kinds::CRD]
        .into_iter()
        .any(|kind| reference.is(kind))
}

/// Whether this is a claim that has no volume, and so holds nothing.
pub fn was_never_bound(reference: &ObjectRef, object: &Json) -> bool {
    reference.is(kinds::CLAIM) && object.text("/spec/volumeName").is_empty()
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

/// Those of an object's earlier fields that a write may remove. The server lets none go from a claim's `spec`.
pub fn removable(reference: &ObjectRef, mut before: Json) -> Json {
    if let Some(members) = before
        .as_object_mut()
        .filter(|_| reference.is(kinds::CLAIM))
    {
        members.remove("spec");
    }
    before
}

/// Whether the live claim must be made anew to become the desired one. That is right only for a claim that was
/// never bound, such as one whose misspelled class failed a create: it holds nothing.
pub fn must_remake(
    desired: &Desired,
    live: &Json,
    baseline: Option<&Baseline>,
) -> Result<bool, Error> {
    if !desired.reference.is(kinds::CLAIM) || live.is_null() {
        return Ok(false);
    }
    let (next, seen) = (
        fields::stated(&desired.body),
        fields::project(&desired.body, live, baseline),
    );
    if was_never_bound(&desired.reference, live) {
        return Ok(next["spec"] != seen["spec"]);
    }
    refuse_shrinking(desired, live)?;
    match ["storageClassName", "accessModes"]
        .into_iter()
        .find(|field| next["spec"][field] != seen["spec"][field])
    {
        Some(field) => Err(Error::BoundClaim {
            claim: Box::new(desired.reference.clone()),
            argument: desired.argument,
            setting: format!("{field} {}", live["spec"][field]),
        }),
        None => Ok(false),
    }
}
