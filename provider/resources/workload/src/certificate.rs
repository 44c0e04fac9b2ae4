//! cert-manager's kinds, and waiting for them.

use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects, RelatedWatch};
use harmony_kubernetes::{Kind, Object, ObjectRef};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::Diagnostic;

/// cert-manager's Certificate.
pub const CERTIFICATE: Kind = Kind {
    api_version: "cert-manager.io/v1",
    name: "Certificate",
};
/// An issuer for one namespace.
pub const ISSUER: Kind = Kind {
    api_version: "cert-manager.io/v1",
    name: "Issuer",
};
/// An issuer for all namespaces.
pub const CLUSTER_ISSUER: Kind = Kind {
    api_version: "cert-manager.io/v1",
    name: "ClusterIssuer",
};
/// The advice for a cluster that lacks these kinds.
pub const NO_CERT_MANAGER: &str =
    "Install cert-manager, for example with harmony_olm_operator, and depend on that.";
/// The issuer may be made by the same apply.
const ISSUER_GRACE: Duration = Duration::from_secs(15);

/// A Certificate's Secret holds what its current generation asks for.
pub struct Issued {
    /// The Certificate.
    pub certificate: ObjectRef,
    /// Its Issuer or ClusterIssuer.
    pub issuer: ObjectRef,
}

/// Whether the current generation of a Certificate is ready.
pub fn is_issued(certificate: &Json) -> bool {
    certificate.current_condition("Ready").is_true()
}

/// The name of the Certificate that cert-manager filled this Secret for.
pub fn issued_for(secret: &Json) -> &str {
    secret.annotation("cert-manager.io/certificate-name")
}

/// For a Secret that is someone else's, and has the name that a Certificate of ours would fill.
pub fn occupied(secret: &ObjectRef) -> Diagnostic {
    let detail = "cert-manager would write over it. Delete it, or choose another `name`.";
    Diagnostic::error(format!("{secret} already exists"), detail).at("name")
}

impl Condition for Issued {
    fn subject(&self) -> &ObjectRef {
        &self.certificate
    }

    fn related(&self) -> Vec<RelatedWatch> {
        vec![self.issuer.clone().into()]
    }

    fn assess(&mut self, certificate: Option<&Json>, related: &RelatedObjects) -> Progress {
        let certificate = certificate.unwrap_or(&Json::Null);
        let kind = if self.issuer.is(ISSUER) {
            ISSUER
        } else {
            CLUSTER_ISSUER
        };
        let issuing = certificate.current_condition("Issuing");
        match related
            .of(kind)
            .next()
            .map(|issuer| issuer.current_condition("Ready"))
        {
            _ if is_issued(certificate) => Progress::Ready,
            // cert-manager tries again only after an hour.
            _ if issuing.is_false() => Progress::failed(issuing.explanation(), Duration::ZERO),
            None if related.has_none(kind) => {
                Progress::failed(format!("There is no {}.", self.issuer), ISSUER_GRACE)
            }
            Some(ready) if ready.is_false() => Progress::failed(
                format!("{} is not ready. {}", self.issuer, ready.explanation()),
                4 * ISSUER_GRACE,
            ),
            _ => Progress::pending(format!(
                "cert-manager has not issued it yet. {}",
                issuing.explanation()
            )),
        }
    }
}
