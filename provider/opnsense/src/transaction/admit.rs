//! What is refused before anything is saved.

use super::{Change, Failure, Operation};
use crate::compare::{has, saved};
use crate::mark::{Mark, Marker};
use crate::owned_items::MarkedItem;
use crate::service::{Conflict, ItemPair};
use crate::{ErrorKind, Firewall, Item, KeyedItem, OwnedItems, Owner, Service, Snapshot, Wanted};
use std::collections::BTreeSet;

const NOT_ADOPTED: &str = "A create adopts only the items that its configuration names, and never deletes the others. \
    Delete that item on the firewall if nothing needs it, or import the resource to manage all of its items.";

/// A change that may go ahead.
pub(super) struct Job<'a> {
    pub change: &'a Change,
    /// The owners whose items a create takes over.
    pub adopted: BTreeSet<String>,
    pub marker: Marker,
    /// The services in which the resource has or desires items.
    pub services: Vec<&'static dyn Service>,
}

impl<'a> Job<'a> {
    pub fn owned_items<'s>(&self, snapshot: &'s Snapshot) -> OwnedItems<'s>
    where
        'a: 's,
    {
        OwnedItems::with_owners(
            &self.change.stack,
            &self.change.ownership,
            snapshot,
            &self.adopted,
        )
    }

    /// Whether an item has the owner id of this change.
    pub fn has_marked(&self, item: &Item) -> bool {
        Mark::on(item).is_some_and(|mark| mark.owner == self.change.ownership.owner_id)
    }

    /// The resource's owners other than this change's.
    pub fn other_owners(&self, snapshot: &Snapshot) -> Vec<Owner> {
        let mut owners = snapshot.owners(&self.change.stack);
        owners.retain(|owner| owner.id != self.change.ownership.owner_id);
        owners
    }

    /// The error for finding the resource's items with this other owner.
    pub fn other_owner(&self, theirs: &str) -> ErrorKind {
        ErrorKind::OtherOwner {
            ours: self.change.ownership.owner_id.clone(),
            theirs: theirs.to_owned(),
        }
    }

    /// The names of the adopted owners' items that this change leaves alone.
    pub fn not_adopted(&self, snapshot: &Snapshot) -> Vec<String> {
        let foreign = self.owned_items(snapshot).foreign.into_iter();
        foreign
            .filter(|marked| self.adopted.contains(&marked.mark.owner))
            .map(|marked| marked.item.to_string())
            .collect()
    }

    fn admit(
        change: &'a Change,
        snapshot: &Snapshot,
        firewall: &Firewall,
    ) -> Result<Self, ErrorKind> {
        let mut job = Self {
            change,
            adopted: BTreeSet::new(),
            marker: Marker::Pending,
            services: Vec::new(),
        };
        let owned_items = job.owned_items(snapshot);
        if owned_items.is_empty()
            && change
                .home
                .as_ref()
                .is_some_and(|home| *home != firewall.identity())
        {
            return Err(ErrorKind::WrongTarget(firewall.identity()));
        }
        match &change.operation {
            Operation::Create { adopted } => {
                let owners = job.other_owners(snapshot);
                if !owners.iter().all(|owner| adopted.contains(owner)) {
                    return Err(ErrorKind::AlreadyExists(owners));
                }
                // Of several finished owners, the one who holds the wanted items is the one who loses them.
                let finished = owners.iter().filter(|owner| owner.is_finished);
                job.marker = finished
                    .max_by_key(|owner| Some(&*owner.id) == owned_items.other_owner())
                    .map_or(Marker::Unfinished, |owner| Marker::From(owner.id.clone()));
                job.adopted = owners.into_iter().map(|owner| owner.id).collect();
            }
            Operation::Update { prior_keys } => {
                for MarkedItem { mark, .. } in &owned_items.foreign {
                    if prior_keys.contains(&mark.key) || owned_items.is_empty() {
                        return Err(job.other_owner(&mark.owner));
                    }
                }
            }
            Operation::Delete => {}
        }
        let owned_items = job.owned_items(snapshot);
        let services = change.stack.services.iter().copied();
        job.services = services
            .filter(|service| owned_items.uses(*service))
            .collect();
        Ok(job)
    }
}

/// Admits all changes, or fails for the first that has the wrong owner or firewall, or conflicts with another item.
pub(super) fn all<'a>(
    changes: &[&'a Change],
    snapshot: &Snapshot,
    firewall: &Firewall,
) -> Result<Vec<Job<'a>>, Failure> {
    let admit = |(position, change): (usize, &&'a Change)| {
        Job::admit(change, snapshot, firewall).map_err(|kind| Failure::of_change(position, kind))
    };
    let jobs = changes
        .iter()
        .enumerate()
        .map(admit)
        .collect::<Result<Vec<_>, _>>()?;
    let owned_items: Vec<_> = jobs.iter().map(|job| job.owned_items(snapshot)).collect();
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
        for wanted in &owned_items.stack.items {
            check(position, wanted, owned_items, &others, firewall)?;
        }
        if let Some(KeyedItem { key, item }) = owned_items
            .leftovers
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
        others.extend(owned_items.stack.items.iter().map(|wanted| {
            let mut fields = wanted.fields.clone();
            fields.extend(wanted.name.clone().map(|name| ("name".to_owned(), name)));
            fields.insert(
                wanted.kind.mark.to_owned(),
                owned_items
                    .stack
                    .mark(wanted.kind, &owned_items.ownership.owner_id, &wanted.key),
            );
            Item {
                kind: wanted.kind,
                uuid: String::new(),
                fields,
            }
        }));
    }
    Ok(jobs)
}

/// Fails if the firewall cannot take one desired item of the change at `position`.
fn check(
    position: usize,
    wanted: &Wanted,
    owned_items: &OwnedItems<'_>,
    others: &[Item],
    firewall: &Firewall,
) -> Result<(), Failure> {
    let (service, current) = (
        wanted.kind.service,
        owned_items.current.get(&wanted.key).copied(),
    );
    if let Some(sample) = current.or_else(|| owned_items.snapshot.of(wanted.kind).next()) {
        refuse_missing_fields(position, wanted, sample)?;
    }
    // A conflict that exists already is not caused by this change, and must not block it.
    let is_new = |conflict: &Conflict| {
        let field = conflict.field.split('=').next().unwrap_or_default();
        current.is_none_or(|item| {
            !has(item, field, wanted.get(field)) || !has(item, "enabled", wanted.get("enabled"))
        })
    };
    let refuse = |field: &str, why| {
        Err(Failure::of_item(
            position,
            &wanted.key,
            field,
            ErrorKind::Conflict(why),
        ))
    };
    let mut foreign = owned_items.foreign.iter();
    if let Some(MarkedItem { item, .. }) = foreign.find(|marked| marked.mark.key == wanted.key) {
        return refuse(
            "",
            format!("The {item} is left from an earlier resource of this name. {NOT_ADOPTED}"),
        );
    }
    if let Some(conflict) = service
        .firewall_conflict(wanted, owned_items.snapshot, firewall)
        .filter(is_new)
    {
        return refuse(&conflict.field, conflict.description);
    }
    for other in others.iter().filter(|other| other.kind == wanted.kind) {
        let pair = ItemPair {
            wanted,
            is_new: current.is_none(),
            other,
            is_another_resources: Mark::on(other)
                .is_some_and(|mark| !mark.is_of(owned_items.stack.r#type, &owned_items.stack.name)),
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
    let ItemPair { wanted, other, .. } = pair;
    if pair.is_another_resources {
        return format!(
            "another harmony resource's {other}. Its mark is {}. To move this, take it out of that resource and apply that first.",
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
        (None, _) if owned_items.lost_its_mark(wanted, other) => owned_items.how_to_mark(wanted),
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
    wanted: &Wanted,
    sample: &Item,
) -> Result<(), Failure> {
    for (field, value) in &wanted.fields {
        if saved(sample, field).is_none() && !has(sample, field, value) {
            let kind = ErrorKind::TooOld(format!("the field {field} of a {}", wanted.kind.name));
            return Err(Failure::of_item(position, &wanted.key, field, kind));
        }
    }
    Ok(())
}
