//! Import. It writes nothing: the objects become ours through their UIDs, and get our id at the first update.

use super::{discover_cluster, outputs};
use crate::Harmony;
use crate::lifecycle::layout::Layout;
use crate::lifecycle::record::{Record, fingerprints};
use crate::lifecycle::{
    Blueprint, Common, Error, Live, Managed, clusters_of, own_metadata, stamps,
};
use harmony_kubernetes::{Object, ObjectRef};
use tfplugin::{Context, Diagnostic, Provider, State};

pub async fn import<B: Blueprint, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    id: &str,
) -> Result<State<Managed<B, P>>, Diagnostic> {
    let (name, address) = B::parse_id(id)?;
    let clusters = clusters_of(cx);
    let session = clusters.require(name.as_deref()).await?.reading(&cx.stop);
    let (mut live, mut forbidden) = (Live::default(), Vec::new());
    for part in B::parts(&address) {
        let part = session.scoped(part).await.map_err(Error::from)?;
        match session.get(&part).await {
            Err(error) if error.is_forbidden() => forbidden.push((part, error)),
            found => live
                .0
                .extend(found.map_err(Error::from)?.map(|object| (part, object))),
        }
    }
    let is_unread =
        |member: &ObjectRef| !live.has(member) && forbidden.iter().all(|(part, _)| part != member);
    let listed = live.0.values().flat_map(stamps::members).filter(is_unread);
    let owners: Vec<_> = live
        .0
        .values()
        .map(|object| stamps::owner(object).to_owned())
        .collect();
    let listed = Live::fetch(&session, listed.collect()).await?.0.into_iter();
    live.0.extend(
        listed.filter(|(_, object)| owners.iter().any(|owner| owner == stamps::owner(object))),
    );
    let mut blueprint = match B::import(&address, &live) {
        Ok(blueprint) => blueprint,
        Err(error) => {
            let place = format!(
                "Looked on cluster {:?} ({}).",
                session.cluster_name(),
                session.cluster.connection.server
            );
            return Err(forbidden
                .into_iter()
                .next()
                .map_or_else(|| error.note(place), |(_, error)| Error::from(error).into()));
        }
    };
    // A tenant may be barred from a kind that this instance does not use, but not from one that it lists.
    let members: Vec<_> = live.0.values().flat_map(stamps::members).collect();
    if let Some((_, error)) = forbidden
        .into_iter()
        .find(|(part, _)| members.contains(part))
    {
        return Err(Error::from(error).into());
    }

    let (target, mut facts) = discover_cluster::<B>(clusters, &session).await?;
    B::learn(&address, &live, &mut facts);
    blueprint.drop_defaults(&facts);
    let common = Common {
        cluster: name,
        labels: [].into(),
        annotations: [].into(),
        wait: true,
        timeouts: Default::default(),
    };
    let mut args = (blueprint, common);
    if let Some(anchor) = Layout::of(&args, &facts).owned().next() {
        let object = live.get(&anchor.reference);
        args.1.labels = own_metadata(
            object,
            "/metadata/labels",
            anchor.body.at("/metadata/labels"),
        );
        args.1.annotations = own_metadata(
            object,
            "/metadata/annotations",
            anchor.body.at("/metadata/annotations"),
        );
    }

    let layout = Layout::of(&args, &facts);
    live.0
        .retain(|reference, _| layout.get(reference).is_some());
    let mut record = Record::new(target, facts);
    let owned = live
        .0
        .iter()
        .filter(|(reference, _)| !layout.is_shared(reference));
    record.imported = fingerprints(owned);
    let private = stamps::random();
    Ok(State {
        outputs: outputs(&session, &args.0, (&layout, &live), record, &private).await,
        args,
        private,
    })
}
