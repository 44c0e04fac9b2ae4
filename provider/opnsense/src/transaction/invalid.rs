//! Finding the item that the firewall has refused.

use super::edits::{BatchEdit, Edit};
use super::save::Validations;
use super::{Failure, Transaction};
use crate::{ErrorKind, Fields, Service};
use serde_json::Value as Json;

const UUID_LENGTH: usize = 36;

/// The collection, the UUID and the field in the path of a complaint.
fn split(path: &str) -> Option<(&str, &str, &str)> {
    let uuid = path.split('.').find(|part| part.len() == UUID_LENGTH)?;
    let (collection, field) = path.split_once(&format!(".{uuid}."))?;
    Some((collection, uuid, field))
}

/// An item that is sure to be refused, and would be off if it were not.
fn refused_item(service: &dyn Service) -> Edit {
    let info = service.info();
    let kind = info.kinds[0];
    let off = kind.switch.map(|switch| (switch.field, switch.off));
    let fields = [info.refused_value].into_iter().chain(off);
    Edit {
        kind,
        uuid: None,
        key: String::new(),
        fields: fields.map(|(k, v)| (k.to_owned(), v.to_owned())).collect(),
    }
}

impl Transaction<'_> {
    /// Finds the edit that a complaint is about.
    ///
    /// A new item is named there by a UUID that we never see. So the candidates are halved, in requests that also
    /// hold an item which is sure to be refused, and that therefore save nothing.
    pub async fn locate_invalid_edit(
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
        let Some((collection, uuid, field)) = split(path) else {
            return ErrorKind::Invalid(format!("{path}: {}", sentences(why))).into();
        };
        let named = self.now.find(uuid).is_some().then_some(uuid);
        edits.retain(|BatchEdit { edit, .. }| {
            edit.uuid.as_deref() == named && collection.ends_with(&edit.kind.path.join("."))
        });
        let refused = refused_item(service);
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
                    .filter(|_| edit.kind.secret_field != Some(field))
                    .map(|value| format!(" = {value:?}"))
                    .unwrap_or_default();
                let list = edit.fields.get(field);
                let unknown = list.and_then(|it| self.now.why_no_choice(edit.kind, field, it));
                let why = unknown.unwrap_or_else(|| sentences(why));
                Failure::of_item(
                    position,
                    &edit.key,
                    field,
                    ErrorKind::Invalid(format!("{field}{value} for {}: {why}", edit.key)),
                )
            }
            None => ErrorKind::Invalid(format!("{path}: {}", sentences(why))).into(),
        }
    }
}
