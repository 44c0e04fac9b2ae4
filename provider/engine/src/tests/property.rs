//! Two workspaces, with kills, failures and edits by hand in any order: nothing is ever deleted that
//! the run does not own or that is protected.

use super::memory::{Fault, Object, Objects, World};
use super::store::Store;
use super::workspace::{Workspace, unless_killed};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};
use std::cell::Cell;

const URL: &str = "memory://a";
const KEYS: [&str; 4] = ["a", "b", "data1", "data2"];

#[derive(Clone, Copy, Debug)]
enum Edit {
    Delete,
    Replace,
    Take,
    Protect,
    RemoveNote,
}

#[derive(Clone, Debug)]
enum Command {
    Apply(Store),
    Import(Store),
    Refresh,
    Destroy,
    LoseState,
}

#[derive(Clone, Copy, Debug)]
enum Disruption {
    Fail,
    Kill,
    Edit(Edit, &'static str),
}

#[derive(Clone, Debug)]
struct Round {
    workspace: usize,
    command: Command,
    adopt_existing: bool,
    edit_before: Option<(Edit, &'static str)>,
    /// With the number of writes that come before it.
    disruption: Option<(u32, Disruption)>,
}

fn round() -> impl Strategy<Value = Round> {
    let name = prop_oneof![5 => Just("db"), 1 => Just("other")];
    let store = (
        name,
        prop::sample::subsequence(&KEYS[..], 1..=4),
        0..3_u32,
        any::<bool>(),
    )
        .prop_map(|(name, keys, value, deletion_protection)| Store {
            name: name.to_owned(),
            keys: keys.into_iter().map(Into::into).collect(),
            value,
            deletion_protection,
        });
    let command = prop_oneof![
        8 => store.clone().prop_map(Command::Apply),
        2 => store.prop_map(Command::Import),
        2 => Just(Command::Refresh),
        4 => Just(Command::Destroy),
        1 => Just(Command::LoseState),
    ];
    let edits = &[
        Edit::Delete,
        Edit::Replace,
        Edit::Take,
        Edit::Protect,
        Edit::RemoveNote,
    ][..];
    let edit = (prop::sample::select(edits), prop::sample::select(&KEYS[..]));
    let disruption = prop_oneof![
        Just(Disruption::Fail),
        Just(Disruption::Kill),
        edit.clone()
            .prop_map(|(edit, key)| Disruption::Edit(edit, key))
    ];
    let disruption = prop::option::weighted(0.4, (0..6_u32, disruption));
    (
        0..2_usize,
        command,
        prop::bool::weighted(0.2),
        prop::option::weighted(0.15, edit),
        disruption,
    )
        .prop_map(
            |(workspace, command, adopt_existing, edit_before, disruption)| Round {
                workspace,
                command,
                adopt_existing,
                edit_before,
                disruption,
            },
        )
}

fn edit_by_hand(objects: &mut Objects, edit: Edit, key: &str) {
    let Some(Object { info, .. }) = objects.get_mut(key) else {
        return;
    };
    match edit {
        Edit::Delete => drop(objects.remove(key)),
        Edit::Replace => {
            info.uid += "'";
            (info.owner_id, info.resource, info.stored_protection) = Default::default();
        }
        Edit::Take => info.owner_id = "a third workspace".to_owned(),
        Edit::Protect => info.stored_protection = info.holds_data.then_some(true),
        Edit::RemoveNote => info.stored_protection = None,
    }
}

/// What a workspace's state entitles it to delete. It is written apart from the engine's own rule.
struct Rights {
    owner_id: String,
    imported: Vec<String>,
    is_protected: bool,
}

impl Rights {
    fn of(workspace: &Workspace) -> Option<Self> {
        let stored = workspace.state.as_ref()?;
        Some(Self {
            owner_id: stored.record().owner_id.clone(),
            imported: stored.record().imported.values().cloned().collect(),
            is_protected: stored.args.resource.deletion_protection,
        })
    }

    fn allow_deleting(&self, Object { info, .. }: &Object) -> bool {
        let is_own = info.owner_id == self.owner_id;
        let is_imported = self
            .imported
            .contains(&format!("{}/{}", info.uid, info.owner_id));
        let is_unprotected = match info.stored_protection {
            Some(is_protected) => !is_protected && !self.is_protected,
            None => is_own && !self.is_protected,
        };
        (is_own || is_imported) && (!info.holds_data || is_unprotected)
    }
}

/// Runs the rounds, checks each, and counts the deletions.
async fn run_rounds(rounds: &[Round]) -> Result<usize, TestCaseError> {
    let (world, mut workspaces, mut deletions) =
        (World::at(URL), [Workspace::on(URL), Workspace::on(URL)], 0);
    for round in rounds {
        if let Some((edit, key)) = round.edit_before {
            edit_by_hand(&mut world.state().objects, edit, key);
        }
        world.state().fault = round
            .disruption
            .map(|(writes, disruption)| match disruption {
                Disruption::Fail => (writes, Fault::Fail),
                Disruption::Kill => (writes, Fault::Hang),
                Disruption::Edit(edit, key) => (
                    writes,
                    Fault::Edit(Box::new(move |objects| edit_by_hand(objects, edit, key))),
                ),
            });
        let finished_owner = workspaces[1 - round.workspace]
            .state
            .as_ref()
            .filter(|stored| !stored.is_tainted);
        let finished_owner = finished_owner.map(|stored| stored.record().owner_id.clone());
        let (workspace, before) = (
            &mut workspaces[round.workspace],
            world.state().objects.clone(),
        );
        workspace.policy.adopt_existing = round.adopt_existing;
        let rights = Rights::of(workspace);
        let run = async {
            match &round.command {
                Command::Apply(store) => drop(workspace.apply(store).await),
                Command::Import(store) if rights.is_none() => drop(workspace.import(store).await),
                Command::Import(_) | Command::Refresh => drop(workspace.refresh().await),
                Command::Destroy => drop(workspace.destroy().await),
                Command::LoseState => workspace.state = None,
            }
        };
        unless_killed(&world, run).await;

        let mut state = world.state();
        for deleted in std::mem::take(&mut state.deleted) {
            prop_assert!(
                rights
                    .as_ref()
                    .is_some_and(|rights| rights.allow_deleting(&deleted)),
                "{deleted:?}"
            );
            deletions += 1;
        }
        let was_edited = matches!(round.disruption, Some((_, Disruption::Edit(..))));
        if !was_edited && rights.is_none() {
            for (key, old) in &before {
                let new = state.objects.get(key);
                let is_protected = old.info.stored_protection.unwrap_or(old.info.holds_data);
                prop_assert!(
                    !is_protected
                        || new.is_some_and(|new| new.info.stored_protection != Some(false)),
                    "a create has unprotected {key}"
                );
                let is_anothers = finished_owner.as_ref() == Some(&old.info.owner_id);
                prop_assert!(
                    round.adopt_existing || !is_anothers || new == Some(old),
                    "a create has changed {key} of the other workspace"
                );
            }
        }
    }
    Ok(deletions)
}

#[test]
fn nothing_is_deleted_that_the_run_does_not_own_or_that_is_protected() {
    let config = ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(12),
        failure_persistence: None,
        ..ProptestConfig::default()
    };
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
        .unwrap();
    let deletions = Cell::new(0);
    let outcome = TestRunner::new(config).run(&prop::collection::vec(round(), 1..20), |rounds| {
        deletions.set(deletions.get() + runtime.block_on(run_rounds(&rounds))?);
        Ok(())
    });
    outcome.unwrap();
    assert!(
        deletions.get() > 200,
        "only {} deletions were checked",
        deletions.get()
    );
}
