//! A firewall's errors and warnings as diagnostics.

use super::{Layout, Live};
use crate::owned_items::UnmarkedItem;
use crate::transaction::{Applied, ChangedSettings};
use crate::{DesiredState, Error, ErrorKind, Snapshot, WhenDisabled};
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
            ErrorKind::NotDeployed { .. } => format!("The change did not go live on {firewall}"),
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
        if let WhenDisabled::Warn(detail) = service.info().when_disabled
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
    firewall: &str,
    desired: &DesiredState,
    applied: &Applied,
) -> impl Iterator<Item = Diagnostic> {
    let settings = applied
        .settings
        .iter()
        .map(move |ChangedSettings { service, values }| {
            let title = service.info().title;
            let summary =
                format!("Changed firewall-wide {title} settings on firewall {firewall:?}");
            Diagnostic::warning(summary, service.explain_settings(values))
        });
    settings.chain(disabled_services(firewall, desired, &applied.snapshot))
}

/// What a refresh has found that no apply mends.
pub(super) fn refresh_warnings(layout: &Layout, live: &Live) -> Vec<Diagnostic> {
    let mut warnings = disabled_services(&live.firewall, &layout.desired, &live.snapshot);
    for UnmarkedItem { item, advice } in live.owned_items(layout).unmarked() {
        warnings.push(Diagnostic::warning(
            format!("The {item} has no ownership mark"),
            format!("So it is left alone. {advice}"),
        ));
    }
    warnings
}
