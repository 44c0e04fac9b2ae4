//! Comparing saved items with desired ones, and the views of both that a plan shows. Nothing here does I/O.

use crate::desired::{Line, NOTE, value_on_line};
use crate::record::ItemRecord;
use crate::{DesiredItem, DesiredState, Item, KeyedItem, OwnedItems};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// One item as a plan shows it: its fields that are set, and its links as keys.
pub type View = BTreeMap<String, serde_json::Value>;

/// A desired field's saved value; `None` if this firewall has no such field.
pub(crate) fn saved<'a>(item: &'a Item, field: &str) -> Option<&'a str> {
    if field == NOTE {
        return Some(item.note());
    }
    let Some(Line { field, keyword }) = Line::named(field) else {
        return item.fields.get(field).map(String::as_str);
    };
    let mut lines = item.fields.get(field)?.lines().rev();
    Some(
        lines
            .find_map(|line| value_on_line(line, keyword))
            .unwrap_or_default(),
    )
}

/// Whether an item has this value in a field, or lacks the field without harm.
pub(crate) fn has(item: &Item, field: &str, value: &str) -> bool {
    let elements = |list: &str| {
        list.split(',')
            .map(str::to_lowercase)
            .collect::<BTreeSet<_>>()
    };
    match saved(item, field) {
        None => matches!(value, "" | "0") || item.kind.optional_fields.contains(&field),
        Some(saved) if item.kind.unordered_fields.contains(&field) => {
            elements(saved) == elements(value)
        }
        Some(saved) => saved == value,
    }
}

fn view<'a>(
    fields: impl Iterator<Item = (&'a str, &'a str)>,
    links: impl Iterator<Item = (&'a str, Vec<String>)>,
) -> View {
    let fields = fields
        .filter(|(_, value)| !value.is_empty())
        .map(|(field, value)| (field.to_owned(), value.into()));
    let links = links
        .filter(|(_, keys)| !keys.is_empty())
        .map(|(field, keys)| (field.to_owned(), keys.into()));
    fields.chain(links).collect()
}

impl ItemRecord {
    /// The items as they will be, by key.
    pub fn planned(&self, desired: &DesiredState) -> BTreeMap<String, View> {
        let planned = |desired_item: &DesiredItem| {
            let links = desired_item
                .links
                .iter()
                .map(|(field, keys)| (*field, keys.clone()));
            (
                desired_item.key.clone(),
                view(self.managed(desired_item), links),
            )
        };
        desired.items.iter().map(planned).collect()
    }
}

impl OwnedItems<'_> {
    /// The items as they are, by key. They equal [`ItemRecord::planned`] exactly when nothing has drifted.
    pub fn observed(&self) -> BTreeMap<String, View> {
        let keys: HashMap<_, _> = self
            .current
            .iter()
            .map(|(key, item)| (&*item.uuid, key))
            .collect();
        let target = |uuid: &str| match (keys.get(uuid), self.snapshot.find(uuid)) {
            (Some(key), _) => (*key).clone(),
            (None, found) => found.map_or_else(|| uuid.to_owned(), ToString::to_string),
        };
        let mut views = BTreeMap::new();
        for desired_item in &self.desired.items {
            let Some(item) = self.current.get(&desired_item.key) else {
                continue;
            };
            let fields = self.record.managed(desired_item).map(|(field, value)| {
                if has(item, field, value) {
                    (field, value)
                } else {
                    (field, saved(item, field).unwrap_or_default())
                }
            });
            let links = desired_item.links.keys().map(|field| {
                if item.kind.rule_list == Some(field) {
                    let ours = item.list(field).filter_map(|uuid| keys.get(uuid));
                    return (*field, ours.map(|key| (*key).clone()).collect());
                }
                let targets: BTreeSet<_> = item.list(field).map(target).collect();
                (*field, Vec::from_iter(targets))
            });
            views.insert(desired_item.key.clone(), view(fields, links));
        }
        for KeyedItem { key, item } in &self.obsolete {
            let identity = item
                .kind
                .identity
                .iter()
                .map(|field| (*field, item.get(field)));
            views.insert(
                format!("{key} ({})", item.uuid),
                view(identity, std::iter::empty()),
            );
        }
        views
    }
}
