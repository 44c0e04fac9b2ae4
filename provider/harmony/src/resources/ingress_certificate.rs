//! `harmony_okd_ingress_certificate`: the certificate of OKD's default router.

mod checks;
mod steps;
mod trust;

use crate::lifecycle::{
    Address, Blueprint, Desired, Facts, Live, SecretSource, Stage, Steps, StoredSecret, imported,
};
use crate::types::{Certificates, Secret};
use base64::Engine;
use checks::{chain_is_whole, key_fits, leads_to_authority};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use serde_json::json;
use tfplugin::{Diagnostic, Model, Parsed};

const KEY: &str = "tls.key";
const CHAIN: &str = "tls.crt";
const AUTHORITY: &str = "ca.crt";

/// The certificate that OKD's default router shows for the console, the login page and every Route without one of its own.
///
/// A cluster can have one. Destroy brings back the certificate and the trusted CAs that it had before.
#[derive(Model)]
#[tf(rule = chain_is_whole(certificate), rule = key_fits(certificate, private_key_wo))]
#[tf(rule = leads_to_authority(certificate, ca_certificate))]
pub struct IngressCertificate {
    /// The certificate for `*.<apps domain>` and then its intermediates, in PEM.
    certificate: Parsed<Certificates>,
    /// Its key, in PEM and not encrypted. It is needed on create and when its version changes.
    #[tf(write_only)]
    private_key_wo: Option<Secret>,
    /// Goes with `private_key_wo`. Raise it with each new key.
    private_key_wo_version: u32,
    /// For a private CA: its root, in PEM, which is added to those that the cluster trusts.
    ca_certificate: Option<Parsed<Certificates>>,
}

#[derive(Model)]
pub struct Outputs {
    /// When the first certificate of the chain expires, in RFC 3339.
    #[tf(follows(certificate))]
    not_after: String,
    /// The names that it is for.
    #[tf(follows(certificate))]
    dns_names: Vec<String>,
}

fn secret() -> ObjectRef {
    kinds::SECRET.named("openshift-ingress", "harmony-default-certificate")
}

impl IngressCertificate {
    fn not_after(&self) -> jiff::Timestamp {
        self.certificate
            .rest
            .iter()
            .map(|issuer| issuer.not_after)
            .fold(self.certificate.first.not_after, Ord::min)
    }
}

impl Blueprint for IngressCertificate {
    const NAME: &'static str = "harmony_okd_ingress_certificate";
    const MANUAL: &'static str = include_str!("ingress_certificate/manual.md");
    const NAMESPACED: bool = false;
    /// A taint would change the trusted CAs twice more, on every node.
    const NEVER_TAINTED: bool = true;
    type Outputs = Outputs;

    fn address(&self) -> Address {
        Address {
            namespace: String::new(),
            name: "default".to_owned(),
        }
    }

    fn steps(&self) -> &dyn Steps {
        self
    }

    fn render(&self, _: &Facts) -> Vec<Stage> {
        let source = SecretSource::Given(self.private_key_wo.clone());
        let mut secret = Desired::secret(
            secret(),
            "private_key_wo",
            KEY,
            source,
            self.private_key_wo_version,
        );
        let encode = |pem: &Parsed<Certificates>| {
            base64::engine::general_purpose::STANDARD.encode(pem.pem())
        };
        secret.body["type"] = "kubernetes.io/tls".into();
        secret.body["data"][CHAIN] = encode(&self.certificate).into();
        secret.body["data"][AUTHORITY] = self.ca_certificate.as_ref().map(encode).into();
        vec![Stage {
            objects: vec![secret],
            ready: Vec::new(),
        }]
    }

    fn outputs(&self, _: &Live) -> Outputs {
        Outputs {
            not_after: self.not_after().to_string(),
            dns_names: self.certificate.first.names.clone(),
        }
    }

    fn check_create(&self) -> Result<(), Diagnostic> {
        checks::is_valid_now(&self.certificate)
    }

    fn check_update(&self, new: &Self) -> Result<(), Diagnostic> {
        let (old, leaf) = (&self.certificate.first, &new.certificate.first);
        if old.public_key != leaf.public_key
            && self.private_key_wo_version == new.private_key_wo_version
        {
            let detail = "The new certificate is for another key, and the key is written only when its version changes. Raise it.";
            return Diagnostic::invalid("private_key_wo_version", detail);
        }
        if self.certificate.pem() == new.certificate.pem() {
            Ok(())
        } else {
            new.check_create()
        }
    }

    fn parts(_: &Address) -> Vec<ObjectRef> {
        vec![secret()]
    }

    fn import(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
        address.must_be("default")?;
        let secret = live.needed(&secret()).map_err(|error| {
            error.note("A certificate that was set by hand needs no import: apply, and destroy will bring it back.")
        })?;
        let text = |key| secret.secret_text(key);
        imported(&json!({
            "certificate": text(CHAIN), "ca_certificate": text(AUTHORITY),
            "private_key_wo_version": StoredSecret::of(secret).map_or(1, |stored| stored.version),
        }))
    }
}
