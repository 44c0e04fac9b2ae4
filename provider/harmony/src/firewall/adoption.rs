//! Whether a create may take over the items that it finds under its name.

use harmony_opnsense::{Applied, Change, Error, ErrorKind, Firewall, Observation, Operation};
use std::sync::Arc;
use tfplugin::Context;

/// The variable that lets a create adopt a finished resource.
pub const ADOPT_EXISTING: &str = "HARMONY_ADOPT_EXISTING";

/// How often a create decides anew because the owners changed between its look and its transaction.
const ATTEMPTS: u32 = 3;

/// Succeeds if a create may adopt what was observed.
fn decide(found: &Observation, adopt_existing: bool) -> Result<(), ErrorKind> {
    if found.is_being_created {
        Err(ErrorKind::BeingCreated)
    } else if found.owners.iter().any(|owner| owner.is_finished) && !adopt_existing {
        Err(ErrorKind::AlreadyExists(found.owners.clone()))
    } else {
        Ok(())
    }
}

/// Applies a change. A create that finds other owners watches them, and is applied again if it may adopt.
pub async fn apply<P>(
    cx: &Context<P>,
    firewall: &Arc<Firewall>,
    mut change: Change,
) -> Result<Applied, Error> {
    let adopt_existing = std::env::var(ADOPT_EXISTING).is_ok_and(|value| value == "true");
    for _ in 0..ATTEMPTS {
        let outcome = firewall.apply(change.clone(), &cx.stop).await;
        let Some(ErrorKind::AlreadyExists(owners)) =
            outcome.as_ref().err().map(|error| &*error.kind)
        else {
            return outcome;
        };
        let found = firewall
            .watch_owners(&change.desired, owners.clone(), &cx.stop)
            .await?;
        decide(&found, adopt_existing).map_err(|kind| firewall.error(kind))?;
        change.operation = Operation::Create {
            adopted: found.owners,
        };
    }
    Err(firewall.error(ErrorKind::BeingCreated))
}
