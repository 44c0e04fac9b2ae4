//! Observing who has items under a resource's type and name. Nothing here decides or writes.

use crate::mark::Marker;
use crate::{DesiredState, Error, Firewall, Mark, Snapshot};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

/// A create whose marker does not change for this long is taken to have ended.
const HEARTBEAT_WAIT: Duration = Duration::from_secs(15);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// One owner id on the items of a resource.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Owner {
    /// The id in the marks.
    pub id: String,
    /// Whether it has items of a finished create, which some state may hold.
    pub is_finished: bool,
    /// The keys of its creates' markers. A running create changes them every few seconds.
    pub heartbeat: BTreeSet<String>,
}

/// The owners of a resource's items, after watching their heartbeats.
#[derive(Clone, Debug)]
pub struct Observation {
    /// The owners as last seen.
    pub owners: Vec<Owner>,
    /// Whether a heartbeat changed, which shows that a create is running.
    pub is_being_created: bool,
}

impl Snapshot {
    /// The owners of the items that carry this resource's type and name, in the order of their ids.
    pub fn owners(&self, desired: &DesiredState) -> Vec<Owner> {
        let marks = self.items.iter().filter_map(Mark::on);
        let (mut owners, mut unfinished) = (BTreeMap::<String, Owner>::new(), BTreeSet::new());
        for mark in marks.filter(|mark| mark.is_of(desired.r#type, &desired.name)) {
            let owner = owners.entry(mark.owner.clone()).or_default();
            owner.id.clone_from(&mark.owner);
            match Marker::parse(&mark.key) {
                None => owner.is_finished = true,
                Some(Marker::Pending) => {}
                // The items of an adoption that did not finish are still those of a finished resource.
                Some(Marker::From(_)) => owner.heartbeat.extend([mark.key]),
                Some(Marker::Unfinished) => {
                    owner.heartbeat.insert(mark.key);
                    unfinished.insert(mark.owner);
                }
            }
        }
        for owner in owners.values_mut() {
            owner.is_finished &= !unfinished.contains(&owner.id);
        }
        owners.into_values().collect()
    }
}

impl Firewall {
    /// Watches the `owners` that a snapshot showed, until a heartbeat changes, no create's marker is left, or 15
    /// seconds have passed. It compares values and no clocks, so the other run may be on any machine.
    pub async fn watch_owners(
        self: &Arc<Self>,
        desired: &DesiredState,
        mut owners: Vec<Owner>,
        stop: &CancellationToken,
    ) -> Result<Observation, Error> {
        let heartbeats = |owners: &[Owner]| -> BTreeSet<String> {
            let of = |owner: &Owner| -> Vec<_> {
                let keys = owner.heartbeat.iter();
                keys.map(|key| format!("{}/{key}", owner.id)).collect()
            };
            owners.iter().flat_map(of).collect()
        };
        let (first, deadline) = (heartbeats(&owners), Instant::now() + HEARTBEAT_WAIT);
        let mut latest = first.clone();
        // Only a request that starts after the deadline can show that nothing changed until then.
        let mut is_last = false;
        while !latest.is_empty() && latest.is_subset(&first) && !is_last {
            tracing::info!(
                firewall = self.name,
                "waiting to see whether another run is still creating {}",
                desired.name
            );
            let session = self.reading(stop);
            let snapshot = async {
                session.pause(POLL_INTERVAL).await?;
                is_last = Instant::now() >= deadline;
                session.load(desired.services).await
            };
            let snapshot = snapshot.await.map_err(|kind| self.error(kind))?;
            owners = snapshot.owners(desired);
            latest = heartbeats(&owners);
        }
        Ok(Observation {
            owners,
            is_being_created: !latest.is_subset(&first),
        })
    }
}
