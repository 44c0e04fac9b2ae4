//! The steps with which a create or update begins and ends, in both resources.

use crate::backup::report::{Backups, archiving_failure};
use crate::backup::{check, restore, take};
use crate::status::{has_data, is_hibernating, takes_writes};
use crate::{Postgres, databases, destroy, startup, storage};
use harmony_engine::{Action, Run, Site, Step};
use tfplugin::{Diagnostic, Severity, async_trait};

/// In the order of their steps. Every site has one before any site has the next, so all checks precede all changes.
#[derive(Clone, Copy, Debug)]
enum Preparation {
    CheckVolumes,
    CheckObjectStore,
    CheckSettings,
    UndoDestroy,
    GrowFullVolumes,
    DiscardFailedRestore,
    RemoveDatabaseFinalizers,
}

impl Preparation {
    const ALL: [Self; 7] = [
        Self::CheckVolumes,
        Self::CheckObjectStore,
        Self::CheckSettings,
        Self::UndoDestroy,
        Self::GrowFullVolumes,
        Self::DiscardFailedRestore,
        Self::RemoveDatabaseFinalizers,
    ];

    fn is_needed<D: Postgres>(self, run: &Run<'_, D>, site: &Site<D>) -> bool {
        let database = run.args.resource.database();
        let names = database.names();
        let cluster = site.live.get(&names.cluster);
        match self {
            Self::CheckVolumes => storage::grows(database, cluster),
            Self::CheckObjectStore => check::is_needed(run, site),
            Self::CheckSettings => startup::needs_check(database, cluster),
            Self::UndoDestroy => destroy::was_interrupted(&names, &site.live),
            Self::GrowFullVolumes => storage::is_full(cluster),
            Self::DiscardFailedRestore => restore::is_unfinished(cluster),
            Self::RemoveDatabaseFinalizers => {
                !databases::unwanted_with_finalizer(database, &site.live).is_empty()
            }
        }
    }
}

fn in_service<'a, D: Postgres>(run: &'a Run<'_, D>) -> impl Iterator<Item = (usize, &'a Site<D>)> {
    let sites = run.sites.iter().enumerate();
    sites.filter(|(_, site)| site.backend.is_ok() && !site.is_lost && !site.is_removed)
}

/// The next step that must come before the run's first write.
pub fn preparation<D: Postgres>(run: &Run<'_, D>) -> Option<Step<D>> {
    let steps = Preparation::ALL.into_iter().flat_map(|what| {
        let sites = in_service(run).filter(move |(_, site)| what.is_needed(run, site));
        sites.map(move |(index, site)| {
            Step::act(format!("{what:?} {}", site.name), Prepare { what, index })
        })
    });
    steps.into_iter().find(|step| !run.has_taken(step.name()))
}

struct Prepare {
    what: Preparation,
    index: usize,
}

#[async_trait]
impl<D: Postgres> Action<D> for Prepare {
    async fn perform(self: Box<Self>, run: &mut Run<'_, D>) -> Result<(), Diagnostic> {
        let (database, site) = (run.args.resource.database(), &run.sites[self.index]);
        let session = &site.backend()?.session;
        match self.what {
            Preparation::CheckVolumes => storage::refuse_fixed_size(session, database).await,
            Preparation::CheckObjectStore => check::check(run, site).await,
            Preparation::CheckSettings => startup::check(session, database, &run.warner()).await,
            Preparation::UndoDestroy => destroy::unmark(session, &database.names()).await,
            Preparation::GrowFullVolumes => storage::grow_claims(session, database).await,
            Preparation::DiscardFailedRestore => {
                restore::discard_unless_running(run, self.index).await
            }
            Preparation::RemoveDatabaseFinalizers => {
                databases::remove_finalizers(session, database, &site.live).await
            }
        }
    }
}

/// The next step that gives a folder its first backup. The primary comes first, and only its backup is waited for: one
/// at a replica site ends only when the primary has finished its WAL file, which can take five minutes.
pub fn first_backup<'a, D: Postgres>(
    run: &Run<'_, D>,
    backups: impl Fn(&str) -> Option<&'a Backups>,
) -> Option<Step<D>> {
    let reference = run.args.resource.database().names().cluster;
    let is_due = |(_, site): &(usize, &Site<D>)| {
        let cluster = site.live.get(&reference);
        let is_lacking =
            |it: &Backups| it.last.is_none() && (takes_writes(cluster) || it.running.is_none());
        run.wait()
            && has_data(cluster)
            && !is_hibernating(cluster)
            && backups(&site.name).is_some_and(is_lacking)
    };
    let mut sites: Vec<_> = in_service(run).filter(is_due).collect();
    sites.sort_by_key(|(_, site)| !takes_writes(site.live.get(&reference)));
    let mut steps = sites.into_iter().map(|(index, site)| {
        let running = backups(&site.name).and_then(|it| it.running.clone());
        Step::act(
            format!("take the first backup {}", site.name),
            FirstBackup { index, running },
        )
    });
    steps.find(|step| !run.has_taken(step.name()))
}

struct FirstBackup {
    index: usize,
    /// The name of one that an earlier run has begun.
    running: Option<String>,
}

#[async_trait]
impl<D: Postgres> Action<D> for FirstBackup {
    async fn perform(self: Box<Self>, run: &mut Run<'_, D>) -> Result<(), Diagnostic> {
        let (database, site) = (run.args.resource.database(), &run.sites[self.index]);
        let (session, cluster) = (
            &site.backend()?.session,
            site.live.get(&database.names().cluster),
        );
        let prior = run.prior.map(|prior| prior.args.resource.database());
        // An apply that is about something else, such as a failover, does not fail because the object store is down.
        let is_asked_for = check::is_needed(run, site)
            || prior.is_some_and(|it| it.image.major != database.image.major);
        if !is_asked_for && archiving_failure(cluster).is_some() {
            return Ok(());
        }
        let outcome = async {
            if is_asked_for && prior.is_some_and(|prior| prior.backup.is_some()) {
                take::let_sidecar_see_new_store(session, cluster).await?;
            }
            let name = match self.running {
                Some(name) => name,
                None => take::start(session, cluster).await?,
            };
            match takes_writes(cluster) {
                true => take::finish(session, cluster, &name, None).await,
                false => Ok(()),
            }
        };
        match outcome.await {
            Err(error) if !is_asked_for => {
                run.warner()(Diagnostic {
                    severity: Severity::Warning,
                    ..error
                });
                Ok(())
            }
            outcome => outcome.map_err(|error| error.at("backup")),
        }
    }
}
