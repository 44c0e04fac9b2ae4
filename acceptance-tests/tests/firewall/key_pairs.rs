//! The recordings have placeholders for private keys, so each certificate is made again around a new key.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use acceptance_tests::text;
use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use serde_json::{Value, json};
use x509_parser::pem::Pem;
use x509_parser::prelude::{X509Certificate, X509Name};

/// The recording with certificates and keys that belong together as the recorded ones did.
pub fn renew(recording: &str) -> Result<String> {
    let (mut renewed, mut keys) = (recording.to_owned(), HashMap::new());
    let escaped = |text: &str| json!(text).to_string();
    for line in recording.lines() {
        let exchange: Value = serde_json::from_str(line)?;
        let sent = &exchange["request"]["cert"];
        let (recorded, placeholder) = (text(&sent["crt_payload"]), text(&sent["prv_payload"]));
        if exchange["status"] != 200 || recorded.is_empty() || placeholder.is_empty() {
            continue;
        }
        let key = match keys.entry(placeholder.to_owned()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                unknown.insert(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
            }
        };
        let (leaf, chain) = recorded.split_at(
            recorded
                .rfind("-----BEGIN")
                .filter(|at| *at > 0)
                .unwrap_or(recorded.len()),
        );
        let pem = Pem::iter_from_buffer(leaf.as_bytes())
            .next()
            .context("no certificate")??;
        let certificate = alike(&pem.parse_x509()?, key)? + chain;
        let encoded_key = placeholder.replace('<', "<base64 of ");
        for (old, new) in [
            (recorded, &certificate),
            (
                &BASE64_STANDARD.encode(recorded),
                &BASE64_STANDARD.encode(&certificate),
            ),
            (placeholder, &key.serialize_pem()),
            (&encoded_key, &BASE64_STANDARD.encode(key.serialize_pem())),
        ] {
            renewed = renewed.replace(&escaped(old), &escaped(new));
        }
    }
    Ok(renewed)
}

/// With the same names and validity.
fn alike(recorded: &X509Certificate, key: &KeyPair) -> Result<String> {
    let named = |name: &X509Name| {
        let common = name
            .iter_common_name()
            .next()
            .context("no common name")?
            .as_str()?;
        let mut params = CertificateParams::new([common.to_owned()])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::CommonName, common);
        anyhow::Ok(params)
    };
    let mut params = named(recorded.subject())?;
    params.not_before = recorded.validity().not_before.to_datetime();
    params.not_after = recorded.validity().not_after.to_datetime();
    let issuer = Issuer::new(named(recorded.issuer())?, KeyPair::generate()?);
    Ok(params.signed_by(key, &issuer)?.pem())
}
