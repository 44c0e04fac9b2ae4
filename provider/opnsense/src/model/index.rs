//! Look-ups in a snapshot, so that the work for one resource does not grow with the items of others.

use super::{Item, Snapshot};
use crate::Mark;
use crate::mark::resource_digest;
use crate::owned_items::MarkedItem;
use std::collections::HashMap;

/// Positions in [`Snapshot::items`]. Each list is in ascending order.
#[derive(Clone, Debug, Default)]
pub(super) struct Index {
    by_uuid: HashMap<String, usize>,
    /// By the digest of the resource that the mark names.
    marked: HashMap<String, Vec<(Mark, usize)>>,
    unmarked: Vec<usize>,
    /// By UUID, the items that link to it.
    referrers: HashMap<String, Vec<usize>>,
}

impl Snapshot {
    /// Appends an item.
    pub(super) fn push(&mut self, item: Item) {
        let (index, position) = (&mut self.index, self.items.len());
        index.by_uuid.entry(item.uuid.clone()).or_insert(position);
        match Mark::on(&item) {
            Some(mark) => {
                let marked = index.marked.entry(mark.resource.clone()).or_default();
                marked.push((mark, position));
            }
            None => index.unmarked.push(position),
        }
        for uuid in item.linked() {
            let referrers = index.referrers.entry(uuid.to_owned()).or_default();
            referrers.push(position);
        }
        self.items.push(item);
    }

    /// Where the item with this UUID is in [`Snapshot::items`].
    pub(crate) fn position(&self, uuid: &str) -> Option<usize> {
        self.index.by_uuid.get(uuid).copied()
    }

    /// The item with this UUID.
    pub fn find(&self, uuid: &str) -> Option<&Item> {
        self.items.get(self.position(uuid)?)
    }

    /// As [`Snapshot::marked`], with the copies and the whole marks.
    pub(crate) fn all_marked(&self, r#type: &str, name: &str) -> Vec<MarkedItem<'_>> {
        let marked = self.index.marked.get(&resource_digest(r#type, name));
        let with_item = |(mark, position): &(Mark, usize)| MarkedItem {
            mark: mark.clone(),
            item: &self.items[*position],
        };
        marked.into_iter().flatten().map(with_item).collect()
    }

    /// The items that carry no mark.
    pub(crate) fn unmarked(&self) -> impl Iterator<Item = &Item> {
        let positions = self.index.unmarked.iter();
        positions.map(|&position| &self.items[position])
    }

    /// The items that link directly to the one with this UUID.
    pub(crate) fn referrers(&self, uuid: &str) -> impl Iterator<Item = &Item> {
        let positions = self.index.referrers.get(uuid).into_iter().flatten();
        positions.map(|&position| &self.items[position])
    }
}
