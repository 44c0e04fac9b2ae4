//! The write lock, and the queue for it. Changes that wait together become one transaction, and share its reloads.

use super::{Applied, Change, Failure, run};
use crate::{Error, ErrorKind, Firewall, Session};
use std::collections::VecDeque;
use std::fs::{File, TryLockError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

/// Reloads in quick succession can leave a service stopped.
const RELOAD_SPACING: Duration = Duration::from_millis(2500);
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
    /// The lock that is held while changing the firewall. It guards the time of this process's last reload.
    lock: Arc<tokio::sync::Mutex<Option<SystemTime>>>,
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

/// The right to change one firewall.
///
/// Provider aliases are separate processes, so it includes a lock file, whose modification time is that of the last
/// reload. Runs on other machines are noticed only by reading back.
pub(super) struct WriteLock {
    last_reload: Mutex<tokio::sync::OwnedMutexGuard<Option<SystemTime>>>,
    file: Option<File>,
}

fn lock_file(firewall: &Firewall) -> std::io::Result<File> {
    let path = std::env::temp_dir().join(format!(
        "harmony-opnsense-{:.16}.lock",
        crate::sha256(&firewall.url)
    ));
    let created = File::create_new(&path)
        .and_then(|file| file.set_modified(SystemTime::UNIX_EPOCH).map(|()| file));
    created
        .or_else(|_| File::options().write(true).open(&path))
        .or_else(|_| File::open(&path))
}

impl WriteLock {
    async fn take(
        session: &Session,
        guard: tokio::sync::OwnedMutexGuard<Option<SystemTime>>,
    ) -> Result<Self, ErrorKind> {
        let file = lock_file(&session.firewall)
            .inspect_err(|error| tracing::warn!("going on without a lock file: {error}"))
            .ok();
        while file
            .as_ref()
            .is_some_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
        {
            session.pause(BATCH_WINDOW).await?;
        }
        let (announced, start) = (&session.firewall.queue.announced, Instant::now());
        while Arc::strong_count(announced) > 1 && start.elapsed() < ANNOUNCED_WAIT {
            session.pause(BATCH_WINDOW).await?;
        }
        let write_lock = Self {
            last_reload: Mutex::new(guard),
            file,
        };
        session
            .pause(write_lock.until_reload().max(BATCH_WINDOW))
            .await?;
        Ok(write_lock)
    }

    /// How long until the next reload may start.
    pub fn until_reload(&self) -> Duration {
        let ours = **crate::lock(&self.last_reload);
        let last = ours.max(
            self.file
                .as_ref()
                .and_then(|file| file.metadata().ok()?.modified().ok()),
        );
        last.map_or(Duration::ZERO, |last| {
            RELOAD_SPACING.saturating_sub(last.elapsed().unwrap_or_default())
        })
    }

    pub fn note_reload(&self) {
        let now = SystemTime::now();
        **crate::lock(&self.last_reload) = Some(now);
        // Another user's file cannot be touched; the time above then has to do.
        let _ = self.file.as_ref().map(|file| file.set_modified(now));
    }
}

impl Firewall {
    /// Makes a change, together with any others to the same services that are waiting.
    pub(crate) async fn apply(
        self: &Arc<Self>,
        change: Change,
        stop: &CancellationToken,
    ) -> Result<Applied, Error> {
        let (services, timeout) = (change.layout.desired.services, change.timeout);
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
        let write_lock = WriteLock::take(&self.changing(stop, timeout), guard).await;
        let batch = waiting()
            .extract_if(.., |waiting| {
                waiting.change.layout.desired.services == services
            })
            .collect();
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
        let mut batches = VecDeque::from([batch]);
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
                    .zip(applied)
                    .for_each(|(waiting, applied)| drop(waiting.outcome.send(Ok(applied)))),
                Err(
                    failure @ Failure {
                        position: Some(position),
                        ..
                    },
                ) => {
                    self.fail(vec![batch.remove(position)], failure);
                    batches.push_back(batch);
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
