//! Putting our items back as they were.

use super::Transaction;
use super::edits::Edit;
use crate::haproxy::GRACEFUL;
use crate::{ErrorKind, Fields, Item, Mark, RollbackOutcome};
use serde_json::json;
use std::collections::BTreeSet;
use std::time::Duration;

/// A rollback gets its own time, since running out of that may be why it is needed.
const TIMEOUT: Duration = Duration::from_secs(120);
const ROUNDS: u32 = 5;

impl Transaction<'_> {
    pub async fn undo(&mut self) -> Option<RollbackOutcome> {
        if !self.has_saved {
            return None;
        }
        let session = self.session.firewall.changing(&self.session.stop, TIMEOUT);
        let outcome = Transaction {
            session: &session,
            now: self.now.clone(),
            settings: self.settings.clone(),
            deleted: self.deleted.clone(),
            ever_owned: self.ever_owned.clone(),
            failed_save: None,
            ..*self
        }
        .restore()
        .await;
        Some(match outcome {
            Ok(()) => RollbackOutcome::Restored,
            Err(ErrorKind::NotRunning { service, .. }) => RollbackOutcome::StillDown(service),
            Err(kind) => RollbackOutcome::Unfinished(Box::new(kind)),
        })
    }

    async fn restore(&mut self) -> Result<(), ErrorKind> {
        // Without it, the reload below would close everyone's connections.
        let graceful = self
            .has_reloaded
            .then(|| self.settings.remove_entry(GRACEFUL))
            .flatten();
        let new_markers = self.restore_saved().await?;
        let status = if self.has_reloaded {
            Some(self.reload(false).await?)
        } else {
            None
        };
        if let Some(setting) = graceful {
            self.settings.extend([setting]);
            self.restore_saved().await?;
        }
        let _suspended = self.session.bounded(self.heartbeat.suspend()).await?;
        self.delete(&new_markers).await?;
        status
            .filter(|status| status != "running" && self.before.is_enabled())
            .map_or(Ok(()), |status| {
                Err(ErrorKind::NotRunning {
                    service: self.service.title,
                    status,
                    advice: String::new(),
                })
            })
    }

    /// Gives the markers that we made, which stay until the service is as it was too.
    async fn restore_saved(&mut self) -> Result<Vec<Item>, ErrorKind> {
        for _ in 0..ROUNDS {
            self.load(self.session).await?;
            self.refuse_takeover().map_err(|failure| failure.kind)?;
            if let Some(markers) = self.restore_step().await? {
                return Ok(markers);
            }
        }
        Err(self.why_unsaved())
    }

    /// Undoes what the latest snapshot shows. Once that is nothing, it gives the markers that we made.
    async fn restore_step(&mut self) -> Result<Option<Vec<Item>>, ErrorKind> {
        let (mut old, mut added, mut markers) = (Vec::new(), Vec::new(), Vec::new());
        for job in self.jobs {
            old.extend(job.owned_items(self.before).all().cloned());
            let now = job.owned_items(&self.now);
            let marker_uuids: BTreeSet<_> =
                now.markers.iter().map(|(_, item)| &item.uuid).collect();
            for item in now
                .all()
                .filter(|item| self.before.find(&item.uuid).is_none())
            {
                if marker_uuids.contains(&item.uuid) {
                    &mut markers
                } else {
                    &mut added
                }
                .push(item.clone());
            }
        }
        let ours = self.owned_uuids();
        let changed = old.iter().filter_map(|was| {
            let is = self.now.find(&was.uuid)?;
            if Mark::on(is).is_some() && !ours.contains(&is.uuid) {
                return None;
            }
            // The firewall draws an `id` for an item that is made again, and lets nobody set it.
            let fields = self
                .as_saved(was)
                .into_iter()
                .filter(|(field, _)| field != "id" && is.get(field) != was.get(field));
            let fields: Fields = fields.collect();
            (!fields.is_empty()).then(|| Edit {
                kind: was.kind,
                uuid: Some(was.uuid.clone()),
                key: String::new(),
                fields,
            })
        });
        let changed: Vec<_> = changed.collect();
        let settings = self
            .settings
            .keys()
            .filter_map(|path| Some((path.clone(), self.before.setting(path)?.to_owned())));
        let settings: Fields = settings
            .filter(|(path, was)| self.now.setting(path) != Some(was))
            .collect();
        // In the order of the snapshot, which has each item after those that it links to.
        let is_lost =
            |item: &&Item| self.deleted.contains(&item.uuid) && self.now.find(&item.uuid).is_none();
        let lost: Vec<_> = self.before.items.iter().filter(is_lost).cloned().collect();
        if added.is_empty() && changed.is_empty() && settings.is_empty() && lost.is_empty() {
            return Ok(Some(markers));
        }

        // Items that make room hold values that must be unique; the others are linked to.
        let (added_early, added_late): (Vec<_>, Vec<_>) =
            added.into_iter().partition(|item| item.kind.makes_room);
        let (lost_late, lost_early): (Vec<_>, Vec<_>) =
            lost.into_iter().partition(|item| item.kind.makes_room);
        self.delete(&added_early).await?;
        self.recreate(&lost_early).await?;
        if !(changed.is_empty() && settings.is_empty())
            && let Some(validations) = self.set(&changed, &settings).await?
        {
            return Err(ErrorKind::Invalid(format!(
                "the earlier values: {}",
                json!(validations)
            )));
        }
        self.recreate(&lost_late).await?;
        self.delete(&added_late).await?;
        Ok(None)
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
                    self.service.module,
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
