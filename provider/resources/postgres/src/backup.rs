//! Backups and a WAL archive in S3, through the Barman Cloud plugin.

mod action;
pub mod check;
pub mod folder;
pub mod report;
pub mod restore;
mod schedule;
mod store;
pub mod take;

pub use action::BackupNow;
pub use restore::Restore;
pub use store::fail_at_once;

use crate::database::{Database, is_ours};
use crate::names::Names;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Desired, Live};
use harmony_kubernetes::types::ObjectName;
use harmony_workload::put;
use schedule::{Retention, Schedule};
use serde_json::{Value as Json, json};
use store::{Endpoint, S3Path, Store};
use tfplugin::{Diagnostic, Model, Parsed};

/// Annotation on the ScheduledBackup: `schedule` as it was given.
const SCHEDULE: &str = "harmony/schedule";

/// Archives the write-ahead log to S3, and takes base backups there. It needs a `harmony_postgres_backup_plugin` at
/// every site. Adding or removing the block restarts the instances. Nothing in the bucket is ever deleted but by
/// `retention`.
#[derive(Model)]
pub struct Backup {
    /// Such as `s3://backups/orders`. Each site makes a folder of its own in it, so databases can share one.
    destination: Parsed<S3Path>,
    /// A Secret in the namespace, at every site, with `AWS_ACCESS_KEY_ID` and `AWS_SECRET_ACCESS_KEY`.
    secret: ObjectName,
    #[tf(flatten)]
    endpoint: Endpoint,
    /// When to take a base backup: the five fields of a crontab, in UTC.
    #[tf(default = "0 2 * * *")]
    pub schedule: Parsed<Schedule>,
    /// How far back a restore must be possible, in days, weeks or months: `"30d"`, `"4w"` or `"6m"`. What that does not
    /// need is deleted. Default: nothing is deleted.
    retention: Option<Parsed<Retention>>,
}

impl Backup {
    fn store(&self) -> Store<'_> {
        Store {
            path: self.destination.path(),
            secret: &self.secret,
            endpoint: &self.endpoint,
        }
    }

    pub fn store_objects(&self, database: &Database) -> Vec<Desired> {
        let mut objects = self.store().render(database.names().backup, "backup");
        if let Some(store) = objects.last_mut() {
            put(&mut store.body["spec"], "retentionPolicy", &self.retention);
        }
        objects
    }

    /// A change in the ObjectStore alone would restart the instances only at some later time.
    pub fn note_sidecar_settings(&self, cluster: &mut Json) {
        cluster["metadata"]["annotations"]["harmony/backup-sidecar"] =
            self.endpoint.in_pods().into();
    }

    /// An apply that waits takes the first backup itself, once the instances can.
    pub fn scheduled(&self, database: &Database, wait: bool) -> Desired {
        let mut spec = take::spec(&database.name);
        spec["schedule"] = self.schedule.with_seconds().into();
        spec["backupOwnerReference"] = "cluster".into();
        // It is the default, and is set so that a plan shows a schedule that was suspended by hand.
        spec["suspend"] = false.into();
        spec["immediate"] = (!wait).into();
        let body = json!({"metadata": {"annotations": {SCHEDULE: self.schedule}}, "spec": spec});
        Desired::new(database.names().schedule, "backup", body)
    }

    /// The inverse of [`Backup::store_objects`] and [`Backup::scheduled`].
    pub fn import(names: &Names, live: &Live) -> Option<Json> {
        let store = Some(live.get(&names.backup.store)).filter(|store| is_ours(store))?;
        let scheduled = live.get(&names.schedule);
        let (given, in_force) = (
            scheduled.annotation(SCHEDULE),
            scheduled.text("/spec/schedule"),
        );
        let is_unedited = given
            .parse::<Schedule>()
            .is_ok_and(|it| it.with_seconds() == in_force);
        let mut block = Store::import(store, live.get(&names.backup.authority));
        block["schedule"] = json!(if is_unedited {
            Some(given)
        } else {
            in_force.strip_prefix("0 ")
        });
        block["retention"] = store.at("/spec/retentionPolicy").clone();
        Some(block)
    }
}

/// The warning for an update that starts, ends or moves the backups.
pub fn review_update(prior: &Database, new: &Database) -> Option<Diagnostic> {
    let address = new.address();
    let (summary, detail) = match (&prior.backup, &new.backup) {
        (None, Some(_)) => (
            format!("Adding backups restarts the instances of {address}"),
            "They gain the plugin's sidecar, standbys first. Writes pause while the primary restarts.",
        ),
        (Some(_), None) => (
            format!("{address} will have no new backups"),
            "The existing ones stay in the bucket, where `retention` no longer deletes any. Note `backup_source` if you \
             may need them. The instances restart without the plugin's sidecar.",
        ),
        (Some(old), Some(new)) if old.store().location() != new.store().location() => (
            format!("The backups of {address} begin anew"),
            "They go to a new folder. The existing ones stay where they are, and `retention` no longer deletes any. Note \
             `backup_source` if you may need them.",
        ),
        (Some(old), Some(new)) if old.endpoint.in_pods() != new.endpoint.in_pods() => (
            format!("This change restarts the instances of {address}"),
            "Their sidecar takes `region`, and whether there is a `ca_certificate`, only at its start. Standbys restart first.",
        ),
        _ => return None,
    };
    Some(Diagnostic::warning(summary, detail).at("backup"))
}
