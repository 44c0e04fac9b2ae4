//! Webhooks that change what we write.

use acceptance_tests::eventually;
use acceptance_tests::https::{Certificates, Server, respond};
use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;

pub fn all() -> Vec<Scenario> {
    scenarios![a_webhooks_change_is_one_warning_and_no_drift]
}

/// Points each Deployment's image at a mirror, and gives it a toleration and an init container.
fn mutation(deployment: &Value) -> Value {
    let mut pod = deployment["spec"]["template"]["spec"].clone();
    let image = text(&pod["containers"][0]["image"]).trim_start_matches("mirror.test/");
    pod["containers"][0]["image"] = format!("mirror.test/{image}").into();
    let mut tolerations: Vec<_> = items(&pod["tolerations"])
        .filter(|it| it["key"] != "spot")
        .cloned()
        .collect();
    tolerations.push(json!({ "key": "spot", "operator": "Exists" }));
    pod["tolerations"] = tolerations.into();
    pod["initContainers"] = json!([{ "name": "injected", "image": "example.test/init:1" }]);
    set("/spec/template/spec", pod)
}

/// The webhook works for as long as the result is kept.
fn install(kubectl: &Kubectl, namespace: &str) -> Result<Server> {
    let certificates = Certificates::new()?;
    let webhook = Server::start(&certificates, |request| async move {
        let mut review: Value = serde_json::from_slice(request.body()).ok()?;
        let request = review["request"].take();
        let patch = BASE64_STANDARD.encode(mutation(&request["object"]).to_string());
        review["response"] = json!({ "uid": request["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch });
        Some(respond(200, "application/json", review.to_string()))
    })?;
    kubectl.create(&json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": { "name": namespace },
        "webhooks": [{
            "name": "mirror.example.test", "sideEffects": "None", "admissionReviewVersions": ["v1"],
            "clientConfig": { "url": webhook.url(), "caBundle": certificates.authority_base64() },
            "namespaceSelector": { "matchLabels": { "kubernetes.io/metadata.name": namespace } },
            "rules": [{ "apiGroups": ["apps"], "apiVersions": ["v1"], "resources": ["deployments"], "operations": ["CREATE", "UPDATE"] }],
        }],
    }))?;
    kubectl.namespace(namespace)?;
    let trial: Value = serde_saphyr::from_str(&web("", ""))?;
    let dry_run = format!("/apis/apps/v1/namespaces/{namespace}/deployments?dryRun=All");
    eventually("the webhook", || {
        let answer = kubectl.request("POST", &dry_run, "application/json", &trial)?;
        Ok(answer
            .pointer("/spec/template/spec/initContainers")
            .map(drop))
    })?;
    Ok(webhook)
}

fn a_webhooks_change_is_one_warning_and_no_drift(cx: &Context) -> Result<()> {
    let ((ws, kubectl), ns) = (on_west(cx)?, &*cx.namespace);
    let _webhook = install(kubectl, ns)?;
    let model = r#"image = "example.test/vllm:1";toleration {;key = "gpu";}"#;
    let template =
        || anyhow::Ok(kubectl.get(kind::DEPLOYMENT, ns, "chat")?["spec"]["template"].take());
    let apply = ws
        .write(chat(cx, model))?
        .run(&["apply", "-json", "-auto-approve"])?;
    apply.warns(&[
        "Admission has changed",
        "containers[0].image",
        "tolerations",
    ])?;
    let admitted = template()?;
    assert_eq!(
        admitted["spec"]["containers"][0]["image"],
        "mirror.test/example.test/vllm:1"
    );
    ws.expect_no_changes()?.omits(&["Admission", "downtime"])?;

    ws.write(chat(cx, &format!(r#"{model};labels = {{ team = "a" }}"#)))?;
    ws.apply()?
        .omits(&["Admission", "downtime", "mirror.test"])?;
    assert_eq!(template()?, admitted);

    kubectl.patch(
        kind::DEPLOYMENT,
        ns,
        "chat",
        &set(&format!("{CONTAINER}/image"), "example.test/vllm:2"),
    )?;
    ws.apply()?
        .says(&["mirror.test/example.test/vllm:2", "1 changed"])?;
    assert_eq!(template()?, admitted);
    ws.expect_no_changes().map(drop)
}
