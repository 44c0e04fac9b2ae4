//! The arguments and their checks. A certificate that HAProxy cannot load would stop every later reload on the firewall.

use crate::name::Name;
use harmony_engine::types::Secret;
use harmony_transport::x509::{self, Certificate, Certificates};
use tfplugin::{Diagnostic, Model, Parsed, UNKNOWN_SECRET};

/// A certificate with its private key on an OPNsense firewall, for HAProxy to serve.
///
/// A renewal keeps its `refid`, and HAProxy serves it without dropping a connection. It is never deleted while in use.
#[derive(Model)]
#[tf(rule = can_be_served(certificate), rule = key_fits(certificate, private_key_wo))]
pub struct OpnsenseCertificate {
    /// Any text. It marks the certificate as this resource's.
    #[tf(replace)]
    pub name: Name,
    /// The server's certificate and then its intermediates, in PEM. Change it to renew.
    pub certificate: Parsed<Certificates>,
    /// Its key, in PEM and not encrypted. It is needed on create, and for a certificate with another key.
    #[tf(write_only)]
    pub private_key_wo: Option<Secret>,
    /// For modules that give every write-only argument a version. You can leave it out, since a new key always comes
    /// with a new certificate, which plans the update.
    pub private_key_wo_version: Option<u32>,
}

impl OpnsenseCertificate {
    /// The key in plain PEM. `None` also if `ignore_changes` keeps a certificate that someone has given another key.
    pub(super) fn fitting_key(&self) -> Option<Secret> {
        let key = x509::private_key(self.private_key_wo.as_ref()?.expose())?;
        let fits = self.certificate.first.has_key(&key)?;
        fits.then(|| x509::private_key_pem(&key).into())
    }
}

fn can_be_served(chain: &Parsed<Certificates>) -> Result<(), Diagnostic> {
    if let Some(weakness) = chain.iter().find_map(Certificate::weakness) {
        return Diagnostic::invalid("certificate", weakness.explain("HAProxy"));
    }
    let verdict = chain.check_order();
    verdict.or_else(|why| Diagnostic::invalid("certificate", why.to_string()))
}

fn key_fits(chain: &Parsed<Certificates>, key: &Option<Secret>) -> Result<(), Diagnostic> {
    let Some(pem) = key
        .as_ref()
        .map(Secret::expose)
        .filter(|it| *it != UNKNOWN_SECRET)
    else {
        return Ok(());
    };
    let detail = match x509::private_key(pem).and_then(|key| chain.first.has_key(&key)) {
        Some(true) => return Ok(()),
        Some(false) => format!(
            "It is not the key of {:?}, the first certificate in `certificate`.",
            chain.first.subject
        ),
        None if pem.contains("ENCRYPTED") => {
            "It is encrypted, and HAProxy has no passphrase.".to_owned()
        }
        None => "It is not an RSA key of 2048 bits or more, or an ECDSA or Ed25519 key, in PEM."
            .to_owned(),
    };
    Diagnostic::invalid("private_key_wo", detail)
}
