//! From objects back to arguments.

use super::Webapp;
use super::render::{Names, selector};
use super::spec::PULL_ALLOWANCE;
use harmony_engine::imported;
use harmony_engine::types::Span;
use harmony_kubernetes::Object;
use harmony_kubernetes::backend::{Address, Live};
use harmony_workload::exposure::Expose;
use harmony_workload::pod::{Resources, Toleration, from_literal, import_pull_secrets};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::Diagnostic;

pub fn arguments(address: &Address, live: &Live) -> Result<Webapp, Diagnostic> {
    let names = Names::at(address);
    let deployment = live.needed(&names.deployment)?;
    let pod = deployment.at("/spec/template/spec");
    let app = pod.item("/containers", "name", "app");
    if app.is_null() || *deployment.at("/spec/selector/matchLabels") != selector(&address.name) {
        let detail = "It has another selector or container than harmony gives a web application, and a selector cannot change. \
                      Import it as harmony_manifest.";
        return Err(Diagnostic::error(
            format!("Cannot import {}", names.deployment),
            detail,
        ));
    }
    let words = |field| app.items(field).iter().map(from_literal).collect::<Json>();
    let (plain, secret): (Vec<_>, Vec<_>) = app
        .items("/env")
        .iter()
        .partition(|variable| variable["valueFrom"].is_null());
    let from_secret = |variable: &&Json| {
        let source = variable["valueFrom"].get("secretKeyRef")?;
        Some(json!({"name": variable["name"], "secret": source["name"], "key": source["key"]}))
    };
    let deadline = Duration::from_secs(
        deployment
            .count("/spec/progressDeadlineSeconds")
            .unsigned_abs(),
    );
    let (expose, issuer) = (
        Expose::import(address, live),
        live.get(&names.certificate).at("/spec/issuerRef"),
    );
    let issuer_of = |kind: &str| (issuer["kind"] == kind).then(|| &issuer["name"]);
    imported(&json!({
        "name": address.name, "namespace": address.namespace, "image": app["image"], "image_pull_secrets": import_pull_secrets(pod),
        "port": app.at("/ports/0/containerPort"), "replicas": deployment.at("/spec/replicas"),
        "command": words("/command"), "args": words("/args"),
        "env": plain.iter().map(|variable| (variable.text("/name"), from_literal(&variable["value"]))).collect::<Json>(),
        "secret_env": secret.iter().filter_map(from_secret).collect::<Json>(),
        "env_from_secrets": app.items("/envFrom").iter().filter_map(|source| source.at("/secretRef/name").as_str()).collect::<Json>(),
        "health_path": app.at("/readinessProbe/httpGet/path"), "liveness_path": app.at("/livenessProbe/httpGet/path"),
        "startup_timeout": deadline.checked_sub(PULL_ALLOWANCE).filter(|left| !left.is_zero()).map(|left| Span(left).to_string()),
        "run_as_user": pod.at("/securityContext/runAsUser"), "service_account_name": pod["serviceAccountName"],
        "node_selector": pod["nodeSelector"], "toleration": Toleration::import(pod), "resources": Resources::import(app),
        "expose": !expose.is_null(), "dns": expose["host"], "ingress_class": expose["ingress_class"], "timeout": expose["timeout"],
        "tls": expose["tls"], "tls_secret": issuer.is_null().then_some(&expose["tls_secret"]),
        "tls_issuer": issuer_of("Issuer"), "tls_cluster_issuer": issuer_of("ClusterIssuer"),
    }))
}
