//! Putting our items back as they were.

use super::edits::Edit;
use super::{ServicePlan, Transaction};
use crate::{ErrorKind, Fields, Item, Mark, RollbackOutcome, Service};
use serde_json::json;
use std::time::Duration;

/// A rollback gets its own time, since running out of time may be why it is needed.
const TIMEOUT: Duration = Duration::from_secs(120);
const ROUNDS: u32 = 5;

impl Transaction<'_> {
    /// Undoes the transaction in every service; `None` if it has saved nothing.
    pub async fn roll_back(&mut self) -> Option<RollbackOutcome> {
        if !self.has_saved {
            return None;
        }
        let session = self.session.firewall.changing(&self.session.stop, TIMEOUT);
        let mut rollback = Transaction {
            session: &session,
            now: self.now.clone(),
            deleted: self.deleted.clone(),
            ever_owned: self.ever_owned.clone(),
            reloaded: self.reloaded.clone(),
            failed_save: None,
            ..*self
        };
        Some(
            rollback
                .restore()
                .await
                .unwrap_or_else(|kind| RollbackOutcome::Unfinished(Box::new(kind))),
        )
    }

    /// Restores what is saved, reloads the services that were reloaded, and only then deletes the new markers.
    async fn restore(&mut self) -> Result<RollbackOutcome, ErrorKind> {
        let mut early = self.plans.to_vec();
        for plan in early
            .iter_mut()
            .filter(|plan| self.reloaded.contains(&plan.service))
        {
            let needed = plan.service.info().reload_settings;
            plan.settings
                .retain(|path, _| !needed.contains(&path.as_str()));
        }
        self.restore_saved(&early).await?;
        let mut outcome = RollbackOutcome::Restored;
        for service in self.reloaded.clone() {
            if self.reload(service, false).await? != "running" && self.before.is_enabled(service) {
                outcome = RollbackOutcome::StillDown(service.info().title);
            }
        }
        if early
            .iter()
            .zip(self.plans)
            .any(|(early, plan)| early.settings != plan.settings)
        {
            self.restore_saved(self.plans).await?;
        }
        let mut markers = self.markers();
        markers.retain(|marker| self.before.find(&marker.uuid).is_none());
        let _suspended = self.session.bounded(self.heartbeat.suspend()).await?;
        self.delete(&markers).await?;
        Ok(outcome)
    }

    /// Restores our items and the settings of `plans`, until a snapshot shows them as they were.
    async fn restore_saved(&mut self, plans: &[ServicePlan]) -> Result<(), ErrorKind> {
        for _ in 0..ROUNDS {
            self.load(self.session).await?;
            self.refuse_takeover().map_err(|failure| failure.kind)?;
            let mut has_written = false;
            for plan in plans {
                has_written |= self.restore_step(plan).await?;
            }
            if !has_written {
                return Ok(());
            }
        }
        Err(self.why_unsaved())
    }

    /// Undoes the differences between `before` and the latest snapshot in one service, and tells whether there were any.
    ///
    /// It deletes the items that are ours and new, puts back the fields of those that were ours and still are, makes
    /// again under the same UUID those that this transaction deleted, and puts back the settings that `plan` lists. It
    /// leaves new markers, and whatever someone else has made, taken or deleted. It reloads nothing.
    ///
    /// Any of its writes can be lost, so the caller repeats it on a new snapshot until it returns `false`.
    async fn restore_step(&mut self, plan: &ServicePlan) -> Result<bool, ErrorKind> {
        let (service, ours) = (plan.service, self.owned_uuids());
        let in_service = |item: &&Item| item.kind.service == service;
        let is_added = |item: &&Item| {
            ours.contains(&item.uuid)
                && self.before.find(&item.uuid).is_none()
                && !Mark::on(item).is_some_and(|mark| mark.is_marker())
        };
        let added: Vec<_> = self
            .now
            .items
            .iter()
            .filter(in_service)
            .filter(is_added)
            .cloned()
            .collect();
        // The snapshot has each item after those that it links to, which is the order for making them again.
        let is_lost =
            |item: &&Item| self.deleted.contains(&item.uuid) && self.now.find(&item.uuid).is_none();
        let lost: Vec<_> = self
            .before
            .items
            .iter()
            .filter(in_service)
            .filter(is_lost)
            .cloned()
            .collect();
        let changed = self.reverting_edits(service);
        let mut settings = Fields::new();
        for path in plan.settings.keys() {
            if let Some(was) = self.before.setting(service, path)
                && self.now.setting(service, path) != Some(was)
            {
                settings.insert(path.clone(), was.to_owned());
            }
        }
        if added.is_empty() && changed.is_empty() && settings.is_empty() && lost.is_empty() {
            return Ok(false);
        }

        // Items that are deleted first hold values that must be unique. The other items are linked to.
        let (added_early, added_late): (Vec<_>, Vec<_>) =
            added.into_iter().partition(|item| item.kind.delete_first);
        let (lost_late, lost_early): (Vec<_>, Vec<_>) =
            lost.into_iter().partition(|item| item.kind.delete_first);
        self.delete(&added_early).await?;
        self.recreate(&lost_early).await?;
        if !(changed.is_empty() && settings.is_empty())
            && let Some(validations) = self.set(service, &changed, &settings).await?
        {
            return Err(ErrorKind::Invalid(format!(
                "the earlier values: {}",
                json!(validations)
            )));
        }
        self.recreate(&lost_late).await?;
        self.delete(&added_late).await?;
        Ok(true)
    }

    /// The edits that give our earlier items in a service their earlier fields.
    fn reverting_edits(&self, service: &'static dyn Service) -> Vec<Edit> {
        let (ours, mut edits) = (self.owned_uuids(), Vec::new());
        for admitted in self.batch {
            let owned_before = admitted.owned_items(self.before);
            for was in owned_before
                .all()
                .filter(|item| item.kind.service == service)
            {
                let is_ours = |is: &&Item| Mark::on(is).is_none() || ours.contains(&is.uuid);
                let Some(is) = self.now.find(&was.uuid).filter(is_ours) else {
                    continue;
                };
                let mut fields = self.as_saved(was);
                // The firewall draws an `id` for an item that is made again, and lets nobody set it.
                fields.retain(|field, _| field != "id" && is.get(field) != was.get(field));
                if !fields.is_empty() {
                    edits.push(Edit {
                        kind: was.kind,
                        uuid: Some(was.uuid.clone()),
                        key: String::new(),
                        fields,
                    });
                }
            }
        }
        edits
    }

    /// An earlier item's fields. A snapshot loses the order of links, so they get the one in which we save them.
    fn as_saved(&self, item: &Item) -> Fields {
        let place = |uuid: &&str| {
            let target = self.before.find(uuid)?;
            Some(Mark::on(target).map_or_else(|| target.get("name").to_owned(), |mark| mark.key))
        };
        let mut fields = item.fields.clone();
        for field in item.kind.links {
            let mut uuids: Vec<_> = item.list(field).collect();
            uuids.sort_by_cached_key(place);
            fields
                .entry((*field).to_owned())
                .and_modify(|links| *links = uuids.join(","));
        }
        fields
    }

    /// Setting an unknown UUID creates the item under it, so the links to it hold again.
    async fn recreate(&self, items: &[Item]) -> Result<(), ErrorKind> {
        for item in items {
            let body = json!({item.kind.name: self.as_saved(item)});
            if self
                .session
                .item_action(
                    item.kind.service.info().module,
                    ["set", item.kind.route],
                    &item.uuid,
                    &body,
                )
                .await?
                != "saved"
            {
                return Err(ErrorKind::Invalid(format!("the earlier {item}.")));
            }
        }
        Ok(())
    }
}
