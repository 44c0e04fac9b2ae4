//! Deleting items, with the engine's permits.

use super::save::ROUNDS;
use super::sharing::Memberships;
use super::{Transaction, markers};
use crate::backend::Layout;
use crate::model::description_markers::carrier;
use crate::{ErrorKind, Fields, Item, Kind, SERVICES};
use async_trait::async_trait;
use harmony_engine::deletion::{self, Deletable, Grounds, Permit};
use harmony_engine::{ObjectInfo, Ownership};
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
        let memberships = Memberships::desired(self.batch, &self.now);
        let shared: Vec<_> = memberships.frontends(&self.now).map(|(it, _)| it).collect();
        let changes = self.batch.iter().map(|admitted| admitted.change);
        let owners: Vec<(&Layout, &Ownership)> = changes
            .map(|change| (&change.layout, &change.ownership))
            .chain(shared.iter().map(|it| (&it.layout, &it.ownership)))
            .collect();
        let mut permits = Vec::new();
        for (layout, ownership) in owners {
            let mut infos = layout.describe(&self.now);
            let items = items.iter().filter_map(|item| infos.remove(&*item.uuid));
            let mut unwanted = Unwanted {
                items: items.collect(),
                permits: &mut permits,
            };
            deletion::delete(&mut unwanted, ownership, Grounds::Owned).await?;
        }
        self.request_deletion(permits).await
    }

    /// Deletes each permitted item before those that it links to.
    async fn request_deletion(&mut self, permits: Vec<Permit>) -> Result<(), ErrorKind> {
        let objects = permits.iter().flat_map(Permit::objects);
        let permitted: BTreeSet<_> = objects.map(|object| &object.uid).collect();
        let items = self
            .now
            .items
            .iter()
            .filter(|it| permitted.contains(&it.uuid));
        let items: Vec<_> = items.cloned().collect();
        self.remove_from_descriptions(&items).await?;
        let kinds = SERVICES.iter().flat_map(|service| service.info().kinds);
        for &kind in kinds.rev() {
            let of_kind = items.iter().filter(|item| item.kind == kind).collect();
            for group in kind.service.deletion_groups(of_kind) {
                let uuids: Vec<_> = group.iter().map(|item| &*item.uuid).collect();
                for chunk in uuids.chunks(UUIDS_PER_DELETE) {
                    self.delete_together(kind, chunk).await?;
                }
            }
        }
        Ok(())
    }

    async fn delete_together(&mut self, kind: &Kind, uuids: &[&str]) -> Result<(), ErrorKind> {
        self.has_saved = true;
        self.deleted
            .extend(uuids.iter().map(|uuid| (*uuid).to_owned()));
        let (session, body) = (self.session, json!({}));
        tracing::info!(
            firewall = session.firewall.name,
            "deleting {} of kind {}",
            uuids.len(),
            kind.name
        );
        let result = session
            .item_action("del", kind, &uuids.join(","), &body)
            .await?;
        // Before 26.1.3 a list is taken for one unknown UUID.
        if result != "deleted" && uuids.len() > 1 {
            for uuid in uuids {
                session.item_action("del", kind, uuid, &body).await?;
            }
        }
        Ok(())
    }

    /// Deletes those of `items` that are markers in the description of another item.
    async fn remove_from_descriptions(&mut self, items: &[Item]) -> Result<(), ErrorKind> {
        let carrier_of = |item: &Item| carrier(&item.uuid).map(|(uuid, _)| uuid.to_owned());
        let words: Vec<_> = items.iter().filter(|it| carrier_of(it).is_some()).collect();
        for words in words.chunk_by(|a, b| carrier_of(a) == carrier_of(b)) {
            self.remove_from_description(words).await?;
        }
        Ok(())
    }

    /// After a transient fault it starts from a new snapshot, since the description also holds the item's owner.
    async fn remove_from_description(&mut self, words: &[&Item]) -> Result<(), ErrorKind> {
        for _ in 0..ROUNDS {
            let Some(edit) = markers::replace_in_description(&self.now, words, None) else {
                return Ok(());
            };
            let refusal = self.set(edit.kind.service, [&edit], &Fields::new()).await?;
            if refusal.is_some() {
                let what = format!("the {} without its marker.", edit.kind.name);
                return Err(ErrorKind::Invalid(what));
            }
            if self.failed_save.is_none() {
                return Ok(());
            }
            self.load(self.session).await?;
        }
        Err(self.why_unsaved())
    }
}
