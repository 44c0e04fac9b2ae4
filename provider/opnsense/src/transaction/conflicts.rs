//! Items that cannot be saved beside the others. Nothing here does I/O.

use super::Failure;
use super::admit::AdmittedChange;
use super::sharing::Memberships;
use crate::compare::{has, saved};
use crate::haproxy::shared;
use crate::owned_items::MarkedItem;
use crate::service::{Conflict, ItemPair};
use crate::{DesiredItem, ErrorKind, Firewall, Item, KeyedItem, Mark, OwnedItems, Snapshot};
use std::collections::BTreeSet;

const NOT_ADOPTED: &str = "A create adopts only the items that its configuration names, and never deletes the others. \
    Delete that item on the firewall if nothing needs it, or import the resource to manage all of its items.";

/// Fails for the first change that conflicts with another item, or would delete one that others use.
pub(super) fn refuse(
    batch: &[AdmittedChange<'_>],
    snapshot: &Snapshot,
    firewall: &Firewall,
) -> Result<(), Failure> {
    let owned: Vec<_> = batch.iter().map(|it| it.owned_items(snapshot)).collect();
    let memberships = Memberships::desired(batch, snapshot);
    let shared: Vec<_> = memberships.frontends(snapshot).collect();
    let shared: Vec<_> = shared
        .iter()
        .map(|(frontend, membership)| (membership.position, frontend.items(snapshot)))
        .collect();
    let all: Vec<_> = (owned.iter().enumerate())
        .chain(shared.iter().map(|(position, items)| (*position, items)))
        .collect();

    let ours = all.iter().flat_map(|(_, owned_items)| owned_items.all());
    let ours: BTreeSet<_> = ours.map(|item| &item.uuid).collect();
    let outside = || snapshot.items.iter().filter(|it| !ours.contains(&it.uuid));
    let as_desired = |(_, owned_items): &(usize, &OwnedItems<'_>)| {
        let desired = owned_items.desired.items.iter();
        Vec::from_iter(desired.map(|it| owned_items.as_desired(it)))
    };
    let desired: Vec<_> = all.iter().map(as_desired).collect();
    for (index, &(position, owned_items)) in all.iter().enumerate() {
        // Of two new items that conflict, the later one is refused.
        let earlier = desired[..index].iter().flatten();
        let later = desired[index + 1..].iter().flatten();
        let others: Vec<_> = outside()
            .chain(earlier)
            .chain(later.filter(|item| !item.uuid.is_empty()))
            .collect();
        for desired_item in &owned_items.desired.items {
            check(position, desired_item, owned_items, &others, firewall)?;
        }
        refuse_deleting_used(position, owned_items, outside())?;
    }
    Ok(())
}

fn refuse_deleting_used<'a>(
    position: usize,
    owned_items: &OwnedItems<'_>,
    mut others: impl Iterator<Item = &'a Item>,
) -> Result<(), Failure> {
    let is_used = |uuid: &str| owned_items.used_by_others.contains(uuid);
    let mut obsolete = owned_items.obsolete.iter();
    let Some(KeyedItem { key, item }) = obsolete.find(|keyed| is_used(&keyed.item.uuid)) else {
        return Ok(());
    };
    let user = others.find(|other| other.linked().any(is_used));
    let user = user.map_or("another item".to_owned(), ToString::to_string);
    let why = format!(
        "Our {item} is no longer wanted, but is used through {user}, which is not this resource's. Unlink it first."
    );
    Err(Failure::of_item(
        position,
        key,
        "",
        ErrorKind::Conflict(why),
    ))
}

/// Fails if the firewall cannot take one desired item of the change at `position`.
fn check(
    position: usize,
    desired_item: &DesiredItem,
    owned_items: &OwnedItems<'_>,
    others: &[&Item],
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
            let mut fields = desired_item.fields.iter();
            field.is_empty() && fields.any(|(field, value)| !has(item, field, value))
                || !has(item, field, desired_item.get(field))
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
        .filter(|other| other.kind.service == service && !other.is_marker())
    {
        let pair = ItemPair {
            desired_item,
            desired: owned_items.desired,
            is_new: current.is_none(),
            other,
            is_another_resources: Mark::on(other).is_some_and(|mark| {
                !mark.is_of(
                    owned_items.desired.scope.mark_type,
                    &owned_items.desired.name,
                )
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
    if shared::is_shared(other) {
        return format!(
            "the {other}, which clusters share by `public_hosts`. Set `public_hosts` here too, or choose another address."
        );
    }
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
