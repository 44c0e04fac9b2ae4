//! The CA and the password that all sites share. They are made once, and from then on copied from site to site.

use super::render::Shared;
use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use base64::prelude::{BASE64_STANDARD, Engine};
use harmony_kubernetes::backend::{Address, stamps};
use harmony_transport::x509::to_pem;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair, KeyUsagePurpose};
use serde_json::{Value as Json, json};
use std::time::{Duration, SystemTime};
use tfplugin::Diagnostic;

/// The operator never renews a CA that it was given.
const LIFETIME: Duration = Duration::from_secs(30 * 365 * 86_400);

/// The certificate, and the key as an `EC PRIVATE KEY`: the only form that the operator reads.
fn new_authority(address: &Address) -> Option<(String, String)> {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).ok()?;
    let sec1: EcPrivateKeyRfc5915Der<'_> = key.private_key().as_der().ok()?;
    let mut params = CertificateParams::default();
    params
        .distinguished_name
        .push(DnType::CommonName, &*address.name);
    params
        .distinguished_name
        .push(DnType::OrganizationalUnitName, &*address.namespace);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::DigitalSignature,
    ];
    let now = SystemTime::now();
    (params.not_before, params.not_after) = (
        (now - Duration::from_secs(86_400)).into(),
        (now + LIFETIME).into(),
    );
    let certificate = params
        .self_signed(&KeyPair::try_from(key.to_pkcs8v1().ok()?.as_ref()).ok()?)
        .ok()?;
    Some((certificate.pem(), to_pem("EC PRIVATE KEY", sec1.as_ref())))
}

/// Takes each Secret's data from the first of these sites that has it, and makes it anew only if none has.
pub fn shared(address: &Address, owner: &str, found: &[[&Json; 2]]) -> Result<Shared, Diagnostic> {
    let existing = |which: usize, keys: [&str; 2]| {
        let data = found
            .iter()
            .map(|secrets| &secrets[which]["data"])
            .find(|data| keys.iter().all(|key| data[key].is_string()))?;
        Some(
            keys.into_iter()
                .map(|key| (key, data[key].clone()))
                .collect::<Json>(),
        )
    };
    let encode = |text: &str| BASE64_STANDARD.encode(text);
    let authority = existing(0, ["ca.crt", "ca.key"]).or_else(|| {
        new_authority(address).map(
            |(certificate, key)| json!({"ca.crt": encode(&certificate), "ca.key": encode(&key)}),
        )
    });
    let application = existing(1, ["username", "password"]).unwrap_or_else(
        || json!({"username": encode(owner), "password": encode(&stamps::random_secret())}),
    );
    Ok(Shared {
        authority: authority.ok_or_else(|| Diagnostic::bug("Cannot generate a CA."))?,
        application,
    })
}
