//! Finding what an import id names.

use super::{Live, OnCluster, stamps};
use crate::{ObjectRef, fields};
use harmony_engine::{Args, Definition, Import};
use tfplugin::Diagnostic;

/// Reads `parts`, which are all the objects that the resource can have, and those that their anchor
/// lists. `arguments` turns what exists into the resource's own arguments.
pub async fn read<D: Definition<Placement = OnCluster>>(
    import: &Import<D>,
    parts: Vec<ObjectRef>,
    arguments: impl FnOnce(&Live) -> Result<D, Diagnostic>,
) -> Result<Args<D>, Diagnostic> {
    let site = &import.sites[0];
    let session = &site.backend.session;
    let (mut live, mut forbidden) = (Live::default(), Vec::new());
    for part in parts {
        let part = session.scoped(part).await?;
        match session.get(&part).await {
            // A tenant may be barred from a kind that this instance does not use.
            Err(error) if error.is_forbidden() => forbidden.push((part, error)),
            found => live.objects.extend(found?.map(|object| (part, object))),
        }
    }
    let listed = live
        .objects
        .values()
        .flat_map(stamps::members)
        .filter(|member| !live.has(member));
    let mut listed = Live::fetch(session, listed.collect()).await?;
    let owners: Vec<_> = live.objects.values().map(stamps::owner).collect();
    listed
        .objects
        .retain(|_, object| owners.contains(&stamps::owner(object)));
    live.extend(listed);
    // What others have added to an object that harmony wrote stays theirs.
    for object in live.objects.values_mut() {
        *object = fields::without_added_elements(object);
    }

    match (arguments(&live), forbidden.into_iter().next()) {
        (Ok(resource), _) => Ok(Args {
            resource,
            placement: OnCluster::named(site.block.clone()),
        }),
        (Err(_), Some((_, error))) => Err(error.into()),
        (Err(error), None) => {
            let (name, server) = (session.cluster_name(), &session.cluster.connection.server);
            Err(error.note(format!("Looked on cluster {name:?} ({server}).")))
        }
    }
}
