//! The end of the shared scenario: create, update and destroy again, under ordeals.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::Shared;
use super::witness::Witness;
use crate::Workspace;
use crate::ordeal::Ordeal;

pub struct Rounds<'a, T> {
    pub shared: &'a Shared<'a, T>,
    pub place: &'a T,
    pub witness: &'a dyn Witness,
    pub workspace: &'a Workspace,
    /// The attributes that are null after a create, and after an update, that met no fault.
    pub unset: [BTreeSet<String>; 2],
    /// What a destroy that met no fault deleted, which may be more than the state lists.
    pub deletions: BTreeSet<String>,
}

pub fn deletions_in(writes: Vec<String>) -> BTreeSet<String> {
    writes
        .into_iter()
        .filter(|write| write.starts_with("DELETE"))
        .collect()
}

pub fn unset_in(stored: &Value) -> BTreeSet<String> {
    stored
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| value.is_null())
        .map(|(name, _)| name.clone())
        .collect()
}

impl<T> Rounds<'_, T> {
    /// The sample, or all of them. `own` are those that only this place knows.
    pub fn run(&self, own: &[Ordeal]) -> Result<()> {
        let round = |ordeals| {
            self.round(ordeals)
                .with_context(|| format!("under {ordeals:?}"))
        };
        if !Ordeal::all_are_wanted() {
            return round(
                [0, 1, 2]
                    .map(|step| Ordeal::drawn((self.shared.address.split('.').next(), step), own)),
            )
            .map(drop);
        }
        let mut write = 1;
        while round([Ordeal::KillAt(write); 3])? {
            write += 1;
        }
        for ordeal in Ordeal::FAULTS.iter().chain(own) {
            ensure!(round([*ordeal; 3])?, "{ordeal:?} never struck");
        }
        Ok(())
    }

    /// Create, update and destroy, each under its ordeal. Tells whether any of them struck.
    fn round(&self, ordeals: [Ordeal; 3]) -> Result<bool> {
        let Self {
            shared,
            place,
            witness,
            workspace,
            unset,
            deletions,
        } = self;
        let ([create, update, destroy], mut struck) = (ordeals, false);
        let arm = |plot| witness.arm(plot);
        witness.take_writes();
        for (step, ordeal, config, check, usual) in [
            (
                "create",
                create,
                &shared.created,
                shared.check_created,
                &unset[0],
            ),
            (
                "update",
                update,
                &shared.updated,
                shared.check_updated,
                &unset[1],
            ),
        ] {
            struck |= ordeal
                .endure(workspace.write(config)?, "apply", arm)
                .context(step)?;
            let unset = unset_in(&workspace.resource(shared.address)?);
            ensure!(
                unset.is_subset(usual),
                "{step} left {unset:?} null, in place of {usual:?}"
            );
            check(place)
                .and_then(|()| workspace.expect_no_changes())
                .with_context(|| format!("after {step}"))?;
        }
        let holds_data = |write: &String| {
            ["/persistentvolumeclaims", "/clusters"]
                .iter()
                .any(|kind| write.contains(kind))
        };
        let loss = deletions_in(witness.take_writes())
            .into_iter()
            .find(holds_data);
        ensure!(loss.is_none(), "data was lost: {loss:?}");

        let stored = workspace.resource(shared.address)?;
        struck |= destroy
            .endure(workspace, "destroy", arm)
            .context("destroy")?;
        let forgotten = deletions - &deletions_in(witness.take_writes());
        ensure!(forgotten.is_empty(), "the destroy left out {forgotten:?}");
        witness.expect_gone(&stored).map(|()| struck)
    }
}
