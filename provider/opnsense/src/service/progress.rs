//! A transaction as a service sees it.

use crate::compare::has;
use crate::interfaces::Interfaces;
use crate::transaction::Failure;
use crate::{ErrorKind, Item, Kind, OwnedItems, Session, Snapshot};
use std::collections::BTreeSet;
use tokio::sync::OnceCell;

/// A transaction so far.
pub struct Progress<'a> {
    pub(crate) session: &'a Session,
    /// The snapshot from before the first save.
    pub(crate) before: &'a Snapshot,
    /// The latest snapshot.
    pub(crate) now: &'a Snapshot,
    /// Each resource's items in `before`, in the order of the batch.
    pub(crate) owned_before: Vec<OwnedItems<'a>>,
    /// Each resource's items in `now`.
    pub(crate) owned_now: Vec<OwnedItems<'a>>,
    /// Filled by [`Self::interfaces`].
    pub(crate) interfaces: OnceCell<Interfaces>,
}

/// An item as it will be after a transaction.
pub(crate) struct ProjectedItem {
    pub item: Item,
    /// If the transaction makes or changes it: its resource's position in the batch, and its key.
    pub changed_by: Option<(usize, String)>,
}

impl ProjectedItem {
    /// A refusal that points at this item's argument, if the transaction changes the item.
    pub fn refusal(&self, field: &str, why: String) -> Failure {
        let kind = ErrorKind::Conflict(why);
        match &self.changed_by {
            Some((position, key)) => Failure::of_item(*position, key, field, kind),
            None => kind.into(),
        }
    }
}

impl Progress<'_> {
    /// The firewall's interfaces at this point of the transaction. The checks that run together share one request.
    pub(crate) async fn interfaces(&self) -> Result<&Interfaces, ErrorKind> {
        let read = || self.session.interfaces();
        self.interfaces.get_or_try_init(read).await
    }

    /// As [`Self::interfaces`], for a check that a key without the privilege goes without.
    pub(crate) async fn interfaces_if_allowed(&self) -> Result<Option<&Interfaces>, ErrorKind> {
        match self.interfaces().await {
            Err(ErrorKind::Forbidden { .. }) => Ok(None),
            interfaces => interfaces.map(Some),
        }
    }

    /// The items of these kinds as they will be, whoever the owner. Links between new items are left out.
    pub(crate) fn projected(&self, kinds: &[&'static Kind]) -> Vec<ProjectedItem> {
        self.projected_with(kinds, |_| true)
    }

    /// As [`Self::projected`], with the changes of only some positions in the batch.
    pub(crate) fn projected_with(
        &self,
        kinds: &[&'static Kind],
        is_applied: impl Fn(usize) -> bool,
    ) -> Vec<ProjectedItem> {
        let (mut replaced, mut changed) = (BTreeSet::new(), Vec::new());
        let applied = self.owned_before.iter().enumerate();
        for (position, owned) in applied.filter(|(position, _)| is_applied(*position)) {
            replaced.extend(owned.obsolete.iter().map(|keyed| &keyed.item.uuid));
            let desired = owned.desired.items.iter();
            for desired_item in desired.filter(|it| kinds.contains(&it.kind)) {
                let current = owned.current.get(&desired_item.key).copied();
                let mut fields = owned.record.managed(desired_item);
                if current.is_some_and(|item| fields.all(|(name, value)| has(item, name, value))) {
                    continue;
                }
                replaced.extend(current.map(|item| &item.uuid));
                changed.push(ProjectedItem {
                    item: owned.as_desired(desired_item),
                    changed_by: Some((position, desired_item.key.clone())),
                });
            }
        }
        let saved = self.before.items.iter();
        let kept =
            saved.filter(|item| kinds.contains(&item.kind) && !replaced.contains(&item.uuid));
        let kept = kept.map(|item| ProjectedItem {
            item: item.clone(),
            changed_by: None,
        });
        kept.chain(changed).collect()
    }
}
