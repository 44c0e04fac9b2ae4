//! Tells the API server about an admission webhook on loopback.

use anyhow::Result;
use serde_json::{Value, json};

use crate::https::Certificates;
use crate::kubectl::Kubectl;

/// A webhook for one kind.
pub(super) struct Webhook {
    pub is_mutating: bool,
    pub group: &'static str,
    pub plural: &'static str,
    pub operations: &'static [&'static str],
    /// Limits it to the objects that have this label.
    pub label: Option<&'static str>,
}

impl Webhook {
    pub(super) fn register(
        &self,
        kubectl: &Kubectl,
        url: &str,
        certificates: &Certificates,
    ) -> Result<()> {
        let kind = if self.is_mutating {
            "MutatingWebhookConfiguration"
        } else {
            "ValidatingWebhookConfiguration"
        };
        let rule = json!({ "apiGroups": [self.group], "apiVersions": ["*"], "operations": self.operations, "resources": [self.plural] });
        let label = self
            .label
            .map(|key| json!({ "key": key, "operator": "Exists" }));
        let webhook: Value = json!({
            "name": format!("{}.sandbox.harmony.test", self.plural),
            "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": { "url": url, "caBundle": certificates.authority_base64() },
            "rules": [rule], "objectSelector": { "matchExpressions": label.as_slice() },
        });
        let configuration = json!({ "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": { "name": self.plural }, "webhooks": [webhook] });
        kubectl.apply(&configuration).map(drop)
    }
}
