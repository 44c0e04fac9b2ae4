//! What is refused before anything is saved.

use super::{Change, Failure, Operation};
use crate::compare::{has, saved};
use crate::mark::{Mark, Marker};
use crate::owned_items::MarkedItem;
use crate::service::{Conflict, ItemPair};
use crate::{DesiredItem, ErrorKind, Firewall, Item, KeyedItem, OwnedItems, Service, Snapshot};
use harmony_engine::ObjectInfo;
use std::collections::BTreeSet;

const NOT_ADOPTED: &str = "A create adopts only the items that its configuration names, and never deletes the others. \
    Delete that item on the firewall if nothing needs it, or import the resource to manage all of its items.";

/// A change that may go ahead.
pub(super) struct AdmittedChange<'a> {
    pub change: &'a Change,
    pub marker: Marker,
    /// The services in which the resource has or desires items.
    pub services: Vec<&'static dyn Service>,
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
        let services = change.layout.desired.services.iter().copied();
        admitted.services = services
            .filter(|service| owned_items.uses(*service))
            .collect();
        Ok(admitted)
    }
}

/// Admits all changes, or fails for the first that has the wrong owner, or conflicts with another item.
pub(super) fn all<'a>(
    changes: &[&'a Change],
    snapshot: &Snapshot,
    firewall: &Firewall,
) -> Result<Vec<AdmittedChange<'a>>, Failure> {
    let admit = |(position, change): (usize, &&'a Change)| {
        AdmittedChange::admit(change, snapshot).map_err(|kind| Failure::of_change(position, kind))
    };
    let batch = changes
        .iter()
        .enumerate()
        .map(admit)
        .collect::<Result<Vec<_>, _>>()?;
    let owned_items: Vec<_> = batch
        .iter()
        .map(|admitted| admitted.owned_items(snapshot))
        .collect();
    let ours: BTreeSet<_> = owned_items
        .iter()
        .flat_map(OwnedItems::all)
        .map(|item| &item.uuid)
        .collect();
    let mut others: Vec<_> = snapshot
        .items
        .iter()
        .filter(|item| !ours.contains(&item.uuid))
        .cloned()
        .collect();
    for (position, owned_items) in owned_items.iter().enumerate() {
        for desired_item in &owned_items.desired.items {
            check(position, desired_item, owned_items, &others, firewall)?;
        }
        if let Some(KeyedItem { key, item }) = owned_items
            .obsolete
            .iter()
            .find(|keyed| owned_items.used_by_others.contains(&*keyed.item.uuid))
        {
            let users = others.iter().filter(|other| {
                other.linked().any(|uuid| {
                    owned_items.used_by_others.contains(uuid) && ours.contains(&uuid.to_owned())
                })
            });
            let rule = (!snapshot.in_rules.is_empty()).then(|| "a rule".to_owned());
            let users = users
                .map(ToString::to_string)
                .next()
                .or(rule)
                .unwrap_or_default();
            let why = format!(
                "Our {item} is no longer wanted, but is used through {users}, which is not this resource's. Unlink it first."
            );
            return Err(Failure::of_item(
                position,
                key,
                "",
                ErrorKind::Conflict(why),
            ));
        }
        // The items that this change will have can conflict with those of the next change.
        others.extend(owned_items.desired.items.iter().map(|desired_item| {
            let mut fields = desired_item.fields.clone();
            fields.extend(
                desired_item
                    .name
                    .clone()
                    .map(|name| ("name".to_owned(), name)),
            );
            fields.insert(
                desired_item.kind.mark.to_owned(),
                owned_items.desired.mark(
                    desired_item.kind,
                    &owned_items.record.owner_id,
                    &desired_item.key,
                ),
            );
            Item {
                kind: desired_item.kind,
                uuid: String::new(),
                fields,
            }
        }));
    }
    Ok(batch)
}

/// Fails if the firewall cannot take one desired item of the change at `position`.
fn check(
    position: usize,
    desired_item: &DesiredItem,
    owned_items: &OwnedItems<'_>,
    others: &[Item],
    firewall: &Firewall,
) -> Result<(), Failure> {
    let (service, current) = (
        desired_item.kind.service,
        owned_items.current.get(&desired_item.key).copied(),
    );
    if let Some(sample) = current.or_else(|| owned_items.snapshot.of(desired_item.kind).next()) {
        refuse_missing_fields(position, desired_item, sample)?;
    }
    // A conflict that exists already is not caused by this change, and must not block it.
    let is_new = |conflict: &Conflict| {
        let field = conflict.field.split('=').next().unwrap_or_default();
        current.is_none_or(|item| {
            !has(item, field, desired_item.get(field))
                || !has(item, "enabled", desired_item.get("enabled"))
        })
    };
    let refuse = |field: &str, why| {
        Err(Failure::of_item(
            position,
            &desired_item.key,
            field,
            ErrorKind::Conflict(why),
        ))
    };
    let mut foreign = owned_items.foreign.iter();
    if let Some(MarkedItem { item, .. }) =
        foreign.find(|marked| marked.mark.key == desired_item.key)
    {
        return refuse(
            "",
            format!("The {item} is left from an earlier resource of this name. {NOT_ADOPTED}"),
        );
    }
    if let Some(conflict) = service
        .firewall_conflict(desired_item, owned_items.snapshot, firewall)
        .filter(is_new)
    {
        return refuse(&conflict.field, conflict.description);
    }
    for other in others
        .iter()
        .filter(|other| other.kind == desired_item.kind)
    {
        let pair = ItemPair {
            desired_item,
            is_new: current.is_none(),
            other,
            is_another_resources: Mark::on(other).is_some_and(|mark| {
                !mark.is_of(owned_items.desired.r#type, &owned_items.desired.name)
            }),
        };
        if let Some(conflict) = service.item_conflicts(&pair).into_iter().find(is_new) {
            let holder = describe_holder(&pair, owned_items);
            return refuse(
                &conflict.field,
                format!("{} is held by {holder}", conflict.description),
            );
        }
    }
    Ok(())
}

/// Names the other item of a conflict and its owner, and says what to do.
fn describe_holder(pair: &ItemPair<'_>, owned_items: &OwnedItems<'_>) -> String {
    let ItemPair {
        desired_item,
        other,
        ..
    } = pair;
    if pair.is_another_resources {
        return format!(
            "another harmony resource's {other}. Its mark is {}. To move this, take it out of that resource and apply that first. If this resource replaces that one, remove `create_before_destroy`.",
            other.get(other.kind.mark)
        );
    }
    if owned_items
        .foreign
        .iter()
        .any(|marked| marked.item.uuid == other.uuid)
    {
        return format!("an earlier resource's {other}. {NOT_ADOPTED}");
    }
    // An item that has our mark and comes this far is a clone, which cannot be imported.
    let advice = match (Mark::on(other), other.kind.service.import_id(other)) {
        (None, _) if owned_items.lost_its_mark(desired_item, other) => {
            owned_items.how_to_mark(desired_item)
        }
        (None, Some(id)) => format!(
            "Change one of the two or, to manage that {}, import it with the id {id:?}.",
            other.kind.name
        ),
        _ => "Change or remove one of the two.".to_owned(),
    };
    format!("the hand-made {other}. {advice}")
}

/// Fails if `sample` lacks a desired field. The API ignores a field that it does not know, so the setting would silently
/// have no effect.
pub(super) fn refuse_missing_fields(
    position: usize,
    desired_item: &DesiredItem,
    sample: &Item,
) -> Result<(), Failure> {
    for (field, value) in &desired_item.fields {
        if saved(sample, field).is_none() && !has(sample, field, value) {
            let kind =
                ErrorKind::TooOld(format!("the field {field} of a {}", desired_item.kind.name));
            return Err(Failure::of_item(position, &desired_item.key, field, kind));
        }
    }
    Ok(())
}
