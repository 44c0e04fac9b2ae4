//! A model of the sites and their operators, with the rules that each step of `next_step` must keep.

mod tests;

use super::decide::{Action, Goal, Promotion, Seen, Site, SiteCopy, Step, next_step};
use super::role::Role;
use std::collections::BTreeSet;

const NAMES: [&str; 3] = ["a", "b", "c"];

/// What really is at a site.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Server {
    role: Role,
    has_data: bool,
    /// Whether someone is deleting it by hand.
    leaving: bool,
    writable: bool,
    demoting: bool,
    /// The epoch of the demotion that its published token is from.
    token: Option<u32>,
    promotion: Promotion,
    /// Whether its last attempt to archive has failed. It learns of the store's state only by trying.
    archive_fails: bool,
    /// Whether its data is of the major version before the upgrade.
    is_old: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Place {
    server: Option<Server>,
    cut_off: bool,
    lost: bool,
    removed: bool,
    generation: u32,
    /// Whether another was promoted on the user's word that this one takes no writes.
    written_off: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct World {
    places: Vec<Place>,
    primary: usize,
    previous: usize,
    creating: bool,
    /// The epoch of the demotion whose token covers every write, while no site has taken one since.
    last_word: Option<u32>,
    edits_left: u8,
    outages_left: u8,
    /// Whether an outage can also be a deletion by hand, and an edit the removal of a site.
    with_deletions: bool,
    /// Whether the sites archive. An outage can then be the object store's, and an edit a major upgrade.
    with_archive: bool,
    store_is_down: bool,
    /// Whether the run has checked the store itself, and so knows before any site does.
    has_found_store_down: bool,
    /// Whether `image` is of the next major version.
    is_upgraded: bool,
    synchronous: bool,
}

impl World {
    fn new(sites: usize, edits_left: u8, outages_left: u8) -> Self {
        let places = vec![Place::default(); sites];
        Self {
            places,
            primary: 0,
            previous: 0,
            creating: true,
            last_word: None,
            edits_left,
            outages_left,
            with_deletions: false,
            with_archive: false,
            store_is_down: false,
            has_found_store_down: false,
            is_upgraded: false,
            synchronous: false,
        }
    }

    fn with(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut next = self.clone();
        change(&mut next);
        next
    }

    fn writers(&self) -> impl Iterator<Item = (usize, &Place)> {
        self.places
            .iter()
            .enumerate()
            .filter(|(_, place)| place.server.as_ref().is_some_and(|server| server.writable))
    }

    fn is_leaving(&self, index: usize) -> bool {
        self.places[index]
            .server
            .as_ref()
            .is_some_and(|server| server.leaving)
    }

    /// A site that was written off counts again only once the user has given up its successor too.
    fn counts_again(&self, index: usize) -> bool {
        let replaced = |server: &Server| server.role.supersedes.contains(NAMES[index]);
        self.places
            .iter()
            .filter(|place| place.server.as_ref().is_some_and(replaced))
            .all(|place| place.lost)
    }

    fn seen(&self, index: usize) -> Site {
        let place = &self.places[index];
        let seen = match &place.server {
            _ if place.cut_off => Seen::Unreachable,
            None => Seen::Absent,
            Some(server) => Seen::Present(Box::new(SiteCopy {
                role: server.role.clone(),
                configured: true,
                healthy: server.has_data && !server.demoting && !server.role.fenced,
                has_data: server.has_data,
                leaving: server.leaving,
                demoting: server.demoting,
                demotion_token: server.token.map(|epoch| epoch.to_string()),
                promotion: server.promotion,
                writable: Some(server.writable),
                archive_fails: server.archive_fails && !server.role.archive_suspended,
                other_major: self.is_upgraded && server.is_old,
                streaming: Some(
                    self.writers()
                        .any(|(at, from)| NAMES[at] == server.role.source && !from.cut_off),
                ),
            })),
        };
        let name = NAMES[index].to_owned();
        Site {
            name,
            lost: place.lost,
            removed: place.removed,
            generation: place.generation,
            raised: false,
            given_up: false,
            seen,
        }
    }

    fn step(&self) -> Option<Step> {
        let (primary, previous) = (NAMES[self.primary], NAMES[self.previous]);
        let sites: Vec<_> = (0..self.places.len())
            .map(|index| self.seen(index))
            .collect();
        next_step(
            &Goal {
                primary,
                previous,
                creating: self.creating,
                wait: true,
                synchronous: self.synchronous,
                store_is_down: self.store_is_down && self.has_found_store_down,
            },
            &sites,
        )
        .ok()
    }

    /// Takes our next step, and asserts that it is safe.
    fn after_us(&self) -> Option<Self> {
        let mut next = self.clone();
        match self.step()? {
            Step::Await(..) => return None,
            Step::Done => {
                assert!(
                    self.writers().any(|(index, _)| index == self.primary),
                    "done without a primary: {self:#?}"
                );
                self.check_finished();
                (next.previous, next.creating) = (self.primary, false);
            }
            Step::Discard(index) | Step::Remove(index) => {
                let follows = |other: usize| {
                    self.places[index]
                        .server
                        .iter()
                        .all(|ours| ours.role.source == NAMES[other])
                };
                let is_kept = self.writers().any(|(other, place)| {
                    other != index
                        && !place.cut_off
                        && !self.is_leaving(other)
                        && (!place.written_off || self.counts_again(other) && follows(other))
                });
                assert!(is_kept, "deletes the only good copy, at {index}: {self:#?}");
                let is_awaited = |place: &Place| {
                    !place.written_off
                        && place
                            .server
                            .iter()
                            .any(|it| it.role.synchronous.contains(NAMES[index]))
                };
                assert!(
                    !self.writers().any(|(_, place)| is_awaited(place)),
                    "makes commits hang: {self:#?}"
                );
                let is_upgraded = |place: &Place| place.server.iter().all(|it| !it.is_old);
                assert!(
                    !self.is_upgraded || self.writers().any(|(_, place)| is_upgraded(place)),
                    "deletes a copy before the upgrade has succeeded: {self:#?}"
                );
                (next.places[index].server, next.places[index].written_off) = (None, false);
            }
            Step::Write(index, action, _)
                if action != Action::Fencing && self.is_leaving(index) =>
            {
                return None;
            }
            Step::Write(index, action, role) => next.write(index, action, role),
        }
        Some(next)
    }

    /// Whether a site has a copy that the user means to keep and to follow the primary.
    fn is_in_service(&self, index: usize) -> bool {
        let place = &self.places[index];
        let is_usable = |it: &Server| {
            let is_outdated =
                it.role.generation < place.generation || self.is_upgraded && it.is_old;
            !(it.leaving || it.role.fenced || is_outdated)
        };
        !place.lost && !place.removed && place.server.as_ref().is_some_and(is_usable)
    }

    /// After an apply, commits wait for exactly the replicas in service, and each of those archives.
    fn check_finished(&self) {
        let servers = (0..self.places.len()).filter(|index| self.is_in_service(*index));
        let mut awaited = BTreeSet::new();
        for (index, server) in
            servers.flat_map(|index| Some((index, self.places[index].server.as_ref()?)))
        {
            assert!(
                !server.role.archive_suspended,
                "{index} does not archive: {self:#?}"
            );
            if self.synchronous && index != self.primary {
                awaited.insert(NAMES[index].to_owned());
            }
        }
        let primary = self.places[self.primary].server.as_ref();
        assert_eq!(
            primary.map(|it| &it.role.synchronous),
            Some(&awaited),
            "{self:#?}"
        );
    }

    /// Asserts what a write may do to archives, versions and synchronous commits.
    fn check_write(&self, index: usize, action: Action, role: &Role) {
        let Some(server) = &self.places[index].server else {
            return assert!(
                role.primary != NAMES[index] || role.synchronous.is_empty(),
                "initdb hangs: {self:#?}"
            );
        };
        let in_service = |name: &&String| {
            NAMES
                .iter()
                .position(|it| it == name)
                .is_some_and(|it| self.is_in_service(it))
        };
        if action == Action::Demoting {
            assert!(
                !server.archive_fails && !role.archive_suspended,
                "demotes without the archive: {self:#?}"
            );
        }
        if role.archive_suspended && !server.role.archive_suspended {
            assert!(
                !server.role.writes(NAMES[index]),
                "a primary stops archiving: {self:#?}"
            );
        }
        if self.is_upgraded && server.is_old && action != Action::Fencing {
            assert!(
                action == Action::Upgrading && server.role.writes(NAMES[index]),
                "upgrades a standby: {self:#?}"
            );
        }
        if self.synchronous && role.writes(NAMES[index]) && action != Action::Forcing {
            let mut dropped = server.role.synchronous.difference(&role.synchronous);
            assert!(
                !dropped.any(|it| in_service(&it)),
                "stops waiting for a site in service: {self:#?}"
            );
        }
        if self.synchronous && action == Action::Demoting {
            let target = self.places[self.primary].server.as_ref();
            let waits = target.is_some_and(|it| it.role.synchronous.contains(NAMES[index]));
            assert!(
                waits,
                "the next primary would not wait for this one: {self:#?}"
            );
        }
    }

    fn write(&mut self, index: usize, action: Action, role: Role) {
        assert!(
            !self.places[index].cut_off,
            "writes to a site that is cut off: {self:#?}"
        );
        self.check_write(index, action, &role);
        match action {
            Action::Initialising => assert!(
                self.places.iter().all(|place| place.server.is_none()),
                "{self:#?}"
            ),
            Action::Promoting => {
                assert_eq!(
                    role.token,
                    self.last_word.map(|epoch| epoch.to_string()),
                    "a stale token: {self:#?}"
                );
            }
            Action::Demoting if self.places[index].written_off => {
                assert!(self.counts_again(index), "hands over old data: {self:#?}");
                self.places
                    .iter_mut()
                    .for_each(|place| place.written_off = place.lost);
            }
            Action::Forcing => {
                assert!(
                    self.places.iter().any(|place| place.lost),
                    "forces unasked: {self:#?}"
                );
                self.places
                    .iter_mut()
                    .for_each(|place| place.written_off |= place.lost);
            }
            // Of two primaries, the user has chosen the one to keep.
            Action::Fencing if self.places[index].lost => {
                self.places[index].written_off = true;
                let claims = |at: &usize| {
                    self.places[*at]
                        .server
                        .as_ref()
                        .is_some_and(|server| server.role.writes(NAMES[*at]))
                };
                let others: Vec<_> = (0..self.places.len())
                    .filter(|at| !self.places[*at].lost)
                    .filter(claims)
                    .collect();
                if let [kept] = others[..] {
                    self.places
                        .iter_mut()
                        .for_each(|place| place.written_off |= place.lost);
                    self.places[kept].written_off = false;
                }
            }
            _ => {}
        }
        let server = self.places[index].server.get_or_insert_with(|| Server {
            is_old: self.with_archive && !self.is_upgraded,
            ..Server::default()
        });
        server.is_old &= action != Action::Upgrading;
        if action == Action::Promoting {
            server.promotion = Promotion::Waiting;
        }
        server.role = role;
        self.places[index].written_off &= !matches!(
            action,
            Action::Promoting | Action::Forcing | Action::Unfencing
        );
    }

    /// The one thing that the operator does next at a site, if any.
    fn after_operator(&self, index: usize) -> Option<Self> {
        let mut next = self.clone();
        let server = next.places[index].server.as_mut()?;
        let claims = server.role.primary == NAMES[index];
        let is_written_off = self.places[index].written_off;
        if !server.has_data {
            server.has_data = true;
        } else if server.writable && server.role.fenced {
            server.writable = false;
        } else if server.writable && !claims && !server.demoting {
            server.demoting = true;
        } else if server.demoting && self.store_is_down && !server.role.archive_suspended {
            if server.archive_fails {
                return None;
            }
            (server.writable, server.archive_fails) = (false, true);
        } else if server.demoting {
            (server.writable, server.demoting) = (false, false);
            server.token = Some(server.role.epoch);
            if !is_written_off {
                next.last_word = server.token;
            }
        } else if claims && !server.role.fenced && !server.writable {
            (server.writable, server.promotion) = (true, Promotion::Settled);
            if !is_written_off {
                next.last_word = None;
            }
        } else if server.writable && server.token.is_some() {
            server.token = None;
        } else if server.archive_fails != self.store_is_down {
            server.archive_fails = self.store_is_down;
        } else {
            return None;
        }
        Some(next)
    }

    fn after_others(&self) -> Vec<Self> {
        let mut worlds = Vec::new();
        if self.store_is_down {
            worlds.push(
                self.with(|next| (next.store_is_down, next.has_found_store_down) = (false, false)),
            );
            worlds.push(self.with(|next| next.has_found_store_down = true));
        } else if self.with_archive && self.outages_left > 0 {
            worlds.push(self.with(|next| {
                (next.store_is_down, next.outages_left) = (true, self.outages_left - 1)
            }));
        }
        // The plan allows an upgrade only while the sites are settled.
        if self.with_archive
            && !self.is_upgraded
            && self.edits_left > 0
            && self.step() == Some(Step::Done)
        {
            worlds.push(
                self.with(|next| (next.is_upgraded, next.edits_left) = (true, self.edits_left - 1)),
            );
        }
        for (index, place) in self.places.iter().enumerate() {
            if place.cut_off {
                worlds.push(self.with(|next| next.places[index].cut_off = false));
            } else if self.outages_left > 0 {
                worlds.push(self.with(|next| {
                    (next.places[index].cut_off, next.outages_left) = (true, self.outages_left - 1)
                }));
            }
            if self.with_deletions
                && self.outages_left > 0
                && place.server.is_some()
                && !self.creating
            {
                worlds.push(self.with(|next| {
                    next.places[index]
                        .server
                        .iter_mut()
                        .for_each(|server| server.leaving = true);
                    next.outages_left -= 1;
                }));
            }
            if place.server.as_ref().is_some_and(|server| server.leaving) {
                worlds.push(self.with(|next| {
                    (next.places[index].server, next.places[index].written_off) = (None, false)
                }));
            }
            if self.edits_left == 0 || self.creating || place.removed {
                continue;
            }
            let edited = self.with(|next| next.edits_left -= 1);
            worlds.push(edited.with(|next| next.places[index].generation += 1));
            if index != self.primary {
                worlds.push(edited.with(|next| next.places[index].lost ^= true));
                if self.with_deletions
                    && self.places.iter().filter(|place| !place.removed).count() > 2
                {
                    worlds.push(edited.with(|next| next.places[index].removed = true));
                }
                let moved =
                    edited.with(|next| (next.primary, next.places[index].lost) = (index, false));
                worlds.push(moved.with(|next| next.places[self.primary].lost = true));
                worlds.push(moved);
            }
        }
        worlds
    }

    /// Lets the operator and us run until neither has anything to do.
    fn settled(&self) -> Self {
        let mut world = self.clone();
        for _ in 0..100 {
            let by_operator = (0..world.places.len()).find_map(|index| world.after_operator(index));
            match by_operator
                .or_else(|| world.after_us())
                .filter(|next| *next != world)
            {
                Some(next) => world = next,
                None => return world,
            }
        }
        panic!("never settles: {self:#?}");
    }
}
