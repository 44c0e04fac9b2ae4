//! Which objects a run may change and delete.

use crate::ObjectInfo;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

/// The objects that one run may change and delete at one site.
#[derive(Clone, Debug, Default)]
pub struct Ownership {
    /// The id that the resource drew at its create or import.
    pub owner_id: String,
    /// By key, the [fingerprint](ObjectInfo::fingerprint) of each object that an import found.
    pub imported: BTreeMap<String, String>,
    /// What a create takes over.
    pub adopted: Adopted,
    /// The resource's `deletion_protection`: as stored, or for a create as configured.
    pub is_protected: bool,
}

/// The objects that a create takes over: those of these owners that have these keys.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Adopted {
    /// The owner ids on the objects that the create found.
    pub owner_ids: BTreeSet<String>,
    /// The keys that the configuration names. The owners' other objects are never touched.
    pub keys: BTreeSet<String>,
}

/// The error for an object that another run has taken since this one judged it.
pub(crate) fn taken_meanwhile(object: impl std::fmt::Display) -> Diagnostic {
    let detail = "Someone else took it during this apply. Apply again to see whose it is.";
    Diagnostic::error(format!("{object} already exists"), detail)
}

impl Ownership {
    /// Fails unless a run with these stamps may write this object, which has changed since the run last
    /// observed it.
    pub fn confirm(
        &self,
        object: &ObjectInfo,
        stamps: &crate::backend::Stamps,
    ) -> Result<(), Diagnostic> {
        let both = object
            .heartbeat
            .as_ref()
            .zip(stamps.running_create.as_ref());
        let is_held = both.is_some_and(|(heartbeat, ours)| !heartbeat.starts_with(ours));
        if self.owns(object) && !is_held {
            Ok(())
        } else {
            Err(taken_meanwhile(object))
        }
    }

    /// Whether the run may change this object.
    pub fn owns(&self, object: &ObjectInfo) -> bool {
        let is_imported = self
            .imported
            .get(&object.key)
            .is_some_and(|it| object.matches(it));
        let is_adopted = self.adopted.owner_ids.contains(&object.owner_id)
            && self.adopted.keys.contains(&object.key);
        object.owner_id == self.owner_id || is_imported || is_adopted
    }

    /// Whether this run must not delete the object's data.
    ///
    /// The note on the object decides. Without a note, the state of its owner decides, and everyone
    /// else is refused, also after an import or an adoption.
    pub fn protects(&self, object: &ObjectInfo) -> bool {
        match object.stored_protection {
            Some(true) => true,
            _ if !object.holds_data => false,
            Some(false) => self.is_protected && self.owns(object),
            None => self.is_protected || object.owner_id != self.owner_id,
        }
    }

    /// The error for an object that has one of the resource's names, and is not its own.
    pub fn not_ours(&self, object: &ObjectInfo) -> Diagnostic {
        if object.owner_id.is_empty() {
            return Diagnostic::error(
                format!("{object} is not this resource's"),
                "It lacks the owner id, as an object made or replaced by hand does. An apply fails \
                 while the configuration names it, and no apply or destroy deletes it.\n\nTo manage \
                 it here, remove the resource from the state and import it. Otherwise take it out \
                 of the configuration or, if nothing of it is needed, delete it.",
            );
        }
        let detail = format!(
            "It has the owner id {}, and this resource has {}. Another workspace or resource has \
             made, adopted or imported it.\n\nTo leave it to them, take it out of this resource, or \
             remove this resource from the state (`state rm`). To take it back, import it after \
             that.",
            object.owner_id, self.owner_id
        );
        Diagnostic::error(format!("{object} has another owner"), detail)
    }
}
