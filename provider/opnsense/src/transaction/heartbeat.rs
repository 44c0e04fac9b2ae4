//! Showing other runs that a create is still running, by changing its marker.

use super::admit::Job;
use super::edits::{self, Edit};
use crate::{ErrorKind, Fields, Mark, Session};
use std::convert::Infallible;
use std::time::Duration;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

/// The time between heartbeats, and before the first, so that a quick create needs none.
const INTERVAL: Duration = Duration::from_secs(4);

/// The heartbeat of one transaction's creates.
#[derive(Default)]
pub(super) struct Heartbeat {
    in_flight: Mutex<()>,
}

impl Heartbeat {
    /// Runs `work`, and meanwhile keeps changing the markers of the creates among `jobs`.
    pub async fn during<T>(
        &self,
        session: &Session,
        jobs: &[Job<'_>],
        work: impl Future<Output = T>,
    ) -> T {
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.run(session, jobs) => match never {},
        }
    }

    /// Waits for a heartbeat in flight, and delays the next until the guard is dropped.
    ///
    /// The firewall can lose one of two overlapping saves, so a read-back counts only after this wait.
    pub async fn suspend(&self) -> MutexGuard<'_, ()> {
        self.in_flight.lock().await
    }

    async fn run(&self, session: &Session, jobs: &[Job<'_>]) -> Infallible {
        let mut ticks = interval_at(Instant::now() + INTERVAL, INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut count = 0;
        loop {
            ticks.tick().await;
            count += 1;
            let _in_flight = self.in_flight.lock().await;
            // The transaction's own deadline does not apply, since a rollback runs past it.
            let session = session.firewall.changing(&session.stop, 2 * INTERVAL);
            if let Err(kind) = beat(&session, jobs, count).await {
                tracing::info!(
                    firewall = session.firewall.name,
                    "a heartbeat failed: {kind}"
                );
            }
        }
    }
}

/// Writes `count` into the markers that exist. Saving a marker that an adopter has deleted would make it again.
async fn beat(session: &Session, jobs: &[Job<'_>], count: u32) -> Result<(), ErrorKind> {
    let creates: Vec<_> = jobs.iter().filter(|job| job.change.is_create()).collect();
    let Some(service) = creates.first().map(|job| job.change.stack.service) else {
        return Ok(());
    };
    let (snapshot, mut edits) = (session.load(service).await?, Vec::new());
    for job in creates {
        for (_, item) in job.owned_items(&snapshot).markers {
            if Mark::on(item).is_some_and(|mark| mark.owner == job.change.ownership.owner_id) {
                edits.push(Edit {
                    uuid: Some(item.uuid.clone()),
                    ..job.new_marker(count)
                });
            }
        }
    }
    if !edits.is_empty() {
        let body = edits::body(service.module, &edits, &Fields::new());
        let path = format!("{}/settings/set", service.module);
        session.attempt(&path, Some(&body)).await?;
    }
    Ok(())
}
