//! What a firewall has, and what the engine is told of it.

use super::filter_warnings::FilterFacts;
use super::{Layout, Opnsense};
use crate::owners::WHOLE_RESOURCE;
use crate::{OwnedItems, Service, Snapshot};
use harmony_engine::ObjectInfo;
use harmony_engine::backend::{Access, Observed, Query};
use std::collections::BTreeSet;
use std::sync::Arc;

/// A resource's services, as last observed.
#[derive(Default)]
pub struct Live {
    /// All that they have saved, whoever the owner.
    pub snapshot: Arc<Snapshot>,
    /// The firewall's name in the configuration.
    pub(super) firewall: String,
    /// Whether changes go on to the peer of a pair.
    pub(super) syncs_peer: bool,
    /// Read only by a refresh.
    pub(super) filter_facts: FilterFacts,
    /// The services that were asked, and do not run.
    pub(super) stopped: Vec<&'static dyn Service>,
    /// Whether a transaction has just confirmed that the desired items are live.
    pub(super) is_applied: bool,
    /// The UUIDs of the items that the engine counts as the resource's.
    pub(super) ours: BTreeSet<String>,
    /// The other owners of items with the resource's type and name.
    pub(super) owners: Vec<ObjectInfo>,
}

impl Live {
    pub(super) fn owned_items<'a>(&'a self, layout: &'a Layout) -> OwnedItems<'a> {
        OwnedItems::of(layout, &self.snapshot, &|object| {
            self.ours.contains(&object.uid)
        })
    }

    /// Describes the resource's items for the engine. Clones made by hand are nobody's, and are left out.
    pub(super) fn describe(
        mut self,
        query: &Query<'_, Opnsense>,
        access: Access,
    ) -> Observed<Self> {
        let layout = query.layout;
        let mut infos = layout.describe(&self.snapshot);
        let kept = infos.values().filter(|object| (query.keep)(object));
        self.ours = kept.map(|object| object.uid.clone()).collect();
        self.owners = layout.other_owners(&self.snapshot);

        let owned_items = self.owned_items(layout);
        let is_create = matches!(access, Access::Create(_));
        let mut objects = Vec::new();
        // An update that has no item left must not start a second resource under the same name.
        if is_create || query.before.is_some() && owned_items.is_empty() {
            objects.clone_from(&self.owners);
        }
        let ours = owned_items
            .all()
            .filter_map(|item| infos.remove(&*item.uuid));
        let shows_markers = !is_create && access != Access::Read;
        objects.extend(ours.filter(|object| shows_markers || object.key != WHOLE_RESOURCE));

        // An adoption leaves the items that it does not name. If an update comes to name one of
        // them, that is a conflict, and no sign that the resource was taken over.
        let applied = &query.before.unwrap_or(layout).desired;
        let foreign = owned_items.foreign.iter().filter(|marked| {
            !marked.mark.is_marker() && (is_create || applied.get(&marked.mark.key).is_some())
        });
        objects.extend(foreign.filter_map(|marked| infos.remove(&*marked.item.uuid)));
        Observed {
            live: self,
            objects,
        }
    }
}
