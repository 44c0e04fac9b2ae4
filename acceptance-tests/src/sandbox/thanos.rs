//! Whom the tenants' port of OKD's Thanos Querier answers.

use anyhow::Result;
use serde_json::json;

use crate::kubectl::Kubectl;

pub(super) const HOST: &str = "thanos-querier.openshift-monitoring.svc";

/// The HTTP status with which it refuses the holder of `token` the metrics of `namespace`.
pub(super) fn refusal(kubectl: &Kubectl, token: &str, namespace: &str) -> Result<Option<u16>> {
    if token.is_empty() {
        return Ok(Some(401));
    }
    let identity = kubectl.create(&json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "TokenReview", "spec": { "token": token } }))?;
    if identity["status"]["authenticated"] != true {
        return Ok(Some(401));
    }
    if namespace.is_empty() {
        return Ok(Some(400));
    }
    let user = &identity["status"]["user"];
    let attributes = json!({ "namespace": namespace, "verb": "get", "group": "metrics.k8s.io", "resource": "pods" });
    let access = kubectl.create(&json!({
        "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
        "spec": { "user": user["username"], "groups": user["groups"], "resourceAttributes": attributes },
    }))?;
    Ok((access["status"]["allowed"] != true).then_some(403))
}
