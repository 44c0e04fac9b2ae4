//! Our rules in a frontend's list, which may also hold rules of others. Nothing here does I/O.

use crate::haproxy::is_routing;
use crate::{Item, OwnedItems};

/// The list with exactly the rules `desired` of ours, in that order; `None` if `item` has that already.
///
/// The rules of others keep their order. They come before our first rule that picks a backend, so that they can divert a
/// request, as the ACME plugin's does.
pub(super) fn merged(
    item: &Item,
    field: &str,
    desired: &[&str],
    owned_items: &OwnedItems<'_>,
) -> Option<String> {
    let is_ours = |uuid: &&str| owned_items.all().any(|item| item.uuid == *uuid);
    let (ours, theirs): (Vec<_>, Vec<_>) = item.list(field).partition(is_ours);
    if ours == desired {
        return None;
    }
    let picks_backend = |uuid: &&str| owned_items.snapshot.find(uuid).is_some_and(is_routing);
    let first_route = desired.iter().position(picks_backend);
    let (before, after) = desired.split_at(first_route.unwrap_or(desired.len()));
    Some([before, &theirs, after].concat().join(","))
}
