//! The CA that signs a database's certificates. Clients keep copies of its certificate, so that must last.

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair};
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Address;
use harmony_transport::x509::{Certificate, to_pem};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa, KeyIdMethod,
    KeyPair, KeyUsagePurpose,
};
use serde_json::Value as Json;
use std::time::{Duration, SystemTime};
use x509_parser::der_parser::asn1_rs::Tag;
use x509_parser::prelude::{FromDer, ParsedExtension, X509Certificate};

const DAY: Duration = Duration::from_secs(86_400);
const YEAR: Duration = DAY.saturating_mul(365);

/// For a certificate that nothing renews: it is valid from yesterday, for 30 years.
pub fn long_lived() -> CertificateParams {
    let (mut params, now) = (CertificateParams::default(), SystemTime::now());
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + 30 * YEAR).into());
    params
}

fn authority_params() -> CertificateParams {
    let mut params = long_lived();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![
        KeyUsagePurpose::KeyCertSign,
        KeyUsagePurpose::DigitalSignature,
    ];
    params
}

/// The certificate in a CA's Secret.
pub fn certificate(secret: &Json) -> Option<String> {
    secret.secret_text("ca.crt")
}

/// A new certificate, and its key as an `EC PRIVATE KEY`: the only form that the operator reads.
pub fn generate(address: &Address) -> Option<(String, String)> {
    let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).ok()?;
    let sec1: EcPrivateKeyRfc5915Der<'_> = key.private_key().as_der().ok()?;
    let mut params = authority_params();
    params
        .distinguished_name
        .push(DnType::CommonName, &*address.name);
    params
        .distinguished_name
        .push(DnType::OrganizationalUnitName, &*address.namespace);
    let certificate = params
        .self_signed(&KeyPair::try_from(key.to_pkcs8v1().ok()?.as_ref()).ok()?)
        .ok()?;
    Some((certificate.pem(), to_pem("EC PRIVATE KEY", sec1.as_ref())))
}

/// Whether a certificate ends within a year, as the operator's own do.
pub fn is_short_lived(certificate: &str) -> bool {
    Certificate::from_pem(certificate)
        .is_some_and(|it| it.not_after < jiff::Timestamp::now() + YEAR)
}

/// The same CA with a certificate that lasts 30 years. Its key, name and key id stay, so whatever either certificate
/// verifies, the other does too. `None` if they cannot all be kept.
pub fn extended(certificate: &str, key: &str) -> Option<String> {
    let old = Certificate::from_pem(certificate)?;
    let (_, parsed) = X509Certificate::from_der(&old.der).ok()?;
    let mut params = authority_params();
    params.distinguished_name = DistinguishedName::new();
    for attribute in parsed.subject().iter_attributes() {
        let text = attribute.as_str().ok()?;
        // Go compares names byte by byte, so the type of each string counts.
        let value = match attribute.attr_value().tag() {
            Tag::PrintableString => DnValue::PrintableString(text.try_into().ok()?),
            _ => text.into(),
        };
        let oid: Vec<u64> = attribute.attr_type().iter()?.collect();
        params
            .distinguished_name
            .push(DnType::from_oid(&oid), value);
    }
    for extension in parsed.extensions() {
        if let ParsedExtension::SubjectKeyIdentifier(id) = extension.parsed_extension() {
            params.key_identifier_method = KeyIdMethod::PreSpecified(id.0.to_vec());
        }
    }
    let new = params.self_signed(&KeyPair::from_pem(key).ok()?).ok()?;
    let (_, reissued) = X509Certificate::from_der(new.der()).ok()?;
    let is_same = reissued.subject().as_raw() == parsed.subject().as_raw()
        && reissued.public_key().raw == parsed.public_key().raw;
    is_same.then(|| new.pem())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_key_extends_a_short_lived_authority() {
        let (key, mut params) = (KeyPair::generate().unwrap(), authority_params());
        params.not_after = (SystemTime::now() + 90 * DAY).into();
        let name = DnValue::PrintableString("shop".try_into().unwrap());
        params
            .distinguished_name
            .push(DnType::OrganizationalUnitName, name);
        let short = params.self_signed(&key).unwrap().pem();
        assert!(is_short_lived(&short));

        let long = extended(&short, &key.serialize_pem()).unwrap();
        assert!(!is_short_lived(&long));
        let [short_one, long_one] = [&short, &long].map(|pem| Certificate::from_pem(pem).unwrap());
        assert!(short_one.is_signed_by(&long_one));
        assert_eq!(
            extended(&short, &KeyPair::generate().unwrap().serialize_pem()),
            None
        );
    }
}
