//! The objects that the arguments become.

use super::{Facts, Vllm, flags};
use harmony_engine::types::Token;
use harmony_kubernetes::backend::{Address, Desired, SecretSource, Stage};
use harmony_kubernetes::wait::{Admission, Condition, Rollout};
use harmony_kubernetes::{Kind, ObjectRef, kinds};
use harmony_workload::pod::{
    self, SecretKey, http_probe, literal, place, secret_variable, variable, volume,
};
use harmony_workload::settings::{self, Reserved};
use harmony_workload::{assigns_user, put};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;

pub const PORT: u16 = 8000;
pub const SERVICE_MONITOR: Kind = Kind {
    api_version: "monitoring.coreos.com/v1",
    name: "ServiceMonitor",
};
/// The user that the image is prepared for.
const UID: u32 = 2000;
const PROBE_PERIOD: u64 = 5;
/// On pods that check a key. The Service selects by it, so that a new route never reaches an old, open pod.
const KEYED: &str = "harmony/api-key";
const ENGINE_TIMEOUT: &str = "VLLM_ENGINE_READY_TIMEOUT_S";

pub const RESERVED: Reserved<'static> = Reserved {
    container: "vllm",
    labels: &[
        "app.kubernetes.io/name",
        "app.kubernetes.io/instance",
        KEYED,
    ],
    paths: &["/cache", "/dev/shm"],
    claims: &["cache"],
};

/// A secret that the server reads from its environment.
pub struct Credential {
    pub variable: &'static str,
    /// Its key in our own Secret.
    pub key: &'static str,
    argument: &'static str,
}

pub const HF_TOKEN: Credential = Credential {
    variable: "HF_TOKEN",
    key: "token",
    argument: "hf_token_wo",
};
pub const API_KEY: Credential = Credential {
    variable: "VLLM_API_KEY",
    key: "api-key",
    argument: "api_key_wo",
};

pub struct Names {
    pub service: ObjectRef,
    pub claim: ObjectRef,
    pub hf_token: ObjectRef,
    pub api_key: ObjectRef,
    pub deployment: ObjectRef,
    pub monitor: ObjectRef,
}

impl Names {
    pub fn at(Address { namespace, name }: &Address) -> Self {
        Self {
            service: kinds::SERVICE.named(namespace, name),
            claim: kinds::CLAIM.named(namespace, format!("{name}-cache")),
            hf_token: kinds::SECRET.named(namespace, format!("{name}-hf-token")),
            api_key: kinds::SECRET.named(namespace, format!("{name}-api-key")),
            deployment: kinds::DEPLOYMENT.named(namespace, name),
            monitor: SERVICE_MONITOR.named(namespace, name),
        }
    }
}

pub fn selector(name: &str) -> Json {
    json!({"app.kubernetes.io/name": "vllm", "app.kubernetes.io/instance": name})
}

/// What lets any UID run the stock image: a writable home, and a user name that needs no passwd entry.
pub fn base_environment(startup_seconds: u64) -> BTreeMap<&'static str, String> {
    let fixed = [
        ("HOME", "/cache"),
        ("HF_HOME", "/cache/huggingface"),
        ("USER", "vllm"),
    ];
    fixed
        .map(|(name, value)| (name, value.to_owned()))
        .into_iter()
        .chain([(ENGINE_TIMEOUT, startup_seconds.to_string())])
        .collect()
}

impl Credential {
    /// The variable, and our own Secret if the value is not in an existing one.
    fn render(
        &self,
        own: &ObjectRef,
        existing: &Option<SecretKey>,
        source: Option<(SecretSource, u32)>,
    ) -> Option<(Json, Option<Desired>)> {
        if let Some(SecretKey { name, key }) = existing {
            return Some((secret_variable(self.variable, name, key), None));
        }
        let (source, version) = source?;
        let secret = Desired::secret(own.clone(), self.argument, self.key, source, version);
        Some((
            secret_variable(self.variable, &own.name, self.key),
            Some(secret),
        ))
    }
}

/// The labels by which the Deployment finds its pods.
fn own_selector(vllm: &Vllm, facts: &Facts) -> Json {
    let imported = facts.selector.as_ref();
    imported
        .and_then(|text| serde_json::from_str(text).ok())
        .unwrap_or_else(|| selector(&vllm.name))
}

/// The labels by which the Service finds them.
fn serving_selector(vllm: &Vllm, facts: &Facts) -> Json {
    let mut labels = own_selector(vllm, facts);
    put(&mut labels, KEYED, vllm.has_api_key().then_some("required"));
    labels
}

/// The variables with the token and the key, and the Secrets that we make for them.
fn credentials(vllm: &Vllm, names: &Names) -> (Vec<Json>, Vec<Option<Desired>>) {
    let given = |value: &Option<Token>, version: Option<u32>| {
        Some((
            SecretSource::Given(value.clone().map(|token| token.0)),
            version?,
        ))
    };
    let generated = vllm.has_api_key().then(|| {
        (
            SecretSource::Generated,
            vllm.api_key_generation.unwrap_or(1),
        )
    });
    let credentials = [
        HF_TOKEN.render(
            &names.hf_token,
            &vllm.hf_token_secret,
            given(&vllm.hf_token_wo, vllm.hf_token_wo_version),
        ),
        API_KEY.render(
            &names.api_key,
            &vllm.api_key_secret,
            given(&vllm.api_key_wo, vllm.api_key_wo_version).or(generated),
        ),
    ];
    credentials.into_iter().flatten().unzip()
}

pub fn stage(vllm: &Vllm, facts: &Facts) -> Stage {
    let address = vllm.address();
    let (names, on_okd) = (Names::at(&address), facts.okd.is_some());
    let mut labels = selector(&vllm.name);
    labels["app.kubernetes.io/managed-by"] = "harmony".into();
    let (own_selector, serving) = (own_selector(vllm, facts), serving_selector(vllm, facts));
    let defaults = &facts.pod_defaults;
    let has_defaults = defaults.are_due(|| template(vllm, facts, false));

    let ports = json!([{"name": "http", "port": PORT, "targetPort": "http"}]);
    let mut objects = vec![Desired::new(
        names.service.clone(),
        "name",
        json!({"spec": {"selector": serving, "ports": ports}}),
    )];
    objects.extend(
        vllm.cache
            .has_own_claim()
            .then(|| claim(vllm, &names, facts)),
    );
    objects.extend(credentials(vllm, &names).1.into_iter().flatten());
    objects.extend(vllm.pod.mounted_objects(&address));
    let mut deployment = deployment(
        vllm,
        &names,
        &own_selector,
        template(vllm, facts, has_defaults),
    );
    vllm.pod.annotate(&mut deployment);
    if has_defaults {
        settings::mark_defaults(&mut deployment);
    }
    let rollout: Box<dyn Condition> = Box::new(Rollout::new(
        names.deployment,
        &deployment.body,
        vllm.scheduling_grace.0,
    ));
    objects.push(deployment);
    if vllm.pod.disruption_budget && defaults.need_budget(has_defaults, vllm.replicas) {
        objects.push(settings::disruption_budget(&address, &own_selector));
    }
    if let Some(allow_from) = &vllm.pod.allow_from {
        let is_routed = vllm.expose.iter().any(|it| it.is_for_okd_router(on_okd));
        objects.push(allow_from.render(&address, &own_selector, on_okd, is_routed));
    }

    // Outside `/v1`, vLLM runs inference without asking for the key.
    let mut ready = vec![rollout];
    if let Some(expose) = &vllm.expose {
        let route = expose.render(&address, PORT, "/v1", on_okd);
        ready.extend(Admission::new(route.reference.clone(), &route.body, on_okd).awaited());
        objects.push(route);
    }
    objects
        .iter_mut()
        .for_each(|object| object.body["metadata"]["labels"] = labels.clone());
    if let Some(monitor) = &vllm.service_monitor {
        monitor
            .labels
            .iter()
            .for_each(|(key, value)| labels[&***key] = json!(value));
        let endpoint =
            json!({"port": "http", "path": "/metrics", "interval": monitor.interval.to_string()});
        let spec =
            json!({"selector": {"matchLabels": selector(&vllm.name)}, "endpoints": [endpoint]});
        objects.push(Desired::new(
            names.monitor,
            "service_monitor",
            json!({"metadata": {"labels": labels}, "spec": spec}),
        ));
    }
    Stage { objects, ready }
}

fn claim(Vllm { cache, .. }: &Vllm, names: &Names, facts: &Facts) -> Desired {
    let mut spec = json!({"accessModes": [cache.access_mode.as_str()], "resources": {"requests": {"storage": cache.size}}});
    put(&mut spec, "storageClassName", &facts.applied_storage_class);
    put(&mut spec, "storageClassName", &cache.storage_class);
    Desired::new(names.claim.clone(), "cache.size", json!({"spec": spec}))
}

fn deployment(vllm: &Vllm, names: &Names, selector: &Json, template: Json) -> Desired {
    // A surge pod would wait for ever for the GPU that the old one holds.
    let strategy = match vllm.replicas {
        0 | 1 => json!({"type": "Recreate", "rollingUpdate": null}),
        _ => {
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}})
        }
    };
    let spec = json!({
        "replicas": vllm.replicas,
        "selector": {"matchLabels": selector},
        "strategy": strategy,
        "progressDeadlineSeconds": vllm.progress_deadline().as_secs(),
        "template": template,
    });
    Desired::new(names.deployment.clone(), "name", json!({"spec": spec}))
}

pub fn template(vllm: &Vllm, facts: &Facts, has_defaults: bool) -> Json {
    let address = vllm.address();
    let names = Names::at(&address);
    let cache_volume = facts.cache_volume.as_deref().unwrap_or("cache");
    let cache = match &vllm.cache.claim_name {
        _ if vllm.cache.ephemeral => volume(
            cache_volume,
            "emptyDir",
            json!({"sizeLimit": vllm.cache.size}),
        ),
        Some(claim) => volume(
            cache_volume,
            "persistentVolumeClaim",
            json!({"claimName": claim}),
        ),
        None => volume(
            cache_volume,
            "persistentVolumeClaim",
            json!({"claimName": names.claim.name}),
        ),
    };
    let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}, "fsGroupChangePolicy": "OnRootMismatch"});
    if !assigns_user(facts.okd.is_some(), &vllm.namespace) {
        (
            security["runAsUser"],
            security["runAsGroup"],
            security["fsGroup"],
        ) = (UID.into(), 0.into(), UID.into());
    }
    let container = container(vllm, cache_volume, credentials(vllm, &names).0);
    let mut spec = json!({
        // A Service called `vllm` would set VLLM_PORT to a URL.
        "enableServiceLinks": false,
        "automountServiceAccountToken": false,
        "securityContext": security,
        "containers": [container],
        "volumes": [cache, volume("shm", "emptyDir", json!({"medium": "Memory", "sizeLimit": vllm.shm_size}))],
    });
    place(
        &mut spec,
        &vllm.node_selector,
        &vllm.toleration,
        &vllm.service_account_name,
        &vllm.image_pull_secrets,
    );
    put(&mut spec, "runtimeClassName", &vllm.runtime_class_name);
    if has_defaults {
        settings::spread(&mut spec, &own_selector(vllm, facts));
    }

    let template = json!({"metadata": {"labels": serving_selector(vllm, facts)}, "spec": spec});
    let mut template = vllm.pod.complete(template, &address, &vllm.restart_on);
    // A patch calls the container by our name, also where an imported one has another.
    if let Some((name, imported)) = template
        .pointer_mut("/spec/containers/0/name")
        .zip(facts.container.as_deref())
    {
        *name = imported.into();
    }
    template
}

fn container(vllm: &Vllm, cache_volume: &str, credentials: Vec<Json>) -> Json {
    let startup = vllm.startup_timeout.seconds();
    let mut environment: BTreeMap<&str, String> = base_environment(startup);
    environment.retain(|name, _| vllm.pod.variable_names().all(|(it, _)| it != *name));
    environment.extend(
        vllm.env
            .iter()
            .map(|(name, value)| (&***name, value.clone())),
    );
    let variables = environment
        .iter()
        .map(|(name, value)| variable(name, value))
        .chain(credentials);
    let mut container = json!({
        "name": RESERVED.container,
        "image": vllm.image,
        "command": null,
        "args": flags::command_line(vllm).iter().map(|word| literal(word)).collect::<Json>(),
        "env": variables.collect::<Json>(),
        "ports": [{"name": "http", "containerPort": PORT}],
        "volumeMounts": [{"name": cache_volume, "mountPath": "/cache"}, {"name": "shm", "mountPath": "/dev/shm"}],
        // The port is open long before the model is loaded, so only HTTP tells.
        "startupProbe": http_probe("/health", PROBE_PERIOD, startup.div_ceil(PROBE_PERIOD)),
        "readinessProbe": http_probe("/health", PROBE_PERIOD, 6),
        "livenessProbe": http_probe("/health", 30, 4),
        "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    put(
        &mut container,
        "resources",
        vllm.resources.render(&vllm.gpu_resource, vllm.gpus),
    );
    container
}

/// Masks all of the command line and the environment that does not come from a typed argument.
pub fn mask(object: &mut Json, mask: &mut dyn FnMut(&mut Json)) {
    fn elements<'a>(
        parent: &'a mut Json,
        pointer: &str,
    ) -> impl Iterator<Item = &'a mut Json> + use<'a> {
        parent
            .pointer_mut(pointer)
            .and_then(Json::as_array_mut)
            .into_iter()
            .flatten()
    }
    settings::mask(object, mask);
    elements(object, "/spec/template/spec/initContainers").for_each(|it| pod::mask(it, mask));
    let base = base_environment(0);
    for (index, container) in elements(object, "/spec/template/spec/containers").enumerate() {
        // In a sidecar, or after a command of someone else's, the first argument need not be the model.
        let model = usize::from(index == 0 && container["command"].is_null());
        for field in [
            "startupProbe",
            "readinessProbe",
            "livenessProbe",
            "lifecycle",
        ] {
            container
                .get_mut(field)
                .into_iter()
                .for_each(|it| pod::mask(it, mask));
        }
        elements(container, "/command").for_each(&mut *mask);
        elements(container, "/args")
            .skip(model)
            .filter(|word| !word.as_str().is_some_and(flags::is_typed))
            .for_each(&mut *mask);
        for variable in elements(container, "/env") {
            let name = variable["name"].as_str().unwrap_or_default().to_owned();
            let is_ours = |value: &str| {
                base.get(&*name).is_some_and(|ours| ours == value)
                    || name == ENGINE_TIMEOUT && value.parse::<u32>().is_ok()
            };
            variable
                .get_mut("value")
                .filter(|value| !value.is_null() && !value.as_str().is_some_and(is_ours))
                .into_iter()
                .for_each(&mut *mask);
        }
    }
}
