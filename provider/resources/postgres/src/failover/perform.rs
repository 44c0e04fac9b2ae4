//! Taking the steps that `decide` picks.

use super::decide::{Action as Change, Awaited, Step};
use super::observe::{SiteView, note_outage, views};
use super::render;
use super::role::{self, Role};
use super::store::{check_store, needs_store_check, reaches_store, store_fails_in_demotion};
use super::values::{self, Shared, SiteValues};
use super::watch::{Changed, Demoted};
use super::{FailoverRun, PostgresFailover, Spec, report, steps};
use crate::backup::folder::FolderId;
use crate::backup::report::archiving_failure;
use crate::backup::restore;
use crate::destroy::DeleteCluster;
use crate::health::{Healthy, unhealthy_reason};
use crate::{Names, upgrade};
use harmony_engine::Action;
use harmony_engine::backend::{Backend, Commit};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Address, Removal, actions};
use harmony_kubernetes::wait::Condition;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};
use tfplugin::{Diagnostic, async_trait};

/// How long a site may take to become fit for a switchover, or to stream after an update.
const GRACE: Duration = Duration::from_secs(45);
/// For some 25 seconds after a demotion, a site's instance manager acts on nothing. Its promotion would wait that out
/// while no site takes writes, so the switchover waits before it begins.
const RECOVERY_SECONDS: i64 = 30;
/// What an instance says changes no object, so it is asked again this often.
const TICK: Duration = Duration::from_millis(500);

/// All that a run knows beyond what it sees. Losing it loses no safety.
#[derive(Default)]
pub struct Memory {
    pub shared: Option<Shared>,
    pub folder_id: FolderId,
    /// Demotion tokens, by site and epoch.
    tokens: BTreeMap<(String, u32), Arc<OnceLock<String>>>,
    /// The values with which each site was written. What then still differs is a webhook's doing, and writing again is no use.
    pub written: BTreeMap<String, SiteValues>,
    /// Whether the object store was checked for a change of primary.
    pub has_checked_store: bool,
    /// Whether it was found down while no site took writes.
    pub store_is_down: bool,
    /// The replicas that the run no longer waits for.
    pub given_up: BTreeSet<String>,
    waiting: Option<Waiting>,
}

/// What the run has been waiting for without a break.
#[derive(Clone, Copy)]
struct Waiting {
    site: usize,
    awaited: Awaited,
    since: Instant,
}

impl Memory {
    /// The demotion token that a site has shown in this epoch, even if the operator has erased it since.
    pub fn token(&self, site: &str, epoch: u32) -> Option<String> {
        self.tokens.get(&(site.to_owned(), epoch))?.get().cloned()
    }
}

/// Deletes all objects of a site.
pub struct RemoveSite {
    pub index: usize,
    pub wait: bool,
}

#[async_trait]
impl Action<PostgresFailover> for RemoveSite {
    async fn perform(self: Box<Self>, run: &mut FailoverRun<'_>) -> Result<(), Diagnostic> {
        tracing::info!("deleting the data of {}", run.sites[self.index].name);
        if DeleteCluster::is_needed(&Names::at(&address(run)), &run.sites[self.index].live) {
            Box::new(DeleteCluster(self.index)).perform(run).await?;
        }
        let warn = run.warner();
        let (cluster, set) = run.sites[self.index].change_set(self.wait, &warn)?;
        cluster.commit(Commit::Destroy, set).await
    }
}

/// A step of a create or update.
pub struct Perform(pub Step);

#[async_trait]
impl Action<PostgresFailover> for Perform {
    async fn perform(self: Box<Self>, run: &mut FailoverRun<'_>) -> Result<(), Diagnostic> {
        let outcome = match self.0 {
            Step::Done => Ok(()),
            Step::Await(index, awaited) => wait(run, index, awaited).await,
            Step::Write(index, Change::Demoting, role) => demote(run, index, role).await,
            Step::Write(index, Change::Forcing, _) if needs_store_check(run, index) => {
                run.status.memory.store_is_down = !reaches_store(run, index).await;
                run.status.memory.has_checked_store = true;
                Ok(())
            }
            Step::Write(index, Change::Upgrading, role) => upgrade(run, index, &role).await,
            Step::Write(index, change, role) => change_role(run, index, change, &role).await,
            Step::Discard(index) => discard(run, index).await,
            Step::Remove(index) => {
                Box::new(RemoveSite { index, wait: true })
                    .perform(run)
                    .await
            }
        };
        note_outage(run);
        let restoring = run.sites.iter().find(|site| restore::is_due(run, site));
        match (outcome, restoring) {
            (Err(error), Some(site)) => {
                Err(
                    restore::explain(&site.backend()?.session, &run.args.resource.database, error)
                        .await,
                )
            }
            (outcome, _) => outcome,
        }
    }
}

fn address(run: &FailoverRun<'_>) -> Address {
    run.args.resource.database.address()
}

async fn demote(run: &mut FailoverRun<'_>, index: usize, role: Role) -> Result<(), Diagnostic> {
    let now = jiff::Timestamp::now().as_second();
    let target = views(run)
        .into_iter()
        .find(|view| view.name == &**run.args.placement.primary);
    if target
        .is_some_and(|target| (0..RECOVERY_SECONDS).contains(&(now - target.role().demoted_at)))
    {
        return wait(run, index, Awaited::Operator).await;
    }
    if needs_store_check(run, index) {
        check_store(run, index).await?;
        // That took some seconds, so the sites are looked at again.
        run.status.memory.has_checked_store = true;
        return Ok(());
    }
    if target.is_some_and(|target| target.stream.is_none()) {
        run.warner()(report::cannot_ask(
            "The switchover went ahead without proof that the target streams. It still loses no row.",
        ));
    }
    change_role(
        run,
        index,
        Change::Demoting,
        &Role {
            demoted_at: now,
            ..role
        },
    )
    .await
}

async fn upgrade(run: &mut FailoverRun<'_>, index: usize, role: &Role) -> Result<(), Diagnostic> {
    tracing::info!("upgrading {}", run.sites[index].name);
    let before = upgrade::prepare(run, index).await?;
    let outcome = write(run, index, role, true).await;
    upgrade::conclude(run, index, &before, outcome).await
}

async fn change_role(
    run: &mut FailoverRun<'_>,
    index: usize,
    change: Change,
    role: &Role,
) -> Result<(), Diagnostic> {
    let view = views(run)[index];
    let is_lost = view.site.is_lost;
    tracing::info!("{} {}", format!("{change:?}").to_lowercase(), view.name);
    // Writing a Cluster that is being deleted would make it anew, and empty.
    if view.cluster.is_terminating() && change != Change::Fencing {
        return wait(run, index, Awaited::Operator).await;
    }
    let waits = match change {
        Change::Initialising | Change::Configuring if restore::is_due(run, view.site) => true,
        Change::Initialising | Change::Cloning | Change::Configuring => run.wait() && !is_lost,
        // This write also brings any other change of the arguments.
        Change::Releasing => run.wait() && !steps::is_configured(run, &view, &view.role()),
        _ => false,
    };
    if change == Change::SuspendingArchive {
        run.warner()(report::archive_suspended(&view));
        run.status.memory.folder_id = FolderId::default();
    }
    let written = async {
        match change {
            Change::Fencing => fence(run, index).await,
            _ => write(run, index, role, waits).await,
        }
    };
    match tokio::time::timeout(if is_lost { GRACE } else { Duration::MAX }, written).await {
        Ok(written) => written?,
        Err(_) => return go_on_without(run, index),
    }
    run.status.memory.waiting = None;
    Ok(())
}

/// Changes nothing else, so that no other part of the site's configuration can hold the fence up.
async fn fence(run: &FailoverRun<'_>, index: usize) -> Result<(), Diagnostic> {
    let session = &run.sites[index].backend()?.session;
    Ok(session
        .amend(&Names::at(&address(run)).cluster, role::fence)
        .await?)
}

/// For a lost site whose API server answers, but whose operator does not.
fn go_on_without(run: &mut FailoverRun<'_>, index: usize) -> Result<(), Diagnostic> {
    let view = views(run)[index];
    let summary = format!(
        "The operator at the lost site {:?} does not respond",
        view.name
    );
    if view
        .instance
        .is_some_and(|instance| instance.written.is_some())
    {
        return Err(Diagnostic::error(
            summary,
            "Its PostgreSQL still takes writes, and cannot be fenced. Stop it by hand.",
        ));
    }
    let cause = Diagnostic::error(
        summary,
        "It counts as unreachable for this apply, and may not be fenced.",
    );
    run.warner()(Diagnostic::warning(&cause.summary, &cause.detail));
    run.sites[index].mark_unreachable(cause);
    Ok(())
}

/// Writes a site's objects for this role.
async fn write(
    run: &mut FailoverRun<'_>,
    index: usize,
    role: &Role,
    wait: bool,
) -> Result<(), Diagnostic> {
    let view = views(run)[index];
    let SiteView {
        name,
        site,
        cluster,
        ..
    } = view;
    let values = values::of_site(run, &view);
    let layout = |spec: Spec<'_>, role: &Role| {
        let objects = render::objects(
            spec,
            &run.status.hosts,
            spec.topology.site(name)?,
            role,
            cluster,
            &values,
        );
        Some(site.layout_of(spec.topology, objects))
    };
    let before = layout(Spec::before(run), &Role::of(cluster));
    // A site that is being removed has no new arguments.
    let after = layout(Spec::of(run.args), role).or_else(|| layout(Spec::before(run), role));
    let after = after.ok_or_else(|| Diagnostic::bug(format!("Site {name} has no arguments.")))?;
    let name = name.to_owned();
    actions::commit_layout(run, index, after, before, wait).await?;
    run.status.memory.written.insert(name, values);
    Ok(())
}

/// Deletes a site's Cluster, and waits until it is gone with its volumes, which a new Cluster of its name
/// would otherwise adopt.
async fn discard(run: &mut FailoverRun<'_>, index: usize) -> Result<(), Diagnostic> {
    let (name, cluster, warn) = (
        run.sites[index].name.clone(),
        Names::at(&address(run)).cluster,
        run.warner(),
    );
    tracing::info!("deleting the data of {name}");
    run.status.memory.written.remove(&name);
    let mut writer = actions::writer(run, index, &warn)?;
    writer.wait = true;
    Ok(writer.delete(Removal::Discard, &[cluster]).await?)
}

async fn watch(
    run: &FailoverRun<'_>,
    index: usize,
    conditions: Vec<Box<dyn Condition>>,
) -> Result<(), Diagnostic> {
    let site = &run.sites[index];
    site.backend()?
        .session
        .wait(conditions)
        .await
        .map_err(|error| site.layout().explain(error.into()))
}

/// Waits until the site may have what is `awaited`, or for one [`TICK`]. It gives up after [`GRACE`] on a lost
/// site, on a replica that an update can do without, and on a switchover that has not begun.
async fn wait(run: &mut FailoverRun<'_>, index: usize, awaited: Awaited) -> Result<(), Diagnostic> {
    let same = run
        .status
        .memory
        .waiting
        .filter(|waiting| waiting.site == index && waiting.awaited == awaited);
    let since = same.map_or_else(Instant::now, |waiting| waiting.since);
    run.status.memory.waiting = Some(Waiting {
        site: index,
        awaited,
        since,
    });

    let (view, reference, creating) = (
        views(run)[index],
        Names::at(&address(run)).cluster,
        steps::goal(run).creating,
    );
    let (name, is_lost, is_overdue) = (
        view.name.to_owned(),
        view.site.is_lost,
        since.elapsed() >= GRACE,
    );
    let unhealthy = unhealthy_reason(view.cluster);
    let why = unhealthy
        .clone()
        .or(report::streaming_problem(&view))
        .or(archiving_failure(view.cluster))
        .unwrap_or_else(|| "It does not take writes yet.".to_owned());
    match awaited {
        _ if is_lost && is_overdue => go_on_without(run, index),
        Awaited::Token if !is_lost => {
            let key = (name.clone(), view.role().epoch);
            let token = Arc::clone(run.status.memory.tokens.entry(key).or_default());
            let demoted = Demoted {
                reference,
                token: Arc::clone(&token),
            };
            let is_down = tokio::select! {
                outcome = watch(run, index, vec![Box::new(demoted)]) => outcome.map(|()| false)?,
                () = store_fails_in_demotion(run, index) => true,
            };
            run.status.memory.store_is_down |= is_down;
            if token.get().is_some() {
                tracing::info!("demoted {name}");
            }
            Ok(())
        }
        // An update can do without a replica, but not without its primary.
        Awaited::Health | Awaited::Streaming
            if unhealthy.is_some() && (creating || awaited == Awaited::Health) =>
        {
            watch(run, index, vec![Box::new(Healthy::new(reference))]).await
        }
        Awaited::Streaming if is_overdue && !creating => {
            run.status.memory.given_up.insert(name);
            Ok(())
        }
        Awaited::Fitness
            if is_overdue && unhealthy.is_none() && archiving_failure(view.cluster).is_some() =>
        {
            let detail =
                format!("{why}\n\nA switchover needs the object store. The primary has not moved.");
            Err(
                Diagnostic::error(format!("Site {name:?} fails to archive its WAL"), detail)
                    .at("primary"),
            )
        }
        Awaited::Fitness | Awaited::Streaming if is_overdue => {
            let detail = format!(
                "{why}\n\nThe primary has not moved. Mend the site or, if it is gone for good, mark it `lost`."
            );
            Err(Diagnostic::error(
                format!("Site {name:?} is not healthy and streaming"),
                detail,
            )
            .at("primary"))
        }
        _ => {
            let changed = Changed {
                reference,
                resource_version: view.cluster.text("/metadata/resourceVersion").to_owned(),
            };
            let outcome =
                tokio::time::timeout(TICK, watch(run, index, vec![Box::new(changed)])).await;
            outcome
                .unwrap_or(Ok(()))
                .map_err(|error| error.note(format!("Site {name:?}: {why}")))
        }
    }
}
