//! Changes as transactions: admit, save and read back, test, reload once and confirm, or put everything back.
//!
//! The API has no transactions and no compare-and-swap, and `set` gives new items UUIDs that it does not tell. So each
//! step is worked out from a fresh snapshot, which also mends a lost write, a lost answer and a killed run.

mod activate;
mod admit;
mod delete;
mod edits;
mod heartbeat;
mod queue;
mod rollback;
mod save;
mod verify;

pub(crate) use queue::Queue;

use crate::backend::Layout;
use crate::{
    ErrorKind, FieldRef, Fields, RollbackOutcome, Service, Services, Session, Snapshot,
    WhenDisabled,
};
use admit::AdmittedChange;
use harmony_engine::{ObjectInfo, Ownership};
use heartbeat::Heartbeat;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// What is to happen to one resource.
#[derive(Clone, Debug)]
pub struct Change {
    /// What the resource should have afterwards: nothing, for a delete.
    pub layout: Layout,
    /// The items that the change may touch. Every snapshot of the transaction is sorted by this.
    pub ownership: Ownership,
    /// Whether the resource is created, updated or deleted.
    pub operation: Operation,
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
}

/// A change that succeeded.
#[derive(Clone, Debug)]
pub struct Applied {
    /// The resource's services afterwards.
    pub snapshot: Arc<Snapshot>,
    /// The firewall-wide settings that were changed for it.
    pub settings: Vec<ChangedSettings>,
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
struct Failure {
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
    fn of_change(position: usize, kind: ErrorKind) -> Self {
        Self {
            position: Some(position),
            ..kind.into()
        }
    }

    /// A failure that one item of a change causes. `field` is empty for the item as a whole.
    fn of_item(position: usize, key: &str, field: &str, kind: ErrorKind) -> Self {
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

/// What a transaction does with one service in which it has items.
#[derive(Clone)]
struct ServicePlan {
    service: &'static dyn Service,
    /// Whether some change desires items in the service, and does not only delete.
    has_items: bool,
    /// Whether the service is on or will be turned on, and so is tested and reloaded.
    is_enabled: bool,
    /// The firewall-wide settings that the service needs.
    settings: Fields,
}

impl ServicePlan {
    fn new(service: &'static dyn Service, batch: &[AdmittedChange<'_>], before: &Snapshot) -> Self {
        let has_items = batch
            .iter()
            .any(|admitted| admitted.change.layout.desired.uses(service));
        let is_enabled = before.is_enabled(service)
            || has_items && service.info().when_disabled == WhenDisabled::Enable;
        let settings = if is_enabled {
            service.needed_settings(before)
        } else {
            Fields::new()
        };
        Self {
            service,
            has_items,
            is_enabled,
            settings,
        }
    }
}

/// The changes of several resources to the same services. They share their saves, and one reload of each service.
struct Transaction<'a> {
    session: &'a Session,
    write_lock: &'a queue::WriteLock,
    /// The services that each snapshot covers.
    services: Services,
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
    /// The services that the transaction has asked the firewall to reload.
    reloaded: Vec<&'static dyn Service>,
    has_saved: bool,
}

/// Makes changes that all have the same [`DesiredState::services`], or none of them.
async fn run(
    session: &Session,
    write_lock: &queue::WriteLock,
    changes: &[&Change],
) -> Result<Vec<Applied>, Failure> {
    let Some(services) = changes.first().map(|change| change.layout.desired.services) else {
        return Ok(Vec::new());
    };
    let before = &session.load(services).await?;
    let batch = &admit::all(changes, before, &session.firewall)?;
    let plans: Vec<_> = services
        .iter()
        .filter(|service| {
            batch
                .iter()
                .any(|admitted| admitted.services.contains(service))
        })
        .map(|service| ServicePlan::new(*service, batch, before))
        .collect();
    let heartbeat = &Heartbeat::default();
    let mut transaction = Transaction {
        session,
        write_lock,
        services,
        plans: &plans,
        batch,
        heartbeat,
        before,
        now: before.clone(),
        failed_save: None,
        deleted: BTreeSet::new(),
        ever_owned: BTreeSet::new(),
        reloaded: Vec::new(),
        has_saved: false,
    };

    let mut settings = Vec::new();
    if transaction.has_work()? || transaction.has_stopped_service().await? {
        heartbeat
            .during(session, batch, transaction.commit_or_roll_back())
            .await?;
        for plan in plans.iter().filter(|plan| !plan.settings.is_empty()) {
            settings.push(ChangedSettings {
                service: plan.service,
                values: plan.settings.clone(),
            });
        }
    }
    let applied = Applied {
        snapshot: Arc::new(transaction.now),
        settings,
    };
    Ok(vec![applied; batch.len()])
}

impl Transaction<'_> {
    async fn has_stopped_service(&self) -> Result<bool, ErrorKind> {
        for plan in self.plans {
            if plan.is_enabled
                && plan.has_items
                && self.session.status(plan.service).await? != "running"
            {
                return Ok(true);
            }
        }
        Ok(false)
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

    /// No service is reloaded until all have been saved and have passed their tests.
    async fn commit(&mut self) -> Result<(), Failure> {
        let enabled = self.plans.iter().filter(|plan| plan.is_enabled);
        let enabled: Vec<_> = enabled.map(|plan| plan.service).collect();
        for service in &enabled {
            service.refuse_pending_edits(&self.progress()).await?;
        }
        self.save().await?;
        for service in &enabled {
            self.test(*service).await?;
        }
        self.delete_obsolete().await?;
        for service in &enabled {
            self.activate(*service).await?;
        }
        self.finish().await
    }
}
