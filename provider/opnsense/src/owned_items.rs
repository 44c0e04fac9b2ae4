//! Which saved items are a resource's.

use crate::backend::Layout;
use crate::compare::has;
use crate::desired::NOTE;
use crate::haproxy::shared;
use crate::record::ItemRecord;
use crate::{DesiredItem, DesiredState, Item, Mark, Service, Snapshot};
use harmony_engine::ObjectInfo;
use std::collections::{BTreeMap, BTreeSet};

/// A saved item, with the key that it has in its resource.
pub struct KeyedItem<'a> {
    /// Its [`DesiredItem::key`].
    pub key: String,
    /// The item.
    pub item: &'a Item,
}

/// A saved item, with the mark that it carries.
pub(crate) struct MarkedItem<'a> {
    pub mark: Mark,
    pub item: &'a Item,
}

impl<'a> From<MarkedItem<'a>> for KeyedItem<'a> {
    fn from(MarkedItem { mark, item }: MarkedItem<'a>) -> Self {
        Self {
            key: mark.key,
            item,
        }
    }
}

/// An item that seems to be a resource's, and to have lost its mark.
pub struct UnmarkedItem<'a> {
    /// The item.
    pub item: &'a Item,
    /// How to put the mark back.
    pub advice: String,
}

/// Whether a second item with one mark comes from a request that arrived twice, and not from someone's clone. The
/// first of a pair may have been linked and enabled since.
fn is_duplicate(item: &Item, original: &Item) -> bool {
    let is_draft = item.kind.can_disable
        && item.get("enabled") == "0"
        && item.get("name") == original.get("name");
    is_draft
        || item.fields.iter().all(|(field, value)| {
            field == "id" || field == item.kind.mark || original.get(field) == value
        })
}

/// A resource's items in one snapshot.
pub struct OwnedItems<'a> {
    pub(crate) desired: &'a DesiredState,
    pub(crate) record: &'a ItemRecord,
    pub(crate) snapshot: &'a Snapshot,
    /// The item for each desired key that has one.
    pub(crate) current: BTreeMap<String, &'a Item>,
    /// Our items that are no longer desired.
    pub(crate) obsolete: Vec<KeyedItem<'a>>,
    /// Our items that only mark a transaction.
    pub(crate) markers: Vec<&'a Item>,
    /// Items that someone cloned from ours, with the mark. They are not ours.
    pub(crate) clones: Vec<KeyedItem<'a>>,
    /// The UUIDs of our items that an item of someone else's links to, directly or not.
    pub(crate) used_by_others: BTreeSet<&'a str>,
    /// The items that have our type and name and another owner, such as those that an adoption left alone.
    pub(crate) foreign: Vec<MarkedItem<'a>>,
}

impl<'a> OwnedItems<'a> {
    /// Sorts the items of a snapshot. `owns` is the engine's verdict on whether an item is ours.
    ///
    /// Of our items with one key, the first in the snapshot is `current` if the key is desired and the item is in the
    /// right order, and otherwise in `obsolete`. A later one is in `obsolete` if a repeated request made it, and in
    /// `clones` if a person did. A hand-made item that others use is never in `obsolete`.
    ///
    /// Another owner's item is in `clones` if we have an item with its key, and otherwise in `foreign`. No item is in two
    /// of these fields, and only `obsolete` and `markers` are deleted by a change that succeeds.
    pub fn of(
        layout: &'a Layout,
        snapshot: &'a Snapshot,
        owns: &dyn Fn(&ObjectInfo) -> bool,
    ) -> Self {
        let (desired, infos) = (&layout.desired, layout.describe(snapshot));
        let owned_info = |item: &Item| infos.get(&*item.uuid).filter(|object| owns(object));
        let desired_keys: BTreeSet<_> = desired.keys().collect();
        let (ours, theirs): (Vec<_>, Vec<_>) = layout
            .marked(snapshot)
            .into_iter()
            .partition(|marked| owned_info(marked.item).is_some());

        let mut owned = Self {
            desired,
            record: &layout.record,
            snapshot,
            current: BTreeMap::new(),
            obsolete: Vec::new(),
            markers: Vec::new(),
            clones: Vec::new(),
            used_by_others: BTreeSet::new(),
            foreign: Vec::new(),
        };
        for marked in ours {
            match owned.current.get(&marked.mark.key) {
                _ if marked.mark.is_marker() => owned.markers.push(marked.item),
                None => owned.current.extend([(marked.mark.key, marked.item)]),
                Some(original) if is_duplicate(marked.item, original) => {
                    owned.obsolete.push(marked.into())
                }
                Some(_) => owned.clones.push(marked.into()),
            }
        }
        for marked in theirs {
            // A clone keeps the owner id that its original had at the time.
            if owned.current.contains_key(&marked.mark.key) {
                owned.clones.push(marked.into());
            } else {
                owned.foreign.push(marked);
            }
        }
        let mut described: Vec<_> = infos
            .keys()
            .filter_map(|uuid| snapshot.find(uuid))
            .collect();
        described.sort_by_key(|item| snapshot.position(&item.uuid));
        for item in described {
            let Some(key) = owned_info(item).map(|object| object.key.clone()) else {
                continue;
            };
            match Mark::on(item) {
                Some(_) => {}
                None if owned.current.contains_key(&key) => {
                    owned.obsolete.push(KeyedItem { key, item })
                }
                None => owned.current.extend([(key, item)]),
            }
        }
        let undesired = owned
            .current
            .extract_if(.., |key, _| !desired_keys.contains(key.as_str()));
        owned
            .obsolete
            .extend(undesired.map(|(key, item)| KeyedItem { key, item }));
        owned.spare_shared_items();
        owned.recreate_misordered();
        owned
    }

    /// Fills `used_by_others`, and spares the hand-made items in it that we no longer desire.
    fn spare_shared_items(&mut self) {
        let snapshot = self.snapshot;
        let ours: BTreeMap<_, _> = self
            .all()
            .map(|item| (snapshot.position(&item.uuid), item))
            .collect();
        // In reverse order, each item comes before those that it links to.
        for item in ours.values().rev() {
            let serves_others = |referrer: &Item| {
                !ours.contains_key(&snapshot.position(&referrer.uuid))
                    && !shared::is_shared(referrer)
                    || self.used_by_others.contains(&*referrer.uuid)
            };
            if snapshot.referrers(&item.uuid).any(serves_others) {
                self.used_by_others.insert(&item.uuid);
            }
        }
        self.obsolete.retain(|KeyedItem { item, .. }| {
            Mark::on(item).is_some() || !self.used_by_others.contains(&*item.uuid)
        });
    }

    /// New items are appended, so an item gets back to the end only by being made again.
    fn recreate_misordered(&mut self) {
        let position = |item: &Item| self.snapshot.position(&item.uuid);
        for desired_item in &self.desired.items {
            let Some(&item) = self.current.get(&desired_item.key) else {
                continue;
            };
            if desired_item.after.iter().any(|key| {
                self.current
                    .get(key)
                    .is_none_or(|other| position(other) > position(item))
            }) {
                self.current.remove(&desired_item.key);
                self.obsolete.push(KeyedItem {
                    key: desired_item.key.clone(),
                    item,
                });
            }
        }
    }

    /// Whether the resource has or desires items in this service.
    pub fn uses(&self, service: &'static dyn Service) -> bool {
        self.desired.uses(service) || self.all().any(|item| item.kind.service == service)
    }

    /// A desired item as it will be saved, without its links. It has no UUID unless it exists.
    pub(crate) fn as_desired(&self, desired_item: &DesiredItem) -> Item {
        let kind = desired_item.kind;
        let mut item = match self.current.get(&desired_item.key) {
            Some(&current) => current.clone(),
            None => {
                let (desired, snapshot) = (self.desired, self.snapshot);
                let mut fields = kind.service.initial_fields(desired_item, desired, snapshot);
                let mark = desired.mark(kind, &self.record.owner_id, &desired_item.key);
                fields.insert(kind.mark.to_owned(), mark);
                let name = desired_item.name.clone();
                fields.extend(name.map(|name| ("name".to_owned(), name)));
                Item {
                    kind,
                    uuid: String::new(),
                    fields,
                }
            }
        };
        let managed = self.record.managed(desired_item);
        item.fields
            .extend(managed.map(|(field, value)| (field.to_owned(), value.to_owned())));
        item
    }

    /// All items that are ours.
    pub(crate) fn all(&self) -> impl Iterator<Item = &'a Item> + use<'a, '_> {
        let others = self
            .obsolete
            .iter()
            .map(|keyed| keyed.item)
            .chain(self.markers.iter().copied());
        self.current.values().copied().chain(others)
    }

    /// Whether an item without a mark looks like one of ours that is missing.
    pub(crate) fn lost_its_mark(&self, desired_item: &DesiredItem, item: &Item) -> bool {
        let named = |field: &&str| {
            item.get(field)
                == desired_item
                    .name
                    .as_deref()
                    .unwrap_or(desired_item.get(field))
        };
        // A rule has no name but its mark, so it is known by all that it matches and does.
        let is_same = |(field, value): (&String, &String)| field == NOTE || has(item, field, value);
        let is_alike = item.kind == desired_item.kind
            && !item.kind.mark_is_name
            && match item.kind.identity.contains(&item.kind.mark) {
                true => item.kind.switch.is_some() && desired_item.fields.iter().all(is_same),
                false => item.kind.identity.iter().all(named),
            };
        is_alike
            && !self.current.contains_key(&desired_item.key)
            && !self.is_empty()
            && Mark::on(item).is_none()
    }

    pub(crate) fn how_to_mark(&self, desired_item: &DesiredItem) -> String {
        let mark = self
            .desired
            .mark(desired_item.kind, &self.record.owner_id, &desired_item.key);
        format!(
            "If it is this resource's and its description was overwritten, start that with {mark:?} and a space again."
        )
    }

    /// The items that seem to have lost their mark, each with how to put that back.
    pub fn unmarked(&self) -> impl Iterator<Item = UnmarkedItem<'_>> {
        let missing = self
            .desired
            .items
            .iter()
            .filter(|desired_item| !self.current.contains_key(&desired_item.key));
        missing.filter_map(|desired_item| {
            let mut items = self.snapshot.unmarked();
            Some(UnmarkedItem {
                item: items.find(|item| self.lost_its_mark(desired_item, item))?,
                advice: self.how_to_mark(desired_item),
            })
        })
    }

    /// An item that this resource wants and another owner holds, who so has taken the resource over.
    pub(crate) fn taken_over(&self) -> Option<&MarkedItem<'a>> {
        let mut foreign = self.foreign.iter();
        foreign.find(|marked| self.desired.get(&marked.mark.key).is_some())
    }

    /// Whether the resource has nothing on this firewall.
    pub fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// Whether edits were saved and perhaps never activated.
    pub fn is_pending(&self) -> bool {
        !self.markers.is_empty()
    }
}
