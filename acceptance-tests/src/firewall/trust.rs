//! What is particular to the certificate store. It imports, and issues nothing.

use std::fmt;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustls::crypto::aws_lc_rs::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use serde_json::{Value, json};
use x509_parser::prelude::{FromDer, GeneralName, X509Certificate};
use x509_parser::public_key::PublicKey;

use super::config::Config;
use super::model::Item;
use super::{Service, deletion};
use crate::https::Certificates;
use crate::random_hex;

pub enum Refusal {
    Certificate,
    Key,
    OtherKey,
    NoAuthorityKey,
    Issuing,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Certificate => "Invalid X509 certificate provided",
            Self::Key => "Invalid private key provided: cannot parse private key data",
            Self::OtherKey => {
                "Invalid private key provided: private key does not match certificate data"
            }
            Self::NoAuthorityKey => "missing CA key",
            Self::Issuing => "the stand-in issues no certificates, where the firewall would",
        })
    }
}

/// Reads the first certificate of a chain.
fn inspect<T>(pem: &str, read: impl FnOnce(&X509Certificate) -> T) -> Option<T> {
    let der = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
    Some(read(&X509Certificate::from_der(&der).ok()?.1))
}

/// A certificate as HAProxy's `show ssl cert` names it.
pub fn identity(pem: &str) -> Option<Value> {
    inspect(pem, |found| {
        json!({
            "Serial": hex::encode_upper(found.raw_serial()),
            "Subject": format!("/{}", found.subject()),
            "Issuer": format!("/{}", found.issuer()),
        })
    })
}

pub fn assign_refid(item: &mut Item) -> Result<()> {
    if item.get("refid").is_empty() {
        item.set("refid", &random_hex(7)?[1..]);
    }
    Ok(())
}

pub fn import(item: &mut Item) -> Result<(), Refusal> {
    match item.get("action") {
        "import" | "existing" => {}
        "reissue" if !item.get("caref").is_empty() => return Err(Refusal::NoAuthorityKey),
        _ => return Err(Refusal::Issuing),
    }
    let [certificate, key] = ["crt_payload", "prv_payload"].map(|field| item.get(field).to_owned());
    let der = inspect(&certificate, |found| found.as_raw().to_vec()).ok_or(Refusal::Certificate)?;
    if !key.trim().is_empty() {
        let parsed = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| Refusal::Key)?;
        let pair = CertifiedKey::new(
            vec![der.into()],
            any_supported_type(&parsed).map_err(|_| Refusal::Key)?,
        );
        pair.keys_match().map_err(|_| Refusal::OtherKey)?;
        item.set("prv", BASE64_STANDARD.encode(key));
    }
    item.set("crt", BASE64_STANDARD.encode(certificate));
    Ok(())
}

pub fn install_gui_certificate(config: &mut Config, gui: &Certificates) -> Result<()> {
    let model = &mut config[Service::Certificate];
    let schema = model.schema.clone();
    let kind = schema.kind("cert").context("no table of certificates")?;
    let mut item = model.blank(kind)?;
    assign_refid(&mut item)?;
    item.set("descr", "Web GUI TLS certificate");
    item.set("crt", BASE64_STANDARD.encode(&gui.certificate));
    item.set("prv", BASE64_STANDARD.encode(&gui.key));
    let refid = item.get("refid").to_owned();
    model.store(kind, item);
    config.gui_certificate = refid;
    derive(config);
    Ok(())
}

fn decoded(item: &Item, field: &str) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(item.get(field)).unwrap_or_default())
        .into_owned()
}

pub fn derive(config: &mut Config) {
    let subject = |ca: &Item| {
        inspect(&decoded(ca, "crt"), |found| {
            (found.subject().to_string(), ca.get("refid").to_owned())
        })
    };
    let authorities: Vec<_> = config[Service::Authority]
        .items("ca")
        .iter()
        .filter_map(subject)
        .collect();
    let modern = config.modern();
    for item in config[Service::Certificate].items_mut("cert") {
        let pem = decoded(item, "crt");
        item.set("prv_payload", decoded(item, "prv"));
        item.set("action", "reissue");
        inspect(&pem, |certificate| {
            // Of several authorities with the issuer's name, the newest is linked.
            let issuer = authorities
                .iter()
                .rfind(|(name, _)| *name == certificate.issuer().to_string());
            item.set("caref", issuer.map_or("", |(_, refid)| refid));
            describe(item, certificate, modern);
        });
        item.set("crt_payload", pem);
    }
    mark_used(config);
}

fn describe(item: &mut Item, certificate: &X509Certificate, modern: bool) {
    let common_name = certificate.subject().iter_common_name().next();
    let common_name = common_name
        .and_then(|name| name.as_str().ok())
        .unwrap_or_default();
    item.set("commonname", common_name);
    item.set("name", format!("/CN={common_name}"));
    item.set(
        "valid_from",
        certificate.validity().not_before.timestamp().to_string(),
    );
    item.set(
        "valid_to",
        certificate.validity().not_after.timestamp().to_string(),
    );
    let alternatives = certificate.subject_alternative_name().ok().flatten();
    let names = alternatives
        .iter()
        .flat_map(|extension| &extension.value.general_names);
    let names = names.filter_map(|name| match name {
        GeneralName::DNSName(name) => Some(*name),
        _ => None,
    });
    item.set("altnames_dns", names.collect::<Vec<_>>().join("\n"));
    let usage = certificate.extended_key_usage().ok().flatten();
    let (cert_type, purpose) =
        match usage.map(|usage| (usage.value.server_auth, usage.value.client_auth)) {
            Some((true, true)) => ("combined_server_client", "id-kp-serverAuth"),
            Some((true, false)) => ("server_cert", "id-kp-serverAuth"),
            Some((false, true)) => ("usr_cert", "id-kp-clientAuth"),
            // The field is required, so from 26.1 such a certificate fails the next write that does not send it.
            _ => (if modern { "" } else { "usr_cert" }, ""),
        };
    item.set("cert_type", cert_type);
    item.set("rfc3280_purpose", purpose);
    // A curve is told by the length of its uncompressed point.
    let key_type = match certificate.public_key().parsed() {
        Ok(PublicKey::RSA(key)) if modern => key.key_size().to_string(),
        Ok(PublicKey::EC(key)) if modern && key.data().len() == 65 => "prime256v1".to_owned(),
        Ok(PublicKey::EC(key)) if modern && key.data().len() == 97 => "secp384r1".to_owned(),
        _ => "2048".to_owned(),
    };
    item.set("key_type", key_type);
}

pub fn mark_used(config: &mut Config) {
    let saved = config.clone();
    for item in config[Service::Certificate].items_mut("cert") {
        item.set(
            "in_use",
            if users(&saved, item).is_empty() {
                "0"
            } else {
                "1"
            },
        );
    }
}

/// A refid is seen only where it is a field's whole value, and not in a list.
pub fn users(config: &Config, certificate: &Item) -> String {
    let refid = certificate.get("refid");
    let gui = if refid == config.gui_certificate {
        "webgui -  {system.webgui}\n"
    } else {
        ""
    };
    gui.to_owned() + &deletion::users(&config[Service::Haproxy], |value| value == refid)
}

/// The certificate, its key and its authority, as HAProxy wants them in one file.
pub fn bundle(config: &Config, refid: &str) -> Option<String> {
    let find = |service, kind, refid| {
        config[service]
            .items(kind)
            .iter()
            .find(|item| item.get("refid") == refid)
    };
    let certificate = find(Service::Certificate, "cert", refid)?;
    let authority =
        find(Service::Authority, "ca", certificate.get("caref")).map(|ca| decoded(ca, "crt"));
    Some(
        [
            decoded(certificate, "crt"),
            decoded(certificate, "prv"),
            authority.unwrap_or_default(),
        ]
        .join("\n"),
    )
}
