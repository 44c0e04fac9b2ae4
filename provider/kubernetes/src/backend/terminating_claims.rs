//! Volume claims that someone has deleted. Such a claim lasts only while a pod mounts it, so to stop
//! that pod is to delete the volume.

use super::{Error, Layout, Live, Writer, claims, stamps};
use crate::{Object, ObjectRef, Session, kinds};
use harmony_engine::{ObjectInfo, protection};
use serde_json::Value as Json;
use std::collections::BTreeSet;

/// CloudNativePG's labels on a claim.
const CNPG_CLUSTER: &str = "cnpg.io/cluster";
const CNPG_INSTANCE: &str = "cnpg.io/instanceName";

/// The terminating claims that the pods of one of `layout`'s workloads mount, whoever owns them.
/// Credentials that may not read claims see none.
pub async fn kept_alive_by(
    session: &Session,
    layout: &Layout,
    workload: &Json,
) -> Result<Vec<ObjectInfo>, Error> {
    let mounted = Live::fetch_if_allowed(session, claims::mounted_by(workload).collect()).await?;
    Ok(terminating_among(&mounted, layout, workload))
}

/// As [`kept_alive_by`], for claims that were read already.
fn terminating_among(claims: &Live, layout: &Layout, workload: &Json) -> Vec<ObjectInfo> {
    let describe = |reference: ObjectRef| {
        let claim = Some(claims.get(&reference)).filter(|claim| claim.is_terminating())?;
        let is_ours = stamps::owner(claim) == stamps::owner(workload) && layout.keeps(&reference);
        let holds_data = !is_ours || layout.protection(&reference).is_some();
        Some(stamps::info(&reference, claim, holds_data))
    };
    claims::mounted_by(workload).filter_map(describe).collect()
}

/// A terminating claim of a CloudNativePG Cluster, if each of its instances has one. While an
/// instance is whole, the operator clones the others from it.
async fn without_a_whole_instance(
    session: &Session,
    cluster: &ObjectRef,
) -> Result<Option<ObjectRef>, Error> {
    let (mut claims, selector) = (Live::default(), format!("{CNPG_CLUSTER}={}", cluster.name));
    match claims
        .add_all(session, kinds::CLAIM.all(&cluster.namespace), &selector)
        .await
    {
        Err(Error::Request(error)) if error.is_forbidden() => return Ok(None),
        listed => listed?,
    }
    let damaged: BTreeSet<_> = claims
        .of(kinds::CLAIM)
        .filter(|claim| claim.is_terminating())
        .map(|claim| claim.label(CNPG_INSTANCE))
        .collect();
    if claims
        .of(kinds::CLAIM)
        .any(|claim| !damaged.contains(claim.label(CNPG_INSTANCE)))
    {
        return Ok(None);
    }
    let first = claims
        .objects
        .iter()
        .find(|(_, claim)| claim.is_terminating());
    Ok(first.map(|(reference, _)| reference.clone()))
}

impl Writer<'_> {
    /// Refuses to write while protected data lasts only as long as one of the resource's pods. Any
    /// write could stop that pod, such as one to a ConfigMap that it reads.
    pub(super) async fn refuse_terminating_claims(&self) -> Result<(), Error> {
        let refuse =
            |claim: &dyn std::fmt::Display| Err(protection::terminating_claim(claim).into());
        let mounted = self.live.objects.values().flat_map(claims::mounted_by);
        let mounted = Live::fetch_if_allowed(self.session, mounted.collect()).await?;
        for (reference, object) in &self.live.objects {
            let is_protected = || {
                self.ownership
                    .protects(&self.layout.info(reference, object))
            };
            if object.is_terminating() {
                if reference.is(kinds::CLAIM) && is_protected() {
                    return refuse(reference);
                }
            } else if reference.is(kinds::CNPG_CLUSTER) {
                if is_protected()
                    && let Some(claim) = without_a_whole_instance(self.session, reference).await?
                {
                    return refuse(&claim);
                }
            } else {
                let claims = terminating_among(&mounted, self.before, object);
                if let Some(claim) = claims.iter().find(|claim| self.ownership.protects(claim)) {
                    return refuse(claim);
                }
            }
        }
        Ok(())
    }
}
