//! The next `set` that brings a resource's items closer to what it desires. Nothing here does I/O.

use super::admit::AdmittedChange;
use crate::compare::has;
use crate::desired::{Line, value_on_line};
use crate::mark::{self, Mark};
use crate::{DesiredItem, Fields, Item, KeyedItem, Kind, OwnedItems, Service};
use serde_json::{Value as Json, json};

/// One item in a `set`.
#[derive(Clone, Debug)]
pub(super) struct Edit {
    pub kind: &'static Kind,
    /// The UUID is `None` for a new item.
    pub uuid: Option<String>,
    pub key: String,
    pub fields: Fields,
}

/// The body of a whole-model `set`. New items are saved in the order given.
pub(super) fn body<'a>(
    module: &str,
    edits: impl IntoIterator<Item = &'a Edit>,
    settings: &Fields,
) -> Json {
    let mut model = json!({});
    for (position, edit) in edits.into_iter().enumerate() {
        let uuid = edit
            .uuid
            .clone()
            .unwrap_or_else(|| format!("00000000-0000-4000-8000-{position:012}"));
        edit.kind
            .path
            .iter()
            .fold(&mut model, |node, name| &mut node[name])[uuid] = json!(edit.fields);
    }
    for (path, value) in settings {
        *path
            .split('.')
            .fold(&mut model, |node, name| &mut node[name]) = value.as_str().into();
    }
    json!({module: model})
}

/// Sets a desired field in `fields`, which will be laid over `base`.
fn put(fields: &mut Fields, base: Option<&Item>, field: &str, value: &str) {
    let Some(Line { field, keyword }) = Line::named(field) else {
        return drop(fields.insert(field.to_owned(), value.to_owned()));
    };
    let existing = fields
        .get(field)
        .map(String::as_str)
        .or(base.map(|item| item.get(field)))
        .unwrap_or_default();
    let ours = format!("{keyword} {value}");
    let theirs = existing
        .lines()
        .filter(|line| value_on_line(line, keyword).is_none());
    let lines = theirs
        .chain((!value.is_empty()).then_some(&*ours))
        .collect::<Vec<_>>()
        .join("\n");
    fields.insert(field.to_owned(), lines);
}

impl AdmittedChange<'_> {
    /// The marker item for a service, unless the change does not use the service or the right marker exists.
    pub fn marker_edit(
        &self,
        service: &'static dyn Service,
        owned_items: &OwnedItems<'_>,
    ) -> Option<Edit> {
        let exists = owned_items.markers.iter().any(|item| {
            item.kind.service == service && (!self.change.is_create() || self.has_marked(item))
        });
        (self.services.contains(&service) && !exists).then(|| self.new_marker(service, 0))
    }

    /// A service's marker item after this many heartbeats.
    pub fn new_marker(&self, service: &dyn Service, heartbeats: u32) -> Edit {
        let (desired, owner) = (&self.change.layout.desired, &self.change.ownership.owner_id);
        let kind = service.info().marker;
        let key = format!("{}/{}", kind.name, self.marker.path(heartbeats));
        let mut fields = Fields::from([(kind.mark.to_owned(), desired.mark(kind, owner, &key))]);
        if kind.identity == ["name"] {
            fields.insert(
                "name".to_owned(),
                mark::item_name(&["harmony", "applying", &desired.name]),
            );
        }
        Edit {
            kind,
            uuid: None,
            key,
            fields,
        }
    }
}

/// The edits that can be made now. Links to items that do not exist yet wait for the next round.
pub(super) fn edits(owned_items: &OwnedItems<'_>) -> Vec<Edit> {
    let desired_item = owned_items
        .desired
        .items
        .iter()
        .filter_map(|desired_item| edit(desired_item, owned_items));
    // Obsolete items are taken out of service first, so that the configuration test sees what the reload will.
    let active = owned_items
        .obsolete
        .iter()
        .filter(|KeyedItem { item, .. }| item.kind.can_disable && item.get("enabled") != "0");
    let disabling = active.map(|KeyedItem { key, item }| Edit {
        kind: item.kind,
        uuid: Some(item.uuid.clone()),
        key: key.clone(),
        fields: Fields::from([("enabled".to_owned(), "0".to_owned())]),
    });
    desired_item.chain(disabling).collect()
}

/// Takes our mark off the copies of items that are about to go: each would then be taken for its original.
pub(super) fn unmark_clones(owned_items: &OwnedItems<'_>) -> Vec<Edit> {
    let orphans = owned_items.clones.iter().filter(|KeyedItem { key, item }| {
        owned_items.desired.get(key).is_none() && !item.kind.mark_is_name
    });
    let edit = |KeyedItem { key, item }: &KeyedItem<'_>| {
        let note = item
            .get(item.kind.mark)
            .split_once(' ')
            .map_or("", |(_, note)| note);
        Edit {
            kind: item.kind,
            uuid: Some(item.uuid.clone()),
            key: key.clone(),
            fields: [(item.kind.mark.to_owned(), note.to_owned())].into(),
        }
    };
    orphans.map(edit).collect()
}

/// Whether an item is hand-made, used by others too, and about to change. We then make our own copy of it.
fn must_copy(desired_item: &DesiredItem, owned_items: &OwnedItems<'_>) -> bool {
    let is_shared = |item: &&&Item| {
        owned_items.used_by_others.contains(&*item.uuid) && Mark::on(item).is_none()
    };
    owned_items
        .current
        .get(&desired_item.key)
        .filter(is_shared)
        .is_some_and(|item| {
            owned_items
                .record
                .managed(desired_item)
                .any(|(field, value)| !has(item, field, value))
                || desired_item.links.iter().any(|(field, keys)| {
                    resolve(keys, owned_items).is_none_or(|uuids| !links_to(item, field, &uuids))
                })
        })
}

/// The UUIDs for these keys, once all exist.
fn resolve<'a>(keys: &[String], owned_items: &OwnedItems<'a>) -> Option<Vec<&'a str>> {
    let is_copied = |key: &String| {
        !owned_items.used_by_others.is_empty()
            && owned_items
                .desired
                .get(key)
                .is_some_and(|desired_item| must_copy(desired_item, owned_items))
    };
    keys.iter()
        .map(|key| {
            let item = owned_items.current.get(key)?;
            (!is_copied(key)).then_some(&*item.uuid)
        })
        .collect()
}

fn links_to(item: &Item, field: &str, uuids: &[&str]) -> bool {
    item.list(field).count() == uuids.len() && item.list(field).all(|uuid| uuids.contains(&uuid))
}

/// The next edit of one desired item; `None` if the item is as desired, or must wait for other items to exist.
///
/// Saving the edit always leaves a configuration that the service accepts, so a run may be killed after any round:
/// - An existing item changes in one step, once all that it links to exists. The edit has only the managed fields that
///   differ, and our mark if the item has an adopted or imported owner's. A hand-made item never gets a mark.
/// - A new item whose links are incomplete is saved disabled if its kind allows that, and otherwise waits.
/// - A hand-made item that others use too is never changed. The edit makes a marked copy of it.
/// - An item that must be last waits until its siblings can be saved before it.
fn edit(desired_item: &DesiredItem, owned_items: &OwnedItems<'_>) -> Option<Edit> {
    let (kind, record) = (desired_item.kind, owned_items.record);
    let found = owned_items.current.get(&desired_item.key).copied();
    let item = if must_copy(desired_item, owned_items) {
        None
    } else {
        found
    };
    let mut fields = match (found, item) {
        (Some(original), None) => original
            .fields
            .iter()
            .filter(|(field, _)| *field != "id")
            .map(|(k, v)| (k.clone(), v.clone()))
            .collect(),
        _ => Fields::new(),
    };
    let all = desired_item
        .fields
        .iter()
        .map(|(field, value)| (field.as_str(), value.as_str()));
    let managed: Vec<_> = if found.is_some() {
        record.managed(desired_item).collect()
    } else {
        all.collect()
    };
    for (field, value) in managed
        .into_iter()
        .filter(|(field, value)| item.is_none_or(|item| !has(item, field, value)))
    {
        put(&mut fields, item, field, value);
    }
    if item.is_none_or(|item| Mark::on(item).is_some_and(|mark| mark.owner != record.owner_id)) {
        fields.insert(
            kind.mark.to_owned(),
            owned_items
                .desired
                .mark(kind, &record.owner_id, &desired_item.key),
        );
    }
    if let (None, Some(name)) = (item, &desired_item.name) {
        fields.insert("name".to_owned(), name.clone());
    }

    for (field, keys) in &desired_item.links {
        match (resolve(keys, owned_items), item) {
            (Some(uuids), _) if item.is_some_and(|item| links_to(item, field, &uuids)) => {}
            (Some(uuids), _) => drop(fields.insert((*field).to_owned(), uuids.join(","))),
            (None, None) if kind.can_disable => {
                drop(fields.insert("enabled".to_owned(), "0".to_owned()))
            }
            // An item changes in one step, so that what is saved is always a whole configuration.
            (None, _) => return None,
        }
    }
    let siblings = owned_items.desired.items.iter().filter(|other| {
        desired_item.last && other.kind == kind && !owned_items.current.contains_key(&other.key)
    });
    // An item that is saved before its siblings would not be the last.
    if siblings
        .flat_map(|other| other.links.values())
        .any(|keys| resolve(keys, owned_items).is_none())
    {
        return None;
    }
    // An enabled item needs enabled targets, and a new target stays disabled until its own links are complete.
    let targets = || {
        desired_item
            .links
            .values()
            .flatten()
            .filter_map(|key| owned_items.desired.get(key))
            .filter(|target| target.kind.can_disable)
    };
    if kind.can_disable
        && targets().any(|target| {
            target
                .links
                .values()
                .any(|keys| resolve(keys, owned_items).is_none())
        })
    {
        if item.is_some() {
            return None;
        }
        fields.insert("enabled".to_owned(), "0".to_owned());
    }
    (!fields.is_empty()).then(|| Edit {
        kind,
        uuid: item.map(|item| item.uuid.clone()),
        key: desired_item.key.clone(),
        fields,
    })
}
