//! Keeps a create and a destroy of one resource apart. The CLI runs both at once after a resource
//! is renamed in the configuration without a `moved` block.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::OwnedMutexGuard;

/// How long after a create the CLI may take to start a destroy that does not depend on it.
const DESTROY_DELAY: Duration = Duration::from_millis(if cfg!(test) { 1 } else { 2000 });

#[derive(Default)]
struct History {
    was_created: bool,
    was_destroyed: bool,
}

/// The resources that this process creates or destroys, by URL, type and name.
#[derive(Default)]
pub struct Reservations(Mutex<HashMap<String, Arc<tokio::sync::Mutex<History>>>>);

/// The right to create or destroy one resource.
pub struct Reservation(OwnedMutexGuard<History>);

impl Reservations {
    async fn reserve(&self, url: &str, resource: &str) -> Reservation {
        let history = crate::lock(&self.0)
            .entry(format!("{url} {resource}"))
            .or_default()
            .clone();
        Reservation(history.lock_owned().await)
    }

    /// For a destroy.
    pub async fn for_destroy(&self, url: &str, resource: &str) -> Reservation {
        let mut reservation = self.reserve(url, resource).await;
        reservation.0.was_destroyed = true;
        reservation
    }

    /// For a create. `None` for a second one, which would take the first for a killed run.
    pub async fn for_create(&self, url: &str, resource: &str) -> Option<Reservation> {
        let mut reservation = self.reserve(url, resource).await;
        let is_second = std::mem::replace(&mut reservation.0.was_created, true);
        (!is_second).then_some(reservation)
    }
}

impl Reservation {
    /// Lets a destroy of the same resource go first. `None` if none came.
    pub async fn after_destroy(self) -> Option<Self> {
        let history = OwnedMutexGuard::mutex(&self.0).clone();
        drop(self);
        tokio::time::sleep(DESTROY_DELAY).await;
        let history = history.lock_owned().await;
        history.was_destroyed.then(|| Self(history))
    }
}
