//! A firewall's errors as diagnostics.

use super::FirewallResource;
use super::adoption::ADOPT_EXISTING;
use harmony_opnsense::{Error, ErrorKind, Identity, unkey};
use tfplugin::Diagnostic;

/// Says what failed, where, and what became of our edits.
pub fn diagnose(error: Error) -> Diagnostic {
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
        ErrorKind::NoEndpoint { .. } | ErrorKind::TooOld(_) => match error.kind.missing_plugin() {
            Some(service) => format!("The {service} plugin is missing on {firewall}"),
            None => format!("OPNsense is too old on {firewall}"),
        },
        ErrorKind::Refused(..) | ErrorKind::Invalid(_) => {
            format!("A change was refused by {firewall}")
        }
        ErrorKind::Conflict(_) => format!("A conflict on {firewall}"),
        ErrorKind::AlreadyExists(_) => format!("The resource already exists on {firewall}"),
        ErrorKind::BeingCreated => {
            format!("The resource is being created by another run on {firewall}")
        }
        ErrorKind::MarkerRemains(_) => format!("The create could not be finished on {firewall}"),
        ErrorKind::OtherOwner { .. } => format!("The resource has another owner on {firewall}"),
        ErrorKind::WrongTarget(_) => "The provider points at a different firewall".to_owned(),
        ErrorKind::PendingEdits { .. } => format!("Someone else has pending changes on {firewall}"),
        ErrorKind::Alerts { service, .. } => {
            format!("{service} refuses the configuration on {firewall}")
        }
        ErrorKind::NotDeployed { .. } => format!("The change did not go live on {firewall}"),
        ErrorKind::NotRunning { service, .. } => format!("{service} is not running on {firewall}"),
        ErrorKind::LostWrites => format!("Writes are lost on {firewall}"),
        ErrorKind::TimedOut => format!("Timed out on {firewall}"),
        ErrorKind::Interrupted => format!("Interrupted on {firewall}"),
    };
    let diagnostic = Diagnostic::error(summary, format!("Firewall: {}\n{}", error.url, error.kind));
    error
        .rollback_outcome
        .iter()
        .fold(diagnostic, |diagnostic, rollback_outcome| {
            diagnostic.note(rollback_outcome.to_string())
        })
}

/// As [`diagnose`], on the argument that causes it, for the resource with this `id` that lives on `recorded_firewall`.
pub fn explain<F: FirewallResource>(
    error: Error,
    resource: &F,
    id: &str,
    recorded_firewall: Option<&Identity>,
) -> Diagnostic {
    let place =
        |Identity { url, certificate }: &Identity| format!("{url} (certificate {certificate:.16})");
    let advice = match (&*error.kind, recorded_firewall) {
        (ErrorKind::AlreadyExists(_), _) => Some(format!(
            "Choose another name or, to manage what exists with this resource, import it:\n\n  import {{\n    to = {}.<name>\n    id = {id:?}\n  }}\n\n\
             If a killed run has lost this resource's state, apply once with {ADOPT_EXISTING}=true. That takes the items \
             from any other workspace that manages them, and a destroy here, or the end of a test, then deletes them.\n\n\
             A replacement with `create_before_destroy` needs a new name, since a create is not told which resource it \
             replaces. Change the name, or remove `create_before_destroy`.",
            F::NAME
        )),
        (ErrorKind::OtherOwner { .. }, _) => Some(
            "Another workspace or resource has adopted or imported them. To leave it to them, remove this resource from the \
             state (`state rm`). To take it back, import it after that."
                .to_owned(),
        ),
        (ErrorKind::WrongTarget(found), Some(recorded_firewall)) => Some(format!(
            "It lives on {}, and the provider now connects to {}. If the firewall was reinstalled or the move is meant, set \
             `allow_target_change = true` in the provider block for one run.",
            place(recorded_firewall),
            place(found)
        )),
        _ => None,
    };
    let path = error
        .field_ref
        .as_ref()
        .map(|field_ref| resource.argument_path(&unkey(&field_ref.key), &field_ref.field));
    advice
        .iter()
        .fold(diagnose(error), Diagnostic::note)
        .at(path.unwrap_or_default())
}
