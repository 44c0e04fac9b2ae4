//! The writes to frontends that several resources share. Nothing here does I/O.
//!
//! Such a frontend has no owner. Each write follows from the latest snapshot, and adds or removes only our own rules.

use super::admit::AdmittedChange;
use super::edits::{self, BatchEdit, Edit};
use crate::haproxy::shared::{self, SharedFrontend};
use crate::haproxy::{Bind, RULES};
use crate::{Item, Snapshot};
use std::collections::BTreeMap;

/// What a batch wants of one shared frontend.
#[derive(Default)]
pub(super) struct Membership {
    /// The position in the batch of a change that has rules on it.
    pub position: usize,
    /// Whether the batch will have rules on it, which may not exist yet.
    is_wanted: bool,
    /// The UUIDs of the rules to link.
    joining: Vec<String>,
    /// The UUIDs of the rules to unlink.
    leaving: Vec<String>,
}

/// By the address that each frontend listens on.
pub(super) struct Memberships(pub BTreeMap<Bind, Membership>);

impl Memberships {
    /// For making the changes of a batch.
    pub fn desired(batch: &[AdmittedChange<'_>], snapshot: &Snapshot) -> Self {
        let mut all = BTreeMap::<_, Membership>::new();
        for (position, admitted) in batch.iter().enumerate() {
            for bind in &admitted.shared_binds {
                let (owned, membership) = (
                    admitted.owned_items(snapshot),
                    all.entry(bind.clone()).or_default(),
                );
                let is_here = |key: &str| shared::bind_of(key).as_ref() == Some(bind);
                membership.position = position;
                membership.is_wanted |= owned.desired.keys().any(is_here);
                let current = owned.current.iter().filter(|(key, _)| is_here(key));
                membership
                    .joining
                    .extend(current.map(|(_, item)| item.uuid.clone()));
                let obsolete = owned.obsolete.iter().filter(|it| is_here(&it.key));
                membership
                    .leaving
                    .extend(obsolete.map(|it| it.item.uuid.clone()));
            }
        }
        Self(all)
    }

    /// For a rollback: of our rules, exactly those are linked that were linked `before`.
    pub fn earlier(batch: &[AdmittedChange<'_>], before: &Snapshot, now: &Snapshot) -> Self {
        let mut all = Self::desired(batch, now);
        for (bind, membership) in &mut all.0 {
            let frontend = shared::frontend(before, bind);
            let was_linked = |uuid: &String| {
                frontend.is_some_and(|frontend| frontend.list(RULES).any(|rule| rule == uuid))
            };
            let ours = membership
                .joining
                .drain(..)
                .chain(membership.leaving.drain(..));
            (membership.joining, membership.leaving) = ours.partition(was_linked);
            membership.is_wanted = frontend.is_some();
        }
        all
    }

    /// Each frontend as it should be, with our part in it.
    pub fn frontends<'a>(
        &'a self,
        snapshot: &'a Snapshot,
    ) -> impl Iterator<Item = (SharedFrontend, &'a Membership)> {
        self.0.iter().map(|(bind, membership)| {
            let is_needed =
                membership.is_wanted || shared::serves_others(snapshot, bind, &membership.leaving);
            (SharedFrontend::new(bind, is_needed), membership)
        })
    }

    /// The edits that can be made now.
    pub fn edits(&self, snapshot: &Snapshot) -> Vec<BatchEdit> {
        let mut all = Vec::new();
        for (shared, membership) in self.frontends(snapshot) {
            let owned = shared.items(snapshot);
            let mut edits = edits::edits(&owned);
            if let Some((key, frontend)) = shared::current_frontend(&owned) {
                let index = edits.iter().position(|edit| edit.key == key);
                let linked = index.and_then(|index| edits[index].fields.get(RULES));
                let linked = linked.map_or(frontend.get(RULES), String::as_str);
                let Membership {
                    joining, leaving, ..
                } = membership;
                let rules = shared::ordered_rules(snapshot, linked, joining, leaving);
                match index {
                    _ if rules == linked => {}
                    Some(index) => drop(edits[index].fields.insert(RULES.to_owned(), rules)),
                    None => edits.push(Edit::of_field(frontend, key, RULES, rules)),
                }
            }
            let position = membership.position;
            all.extend(edits.into_iter().map(|edit| BatchEdit { position, edit }));
        }
        all
    }

    /// The items of the frontends that nobody needs any more.
    pub fn obsolete(&self, snapshot: &Snapshot) -> Vec<Item> {
        let mut items = Vec::new();
        for (shared, _) in self.frontends(snapshot) {
            let obsolete = shared.items(snapshot).obsolete;
            items.extend(obsolete.into_iter().map(|keyed| keyed.item.clone()));
        }
        items
    }
}
