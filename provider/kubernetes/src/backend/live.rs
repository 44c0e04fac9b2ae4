//! Reading a resource's objects.

use super::layout::Layout;

use super::{Error, stamps};
use crate::wait::{Admission, RelatedObjects};
use crate::{Kind, Object, ObjectRef, Session};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use tfplugin::Diagnostic;

/// Those of a resource's objects that exist.
#[derive(Clone, Default)]
pub struct Live {
    /// By reference.
    pub objects: BTreeMap<ObjectRef, Json>,
    /// A namespace that a create has found missing, and has yet to make.
    pub(super) missing_namespace: Option<String>,
    /// For each route whose router was looked at, the other objects that show whether it is admitted.
    pub(super) routers: BTreeMap<ObjectRef, (Admission, RelatedObjects)>,
    /// The [followed Secrets](super::FollowedSecret) that exist and may be read.
    pub(super) followed_secrets: BTreeMap<ObjectRef, Json>,
}

impl FromIterator<(ObjectRef, Json)> for Live {
    fn from_iter<I: IntoIterator<Item = (ObjectRef, Json)>>(objects: I) -> Self {
        Self {
            objects: objects.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl Live {
    /// The object, or null.
    pub fn get(&self, reference: &ObjectRef) -> &Json {
        self.objects.get(reference).unwrap_or(&Json::Null)
    }

    /// The object that an import cannot do without.
    pub fn needed(&self, reference: &ObjectRef) -> Result<&Json, Diagnostic> {
        self.objects.get(reference).ok_or_else(|| {
            Diagnostic::error("Nothing to import", format!("There is no {reference}."))
        })
    }

    /// Whether the object exists.
    pub fn has(&self, reference: &ObjectRef) -> bool {
        self.objects.contains_key(reference)
    }

    /// Those of one kind.
    pub fn of(&self, kind: Kind) -> impl Iterator<Item = &Json> {
        self.objects
            .iter()
            .filter(move |(reference, _)| reference.is(kind))
            .map(|(_, object)| object)
    }

    /// Adds the objects of a collection that have these labels. A kind that is not served has none.
    pub async fn add_all(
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
        self.objects
            .extend(found.into_iter().map(|object| (reference(&object), object)));
        Ok(())
    }

    /// For an import: `false` only if all of the objects that hold data say that they are unprotected.
    pub fn is_protected(&self, holds_data: impl Fn(&ObjectRef) -> bool) -> bool {
        let data = self
            .objects
            .iter()
            .filter(|(reference, _)| holds_data(reference));
        let stored: Vec<_> = data.map(|(_, object)| stamps::protection(object)).collect();
        stored.is_empty() || stored.iter().any(|stored| *stored != Some(false))
    }

    /// For a condition to judge.
    pub fn related(&self) -> RelatedObjects {
        self.objects.values().cloned().collect()
    }

    /// Reads the objects of `layout`, the `known` ones, and any others that an anchor lists.
    pub(super) async fn observe(
        session: &Session,
        layout: &Layout,
        known: impl IntoIterator<Item = ObjectRef>,
        missing_namespace: Option<String>,
    ) -> Result<Self, Error> {
        let asked: BTreeSet<_> = layout
            .objects
            .iter()
            .map(|object| object.reference.clone())
            .chain(known)
            .collect();
        let may_exist = |it: &&ObjectRef| missing_namespace.as_ref() != Some(&it.namespace);
        let mut live =
            Self::fetch(session, asked.iter().filter(may_exist).cloned().collect()).await?;
        live.missing_namespace = missing_namespace;
        let listed = live
            .objects
            .values()
            .flat_map(stamps::members)
            .filter(|member| !asked.contains(member))
            .collect();
        live.objects
            .extend(Self::fetch(session, listed).await?.objects);
        Ok(live)
    }

    /// Adds those of `other`.
    pub fn extend(&mut self, other: Self) {
        self.objects.extend(other.objects);
    }

    /// As [`Live::fetch`], for what only an output draws on: one that may not be read is no reason to fail.
    pub async fn fetch_if_allowed(
        session: &Session,
        references: Vec<ObjectRef>,
    ) -> Result<Self, Error> {
        match Self::fetch(session, references).await {
            Err(Error::Request(error)) if error.is_forbidden() => Ok(Self::default()),
            found => found,
        }
    }

    /// Reads these objects.
    pub async fn fetch(session: &Session, references: Vec<ObjectRef>) -> Result<Self, Error> {
        Ok(session
            .get_all(references, stamps::OWNER)
            .await?
            .into_iter()
            .collect())
    }
}
