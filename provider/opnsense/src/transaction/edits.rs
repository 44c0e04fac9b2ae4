//! The next `set` that brings a resource's items closer to what it desires. Nothing here does I/O.

use super::rule_list;
use crate::compare::has;
use crate::desired::{Line, NOTE, value_on_line};
use crate::mark::Mark;
use crate::model::description_markers::MARKERS;
use crate::{DesiredItem, Fields, Item, KeyedItem, Kind, OwnedItems};

/// One item in a `set`.
#[derive(Clone, Debug)]
pub(super) struct Edit {
    pub kind: &'static Kind,
    /// The UUID is `None` for a new item.
    pub uuid: Option<String>,
    pub key: String,
    pub fields: Fields,
}

/// An edit, with the position in the batch of the change that needs it.
pub(super) struct BatchEdit {
    pub position: usize,
    pub edit: Edit,
}

impl Edit {
    /// Changes one field of a saved item.
    pub fn of_field(item: &Item, key: &str, field: &str, value: impl Into<String>) -> Self {
        Self {
            kind: item.kind,
            uuid: Some(item.uuid.clone()),
            key: key.to_owned(),
            fields: Fields::from([(field.to_owned(), value.into())]),
        }
    }

    /// Whether it changes what the service does, and not only how an item is described.
    pub fn needs_reload(&self) -> bool {
        let is_description =
            |field: &String| [self.kind.mark, "comments", MARKERS].contains(&&**field);
        self.kind.service.info().renders_marks || !self.fields.keys().all(is_description)
    }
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

/// The edits that can be made now. Links to items that do not exist yet wait for the next round.
///
/// Someone else's reload may come between any two rounds. So the rules that are on change in one round, together with
/// turning the new ones on and the obsolete ones off.
pub(super) fn edits(owned_items: &OwnedItems<'_>) -> Vec<Edit> {
    let desired = &owned_items.desired.items;
    let mut edits: Vec<_> = desired
        .iter()
        .filter_map(|desired_item| edit(desired_item, owned_items))
        .collect();
    let leaves_off = |edit: &Edit| {
        edit.kind.switch.is_some_and(|switch| {
            let saved = edit
                .uuid
                .as_ref()
                .and_then(|it| owned_items.snapshot.find(it));
            let value = edit.fields.get(switch.field).map(String::as_str);
            value.or(saved.map(|item| item.get(switch.field))) != Some(switch.on)
        })
    };
    if edits.iter().any(leaves_off) {
        edits.retain(|edit| edit.kind.switch.is_none() || leaves_off(edit));
        return edits;
    }
    // Obsolete items are taken out of service once nothing needs them, so that the configuration test sees what the
    // reload will.
    let mut links = desired.iter().flat_map(|item| item.links.values());
    if links.all(|keys| resolve(keys, owned_items).is_some()) {
        edits.extend(owned_items.obsolete.iter().filter_map(turning_off));
    }
    edits
}

fn turning_off(KeyedItem { key, item }: &KeyedItem<'_>) -> Option<Edit> {
    let can_disable = item
        .kind
        .can_disable
        .then_some(crate::model::Switch::ENABLED);
    let switch = item.kind.switch.or(can_disable)?;
    (item.get(switch.field) != switch.off)
        .then(|| Edit::of_field(item, key, switch.field, switch.off))
}

/// Takes our mark off the copies of items that are about to go: each would then be taken for its original.
pub(super) fn unmark_clones(owned_items: &OwnedItems<'_>) -> Vec<Edit> {
    let orphans = owned_items.clones.iter().filter(|KeyedItem { key, item }| {
        owned_items.desired.get(key).is_none() && !item.kind.mark_is_name
    });
    let edit = |KeyedItem { key, item }: &KeyedItem<'_>| {
        Edit::of_field(item, key, item.kind.mark, item.note())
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
                    resolve(keys, owned_items).is_none_or(|uuids| {
                        relinked(Some(item), field, &uuids, owned_items).is_some()
                    })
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

/// The new value of a link field; `None` if `item` links to these already.
fn relinked(
    item: Option<&Item>,
    field: &str,
    uuids: &[&str],
    owned_items: &OwnedItems<'_>,
) -> Option<String> {
    if let Some(item) = item.filter(|item| item.kind.rule_list == Some(field)) {
        return rule_list::merged(item, field, uuids, owned_items);
    }
    let is_linked = |item: &Item| {
        item.list(field).count() == uuids.len()
            && item.list(field).all(|uuid| uuids.contains(&uuid))
    };
    (!item.is_some_and(is_linked)).then(|| uuids.join(","))
}

/// The fields of a new item, or those of `item` that differ, without the links. `found` is the item that has the key.
fn changed_fields(
    desired_item: &DesiredItem,
    found: Option<&Item>,
    item: Option<&Item>,
    owned_items: &OwnedItems<'_>,
) -> Fields {
    let (kind, record, desired) = (desired_item.kind, owned_items.record, owned_items.desired);
    let mut fields = match (found, item) {
        (None, _) => (kind.service).initial_fields(desired_item, desired, owned_items.snapshot),
        (Some(original), None) => original.fields.clone(),
        (Some(_), Some(_)) => Fields::new(),
    };
    fields.remove("id");
    let all = desired_item.fields.iter();
    let managed: Vec<_> = match found {
        Some(_) => record.managed(desired_item).collect(),
        None => all.map(|(field, value)| (&**field, &**value)).collect(),
    };
    for (field, value) in managed {
        if item.is_none_or(|item| !has(item, field, value)) {
            put(&mut fields, item, field, value);
        }
    }

    if let (Some(field), Some(secret)) = (kind.secret_field, &desired_item.secret)
        && let Some(value) = &secret.value
    {
        let saved = item.map_or("", |item| item.get(field));
        if saved.is_empty() || !secret.keeps_saved && saved != value.expose() {
            fields.insert(field.to_owned(), value.expose().to_owned());
        }
    }

    let note = fields.remove(NOTE);
    let has_other_mark = |item| Mark::on(item).is_some_and(|mark| mark.owner != record.owner_id);
    if note.is_some() || item.is_none_or(has_other_mark) {
        let mark = desired.mark(kind, &record.owner_id, &desired_item.key);
        let note = note.as_deref().or(item.map(Item::note)).unwrap_or_default();
        let description = format!("{mark} {note}");
        fields.insert(kind.mark.to_owned(), description.trim_end().to_owned());
    }
    if let (None, Some(name)) = (item, &desired_item.name) {
        fields.insert("name".to_owned(), name.clone());
    }
    fields
}

/// The next edit of one desired item; `None` if the item is as desired, or must wait for other items to exist.
///
/// Saving the edit always leaves a configuration that the service accepts, so a run may be killed after any round:
/// - An existing item changes in one step, once all that it links to exists. The edit has only the managed fields that
///   differ, and our mark if the item has an adopted or imported owner's. A hand-made item never gets a mark.
/// - A new item whose links are incomplete is saved disabled if its kind allows that, and otherwise waits.
/// - A hand-made item that others use too is never changed. The edit makes a marked copy of it.
/// - An item that must come after others waits until they can be saved before it.
/// - An item with a switch is saved off, and turned on only when a snapshot shows all its other fields as desired.
fn edit(desired_item: &DesiredItem, owned_items: &OwnedItems<'_>) -> Option<Edit> {
    let kind = desired_item.kind;
    let found = owned_items.current.get(&desired_item.key).copied();
    let item = if must_copy(desired_item, owned_items) {
        None
    } else {
        found
    };
    let mut fields = changed_fields(desired_item, found, item, owned_items);
    for (field, keys) in &desired_item.links {
        match (resolve(keys, owned_items), item) {
            // A copy keeps the rules that were linked by hand.
            (Some(uuids), None) if uuids.is_empty() && kind.rule_list == Some(field) => {}
            (Some(uuids), _) => {
                let value = relinked(item, field, &uuids, owned_items);
                fields.extend(value.map(|value| ((*field).to_owned(), value)));
            }
            (None, None) if kind.can_disable => {
                drop(fields.insert("enabled".to_owned(), "0".to_owned()))
            }
            // An item changes in one step, so that what is saved is always a whole configuration.
            (None, _) => return None,
        }
    }
    let missing = desired_item
        .after
        .iter()
        .filter(|key| !owned_items.current.contains_key(*key));
    if missing
        .filter_map(|key| owned_items.desired.get(key))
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
    if let Some(switch) = kind.switch {
        if item.is_none() {
            fields.insert(switch.field.to_owned(), switch.off.to_owned());
        } else if fields.len() > 1 {
            fields.remove(switch.field);
        }
    }
    (!fields.is_empty()).then(|| Edit {
        kind,
        uuid: item.map(|item| item.uuid.clone()),
        key: desired_item.key.clone(),
        fields,
    })
}
