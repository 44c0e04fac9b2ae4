//! Waiting for what any object's status says.

use super::{ARRIVAL_GRACE, Condition, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch};
use crate::{Object, ObjectRef};
use serde_json::Value as Json;
use std::time::Duration;

/// What the conditions that many kinds share say of a failure. `NamesAccepted` is a CRD's.
fn reported_failure(object: &Json) -> Option<Progress> {
    let failures = [
        ("Failed", "True", Duration::ZERO),
        ("Stalled", "True", FAILURE_GRACE),
        ("NamesAccepted", "False", FAILURE_GRACE),
    ];
    failures.into_iter().find_map(|(kind, status, grace)| {
        let condition = object.current_condition(kind);
        (condition.status == status).then(|| Progress::failed(condition.explanation(), grace))
    })
}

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
                Progress::failed("It does not exist.", ARRIVAL_GRACE)
            };
        };
        let condition = object.current_condition(kind);
        self.held = condition.status.eq_ignore_ascii_case(&self.status);
        match &*condition.status {
            _ if self.held => Progress::Ready,
            _ if let Some(failure) = reported_failure(object) => failure,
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
        } else if let Some(failure) = reported_failure(object) {
            failure
        } else {
            Progress::pending(format!(
                "Its field {} is {found}, not {:?}.",
                self.pointer, self.value
            ))
        }
    }
}

/// What the user has asked to wait for in an object. The wait also ends if its kind's usual condition becomes hopeless.
pub struct Diagnosed {
    /// It must have no related objects.
    pub asked: Box<dyn Condition>,
    /// About the same object.
    pub usual: Box<dyn Condition>,
}

impl Condition for Diagnosed {
    fn subject(&self) -> &ObjectRef {
        self.asked.subject()
    }

    fn related(&self) -> Vec<RelatedWatch> {
        self.usual.related()
    }

    fn assess(&mut self, object: Option<&Json>, related: &RelatedObjects) -> Progress {
        match (
            self.asked.assess(object, related),
            self.usual.assess(object, related),
        ) {
            (Progress::Waiting(_), stuck @ Progress::Stuck(..)) => stuck,
            (asked, _) => asked,
        }
    }
}
