//! The objects that the arguments become.

use super::config::{self, FOLDER, MAIN_FILE, METRICS_PORT};
use super::facts::Backend;
use super::{Facts, Gateway, import};
use crate::monitor::{self, ServiceMonitor};
use crate::publishing::{self, PORT};
use harmony_kubernetes::backend::{Address, Desired, SecretSource, Stage};
use harmony_kubernetes::wait::{Admission, Condition, Rollout};
use harmony_kubernetes::{ObjectRef, kinds};
use harmony_workload::pod::{http_probe, optional_secret_variable, place, secret_variable, volume};
use harmony_workload::{assigns_user, pause, put, settings, short_digest};
use serde_json::{Value as Json, json};
use std::time::Duration;

/// The key in a team's Secret.
pub const SECRET_KEY: &str = "api-key";
/// The official image's user.
const UID: u32 = 99;
const PAUSE_SECONDS: u64 = 10;
const SCHEDULING_GRACE: Duration = Duration::from_secs(120);
/// Annotation on the pod template, which restarts the pods when a model gets another API key.
const MODEL_KEYS: &str = "harmony/model-keys";

pub fn deployment_reference(address: &Address) -> ObjectRef {
    kinds::DEPLOYMENT.named(&address.namespace, &address.name)
}

fn selector(name: &str) -> Json {
    json!({"app.kubernetes.io/name": "llm-gateway", "app.kubernetes.io/instance": name})
}

pub fn stage(gateway: &Gateway, facts: &Facts) -> Stage {
    let (address, on_okd, backends) = (
        gateway.address(),
        facts.okd.is_some(),
        gateway.backends(facts),
    );
    let own_pods = selector(&gateway.name);

    let pod_services: Vec<_> = backends
        .iter()
        .map(|it| pod_service(&address, it))
        .collect();
    let references: Vec<_> = pod_services.iter().map(|it| it.reference.clone()).collect();
    let files = json!(config::files(gateway, &backends, &references));
    // Named after its content, so that the old pods keep theirs until the new ones serve.
    let config_map = kinds::CONFIG_MAP.named(
        &address.namespace,
        format!("{}-config-{}", address.name, short_digest(&files)),
    );
    let deployment = deployment(
        gateway,
        template(gateway, facts, &backends, &config_map.name),
    );

    let mut objects = vec![service(&address)];
    let of_models = pod_services.into_iter().zip(&backends);
    objects.extend(
        of_models
            .filter(|(_, it)| !it.model.is_gone)
            .map(|(service, _)| service),
    );
    objects.extend(key_secrets(gateway));
    objects.push(Desired::new(config_map, "model", json!({"data": files})));
    let rollout = Rollout::new(
        deployment.reference.clone(),
        &deployment.body,
        SCHEDULING_GRACE,
    );
    let mut ready: Vec<Box<dyn Condition>> = vec![Box::new(rollout)];
    objects.push(deployment);
    objects.extend(
        (gateway.replicas > 1 && gateway.disruption_budget)
            .then(|| settings::disruption_budget(&address, &own_pods)),
    );
    if let Some(allow_from) = &gateway.allow_from {
        let is_routed = gateway.expose.iter().any(|it| it.is_for_okd_router(on_okd));
        objects.push(allow_from.render(&address, &own_pods, on_okd, is_routed));
    }
    if let Some(expose) = &gateway.expose {
        let mut route = expose.render(&address, PORT, "/v1", on_okd);
        publishing::balance(&mut route, expose);
        ready.extend(Admission::new(route.reference.clone(), &route.body, on_okd).awaited());
        objects.push(route);
    }
    let implied = ServiceMonitor::IMPLIED;
    let must_wake = on_okd && backends.iter().any(|it| it.model.endpoint.scales_to_zero);
    let monitor = gateway
        .service_monitor
        .as_ref()
        .or(must_wake.then_some(&implied));
    objects.extend(monitor.map(|it| it.render(&address, &own_pods, "metrics")));
    publishing::label(&mut objects, &own_pods);
    Stage { objects, ready }
}

fn service(address: &Address) -> Desired {
    let port = |name, number| json!({"name": name, "port": number, "targetPort": name});
    let body = json!({
        "metadata": {"annotations": monitor::scrape_annotations(METRICS_PORT)},
        "spec": {"selector": selector(&address.name), "ports": [port("http", PORT), port("metrics", METRICS_PORT)]},
    });
    Desired::new(
        kinds::SERVICE.named(&address.namespace, &address.name),
        "name",
        body,
    )
}

/// A headless Service, whose DNS name has the address of each pod of the model that is ready and not leaving.
fn pod_service(gateway: &Address, backend: &Backend<'_>) -> Desired {
    let model = backend.address();
    let spec = json!({"clusterIP": "None", "selector": backend.model.endpoint.selector, "ports": [{"name": "http", "port": PORT}]});
    let digest = short_digest(&json!([gateway.to_string(), model.name]));
    let reference = kinds::SERVICE.named(
        &model.namespace,
        format!("{:.44}-gateway-{digest}", model.name),
    );
    Desired::new(reference, "model", json!({"spec": spec}))
}

fn key_secrets(gateway: &Gateway) -> Vec<Desired> {
    let lost = "Clients that still use its key get 401. If this is a rotation, `previous_generation` gives them time to move.";
    let mut secrets = Vec::new();
    for key in gateway.sorted_keys() {
        for (generation, _) in key.variables() {
            let reference = key.secret(&gateway.address(), generation);
            let secret = Desired::secret(
                reference,
                "key",
                SECRET_KEY,
                SecretSource::Generated,
                generation,
            );
            secrets.push(secret.warning_of_deletion(Some(lost)));
        }
    }
    secrets
}

/// One Secret that has gone must not keep a restarted gateway from serving all other teams and models.
fn variables(gateway: &Gateway, backends: &[Backend<'_>]) -> Vec<Json> {
    let address = json!({"fieldRef": {"fieldPath": "status.podIP"}});
    let mut variables = vec![json!({"name": config::ADDRESS_VARIABLE, "valueFrom": address})];
    for key in gateway.sorted_keys() {
        for (generation, name) in key.variables() {
            let secret = key.secret(&gateway.address(), generation);
            variables.push(optional_secret_variable(&name, &secret.name, SECRET_KEY));
        }
    }
    for (position, backend) in backends.iter().enumerate() {
        let name = config::model_key_variable(position);
        let is_here = backend.address().namespace == **gateway.namespace;
        variables.extend(
            match (
                &backend.block.api_key_secret,
                &backend.model.endpoint.api_key,
            ) {
                (Some(copy), Some(_)) => Some(secret_variable(&name, &copy.name, &copy.key)),
                (None, Some(own)) if is_here => {
                    Some(optional_secret_variable(&name, &own.secret, &own.key))
                }
                _ => None,
            },
        );
    }
    variables
}

fn template(gateway: &Gateway, facts: &Facts, backends: &[Backend<'_>], config_map: &str) -> Json {
    let mut readiness = http_probe("/healthz", 2, 3);
    readiness["httpGet"]["port"] = "metrics".into();
    let pause = match facts.version_without_sleep_hook {
        None => pause::hook(PAUSE_SECONDS),
        Some(_) => json!({"exec": {"command": ["sleep", PAUSE_SECONDS.to_string()]}}),
    };
    let mut container = json!({
        "name": "haproxy", "image": gateway.image,
        // The image's stop signal is SIGUSR1, on which HAProxy finishes its open answers and then ends.
        "command": ["haproxy"], "args": ["-db", "-f", format!("{FOLDER}/{MAIN_FILE}")],
        "ports": [{"name": "http", "containerPort": PORT}, {"name": "metrics", "containerPort": METRICS_PORT}],
        "volumeMounts": [{"name": "config", "mountPath": FOLDER, "readOnly": true}],
        "readinessProbe": readiness,
        "lifecycle": {"preStop": pause},
        "securityContext": {"allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    put(&mut container, "env", variables(gateway, backends));
    put(&mut container, "resources", gateway.resources.render("", 0));
    let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}});
    put(
        &mut security,
        "runAsUser",
        (!assigns_user(facts.okd.is_some(), &gateway.namespace)).then_some(UID),
    );
    let mut pod = json!({
        "enableServiceLinks": false, "automountServiceAccountToken": false, "securityContext": security,
        "terminationGracePeriodSeconds": PAUSE_SECONDS + gateway.drain_timeout.seconds().max(1),
        "containers": [container], "volumes": [volume("config", "configMap", json!({"name": config_map}))],
    });
    place(
        &mut pod,
        &gateway.node_selector,
        &gateway.toleration,
        &None,
        &gateway.image_pull_secrets,
    );
    settings::spread(&mut pod, &selector(&gateway.name));
    let model_keys: Json = backends
        .iter()
        .flat_map(|it| &it.model.endpoint.api_key)
        .map(|it| &*it.version)
        .collect();
    let metadata = json!({"labels": selector(&gateway.name), "annotations": {MODEL_KEYS: short_digest(&model_keys)}});
    json!({"metadata": metadata, "spec": pod})
}

fn deployment(gateway: &Gateway, template: Json) -> Desired {
    let spec = json!({
        "replicas": gateway.replicas, "selector": {"matchLabels": selector(&gateway.name)},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": template,
    });
    let mut deployment = Desired::new(
        deployment_reference(&gateway.address()),
        "name",
        json!({"spec": spec}),
    );
    import::annotate(gateway, &mut deployment);
    deployment
}
