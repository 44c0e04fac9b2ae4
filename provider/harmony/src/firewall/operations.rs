//! The five operations that use a connection.
//!
//! A change that fails has been rolled back, or has left a marker that the next run finds. So a failed create returns
//! no state, and a failed update the prior one.

use super::error::{diagnose, explain};
use super::state::{self, Common, Outputs, Record};
use super::{OnFirewall, Pattern, adoption, stack};
use crate::Harmony;
use crate::types::Span;
use harmony_opnsense::haproxy::{HAPROXY, HARD_STOP};
use harmony_opnsense::{
    Change, ErrorKind, Firewall, Operation, OwnedItems, OwnershipRecord, Snapshot, Stack,
};
use std::sync::Arc;
use std::time::Duration;
use tfplugin::{Context, Diagnostic, State};

const TIMEOUT: Duration = Duration::from_secs(10 * 60);

fn id<F: Pattern>((pattern, common): &(F, Common)) -> String {
    match (&common.firewall, pattern.name()) {
        (Some(firewall), name) => format!("{firewall}/{name}"),
        (None, name) if name.contains('/') => format!("/{name}"),
        (None, name) => name.to_owned(),
    }
}

fn new_owner() -> String {
    hex::encode(rand::random::<[u8; 8]>())
}

fn warn_if_off<F: Pattern>(cx: &Context<Harmony>, firewall: &Firewall, snapshot: &Snapshot) {
    if !snapshot.is_enabled() && F::SERVICE != &HAPROXY {
        cx.warn(Diagnostic::warning(
            format!("dnsmasq is off on firewall {:?}", firewall.name),
            "The entries are saved, but nothing serves them. harmony does not turn dnsmasq on, since another DHCP server may \
             be running. Enable it under Services > Dnsmasq DNS & DHCP.",
        ));
    }
}

/// Makes the firewall hold `stack`. Without a `record`, the resource is new.
async fn change<F: Pattern>(
    cx: &Context<Harmony>,
    firewall: &Arc<Firewall>,
    args: &(F, Common),
    stack: Stack,
    operation: Operation,
    record: Option<&Record>,
    timeout: Option<Span>,
) -> Result<Outputs, Diagnostic> {
    let ownership = record.map_or_else(
        || OwnershipRecord {
            owner_id: new_owner(),
            ..OwnershipRecord::default()
        },
        Record::ownership,
    );
    let home = record
        .filter(|_| !cx.provider.firewalls.allow_target_change)
        .map(Record::identity);
    let (objects, is_delete) = (state::planned(&stack, &ownership), stack.items.is_empty());
    let timeout = timeout.map_or(TIMEOUT, |span| span.0);
    let change = Change {
        stack,
        ownership: ownership.clone(),
        operation,
        home: home.clone(),
        timeout,
    };
    let applied = adoption::apply(cx, firewall, change)
        .await
        .map_err(|error| explain(error, &args.0, &id(args), home.as_ref()))?;

    if applied.adopted {
        let detail = format!(
            "They come from a create that did not finish, or {} is set. This resource takes them over.",
            adoption::ADOPT_EXISTING
        );
        cx.warn(Diagnostic::warning(
            format!("Adopting the existing items of {}", args.0.name()),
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
            format!("Some existing items of {} are not adopted", args.0.name()),
            detail,
        ));
    }
    if !applied.settings.is_empty() {
        let settings = applied
            .settings
            .iter()
            .map(|(path, value)| format!("{path} = {value}"))
            .collect::<Vec<_>>()
            .join(", ");
        let was_serving = !applied.settings.contains_key("general.enabled");
        let once = match was_serving && applied.settings.contains_key(HARD_STOP) {
            true => {
                " This once, connections from before the reload still end after the factory's 60 seconds."
            }
            false => "",
        };
        cx.warn(Diagnostic::warning(
            format!("Changed firewall-wide HAProxy settings on firewall {:?}", firewall.name),
            format!(
                "So that HAProxy runs and a graceful reload drops no connection: {settings}. They apply to every frontend on \
                 this firewall, and a destroy leaves them.{once}"
            ),
        ));
    }
    if !is_delete {
        warn_if_off::<F>(cx, firewall, &applied.snapshot);
    }
    if record.is_none() {
        args.0
            .caveats(&applied.snapshot)
            .into_iter()
            .for_each(|caveat| cx.warn(caveat));
    }
    Ok(Outputs {
        id: id(args),
        objects,
        record: Record::new(ownership, firewall),
    })
}

pub async fn create<F: Pattern>(
    cx: &Context<Harmony>,
    args: &(F, Common),
) -> Result<Outputs, Diagnostic> {
    let (firewalls, (pattern, common)) = (&cx.provider.firewalls, args);
    let firewall = firewalls.require(common.firewall.as_deref()).await?;
    let _reservation = firewalls
        .reserve_new(&firewall, F::NAME, pattern.name())
        .await?;
    change(
        cx,
        &firewall,
        args,
        stack(pattern),
        Operation::Create {
            adopted: Vec::new(),
        },
        None,
        common.timeouts.create,
    )
    .await
}

pub async fn update<F: Pattern>(
    cx: &Context<Harmony>,
    prior: &State<OnFirewall<F>>,
    args: &(F, Common),
) -> Result<Outputs, Diagnostic> {
    let prior_keys = prior
        .args
        .0
        .render()
        .into_iter()
        .map(|item| item.key)
        .collect();
    let firewall = cx
        .provider
        .firewalls
        .require(args.1.firewall.as_deref())
        .await?;
    change(
        cx,
        &firewall,
        args,
        stack(&args.0),
        Operation::Update { prior_keys },
        Some(&prior.outputs.record),
        args.1.timeouts.update,
    )
    .await
}

pub async fn delete<F: Pattern>(
    cx: &Context<Harmony>,
    record: &Record,
    args: &(F, Common),
) -> Result<(), Diagnostic> {
    let (firewalls, (pattern, common)) = (&cx.provider.firewalls, args);
    let firewall = firewalls
        .reopen(common.firewall.as_deref(), &record.url)
        .await?
        .ok_or_else(|| firewalls.not_known_yet())?;
    let _reservation = firewalls.reserve(&firewall, F::NAME, pattern.name()).await;
    let nothing = Stack {
        items: Vec::new(),
        ..stack(pattern)
    };
    change(
        cx,
        &firewall,
        args,
        nothing,
        Operation::Delete,
        Some(record),
        common.timeouts.delete,
    )
    .await
    .map(drop)
}

pub async fn read<F: Pattern>(
    cx: &Context<Harmony>,
    mut state: State<OnFirewall<F>>,
) -> Result<Option<State<OnFirewall<F>>>, Diagnostic> {
    let (firewalls, (pattern, common), record) =
        (&cx.provider.firewalls, &state.args, &state.outputs.record);
    let Some(firewall) = firewalls
        .reopen(common.firewall.as_deref(), &record.url)
        .await?
    else {
        cx.warn(firewalls.not_refreshed(pattern.name()));
        return Ok(Some(state));
    };
    let (snapshot, is_running) = firewall
        .reading(&cx.stop)
        .observe(F::SERVICE)
        .await
        .map_err(diagnose)?;
    let (stack, ownership, home) = (stack(pattern), record.ownership(), record.identity());
    let owned_items = OwnedItems::of(&stack, &ownership, &snapshot);
    let refuse = |kind| {
        Err(explain(
            firewall.error(kind),
            pattern,
            &state.outputs.id,
            Some(&home),
        ))
    };
    let is_elsewhere = owned_items.is_empty() && firewall.identity() != home;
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
            cx.warn(firewalls.left_behind(pattern.name(), &record.url));
            return Ok(None);
        }
        _ if owned_items.is_empty() => return Ok(None),
        _ => warn_if_off::<F>(cx, &firewall, &snapshot),
    }
    for (item, advice) in owned_items.unmarked() {
        cx.warn(Diagnostic::warning(
            format!("The {item} has no ownership mark"),
            format!("So it is left alone. {advice}"),
        ));
    }
    state.outputs.objects = state::observed(&stack, &owned_items, &snapshot, is_running);
    state.outputs.record = Record::new(ownership.pruned(&stack, &snapshot), &firewall);
    Ok(Some(state))
}

pub async fn import<F: Pattern>(
    cx: &Context<Harmony>,
    given: &str,
) -> Result<State<OnFirewall<F>>, Diagnostic> {
    // A name may itself hold a slash; its id then starts with one, or with the firewall.
    let (chosen, name) = given.split_once('/').unwrap_or(("", given));
    let chosen = Some(chosen).filter(|chosen| !chosen.is_empty());
    let firewall = cx.provider.firewalls.require(chosen).await?;
    let (snapshot, _) = firewall
        .reading(&cx.stop)
        .observe(F::SERVICE)
        .await
        .map_err(diagnose)?;
    let (pattern, found) = F::import(name, &snapshot)?.ok_or_else(|| {
        let detail = format!(
            "Firewall {:?} ({}) has no {} called {name:?}. The id is [firewall/]name.",
            firewall.name,
            firewall.url,
            F::NAME
        );
        Diagnostic::error("Nothing to import", detail)
    })?;
    let ownership = OwnershipRecord::importing(new_owner(), &stack(&pattern), &found);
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
        pattern,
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
