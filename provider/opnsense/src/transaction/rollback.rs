//! Putting our items back as they were.

use super::edits::Edit;
use super::sharing::Memberships;
use super::{ACTIVATION_ROUNDS, ServicePlan, Transaction, request};
use crate::haproxy::shared;
use crate::model::description_markers::MARKERS;
use crate::{ErrorKind, Fields, Item, Mark, RollbackOutcome, SERVICES};
use serde_json::json;
use std::time::Duration;

/// A rollback gets its own time, since running out of time may be why it is needed.
const TIMEOUT: Duration = Duration::from_secs(120);
const ROUNDS: u32 = 8;
/// Once another writer has shown itself, how long a read-back waits for a save of theirs that is under way.
const OTHER_SAVE_WAIT: Duration = Duration::from_secs(2);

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
            changed: Vec::new(),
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
            let daemon = plan.service.info().daemon.as_ref();
            let needed = daemon.map_or(&[][..], |daemon| daemon.restored_last);
            plan.settings
                .retain(|path, _| !needed.contains(&path.as_str()));
        }
        self.restore_saved(&early).await?;
        let outcome = self.reload_restored(&early).await?;
        if early
            .iter()
            .zip(self.plans)
            .any(|(early, plan)| early.settings != plan.settings)
        {
            self.restore_saved(self.plans).await?;
        }
        self.delete_new_markers().await?;
        Ok(outcome)
    }

    fn new_markers(&self) -> Vec<Item> {
        let mut markers = self.markers();
        markers.retain(|marker| self.before.find(&marker.uuid).is_none());
        markers
    }

    /// Deletes the new markers, and restores again what another writer has brought back meanwhile. Items that stayed
    /// without their marker would pass for a finished resource, and the retry of a create would be refused.
    async fn delete_new_markers(&mut self) -> Result<(), ErrorKind> {
        for round in 0..ROUNDS {
            let suspended = self.session.bounded(self.heartbeat.suspend()).await?;
            self.delete(&self.new_markers()).await?;
            drop(suspended);
            if round > 0 {
                self.session.pause(OTHER_SAVE_WAIT).await?;
            }
            if !self.restore_saved(self.plans).await? && self.new_markers().is_empty() {
                return Ok(());
            }
        }
        Err(ErrorKind::LostWrites)
    }

    /// Reloads the services that were reloaded, and does so again if another writer has overwritten what was restored.
    async fn reload_restored(
        &mut self,
        plans: &[ServicePlan],
    ) -> Result<RollbackOutcome, ErrorKind> {
        for _ in 0..ACTIVATION_ROUNDS {
            let mut outcome = RollbackOutcome::Restored;
            for service in self.reloaded.clone() {
                let status = self.reload(service, false).await?;
                if status != "running" && self.before.is_enabled(service) {
                    outcome = RollbackOutcome::StillDown(service.info().title);
                }
            }
            if self.reloaded.is_empty() || !self.restore_saved(plans).await? {
                return Ok(outcome);
            }
        }
        Err(ErrorKind::LostWrites)
    }

    /// Restores our items and the settings of `plans`, until a snapshot shows them as they were. Tells whether it had
    /// to write.
    async fn restore_saved(&mut self, plans: &[ServicePlan]) -> Result<bool, ErrorKind> {
        for round in 0..ROUNDS {
            self.load(self.session).await?;
            self.refuse_takeover().map_err(|failure| failure.kind)?;
            if !self.restore_step(plans).await? {
                return Ok(round > 0);
            }
        }
        Err(self.why_unsaved())
    }

    /// Undoes the differences between `before` and the latest snapshot, and tells whether there were any.
    ///
    /// It deletes the items that are ours and new, puts back the fields of those that were ours and still are, makes
    /// again under the same UUID those that this transaction deleted, and puts back the settings that `plans` list. It
    /// leaves new markers, and whatever someone else has made, taken or deleted. It reloads nothing.
    ///
    /// Any of its writes can be lost, so the caller repeats it on a new snapshot until it returns `false`.
    async fn restore_step(&mut self, plans: &[ServicePlan]) -> Result<bool, ErrorKind> {
        let ours = self.owned_uuids();
        let memberships = Memberships::earlier(self.batch, self.before, &self.now);
        let is_added = |item: &&Item| {
            ours.contains(&item.uuid) && self.before.find(&item.uuid).is_none() && !item.is_marker()
        };
        let mut added: Vec<_> = self.now.items.iter().filter(is_added).cloned().collect();
        added.extend(memberships.obsolete(&self.now));
        // A shared frontend is made anew from the rules that it should have, which others may have changed.
        let is_lost = |item: &&Item| {
            self.deleted.contains(&item.uuid)
                && self.now.find(&item.uuid).is_none()
                && !shared::is_shared(item)
        };
        let lost: Vec<_> = self.before.items.iter().filter(is_lost).cloned().collect();
        let mut edits = self.reverting_edits();
        edits.extend(memberships.edits(&self.now).into_iter().map(|it| it.edit));
        let settings: Vec<_> = plans.iter().map(|it| self.earlier_settings(it)).collect();
        if added.is_empty()
            && edits.is_empty()
            && lost.is_empty()
            && settings.iter().all(Fields::is_empty)
        {
            return Ok(false);
        }

        // Items that are deleted first hold values that must be unique. The other items are linked to.
        let (added_early, added_late): (Vec<_>, Vec<_>) =
            added.into_iter().partition(|item| item.kind.delete_first);
        let (lost_late, lost_early): (Vec<_>, Vec<_>) =
            lost.into_iter().partition(|item| item.kind.delete_first);
        self.delete(&added_early).await?;
        self.recreate(&lost_early).await?;
        for (plan, settings) in plans.iter().zip(&settings) {
            let edits = edits
                .iter()
                .filter(|edit| edit.kind.service == plan.service);
            let edits: Vec<_> = edits.collect();
            if !(edits.is_empty() && settings.is_empty())
                && let Some(validations) = self.set(plan.service, edits, settings).await?
            {
                let what = format!("the earlier values: {}", json!(validations));
                return Err(ErrorKind::Invalid(what));
            }
        }
        self.recreate(&lost_late).await?;
        self.delete(&added_late).await?;
        Ok(true)
    }

    /// Those of a plan's settings that are no longer as they were, with their earlier values.
    fn earlier_settings(&self, plan: &ServicePlan) -> Fields {
        let mut settings = Fields::new();
        for path in plan.settings.keys() {
            if let Some(was) = self.before.setting(plan.service, path)
                && self.now.setting(plan.service, path) != Some(was)
            {
                settings.insert(path.clone(), was.to_owned());
            }
        }
        settings
    }

    /// The edits that give our earlier items their earlier fields.
    fn reverting_edits(&self) -> Vec<Edit> {
        let (ours, mut edits) = (self.owned_uuids(), Vec::new());
        for admitted in self.batch {
            let owned_before = admitted.owned_items(self.before);
            for was in owned_before.all() {
                let is_ours = |is: &&Item| Mark::on(is).is_none() || ours.contains(&is.uuid);
                let Some(is) = self.now.find(&was.uuid).filter(is_ours) else {
                    continue;
                };
                let mut fields = self.as_saved(was);
                // The firewall draws an `id` for an item that is made again, and lets nobody set it.
                fields.remove("id");
                fields.remove(MARKERS);
                fields.retain(|field, _| is.get(field) != was.get(field));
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

    /// An earlier item's fields. A snapshot loses the order of all links but rules, so they get the one in which we save them.
    fn as_saved(&self, item: &Item) -> Fields {
        let place = |uuid: &&str| {
            let target = self.before.find(uuid)?;
            Some(Mark::on(target).map_or_else(|| target.get("name").to_owned(), |mark| mark.key))
        };
        let mut fields = item.fields.clone();
        for field in item
            .kind
            .links
            .iter()
            .filter(|field| item.kind.rule_list != Some(field))
        {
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
        for &kind in SERVICES.iter().flat_map(|service| service.info().kinds) {
            let of_kind = items.iter().filter(|item| item.kind == kind).collect();
            let groups = kind.service.deletion_groups(of_kind);
            for item in groups.into_iter().rev().flatten() {
                let body = request::item_body(kind, &self.as_saved(item), None);
                if self
                    .session
                    .item_action("set", kind, &item.uuid, &body)
                    .await?
                    != "saved"
                {
                    return Err(ErrorKind::Invalid(format!("the earlier {item}.")));
                }
            }
        }
        Ok(())
    }
}
