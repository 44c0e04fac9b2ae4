//! Showing other runs that a create is still running, by changing its marker.

use super::admit::AdmittedChange;
use super::request::{self, Request};
use crate::{ErrorKind, Fields, Session, service};
use harmony_engine::HEARTBEAT_INTERVAL;
use std::convert::Infallible;
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, MissedTickBehavior, interval_at};

/// The heartbeat of one transaction's creates.
#[derive(Default)]
pub(super) struct Heartbeat {
    in_flight: Mutex<()>,
}

impl Heartbeat {
    /// Runs `work`, and meanwhile keeps changing the markers of the creates among `batch`.
    pub async fn during<T>(
        &self,
        session: &Session,
        batch: &[AdmittedChange<'_>],
        work: impl Future<Output = T>,
    ) -> T {
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = self.run(session, batch) => match never {},
        }
    }

    /// Waits for a heartbeat in flight, and delays the next until the guard is dropped.
    ///
    /// The firewall can lose one of two overlapping saves, so a read-back counts only after this wait.
    pub async fn suspend(&self) -> MutexGuard<'_, ()> {
        self.in_flight.lock().await
    }

    async fn run(&self, session: &Session, batch: &[AdmittedChange<'_>]) -> Infallible {
        // The first beat comes after a whole interval, so that a quick create needs none.
        let mut ticks = interval_at(Instant::now() + HEARTBEAT_INTERVAL, HEARTBEAT_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut count = 0;
        loop {
            ticks.tick().await;
            count += 1;
            let _in_flight = self.in_flight.lock().await;
            // The transaction's own deadline does not apply, since a rollback runs past it.
            let session = session
                .firewall
                .changing(&session.stop, 2 * HEARTBEAT_INTERVAL);
            if let Err(kind) = beat(&session, batch, count).await {
                tracing::info!(
                    firewall = session.firewall.name,
                    "a heartbeat failed: {kind}"
                );
            }
        }
    }
}

/// Writes `count` into the markers that exist. Saving a marker that an adopter has deleted would make it again.
async fn beat(
    session: &Session,
    batch: &[AdmittedChange<'_>],
    count: u32,
) -> Result<(), ErrorKind> {
    let creates: Vec<_> = batch
        .iter()
        .filter(|admitted| admitted.change.is_create())
        .collect();
    let services = service::select(|service| {
        let mut all = creates.iter();
        all.any(|admitted| admitted.change.layout.desired.first_service() == service)
    });
    let snapshot = session.load(&services).await?;
    for service in services {
        let mut edits = Vec::new();
        for admitted in &creates {
            for item in admitted.owned_items(&snapshot).markers {
                if item.kind.service == service && admitted.has_marked(item) {
                    edits.extend(admitted.heartbeat_edit(&snapshot, item, count));
                }
            }
        }
        if !edits.is_empty() {
            for Request { path, body } in
                request::saving(service, &snapshot, &edits, &Fields::new())
            {
                session.attempt(&path, Some(&body)).await?;
            }
        }
    }
    Ok(())
}
