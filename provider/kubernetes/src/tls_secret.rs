//! Whether a router can serve with the certificate in a Secret.

use crate::Object;
use harmony_transport::x509::{self, Certificate, Weakness};
use serde_json::Value as Json;

const TLS_TYPE: &str = "kubernetes.io/tls";

/// Why a router cannot use a Secret. Each message continues a sentence that starts with the Secret's name.
#[derive(Debug, thiserror::Error)]
pub enum Defect {
    #[error("is missing.")]
    Missing,
    #[error("has the type {0:?}, and OKD needs {TLS_TYPE:?}.")]
    Type(String),
    #[error("has no certificate in PEM under {0:?}.")]
    NoCertificate(&'static str),
    #[error("has a damaged certificate under {0:?}.")]
    Damaged(&'static str),
    #[error("has no unencrypted private key in PEM under {0:?}.")]
    NoKey(&'static str),
    #[error("has a private key that does not match {0:?}, its first certificate.")]
    Mismatch(String),
    #[error("has an Ed25519 key, and OKD's router takes only RSA and ECDSA keys for a Route.")]
    Ed25519,
    #[error("has a certificate that is too weak. {0}")]
    Weak(Weakness),
}

/// The server's certificate in `secret`, which is null if it does not exist. Other controllers ask less of a Secret
/// than OKD's router.
pub fn certificate(secret: &Json, is_for_okd: bool) -> Result<Certificate, Defect> {
    if secret.is_null() {
        return Err(Defect::Missing);
    }
    if is_for_okd && secret["type"] != TLS_TYPE {
        return Err(Defect::Type(secret.text("/type").to_owned()));
    }
    let names = ["tls.crt", "tls.key"];
    let [chain, key] = names.map(|name| secret.secret_text(name).unwrap_or_default());
    key_pair(names, [&chain, &key], is_for_okd)
}

/// The same for the `spec.tls` of a Route.
pub fn inline_certificate(tls: &Json) -> Result<Certificate, Defect> {
    let names = ["certificate", "key"];
    key_pair(names, names.map(|name| tls[name].text("")), true)
}

fn key_pair(
    [chain_name, key_name]: [&'static str; 2],
    [chain_text, key_text]: [&str; 2],
    is_for_okd: bool,
) -> Result<Certificate, Defect> {
    let chain = Certificate::all_in(chain_text);
    if chain.len() < chain_text.matches("-----BEGIN CERTIFICATE-----").count() {
        return Err(Defect::Damaged(chain_name));
    }
    let first = chain.first().ok_or(Defect::NoCertificate(chain_name))?;
    // OKD's router also takes the key from beside the certificates.
    let key = x509::private_key(key_text)
        .or_else(|| x509::private_key(chain_text).filter(|_| is_for_okd))
        .ok_or(Defect::NoKey(key_name))?;
    if is_for_okd && let Some(weakness) = chain.iter().find_map(Certificate::weakness) {
        return Err(Defect::Weak(weakness));
    }
    if first.has_key(&key) == Some(false) {
        return Err(Defect::Mismatch(first.subject.clone()));
    }
    if is_for_okd && first.is_ed25519() {
        return Err(Defect::Ed25519);
    }
    Ok(first.clone())
}

/// Why clients of `host` would refuse a certificate that the router serves without complaint.
pub fn client_objection(certificate: &Certificate, host: &str) -> Option<String> {
    let now = jiff::Timestamp::now();
    if certificate.not_after < now {
        Some(format!("It expired at {}.", certificate.not_after))
    } else if certificate.not_before > now + jiff::SignedDuration::from_mins(5) {
        Some(format!("It is not valid until {}.", certificate.not_before))
    } else if !host.is_empty() && !certificate.covers(host) {
        Some(format!(
            "It is for {:?}, and not for {host}.",
            certificate.names
        ))
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use base64::prelude::{BASE64_STANDARD, Engine};
    use rcgen::{CertificateParams, KeyPair};
    use serde_json::json;

    fn signed(key: &KeyPair) -> String {
        let params = CertificateParams::new(["*.example.test".to_owned()]).unwrap();
        params.self_signed(key).unwrap().pem()
    }

    fn secret(kind: &str, chain: &str, key: &str) -> Json {
        let [chain, key] = [chain, key].map(|text| BASE64_STANDARD.encode(text));
        json!({"type": kind, "data": {"tls.crt": chain, "tls.key": key}})
    }

    #[test]
    fn each_router_gets_only_what_it_can_load() {
        let [key, other] = [(); 2].map(|()| KeyPair::generate().unwrap());
        let edwards = KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap();
        let (chain, pem) = (signed(&key), key.serialize_pem());
        let cut_short = format!("{chain}{}", &chain[..200]);
        for (secret, on_okd, elsewhere) in [
            (secret(TLS_TYPE, &chain, &pem), "", ""),
            (
                secret(
                    TLS_TYPE,
                    &format!("Bag Attributes\n{chain}").replace('\n', "\r\n"),
                    &pem.replace('\n', "\r\n"),
                ),
                "",
                "",
            ),
            (Json::Null, "is missing", "is missing"),
            (secret("Opaque", &chain, &pem), "has the type", ""),
            (
                secret(TLS_TYPE, "", &pem),
                "no certificate",
                "no certificate",
            ),
            (
                secret(TLS_TYPE, &pem, &chain),
                "no certificate",
                "no certificate",
            ),
            (secret(TLS_TYPE, &cut_short, &pem), "damaged", "damaged"),
            (
                secret(TLS_TYPE, &chain, ""),
                "no unencrypted",
                "no unencrypted",
            ),
            (
                secret(TLS_TYPE, &format!("{chain}{pem}"), ""),
                "",
                "no unencrypted",
            ),
            (
                secret(TLS_TYPE, &chain, &other.serialize_pem()),
                "does not match",
                "does not match",
            ),
            (
                secret(TLS_TYPE, &(signed(&other) + &chain), &pem),
                "does not match",
                "does not match",
            ),
            (
                secret(TLS_TYPE, &signed(&edwards), &edwards.serialize_pem()),
                "Ed25519",
                "",
            ),
        ] {
            for (is_for_okd, expected) in [(true, on_okd), (false, elsewhere)] {
                let said = certificate(&secret, is_for_okd)
                    .err()
                    .map(|it| it.to_string());
                assert_eq!(said.is_some(), !expected.is_empty(), "{expected}: {said:?}");
                assert!(said.unwrap_or_default().contains(expected), "{expected}");
            }
        }
    }

    #[test]
    fn a_wildcard_covers_one_label() {
        let certificate = Certificate::from_pem(&signed(&KeyPair::generate().unwrap())).unwrap();
        assert_eq!(client_objection(&certificate, "shop.example.test"), None);
        for host in ["example.test", "a.shop.example.test"] {
            assert!(client_objection(&certificate, host).is_some(), "{host}");
        }
    }
}
