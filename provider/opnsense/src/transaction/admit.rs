//! Checking under the write lock that a change is still the owner's to make.

use super::{Change, Failure, Operation};
use crate::haproxy::{Bind, shared};
use crate::mark::{Mark, Marker};
use crate::owned_items::MarkedItem;
use crate::{ErrorKind, Item, OwnedItems, Service, Snapshot, service};
use harmony_engine::ObjectInfo;
use std::collections::BTreeSet;

/// A change that may go ahead.
pub(super) struct AdmittedChange<'a> {
    pub change: &'a Change,
    pub marker: Marker,
    /// The services in which the resource has or desires items.
    pub services: Vec<&'static dyn Service>,
    /// The addresses of the shared frontends on which it has or desires rules.
    pub shared_binds: BTreeSet<Bind>,
}

impl<'a> AdmittedChange<'a> {
    pub fn owned_items<'s>(&self, snapshot: &'s Snapshot) -> OwnedItems<'s>
    where
        'a: 's,
    {
        let Change {
            layout, ownership, ..
        } = self.change;
        OwnedItems::of(layout, snapshot, &|object| ownership.owns(object))
    }

    /// Whether an item has the owner id of this change.
    pub fn has_marked(&self, item: &Item) -> bool {
        Mark::on(item).is_some_and(|mark| mark.owner == self.change.ownership.owner_id)
    }

    /// The error for finding one of the resource's items with another owner's mark.
    pub fn other_owner(&self, item: &Item, mark: &Mark) -> ErrorKind {
        let object = self.change.layout.info(item, &mark.key, &mark.owner);
        ErrorKind::OtherOwner(self.change.ownership.not_ours(&object))
    }

    /// The marker of a create that adopts from these owners. It names the finished owner, if there is one.
    fn create_marker(owners: &[ObjectInfo], owned_items: &OwnedItems<'_>) -> Marker {
        let holder = owned_items.current.values().find_map(|item| Mark::on(item));
        // Of several finished owners, the one who holds the desired items is the one who loses them.
        owners
            .iter()
            .filter(|owner| owner.unfinished_creates.is_empty())
            .max_by_key(|owner| {
                holder
                    .as_ref()
                    .is_some_and(|mark| mark.owner == owner.owner_id)
            })
            .map_or(Marker::Unfinished, |owner| {
                Marker::From(owner.owner_id.clone())
            })
    }

    /// The engine has judged an earlier snapshot, without the write lock. This fails if its verdict no longer holds.
    fn admit(change: &'a Change, snapshot: &Snapshot) -> Result<Self, ErrorKind> {
        let mut admitted = Self {
            change,
            marker: Marker::Pending,
            services: Vec::new(),
            shared_binds: BTreeSet::new(),
        };
        let owned_items = admitted.owned_items(snapshot);
        match &change.operation {
            Operation::Create { judged } => {
                let owners = change.layout.other_owners(snapshot);
                let is_adopted = |owner| judged.contains(owner) && change.ownership.owns(owner);
                if !owners.iter().all(is_adopted) {
                    return Err(ErrorKind::BeingCreated);
                }
                admitted.marker = Self::create_marker(&owners, &owned_items);
            }
            Operation::Update { prior_keys } => {
                for MarkedItem { mark, item } in &owned_items.foreign {
                    if prior_keys.contains(&mark.key) || owned_items.is_empty() {
                        return Err(admitted.other_owner(item, mark));
                    }
                }
            }
            Operation::Delete => {}
        }
        let desired = &change.layout.desired;
        // A killed run may have deleted the last item in a service, and not reloaded it.
        admitted.services = service::select(|service| {
            owned_items.uses(service) || owned_items.is_pending() && desired.involves(service)
        });
        let obsolete = owned_items.obsolete.iter().map(|keyed| &*keyed.key);
        let keys = desired.keys().chain(obsolete);
        admitted.shared_binds = keys.filter_map(shared::bind_of).collect();
        Ok(admitted)
    }
}

/// Admits all changes, or fails for the first that has the wrong owner.
pub(super) fn all<'a>(
    changes: &[&'a Change],
    snapshot: &Snapshot,
) -> Result<Vec<AdmittedChange<'a>>, Failure> {
    let admit = |(position, change): (usize, &&'a Change)| {
        AdmittedChange::admit(change, snapshot).map_err(|kind| Failure::of_change(position, kind))
    };
    changes.iter().enumerate().map(admit).collect()
}
