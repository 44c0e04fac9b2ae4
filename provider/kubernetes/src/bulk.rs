//! Reading the many objects of one resource with few requests.
//!
//! Each list here is new, so a write may depend on it. The `listing` module is for many small resources.

use crate::verbs::{escape, path, state_kind};
use crate::{Error, Object, ObjectRef, PARALLEL_REQUESTS, Session};
use futures::future::try_join_all;
use futures::stream::{self, StreamExt, TryStreamExt};
use http::Method;
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};

/// For fewer objects of a kind, single reads cost the server less than a list.
const WORTH_A_LIST: usize = 8;
/// How many objects of others a list may hold. What does not fit is read singly.
const ROOM_FOR_OTHERS: usize = 500;

type Found = Vec<(ObjectRef, Json)>;

/// The references by their collection: one for each namespace, or for the whole cluster.
fn collections(
    references: impl IntoIterator<Item = ObjectRef>,
    is_by_namespace: bool,
) -> BTreeMap<ObjectRef, BTreeSet<ObjectRef>> {
    let mut collections: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for reference in references {
        let mut collection = ObjectRef {
            name: String::new(),
            ..reference.clone()
        };
        if !is_by_namespace {
            collection.namespace.clear();
        }
        collections.entry(collection).or_default().insert(reference);
    }
    collections
}

impl Session {
    /// Reads those of these objects that exist. Most are expected to have `label`.
    pub(crate) async fn get_all(
        &self,
        references: Vec<ObjectRef>,
        label: &str,
    ) -> Result<Found, Error> {
        let kinds = collections(references, false).into_iter();
        let kinds = kinds.map(|(kind, wanted)| self.get_kind(kind, wanted, label));
        Ok(try_join_all(kinds).await?.into_iter().flatten().collect())
    }

    async fn get_kind(
        &self,
        kind: ObjectRef,
        mut wanted: BTreeSet<ObjectRef>,
        label: &str,
    ) -> Result<Found, Error> {
        let mut found = Found::new();
        let mut namespaces = wanted.iter().map(|it| &it.namespace);
        if namespaces
            .next()
            .is_some_and(|first| first.is_empty() || namespaces.any(|it| it != first))
        {
            self.take_listed(&kind, label, &mut wanted, &mut found)
                .await?;
        }
        let mut single = Vec::new();
        for (collection, mut wanted) in collections(wanted, true) {
            let is_complete = !collection.namespace.is_empty()
                && self
                    .take_listed(&collection, "", &mut wanted, &mut found)
                    .await?;
            // For a refresh, only the answer about an object itself shows that it was deleted.
            if !is_complete || self.lists_by.is_some() {
                single.extend(wanted);
            }
        }
        let mut reads = Vec::new();
        for reference in single {
            reads.push(async move {
                Ok(self
                    .get(&reference)
                    .await?
                    .map(|object| (reference, object)))
            });
        }
        let read = stream::iter(reads).buffer_unordered(PARALLEL_REQUESTS);
        found.extend(read.try_collect::<Vec<_>>().await?.into_iter().flatten());
        Ok(found)
    }

    /// Moves from `wanted` to `found` what a list of the collection has, if that is worth a request and
    /// allowed. Tells whether the list was complete.
    async fn take_listed(
        &self,
        collection: &ObjectRef,
        label: &str,
        wanted: &mut BTreeSet<ObjectRef>,
        found: &mut Found,
    ) -> Result<bool, Error> {
        if wanted.len() < WORTH_A_LIST {
            return Ok(false);
        }
        let list = async {
            let (limit, label) = (wanted.len() + ROOM_FOR_OTHERS, escape(label));
            let path = path(collection, &self.plural(collection).await?);
            let path = format!("{path}?limit={limit}&labelSelector={label}");
            self.exchange(
                &format!("list {collection}"),
                Method::GET,
                &path,
                None,
                "items",
            )
            .await
        };
        let mut list = match list.await {
            Err(error) if error.is_forbidden() || error.is_not_served() || error.is_404() => {
                return Ok(false);
            }
            list => list?,
        };
        for item in list["items"].as_array_mut().into_iter().flatten() {
            let reference = ObjectRef {
                namespace: item.text("/metadata/namespace").to_owned(),
                name: item.name().to_owned(),
                ..collection.clone()
            };
            if wanted.remove(&reference) {
                state_kind(item, collection);
                found.push((reference, item.take()));
            }
        }
        Ok(list.text("/metadata/continue").is_empty())
    }
}
