//! Plays cert-manager, with real keys and signatures. It is late, leaves a Certificate `Ready` about its earlier generation,
//! reissues no leaf when its CA changes, and never deletes a Secret.

use std::time::Duration;

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair,
};
use serde_json::{Value, json};

use super::crds::{self, Crd};
use super::stand_in::{Memory, StandIn, condition};
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::{items, text};

const DELAY: Duration = Duration::from_millis(400);
const GROUP: &str = "cert-manager.io";
const COMMON_NAME: &str = "cert-manager.io/common-name";

/// The kinds, and the ClusterIssuer `sandbox`.
pub(super) fn prepare(kubectl: &Kubectl) -> Result<()> {
    let kinds = [
        Crd::namespaced(GROUP, "Certificate", "certificates"),
        Crd::namespaced(GROUP, "Issuer", "issuers"),
        Crd::global(GROUP, "ClusterIssuer", "clusterissuers"),
    ];
    crds::install(kubectl, &kinds)?;
    kubectl.apply_yaml(
        "{apiVersion: cert-manager.io/v1, kind: ClusterIssuer, metadata: {name: sandbox}, spec: {selfSigned: {}}}",
    )
}

pub(super) fn start(kubectl: &Kubectl) -> [StandIn; 3] {
    let issuers = |kind: &str| {
        let (kubectl, secrets) = (kubectl.clone(), kubectl.watch(kind::SECRET));
        StandIn::start(
            kubectl.watch(&format!("{GROUP}/v1/{kind}")),
            move |issuer, memory, _| {
                let is_ready = issuer["spec"]["ca"]["secretName"]
                    .as_str()
                    .is_none_or(|name| secrets.get(namespace_of(issuer), name).is_some());
                if memory.age_of(&json!([issuer["spec"], is_ready])) < DELAY {
                    return Ok(());
                }
                let status = conditions(
                    issuer,
                    memory,
                    &[(
                        "Ready",
                        is_ready,
                        if is_ready { "IsReady" } else { "ErrGetKeyPair" },
                    )],
                );
                memory.report(&kubectl, issuer, status)
            },
        )
    };
    let (own, secrets) = (kubectl.clone(), kubectl.watch(kind::SECRET));
    let certificates = StandIn::start(
        kubectl.watch(kind::CERTIFICATE),
        move |certificate, memory, _| step(&own, &secrets, certificate, memory),
    );
    [issuers("Issuer"), issuers("ClusterIssuer"), certificates]
}

fn conditions(object: &Value, memory: &Memory, all: &[(&str, bool, &str)]) -> Value {
    let each = all.iter().map(|(kind, holds, reason)| {
        let mut condition = condition(
            kind,
            *holds,
            reason,
            &match *reason {
                "Failed" => {
                    "The certificate request has failed to complete and will be retried".to_owned()
                }
                reason => format!("the sandbox says {reason}"),
            },
            &memory.timestamp,
        );
        condition["observedGeneration"] = object["metadata"]["generation"].clone();
        condition
    });
    json!({ "conditions": each.collect::<Value>() })
}

fn step(
    kubectl: &Kubectl,
    secrets: &Watched,
    certificate: &Value,
    memory: &mut Memory,
) -> Result<()> {
    let (namespace, spec) = (namespace_of(certificate), &certificate["spec"]);
    let has_secret = secrets.get(namespace, text(&spec["secretName"])).is_some();
    let last = &memory.status["conditions"][0];
    let is_done = has_secret
        && last["status"] == "True"
        && last["observedGeneration"] == certificate["metadata"]["generation"];
    if memory.age_of(&json!([spec, has_secret])) < DELAY || is_done {
        return Ok(());
    }
    let issuer_kind = spec["issuerRef"]["kind"].as_str().unwrap_or("Issuer");
    let scope = if issuer_kind == "Issuer" {
        namespace
    } else {
        ""
    };
    let issuer = kubectl
        .find(
            &format!("{GROUP}/v1/{issuer_kind}"),
            scope,
            text(&spec["issuerRef"]["name"]),
        )?
        .unwrap_or_default();
    let outcome: &[_] = if issuer["status"]["conditions"][0]["status"] != "True" {
        &[
            ("Ready", false, "DoesNotExist"),
            ("Issuing", true, "DoesNotExist"),
        ]
    } else if items(&spec["dnsNames"]).any(|name| text(name).ends_with(".invalid"))
        || cannot_sign(secrets, &issuer)
    {
        &[
            ("Ready", false, "DoesNotExist"),
            ("Issuing", false, "Failed"),
        ]
    } else {
        issue(kubectl, certificate, &issuer)?;
        &[("Ready", true, "Ready")]
    };
    let status = conditions(certificate, memory, outcome);
    memory.report(kubectl, certificate, status)
}

/// An issuer is ready even if its CA's key does not match the CA's certificate.
fn cannot_sign(secrets: &Watched, issuer: &Value) -> bool {
    let secret = secrets.get(
        namespace_of(issuer),
        text(&issuer["spec"]["ca"]["secretName"]),
    );
    secret.is_some_and(|secret| super::front::tls_of(&secret).is_err())
}

fn named(common_name: &str, names: Vec<String>) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(names)?;
    params.distinguished_name = DistinguishedName::new();
    params
        .distinguished_name
        .push(DnType::CommonName, common_name);
    Ok(params)
}

fn issue(kubectl: &Kubectl, certificate: &Value, issuer: &Value) -> Result<()> {
    let (namespace, spec) = (namespace_of(certificate), &certificate["spec"]);
    let (secret, common_name) = (
        text(&spec["secretName"]),
        spec["commonName"].as_str().unwrap_or(name_of(certificate)),
    );
    let kept = kubectl
        .secret(namespace, secret, "tls.key")
        .ok()
        .filter(|_| spec["privateKey"]["rotationPolicy"] == "Never");
    let key = kept.map_or_else(KeyPair::generate, |pem| KeyPair::from_pem(&pem))?;
    let mut params = named(
        common_name,
        items(&spec["dnsNames"])
            .chain(items(&spec["ipAddresses"]))
            .map(|name| text(name).to_owned())
            .collect(),
    )?;
    let hours = text(&spec["duration"])
        .split('h')
        .next()
        .and_then(|hours| hours.parse().ok())
        .unwrap_or(90 * 24);
    params.not_after = rcgen::date_time_ymd(1970, 1, 1)
        + std::time::UNIX_EPOCH.elapsed()?
        + Duration::from_secs(3600) * hours;
    params.is_ca = if spec["isCA"] == true {
        IsCa::Ca(BasicConstraints::Unconstrained)
    } else {
        IsCa::NoCa
    };
    for (usage, purpose) in [
        ("server auth", ExtendedKeyUsagePurpose::ServerAuth),
        ("client auth", ExtendedKeyUsagePurpose::ClientAuth),
    ] {
        params.extended_key_usages.extend(
            items(&spec["usages"])
                .any(|asked| asked == usage)
                .then_some(purpose),
        );
    }
    let (signed, authority) = match issuer["spec"]["ca"]["secretName"].as_str() {
        Some(root) => {
            let subject = named(
                text(
                    &kubectl.get(kind::SECRET, namespace, root)?["metadata"]["annotations"]
                        [COMMON_NAME],
                ),
                Vec::new(),
            )?;
            let signer = Issuer::new(
                subject,
                KeyPair::from_pem(&kubectl.secret(namespace, root, "tls.key")?)?,
            );
            (
                params.signed_by(&key, &signer)?.pem(),
                Some(kubectl.secret(namespace, root, "tls.crt")?),
            )
        }
        None => (params.self_signed(&key)?.pem(), None),
    };
    let annotations = json!({ COMMON_NAME: common_name, "cert-manager.io/certificate-name": name_of(certificate) });
    let data = json!({ "ca.crt": authority.as_ref().unwrap_or(&signed), "tls.crt": signed, "tls.key": key.serialize_pem() });
    let metadata = json!({ "namespace": namespace, "name": secret, "annotations": annotations });
    kubectl.apply(&json!({ "apiVersion": "v1", "kind": "Secret", "type": "kubernetes.io/tls", "metadata": metadata, "stringData": data })).map(drop)
}
