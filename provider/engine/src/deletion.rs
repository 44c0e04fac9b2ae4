//! The one function that deletes.

use crate::{ObjectInfo, Ownership, protection};
use async_trait::async_trait;
use tfplugin::Diagnostic;

/// Each attempt starts from a fresh read, so only an object that never stops changing uses them up.
const ATTEMPTS: u32 = 20;

/// Why a run may delete some objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grounds {
    /// They are its own.
    Owned,
    /// They are its own, and the user has asked for their data to be discarded, by an argument that
    /// exists for that and whose plan says so.
    Discarded,
    /// They exist only because of the resource but carry no owner id, as a controller's objects do.
    Dependent,
}

/// Objects that [`delete`] has checked. A backend's request to delete takes one, and only that
/// function makes one.
#[derive(Debug)]
pub struct Permit(Vec<ObjectInfo>);

impl Permit {
    /// The objects, as they were when checked.
    pub fn objects(&self) -> &[ObjectInfo] {
        &self.0
    }
}

/// Some objects of a backend that a run wants to delete.
#[async_trait]
pub trait Deletable: Send {
    /// A failed request.
    type Error: From<Diagnostic> + Send;

    /// Those that are still to be deleted, as they are now.
    async fn inspect(&mut self) -> Result<Vec<ObjectInfo>, Self::Error>;

    /// Deletes the permitted objects, and tells whether that is done. An object that has changed
    /// since [`Deletable::inspect`] must stay, and is then inspected again.
    async fn remove(&mut self, permit: Permit) -> Result<bool, Self::Error>;
}

/// Deletes objects after checking their live owner and protection, and returns those that it left
/// because they have another owner. If one is protected, none is deleted.
pub async fn delete<D: Deletable>(
    objects: &mut D,
    ownership: &Ownership,
    grounds: Grounds,
) -> Result<Vec<ObjectInfo>, D::Error> {
    let is_ours = |object: &ObjectInfo| {
        ownership.owns(object) || grounds == Grounds::Dependent && object.owner_id.is_empty()
    };
    for _ in 0..ATTEMPTS {
        let (ours, left): (Vec<_>, Vec<_>) =
            objects.inspect().await?.into_iter().partition(is_ours);
        if grounds != Grounds::Discarded {
            refuse_loss(&ours, ownership)?;
        }
        if objects.remove(Permit(ours)).await? {
            return Ok(left);
        }
    }
    let detail =
        "It changed each time between the check of its owner and the request to delete it.";
    Err(Diagnostic::error("An object could not be deleted", detail).into())
}

/// The check of [`delete`] on what would be lost. A run also makes it before its first write, so
/// that a refusal leaves everything as it was.
pub fn refuse_loss(objects: &[ObjectInfo], ownership: &Ownership) -> Result<(), Diagnostic> {
    for container in objects {
        if let Some(other) = container
            .contents
            .iter()
            .find(|object| !ownership.owns(object))
        {
            return Err(protection::contains_anothers(container, other));
        }
    }
    let mut claims = objects.iter().flat_map(|object| &object.keeps_alive);
    if let Some(claim) = claims.find(|claim| ownership.protects(claim)) {
        return Err(protection::terminating_claim(claim));
    }
    let Some(data) = objects.iter().find(|object| ownership.protects(object)) else {
        return Ok(());
    };
    let detail = "This run would delete it with its data.\n\nIf that is meant, first apply \
                  `deletion_protection = false` on its own, with the object in the configuration.";
    Err(Diagnostic::error(
        format!("{data} is protected from deletion"),
        detail,
    ))
}
