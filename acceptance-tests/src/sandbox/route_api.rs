//! Plays the check that OKD's API server makes of a Route's `externalCertificate`, as a webhook.

use anyhow::Result;
use serde_json::{Value, json};

use crate::https::{Certificates, Server, respond};
use crate::kubectl::{Kubectl, kind, namespace_of};

const ROUTER: &str = "system:serviceaccount:openshift-ingress:router";

pub(super) fn start(kubectl: &Kubectl) -> Result<Server> {
    let (certificates, client) = (Certificates::new()?, kubectl.clone());
    let server = Server::start(&certificates, move |request| {
        let kubectl = client.clone();
        async move {
            let review = tokio::task::spawn_blocking(move || review(&kubectl, request.body()));
            Some(respond(
                200,
                "application/json",
                review.await.ok()?.ok()?.to_string(),
            ))
        }
    })?;
    let rule = json!({ "apiGroups": ["route.openshift.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["routes"] });
    kubectl.apply(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": { "name": "routes" },
        "webhooks": [{
            "name": "routes.sandbox.harmony.test", "admissionReviewVersions": ["v1"], "sideEffects": "None", "timeoutSeconds": 30,
            "clientConfig": { "url": server.url(), "caBundle": certificates.authority_base64() }, "rules": [rule],
            "matchConditions": [{ "name": "external", "expression": "object.spec.?tls.?externalCertificate.hasValue()" }],
        }],
    }))?;
    Ok(server)
}

fn review(kubectl: &Kubectl, body: &[u8]) -> Result<Value> {
    let mut review: Value = serde_json::from_slice(body)?;
    let request = review["request"].take();
    let refusal = refusal(kubectl, &request["object"])?;
    let status = refusal.map(|it| json!({ "code": 422, "reason": "Invalid", "message": format!("spec.tls.externalCertificate: {it}") }));
    review["response"] =
        json!({ "uid": request["uid"], "allowed": status.is_none(), "status": status });
    Ok(review)
}

fn secret_of(route: &Value) -> Option<&str> {
    route["spec"]["tls"]["externalCertificate"]["name"].as_str()
}

fn refusal(kubectl: &Kubectl, route: &Value) -> Result<Option<String>> {
    if let Some(verb) = lacking_verb(kubectl, route)? {
        return Ok(Some(format!(
            "Forbidden: router serviceaccount does not have permission to {verb} this secret"
        )));
    }
    let name = secret_of(route).unwrap_or_default();
    Ok(
        match kubectl.find(kind::SECRET, namespace_of(route), name)? {
            None => Some(format!("Not found: secrets {name:?} not found")),
            Some(secret) if secret["type"] != "kubernetes.io/tls" => Some(format!(
                r#"Invalid value: {name:?}: secret of type "kubernetes.io/tls" required"#
            )),
            Some(_) => None,
        },
    )
}

/// The first thing that the router may not do with the Route's external certificate.
pub(super) fn lacking_verb(kubectl: &Kubectl, route: &Value) -> Result<Option<&'static str>> {
    let Some(name) = secret_of(route) else {
        return Ok(None);
    };
    for verb in ["get", "watch", "list"] {
        let attributes = json!({ "namespace": namespace_of(route), "verb": verb, "resource": "secrets", "name": name });
        let review = kubectl.create(&json!({
            "apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview",
            "spec": { "user": ROUTER, "resourceAttributes": attributes },
        }))?;
        if review["status"]["allowed"] != true {
            return Ok(Some(verb));
        }
    }
    Ok(None)
}
