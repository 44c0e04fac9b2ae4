//! What a resource renders.

use super::{Advice, FollowedSecret, Kubernetes, SecretSource};
use crate::ObjectRef;
use crate::wait::Condition;
use harmony_engine::Rendered;
use serde_json::Value as Json;
use std::borrow::Cow;

/// Calls the function that it is given on each free-form value in an object.
pub type Mask = fn(&mut Json, &mut dyn FnMut(&mut Json));

/// All that a resource becomes on one cluster.
pub struct Objects {
    /// The objects, and what to wait for.
    pub stages: Vec<Stage>,
    /// Finds the values that `objects` and errors must not show. The data of a Secret is masked anyway.
    pub mask: Mask,
    /// Removes from an object the fields that `objects` leaves out, and that so are never drift.
    pub hide: fn(&mut Json),
    /// For a wait that fails. The first that fits is shown.
    pub advice: Vec<Advice>,
    /// The outputs that hold the host of a route, which drift or a new domain can change while the
    /// arguments stay.
    pub host_outputs: &'static [&'static str],
    /// The outputs by which an ephemeral resource reads its Secrets. They are unknown while one is to be
    /// written, so that the CLI opens that resource only after the apply.
    pub secret_outputs: &'static [&'static str],
    /// Whether the user chose the kinds, so that harmony cannot know what deleting a custom object does.
    pub has_any_kinds: bool,
}

impl Objects {
    /// With nothing masked, and no advice.
    pub fn new(stages: Vec<Stage>) -> Self {
        Self {
            stages,
            mask: |_, _| {},
            hide: |_| {},
            advice: Vec::new(),
            host_outputs: &[],
            secret_outputs: &[],
            has_any_kinds: false,
        }
    }

    /// In a single stage.
    pub fn single_stage(objects: Vec<Desired>, ready: Vec<Box<dyn Condition>>) -> Self {
        Self::new(vec![Stage { objects, ready }])
    }

    /// The objects as one YAML text, as they are sent.
    pub fn yaml(&self) -> String {
        let objects = self.stages.iter().flat_map(|stage| &stage.objects);
        let documents: Vec<_> = objects
            .map(|object| harmony_engine::objects::yaml(&crate::fields::stated(&object.body)))
            .collect();
        documents.join("---\n")
    }
}

impl From<Objects> for Rendered<Kubernetes> {
    fn from(objects: Objects) -> Self {
        Self::new(objects)
    }
}

/// Objects that are written in order, and what must then hold before the next stage.
#[derive(Default)]
pub struct Stage {
    /// The objects.
    pub objects: Vec<Desired>,
    /// The conditions. `wait = false` skips those that are not [mandatory](Condition::is_mandatory).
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
    /// Objects of one batch that follow each other are written at the same time.
    pub(super) batch: Option<String>,
    /// Whether it is a Secret whose values are in no state, so that `objects` may not even show digests.
    pub(super) is_data_withheld: bool,
    pub(super) shared: bool,
    pub(super) holds_data: bool,
    pub(super) is_autoscaled: bool,
    pub(super) deletion_warning: Option<&'static str>,
    pub(super) secret: Option<(&'static str, SecretSource)>,
    pub(super) followed_secret: Option<FollowedSecret>,
    pub(super) predecessor: Option<ObjectRef>,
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
            batch: None,
            is_data_withheld: false,
            shared: false,
            holds_data: false,
            is_autoscaled: false,
            deletion_warning: None,
            secret: None,
            followed_secret: None,
            predecessor: None,
        }
    }

    /// Says that deleting it loses data, so that `deletion_protection` guards it.
    pub fn holding_data(self) -> Self {
        Self {
            holds_data: true,
            ..self
        }
    }

    /// Has a plan that deletes it warn with this `detail`, which says what is lost.
    pub fn warning_of_deletion(self, detail: Option<&'static str>) -> Self {
        Self {
            deletion_warning: detail,
            ..self
        }
    }

    /// Makes a workload's `replicas` a minimum: a write keeps the higher number that an autoscaler has chosen.
    /// Leaving the field out would not do, since the server would then reset it to 1.
    pub fn autoscaled(self) -> Self {
        Self {
            is_autoscaled: true,
            ..self
        }
    }

    /// Restarts a workload's pods when this Secret of someone else's changes.
    pub fn following(self, secret: Option<FollowedSecret>) -> Self {
        Self {
            followed_secret: secret,
            ..self
        }
    }

    /// Has an update delete this object of ours, if it exists, just before their stage. Otherwise that would go last of all.
    pub fn replacing(self, predecessor: Option<ObjectRef>) -> Self {
        Self {
            predecessor,
            ..self
        }
    }

    /// Lets it be written at the same time as its neighbours of the same `batch`.
    pub fn in_batch(self, batch: String) -> Self {
        Self {
            batch: Some(batch),
            ..self
        }
    }

    /// Keeps the values of a Secret out of `objects` altogether, which then shows only whether each will change.
    pub fn withholding_data(self) -> Self {
        Self {
            is_data_withheld: true,
            ..self
        }
    }

    /// The body of which a baseline may keep a digest. That is keyed with the UID, which the state has after an import.
    pub(super) fn without_withheld_values(&self) -> Cow<'_, Json> {
        let mut body = Cow::Borrowed(&self.body);
        if self.is_data_withheld
            && let Some(Json::Object(data)) = body.to_mut().get_mut("data")
        {
            data.values_mut().for_each(|value| *value = Json::Null);
        }
        body
    }

    /// Makes it an object that others own too: only these fields are ours, and it is never deleted.
    pub fn shared(self) -> Self {
        Self {
            shared: true,
            ..self
        }
    }
}
