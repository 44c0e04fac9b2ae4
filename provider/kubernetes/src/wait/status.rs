//! Waiting for what any object's status says.

use super::{Condition, Progress, RelatedObjects};
use crate::{Object, ObjectRef};
use serde_json::Value as Json;
use std::time::Duration;

/// A status condition, such as `Ready`, has this status for the object's current generation.
pub struct HasCondition {
    object: ObjectRef,
    kind: String,
    status: String,
    /// Whether it held when the object was last seen. A Job can delete itself once it is complete.
    held: bool,
}

impl HasCondition {
    /// The condition is `True`.
    pub fn new(object: ObjectRef, kind: &str) -> Self {
        Self::with_status(object, kind, "True")
    }

    /// The condition has that status.
    pub fn with_status(object: ObjectRef, kind: &str, status: &str) -> Self {
        Self {
            object,
            kind: kind.to_owned(),
            status: status.to_owned(),
            held: false,
        }
    }
}

impl Condition for HasCondition {
    fn subject(&self) -> &ObjectRef {
        &self.object
    }

    fn assess(&mut self, object: Option<&Json>, _: &RelatedObjects) -> Progress {
        let kind = &self.kind;
        let Some(object) = object else {
            return if self.held {
                Progress::Ready
            } else {
                Progress::pending("It does not exist.")
            };
        };
        let condition = object.current_condition(kind);
        let failed = object.current_condition("Failed");
        self.held = condition.status.eq_ignore_ascii_case(&self.status);
        match &*condition.status {
            _ if self.held => Progress::Ready,
            _ if failed.is_true() => Progress::failed(failed.explanation(), Duration::ZERO),
            "" => Progress::pending(format!(
                "It has no condition {kind} about its current generation."
            )),
            status => Progress::pending(format!(
                "Its condition {kind} is {status}. {}",
                condition.explanation()
            )),
        }
    }
}

/// A field has this value, in a status that is not known to be about an earlier generation.
pub struct HasValue {
    /// The object.
    pub object: ObjectRef,
    /// The field, as a JSON pointer.
    pub pointer: String,
    /// The value, as text.
    pub value: String,
}

impl Condition for HasValue {
    fn subject(&self) -> &ObjectRef {
        &self.object
    }

    fn assess(&mut self, object: Option<&Json>, _: &RelatedObjects) -> Progress {
        let object = object.unwrap_or(&Json::Null);
        let found = object.at(&self.pointer);
        if object.is_newer_than(object.observed_generation()) {
            Progress::pending("Its controller has not seen the change yet.")
        } else if found.as_str().map_or_else(|| found.to_string(), Into::into) == self.value {
            Progress::Ready
        } else {
            Progress::pending(format!(
                "Its field {} is {found}, not {:?}.",
                self.pointer, self.value
            ))
        }
    }
}
