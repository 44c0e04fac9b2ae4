//! The refusals that `deletion_protection` causes before anything is deleted.

use crate::adoption::ADOPT_EXISTING;
use crate::{ObjectInfo, Record};
use std::fmt::Display;
use tfplugin::Diagnostic;

/// The error of a plan whose `change` would delete protected `data`. `subject` heads it.
pub(crate) fn planned_loss(subject: impl Display, change: &str, data: impl Display) -> Diagnostic {
    let detail = format!(
        "{change} would delete {data} and its data.\n\nIf that is meant, first apply \
         `deletion_protection = false` on its own. If the resource is tainted, untaint it.\n\nIf the \
         resource only has a new address, add a `moved` block instead. If the object is to go to \
         another resource, follow \"Moving an object\" in the ownership guide."
    );
    Diagnostic::error(format!("{subject} is protected from deletion"), detail)
}

/// The error of a deletion that would also delete an object of another resource.
pub(crate) fn contains_anothers(container: &ObjectInfo, other: &ObjectInfo) -> Diagnostic {
    let detail = format!(
        "Deleting it would also delete {other}, which belongs to {}.\n\nDestroy that resource \
         first. If both are in one configuration, make it depend on this one.",
        other.resource
    );
    Diagnostic::error(format!("{container} is in use by another resource"), detail)
}

/// The error of a change that would let the deletion of a protected volume claim finish.
pub fn terminating_claim(claim: impl Display) -> Diagnostic {
    let detail = "Someone has deleted it, and it lasts only while a pod mounts it. An apply could \
                  stop that pod, and the volume would go with it. To give the data up, stop the pods \
                  by hand. To keep it:\n\n\
                  1. Note the volume's name, which is the claim's `volumeName`, and retain it:\n\n  \
                  kubectl patch pv <volume> \
                  --patch '{\"spec\":{\"persistentVolumeReclaimPolicy\":\"Retain\"}}'\n\n\
                  2. Stop the pods by hand. Once the claim is gone, reserve the volume for a new \
                  claim of the same name:\n\n  \
                  kubectl patch pv <volume> --patch '{\"spec\":{\"claimRef\":{\"uid\":null}}}'\n\n\
                  3. Make the claim again, by an apply if a resource has it, and start the pods. The \
                  volume stays at Retain until you change that.";
    Diagnostic::error(format!("{claim} is protected from deletion"), detail)
}

/// Whether the object's protection is on for everyone but its owner.
pub(crate) fn is_protected_from_others(object: &ObjectInfo) -> bool {
    object.stored_protection.unwrap_or(object.holds_data)
}

/// Refuses a create that would write these existing objects without protection.
///
/// Another workspace cannot be told from a retry, so nothing lifts this.
pub(crate) fn refuse_lowering_by_create<'a>(
    mut unprotected: impl Iterator<Item = &'a ObjectInfo>,
) -> Result<(), Diagnostic> {
    let Some(data) = unprotected.find(|object| is_protected_from_others(object)) else {
        return Ok(());
    };
    let detail = "It exists already, and may hold another workspace's data. Nothing was changed.\n\n\
                  A test or a second workspace needs another name or namespace. If this retries a \
                  create that failed, apply with `deletion_protection = true` first.";
    Err(lowering(data, detail))
}

/// Refuses an update that would write these objects without protection, if an import brought them in.
///
/// An update gives imported objects the resource's owner id, so the `record` must remember the import.
/// Otherwise a test could take a database in its first run and unprotect it in its second.
pub(crate) fn refuse_lowering_after_import<'a>(
    record: &Record,
    mut unprotected: impl Iterator<Item = &'a ObjectInfo>,
) -> Result<(), Diagnostic> {
    let is_imported =
        |object: &ObjectInfo| record.imported_data.is_some() || object.owner_id != record.owner_id;
    match unprotected.find(|object| is_imported(object) && is_protected_from_others(object)) {
        Some(data) => Err(lowering_after_import(data)),
        None => Ok(()),
    }
}

/// The error of [`refuse_lowering_after_import`].
pub(crate) fn lowering_after_import(data: impl Display) -> Diagnostic {
    let detail = format!(
        "This resource has imported it, so it may hold another workspace's data: an `import` \
         block also runs in a test. Nothing was changed.\n\nIf this workspace is the only one that \
         manages it, set {ADOPT_EXISTING}=true for this one run."
    );
    lowering(data, &detail)
}

fn lowering(data: impl Display, detail: &str) -> Diagnostic {
    let summary = format!("This would lower the deletion protection of {data}");
    Diagnostic::error(summary, detail).at("deletion_protection")
}
