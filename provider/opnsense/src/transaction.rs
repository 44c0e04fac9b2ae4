//! Changes as transactions: admit, save and read back, test, reload once and confirm, or put everything back.
//!
//! The API has no transactions and no compare-and-swap, and `set` gives new items UUIDs that it does not tell. So each
//! step is worked out from a fresh snapshot, which also mends a lost write, a lost answer and a killed run.

mod activate;
mod admit;
mod checks;
mod conflicts;
mod delete;
mod edits;
mod heartbeat;
mod invalid;
mod markers;
mod plan;
mod queue;
mod request;
mod rollback;
mod rule_list;
mod save;
mod sharing;
mod verify;
mod write_lock;

pub(crate) use checks::check_create;
pub(crate) use queue::Queue;

use crate::backend::Layout;
use crate::pair::SyncOutcome;
use crate::{ErrorKind, FieldRef, Fields, RollbackOutcome, Service, Session, Snapshot, service};
use admit::AdmittedChange;
use harmony_engine::{ObjectInfo, Ownership};
use heartbeat::Heartbeat;
use plan::ServicePlan;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;
use write_lock::WriteLock;

/// How often a change or its rollback is saved and reloaded, when another writer overwrites it before each reload.
const ACTIVATION_ROUNDS: u32 = 3;

/// What is to happen to one resource.
#[derive(Clone, Debug)]
pub struct Change {
    /// What the resource should have afterwards: nothing, for a delete.
    pub layout: Layout,
    /// The items that the change may touch. Every snapshot of the transaction is sorted by this.
    pub ownership: Ownership,
    /// The services in which the resource may have items.
    pub services: Vec<&'static dyn Service>,
    /// Whether the resource is created, updated or deleted.
    pub operation: Operation,
    /// Whether an earlier change of the resource did not reach the peer of a pair.
    pub is_unsynced: bool,
    /// How long the change may take once it has the write lock.
    pub timeout: Duration,
}

/// The three kinds of change.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Fails with [`ErrorKind::BeingCreated`] if the resource has an owner that is not among `judged`.
    Create {
        /// The other owners, exactly as they were when the engine let the create adopt their items.
        judged: Vec<ObjectInfo>,
    },
    /// Fails with [`ErrorKind::OtherOwner`] if another owner has taken the resource over.
    Update {
        /// The keys of the items that the resource had before.
        prior_keys: BTreeSet<String>,
    },
    /// Deletes the resource's own items, and leaves those of other owners.
    Delete,
}

impl Change {
    fn is_create(&self) -> bool {
        matches!(self.operation, Operation::Create { .. })
    }

    /// Whether the change reads this service: for its own items, or for those that can use them.
    fn reads(&self, service: &'static dyn Service) -> bool {
        let mut own = self.services.iter();
        own.any(|own| *own == service || own.info().used_by.contains(&service))
    }
}

/// A change that succeeded.
#[derive(Clone, Debug)]
pub struct Applied {
    /// The resource's services afterwards.
    pub snapshot: Arc<Snapshot>,
    /// The firewall-wide settings that were changed for it.
    pub settings: Vec<ChangedSettings>,
    /// What became of it on the peer of a pair.
    pub sync: SyncOutcome,
}

/// The firewall-wide settings of one service that a transaction has changed.
#[derive(Clone, Debug)]
pub struct ChangedSettings {
    /// The service.
    pub service: &'static dyn Service,
    /// The new values, by dotted path.
    pub values: Fields,
}

/// A transaction that failed.
#[derive(Debug)]
pub struct Failure {
    kind: ErrorKind,
    /// The position in the batch of the change that causes it, if one does.
    position: Option<usize>,
    field_ref: Option<Box<FieldRef>>,
    rollback_outcome: Option<Box<RollbackOutcome>>,
}

impl From<ErrorKind> for Failure {
    fn from(kind: ErrorKind) -> Self {
        Self {
            kind,
            position: None,
            field_ref: None,
            rollback_outcome: None,
        }
    }
}

impl Failure {
    /// A failure that the change at this position causes.
    pub(crate) fn of_change(position: usize, kind: ErrorKind) -> Self {
        Self {
            position: Some(position),
            ..kind.into()
        }
    }

    /// A failure that one item of a change causes. `field` is empty for the item as a whole.
    pub(crate) fn of_item(position: usize, key: &str, field: &str, kind: ErrorKind) -> Self {
        let field_ref = FieldRef {
            key: key.to_owned(),
            field: field.to_owned(),
        };
        Self {
            field_ref: Some(Box::new(field_ref)),
            ..Self::of_change(position, kind)
        }
    }
}

/// The changes of several resources. They share their saves, and one reload of each service.
struct Transaction<'a> {
    session: &'a Session,
    write_lock: &'a WriteLock,
    plans: &'a [ServicePlan],
    batch: &'a [AdmittedChange<'a>],
    heartbeat: &'a Heartbeat,
    /// The snapshot from before the first save.
    before: &'a Snapshot,
    /// The latest snapshot.
    now: Snapshot,
    /// The transient fault that the latest `set` met.
    failed_save: Option<ErrorKind>,
    /// The UUIDs that the transaction has asked the firewall to delete.
    deleted: BTreeSet<String>,
    /// The UUIDs that any earlier snapshot showed to be ours.
    ever_owned: BTreeSet<String>,
    /// The services that have something of ours to put into effect.
    changed: Vec<&'static dyn Service>,
    /// The services that the transaction has asked the firewall to reload.
    reloaded: Vec<&'static dyn Service>,
    has_saved: bool,
}

/// Makes all of these changes, or none of them.
async fn run(
    session: &Session,
    write_lock: &WriteLock,
    changes: &[&Change],
) -> Result<Applied, Failure> {
    let own = service::select(|it| changes.iter().any(|change| change.services.contains(&it)));
    let read = service::select(|it| changes.iter().any(|change| change.reads(it)));
    let mut before = session.load(&own).await?;
    session.load_if_possible(&read, &mut before).await?;
    let before = &before;
    let batch = &admit::all(changes, before)?;
    conflicts::refuse(batch, before, &session.firewall)?;
    let plans = &plan::all(session, batch, before).await?;
    let heartbeat = &Heartbeat::default();
    let changed = plans.iter().filter(|plan| plan.is_changed);
    let mut transaction = Transaction {
        session,
        write_lock,
        plans,
        batch,
        heartbeat,
        before,
        now: before.clone(),
        failed_save: None,
        deleted: BTreeSet::new(),
        ever_owned: BTreeSet::new(),
        changed: changed.map(|plan| plan.service).collect(),
        reloaded: Vec::new(),
        has_saved: false,
    };

    if transaction.has_work()? {
        transaction.check().await?;
        heartbeat
            .during(session, batch, transaction.commit_or_roll_back())
            .await?;
    }
    let with_settings = plans.iter().filter(|plan| !plan.settings.is_empty());
    let settings = with_settings.map(|plan| ChangedSettings {
        service: plan.service,
        values: plan.settings.clone(),
    });
    Ok(Applied {
        settings: settings.collect(),
        sync: transaction.sync_peer().await,
        snapshot: Arc::new(transaction.now),
    })
}

impl Transaction<'_> {
    /// The changed services that are turned on, in their order.
    fn to_reload(&self) -> Vec<&'static dyn Service> {
        let enabled = self.plans.iter().filter(|plan| plan.is_enabled);
        let services = enabled.map(|plan| plan.service);
        services.filter(|it| self.changed.contains(it)).collect()
    }

    /// An apply that has nothing to save syncs all of its services, which makes up for a sync that failed.
    async fn sync_peer(&self) -> SyncOutcome {
        let is_repeated = |admitted: &AdmittedChange<'_>, service| {
            (admitted.change.is_unsynced || !self.has_saved) && admitted.services.contains(&service)
        };
        let services = service::select(|service| {
            self.changed.contains(&service) || self.batch.iter().any(|it| is_repeated(it, service))
        });
        self.session.sync_peer(&services, &self.now).await
    }

    async fn commit_or_roll_back(&mut self) -> Result<(), Failure> {
        let Err(mut failure) = self.commit().await else {
            return Ok(());
        };
        // A rollback would change what a new owner relies on. The queue runs the other changes of the batch again.
        if !matches!(failure.kind, ErrorKind::OtherOwner(_)) {
            failure.rollback_outcome = self.roll_back().await.map(Box::new);
        }
        Err(failure)
    }

    /// Another writer can overwrite a save between its read-back and the reload, which then activates the earlier
    /// values. So the change is live only if a snapshot from after the reload still shows it.
    async fn commit(&mut self) -> Result<(), Failure> {
        for _ in 0..ACTIVATION_ROUNDS {
            self.save().await?;
            if let Err(failure) = self.test_and_reload().await {
                if self.follows_from_lost_save(&failure).await {
                    continue;
                }
                return Err(failure);
            }
            self.refresh().await?;
            self.refuse_other_marks()?;
            if self.is_saved()? && self.obsolete().is_empty() {
                return self.finish().await;
            }
        }
        Err(ErrorKind::LostWrites.into())
    }

    /// Whether a test or a reload has failed on a configuration that no longer held all that we saved.
    async fn follows_from_lost_save(&mut self, failure: &Failure) -> bool {
        let is_about_configuration = matches!(
            failure.kind,
            ErrorKind::Alerts { .. }
                | ErrorKind::NotDeployed { .. }
                | ErrorKind::NotRunning { .. }
                | ErrorKind::AddressDown(_)
        );
        is_about_configuration
            && self.refresh().await.is_ok()
            && self.is_saved().is_ok_and(|is_saved| !is_saved)
    }

    /// No service is reloaded until all have passed their tests.
    async fn test_and_reload(&mut self) -> Result<(), Failure> {
        for service in self.to_reload() {
            self.test(service).await?;
        }
        self.delete_obsolete().await?;
        for service in self.to_reload() {
            let mut reloaded = self.reloaded.iter();
            if !reloaded.any(|other| other.info().also_reloads.contains(&service)) {
                self.activate(service).await?;
            }
        }
        Ok(())
    }
}
