//! How a site's backups stand. The operator calls a Cluster healthy whatever becomes of them.

use super::folder::{Folder, archives};
use super::take::{BackupStatus, FOLDER};
use crate::database::{Database, Exports};
use crate::names::{BACKUP, selector};
use crate::roles;
use crate::status::{has_data, is_hibernating};
use harmony_kubernetes::backend::Live;
use harmony_kubernetes::{Object, Session, read_status};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// An entry of the ObjectStore's `status.serverRecoveryWindow`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RecoveryWindow {
    first_recoverability_point: String,
    last_successful_backup_time: String,
    last_failed_backup_time: String,
}

/// The backups in the folder that a site archives to.
pub struct Backups {
    pub source: String,
    pub last: Option<Timestamp>,
    first: Option<Timestamp>,
    last_failure: Option<Timestamp>,
    /// While there is no backup, the name of a Backup that is under way.
    pub running: Option<String>,
}

/// Why the Cluster could not archive the last WAL file that it tried to.
pub fn archiving_failure(cluster: &Json) -> Option<String> {
    let condition = cluster.condition("ContinuousArchiving");
    (archives(cluster) && condition.is_false())
        .then(|| format!("It cannot archive its WAL: {}", condition.message))
}

impl Backups {
    /// `None` if the site has no folder.
    pub async fn observe(
        session: &Session,
        database: &Database,
        live: &Live,
    ) -> Result<Option<Self>, Diagnostic> {
        let names = database.names();
        let Some(folder) =
            Folder::of(live.get(&names.cluster)).filter(|_| database.backup.is_some())
        else {
            return Ok(None);
        };
        let windows = live
            .get(&names.backup.store)
            .at("/status/serverRecoveryWindow");
        let window: RecoveryWindow = read_status(&windows[&folder.name]);
        let mut backups = Self {
            source: folder.source(),
            last: window.last_successful_backup_time.parse().ok(),
            first: window.first_recoverability_point.parse().ok(),
            last_failure: window.last_failed_backup_time.parse().ok(),
            running: None,
        };
        if backups.last.is_some() {
            return Ok(Some(backups));
        }
        // The plugin leaves the window as it is if its write meets a conflict, so the Backups count too.
        let objects = match session
            .select(&BACKUP.all(&database.namespace), &selector(&database.name))
            .await
        {
            Err(error) if error.is_forbidden() || error.is_not_served() => Vec::new(),
            objects => objects?,
        };
        for object in &objects {
            let (status, its_folder) = (BackupStatus::of(object), object.annotation(FOLDER));
            if status.is_completed() && its_folder == folder.name {
                backups.last = backups.last.max(status.stopped_at.parse().ok());
                backups.first = backups.first.or(backups.last);
            } else if !status.has_ended() && (its_folder.is_empty() || its_folder == folder.name) {
                backups.running = Some(object.name().to_owned());
            }
        }
        Ok(Some(backups))
    }

    /// Whether an apply would take the folder's first backup, and none is under way.
    pub fn are_missing(&self, cluster: &Json) -> bool {
        self.last.is_none()
            && self.running.is_none()
            && has_data(cluster)
            && !is_hibernating(cluster)
    }

    /// `subject` names the site in a sentence.
    pub fn warning(
        &self,
        subject: &str,
        database: &Database,
        cluster: &Json,
    ) -> Option<Diagnostic> {
        let schedule = &database
            .backup
            .as_ref()
            .filter(|_| !is_hibernating(cluster))?
            .schedule;
        let see = format!(
            "See why with `kubectl describe backups.postgresql.cnpg.io --namespace {}`.",
            database.namespace
        );
        let (problem, detail) = match (archiving_failure(cluster), self.last) {
            (Some(why), _) => (
                "fails to archive its WAL",
                format!(
                    "{why}\n\nNothing since the failure can be restored, and the WAL stays on the volume until that is full. \
                     Check the object store, and the keys in `backup.secret`."
                ),
            ),
            (None, None) if self.are_missing(cluster) => (
                "has no backup",
                format!("WAL alone restores nothing. An apply takes one. {see}"),
            ),
            (None, Some(last)) if schedule.is_overdue(last) => (
                "has an overdue backup",
                format!("The last one ended at {last}, and the schedule is \"{schedule}\". {see}"),
            ),
            (None, Some(last)) if self.last_failure > Some(last) => (
                "has a failed backup",
                format!("The last one that succeeded ended at {last}. {see}"),
            ),
            _ => return None,
        };
        Some(Diagnostic::warning(format!("{subject} {problem}"), detail).at("backup"))
    }
}

impl Exports {
    /// `backups` are the primary's. Without them the `prior` values stay, since a restore needs those most once the
    /// primary is gone.
    pub fn new(database: &Database, backups: Option<&Backups>, prior: Option<&Self>) -> Self {
        let prior = prior.filter(|_| database.backup.is_some());
        let text = |time: Option<Timestamp>| time.map(|time| time.to_string());
        let (backup_source, last_backup, recoverable_since) = match (backups, prior) {
            (Some(backups), _) => (
                Some(backups.source.clone()),
                text(backups.last),
                text(backups.first),
            ),
            (None, Some(prior)) => (
                prior.backup_source.clone(),
                prior.last_backup.clone(),
                prior.recoverable_since.clone(),
            ),
            (None, None) => (None, None, None),
        };
        Self {
            connection_secret: Some(database.names().connection.name),
            role_secrets: roles::secret_names(database),
            backup_source,
            last_backup,
            recoverable_since,
        }
    }
}
