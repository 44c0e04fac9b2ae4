//! Saving and deleting, each read back.

use super::conflicts::refuse_missing_fields;
use super::edits::{self, BatchEdit, Edit};
use super::request::{self, Request};
use super::sharing::Memberships;
use super::{Failure, ServicePlan, Transaction};
use crate::compare::{has, saved};
use crate::{ErrorKind, Fields, Item, Service};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A change needs at most four rounds. The rest are for writes that were lost.
pub(super) const ROUNDS: u32 = 12;

/// The firewall's complaints about a `set`, by the path of the field.
pub(super) type Validations = BTreeMap<String, Json>;

/// The next write to one service.
enum Write {
    Set {
        edits: Vec<BatchEdit>,
        settings: Fields,
    },
    Delete(Vec<Item>),
}

impl Transaction<'_> {
    /// Whether anything is to be saved, or was saved by a killed run.
    pub fn has_work(&self) -> Result<bool, Failure> {
        if !self.changed.is_empty() || !self.markers().is_empty() {
            return Ok(true);
        }
        let mut edits = (0..self.batch.len()).map(|position| self.edits_of(position));
        edits.try_fold(false, |found, edits| Ok(found || !edits?.is_empty()))
    }

    /// The edits that the change at this position can make now.
    fn edits_of(&self, position: usize) -> Result<Vec<Edit>, Failure> {
        let owned_items = self.batch[position].owned_items(&self.now);
        for desired_item in &owned_items.desired.items {
            let Some(item) = owned_items.current.get(&desired_item.key) else {
                continue;
            };
            refuse_missing_fields(position, desired_item, item)?;
            // A new item that is still off was saved a moment ago, so a difference is the firewall's own doing.
            let Some(switch) = item.kind.switch else {
                continue;
            };
            let is_new =
                self.before.find(&item.uuid).is_none() && item.get(switch.field) != switch.on;
            let mut fields = desired_item.fields.iter();
            let differs = |(field, value): &(&String, &String)| {
                *field != switch.field && !has(item, field, value)
            };
            if is_new && let Some((field, sent)) = fields.find(differs) {
                let (key, saved) = (&desired_item.key, saved(item, field).unwrap_or_default());
                let kind = ErrorKind::Altered(format!(
                    "{field} = {saved:?} for {key}, where we sent {sent:?}"
                ));
                return Err(Failure::of_item(position, &desired_item.key, field, kind));
            }
        }
        Ok(edits::edits(&owned_items))
    }

    /// The items that the latest snapshot shows, and that are still to be deleted.
    pub fn obsolete(&self) -> Vec<Item> {
        self.batch
            .iter()
            .flat_map(|admitted| admitted.owned_items(&self.now).obsolete)
            .map(|keyed| keyed.item.clone())
            .chain(Memberships::desired(self.batch, &self.now).obsolete(&self.now))
            .collect()
    }

    /// The edits of all changes that can be made now, in every service. Those of a service in which an obsolete item
    /// must be deleted first have to wait, apart from the markers.
    fn edits(&self, blocking: &[Item]) -> Result<Vec<BatchEdit>, Failure> {
        let mut all = Vec::new();
        for (position, admitted) in self.batch.iter().enumerate() {
            let owned_items = admitted.owned_items(&self.now);
            let mut edits = self.edits_of(position)?;
            edits.retain(|edit| {
                blocking
                    .iter()
                    .all(|it| it.kind.service != edit.kind.service)
            });
            edits.extend(edits::unmark_clones(&owned_items));
            admitted.add_marker(&owned_items, &mut edits);
            all.extend(edits.into_iter().map(|edit| BatchEdit { position, edit }));
        }
        all.extend(Memberships::desired(self.batch, &self.now).edits(&self.now));
        Ok(all)
    }

    /// What the latest snapshot says to write next; nothing once all is as desired.
    fn next_writes(&self) -> Result<Vec<(&'static dyn Service, Write)>, Failure> {
        let mut blocking = self.obsolete();
        blocking.retain(|item| item.kind.delete_first);
        let (mut edits, mut writes) = (self.edits(&blocking)?, Vec::new());
        for plan in self.plans {
            let in_service = |it: &mut BatchEdit| it.edit.kind.service == plan.service;
            let edits = edits.extract_if(.., in_service).collect();
            let blocking = blocking.extract_if(.., |item| item.kind.service == plan.service);
            let write = self.next_write(plan, edits, blocking.collect());
            writes.extend(write.map(|write| (plan.service, write)));
        }
        Ok(writes)
    }

    fn next_write(
        &self,
        plan: &ServicePlan,
        edits: Vec<BatchEdit>,
        blocking: Vec<Item>,
    ) -> Option<Write> {
        let mut settings = plan.settings.clone();
        settings.retain(|path, value| self.now.setting(plan.service, path) != Some(value));
        if !edits.is_empty() || !settings.is_empty() {
            Some(Write::Set { edits, settings })
        } else if !blocking.is_empty() {
            Some(Write::Delete(blocking))
        } else {
            None
        }
    }

    /// Whether the latest snapshot shows all that is desired.
    pub fn is_saved(&self) -> Result<bool, Failure> {
        Ok(self.next_writes()?.is_empty())
    }

    /// Saves until a snapshot shows all that is desired, in every service.
    pub async fn save(&mut self) -> Result<(), Failure> {
        for round in 0..ROUNDS {
            let writes = self.next_writes()?;
            if writes.is_empty() {
                return Ok(());
            }
            // A growing pause takes this run out of step with whatever else is writing.
            let pause = Duration::from_millis(u64::from(round.saturating_sub(3)) * 300);
            self.session.pause(pause).await?;
            for (service, write) in writes {
                self.write(service, write).await?;
                // The save may have been the one with the markers.
                if self.failed_save.is_some() {
                    break;
                }
            }
            self.refresh().await?;
        }
        Err(self.why_unsaved().into())
    }

    async fn write(&mut self, service: &'static dyn Service, write: Write) -> Result<(), Failure> {
        let (edits, settings) = match write {
            Write::Delete(items) => return Ok(self.delete(&items).await?),
            Write::Set { edits, settings } => (edits, settings),
        };
        let sent = || edits.iter().map(|BatchEdit { edit, .. }| edit);
        // Someone may have changed one of our items since the transaction was planned.
        let is_effective = |edit: &Edit| !edit.key.is_empty() && edit.needs_reload();
        if sent().any(is_effective) && !self.changed.contains(&service) {
            self.changed.push(service);
        }
        match self.set(service, sent(), &settings).await? {
            Some(validations) => Err(self.locate_invalid_edit(service, edits, validations).await),
            None => Ok(()),
        }
    }

    /// The error for when the rounds are used up. If the firewall said that it saved, someone else has overwritten that.
    pub fn why_unsaved(&mut self) -> ErrorKind {
        self.failed_save.take().unwrap_or(ErrorKind::LostWrites)
    }

    /// Saves edits in one service, and gives the firewall's complaints if it refuses.
    ///
    /// A `set` that adds items cannot be repeated, so after a transient fault the next snapshot says what it did.
    pub async fn set(
        &mut self,
        service: &dyn Service,
        edits: impl IntoIterator<Item = &Edit>,
        settings: &Fields,
    ) -> Result<Option<Validations>, ErrorKind> {
        tracing::info!(
            firewall = self.session.firewall.name,
            "saving {} settings",
            service.info().title
        );
        self.failed_save = None;
        for request in request::saving(service, &self.now, edits, settings) {
            if let Some(validations) = self.send_save(request).await? {
                return Ok(Some(validations));
            }
        }
        Ok(None)
    }

    async fn send_save(&mut self, request: Request) -> Result<Option<Validations>, ErrorKind> {
        let Request { path, body } = request;
        let had_saved = std::mem::replace(&mut self.has_saved, true);
        let answer = match self.session.attempt(&path, Some(&body)).await {
            Ok(answer) => serde_json::from_slice::<Json>(&answer).unwrap_or_default(),
            Err(kind) if kind.is_transient() => {
                tracing::info!(
                    firewall = self.session.firewall.name,
                    "will see what the save did: {kind}"
                );
                self.failed_save = Some(kind);
                return self
                    .session
                    .pause(Duration::from_secs(1))
                    .await
                    .map(|()| None);
            }
            Err(kind) => {
                self.has_saved =
                    had_saved || matches!(kind, ErrorKind::Interrupted | ErrorKind::TimedOut);
                return Err(kind);
            }
        };
        if answer["result"] == "saved" {
            return Ok(None);
        }
        self.has_saved = had_saved;
        serde_json::from_value(answer["validations"].clone())
            .map_err(|_| ErrorKind::NotTheApi(format!("/api/{path}")))
            .map(Some)
    }

    pub async fn delete_obsolete(&mut self) -> Result<(), Failure> {
        for _ in 0..ROUNDS {
            let obsolete = self.obsolete();
            if obsolete.is_empty() {
                return Ok(());
            }
            self.delete(&obsolete).await?;
            self.refresh().await?;
            // Another writer's stale copy of the configuration may have undone more than the deletes.
            self.save().await?;
        }
        Err(self.why_unsaved().into())
    }

    /// The UUIDs of the items that are ours in the latest snapshot.
    pub fn owned_uuids(&self) -> BTreeSet<String> {
        let mut uuids = BTreeSet::new();
        for admitted in self.batch {
            uuids.extend(
                admitted
                    .owned_items(&self.now)
                    .all()
                    .map(|item| item.uuid.clone()),
            );
        }
        uuids
    }
}
