//! Reading a resource's objects.

use super::layout::Layout;
use super::record::{Record, Target};
use super::{Error, stamps};
use futures::future::try_join_all;
use harmony_kubernetes::wait::RelatedObjects;
use harmony_kubernetes::{Kind, Object, ObjectRef, Session};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

/// Those of a resource's objects that exist.
#[derive(Default)]
pub struct Live(pub(crate) BTreeMap<ObjectRef, Json>);

impl FromIterator<(ObjectRef, Json)> for Live {
    fn from_iter<I: IntoIterator<Item = (ObjectRef, Json)>>(objects: I) -> Self {
        Self(objects.into_iter().collect())
    }
}

impl Live {
    /// The object, or null.
    pub fn get(&self, reference: &ObjectRef) -> &Json {
        self.0.get(reference).unwrap_or(&Json::Null)
    }

    /// The object that an import cannot do without.
    pub fn needed(&self, reference: &ObjectRef) -> Result<&Json, Diagnostic> {
        self.0.get(reference).ok_or_else(|| {
            Diagnostic::error("Nothing to import", format!("There is no {reference}."))
        })
    }

    /// Whether the object exists.
    pub fn has(&self, reference: &ObjectRef) -> bool {
        self.0.contains_key(reference)
    }

    /// Those of one kind.
    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Json> {
        self.0
            .iter()
            .filter(move |(reference, _)| reference.is(kind))
            .map(|(_, object)| object)
    }

    /// Adds the objects of a collection that have these labels. A kind that is not served has none.
    pub(crate) async fn add_all(
        &mut self,
        session: &Session,
        collection: ObjectRef,
        labels: &str,
    ) -> Result<(), Error> {
        let found = match session.select(&collection, labels).await {
            Err(error) if error.is_not_served() => Vec::new(),
            found => found?,
        };
        let reference = |object: &Json| ObjectRef {
            namespace: object.text("/metadata/namespace").to_owned(),
            name: object.name().to_owned(),
            ..collection.clone()
        };
        self.0
            .extend(found.into_iter().map(|object| (reference(&object), object)));
        Ok(())
    }

    /// For an import: `false` only if all of the objects that hold data say that they are unprotected.
    pub fn is_protected(&self, holds_data: impl Fn(&ObjectRef) -> bool) -> bool {
        let data = self.0.iter().filter(|(reference, _)| holds_data(reference));
        let stored: Vec<_> = data.map(|(_, object)| stamps::protection(object)).collect();
        stored.is_empty() || stored.iter().any(|stored| *stored != Some(false))
    }

    /// For a condition to judge.
    pub(crate) fn related(&self) -> RelatedObjects {
        self.0.values().cloned().collect()
    }

    /// Reads the objects of `layout`, the `known` ones, and any others that an anchor lists: one request each.
    pub(crate) async fn observe(
        session: &Session,
        layout: &Layout,
        known: impl IntoIterator<Item = ObjectRef>,
    ) -> Result<Self, Error> {
        let asked: BTreeSet<_> = layout
            .objects
            .iter()
            .map(|object| object.reference.clone())
            .chain(known)
            .collect();
        let mut live = Self::fetch(session, asked.iter().cloned().collect()).await?;
        let listed = live
            .0
            .values()
            .flat_map(stamps::members)
            .filter(|member| !asked.contains(member))
            .collect();
        live.0.extend(Self::fetch(session, listed).await?.0);
        Ok(live)
    }

    pub(crate) async fn fetch(
        session: &Session,
        references: Vec<ObjectRef>,
    ) -> Result<Self, Error> {
        let found = try_join_all(references.iter().map(|reference| session.get(reference))).await?;
        Ok(references
            .into_iter()
            .zip(found)
            .filter_map(|(reference, object)| Some((reference, object?)))
            .collect())
    }

    /// Keeps the objects that are ours or shared, and returns the others that have a name which `layout` needs.
    pub(crate) fn take_foreign(
        &mut self,
        layouts: &[&Layout],
        record: &Record,
    ) -> Vec<(ObjectRef, Json)> {
        let is_shared =
            |reference: &ObjectRef| layouts.iter().any(|layout| layout.is_shared(reference));
        let foreign = self.0.extract_if(.., |reference, object| {
            !is_shared(reference) && !record.owns(reference, object)
        });
        foreign
            .filter(|(reference, _)| {
                layouts
                    .first()
                    .is_some_and(|layout| layout.get(reference).is_some())
            })
            .collect()
    }

    /// Whether none of our objects is here, and this is another cluster than the recorded one.
    pub(crate) async fn is_elsewhere(
        &self,
        session: &Session,
        record: &Record,
    ) -> Result<bool, Error> {
        let has_ours = self
            .0
            .iter()
            .any(|(reference, object)| record.owns(reference, object));
        Ok(!has_ours && !Target::of(session).await?.is(&record.target))
    }

    /// Absence proves nothing on another cluster.
    pub(crate) async fn confirm_target(
        &self,
        session: &Session,
        record: &Record,
        allow_change: bool,
    ) -> Result<(), Error> {
        if allow_change || !self.is_elsewhere(session, record).await? {
            return Ok(());
        }
        Err(Error::WrongTarget(Box::new([
            record.target.clone(),
            Target::of(session).await?,
        ])))
    }
}
