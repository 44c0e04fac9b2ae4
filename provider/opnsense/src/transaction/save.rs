//! Saving and deleting, each read back.

use super::admit::refuse_missing_fields;
use super::edits::{self, Edit};
use super::{Failure, ServicePlan, Transaction};
use crate::{ErrorKind, Fields, Item, Service};
use serde_json::Value as Json;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

/// A change needs at most four rounds. The rest are for writes that were lost.
const ROUNDS: u32 = 12;

/// The firewall's complaints about a `set`, by the path of the field.
type Validations = BTreeMap<String, Json>;

/// An edit, with the position in the batch of the change that needs it.
struct BatchEdit {
    position: usize,
    edit: Edit,
}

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
        let turns_on = |plan: &ServicePlan| {
            plan.settings
                .contains_key(plan.service.info().enable_setting)
        };
        Ok(self.plans.iter().any(turns_on)
            || !self.edits()?.is_empty()
            || !self.markers().is_empty()
            || !self.obsolete().is_empty())
    }

    /// The edits of all changes that can be made now.
    fn edits(&self) -> Result<Vec<BatchEdit>, Failure> {
        let mut all = Vec::new();
        for (position, admitted) in self.batch.iter().enumerate() {
            let owned_items = admitted.owned_items(&self.now);
            for desired_item in &owned_items.desired.items {
                if let Some(item) = owned_items.current.get(&desired_item.key) {
                    refuse_missing_fields(position, desired_item, item)?;
                }
            }
            all.extend(
                edits::edits(&owned_items)
                    .into_iter()
                    .map(|edit| BatchEdit { position, edit }),
            );
        }
        Ok(all)
    }

    fn obsolete(&self) -> Vec<Item> {
        self.batch
            .iter()
            .flat_map(|admitted| admitted.owned_items(&self.now).obsolete)
            .map(|keyed| keyed.item.clone())
            .collect()
    }

    /// What the latest snapshot says to write to a service next; `None` once it has all that is desired.
    fn next_write(&self, plan: &ServicePlan) -> Result<Option<Write>, Failure> {
        let mut edits = Vec::new();
        for (position, admitted) in self.batch.iter().enumerate() {
            let owned_items = admitted.owned_items(&self.now);
            let marker = admitted.marker_edit(plan.service, &owned_items);
            let first = marker.into_iter().chain(edits::unmark_clones(&owned_items));
            edits.extend(first.map(|edit| BatchEdit { position, edit }));
        }
        let mut blocking = self.obsolete();
        blocking.retain(|item| item.kind.service == plan.service && item.kind.delete_first);
        if blocking.is_empty() {
            edits.extend(self.edits()?);
        }
        edits.retain(|BatchEdit { edit, .. }| edit.kind.service == plan.service);
        let mut settings = plan.settings.clone();
        settings.retain(|path, value| self.now.setting(plan.service, path) != Some(value));
        Ok(if !edits.is_empty() || !settings.is_empty() {
            Some(Write::Set { edits, settings })
        } else if !blocking.is_empty() {
            Some(Write::Delete(blocking))
        } else {
            None
        })
    }

    /// Saves until a snapshot shows all that is desired, in every service.
    pub async fn save(&mut self) -> Result<(), Failure> {
        for round in 0..ROUNDS {
            let mut has_written = false;
            for plan in self.plans {
                let Some(write) = self.next_write(plan)? else {
                    continue;
                };
                has_written = true;
                // A growing pause takes this run out of step with whatever else is writing.
                let pause = Duration::from_millis(u64::from(round.saturating_sub(3)) * 300);
                self.session.pause(pause).await?;
                match write {
                    Write::Delete(items) => self.delete(&items).await?,
                    Write::Set { edits, settings } => {
                        let sent = edits.iter().map(|BatchEdit { edit, .. }| edit);
                        if let Some(validations) = self.set(plan.service, sent, &settings).await? {
                            return Err(self
                                .locate_invalid_edit(plan.service, edits, validations)
                                .await);
                        }
                    }
                }
            }
            if !has_written {
                return Ok(());
            }
            self.refresh().await?;
        }
        Err(self.why_unsaved().into())
    }

    /// The error for when the rounds are used up. If the firewall said that it saved, someone else has overwritten that.
    pub fn why_unsaved(&mut self) -> ErrorKind {
        self.failed_save.take().unwrap_or(ErrorKind::LostWrites)
    }

    /// Sends one whole-model `set`, and gives the firewall's complaints if it refuses.
    ///
    /// A `set` that adds items cannot be repeated, so after a transient fault the next snapshot says what it did.
    pub async fn set(
        &mut self,
        service: &dyn Service,
        edits: impl IntoIterator<Item = &Edit>,
        settings: &Fields,
    ) -> Result<Option<Validations>, ErrorKind> {
        let (module, had_saved) = (
            service.info().module,
            std::mem::replace(&mut self.has_saved, true),
        );
        let (path, body) = (
            format!("{module}/settings/set"),
            edits::body(module, edits, settings),
        );
        tracing::info!(
            firewall = self.session.firewall.name,
            "saving {} settings",
            service.info().title
        );
        self.failed_save = None;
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

    /// Finds the edit that a complaint is about.
    ///
    /// A new item is named there by a UUID that we never see. So the candidates are halved, in requests that also
    /// hold an item which is sure to be refused, and that therefore save nothing.
    async fn locate_invalid_edit(
        &mut self,
        service: &dyn Service,
        mut edits: Vec<BatchEdit>,
        validations: Validations,
    ) -> Failure {
        let sentences = |why: &Json| {
            why.as_array()
                .unwrap_or(&vec![why.clone()])
                .iter()
                .filter_map(Json::as_str)
                .collect::<Vec<_>>()
                .join(" ")
        };
        let Some((path, why)) = validations.iter().next() else {
            return ErrorKind::Invalid("the settings, and gave no reason.".into()).into();
        };
        let mut parts = path.rsplitn(3, '.');
        let (field, uuid, collection) = (
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
            parts.next().unwrap_or_default(),
        );
        let named = self.now.find(uuid).is_some().then_some(uuid);
        edits.retain(|BatchEdit { edit, .. }| {
            edit.uuid.as_deref() == named && collection.ends_with(&edit.kind.path.join("."))
        });
        let marker = service.info().marker;
        let refused = Edit {
            kind: marker,
            uuid: None,
            key: String::new(),
            fields: [(marker.identity[0].to_owned(), String::new())].into(),
        };
        while edits.len() > 1 {
            let second = edits.split_off(edits.len() / 2);
            let repeats = |again: &Validations| {
                again.iter().any(|(other, also)| {
                    other.starts_with(collection) && other.ends_with(field) && also == why
                })
            };
            match self
                .set(
                    service,
                    edits
                        .iter()
                        .map(|BatchEdit { edit, .. }| edit)
                        .chain([&refused]),
                    &Fields::new(),
                )
                .await
            {
                Ok(Some(again)) if repeats(&again) => {}
                Ok(Some(_)) => edits = second,
                _ => edits.clear(),
            }
        }
        match edits.pop() {
            Some(BatchEdit { position, edit }) => {
                let value = edit
                    .fields
                    .get(field)
                    .map(|value| format!(" = {value:?}"))
                    .unwrap_or_default();
                Failure::of_item(
                    position,
                    &edit.key,
                    field,
                    ErrorKind::Invalid(format!(
                        "{field}{value} for {}: {}",
                        edit.key,
                        sentences(why)
                    )),
                )
            }
            None => ErrorKind::Invalid(format!("{path}: {}", sentences(why))).into(),
        }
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
