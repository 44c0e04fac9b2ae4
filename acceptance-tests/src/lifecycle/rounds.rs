//! The end of the shared scenario: create, update and destroy again, under faults.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;

use super::Shared;
use super::test_target::TestTarget;
use crate::Workspace;
use crate::faults::FaultMode;

pub struct Rounds<'a, T> {
    pub shared: &'a Shared<'a, T>,
    pub client: &'a T,
    pub target: &'a dyn TestTarget,
    pub workspace: &'a Workspace,
    /// The state after a create that met no fault.
    pub created: Value,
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

/// The attributes that are null. An operator's `pending_csv` is left out: it is null until OLM has looked for an upgrade, which
/// no apply waits for.
pub fn unset_in(stored: &Value) -> BTreeSet<String> {
    stored
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(name, value)| value.is_null() && *name != "pending_csv")
        .map(|(name, _)| name.clone())
        .collect()
}

impl<T> Rounds<'_, T> {
    /// The sample, or all of them. `extra` are the modes that only this target supports.
    pub fn run(&self, extra: &[FaultMode]) -> Result<()> {
        let round = |modes| {
            self.round(modes)
                .with_context(|| format!("under {modes:?}"))
        };
        if !FaultMode::all_are_wanted() {
            return round([0, 1, 2].map(|step| {
                FaultMode::sampled((self.shared.address.split('.').next(), step), extra)
            }))
            .map(drop);
        }
        let mut write = 1;
        while round([FaultMode::KillAt(write); 3])? {
            write += 1;
        }
        for mode in FaultMode::FAULTS.iter().chain(extra) {
            ensure!(round([*mode; 3])?, "{mode:?} injected no fault");
        }
        Ok(())
    }

    /// Create, update and destroy, each under its fault mode. Tells whether any fault was injected.
    fn round(&self, modes: [FaultMode; 3]) -> Result<bool> {
        let Self {
            shared,
            client,
            target,
            workspace,
            created,
            unset,
            deletions,
        } = self;
        let ([create, update, destroy], mut injected) = (modes, false);
        let inject = |injector| target.inject(injector);
        target.take_writes();
        for (step, mode, config, check, usual) in [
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
            let needs_adoption = || Ok(step == "create" && target.create_has_finished(created)?);
            injected |= mode
                .run_to_success(workspace.write(config)?, "apply", inject, needs_adoption)
                .context(step)?;
            let unset = unset_in(&workspace.resource(shared.address)?);
            ensure!(
                unset.is_subset(usual),
                "{step} left {unset:?} null, in place of {usual:?}"
            );
            check(client)
                .and_then(|()| workspace.expect_no_changes())
                .with_context(|| format!("after {step}"))?;
        }
        let holds_data = |write: &String| {
            ["/persistentvolumeclaims", "/clusters"]
                .iter()
                .any(|kind| write.contains(kind))
        };
        let loss = deletions_in(target.take_writes())
            .into_iter()
            .find(holds_data);
        ensure!(loss.is_none(), "data was lost: {loss:?}");

        let stored = workspace.resource(shared.address)?;
        injected |= destroy
            .run_to_success(workspace, "destroy", inject, || Ok(false))
            .context("destroy")?;
        let forgotten = deletions - &deletions_in(target.take_writes());
        ensure!(forgotten.is_empty(), "the destroy left out {forgotten:?}");
        target.expect_gone(&stored).map(|()| injected)
    }
}
