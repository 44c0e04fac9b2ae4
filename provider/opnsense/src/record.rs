//! What a resource remembers of its items from one run to the next.

use crate::compare::has;
use crate::{DesiredItem, DesiredState, Item, KeyedItem, Mark, OwnedItems};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The engine's record of a resource, in the terms of a firewall.
#[derive(Clone, Debug, Default)]
pub struct ItemRecord {
    /// The id in its marks.
    pub owner_id: String,
    /// By key, the items that an import found. Those made by hand never get a mark: it would replace their description.
    pub imported: BTreeMap<String, String>,
    /// By `<key>#<field>`: fields of hand-made items that no argument can express, with what the arguments asked of
    /// them at the import. Each is left alone until the arguments ask for something else.
    pub kept: BTreeMap<String, String>,
}

/// The start of an imported item's record, `<uuid>/<owner>/<name>`. It stops matching once someone else adopts the item.
fn fingerprint(item: &Item) -> String {
    format!(
        "{}/{}/",
        item.uuid,
        Mark::on(item).map(|mark| mark.owner).unwrap_or_default()
    )
}

impl ItemRecord {
    /// What an import notes of these items, whose arguments give `desired`. The engine draws the owner id.
    pub fn importing(desired: &DesiredState, found: &[KeyedItem<'_>]) -> Self {
        let mut record = Self::default();
        for KeyedItem { key, item } in found {
            record
                .imported
                .insert(key.clone(), fingerprint(item) + item.get("name"));
            let (Some(desired_item), None) = (desired.get(key), Mark::on(item)) else {
                continue;
            };
            for field in desired_item
                .fields
                .keys()
                .filter(|field| !has(item, field, desired_item.get(field)))
            {
                record
                    .kept
                    .insert(format!("{key}#{field}"), desired_item.signature(field));
            }
        }
        record
    }

    fn keeps(&self, desired_item: &DesiredItem, field: &str) -> bool {
        !self.kept.is_empty()
            && self.kept.get(&format!("{}#{field}", desired_item.key))
                == Some(&desired_item.signature(field))
    }

    /// The desired fields that are ours to set.
    pub(crate) fn managed<'a>(
        &'a self,
        desired_item: &'a DesiredItem,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let fields = desired_item
            .fields
            .iter()
            .map(|(field, value)| (field.as_str(), value.as_str()));
        fields.filter(|(field, _)| !self.keeps(desired_item, field))
    }

    /// This record, without what no longer applies.
    pub fn pruned(&self, owned_items: &OwnedItems<'_>) -> Self {
        let desired = owned_items.desired;
        let held: BTreeSet<_> = owned_items.all().map(fingerprint).collect();
        let mut pruned = self.clone();
        // While a killed run is pending, the service's live file may still have an item that it deleted.
        pruned.imported.retain(|_, recorded| {
            owned_items.is_pending() || held.iter().any(|held| recorded.starts_with(held))
        });
        pruned.kept.retain(|place, _| {
            place.split_once('#').is_some_and(|(key, field)| {
                desired
                    .get(key)
                    .is_some_and(|desired_item| self.keeps(desired_item, field))
            })
        });
        pruned
    }

    /// The keys of the hand-made items that are ours by import, and that `desired` has no place for.
    pub fn dropped<'a>(&'a self, desired: &'a DesiredState) -> impl Iterator<Item = &'a str> {
        let hand_made = self
            .imported
            .iter()
            .filter(|(_, recorded)| recorded.split('/').nth(1) == Some(""));
        hand_made
            .map(|(key, _)| key.as_str())
            .filter(|key| desired.get(key).is_none())
    }

    /// The UUIDs of the items that the import found.
    pub(crate) fn imported_uuids(&self) -> impl Iterator<Item = &str> {
        let recorded = self.imported.values();
        recorded.filter_map(|recorded| recorded.split('/').next())
    }

    /// Finds the key under which an item was imported, unless someone else has adopted it since.
    pub(crate) fn imported_keys<'a>(&'a self) -> impl Fn(&Item) -> Option<&'a String> {
        let by_uuid: HashMap<_, _> = self
            .imported
            .iter()
            .filter_map(|(key, was)| Some((was.split('/').next()?, (key, was))))
            .collect();
        move |item| {
            by_uuid
                .get(&*item.uuid)
                .filter(|(_, was)| was.starts_with(&fingerprint(item)))
                .map(|(key, _)| *key)
        }
    }

    /// The names that the imported items had.
    pub(crate) fn imported_names(&self) -> impl Iterator<Item = (&str, &str)> {
        self.imported.iter().filter_map(|(key, recorded)| {
            Some((key.split('/').next()?, recorded.splitn(3, '/').nth(2)?))
        })
    }
}
