//! The steps of a run on a single cluster.

use super::owner::{self, WriteSecrets};
use super::{ClusterRun, PostgresCluster};
use crate::backup::restore;
use crate::destroy::{self, DeleteCluster};
use crate::render::hidden_drift;
use crate::status::has_data;
use crate::{steps, upgrade};
use harmony_engine::{Action, Goal, Phase, Step};
use harmony_kubernetes::backend::actions;
use tfplugin::{Diagnostic, async_trait};

type Next = Step<PostgresCluster>;

pub fn next_step(run: &ClusterRun<'_>) -> Result<Next, Diagnostic> {
    let (database, live) = (&run.args.resource.database, run.live());
    let names = database.names();
    if run.goal == Goal::Destroy {
        let delete = DeleteCluster::is_needed(&names, live)
            .then(|| Step::act("delete the Cluster", DeleteCluster(0)));
        return Ok(run.first_pending(destroy::announcements(run).chain(delete)));
    }
    let cluster = live.get(&names.cluster);
    if run.phase() == Phase::BeforeWrite {
        if run.goal == Goal::Create
            && !cluster.is_null()
            && !restore::is_unfinished(cluster)
            && !run.has_taken(RESTORE)
        {
            refuse_incompatible(run)?;
        }
        if let Some(step) = steps::preparation(run) {
            return Ok(step);
        }
    }
    let mut steps = Vec::new();
    // The commit writes the Cluster first, and the operator stops reconciling one whose ObjectStore is missing.
    for reference in [&names.backup.authority, &names.backup.store] {
        let missing = run
            .site()
            .layout()
            .get(reference)
            .filter(|_| has_data(cluster) && !live.has(reference));
        steps.extend(
            missing.map(|object| actions::rewrite(format!("write {reference}"), object.clone())),
        );
    }
    if run.status.values.is_restoring {
        steps.push(Step::act(RESTORE, Write::Restore));
    }
    let write = if upgrade::is_due(database, cluster) {
        Write::Upgrade
    } else {
        Write::Objects
    };
    steps.push(Step::act(Next::Commit.name(), write));
    steps.push(Step::act("write the owner's Secrets", WriteSecrets));
    if !hidden_drift(database, &super::objects(run), live).is_empty() {
        steps.push(Step::act("give the roles' Secrets the CA", Write::Secrets));
    }
    steps.extend(steps::first_backup(run, |_| run.status.backups.as_ref()));
    steps.extend(owner::name_taken(database, &run.status.secrets).map(Step::Warn));
    Ok(run.first_pending(steps))
}

const RESTORE: &str = "restore";

/// A create adopts no Cluster that cannot become what its arguments ask for.
fn refuse_incompatible(run: &ClusterRun<'_>) -> Result<(), Diagnostic> {
    restore::refuse_other_origin(run)?;
    let database = &run.args.resource.database;
    let checked = PostgresCluster::arguments(&database.address(), run.live())
        .and_then(|existing| existing.database.check_adoption(database));
    checked.map_err(|refusal| {
        let cluster = database.names().cluster;
        refusal.note(format!(
            "{cluster} is left from an earlier apply and may hold data. It was not changed."
        ))
    })
}

/// Writes all objects, with the values that the run has found.
enum Write {
    Objects,
    /// It waits also with `wait = false`, since the next write drops the source.
    Restore,
    /// It waits also with `wait = false`, to start the old version again after a failure.
    Upgrade,
    /// Only Secrets differ, so nothing is waited for.
    Secrets,
}

async fn write(run: &mut ClusterRun<'_>, wait: bool) -> Result<(), Diagnostic> {
    let layout = run
        .site()
        .layout_of(&run.args.placement, super::objects(run));
    actions::commit_layout(run, 0, layout, None, wait).await
}

#[async_trait]
impl Action<PostgresCluster> for Write {
    async fn perform(self: Box<Self>, run: &mut ClusterRun<'_>) -> Result<(), Diagnostic> {
        let database = &run.args.resource.database;
        match *self {
            Self::Objects => write(run, run.wait()).await,
            Self::Secrets => write(run, false).await,
            Self::Restore => match write(run, true).await {
                Err(error) => {
                    Err(restore::explain(&run.site().backend()?.session, database, error).await)
                }
                done => done,
            },
            Self::Upgrade => {
                let before = upgrade::prepare(run, 0).await?;
                let outcome = write(run, true).await;
                upgrade::conclude(run, 0, &before, outcome).await
            }
        }
    }
}
