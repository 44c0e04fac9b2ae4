//! A major upgrade in place. The operator stops all instances, runs `pg_upgrade` and clones the standbys again.

use crate::backup::folder::{self, Folder, archives};
use crate::backup::take;
use crate::database::Database;
use crate::failover::role;
use crate::health::{Healthy, UPGRADE_TASK, has_failed, task_state};
use crate::status::{ClusterStatus, data_major};
use crate::{Postgres, logs};
use harmony_engine::{Change, Run};
use harmony_kubernetes::backend::Error;
use harmony_kubernetes::{Object, Session};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// The oldest major version that the operator upgrades to.
const OLDEST_TARGET: u32 = 16;

const TAKE_A_BACKUP: &str = "Take one with the action `harmony_postgres_backup`, or with `kubectl cnpg backup`, and plan again.";

pub fn refuse_downgrade(data_major: u32, database: &Database) -> Result<(), Diagnostic> {
    if database.image.major >= data_major {
        return Ok(());
    }
    let detail = format!(
        "The data is in the format of PostgreSQL {data_major}, which {} cannot read.",
        database.image.major
    );
    Err(Diagnostic::error("PostgreSQL cannot be downgraded", detail).at("image"))
}

fn needs_backup(database: &Database, detail: &str) -> Diagnostic {
    let summary = format!(
        "The upgrade to PostgreSQL {} needs a fresh backup",
        database.image.major
    );
    Diagnostic::error(summary, format!("It rewrites the data in place. {detail}")).at("image")
}

fn needs_backup_block(database: &Database) -> Diagnostic {
    needs_backup(
        database,
        "Add a `backup` block in an apply of its own first, and keep it for the upgrade.",
    )
}

/// Refuses an image that cannot follow data of `data_major`, and warns of an upgrade.
pub fn review<D: Postgres>(
    change: &mut Change<'_, '_, D>,
    database: &Database,
    data_major: u32,
    last_backup: Option<&str>,
) -> Result<(), Diagnostic> {
    refuse_downgrade(data_major, database)?;
    let (major, Some(prior)) = (database.image.major, change.prior) else {
        return Ok(());
    };
    if major == data_major {
        return Ok(());
    }
    if major < OLDEST_TARGET {
        return Diagnostic::invalid(
            "image",
            format!("CloudNativePG upgrades only to {OLDEST_TARGET} or newer."),
        );
    }
    let (Some(backup), Some(_)) = (&prior.args.resource.database().backup, &database.backup) else {
        return Err(needs_backup_block(database));
    };
    // An upgrade that was interrupted has its new folder already, and took its backup before that.
    let has_begun = prior
        .tracking
        .objects
        .values()
        .any(|text| text.contains(&database.image.to_string()));
    match last_backup.and_then(|time| time.parse().ok()) {
        _ if has_begun => {}
        None => {
            return Err(needs_backup(
                database,
                &format!("There is no backup yet. {TAKE_A_BACKUP}"),
            ));
        }
        Some(last) if backup.schedule.is_overdue(last) => {
            let detail =
                format!("The last backup is from {last}, and the next is overdue. {TAKE_A_BACKUP}");
            return Err(needs_backup(database, &detail));
        }
        Some(_) => {}
    }
    let summary = format!(
        "Upgrading {} from PostgreSQL {data_major} to {major} causes downtime",
        database.address()
    );
    let detail = "The apply takes one more backup, stops all instances and runs pg_upgrade. Nothing answers until that has \
                  ended. If it fails, the old version is started again. Once it has succeeded, only a restore leads back.";
    change.warn(Diagnostic::warning(summary, detail).at("image"));
    Ok(())
}

/// Whether the live Cluster's data is of an older major version than the arguments ask for.
pub fn is_due(database: &Database, cluster: &Json) -> bool {
    data_major(cluster).is_some_and(|major| major < database.image.major)
}

/// Takes the backup that comes before an upgrade at a site, unless an earlier run has begun the upgrade already.
/// Returns the Cluster as it is, for [`conclude`].
pub async fn prepare<D: Postgres>(run: &Run<'_, D>, index: usize) -> Result<Json, Diagnostic> {
    let (database, site) = (run.args.resource.database(), &run.sites[index]);
    let (session, cluster) = (
        &site.backend()?.session,
        site.live.get(&database.names().cluster),
    );
    if cluster.text("/spec/imageName") != database.image.to_string() {
        if !archives(cluster) {
            return Err(needs_backup_block(database));
        }
        let taken = take::take(session, cluster, None).await;
        taken.map_err(|error| error.note("The upgrade has not begun."))?;
    }
    Ok(cluster.clone())
}

/// Reports the `outcome` of writing the new image to a site, and after a failure tries to undo that write.
pub async fn conclude<D: Postgres>(
    run: &Run<'_, D>,
    index: usize,
    before: &Json,
    outcome: Result<(), Diagnostic>,
) -> Result<(), Diagnostic> {
    let database = run.args.resource.database();
    if let Err(error) = outcome {
        let session = &run.sites[index].backend()?.session;
        return Err(undo(session, database, before, error).await);
    }
    run.warner()(afterwards(database));
    Ok(())
}

/// The last words of an upgrade that has succeeded.
fn afterwards(database: &Database) -> Diagnostic {
    let detail = "Run `ANALYZE` in each database, since the upgrade does not keep all of the planner's statistics, and \
                  `ALTER EXTENSION … UPDATE` for each extension. Backups go to a new `backup_source`.";
    let summary = format!(
        "{} now runs PostgreSQL {}",
        database.address(),
        database.image.major
    );
    Diagnostic::warning(summary, detail)
}

/// Starts the old version again if the upgrade has failed or could not start, and adds the outcome to its `error`.
/// `before` is the Cluster as it was. An upgrade that is still running is never disturbed.
async fn undo(
    session: &Session,
    database: &Database,
    before: &Json,
    error: Diagnostic,
) -> Diagnostic {
    let reference = database.names().cluster;
    let (Ok(Some(cluster)), Some(pods)) = (
        session.get(&reference).await,
        logs::pods(session, database).await,
    ) else {
        return error.note("The upgrade may still be running. The next apply waits for it.");
    };
    let is_working = |pod: &Json| {
        let state = task_state(pod, UPGRADE_TASK);
        !state["running"].is_null()
            || !state["terminated"].is_null() && !has_failed(pod, UPGRADE_TASK)
    };
    let old_image = ClusterStatus::of(&cluster).pg_data_image_info.image;
    if !is_due(database, &cluster)
        || cluster.text("/spec/imageName") == old_image
        || pods.iter().any(is_working)
    {
        return error;
    }
    let error = match logs::errors(session, &pods, UPGRADE_TASK).await {
        Some(log) => {
            let summary = format!(
                "The upgrade of {reference} to PostgreSQL {} has failed",
                database.image.major
            );
            Diagnostic::error(summary, log).at("image")
        }
        None => error,
    };
    // Its last WAL went to the new version's folder, so the old folder has a gap.
    let folder =
        data_major(&cluster).and_then(|major| Some(Folder::of(&cluster)?.successor(major)));
    let put_back = |cluster: &mut Json| {
        cluster["spec"]["imageName"] = old_image.as_str().into();
        role::copy_settings(before, cluster);
        if folder.is_some() {
            folder::put_on(&database.names(), folder.as_ref(), cluster);
        }
    };
    let restarted = async {
        session.amend(&reference, put_back).await?;
        session
            .wait(vec![Box::new(Healthy::new(reference.clone()))])
            .await?;
        Ok::<_, Error>(session.get(&reference).await?.unwrap_or_default())
    };
    let note = match restarted.await.map_err(Diagnostic::from) {
        Err(Diagnostic {
            summary, detail, ..
        }) => {
            format!(
                "Starting the old version again has failed too. Apply the old `image`.\n\n{summary}. {detail}"
            )
        }
        Ok(cluster) => {
            let backup = match take::take(session, &cluster, None).await {
                Ok(()) => "has a backup",
                Err(_) => "has no backup yet",
            };
            format!(
                "The old version runs again, with its data unchanged. It archives to a new folder, which {backup}."
            )
        }
    };
    error.note(note)
}
