//! From objects back to arguments.

use super::Gateway;
use super::render::deployment_reference;
use super::spec::{Key, ServedModel};
use crate::monitor::ServiceMonitor;
use crate::publishing;
use harmony_engine::imported;
use harmony_kubernetes::backend::{Address, Desired, Live};
use harmony_kubernetes::{Object, ObjectRef, kinds};
use harmony_workload::exposure::Expose;
use harmony_workload::pod::{Resources, Toleration, import_pull_secrets};
use harmony_workload::settings::AllowFrom;
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// Annotation on the Deployment, as JSON: the arguments that are otherwise only in HAProxy's configuration.
const ARGUMENTS: &str = "harmony/arguments";

/// The Service lists the other objects.
pub fn parts(address: &Address) -> Vec<ObjectRef> {
    vec![
        kinds::SERVICE.named(&address.namespace, &address.name),
        deployment_reference(address),
    ]
}

pub fn annotate(gateway: &Gateway, deployment: &mut Desired) {
    let model = |it: &ServedModel| {
        let copy = it
            .api_key_secret
            .as_ref()
            .map(|it| json!({"name": it.name, "key": it.key}));
        json!({"deployment": it.deployment, "api_key_secret": copy})
    };
    let key = |it: &Key| {
        json!({
            "name": it.name, "models": it.models, "requests_per_minute": it.requests_per_minute,
            "generation": it.generation, "previous_generation": it.previous_generation,
        })
    };
    let arguments = json!({
        "model": gateway.model.iter().map(model).collect::<Json>(), "key": gateway.key.iter().map(key).collect::<Json>(),
        "disruption_budget": gateway.disruption_budget, "max_request_size": gateway.max_request_size, "cluster_domain": gateway.cluster_domain,
        "timeout": gateway.timeout.to_string(), "drain_timeout": gateway.drain_timeout.to_string(),
        "service_monitor": gateway.service_monitor.as_ref().map(|_| json!({})),
    });
    deployment.body["metadata"]["annotations"][ARGUMENTS] = arguments.to_string().into();
}

pub fn arguments(address: &Address, live: &Live) -> Result<Gateway, Diagnostic> {
    let reference = deployment_reference(address);
    let deployment = live.needed(&reference)?;
    let mut arguments = match serde_json::from_str::<Json>(deployment.annotation(ARGUMENTS)) {
        Ok(annotated) if annotated["key"].is_array() => annotated,
        _ => {
            let detail = "No harmony_llm_gateway has made it, and the provider cannot read HAProxy's configuration.";
            return Err(Diagnostic::error(
                format!("Cannot import {reference}"),
                detail,
            ));
        }
    };
    let pod = deployment.at("/spec/template/spec");
    let container = pod.item("/containers", "name", "haproxy");
    let policy = live.get(&kinds::NETWORK_POLICY.named(&address.namespace, &address.name));
    let has_monitor = !arguments["service_monitor"].is_null();
    for (name, value) in [
        ("name", json!(address.name)),
        ("namespace", json!(address.namespace)),
        ("replicas", deployment.at("/spec/replicas").clone()),
        ("image", container["image"].clone()),
        ("image_pull_secrets", import_pull_secrets(pod)),
        ("node_selector", pod["nodeSelector"].clone()),
        ("toleration", Toleration::import(pod)),
        ("resources", Resources::import(container)),
        ("expose", Expose::import(address, live)),
        ("allow_from", AllowFrom::import(policy).into()),
        (
            "service_monitor",
            ServiceMonitor::import(address, live, !has_monitor).into(),
        ),
    ] {
        arguments[name] = value;
    }
    let mut gateway: Gateway = imported(&arguments)?;
    publishing::drop_balancing(&mut gateway.expose);
    Ok(gateway)
}
