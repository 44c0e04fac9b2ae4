//! Deleting items, with the engine's permits.

use super::Transaction;
use crate::{ErrorKind, Item, Kind};
use async_trait::async_trait;
use harmony_engine::ObjectInfo;
use harmony_engine::deletion::{self, Deletable, Grounds, Permit};
use serde_json::json;
use std::collections::BTreeSet;

/// Keeps the URL of a delete within what the firewall's web server reads.
const UUIDS_PER_DELETE: usize = 50;

/// The items that one change of a batch wants to delete, as the latest snapshot shows them.
///
/// The API has no conditional delete, and each request is a save of the whole configuration. So
/// the permits of a batch are collected, and share the requests that follow at once.
struct Unwanted<'a> {
    items: Vec<ObjectInfo>,
    permits: &'a mut Vec<Permit>,
}

#[async_trait]
impl Deletable for Unwanted<'_> {
    type Error = ErrorKind;

    async fn inspect(&mut self) -> Result<Vec<ObjectInfo>, ErrorKind> {
        Ok(self.items.clone())
    }

    async fn remove(&mut self, permit: Permit) -> Result<bool, ErrorKind> {
        self.permits.push(permit);
        Ok(true)
    }
}

impl Transaction<'_> {
    /// Deletes those of `items` that the engine permits, by their owners in the latest snapshot.
    ///
    /// Every deletion of a transaction goes through here, also those of markers and of a rollback.
    pub async fn delete(&mut self, items: &[Item]) -> Result<(), ErrorKind> {
        let mut permits = Vec::new();
        for admitted in self.batch {
            let mut infos = admitted.change.layout.describe(&self.now);
            let items = items.iter().filter_map(|item| infos.remove(&*item.uuid));
            let mut unwanted = Unwanted {
                items: items.collect(),
                permits: &mut permits,
            };
            deletion::delete(&mut unwanted, &admitted.change.ownership, Grounds::Owned).await?;
        }
        self.request_deletion(permits).await
    }

    /// Deletes each permitted item before those that it links to.
    async fn request_deletion(&mut self, permits: Vec<Permit>) -> Result<(), ErrorKind> {
        let objects = permits.iter().flat_map(Permit::objects);
        let permitted: BTreeSet<_> = objects.map(|object| &object.uid).collect();
        let kinds: Vec<&'static Kind> = self
            .services
            .iter()
            .flat_map(|service| service.info().kinds)
            .copied()
            .collect();
        let session = self.session;
        for kind in kinds.into_iter().rev() {
            let uuids: Vec<_> = self
                .now
                .of(kind)
                .filter(|item| permitted.contains(&item.uuid))
                .map(|item| item.uuid.clone())
                .collect();
            self.has_saved |= !uuids.is_empty();
            self.deleted.extend(uuids.iter().cloned());
            let (module, action, body) =
                (kind.service.info().module, ["del", kind.route], json!({}));
            for chunk in uuids.chunks(UUIDS_PER_DELETE) {
                tracing::info!(
                    firewall = session.firewall.name,
                    "deleting {} of kind {}",
                    chunk.len(),
                    kind.name
                );
                let result = session
                    .item_action(module, action, &chunk.join(","), &body)
                    .await?;
                // Before 26.1.3 a list is taken for one unknown UUID.
                if result != "deleted" && chunk.len() > 1 {
                    for uuid in chunk {
                        session.item_action(module, action, uuid, &body).await?;
                    }
                }
            }
        }
        Ok(())
    }
}
