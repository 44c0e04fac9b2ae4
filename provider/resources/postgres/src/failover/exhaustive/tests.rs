//! Walks every state that `next_step` can reach, in any order of our steps, the operator's, outages and edits.
//! `next_step` has no memory, so each state is also one where a run was killed.

use std::collections::HashSet;

use super::{Action, Step, World};

fn reachable(start: World) -> HashSet<World> {
    let (mut seen, mut queue) = (HashSet::new(), vec![start]);
    while let Some(world) = queue.pop() {
        if seen.contains(&world) {
            continue;
        }
        let writers = world
            .writers()
            .filter(|(_, place)| !place.written_off)
            .count();
        assert!(writers <= 1, "two writers: {world:#?}");
        queue.extend(world.after_us());
        queue.extend((0..world.places.len()).filter_map(|index| world.after_operator(index)));
        queue.extend(world.after_others());
        seen.insert(world);
    }
    seen
}

#[test]
fn no_order_of_events_gives_two_writers_or_deletes_the_only_good_copy() {
    let with_deletions = |world| World {
        with_deletions: true,
        ..world
    };
    for start in [
        with_deletions(World::new(2, 3, 2)),
        with_deletions(World::new(3, 2, 1)),
        World::new(2, 4, 2),
        World::new(3, 3, 2),
    ] {
        let removes = start.with_deletions && start.places.len() > 2;
        let worlds = reachable(start);
        let steps: Vec<_> = worlds.iter().filter_map(World::step).collect();
        for action in [
            Action::Demoting,
            Action::Promoting,
            Action::Forcing,
            Action::Fencing,
        ] {
            assert!(
                steps
                    .iter()
                    .any(|step| matches!(step, Step::Write(_, taken, _) if *taken == action)),
                "{action:?}"
            );
        }
        assert!(steps.iter().any(|step| matches!(step, Step::Discard(_))));
        assert_eq!(
            steps.iter().any(|step| matches!(step, Step::Remove(_))),
            removes
        );
    }
}

#[test]
fn an_interrupted_switchover_is_finished_or_undone() {
    for sites in [2, 3] {
        let mut queue = vec![
            World::new(sites, 0, 0)
                .settled()
                .with(|world| world.primary = 1),
        ];
        let mut seen = HashSet::new();
        while let Some(world) = queue.pop() {
            for primary in 0..sites {
                let end = world.with(|world| world.primary = primary).settled();
                // Once it has finished, the old configuration is like any stale one.
                let is_finished = world.writers().any(|(index, _)| index == 1)
                    && !world
                        .places
                        .iter()
                        .flat_map(|place| &place.server)
                        .any(|server| server.role.switching_over);
                if is_finished && primary == world.previous && primary != 1 {
                    assert_eq!((end.step(), end.writers().count()), (None, 1));
                    continue;
                }
                assert_eq!(end.step(), Some(Step::Done), "from {world:#?} to {end:#?}");
                assert_eq!(
                    end.writers().map(|(index, _)| index).collect::<Vec<_>>(),
                    [primary]
                );
            }
            let next = world
                .after_us()
                .into_iter()
                .chain((0..sites).filter_map(|index| world.after_operator(index)));
            queue.extend(next.filter(|next| seen.insert(next.clone())));
        }
    }
}

#[test]
fn archives_upgrades_and_synchronous_commits_keep_their_promises_in_any_order() {
    let start = |sites, edits, outages| World {
        with_archive: true,
        synchronous: true,
        with_deletions: true,
        ..World::new(sites, edits, outages)
    };
    for start in [start(2, 3, 1), start(2, 2, 2), start(3, 2, 1)] {
        let steps: Vec<_> = reachable(start).iter().filter_map(World::step).collect();
        for action in [
            Action::SuspendingArchive,
            Action::Releasing,
            Action::Synchronising,
            Action::Upgrading,
            Action::Forcing,
        ] {
            let is_taken =
                |step: &Step| matches!(step, Step::Write(_, taken, _) if *taken == action);
            assert!(steps.iter().any(is_taken), "{action:?}");
        }
    }
}

#[test]
fn a_site_takes_writes_whenever_in_a_switchover_the_store_fails() {
    for sites in [2, 3] {
        let start = World {
            with_archive: true,
            synchronous: true,
            ..World::new(sites, 0, 0)
        };
        let (mut queue, mut seen) = (
            vec![start.settled().with(|world| world.primary = 1)],
            HashSet::new(),
        );
        while let Some(world) = queue.pop() {
            let end = world.with(|world| world.store_is_down = true).settled();
            assert_eq!(end.writers().count(), 1, "from {world:#?} to {end:#?}");
            let recovered = end.with(|world| world.store_is_down = false).settled();
            assert_eq!(
                recovered.step(),
                Some(Step::Done),
                "from {end:#?} to {recovered:#?}"
            );
            let next = world
                .after_us()
                .into_iter()
                .chain((0..sites).filter_map(|index| world.after_operator(index)));
            queue.extend(next.filter(|next| seen.insert(next.clone())));
        }
    }
}
