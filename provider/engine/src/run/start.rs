//! Opening the sites of a run, and finding the facts of those that are new.

use super::{Goal, Run};
use crate::backend::{Access, Backend, Stamps};
use crate::resource::{Cx, noun};
use crate::site::Desired;
use crate::{
    Args, BackendOf, Definition, Ownership, Placement, Prior, Record, Site, SiteChoice, objects,
    random_bytes,
};
use futures::future::join_all;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tfplugin::Diagnostic;

const DESTROY_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// Connects to where the `record` says that a site lives or, for a new one, to where `choice` leads.
pub(crate) async fn connect<D: Definition>(
    cx: &Cx<D>,
    choice: &SiteChoice,
    record: Option<&Record>,
    access: Access,
) -> Result<BackendOf<D>, Diagnostic> {
    let (connections, name) = (&cx.provider, choice.block.as_deref());
    let handle = match record {
        Some(record) => connections
            .reopen(name, &record.target.server)
            .await?
            .ok_or_else(|| connections.not_known_yet())?,
        None => connections.require(name).await?,
    };
    let block = connections
        .block_of(&handle)
        .ok_or_else(|| connections.not_known_yet())?;
    Ok(Backend::open(block, handle, &cx.stop, access))
}

fn access<D: Definition>(goal: Goal, args: &Args<D>) -> Access {
    let timeouts = args.placement.timeouts();
    let usual = || args.resource.identity(&D::Facts::default()).timeout;
    match goal {
        Goal::Refresh => Access::Refresh,
        Goal::Import => Access::Read,
        Goal::Create => Access::Create(timeouts.create.map_or_else(usual, |span| span.0)),
        Goal::Update => Access::Update(timeouts.update.map_or_else(usual, |span| span.0)),
        Goal::Destroy => Access::Destroy(timeouts.delete.map_or(DESTROY_TIMEOUT, |span| span.0)),
    }
}

impl<'a, D: Definition> Run<'a, D> {
    /// Connects, discovers and renders. Reads no object of the resource yet.
    ///
    /// Of several sites, one that is in the state may fail to connect, and is then unreachable.
    pub(crate) async fn start(
        cx: &'a Cx<D>,
        goal: Goal,
        args: &'a Args<D>,
        prior: Option<&'a Prior<'a, D>>,
    ) -> Result<Self, Diagnostic> {
        let access = access(goal, args);
        let mut choices = args.placement.sites();
        let wanted = choices.len();
        for old in prior.iter().flat_map(|prior| prior.args.placement.sites()) {
            if choices.iter().all(|choice| choice.name != old.name) {
                choices.push(old);
            }
        }
        let mut records = prior
            .map(|prior| prior.tracking.records.clone())
            .unwrap_or_default();
        let backends = join_all(
            choices
                .iter()
                .map(|choice| connect::<D>(cx, choice, records.get(&choice.name), access)),
        )
        .await;

        let owner_id = records
            .values()
            .next()
            .map_or_else(new_owner_id::<D>, |record| record.owner_id.clone());
        let mut all_facts = BTreeMap::new();
        for (choice, backend) in choices.iter().zip(&backends) {
            let backend = backend.as_ref().map_err(Clone::clone);
            if !records.contains_key(&choice.name) {
                let backend = backend?;
                let mut record = Record {
                    owner_id: owner_id.clone(),
                    target: backend.target(None).await?,
                    ..Record::default()
                };
                refuse_shared_target::<D>(choice, &record, &records)?;
                discover(&args.resource, backend, &mut record, goal).await?;
                records.insert(choice.name.clone(), record);
            } else if !D::Placement::HAS_SITES {
                backend?;
            }
            all_facts.insert(
                choice.name.clone(),
                records[&choice.name].typed_facts::<D::Facts>()?,
            );
        }

        let mut sites = Vec::new();
        for (position, (choice, backend)) in choices.into_iter().zip(backends).enumerate() {
            let (name, is_removed) = (choice.name.clone(), position >= wanted);
            let record = records.remove(&name).unwrap_or_default();
            let render = |args| Desired::render(args, &name, &all_facts, &record);
            let stored = prior.filter(|prior| prior.tracking.records.contains_key(&name));
            let desired = match stored {
                Some(prior) if is_removed => render(prior.args),
                _ => render(args),
            };
            let before = match stored {
                Some(prior) if goal == Goal::Update => Some(render(prior.args)),
                _ => None,
            };
            let is_block_lost = cx.provider.refuse_lost(choice.block.as_deref()).is_err();
            sites.push(Site {
                is_lost: D::Placement::HAS_SITES
                    && (choice.is_lost || is_block_lost && goal == Goal::Destroy),
                is_removed,
                backend,
                facts: record.typed_facts()?,
                live: Default::default(),
                foreign: Vec::new(),
                written: stored
                    .and_then(|prior| prior.private.written.get(&name).cloned())
                    .unwrap_or_default(),
                ours: Vec::new(),
                stored: stored
                    .map(|prior| objects::of_site(&name, &prior.tracking.objects))
                    .unwrap_or_default(),
                ownership: Ownership {
                    owner_id: record.owner_id.clone(),
                    imported: record.imported.clone(),
                    adopted: Default::default(),
                    is_protected: before.as_ref().unwrap_or(&desired).header.is_protected,
                },
                stamps: Stamps {
                    owner_id: record.owner_id.clone(),
                    ..Stamps::default()
                },
                name,
                mask_key: prior
                    .map(|prior| prior.private.mask_key.clone())
                    .unwrap_or_default(),
                choice,
                has_just_committed: false,
                record,
                desired,
                before,
            });
        }
        if sites.is_empty() {
            return Err(Diagnostic::bug(format!(
                "This {} has no site.",
                D::TYPE.name
            )));
        }
        Ok(Self {
            goal,
            args,
            prior,
            sites,
            status: Default::default(),
            failure_note: None,
            notes: prior.map(|prior| prior.notes().clone()).unwrap_or_default(),
            cx,
            access,
            taken: BTreeSet::new(),
            stale_heartbeats: BTreeSet::new(),
        })
    }

    /// For an update. With `are_outdated`, every site lacks them.
    pub(crate) async fn discover_lacking_facts(
        &mut self,
        are_outdated: bool,
    ) -> Result<(), Diagnostic> {
        let lacks_facts = |site: &Site<D>| are_outdated || site.desired.lacks_facts;
        if !self.sites.iter().any(lacks_facts) {
            return Ok(());
        }
        for site in self.sites.iter_mut().filter(|site| lacks_facts(site)) {
            let backend = site.backend.as_ref().map_err(Clone::clone)?;
            discover(&self.args.resource, backend, &mut site.record, self.goal).await?;
            site.facts = site.record.typed_facts()?;
        }
        self.render();
        Ok(())
    }
}

fn new_owner_id<D: Definition>() -> String {
    hex::encode(random_bytes())
        .chars()
        .take(D::Placement::OWNER_ID_DIGITS)
        .collect()
}

async fn discover<D: Definition>(
    resource: &D,
    backend: &BackendOf<D>,
    record: &mut Record,
    goal: Goal,
) -> Result<(), Diagnostic> {
    let mut facts = record.typed_facts()?;
    resource.discover(backend, &mut facts, goal).await?;
    record.store_facts(&facts).map(drop)
}

fn refuse_shared_target<D: Definition>(
    choice: &SiteChoice,
    record: &Record,
    others: &BTreeMap<String, Record>,
) -> Result<(), Diagnostic> {
    let Some((other, _)) = others
        .iter()
        .find(|(_, other)| other.target.is(&record.target))
    else {
        return Ok(());
    };
    let noun = noun::<D>();
    let detail = format!(
        "Sites {other:?} and {:?} both lead to {}. Each needs a {noun} of its own.",
        choice.name, record.target
    );
    Err(
        Diagnostic::error(format!("Two sites are on one {noun}"), detail)
            .at(choice.path.clone().attribute("name")),
    )
}
