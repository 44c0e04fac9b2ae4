//! Trusting a firewall, whose certificate is most often self-signed and for a name that nobody uses.

use crate::ErrorKind;
use crate::settings::{SettingError, Settings, wrong};
use harmony_transport::tls::{Authorities, Trust, Verifier};
use harmony_transport::x509::Certificate;
use rustls::CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
use rustls::Error::InvalidCertificate;
use rustls::pki_types::ServerName;

/// The trust that the settings ask for. `system` is called only if they name no certificate.
pub(crate) fn trust(
    settings: &Settings,
    system: impl FnOnce() -> Authorities,
) -> Result<Trust, SettingError> {
    let by_authority = settings.ca_certificate.is_some() || settings.tls_server_name.is_some();
    let conflict = |setting| {
        wrong(
            setting,
            "`ca_certificate` and `tls_server_name` do not go with `certificate_sha256` or `insecure`.",
        )
    };
    match (&settings.certificate_sha256, settings.insecure) {
        (Some(_), true) => Err(wrong(
            "insecure",
            "Set either `insecure` or `certificate_sha256`.",
        )),
        (None, true) if by_authority => Err(conflict("insecure")),
        (None, true) => Ok(Trust::Anyone),
        (Some(_), false) if by_authority => Err(conflict("certificate_sha256")),
        (Some(text), false) => fingerprint(text).map(Trust::Fingerprint),
        (None, false) => {
            let name = settings.tls_server_name.clone().map(ServerName::try_from);
            let name = name
                .transpose()
                .map_err(|_| wrong("tls_server_name", "`tls_server_name` is not a host name."))?;
            let mut authorities = match &settings.ca_certificate {
                Some(pem) => given_authorities(pem)?,
                None => system(),
            };
            authorities.server_name = name;
            Ok(Trust::Authorities(authorities))
        }
    }
}

/// Reads a SHA-256 as openssl and the browsers print it.
fn fingerprint(text: &str) -> Result<String, SettingError> {
    let digits = text.rsplit('=').next().unwrap_or_default();
    let digits = digits.replace([':', ' ', '\n', '\r'], "").to_lowercase();
    if hex::decode(&digits).is_ok_and(|bytes| bytes.len() == 32) {
        return Ok(digits);
    }
    Err(wrong(
        "certificate_sha256",
        "`certificate_sha256` must be 64 hexadecimal digits, with or without colons.",
    ))
}

fn given_authorities(pem: &str) -> Result<Authorities, SettingError> {
    let certificates = Certificate::all_in(pem);
    if certificates.is_empty() {
        return Err(wrong(
            "ca_certificate",
            "`ca_certificate` holds no certificate. Give PEM text, such as file(\"ca.pem\").",
        ));
    }
    let mut authorities = Authorities::new(certificates.into_iter().map(|it| it.der));
    // The firewall's own certificate in `ca_certificate` is as good as its fingerprint.
    authorities.pins_certificates = true;
    Ok(authorities)
}

/// The error for the latest handshake, if its certificate was refused.
pub(crate) fn refusal(verifier: &Verifier) -> Option<ErrorKind> {
    let presented = verifier.presented();
    let why = match (verifier.trust(), presented.refusal?) {
        (Trust::Fingerprint(expected), _) => {
            format!("It is not the one in `certificate_sha256` ({expected}).")
        }
        (_, InvalidCertificate(why @ (NotValidForName | NotValidForNameContext { .. }))) => {
            format!("It is for another name: {why}. Set `tls_server_name` to the name in it.")
        }
        (_, InvalidCertificate(Expired | ExpiredContext { .. })) => "It has expired.".to_owned(),
        // Only the authorities from `ca_certificate` pin their certificates.
        (Trust::Authorities(authorities), _) if authorities.pins_certificates => {
            "It is not signed by `ca_certificate`.".to_owned()
        }
        _ => "It is self-signed, or signed by a CA that this system does not trust. \
              Give that CA in `ca_certificate`."
            .to_owned(),
    };
    Some(ErrorKind::Untrusted {
        why,
        sha256: presented.sha256,
    })
}
