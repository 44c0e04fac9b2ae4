//! What a blueprint renders.

use super::SecretSource;
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::wait::Condition;
use serde_json::Value as Json;

/// Objects that are written in order, and what must then hold before the next stage.
#[derive(Default)]
pub struct Stage {
    /// The objects.
    pub objects: Vec<Desired>,
    /// The conditions. `wait = false` skips them.
    pub ready: Vec<Box<dyn Condition>>,
}

/// An object as it should be.
#[derive(Clone, Debug)]
pub struct Desired {
    /// Which.
    pub reference: ObjectRef,
    /// Its fields, in which null means "must be absent".
    pub body: Json,
    /// The argument to point at when it is refused.
    pub argument: &'static str,
    pub(super) shared: bool,
    pub(super) secret: Option<(&'static str, SecretSource)>,
}

impl Desired {
    /// An object that the resource owns. `body` needs no kind, name or namespace.
    pub fn new(reference: ObjectRef, argument: &'static str, mut body: Json) -> Self {
        let skeleton = reference.skeleton();
        (body["apiVersion"], body["kind"]) =
            (skeleton["apiVersion"].clone(), skeleton["kind"].clone());
        for (field, value) in skeleton["metadata"].as_object().into_iter().flatten() {
            body["metadata"][field] = value.clone();
        }
        Self {
            reference,
            body,
            argument,
            shared: false,
            secret: None,
        }
    }

    /// Makes it an object that others own too: only these fields are ours, and it is never deleted.
    pub fn shared(self) -> Self {
        Self {
            shared: true,
            ..self
        }
    }
}
