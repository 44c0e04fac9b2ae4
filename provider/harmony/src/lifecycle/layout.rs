//! A blueprint rendered for one instance. From here on the lifecycle needs no type parameter.

use super::{Address, Blueprint, Common, Desired, Facts, Stage};
use crate::types::{Annotations, Labels};
use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::wait::Condition;
use serde_json::Value as Json;

/// For each stage, its number of objects and its conditions.
pub type Schedule = Vec<(usize, Vec<Box<dyn Condition>>)>;

/// [`Blueprint::mask`].
type Mask = fn(&mut Json, &mut dyn FnMut(&mut Json));

pub struct Layout {
    /// The resource's type and address.
    pub resource: String,
    /// Its `deletion_protection`.
    pub is_protected: bool,
    /// [`Blueprint::holds_data`].
    pub holds_data: fn(&ObjectRef) -> bool,
    /// The type name and id, for an import block.
    pub import: (&'static str, String),
    /// In the order of writing.
    pub objects: Vec<Desired>,
    pub mask: Mask,
}

impl Layout {
    pub fn of<B: Blueprint>(args: &(B, Common), facts: &Facts) -> Self {
        Self::scheduled(args, facts).0
    }

    pub fn scheduled<B: Blueprint>(
        (blueprint, common): &(B, Common),
        facts: &Facts,
    ) -> (Self, Schedule) {
        let address = blueprint.located(facts);
        let import = (B::NAME, B::id(&address, common.cluster.as_deref()));
        let (layout, schedule) = Self::new(
            import,
            &address,
            blueprint.render(facts),
            (&common.labels, &common.annotations),
            B::mask,
        );
        (
            Self {
                is_protected: blueprint.is_protected(),
                holds_data: B::holds_data,
                ..layout
            },
            schedule,
        )
    }

    pub fn new(
        import: (&'static str, String),
        address: &Address,
        stages: Vec<Stage>,
        (labels, annotations): (&Labels, &Annotations),
        mask: Mask,
    ) -> (Self, Schedule) {
        let (mut objects, mut schedule) = (Vec::new(), Schedule::new());
        for stage in stages {
            schedule.push((stage.objects.len(), stage.ready));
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
        (
            Self {
                resource: format!("{}/{address}", import.0),
                is_protected: false,
                holds_data: |_| false,
                import,
                objects,
                mask,
            },
            schedule,
        )
    }

    pub fn get(&self, reference: &ObjectRef) -> Option<&Desired> {
        self.objects
            .iter()
            .find(|object| object.reference == *reference)
    }

    /// The protection that it stores on an object; `None` if that holds no data.
    pub fn protection(&self, reference: &ObjectRef) -> Option<bool> {
        (self.holds_data)(reference).then_some(self.is_protected)
    }

    /// What the engine needs to know of a live object.
    pub fn info(&self, reference: &ObjectRef, object: &Json) -> harmony_engine::ObjectInfo {
        super::stamps::info(reference, object, (self.holds_data)(reference))
    }

    /// The live objects that it would write without protection.
    pub fn unprotected(&self, live: &super::Live) -> Vec<harmony_engine::ObjectInfo> {
        let references = self.owned().map(|object| &object.reference);
        references
            .filter(|it| live.has(it) && self.protection(it) != Some(true))
            .map(|it| self.info(it, live.get(it)))
            .collect()
    }

    /// Whether the object is part of it, in any version of its API.
    pub fn keeps(&self, reference: &ObjectRef) -> bool {
        self.objects
            .iter()
            .any(|object| object.reference.is_same(reference))
    }

    /// Those that are ours alone.
    pub fn owned(&self) -> impl DoubleEndedIterator<Item = &Desired> {
        self.objects.iter().filter(|object| !object.shared)
    }

    pub fn anchor(&self) -> Option<&ObjectRef> {
        self.owned().next().map(|object| &object.reference)
    }

    pub fn is_shared(&self, reference: &ObjectRef) -> bool {
        self.get(reference).is_some_and(|object| object.shared)
    }

    /// The fields that this layout gives an object: only its name, if it is no part of it.
    pub fn body(&self, reference: &ObjectRef) -> Json {
        self.get(reference)
            .map_or_else(|| reference.skeleton(), |object| object.body.clone())
    }
}
