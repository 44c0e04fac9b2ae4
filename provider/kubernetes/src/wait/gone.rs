//! Waiting for a deletion.

use super::{Condition, Progress, RelatedObjects};
use crate::{Object, ObjectRef};
use serde_json::Value as Json;

/// The object with this UID no longer exists.
pub struct Gone {
    /// The object.
    pub reference: ObjectRef,
    /// Its UID. Another object of the same name does not count.
    pub uid: String,
}

impl Condition for Gone {
    fn subject(&self) -> &ObjectRef {
        &self.reference
    }

    fn assess(&mut self, subject: Option<&Json>, _: &RelatedObjects) -> Progress {
        let Some(object) = subject.filter(|object| object.uid() == self.uid) else {
            return Progress::Ready;
        };
        let finalizers: Vec<_> = object
            .items("/metadata/finalizers")
            .iter()
            .filter_map(Json::as_str)
            .collect();
        Progress::pending(match finalizers[..] {
            [] => "It is being deleted.".to_owned(),
            _ => format!(
                "It is being deleted, and is held by the finalizers {}.",
                finalizers.join(", ")
            ),
        })
    }
}
