//! The objects that the cluster deletes together with a namespace or a CRD.

use super::{Error, Live, stamps};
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
    let mut owned = Live::default();
    owned
        .add_all(session, collection.clone(), stamps::OWNER)
        .await?;
    // A controller may copy labels to the objects that it makes. Those go with their parent.
    owned.objects.retain(|_, item| {
        !item.is_terminating() && item.items("/metadata/ownerReferences").is_empty()
    });
    let items = owned.objects.iter();
    Ok(items
        .map(|(reference, item)| stamps::info(reference, item, false))
        .collect())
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
