//! Waiting for a deletion.

use super::{Condition, FAILURE_GRACE, Progress, RelatedObjects};
use crate::{Object, ObjectRef, StatusCondition, read_status};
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
        let mut detail = match finalizers[..] {
            [] => "It is being deleted.".to_owned(),
            _ => format!(
                "It is being deleted, and is held by the finalizers {}.",
                finalizers.join(", ")
            ),
        };
        let hindrances = hindrances(object);
        detail.extend(
            hindrances
                .iter()
                .map(|it| format!("\n{}: {}", it.kind, it.message)),
        );
        if hindrances.iter().any(|it| it.kind.contains("Deletion")) {
            Progress::failed(detail, FAILURE_GRACE)
        } else {
            Progress::pending(detail)
        }
    }
}

/// The conditions that say why a deletion does not finish: a Namespace's, such as `NamespaceDeletionDiscoveryFailure` and
/// `NamespaceFinalizersRemaining`, and Argo CD's `DeletionError`, which has no status.
pub(crate) fn hindrances(object: &Json) -> Vec<StatusCondition> {
    let mut all: Vec<StatusCondition> = read_status(object.at("/status/conditions"));
    all.retain(|it| {
        !it.is_false() && (it.kind.starts_with("Namespace") || it.kind == "DeletionError")
    });
    all
}
