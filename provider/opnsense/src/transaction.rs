//! Changes as transactions: admit, save and read back, test, reload once and confirm, or put everything back.
//!
//! The API has no transactions and no compare-and-swap, and `set` gives new items UUIDs that it does not tell. So each
//! step is worked out from a fresh snapshot, which also mends a lost write, a lost answer and a killed run.

mod activate;
mod admit;
mod edits;
mod heartbeat;
mod queue;
mod rollback;
mod save;
mod verify;

pub(crate) use queue::Queue;

use crate::haproxy::{self, HAPROXY};
use crate::{
    ErrorKind, FieldRef, Fields, Identity, Owner, OwnershipRecord, RollbackOutcome, Service,
    Session, Snapshot, Stack,
};
use admit::Job;
use heartbeat::Heartbeat;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// What is to happen to one resource.
#[derive(Clone, Debug)]
pub struct Change {
    /// What it should have afterwards: nothing, for a delete.
    pub stack: Stack,
    /// What it has.
    pub ownership: OwnershipRecord,
    /// Whether it is created, updated or deleted.
    pub operation: Operation,
    /// The firewall that it must be on, if none of its items are here.
    pub home: Option<Identity>,
    /// How long it may take once its turn has come.
    pub timeout: Duration,
}

/// The three kinds of change.
#[derive(Clone, Debug)]
pub enum Operation {
    /// Fails with [`ErrorKind::AlreadyExists`] if the resource has any owner that is not among `adopted`.
    Create {
        /// The owners whose items it takes over, exactly as they were observed. Their items that the create does
        /// not name stay as they are.
        adopted: Vec<Owner>,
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
    /// The service afterwards.
    pub snapshot: Arc<Snapshot>,
    /// Whether a create took over the items of an earlier one.
    pub adopted: bool,
    /// The items of earlier owners that a create does not name, and has left as they are.
    pub not_adopted: Vec<String>,
    /// The firewall-wide settings that were changed for it.
    pub settings: Fields,
}

/// A transaction that failed.
#[derive(Debug)]
struct Failure {
    kind: ErrorKind,
    /// The change that causes it, by its position in the batch, and perhaps the item.
    blamed: Option<(usize, Option<Box<FieldRef>>)>,
    rollback_outcome: Option<RollbackOutcome>,
}

impl From<ErrorKind> for Failure {
    fn from(kind: ErrorKind) -> Self {
        Self {
            kind,
            blamed: None,
            rollback_outcome: None,
        }
    }
}

impl Failure {
    fn of(job: usize, key: &str, field: &str, kind: ErrorKind) -> Self {
        let field_ref = (!key.is_empty()).then(|| {
            Box::new(FieldRef {
                key: key.to_owned(),
                field: field.to_owned(),
            })
        });
        Self {
            blamed: Some((job, field_ref)),
            ..kind.into()
        }
    }
}

/// The changes of several resources to one service, which share their saves and their reload.
struct Transaction<'a> {
    session: &'a Session,
    write_lock: &'a queue::WriteLock,
    service: &'static Service,
    jobs: &'a [Job<'a>],
    heartbeat: &'a Heartbeat,
    before: &'a Snapshot,
    /// The latest snapshot.
    now: Snapshot,
    /// The firewall-wide settings that it needs.
    settings: Fields,
    /// The transient fault that the latest `set` met.
    failed_save: Option<ErrorKind>,
    /// The UUIDs that it has asked the firewall to delete.
    deleted: BTreeSet<String>,
    /// The UUIDs that any earlier snapshot showed to be ours.
    ever_owned: BTreeSet<String>,
    has_saved: bool,
    has_reloaded: bool,
}

async fn run(
    session: &Session,
    write_lock: &queue::WriteLock,
    changes: &[&Change],
) -> Result<Vec<Applied>, Failure> {
    let Some(service) = changes.first().map(|change| change.stack.service) else {
        return Ok(Vec::new());
    };
    let before = &session.load(service).await?;
    let jobs = &admit::all(changes, before, &session.firewall)?;
    let heartbeat = &Heartbeat::default();
    let only_deletes = changes.iter().all(|change| change.stack.items.is_empty());
    // HAProxy is ours to turn on. dnsmasq is not: another DHCP server may be running.
    let serves = before.is_enabled() || service == &HAPROXY && !only_deletes;
    let settings = if serves && service == &HAPROXY {
        haproxy::needed_settings(before)
    } else {
        Fields::new()
    };
    let mut transaction = Transaction {
        session,
        write_lock,
        service,
        jobs,
        heartbeat,
        deleted: BTreeSet::new(),
        ever_owned: BTreeSet::new(),
        before,
        now: before.clone(),
        settings,
        failed_save: None,
        has_saved: false,
        has_reloaded: false,
    };

    let is_down = async || {
        Ok::<_, ErrorKind>(serves && !only_deletes && session.status(service).await? != "running")
    };
    if !transaction.has_work()? && !is_down().await? {
        transaction.settings.clear();
    } else {
        let commit = async {
            let Err(failure) = transaction.commit(serves).await else {
                return Ok(());
            };
            // A rollback would change what the new owner relies on. The other changes of the batch are run again.
            if matches!(failure.kind, ErrorKind::OtherOwner { .. }) {
                return Err(failure);
            }
            Err(Failure {
                rollback_outcome: transaction.undo().await,
                ..failure
            })
        };
        heartbeat.during(session, jobs, commit).await?;
    }
    let snapshot = Arc::new(transaction.now);
    let applied = |job: &Job<'_>| Applied {
        snapshot: snapshot.clone(),
        adopted: !job.adopted.is_empty(),
        not_adopted: job.not_adopted(&snapshot),
        settings: transaction.settings.clone(),
    };
    Ok(transaction.jobs.iter().map(applied).collect())
}

impl Transaction<'_> {
    async fn commit(&mut self, serves: bool) -> Result<(), Failure> {
        let tests = serves && self.service == &HAPROXY;
        if tests {
            self.refuse_pending_edits().await?;
        }
        self.save().await?;
        if tests {
            self.test().await?;
        }
        self.delete_leftovers().await?;
        if serves {
            self.activate().await?;
        }
        self.finish().await
    }
}
