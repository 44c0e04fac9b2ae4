//! The Secrets that cert-manager fills.

use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

/// The advice for a cluster that lacks cert-manager's kinds.
pub const NO_CERT_MANAGER: &str =
    "Install cert-manager, for example with harmony_olm_operator, and depend on that.";

/// The name of the Certificate that cert-manager filled this Secret for.
pub fn issued_for(secret: &Json) -> &str {
    secret.annotation("cert-manager.io/certificate-name")
}

/// For a Secret that is someone else's, and has the name that a Certificate of ours would fill.
pub fn occupied(secret: &ObjectRef) -> Diagnostic {
    let detail = "cert-manager would write over it. Delete it, or choose another `name`.";
    Diagnostic::error(format!("{secret} already exists"), detail).at("name")
}
