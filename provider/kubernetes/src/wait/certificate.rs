//! Waiting for cert-manager.

use super::{ARRIVAL_GRACE, Condition, FAILURE_GRACE, Progress, RelatedObjects, RelatedWatch};
use crate::{Kind, Object, ObjectRef, kinds};
use serde_json::Value as Json;
use std::time::Duration;

const NO_ANSWER: &str = "cert-manager has not taken it up. Is it running?";
const CHALLENGE: Kind = Kind {
    api_version: "acme.cert-manager.io/v1",
    name: "Challenge",
};

/// A Certificate's Secret holds what its current generation asks for.
pub struct Issued {
    certificate: ObjectRef,
    /// `None` for an issuer that is not one of cert-manager's own kinds.
    issuer: Option<(Kind, ObjectRef)>,
}

/// Whether the current generation of a Certificate is ready.
pub fn is_issued(certificate: &Json) -> bool {
    certificate.current_condition("Ready").is_true()
}

impl Issued {
    /// `desired` is the Certificate as we write it.
    pub fn new(certificate: ObjectRef, desired: &Json) -> Self {
        let issuer = desired.at("/spec/issuerRef");
        let place = match (issuer.text("/group"), issuer.text("/kind")) {
            ("" | "cert-manager.io", "" | "Issuer") => {
                Some((kinds::ISSUER, &*certificate.namespace))
            }
            ("" | "cert-manager.io", "ClusterIssuer") => Some((kinds::CLUSTER_ISSUER, "")),
            _ => None,
        };
        Self {
            issuer: place
                .map(|(kind, namespace)| (kind, kind.named(namespace, issuer.text("/name")))),
            certificate,
        }
    }

    fn issuer_failure(&self, related: &RelatedObjects) -> Option<Progress> {
        let (kind, issuer) = self.issuer.as_ref()?;
        if related.has_none(*kind) {
            return Some(Progress::failed(
                format!("There is no {issuer}."),
                ARRIVAL_GRACE,
            ));
        }
        unready(issuer, related.of(*kind).next()?)
    }
}

fn unready(reference: &ObjectRef, issuer: &Json) -> Option<Progress> {
    let ready = issuer.current_condition("Ready");
    let detail = format!("{reference} is not ready. {}", ready.explanation());
    ready
        .is_false()
        .then(|| Progress::failed(detail, FAILURE_GRACE))
}

/// This Issuer is ready.
pub struct IssuerReadiness(pub ObjectRef);

impl Condition for IssuerReadiness {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, issuer: Option<&Json>, _: &RelatedObjects) -> Progress {
        match issuer {
            None => Progress::failed("Someone deleted it.", Duration::ZERO),
            Some(issuer) if issuer.current_condition("Ready").is_true() => Progress::Ready,
            Some(issuer) => {
                unready(&self.0, issuer).unwrap_or_else(|| Progress::unanswered(NO_ANSWER))
            }
        }
    }
}

impl Condition for Issued {
    fn subject(&self) -> &ObjectRef {
        &self.certificate
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let issuer = self.issuer.iter().map(|(_, issuer)| issuer.clone());
        let challenges = CHALLENGE.all(&self.certificate.namespace);
        issuer.chain([challenges]).map(Into::into).collect()
    }

    fn assess(&mut self, certificate: Option<&Json>, related: &RelatedObjects) -> Progress {
        let Some(certificate) = certificate else {
            return Progress::failed("Someone deleted it.", Duration::ZERO);
        };
        let [ready, issuing] = ["Ready", "Issuing"].map(|kind| certificate.current_condition(kind));
        if ready.is_true() {
            return Progress::Ready;
        }
        // cert-manager tries again only after an hour.
        if issuing.is_false() {
            return Progress::failed(issuing.explanation(), Duration::ZERO);
        }
        if let Some(failure) = self.issuer_failure(related) {
            return failure;
        }
        if !issuing.is_true() && ready.is_false() {
            let detail = format!("cert-manager does not issue it. {}", ready.explanation());
            return Progress::failed(detail, FAILURE_GRACE);
        }
        if !issuing.is_true() {
            return Progress::unanswered(NO_ANSWER);
        }
        // An ACME challenge is repeated until the name leads to the cluster.
        let mut detail = format!(
            "cert-manager has not issued it yet. {}",
            issuing.explanation()
        );
        for challenge in related.of(CHALLENGE) {
            let name = challenge.at("/spec/dnsName");
            if certificate.items("/spec/dnsNames").contains(name) {
                detail += &format!(
                    "\nChallenge for {name}: {}",
                    challenge.text("/status/reason")
                );
            }
        }
        Progress::pending(detail)
    }
}
