//! Reading from the marks who holds which item, in the engine's terms. Nothing here decides or writes.

use crate::backend::Layout;
use crate::mark::Marker;
use crate::owned_items::MarkedItem;
use crate::{Item, Mark, Snapshot};
use harmony_engine::ObjectInfo;
use std::collections::{BTreeMap, HashMap};

/// The engine's key for a resource as a whole, and for its markers. No item is part of every
/// configuration, so this is the name under which two resources of one type and name always meet.
pub(crate) const WHOLE_RESOURCE: &str = "resource";

impl Layout {
    /// The items that carry this resource's type and name, whoever the owner.
    pub(crate) fn marked<'a>(&self, snapshot: &'a Snapshot) -> Vec<MarkedItem<'a>> {
        snapshot.all_marked(self.desired.scope.mark_type, &self.desired.name)
    }

    /// One item, with this key and owner.
    pub(crate) fn info(&self, item: &Item, key: &str, owner_id: &str) -> ObjectInfo {
        ObjectInfo {
            key: key.to_owned(),
            title: item.to_string(),
            uid: item.uuid.clone(),
            owner_id: owner_id.to_owned(),
            resource: self.header.resource(),
            ..ObjectInfo::default()
        }
    }

    /// By UUID, the items that carry this resource's type and name, or that its import recorded.
    ///
    /// An item that an unfinished create has begun to adopt from this resource still has this
    /// resource's owner id here, since no state holds that create.
    pub(crate) fn describe<'a>(&self, snapshot: &'a Snapshot) -> HashMap<&'a str, ObjectInfo> {
        let (marked, our_id) = (self.marked(snapshot), &self.record.owner_id);
        let adoption_marker = Some(Marker::From(our_id.clone()));
        let adopting_owners: Vec<_> = marked
            .iter()
            .filter(|marked| Marker::parse(&marked.mark.key) == adoption_marker)
            .map(|marked| &marked.mark.owner)
            .collect();
        let imported_as = self.record.imported_keys();
        let mut infos = HashMap::new();
        for MarkedItem { mark, item } in &marked {
            let key = if mark.is_marker() {
                WHOLE_RESOURCE
            } else {
                &mark.key
            };
            let info = match imported_as(item) {
                Some(key) => self.info(item, key, &mark.owner),
                None if adopting_owners.contains(&&mark.owner) => self.info(item, key, our_id),
                None => self.info(item, key, &mark.owner),
            };
            infos.insert(&*item.uuid, info);
        }
        let imported = self.record.imported_uuids();
        for item in imported.filter_map(|uuid| snapshot.find(uuid)) {
            if Mark::on(item).is_none()
                && let Some(key) = imported_as(item)
            {
                infos.insert(&*item.uuid, self.info(item, key, ""));
            }
        }
        infos
    }

    /// One [`WHOLE_RESOURCE`] for each other owner id under this resource's type and name.
    ///
    /// An owner is unfinished if it has the marker of a create, or has nothing but markers. The
    /// items of an adoption that did not finish are still those of a finished resource.
    pub(crate) fn other_owners(&self, snapshot: &Snapshot) -> Vec<ObjectInfo> {
        let mut keys_by_owner = BTreeMap::<String, Vec<String>>::new();
        for MarkedItem { mark, .. } in self.marked(snapshot) {
            keys_by_owner.entry(mark.owner).or_default().push(mark.key);
        }
        keys_by_owner.remove(&self.record.owner_id);
        let describe = |(owner_id, keys): (String, Vec<String>)| {
            let (mut has_items, mut is_creating, mut beats) = (false, false, Vec::new());
            for key in keys {
                match Marker::parse(&key) {
                    None => has_items = true,
                    Some(Marker::Pending) => {}
                    Some(marker) => {
                        is_creating |= marker == Marker::Unfinished;
                        beats.push(key);
                    }
                }
            }
            let is_unfinished = is_creating || !has_items;
            ObjectInfo {
                key: WHOLE_RESOURCE.to_owned(),
                title: format!("{} {:?}", self.header.type_name, self.header.name),
                resource: self.header.resource(),
                unfinished_creates: is_unfinished
                    .then(|| owner_id.clone())
                    .into_iter()
                    .collect(),
                heartbeat: (!beats.is_empty()).then(|| format!("{owner_id}:{}", beats.join(","))),
                owner_id,
                ..ObjectInfo::default()
            }
        };
        keys_by_owner.into_iter().map(describe).collect()
    }
}
