//! The objects that the cluster deletes together with a namespace or a CRD.

use super::{Error, stamps};
use crate::{Kind, Object, ObjectRef, Session, kinds};
use futures::future::try_join_all;
use harmony_engine::ObjectInfo;
use serde_json::Value as Json;

/// The kinds in a namespace that hold a resource's data or run its pods.
const IN_A_NAMESPACE: [Kind; 5] = [
    kinds::CLAIM,
    kinds::CNPG_CLUSTER,
    kinds::DEPLOYMENT,
    kinds::STATEFUL_SET,
    kinds::DAEMON_SET,
];

/// Those objects of harmony resources that deleting `object` would delete too. Any that are being
/// deleted already do not count.
pub(super) async fn deleted_with(
    session: &Session,
    reference: &ObjectRef,
    object: &Json,
) -> Result<Vec<ObjectInfo>, Error> {
    let collections = collections(reference, object);
    let lists = collections
        .iter()
        .map(|collection| list(session, collection));
    Ok(try_join_all(lists).await?.concat())
}

async fn list(session: &Session, collection: &ObjectRef) -> Result<Vec<ObjectInfo>, Error> {
    let items = match session.select(collection, stamps::OWNER).await {
        Err(error) if error.is_not_served() => return Ok(Vec::new()),
        items => items?,
    };
    // A controller may copy labels to the objects that it makes. Those go with their parent.
    let counts =
        |item: &&Json| !item.is_terminating() && item.items("/metadata/ownerReferences").is_empty();
    let info = |item: &Json| {
        let reference = ObjectRef {
            namespace: item.text("/metadata/namespace").to_owned(),
            name: item.name().to_owned(),
            ..collection.clone()
        };
        stamps::info(&reference, item, false)
    };
    Ok(items.iter().filter(counts).map(info).collect())
}

fn collections(reference: &ObjectRef, object: &Json) -> Vec<ObjectRef> {
    if object.is_terminating() {
        return Vec::new();
    }
    if reference.is(kinds::NAMESPACE) {
        return IN_A_NAMESPACE.map(|kind| kind.all(&reference.name)).into();
    }
    if !reference.is(kinds::CRD) {
        return Vec::new();
    }
    let mut versions = object.items("/spec/versions").iter();
    let served = versions.find(|version| version["served"] == true);
    Vec::from_iter(served.map(|version| ObjectRef {
        api_version: format!("{}/{}", object.text("/spec/group"), version.text("/name")),
        kind: object.text("/spec/names/kind").to_owned(),
        namespace: String::new(),
        name: String::new(),
    }))
}
