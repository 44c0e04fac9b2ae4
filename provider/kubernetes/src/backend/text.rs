//! The texts of `objects`. A live object that has not drifted gives exactly the text of its desired one.

use super::layout::Layout;
use super::{Live, followed_secret, masks, routes, secrets, stamps};
use crate::fields::Baseline;
use crate::{Object, ObjectRef, Session, fields, kinds};
use harmony_engine::backend::Written;
use harmony_engine::objects::{self, TERMINATING, Texts, protection_note};
use serde_json::Value as Json;

/// Stands for a secret value.
pub const MASKED: &str = "(masked)";
const CHANGED: &str = "(masked, changed)";
/// The note on a workload that the next apply restarts.
pub const STALE_PODS: &str = "Its pods have not restarted since a Secret changed.";

/// The texts that a plan promises.
pub fn planned(layout: &Layout, mask_key: &[u8]) -> Texts {
    let text =
        |reference, body| masked(layout, reference, fields::stated(body), mask_key).to_string();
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

/// What the server made of the last write of an object.
pub fn baseline(written: &Written, reference: &ObjectRef) -> Option<Baseline> {
    Baseline::from_note(written.get(&reference.key())?)
}

/// The texts of what exists. Work that is pending but changes no field is a note, which the plan removes.
pub fn observed(layout: &Layout, live: &Live, written: &Written, mask_key: &[u8]) -> Texts {
    let text = |(reference, object): (&ObjectRef, &Json)| {
        let skeleton = reference.skeleton();
        let body = layout
            .get(reference)
            .map_or(&skeleton, |desired| &desired.body);
        let mut view = fields::project(body, object, baseline(written, reference).as_ref());
        let mut note = None;
        if secrets::is_ours(layout, reference) {
            let shown = if secrets::is_intact(object) {
                MASKED
            } else {
                CHANGED
            };
            // Beside its secret it may have public data, such as a certificate.
            let is_public = |value: &Json| {
                body["data"]
                    .as_object()
                    .is_some_and(|data| data.values().any(|ours| ours == value))
            };
            secret_values(&mut view)
                .filter(|value| !is_public(value))
                .for_each(|value| *value = shown.into());
        } else if layout.anchor() == Some(reference) && stamps::is_unfinished(object) {
            note = Some("The apply that created this did not finish.");
        } else if layout.get(reference).is_some_and(|desired| {
            secrets::pods_are_stale(layout, desired, live)
                || followed_secret::pods_are_stale(desired, live)
        }) {
            note = Some(STALE_PODS);
        } else if layout.get(reference).is_some_and(|it| it.is_autoscaled)
            && body.count("/spec/replicas") > 0
            && object.at("/spec/replicas") == 0
        {
            note = Some("It was scaled to 0, which turns its autoscaler off.");
        }
        let note = if object.is_terminating() {
            Some(TERMINATING)
        } else {
            note
        };
        let stored =
            stamps::protection(object).filter(|_| !layout.is_empty_leftover(reference, object));
        let protection = protection_note(stored, layout.protection(reference));
        (
            reference.key(),
            objects::text(
                masked(layout, reference, view, mask_key),
                note.into_iter().chain(protection),
            ),
        )
    };
    live.objects.iter().map(text).collect()
}

/// A text of `objects` as JSON again; null if there is none.
pub fn parse(texts: &Texts, reference: &ObjectRef) -> Json {
    texts
        .get(&reference.key())
        .map(|text| objects::parse(text))
        .unwrap_or_default()
}

/// The objects that `objects` is about.
pub fn references(texts: &Texts) -> Vec<ObjectRef> {
    texts.keys().filter_map(|key| key.parse().ok()).collect()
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

/// Puts a digest in place of each free-form value, so that a change shows.
fn masked(layout: &Layout, reference: &ObjectRef, mut view: Json, key: &[u8]) -> Json {
    let mut mask = |value: &mut Json| *value = masks::mask_of(value, key);
    layout.hide_fields(reference, &mut view);
    (layout.mask)(&mut view, &mut mask);
    routes::private_key(reference, &mut view)
        .into_iter()
        .for_each(&mut mask);
    if let Some(desired) = layout.get(reference).filter(|it| it.is_data_withheld) {
        let data = view.get_mut("data").and_then(Json::as_object_mut);
        for (key, value) in data.into_iter().flatten() {
            let is_desired = desired.body["data"][key] == *value;
            *value = if is_desired { MASKED } else { CHANGED }.into();
        }
    } else if reference.is(kinds::SECRET) && !secrets::is_ours(layout, reference) {
        secret_values(&mut view).for_each(mask);
    }
    view
}
