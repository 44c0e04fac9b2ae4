//! A firewall's errors as diagnostics.

use super::Pattern;
use harmony_opnsense::{Error, Identity, Trouble, unkey};
use tfplugin::Diagnostic;

/// Says what failed, where, and what became of our edits.
pub fn diagnose(error: Error) -> Diagnostic {
    let firewall = format!("firewall {:?}", error.firewall);
    let summary = match &*error.trouble {
        Trouble::Unreachable(_) | Trouble::Busy(..) | Trouble::NotTheApi(_) => {
            format!("Cannot reach the API of {firewall}")
        }
        Trouble::Untrusted { .. } => format!("The certificate of {firewall} is not trusted"),
        Trouble::Redirected(_) => format!("Redirected to the login page of {firewall}"),
        Trouble::BadKey => format!("The API key is not accepted by {firewall}"),
        Trouble::Forbidden { .. } | Trouble::ReadOnly => {
            format!("The API key lacks a privilege on {firewall}")
        }
        Trouble::NoEndpoint { path, .. } if path.contains("/haproxy/") => {
            format!("The HAProxy plugin is missing on {firewall}")
        }
        Trouble::NoEndpoint { .. } | Trouble::TooOld(_) => {
            format!("OPNsense is too old on {firewall}")
        }
        Trouble::Refused(..) | Trouble::Invalid(_) => format!("A change was refused by {firewall}"),
        Trouble::Conflict(_) => format!("A conflict on {firewall}"),
        Trouble::Taken(_) => format!("The name already exists on {firewall}"),
        Trouble::OtherOwner { .. } => format!("The resource has another owner on {firewall}"),
        Trouble::WrongTarget(_) => "The provider points at a different firewall".to_owned(),
        Trouble::PendingEdits { .. } => format!("Someone else has pending changes on {firewall}"),
        Trouble::Alerts(_) => format!("HAProxy refuses the configuration on {firewall}"),
        Trouble::NotDeployed(_) => format!("The change did not go live on {firewall}"),
        Trouble::NotRunning { service, .. } => format!("{service} is not running on {firewall}"),
        Trouble::LostWrites => format!("Writes are lost on {firewall}"),
        Trouble::TimedOut => format!("Timed out on {firewall}"),
        Trouble::Interrupted => format!("Interrupted on {firewall}"),
    };
    let diagnostic = Diagnostic::error(
        summary,
        format!("Firewall: {}\n{}", error.url, error.trouble),
    );
    error
        .aftermath
        .iter()
        .fold(diagnostic, |diagnostic, aftermath| {
            diagnostic.note(aftermath.to_string())
        })
}

/// As [`diagnose`], on the argument that causes it, for the resource with this `id` and `home`.
pub fn explain<F: Pattern>(
    error: Error,
    pattern: &F,
    id: &str,
    home: Option<&Identity>,
) -> Diagnostic {
    let place =
        |Identity { url, certificate }: &Identity| format!("{url} (certificate {certificate:.16})");
    let advice = match (&*error.trouble, home) {
        (Trouble::Taken(_), _) => Some(format!(
            "Choose another name or, to manage what exists with this resource, import it:\n\n  import {{\n    to = {}.<name>\n    id = {id:?}\n  }}",
            F::NAME
        )),
        (Trouble::OtherOwner { .. }, _) => Some(
            "Another workspace or resource has adopted or imported them. To leave it to them, remove this resource from the \
             state (`state rm`). To take it back, import it after that."
                .to_owned(),
        ),
        (Trouble::WrongTarget(found), Some(home)) => Some(format!(
            "It lives on {}, and the provider now connects to {}. If the firewall was reinstalled or the move is meant, set \
             `allow_target_change = true` in the provider block for one run.",
            place(home),
            place(found)
        )),
        _ => None,
    };
    let path = error
        .culprit
        .as_ref()
        .map(|culprit| pattern.blame(&unkey(&culprit.key), &culprit.field));
    advice
        .iter()
        .fold(diagnose(error), Diagnostic::note)
        .at(path.unwrap_or_default())
}
