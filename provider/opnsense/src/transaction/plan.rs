//! Which services a transaction writes to, and which of them it must reload.

use super::admit::AdmittedChange;
use super::edits::{self, Edit};
use super::sharing::Memberships;
use crate::haproxy::HAPROXY;
use crate::service::{self, WhenDisabled};
use crate::{ErrorKind, Fields, OwnedItems, Service, Session, Snapshot};

/// What a transaction does with one service.
#[derive(Clone)]
pub(super) struct ServicePlan {
    pub service: &'static dyn Service,
    /// Whether the service is on or will be turned on. Otherwise it is neither tested nor reloaded.
    pub is_enabled: bool,
    /// Whether a reload has something of ours to put into effect, or must start the daemon.
    pub is_changed: bool,
    /// The firewall-wide settings that the service needs.
    pub settings: Fields,
}

/// Whether a reload of `service` would put something of this resource's into effect.
fn changes(
    admitted: &AdmittedChange<'_>,
    owned: &OwnedItems<'_>,
    service: &'static dyn Service,
) -> bool {
    // A killed run may have saved anything, in any of the resource's services.
    let is_resumed = owned.is_pending() && admitted.services.contains(&service);
    let is_effective = |edit: &Edit| edit.kind.service == service && edit.needs_reload();
    let mut missing = owned.desired.items_in(service);
    let mut obsolete = owned.obsolete.iter();
    is_resumed
        || missing.any(|desired_item| !owned.current.contains_key(&desired_item.key))
        || obsolete.any(|keyed| keyed.item.kind.service == service)
        || edits::edits(owned).iter().any(is_effective)
}

/// The plans of a batch, in the order of saving and reloading.
pub(super) async fn all(
    session: &Session,
    batch: &[AdmittedChange<'_>],
    before: &Snapshot,
) -> Result<Vec<ServicePlan>, ErrorKind> {
    let (mut involved, mut changed, mut states) = (Vec::new(), Vec::new(), Vec::new());
    for admitted in batch {
        let (owned, desired) = (
            admitted.owned_items(before),
            &admitted.change.layout.desired,
        );
        involved.push(desired.first_service());
        involved.extend(&admitted.services);
        states.push(desired);
        for &service in &admitted.services {
            if changes(admitted, &owned, service) {
                changed.push(service);
                changed.extend(service.dependent(&owned));
            }
        }
    }
    let shared = Memberships::desired(batch, before);
    if !shared.edits(before).is_empty() || !shared.obsolete(before).is_empty() {
        changed.push(HAPROXY);
    }

    let mut plans = Vec::new();
    for service in service::select(|it| involved.contains(&it) || changed.contains(&it)) {
        let users: Vec<_> = states.iter().filter(|it| it.uses(service)).collect();
        let has_items = !users.is_empty();
        let daemon = service.info().daemon.as_ref().filter(|_| has_items);
        let is_enabled = before.is_enabled(service)
            || daemon.is_some_and(|daemon| daemon.when_disabled == WhenDisabled::Enable);
        let items: Vec<_> = users.iter().flat_map(|desired| &desired.items).collect();
        let mut settings = service.required_settings(&items, before);
        let is_changed = changed.contains(&service)
            || !settings.is_empty()
            || is_enabled && daemon.is_some() && session.status(service).await? != "running";
        if is_enabled && is_changed {
            settings.extend(service.reload_settings(before));
        }
        plans.push(ServicePlan {
            service,
            is_enabled,
            is_changed,
            settings,
        });
    }
    Ok(plans)
}
