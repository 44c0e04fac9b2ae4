//! What is refused before anything is saved.

use super::{Change, Failure, Operation};
use crate::mark::{Mark, Marker};
use crate::owned_items::{has, saved};
use crate::{ErrorKind, Firewall, Item, OwnedItems, Owner, Snapshot, Wanted, dnsmasq, haproxy};
use std::collections::BTreeSet;

const NOT_ADOPTED: &str = "A create adopts only the items that its configuration names, and never deletes the others. \
    Delete that item on the firewall if nothing needs it, or import the resource to manage all of its items.";

/// A change that may go ahead.
pub(super) struct Job<'a> {
    pub change: &'a Change,
    /// The owners whose items a create takes over.
    pub adopted: BTreeSet<String>,
    pub marker: Marker,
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
            .filter(|(mark, _)| self.adopted.contains(&mark.owner))
            .map(|(_, item)| item.to_string())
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
                for (mark, _) in &owned_items.foreign {
                    if prior_keys.contains(&mark.key) || owned_items.is_empty() {
                        return Err(job.other_owner(&mark.owner));
                    }
                }
            }
            Operation::Delete => {}
        }
        Ok(job)
    }
}

pub(super) fn all<'a>(
    changes: &[&'a Change],
    snapshot: &Snapshot,
    firewall: &Firewall,
) -> Result<Vec<Job<'a>>, Failure> {
    let admit = |(position, change): (usize, &&'a Change)| {
        Job::admit(change, snapshot, firewall).map_err(|kind| Failure::of(position, "", "", kind))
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
            check(wanted, owned_items, &others, firewall)
                .map_err(|(field, kind)| Failure::of(position, &wanted.key, &field, kind))?;
        }
        if let Some((key, item)) = owned_items
            .leftovers
            .iter()
            .find(|(_, item)| owned_items.used_by_others.contains(&*item.uuid))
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
            return Err(Failure::of(position, key, "", ErrorKind::Conflict(why)));
        }
        // What this change will have counts against the next.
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

/// Gives the field to blame with the trouble.
fn check(
    wanted: &Wanted,
    owned_items: &OwnedItems<'_>,
    others: &[Item],
    firewall: &Firewall,
) -> Result<(), (String, ErrorKind)> {
    let current = owned_items.current.get(&wanted.key).copied();
    if let Some(sample) = current.or_else(|| owned_items.snapshot.of(wanted.kind).next()) {
        refuse_missing_fields(wanted, sample)?;
    }
    // A clash that exists already is not this change's doing, and must not block it.
    let is_new = |field: &str| {
        let field = field.split('=').next().unwrap_or_default();
        current.is_none_or(|item| {
            !has(item, field, wanted.get(field)) || !has(item, "enabled", wanted.get("enabled"))
        })
    };
    let conflict = |(field, why): (String, String)| Err((field, ErrorKind::Conflict(why)));
    let mut foreign = owned_items.foreign.iter();
    if let Some((_, item)) = foreign.find(|(mark, _)| mark.key == wanted.key) {
        let why =
            format!("The {item} is left from an earlier resource of this name. {NOT_ADOPTED}");
        return conflict((String::new(), why));
    }
    if let Some(found) =
        haproxy::obstacle(wanted, owned_items, firewall).filter(|(field, _)| is_new(field))
    {
        return conflict(found);
    }
    for other in others
        .iter()
        .filter(|other| other.kind.name == wanted.kind.name)
    {
        // An item with our own mark is here only if it is a clone.
        let is_resources = Mark::on(other)
            .is_some_and(|mark| !mark.is_of(owned_items.stack.r#type, &owned_items.stack.name));
        let is_foreign = owned_items
            .foreign
            .iter()
            .any(|(_, item)| item.uuid == other.uuid);
        let whose = if is_resources {
            "another harmony resource's"
        } else if is_foreign {
            "an earlier resource's"
        } else {
            "the hand-made"
        };
        let clashes = haproxy::clash(wanted, other, current.is_none())
            .into_iter()
            .chain(
                dnsmasq::clashes(wanted, other, is_resources)
                    .into_iter()
                    .map(|(field, what)| (field.to_owned(), what)),
            );
        if let Some((field, what)) = clashes.into_iter().find(|(field, _)| is_new(field)) {
            let advice = match Mark::on(other) {
                Some(_) if is_resources => {
                    format!(
                        "Its mark is {}. To move this, take it out of that resource and apply that first.",
                        other.get(other.kind.mark)
                    )
                }
                Some(_) if is_foreign => NOT_ADOPTED.to_owned(),
                None if owned_items.lost_its_mark(wanted, other) => owned_items.how_to_mark(wanted),
                None if wanted.kind == &haproxy::FRONTEND => {
                    format!(
                        "Change one of the two or, to manage that frontend, import it with the id {:?}.",
                        other.get("name")
                    )
                }
                _ => "Change or remove one of the two.".to_owned(),
            };
            return conflict((
                field,
                format!("{what} is held by {whose} {other}. {advice}"),
            ));
        }
    }
    Ok(())
}

/// The API ignores a field that it does not know, so the setting would silently have no effect.
pub(super) fn refuse_missing_fields(
    wanted: &Wanted,
    sample: &Item,
) -> Result<(), (String, ErrorKind)> {
    let missing = wanted
        .fields
        .iter()
        .find(|(field, value)| saved(sample, field).is_none() && !has(sample, field, value));
    missing.map_or(Ok(()), |(field, _)| {
        Err((
            field.clone(),
            ErrorKind::TooOld(format!("the field {field} of a {}", wanted.kind.name)),
        ))
    })
}
