//! The queue for the write lock. Changes that wait together and have a service in common become one transaction, and share its reloads.

use super::write_lock::{ReloadTimes, WriteLock};
use super::{Applied, Change, Failure, run};
use crate::{Error, ErrorKind, Firewall, Service, Session, service};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// How long a batch waits for the other resources that the CLI has started at the same time.
const BATCH_WINDOW: Duration = Duration::from_millis(50);
/// How long it waits beyond that for those that are still reading the firewall.
const ANNOUNCED_WAIT: Duration = Duration::from_secs(5);

/// A change in the queue.
struct QueuedChange {
    change: Change,
    outcome: oneshot::Sender<Result<Applied, Error>>,
}

#[derive(Default)]
pub(crate) struct Queue {
    waiting: Mutex<Vec<QueuedChange>>,
    /// The lock that is held while changing the firewall.
    lock: Arc<tokio::sync::Mutex<ReloadTimes>>,
    /// Each clone stands for a change that is about to join the queue.
    announced: Arc<()>,
}

impl Queue {
    /// Holds the next batch back until the result is dropped. A change is queued only after its resource has read the
    /// firewall, and the answers to resources that started together can be far apart.
    pub fn announce(&self) -> Arc<()> {
        self.announced.clone()
    }
}

/// Takes the write lock, and then waits for the changes that can share the transaction.
async fn take_turn(
    session: &Session,
    guard: tokio::sync::OwnedMutexGuard<ReloadTimes>,
    services: &[&'static dyn Service],
) -> Result<WriteLock, ErrorKind> {
    let write_lock = WriteLock::take(session, guard).await?;
    let (announced, start) = (&session.firewall.queue.announced, Instant::now());
    while Arc::strong_count(announced) > 1 && start.elapsed() < ANNOUNCED_WAIT {
        session.pause(BATCH_WINDOW).await?;
    }
    let waits = services.iter().map(|it| write_lock.until_reload(*it));
    session.pause(waits.fold(BATCH_WINDOW, Ord::max)).await?;
    Ok(write_lock)
}

/// Splits changes into batches that have no service in common, so that one can fail without the others.
fn batches(waiting: Vec<QueuedChange>) -> VecDeque<Vec<QueuedChange>> {
    let mut batches: Vec<Vec<QueuedChange>> = Vec::new();
    for queued in waiting {
        let services = service::select(|service| queued.change.reads(service));
        let overlaps = |other: &QueuedChange| services.iter().any(|it| other.change.reads(*it));
        let overlapping = batches.extract_if(.., |batch| batch.iter().any(overlaps));
        let merged = overlapping.flatten().chain([queued]).collect();
        batches.push(merged);
    }
    batches.into()
}

impl Firewall {
    /// Makes a change, together with any others that are waiting.
    pub(crate) async fn apply(
        self: &Arc<Self>,
        change: Change,
        stop: &CancellationToken,
    ) -> Result<Applied, Error> {
        let (services, timeout) = (change.services.clone(), change.timeout);
        let (sender, mut receiver) = oneshot::channel();
        let waiting = || crate::lock(&self.queue.waiting);
        waiting().push(QueuedChange {
            change,
            outcome: sender,
        });
        // Whoever holds the lock ends on Ctrl-C and at its own timeout, and may be making this change too.
        let guard = tokio::select! {
            biased;
            Ok(outcome) = &mut receiver => return outcome,
            guard = self.queue.lock.clone().lock_owned() => guard,
        };
        let write_lock = take_turn(&self.changing(stop, timeout), guard, &services).await;
        let batch = std::mem::take(&mut *waiting());
        match write_lock {
            Ok(write_lock) => self.run_all(&write_lock, batch, stop).await,
            Err(kind) => self.fail(batch, kind.into()),
        }
        receiver
            .try_recv()
            .map_err(|_| self.error(ErrorKind::Interrupted))?
    }

    /// One change that fails does not fail the others, unless finding out which would stop the service again.
    async fn run_all(
        self: &Arc<Self>,
        write_lock: &WriteLock,
        batch: Vec<QueuedChange>,
        stop: &CancellationToken,
    ) {
        let mut batches = batches(batch);
        while let Some(mut batch) = batches.pop_front() {
            let changes: Vec<_> = batch.iter().map(|waiting| &waiting.change).collect();
            let session = self.changing(
                stop,
                changes
                    .iter()
                    .map(|change| change.timeout)
                    .max()
                    .unwrap_or_default(),
            );
            match run(&session, write_lock, &changes).await {
                Ok(applied) => batch
                    .into_iter()
                    .for_each(|waiting| drop(waiting.outcome.send(Ok(applied.clone())))),
                Err(
                    failure @ Failure {
                        position: Some(position),
                        ..
                    },
                ) => {
                    self.fail(vec![batch.remove(position)], failure);
                    batches.extend(Some(batch).filter(|rest| !rest.is_empty()));
                }
                Err(Failure {
                    kind: ErrorKind::Alerts { .. } | ErrorKind::Invalid(_) | ErrorKind::Refused(..),
                    ..
                }) if batch.len() > 1 => {
                    batches.extend(batch.into_iter().map(|waiting| vec![waiting]));
                }
                Err(failure) => self.fail(batch, failure),
            }
        }
    }

    fn fail(
        &self,
        batch: Vec<QueuedChange>,
        Failure {
            kind,
            field_ref,
            rollback_outcome,
            ..
        }: Failure,
    ) {
        let error = Error {
            field_ref: field_ref.map(|field_ref| *field_ref),
            rollback_outcome: rollback_outcome.map(|outcome| *outcome),
            ..self.error(kind)
        };
        batch
            .into_iter()
            .for_each(|waiting| drop(waiting.outcome.send(Err(error.clone()))));
    }
}
