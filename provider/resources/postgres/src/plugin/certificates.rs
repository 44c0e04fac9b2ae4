//! The two certificates with which the operator and the plugin know each other. Each side trusts just the other's.

use super::render::{NAME, Names};
use crate::authority::long_lived;
use crate::connection::encoded;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::Live;
use harmony_transport::x509::{Certificate, private_key};
use rcgen::{DnType, ExtendedKeyUsagePurpose, KeyPair, SanType};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

pub const CERTIFICATE: &str = "tls.crt";
pub const KEY: &str = "tls.key";

/// The `data` of both Secrets. The default has the keys only, for a plan.
pub struct Certificates {
    pub server: Json,
    pub client: Json,
}

fn data(certificate: String, key: String) -> Json {
    encoded([(CERTIFICATE, certificate), (KEY, key)])
}

impl Default for Certificates {
    fn default() -> Self {
        let empty = || data(String::new(), String::new());
        Self {
            server: empty(),
            client: empty(),
        }
    }
}

/// The data of a Secret whose certificate is still valid, and has its key.
fn usable(secret: &Json) -> Option<Json> {
    let (text, key) = (secret.secret_text(CERTIFICATE)?, secret.secret_text(KEY)?);
    let certificate = Certificate::from_pem(&text)?;
    let is_usable =
        certificate.has_key(&private_key(&key)?)? && certificate.not_after > jiff::Timestamp::now();
    is_usable.then(|| data(text, key))
}

fn self_signed(name: &str, purpose: ExtendedKeyUsagePurpose) -> Result<Json, rcgen::Error> {
    let (mut params, key) = (long_lived(), KeyPair::generate()?);
    params.distinguished_name.push(DnType::CommonName, name);
    params.subject_alt_names = vec![SanType::DnsName(name.try_into()?)];
    params.extended_key_usages = vec![purpose];
    Ok(data(params.self_signed(&key)?.pem(), key.serialize_pem()))
}

impl Certificates {
    /// The live ones, with a new one in place of any that is missing or unusable.
    pub fn in_force(names: &Names, live: &Live) -> Result<Self, Diagnostic> {
        let choose = |secret, name: &str, purpose| match usable(live.get(secret)) {
            Some(data) => Ok(data),
            None => self_signed(name, purpose).map_err(Diagnostic::bug),
        };
        Ok(Self {
            server: choose(&names.server_tls, NAME, ExtendedKeyUsagePurpose::ServerAuth)?,
            client: choose(
                &names.client_tls,
                &format!("{NAME}-client"),
                ExtendedKeyUsagePurpose::ClientAuth,
            )?,
        })
    }
}

pub fn drift(names: &Names, live: &Live) -> Vec<String> {
    let secrets = [&names.server_tls, &names.client_tls].into_iter();
    let unusable = secrets.filter(|secret| live.has(secret) && usable(live.get(secret)).is_none());
    unusable
        .map(|secret| format!("{secret} holds no valid certificate with its key."))
        .collect()
}
