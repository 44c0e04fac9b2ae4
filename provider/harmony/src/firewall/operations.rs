//! The five operations that use a connection.
//!
//! A change that fails has been rolled back, or has left a marker that the next run finds. So a failed create returns
//! no state, and a failed update the prior one.

use super::error::{diagnose, explain};
use super::state::{self, Common, Outputs, Record};
use super::{FirewallResource, Imported, OnFirewall, adoption, desired_state, firewalls};
use crate::Harmony;
use harmony_opnsense::{
    Applied, Change, ChangedSettings, DesiredState, ErrorKind, Firewall, Operation, OwnedItems,
    OwnershipRecord, Snapshot, UnmarkedItem, WhenDisabled,
};
use std::sync::Arc;
use std::time::Duration;
use tfplugin::{Context, Diagnostic, Provider, State};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);

fn id<F: FirewallResource>((resource, common): &(F, Common)) -> String {
    match (&common.firewall, resource.name()) {
        (Some(firewall), name) => format!("{firewall}/{name}"),
        (None, name) if name.contains('/') => format!("/{name}"),
        (None, name) => name.to_owned(),
    }
}

fn new_owner() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

/// Warns of each service that has items of the resource, is turned off, and is not ours to turn on.
fn warn_if_disabled<P>(
    cx: &Context<P>,
    firewall: &Firewall,
    desired: &DesiredState,
    snapshot: &Snapshot,
) {
    for &service in desired.services {
        if let WhenDisabled::Warn(detail) = service.info().when_disabled
            && desired.uses(service)
            && !snapshot.is_enabled(service)
        {
            let summary = format!(
                "{} is off on firewall {:?}",
                service.info().title,
                firewall.name
            );
            cx.warn(Diagnostic::warning(summary, detail));
        }
    }
}

/// Warns of what a change has done beyond its own items.
fn warn_of_side_effects<P>(cx: &Context<P>, firewall: &Firewall, name: &str, applied: &Applied) {
    if applied.adopted {
        let detail = format!(
            "They come from a create that did not finish, or {} is set. This resource takes them over.",
            adoption::ADOPT_EXISTING
        );
        cx.warn(Diagnostic::warning(
            format!("Adopting the existing items of {name}"),
            detail,
        ));
    }
    if !applied.not_adopted.is_empty() {
        let detail = format!(
            "The configuration does not name these, so they stay as they are and this resource does not manage them:\n  {}\n\n\
             Delete them on the firewall if nothing needs them. While they exist, a new create of this name is refused, \
             also as part of a replacement.",
            applied.not_adopted.join("\n  ")
        );
        cx.warn(Diagnostic::warning(
            format!("Some existing items of {name} are not adopted"),
            detail,
        ));
    }
    for ChangedSettings { service, values } in &applied.settings {
        let summary = format!(
            "Changed firewall-wide {} settings on firewall {:?}",
            service.info().title,
            firewall.name
        );
        cx.warn(Diagnostic::warning(
            summary,
            service.explain_settings(values),
        ));
    }
}

/// Carries out an operation on the firewall. `record` is `None` for a create.
async fn change<F: FirewallResource, P: AsRef<Harmony>>(
    cx: &Context<P>,
    firewall: &Arc<Firewall>,
    args: &(F, Common),
    operation: Operation,
    record: Option<&Record>,
) -> Result<Outputs, Diagnostic> {
    let (resource, common) = args;
    let ownership = record.map_or_else(
        || OwnershipRecord {
            owner_id: new_owner(),
            ..OwnershipRecord::default()
        },
        Record::ownership,
    );
    let recorded_firewall = if firewalls(cx).allow_target_change {
        None
    } else {
        record.map(Record::identity)
    };
    let mut desired = desired_state(resource);
    let timeout = match operation {
        Operation::Create { .. } => common.timeouts.create,
        Operation::Update { .. } => common.timeouts.update,
        Operation::Delete => {
            desired.items.clear();
            common.timeouts.delete
        }
    };
    let change = Change {
        desired: desired.clone(),
        ownership: ownership.clone(),
        operation,
        recorded_firewall: recorded_firewall.clone(),
        timeout: timeout.map_or(TIMEOUT, |span| span.0),
    };
    let applied = adoption::apply(cx, firewall, change)
        .await
        .map_err(|error| explain(error, resource, &id(args), recorded_firewall.as_ref()))?;

    warn_of_side_effects(cx, firewall, resource.name(), &applied);
    warn_if_disabled(cx, firewall, &desired, &applied.snapshot);
    if record.is_none() {
        for warning in resource.create_warnings(&applied.snapshot) {
            cx.warn(warning);
        }
    }
    Ok(Outputs {
        id: id(args),
        objects: state::planned(&desired, &ownership),
        record: Record::new(ownership, firewall),
    })
}

pub async fn create<F: FirewallResource, P: AsRef<Harmony>>(
    cx: &Context<P>,
    args: &(F, Common),
) -> Result<Outputs, Diagnostic> {
    let (firewalls, (resource, common)) = (firewalls(cx), args);
    let firewall = firewalls.require(common.firewall.as_deref()).await?;
    let _reservation = firewalls
        .reserve_new(&firewall, F::NAME, resource.name())
        .await?;
    let operation = Operation::Create {
        adopted: Vec::new(),
    };
    change(cx, &firewall, args, operation, None).await
}

pub async fn update<F: FirewallResource, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    prior: &State<OnFirewall<F, P>>,
    args: &(F, Common),
) -> Result<Outputs, Diagnostic> {
    let ((prior_resource, _), (_, common)) = (&prior.args, args);
    let firewall = firewalls(cx).require(common.firewall.as_deref()).await?;
    let prior_keys = prior_resource
        .render()
        .into_iter()
        .map(|item| item.key)
        .collect();
    let operation = Operation::Update { prior_keys };
    change(cx, &firewall, args, operation, Some(&prior.outputs.record)).await
}

pub async fn delete<F: FirewallResource, P: AsRef<Harmony>>(
    cx: &Context<P>,
    record: &Record,
    args: &(F, Common),
) -> Result<(), Diagnostic> {
    let (firewalls, (resource, common)) = (firewalls(cx), args);
    let firewall = firewalls
        .reopen(common.firewall.as_deref(), &record.url)
        .await?
        .ok_or_else(|| firewalls.not_known_yet())?;
    let _reservation = firewalls.reserve(&firewall, F::NAME, resource.name()).await;
    change(cx, &firewall, args, Operation::Delete, Some(record))
        .await
        .map(drop)
}

pub async fn read<F: FirewallResource, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    mut state: State<OnFirewall<F, P>>,
) -> Result<Option<State<OnFirewall<F, P>>>, Diagnostic> {
    let (firewalls, (resource, common), record) =
        (firewalls(cx), &state.args, &state.outputs.record);
    let Some(firewall) = firewalls
        .reopen(common.firewall.as_deref(), &record.url)
        .await?
    else {
        cx.warn(firewalls.not_refreshed(resource.name()));
        return Ok(Some(state));
    };
    let live = firewall
        .reading(&cx.stop)
        .observe(F::SERVICES)
        .await
        .map_err(diagnose)?;
    let (desired, ownership, recorded_firewall) = (
        desired_state(resource),
        record.ownership(),
        record.identity(),
    );
    let owned_items = OwnedItems::of(&desired, &ownership, &live.snapshot);
    let refuse = |kind| {
        Err(explain(
            firewall.error(kind),
            resource,
            &state.outputs.id,
            Some(&recorded_firewall),
        ))
    };
    let is_elsewhere = owned_items.is_empty() && firewall.identity() != recorded_firewall;
    match owned_items.other_owner() {
        _ if is_elsewhere && !firewalls.allow_target_change => {
            return refuse(ErrorKind::WrongTarget(firewall.identity()));
        }
        Some(other_owner) if !is_elsewhere => {
            return refuse(ErrorKind::OtherOwner {
                ours: ownership.owner_id.clone(),
                theirs: other_owner.to_owned(),
            });
        }
        _ if is_elsewhere => {
            cx.warn(firewalls.left_behind(resource.name(), &record.url));
            return Ok(None);
        }
        _ if owned_items.is_empty() => return Ok(None),
        _ => warn_if_disabled(cx, &firewall, &desired, &live.snapshot),
    }
    for UnmarkedItem { item, advice } in owned_items.unmarked() {
        cx.warn(Diagnostic::warning(
            format!("The {item} has no ownership mark"),
            format!("So it is left alone. {advice}"),
        ));
    }
    state.outputs.objects = state::observed(&desired, &owned_items, &live);
    state.outputs.record = Record::new(ownership.pruned(&desired, &live.snapshot), &firewall);
    Ok(Some(state))
}

pub async fn import<F: FirewallResource, P: Provider + AsRef<Harmony>>(
    cx: &Context<P>,
    given: &str,
) -> Result<State<OnFirewall<F, P>>, Diagnostic> {
    // A name may itself hold a slash; its id then starts with one, or with the firewall.
    let (chosen, name) = given.split_once('/').unwrap_or(("", given));
    let chosen = Some(chosen).filter(|chosen| !chosen.is_empty());
    let firewall = firewalls(cx).require(chosen).await?;
    let live = firewall
        .reading(&cx.stop)
        .observe(F::SERVICES)
        .await
        .map_err(diagnose)?;
    let Imported {
        arguments: resource,
        items: found,
    } = F::import(name, &live.snapshot)?.ok_or_else(|| {
        let detail = format!(
            "Firewall {:?} ({}) has no {} called {name:?}. The id is [firewall/]name.",
            firewall.name,
            firewall.url,
            F::NAME
        );
        Diagnostic::error("Nothing to import", detail)
    })?;
    let ownership = OwnershipRecord::importing(new_owner(), &desired_state(&resource), &found);
    if !ownership.kept.is_empty() {
        let fields = ownership
            .kept
            .keys()
            .map(|place| place.replace('#', ": "))
            .collect::<Vec<_>>()
            .join("\n  ");
        let detail = format!(
            "No argument expresses their values. Each is left alone until you change the argument behind it:\n  {fields}"
        );
        cx.warn(Diagnostic::warning(
            format!("Some fields of {name} stay as they are"),
            detail,
        ));
    }
    let args = (
        resource,
        Common {
            firewall: chosen.map(Into::into),
            timeouts: Default::default(),
        },
    );
    // The read that follows fills in `objects`.
    let outputs = Outputs {
        id: id(&args),
        objects: Default::default(),
        record: Record::new(ownership, &firewall),
    };
    Ok(State {
        args,
        outputs,
        private: Vec::new(),
    })
}
