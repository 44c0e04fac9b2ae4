//! The five operations that use a connection. Each observes, decides with the modules beside this one, and acts.

mod create;
mod existing;
mod import;

pub(super) use create::create;
pub(super) use existing::{delete, lost_home, read, update};
pub(super) use import::import;

use super::common::Tracking;
use super::layout::Layout;
use super::record::{Record, Target};
use super::{APPS_DOMAIN, Blueprint, Error, Facts, Live, text};
use crate::Clusters;
use crate::workload::exposure::{INGRESS_CONFIG, apps_domain};
use harmony_kubernetes::Session;

type Outputs<B> = (<B as Blueprint>::Outputs, Tracking);

/// The resource's objects, with those of others that it draws on.
async fn consult<B: Blueprint>(
    session: &Session,
    blueprint: &B,
    live: &Live,
) -> Result<Live, Error> {
    let mut all = match Live::fetch(session, blueprint.consulted()).await {
        // An output that may not be read is null, and no reason to fail.
        Err(Error::Request(error)) if error.is_forbidden() => Live::default(),
        consulted => consulted?,
    };
    all.0
        .extend(blueprint.steps().consult(session, live).await?.0);
    all.0.extend(live.0.clone());
    Ok(all)
}

fn tracking(layout: &Layout, live: &Live, record: Record, mask_key: &[u8]) -> Tracking {
    Tracking {
        id: layout.import.1.clone(),
        objects: text::observed(layout, live, mask_key),
        record,
    }
}

/// After a change, whose result must be stored whatever can still be read.
async fn outputs<B: Blueprint>(
    session: &Session,
    blueprint: &B,
    (layout, live): (&Layout, &Live),
    record: Record,
    mask_key: &[u8],
) -> Outputs<B> {
    let all = consult(&session.winding_up(), blueprint, live).await;
    (
        blueprint.outputs(all.as_ref().unwrap_or(live)),
        tracking(layout, live, record, mask_key),
    )
}

/// Where we are, and what there affects rendering.
async fn discover_cluster<B: Blueprint>(
    clusters: &Clusters,
    session: &Session,
) -> Result<(Target, Facts), Error> {
    let mut facts = Facts::new();
    let target = Target::of(session).await?;
    for group in B::GROUPS {
        if session.serves_group(group).await? {
            facts.insert((*group).to_owned(), "served".to_owned());
        }
    }
    if B::DERIVES_HOST {
        match session.get(&INGRESS_CONFIG.named("", "cluster")).await {
            Err(error) if error.is_forbidden() => {}
            found => facts.extend(
                found?
                    .as_ref()
                    .and_then(apps_domain)
                    .map(|domain| (APPS_DOMAIN.to_owned(), domain)),
            ),
        }
    }
    clusters.note_domain(session, &mut facts);
    Ok((target, facts))
}

/// Reads again what a controller has filled in during a wait. If that fails, the next Read does it.
async fn refresh(session: &Session, live: &mut Live) {
    if let Ok(fresh) = Live::fetch(&session.winding_up(), live.0.keys().cloned().collect()).await {
        *live = fresh;
    }
}
