//! What is refused before anything is saved.

use super::{Change, Failure};
use crate::holdings::{has, saved};
use crate::mark::{Mark, Marker};
use crate::{Firewall, Holdings, Item, Snapshot, Trouble, Wanted, dnsmasq, haproxy};
use std::collections::BTreeSet;

/// A change that may go ahead.
pub(super) struct Job<'a> {
    pub change: &'a Change,
    /// The owners whose items a create takes over.
    pub adopted: BTreeSet<String>,
    pub marker: Marker,
}

impl<'a> Job<'a> {
    pub fn holdings<'s>(&self, snapshot: &'s Snapshot) -> Holdings<'s>
    where
        'a: 's,
    {
        Holdings::with_owners(
            &self.change.stack,
            &self.change.tenure,
            snapshot,
            &self.adopted,
        )
    }

    fn admit(
        change: &'a Change,
        snapshot: &Snapshot,
        firewall: &Firewall,
    ) -> Result<Self, Trouble> {
        let mut job = Self {
            change,
            adopted: BTreeSet::new(),
            marker: Marker::Pending,
        };
        let holdings = job.holdings(snapshot);
        if holdings.is_empty()
            && change
                .home
                .as_ref()
                .is_some_and(|home| *home != firewall.identity())
        {
            return Err(Trouble::WrongTarget(firewall.identity()));
        }
        let Some(rival) = holdings.rivals.first().cloned() else {
            job.marker = if change.creating {
                Marker::Unfinished
            } else {
                Marker::Pending
            };
            return Ok(job);
        };
        if !change.creating {
            // A delete leaves another owner's items, as when create_before_destroy has just handed them on.
            let ours = change.tenure.owner_id.clone();
            return if change.stack.items.is_empty() {
                Ok(job)
            } else {
                Err(Trouble::OtherOwner {
                    ours,
                    theirs: rival,
                })
            };
        }
        job.adopted = holdings.rivals;
        let theirs = job.holdings(snapshot);
        let planned = change.tenure.planned(&change.stack);
        let unfinished = theirs
            .markers
            .iter()
            .any(|(marker, _)| *marker == Marker::Unfinished);
        if !unfinished
            && !theirs
                .observed()
                .iter()
                .all(|(key, view)| planned.get(key) == Some(view))
        {
            let why =
                "harmony has made it with other arguments, so it may belong to another workspace.";
            return Err(Trouble::Taken(why.to_owned()));
        }
        job.marker = if unfinished {
            Marker::Unfinished
        } else {
            Marker::From(rival)
        };
        Ok(job)
    }
}

pub(super) fn all<'a>(
    changes: &[&'a Change],
    snapshot: &Snapshot,
    firewall: &Firewall,
) -> Result<Vec<Job<'a>>, Failure> {
    let admit = |(position, change): (usize, &&'a Change)| {
        Job::admit(change, snapshot, firewall)
            .map_err(|trouble| Failure::of(position, "", "", trouble))
    };
    let jobs = changes
        .iter()
        .enumerate()
        .map(admit)
        .collect::<Result<Vec<_>, _>>()?;
    let holdings: Vec<_> = jobs.iter().map(|job| job.holdings(snapshot)).collect();
    let ours: BTreeSet<_> = holdings
        .iter()
        .flat_map(Holdings::all)
        .map(|item| &item.uuid)
        .collect();
    let mut others: Vec<_> = snapshot
        .items
        .iter()
        .filter(|item| !ours.contains(&item.uuid))
        .cloned()
        .collect();
    for (position, holdings) in holdings.iter().enumerate() {
        for wanted in &holdings.stack.items {
            check(wanted, holdings, &others, firewall)
                .map_err(|(field, trouble)| Failure::of(position, &wanted.key, &field, trouble))?;
        }
        if let Some((key, item)) = holdings
            .leftovers
            .iter()
            .find(|(_, item)| holdings.used_by_others.contains(&*item.uuid))
        {
            let users = others.iter().filter(|other| {
                other.linked().any(|uuid| {
                    holdings.used_by_others.contains(uuid) && ours.contains(&uuid.to_owned())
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
            return Err(Failure::of(position, key, "", Trouble::Conflict(why)));
        }
        // What this change will have counts against the next.
        others.extend(holdings.stack.items.iter().map(|wanted| {
            let mut fields = wanted.fields.clone();
            fields.extend(wanted.name.clone().map(|name| ("name".to_owned(), name)));
            fields.insert(
                wanted.kind.mark.to_owned(),
                holdings
                    .stack
                    .mark(wanted.kind, &holdings.tenure.owner_id, &wanted.key),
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
    holdings: &Holdings<'_>,
    others: &[Item],
    firewall: &Firewall,
) -> Result<(), (String, Trouble)> {
    let current = holdings.current.get(&wanted.key).copied();
    if let Some(sample) = current.or_else(|| holdings.snapshot.of(wanted.kind).next()) {
        refuse_missing_fields(wanted, sample)?;
    }
    // A clash that exists already is not this change's doing, and must not block it.
    let is_new = |field: &str| {
        let field = field.split('=').next().unwrap_or_default();
        current.is_none_or(|item| {
            !has(item, field, wanted.get(field)) || !has(item, "enabled", wanted.get("enabled"))
        })
    };
    let conflict = |(field, why): (String, String)| Err((field, Trouble::Conflict(why)));
    if let Some(found) =
        haproxy::obstacle(wanted, holdings, firewall).filter(|(field, _)| is_new(field))
    {
        return conflict(found);
    }
    for other in others
        .iter()
        .filter(|other| other.kind.name == wanted.kind.name)
    {
        // An item with our own mark is here only if it is a clone.
        let is_resources = Mark::on(other)
            .is_some_and(|mark| !mark.is_of(holdings.stack.r#type, &holdings.stack.name));
        let whose = if is_resources {
            "another harmony resource's"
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
                None if holdings.lost_its_mark(wanted, other) => holdings.how_to_mark(wanted),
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
) -> Result<(), (String, Trouble)> {
    let missing = wanted
        .fields
        .iter()
        .find(|(field, value)| saved(sample, field).is_none() && !has(sample, field, value));
    missing.map_or(Ok(()), |(field, _)| {
        Err((
            field.clone(),
            Trouble::TooOld(format!("the field {field} of a {}", wanted.kind.name)),
        ))
    })
}
