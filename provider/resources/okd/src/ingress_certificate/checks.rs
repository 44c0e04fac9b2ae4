//! What must hold of a certificate before the router gets it. A wrong one takes the console and the login page down.

use harmony_engine::types::Secret;
use harmony_workload::{Certificate, Certificates};
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use tfplugin::{Diagnostic, Parsed, UNKNOWN_SECRET};

/// A router does not start with a default certificate that it cannot load.
pub fn is_strong(chain: &Parsed<Certificates>) -> Result<(), Diagnostic> {
    match chain.iter().find_map(Certificate::weakness) {
        Some(weakness) => Diagnostic::invalid("certificate", weakness.to_string()),
        None => Ok(()),
    }
}

pub fn chain_is_whole(chain: &Parsed<Certificates>) -> Result<(), Diagnostic> {
    let verdict = chain.check_order();
    verdict.or_else(|why| Diagnostic::invalid("certificate", why.to_string()))
}

pub fn key_fits(chain: &Parsed<Certificates>, key: &Option<Secret>) -> Result<(), Diagnostic> {
    key.iter()
        .map(Secret::expose)
        .filter(|key| *key != UNKNOWN_SECRET)
        .try_for_each(|key| is_key_of(&chain.first, key))
}

/// Refuses `pem` unless it is the private key of `certificate`, in a form that the router reads.
pub fn is_key_of(certificate: &Certificate, pem: &str) -> Result<(), Diagnostic> {
    let invalid = |detail: &str| Diagnostic::invalid("private_key_wo", detail);
    if pem.contains("ENCRYPTED") {
        return invalid("It is encrypted, and the router has no passphrase.");
    }
    // The router gets this text unchanged, so it is read without the leniency of `x509::private_key`.
    let key = PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok();
    match key.and_then(|key| certificate.has_key(&key)) {
        Some(true) => Ok(()),
        Some(false) => invalid(&format!(
            "It is not the key of {:?}, the first certificate in `certificate`.",
            certificate.subject
        )),
        None => invalid(
            "It is not an RSA key of 2048 bits or more, or an ECDSA or Ed25519 key, in PEM.",
        ),
    }
}

pub fn is_trusted<'a>(
    chain: &Certificates,
    roots: impl IntoIterator<Item = &'a Certificate>,
) -> bool {
    roots.into_iter().any(|root| {
        chain
            .iter()
            .any(|certificate| certificate == root || certificate.is_signed_by(root))
    })
}

pub fn last_issuer(chain: &Certificates) -> &str {
    &chain.rest.last().unwrap_or(&chain.first).issuer
}

pub fn leads_to_authority(
    chain: &Parsed<Certificates>,
    authority: &Option<Parsed<Certificates>>,
) -> Result<(), Diagnostic> {
    if authority
        .as_ref()
        .is_none_or(|roots| is_trusted(chain, roots.iter()))
    {
        return Ok(());
    }
    let detail = format!(
        "The chain in `certificate` ends with one that {:?} signed, which is not among these. Add the missing intermediate \
         there, or give that CA here.",
        last_issuer(chain)
    );
    Diagnostic::invalid("ca_certificate", detail)
}

pub fn is_valid_now(chain: &Certificates) -> Result<(), Diagnostic> {
    let verdict = chain.check_dates();
    verdict.or_else(|why| Diagnostic::invalid("certificate", why.to_string()))
}

pub fn covers(certificate: &Certificate, domain: &str) -> Result<(), Diagnostic> {
    let wildcard = format!("*.{}", domain.to_lowercase());
    if certificate.names.contains(&wildcard) {
        return Ok(());
    }
    let detail = format!(
        "The router serves {wildcard}, and the certificate's subject alternative names are {:?}. A wildcard covers only one level.",
        certificate.names
    );
    Diagnostic::invalid("certificate", detail)
}
