//! Checking that a transaction's items are still its own, and ending it.

use super::{Failure, Transaction};
use crate::haproxy::shared;
use crate::{ErrorKind, Item, Mark, Session};
use std::time::Duration;
use tokio_util::sync::CancellationToken;

/// How often markers are deleted when another writer's save keeps bringing them back.
const ROUNDS: u32 = 3;
/// How long to look whether a deletion that was cut short took effect. Ctrl-C must end a run within two seconds.
const FINAL_READ_TIMEOUT: Duration = Duration::from_secs(1);

impl Transaction<'_> {
    /// Takes a new snapshot, and fails if another run has taken the resource over or is creating it too.
    pub async fn refresh(&mut self) -> Result<(), Failure> {
        self.load(self.session).await?;
        self.refuse_takeover()?;
        for (position, admitted) in self.batch.iter().enumerate() {
            let owned_items = admitted.owned_items(&self.now);
            // Items can be adopted before the first read-back has shown them to be ours.
            if let Some(taken) = owned_items.taken_over()
                && (!admitted.change.is_create() || owned_items.current.is_empty())
            {
                return Err(Failure::of_change(
                    position,
                    admitted.other_owner(taken.item, &taken.mark),
                ));
            }
        }
        self.refuse_concurrent_creates()
    }

    /// Takes a new snapshot, once no heartbeat is in flight.
    pub async fn load(&mut self, session: &Session) -> Result<(), ErrorKind> {
        self.ever_owned.extend(self.owned_uuids());
        drop(session.bounded(self.heartbeat.suspend()).await?);
        self.now = session.load(&self.before.services).await?;
        Ok(())
    }

    /// Fails if an item that an earlier snapshot showed to be ours now has another owner.
    pub fn refuse_takeover(&self) -> Result<(), Failure> {
        for (position, admitted) in self.batch.iter().enumerate() {
            let mut foreign = admitted.owned_items(&self.now).foreign.into_iter();
            if let Some(taken) = foreign.find(|marked| self.ever_owned.contains(&marked.item.uuid))
            {
                return Err(Failure::of_change(
                    position,
                    admitted.other_owner(taken.item, &taken.mark),
                ));
            }
        }
        Ok(())
    }

    /// Fails if a create has met another: one that started at the same moment, or one that it took for ended.
    fn refuse_concurrent_creates(&self) -> Result<(), Failure> {
        for (position, admitted) in self.batch.iter().enumerate() {
            let layout = &admitted.change.layout;
            let (before, now) = (
                layout.other_owners(self.before),
                layout.other_owners(&self.now),
            );
            let is_new = now
                .iter()
                .any(|is| before.iter().all(|was| was.owner_id != is.owner_id));
            let has_moved = before.iter().any(|was| {
                was.heartbeat.is_some() && now.iter().all(|is| is.heartbeat != was.heartbeat)
            });
            if admitted.change.is_create() && (is_new || has_moved) {
                return Err(Failure::of_change(position, ErrorKind::BeingCreated));
            }
        }
        Ok(())
    }

    /// Fails if one of the items has the mark of an owner that the change has not adopted.
    pub fn refuse_other_marks(&self) -> Result<(), Failure> {
        for (position, admitted) in self.batch.iter().enumerate() {
            let owned_items = admitted.owned_items(&self.now);
            let ownership = &admitted.change.ownership;
            for item in owned_items.current.values() {
                if let Some(mark) = Mark::on(item)
                    && mark.owner != ownership.owner_id
                    && !ownership.adopted.owner_ids.contains(&mark.owner)
                {
                    return Err(Failure::of_change(
                        position,
                        admitted.other_owner(item, &mark),
                    ));
                }
            }
        }
        Ok(())
    }

    /// Fails unless every desired item exists, has our mark if it has any, and is on its shared frontend.
    fn verify_items(&self) -> Result<(), Failure> {
        for (position, admitted) in self.batch.iter().enumerate() {
            let owned_items = admitted.owned_items(&self.now);
            let ownership = &admitted.change.ownership;
            let is_ours = |key| {
                owned_items.current.get(key).is_some_and(|item| {
                    Mark::on(item).is_none_or(|mark| mark.owner == ownership.owner_id)
                })
            };
            if !admitted
                .change
                .layout
                .desired
                .items
                .iter()
                .all(|desired_item| is_ours(&desired_item.key))
            {
                return Err(Failure::of_change(position, ErrorKind::LostWrites));
            }
            if shared::fault(&owned_items).is_some() {
                return Err(Failure::of_change(position, ErrorKind::LostWrites));
            }
        }
        Ok(())
    }

    /// Our markers in the latest snapshot.
    pub fn markers(&self) -> Vec<Item> {
        self.batch
            .iter()
            .flat_map(|admitted| admitted.owned_items(&self.now).markers)
            .cloned()
            .collect()
    }

    /// Checks the items in a snapshot from after the reload, and deletes the markers.
    pub async fn finish(&mut self) -> Result<(), Failure> {
        self.verify_items()?;
        if self
            .batch
            .iter()
            .any(|admitted| admitted.change.is_create())
        {
            return self.finish_creates().await;
        }
        // Should an update's marker stay, the next plan shows an update that removes it.
        if let Err(kind) = self.delete(&self.markers()).await {
            tracing::warn!(
                firewall = self.session.firewall.name,
                "cannot remove the transaction's marker: {kind}"
            );
        }
        Ok(())
    }

    /// Succeeds exactly when the markers are gone, as far as that can be known. With a marker, any create could adopt
    /// the items. Without one, the retry of a create that reported failure would be refused.
    async fn finish_creates(&mut self) -> Result<(), Failure> {
        let remains = |kind| Failure::from(ErrorKind::MarkerRemains(Box::new(kind)));
        let firewall = &self.session.firewall;
        for _ in 0..ROUNDS {
            let deletion = self.delete(&self.markers()).await;
            let session = match deletion {
                Ok(()) => firewall.reading(&self.session.stop),
                Err(_) => firewall.changing(&CancellationToken::new(), FINAL_READ_TIMEOUT),
            };
            if self.load(&session).await.is_err() {
                return deletion.map_err(remains);
            }
            self.refuse_takeover()?;
            if self.markers().is_empty() {
                return Ok(());
            }
            deletion.map_err(remains)?;
        }
        Err(remains(ErrorKind::LostWrites))
    }
}
