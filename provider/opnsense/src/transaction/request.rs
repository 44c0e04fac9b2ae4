//! The requests that save edits. Nothing here does I/O.

use super::edits::Edit;
use crate::model::description_markers;
use crate::{Fields, Item, Kind, Service, Snapshot};
use serde_json::{Value as Json, json};

/// A POST below `/api/`.
pub(super) struct Request {
    pub path: String,
    pub body: Json,
}

/// Sets the member at a dotted path. The API ignores a key with a dot in it.
fn put(object: &mut Json, path: &str, value: &str) {
    *path.split('.').fold(object, |node, name| &mut node[name]) = value.into();
}

/// Fields as the API takes them, to be laid over `saved`.
fn object(kind: &Kind, fields: &Fields, saved: Option<&Item>) -> Json {
    let (mut fields, mut object) = (fields.clone(), json!({}));
    description_markers::join(kind, &mut fields, saved);
    (kind.before_write)(&mut fields);
    for (path, value) in &fields {
        put(&mut object, path, value);
    }
    object
}

/// The body of an action on one item.
pub(super) fn item_body(kind: &Kind, fields: &Fields, saved: Option<&Item>) -> Json {
    json!({kind.wrapper.unwrap_or(kind.name): object(kind, fields, saved)})
}

/// A version 4 UUID that follows from a mark, so that a repeated request makes no second item.
fn uuid_for(mark: &str) -> String {
    let digits = crate::sha256(mark);
    let [a, b, c, d, e] = [0..8, 8..12, 12..15, 15..18, 18..30].map(|range| &digits[range]);
    format!("{a}-{b}-4{c}-8{d}-{e}")
}

/// One whole-model `set` or, for a service that has none, a request for each edit. New items are saved in the order given.
pub(super) fn saving<'a>(
    service: &dyn Service,
    snapshot: &Snapshot,
    edits: impl IntoIterator<Item = &'a Edit>,
    settings: &Fields,
) -> Vec<Request> {
    let info = service.info();
    let saved = |edit: &Edit| snapshot.find(edit.uuid.as_ref()?);
    let Some(wrapper) = info.wrapper else {
        let request = |edit: &Edit| {
            let mark = edit.fields.get(edit.kind.mark).map_or("", String::as_str);
            let uuid = edit.uuid.clone().unwrap_or_else(|| uuid_for(mark));
            Request {
                path: format!("{}/set{}/{uuid}", info.controller, edit.kind.route),
                body: item_body(edit.kind, &edit.fields, saved(edit)),
            }
        };
        return edits.into_iter().map(request).collect();
    };

    let mut model = json!({});
    for (position, edit) in edits.into_iter().enumerate() {
        let uuid = edit
            .uuid
            .clone()
            .unwrap_or_else(|| format!("00000000-0000-4000-8000-{position:012}"));
        let collection = (edit.kind.path.iter()).fold(&mut model, |node, name| &mut node[name]);
        collection[uuid] = object(edit.kind, &edit.fields, saved(edit));
    }
    for (path, value) in settings {
        put(&mut model, path, value);
    }
    vec![Request {
        path: format!("{}/set", info.controller),
        body: json!({wrapper: model}),
    }]
}
