//! The texts of `objects`. A live object that has not drifted gives exactly the text of its desired one.

use super::layout::Layout;
use super::{Live, routes, secrets, stamps};
use crate::{Object, ObjectRef, Session, fields, kinds};
use harmony_engine::objects::{TERMINATING, protection_note, yaml};
use serde_json::Value as Json;
use std::collections::BTreeMap;

/// Stands for a secret value.
pub const MASKED: &str = "(masked)";
const CHANGED: &str = "(masked, changed)";

/// The texts that a plan promises.
pub fn planned(layout: &Layout, mask_key: &[u8]) -> BTreeMap<String, String> {
    let text = |reference, body| yaml(&masked(layout, reference, fields::stated(body), mask_key));
    layout
        .objects
        .iter()
        .map(|object| {
            (
                object.reference.key(),
                text(&object.reference, &object.body),
            )
        })
        .collect()
}

/// The texts of what exists. Work that is pending but changes no field is a comment, which the plan removes.
pub fn observed(layout: &Layout, live: &Live, mask_key: &[u8]) -> BTreeMap<String, String> {
    let text = |(reference, object): (&ObjectRef, &Json)| {
        let mut view = fields::project(&layout.body(reference), object);
        let mut note = "";
        if secrets::is_ours(layout, reference) {
            let shown = if secrets::is_intact(object) {
                MASKED
            } else {
                CHANGED
            };
            // Beside its secret it may have public data, such as a certificate.
            let body = layout.body(reference);
            let is_public = |value: &Json| {
                body["data"]
                    .as_object()
                    .is_some_and(|data| data.values().any(|ours| ours == value))
            };
            secret_values(&mut view)
                .filter(|value| !is_public(value))
                .for_each(|value| *value = shown.into());
        } else if layout.anchor() == Some(reference) && stamps::is_unfinished(object) {
            note = "# The apply that created this did not finish.\n";
        } else if layout
            .get(reference)
            .is_some_and(|desired| secrets::pods_are_stale(layout, desired, live))
        {
            note = "# Its pods have not restarted since a Secret changed.\n";
        }
        let note = if object.is_terminating() {
            TERMINATING
        } else {
            note
        };
        let protection = protection_note(stamps::protection(object), layout.protection(reference));
        (
            reference.key(),
            note.to_owned() + protection + &yaml(&masked(layout, reference, view, mask_key)),
        )
    };
    live.objects.iter().map(text).collect()
}

/// A text of `objects` as JSON again; null if there is none.
pub fn parse(objects: &BTreeMap<String, String>, reference: &ObjectRef) -> Json {
    objects
        .get(&reference.key())
        .and_then(|text| serde_saphyr::from_str(text).ok())
        .unwrap_or_default()
}

/// The objects that `objects` is about.
pub fn references(objects: &BTreeMap<String, String>) -> Vec<ObjectRef> {
    objects.keys().filter_map(|key| key.parse().ok()).collect()
}

/// Keeps the free-form values out of errors and logs as well. Short ones, which are rarely secret, stay readable.
pub fn conceal(layout: &Layout, session: &Session) {
    for object in &layout.objects {
        if object.reference.is(kinds::SECRET) && object.secret.is_none() {
            let keys = object.body["data"].as_object().into_iter().flatten();
            let values = keys.filter_map(|(key, _)| object.body.secret_data(key));
            values.for_each(|value| session.conceal(&String::from_utf8_lossy(&value)));
        }
        (layout.mask)(&mut object.body.clone(), &mut |value| {
            let text = value.as_str().unwrap_or_default().replace("$$", "$");
            let value = if text.starts_with('-') {
                text.split_once('=').map_or("", |(_, value)| value)
            } else {
                &text
            };
            if value.len() >= 8 {
                session.conceal(value);
            }
        });
    }
}

fn secret_values(secret: &mut Json) -> impl Iterator<Item = &mut Json> {
    let maps = secret
        .as_object_mut()
        .into_iter()
        .flatten()
        .filter(|(field, _)| matches!(field.as_str(), "data" | "stringData"));
    maps.filter_map(|(_, map)| map.as_object_mut())
        .flat_map(|map| map.values_mut())
}

/// Puts a digest in place of each free-form value, so that a change shows. Its key is in private state, so a plan
/// in a CI log allows no guessing.
fn masked(layout: &Layout, reference: &ObjectRef, mut view: Json, key: &[u8]) -> Json {
    let mut mask = |value: &mut Json| {
        *value = format!("(masked {:.8})", stamps::digest(key, &value.to_string())).into()
    };
    (layout.mask)(&mut view, &mut mask);
    routes::private_key(reference, &mut view)
        .into_iter()
        .for_each(&mut mask);
    if reference.is(kinds::SECRET) && !secrets::is_ours(layout, reference) {
        secret_values(&mut view).for_each(mask);
    }
    view
}
