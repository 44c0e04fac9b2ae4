//! A resource's objects on one cluster, with its name and its common labels and annotations.

use super::{
    Advice, Desired, Error, Live, Mask, Objects, claims, masks, refusals, review, stamps, text,
};
use crate::types::{Annotations, Labels};
use crate::wait::Condition;
use crate::{ObjectRef, Session, fields, kinds};
use harmony_engine::ObjectInfo;
use harmony_engine::backend::{self, DesiredObject, Findings, Header, ObjectName, Review, Written};
use harmony_engine::objects::Texts;
use serde_json::Value as Json;
use std::collections::BTreeMap;
use tfplugin::Diagnostic;

/// For each stage, what must hold before the next.
pub(super) type Conditions = Vec<Vec<Box<dyn Condition>>>;

/// A resource's desired objects on one cluster.
pub struct Layout {
    /// The resource's type and name.
    pub(super) resource: String,
    /// In the order of writing.
    pub(super) objects: Vec<Desired>,
    /// The position in `objects` of each, by a reference without the version of its API.
    positions: BTreeMap<ObjectRef, usize>,
    /// The number of objects in each stage.
    pub(super) stage_sizes: Vec<usize>,
    pub(super) mask: Mask,
    hide: fn(&mut Json),
    pub(super) host_outputs: &'static [&'static str],
    pub(super) secret_outputs: &'static [&'static str],
    pub(super) has_any_kinds: bool,
    is_protected: bool,
    conditions: Conditions,
    advice: Vec<Advice>,
}

fn unversioned(reference: &ObjectRef) -> ObjectRef {
    ObjectRef {
        api_version: reference.group().to_owned(),
        ..reference.clone()
    }
}

impl Layout {
    /// Gives each object that is not shared these labels and annotations.
    pub fn new(
        rendered: Objects,
        header: &Header,
        labels: &Labels,
        annotations: &Annotations,
    ) -> Self {
        let Objects {
            stages,
            mask,
            hide,
            advice,
            host_outputs,
            secret_outputs,
            has_any_kinds,
        } = rendered;
        let (mut objects, mut stage_sizes, mut conditions) = (Vec::new(), Vec::new(), Vec::new());
        for stage in stages {
            stage_sizes.push(stage.objects.len());
            conditions.push(stage.ready);
            objects.extend(stage.objects);
        }
        for object in objects.iter_mut().filter(|object| !object.shared) {
            let metadata = &mut object.body["metadata"];
            for (key, value) in labels {
                metadata["labels"][&***key] = value.to_string().into();
            }
            // An annotation given for one object wins over the same given for all.
            for (key, value) in annotations {
                if metadata["annotations"][&***key].is_null() {
                    metadata["annotations"][&***key] = value.as_str().into();
                }
            }
        }
        Self {
            resource: header.resource(),
            positions: objects
                .iter()
                .map(|it| unversioned(&it.reference))
                .zip(0..)
                .collect(),
            objects,
            stage_sizes,
            mask,
            hide,
            host_outputs,
            secret_outputs,
            has_any_kinds,
            is_protected: header.is_protected,
            conditions,
            advice,
        }
    }

    /// The desired object with this reference.
    pub fn get(&self, reference: &ObjectRef) -> Option<&Desired> {
        self.in_any_version(reference)
            .filter(|object| object.reference == *reference)
    }

    fn in_any_version(&self, reference: &ObjectRef) -> Option<&Desired> {
        self.objects
            .get(*self.positions.get(&unversioned(reference))?)
    }

    /// Whether `next` need not wait for the write of `first`. All wait for the anchor, which lists them.
    pub(super) fn may_write_together(&self, first: &Desired, next: &Desired) -> bool {
        first.batch.is_some()
            && first.batch == next.batch
            && self.anchor() != Some(&first.reference)
    }

    /// The fields that it gives an object: only the name, if the object is no part of it.
    pub fn body(&self, reference: &ObjectRef) -> Json {
        self.get(reference)
            .map_or_else(|| reference.skeleton(), |object| object.body.clone())
    }

    /// An error as a diagnostic, with the resource's advice.
    pub fn explain(&self, error: Error) -> Diagnostic {
        error.advised(&self.advice)
    }

    /// The protection that it stores on an object; `None` if that holds no data.
    pub fn protection(&self, reference: &ObjectRef) -> Option<bool> {
        self.get(reference)
            .filter(|object| object.holds_data)
            .map(|_| self.is_protected)
    }

    /// What the engine needs to know of a live object. An object that only a killed run of release 0.1.0
    /// has made is in no layout and has no note, so its kind must say whether it holds data.
    pub(super) fn info(&self, reference: &ObjectRef, object: &Json) -> ObjectInfo {
        let holds_data = match self.in_any_version(reference) {
            Some(desired) => desired.holds_data,
            None => self.is_protected && claims::is_storage(reference),
        };
        let mut info = stamps::info(reference, object, holds_data);
        if self.is_empty_leftover(reference, object) {
            (info.holds_data, info.stored_protection) = (false, None);
        }
        info
    }

    /// Whether this is a claim that a failed update has made and that never got a volume, as for a misspelled class.
    /// Protecting it would keep the user from going back.
    pub(super) fn is_empty_leftover(&self, reference: &ObjectRef, object: &Json) -> bool {
        !self.has_any_kinds && !self.keeps(reference) && claims::was_never_bound(reference, object)
    }

    /// Whether the object is part of it, in any version of its API.
    pub(super) fn keeps(&self, reference: &ObjectRef) -> bool {
        self.in_any_version(reference).is_some()
    }

    /// The objects that are not shared.
    pub(super) fn owned(&self) -> impl DoubleEndedIterator<Item = &Desired> {
        self.objects.iter().filter(|object| !object.shared)
    }

    pub(super) fn anchor(&self) -> Option<&ObjectRef> {
        self.owned().next().map(|object| &object.reference)
    }

    pub(super) fn is_shared(&self, reference: &ObjectRef) -> bool {
        self.get(reference).is_some_and(|object| object.shared)
    }

    /// Removes from an object the fields that `objects` leaves out.
    pub(super) fn hide_fields(&self, reference: &ObjectRef, object: &mut Json) {
        (self.hide)(object);
        if self.get(reference).is_some_and(|it| it.is_autoscaled)
            && let Some(Json::Object(spec)) = object.get_mut("spec")
        {
            spec.remove("replicas");
        }
    }

    /// A condition remembers what it has seen, so it serves only one apply.
    pub(super) fn take_conditions(&mut self) -> Conditions {
        std::mem::take(&mut self.conditions)
    }

    /// Waits for the kinds of the first stage, so that a missing CRD is found before anything is
    /// written. The kinds of a later stage may be what an earlier one installs.
    pub(super) async fn await_kinds(&self, session: &Session) -> Result<(), Error> {
        for object in self
            .objects
            .iter()
            .take(self.stage_sizes.first().copied().unwrap_or(0))
        {
            session
                .await_kind(&object.reference)
                .await
                .map_err(|error| Error::Refused(object.argument, error))?;
        }
        Ok(())
    }
}

impl backend::Layout for Layout {
    type Live = Live;

    fn list(&self) -> Vec<DesiredObject> {
        let describe = |object: &Desired| DesiredObject {
            key: object.reference.key(),
            is_shared: object.shared,
            protection: object.holds_data.then_some(self.is_protected),
            may_vanish: object.reference.is(kinds::JOB),
        };
        self.objects.iter().map(describe).collect()
    }

    fn planned(&self, mask_key: &[u8]) -> Texts {
        text::planned(self, mask_key)
    }

    fn compare(&self, live: &Live, written: &Written, mask_key: &[u8]) -> Texts {
        text::observed(self, live, written, mask_key)
    }

    fn edited(
        &self,
        live: &Live,
        written: &Written,
        mask_key: &[u8],
        with_removals: bool,
    ) -> Option<Live> {
        let edited = |object: &Desired| {
            let found = live
                .objects
                .get(&object.reference)
                .filter(|_| object.secret.is_none())?;
            let baseline = text::baseline(written, &object.reference);
            let seen = fields::edited(&object.body, found, baseline.as_ref(), with_removals);
            let shown = |mut body| {
                self.hide_fields(&object.reference, &mut body);
                body
            };
            let is_edited = shown(seen.clone()) != shown(fields::stated(&object.body));
            is_edited.then(|| masks::mask_edits(self, object, seen, mask_key))
        };
        let all: Vec<_> = self.objects.iter().map(edited).collect();
        let complete = |(object, seen): (&Desired, &Option<Json>)| {
            let fields = seen.clone().unwrap_or_else(|| fields::stated(&object.body));
            (object.reference.clone(), fields::as_applied(fields))
        };
        let is_edited = all.iter().any(Option::is_some);
        is_edited.then(|| self.objects.iter().zip(&all).map(complete).collect())
    }

    fn warnings(&self, live: &Live) -> Vec<Diagnostic> {
        refusals::warnings(self, live)
    }

    fn review(review: Review<'_, Self>) -> Result<Findings, Diagnostic> {
        review::review(&review)
    }

    /// A disruption budget exists only for several replicas, and a Job only until someone tidies it away.
    fn is_incidental(key: &str) -> bool {
        key.parse::<ObjectRef>()
            .is_ok_and(|it| it.is(kinds::DISRUPTION_BUDGET) || it.is(kinds::JOB))
    }

    fn name(key: &str) -> Option<ObjectName> {
        let reference: ObjectRef = key.parse().ok()?;
        let within = |namespace: &str| {
            format!(
                "{}/{}/{namespace}/{}",
                reference.group(),
                reference.kind,
                reference.name
            )
        };
        // A plan may not know yet that a kind has no namespaces.
        Some(ObjectName {
            title: reference.to_string(),
            unique: within(&reference.namespace),
            alternative: within(""),
        })
    }
}
