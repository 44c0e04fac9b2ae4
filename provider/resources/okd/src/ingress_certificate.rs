//! `harmony_okd_ingress_certificate`: the certificate of OKD's default router.

mod checks;
mod steps;
mod trust;

use base64::Engine;
use checks::{chain_is_whole, is_strong, key_fits, leads_to_authority};
use harmony_engine::types::Secret;
use harmony_engine::{
    Args, Change, Definition, Identity, Import, Inputs, Rendered, Report, ResourceType, Run, Step,
    imported,
};
use harmony_kubernetes::backend::{
    Address, Desired, Kubernetes, Live, Objects, OnCluster, SecretSource, StoredSecret,
};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::Certificates;
use serde_json::json;
use steps::Status;
use tfplugin::{Diagnostic, Field, Model, Parsed, Value, async_trait};

const KEY: &str = "tls.key";
const CHAIN: &str = "tls.crt";
const AUTHORITY: &str = "ca.crt";

/// The certificate that OKD's default router shows for the console, the login page and every Route without one of its own.
///
/// A cluster can have one. Destroy brings back the certificate and the trusted CAs that it had before.
#[derive(Model)]
#[tf(rule = is_strong(certificate), rule = chain_is_whole(certificate), rule = key_fits(certificate, private_key_wo))]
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

pub(crate) fn secret() -> ObjectRef {
    kinds::SECRET.named("openshift-ingress", "harmony-default-certificate")
}

impl IngressCertificate {
    /// Validation has seen only the configured certificate, in whose place `ignore_changes` may keep another.
    fn check_key_to_write(&self) -> Result<(), Diagnostic> {
        let advice = "`ignore_changes` keeps an earlier certificate. Take `certificate` out of it for this change.";
        key_fits(&self.certificate, &self.private_key_wo).map_err(|error| error.note(advice))
    }

    /// The arguments that render these objects.
    fn arguments(address: &Address, live: &Live) -> Result<Self, Diagnostic> {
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

#[async_trait]
impl Definition for IngressCertificate {
    /// A taint would change the trusted CAs twice more, on every node.
    const TYPE: ResourceType = ResourceType::new(
        "harmony_okd_ingress_certificate",
        include_str!("ingress_certificate/manual.md"),
    )
    .without_namespace()
    .never_tainted();
    type Placement = OnCluster;
    type Facts = ();
    type Status = Status;
    type Outputs = Outputs;

    fn identity(&self, _: &()) -> Identity {
        Identity::new("default")
    }

    async fn observe(&self, run: &mut Run<'_, Self>) -> Result<(), Diagnostic> {
        run.status = Status::read(&run.site().backend()?.session, run.phase()).await?;
        Ok(())
    }

    fn check(&self, change: &mut Change<'_, '_, Self>) -> Result<(), Diagnostic> {
        change.derive(
            &["certificate"],
            "not_after",
            &self.certificate.not_after().to_string(),
        );
        change.derive(&["certificate"], "dns_names", &self.certificate.first.names);
        let Some(prior) = change.update().map(|update| update.prior) else {
            return checks::is_valid_now(&self.certificate);
        };
        if prior.private_key_wo_version != self.private_key_wo_version {
            self.check_key_to_write()?;
        }
        let (old, leaf) = (&prior.certificate.first, &self.certificate.first);
        if old.public_key != leaf.public_key
            && prior.private_key_wo_version == self.private_key_wo_version
        {
            let detail = "The new certificate is for another key, and the key is written only when its version changes. Raise it.";
            return Diagnostic::invalid("private_key_wo_version", detail);
        }
        if prior.certificate.pem() == self.certificate.pem() {
            Ok(())
        } else {
            checks::is_valid_now(&self.certificate)
        }
    }

    fn render(&self, _: &Inputs<'_, Self>) -> Rendered<Kubernetes> {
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
        Objects::single_stage(vec![secret], Vec::new()).into()
    }

    fn next_step(&self, run: &Run<'_, Self>) -> Result<Step<Self>, Diagnostic> {
        Ok(run.first_pending(self.steps(run)?))
    }

    fn outputs(&self, run: &Run<'_, Self>) -> Report<Outputs> {
        let outputs = Outputs {
            not_after: self.certificate.not_after().to_string(),
            dns_names: self.certificate.first.names.clone(),
        };
        Report {
            drift: self.drift(&run.status),
            warnings: Vec::from_iter(self.expiry_warning()),
            remains: run.status.is_in_use(),
            ..outputs.into()
        }
    }

    /// Only a valid renewal for the same key counts: an apply would pair any other certificate with our key.
    fn observed_arguments(&self, run: &Run<'_, Self>) -> Vec<(&'static str, Value)> {
        let text = run.live().get(&secret()).secret_text(CHAIN);
        let renewed = text
            .and_then(|text| text.parse::<Parsed<Certificates>>().ok())
            .filter(|live| live.pem() != self.certificate.pem())
            .filter(|live| live.first.public_key == self.certificate.first.public_key)
            .filter(|live| is_strong(live).and(chain_is_whole(live)).is_ok())
            .filter(|live| leads_to_authority(live, &self.ca_certificate).is_ok());
        Vec::from_iter(renewed.map(|live| ("certificate", live.encode())))
    }

    async fn import(import: &mut Import<Self>) -> Result<Args<Self>, Diagnostic> {
        let address = &Address::of_name(&import.name);
        harmony_kubernetes::backend::import::read(import, vec![secret()], |live| {
            Self::arguments(address, live)
        })
        .await
    }
}
