//! A firewall's errors and warnings as diagnostics.

use super::{Layout, Live};
use crate::owned_items::UnmarkedItem;
use crate::pair::SyncOutcome;
use crate::transaction::{Applied, ChangedSettings};
use crate::virtual_ip::VIRTUAL_IPS;
use crate::{DesiredState, Error, ErrorKind, Firewall, Snapshot, WhenDisabled};
use tfplugin::Diagnostic;

/// Says what failed, where, and what became of our edits.
impl From<Error> for Diagnostic {
    fn from(error: Error) -> Self {
        let firewall = format!("firewall {:?}", error.firewall);
        let summary = match &*error.kind {
            ErrorKind::Unreachable(_) | ErrorKind::Busy(..) | ErrorKind::NotTheApi(_) => {
                format!("Cannot reach the API of {firewall}")
            }
            ErrorKind::Untrusted { .. } => format!("The certificate of {firewall} is not trusted"),
            ErrorKind::Redirected(_) => format!("Redirected to the login page of {firewall}"),
            ErrorKind::BadKey => format!("The API key is not accepted by {firewall}"),
            ErrorKind::Forbidden { .. } | ErrorKind::ReadOnly => {
                format!("The API key lacks a privilege on {firewall}")
            }
            ErrorKind::NoEndpoint { .. } | ErrorKind::TooOld(_) => {
                match error.kind.missing_plugin() {
                    Some(service) => format!("The {service} plugin is missing on {firewall}"),
                    None => format!("OPNsense is too old on {firewall}"),
                }
            }
            ErrorKind::Altered { .. } => format!("A rule was not saved as sent on {firewall}"),
            ErrorKind::InUse(_) => format!("Still in use on {firewall}"),
            ErrorKind::Lockout(_) => {
                format!("The change could lock the provider out of {firewall}")
            }
            ErrorKind::Backup(_) => format!("The {firewall} looks like the backup of a pair"),
            ErrorKind::NoPeer => format!("No peer is set up on {firewall}"),
            ErrorKind::PeerUnreachable(_) => format!("The peer of {firewall} does not answer"),
            ErrorKind::Refused(..) | ErrorKind::Invalid(_) => {
                format!("A change was refused by {firewall}")
            }
            ErrorKind::Conflict(_) => format!("A conflict on {firewall}"),
            ErrorKind::BeingCreated => {
                format!("The resource is being created by another run on {firewall}")
            }
            ErrorKind::MarkerRemains(_) => {
                format!("The create could not be finished on {firewall}")
            }
            ErrorKind::OtherOwner(refusal) | ErrorKind::DeletionRefused(refusal) => {
                refusal.summary.clone()
            }
            ErrorKind::PendingEdits { .. } => {
                format!("Someone else has pending changes on {firewall}")
            }
            ErrorKind::Alerts { service, .. } => {
                format!("{service} refuses the configuration on {firewall}")
            }
            ErrorKind::NotDeployed { .. } | ErrorKind::AddressDown(_) => {
                format!("The change did not go live on {firewall}")
            }
            ErrorKind::NotRunning { service, .. } => {
                format!("{service} is not running on {firewall}")
            }
            ErrorKind::LostWrites => format!("Writes are lost on {firewall}"),
            ErrorKind::TimedOut => format!("Timed out on {firewall}"),
            ErrorKind::Interrupted => format!("Interrupted on {firewall}"),
        };
        let cause = match &*error.kind {
            ErrorKind::OtherOwner(refusal) | ErrorKind::DeletionRefused(refusal) => {
                refusal.detail.clone()
            }
            kind => kind.to_string(),
        };
        let diagnostic = Self::error(summary, format!("Firewall: {}\n{cause}", error.url));
        let outcome = error.rollback_outcome.iter().map(ToString::to_string);
        outcome.fold(diagnostic, Self::note)
    }
}

/// An error as a diagnostic on the argument that causes it.
pub(super) fn explain(error: Error, desired: &DesiredState) -> Diagnostic {
    let path = error
        .field_ref
        .as_ref()
        .and_then(|field_ref| desired.get(&field_ref.key)?.argument(&field_ref.field));
    Diagnostic::from(error).at(path.cloned().unwrap_or_default())
}

/// A warning for each service that has items of the resource, is turned off, and is not ours to turn on.
fn disabled_services(
    firewall: &str,
    desired: &DesiredState,
    snapshot: &Snapshot,
) -> Vec<Diagnostic> {
    let mut warnings = Vec::new();
    for service in desired.used_services() {
        if let Some(daemon) = &service.info().daemon
            && let WhenDisabled::Warn(detail) = daemon.when_disabled
            && !snapshot.is_enabled(service)
        {
            let summary = format!("{} is off on firewall {firewall:?}", service.info().title);
            warnings.push(Diagnostic::warning(summary, detail));
        }
    }
    warnings
}

/// What a change has done beyond its own items, and what keeps it from having its effect.
pub(super) fn apply_warnings(
    firewall: &Firewall,
    desired: &DesiredState,
    applied: &Applied,
) -> Vec<Diagnostic> {
    let name = &firewall.name;
    let mut warnings = Vec::new();
    for ChangedSettings { service, values } in &applied.settings {
        let title = service.info().title;
        let summary = format!("Changed firewall-wide {title} settings on firewall {name:?}");
        warnings.push(Diagnostic::warning(
            summary,
            service.explain_settings(values),
        ));
    }
    warnings.extend(disabled_services(name, desired, &applied.snapshot));
    if firewall.ha_sync == Some(true) {
        warnings.extend(sync_warnings(name, desired, &applied.sync));
    }
    warnings
}

fn sync_warnings(firewall: &str, desired: &DesiredState, sync: &SyncOutcome) -> Vec<Diagnostic> {
    let mut details = Vec::new();
    if let Some(failure) = &sync.failure {
        let again = match desired.items.is_empty() {
            true => "Sync",
            false => "The next apply tries again. Or sync",
        };
        details.push(format!(
            "The change is live on this node and stays, but the sync failed: {failure}\n\n{again} by hand, under System > \
             High Availability > Status."
        ));
    }
    if !sync.unselected.is_empty() {
        details.push(format!(
            "The pair is not set to synchronize: {}. Select that under System > High Availability > Settings, and sync by \
             hand once.",
            sync.unselected.join(", ")
        ));
    }
    let mut addresses = desired.items_in(VIRTUAL_IPS);
    if addresses.any(|address| address.get("vhid").is_empty()) {
        let detail = "OPNsense syncs only virtual IPs that have a VHID, so the peer cannot bind this address. Add a `carp` \
                      block, or `vhid`.";
        details.push(detail.to_owned());
    }
    let summary = format!("The peer of firewall {firewall:?} lacks this change");
    let warning = |detail| Diagnostic::warning(&summary, detail);
    details.into_iter().map(warning).collect()
}

/// What a refresh has found that no apply mends.
pub(super) fn refresh_warnings(layout: &Layout, live: &Live) -> Vec<Diagnostic> {
    let mut warnings = disabled_services(&live.firewall, &layout.desired, &live.snapshot);
    let owned_items = live.owned_items(layout);
    warnings.extend(live.filter_facts.warnings(&owned_items));
    for UnmarkedItem { item, advice } in owned_items.unmarked() {
        warnings.push(Diagnostic::warning(
            format!("The {item} has no ownership mark"),
            format!("So it is left alone. {advice}"),
        ));
    }
    warnings
}
