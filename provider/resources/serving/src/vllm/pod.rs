//! The pod template.

use super::image::HEALTH_GENERATE_SINCE;
use super::render::{KEYED, own_selector, serving_selector};
use super::spec::RolloutStrategy;
use super::{Facts, Vllm, credentials, drain, flags};
use crate::publishing::PORT;
use harmony_workload::pod::{http_probe, literal, place, variable, volume};
use harmony_workload::settings::{self, Reserved};
use harmony_workload::{assigns_user, pause, put};
use serde_json::{Value as Json, json};
use std::collections::BTreeMap;

/// The user that the image is prepared for.
const UID: u32 = 2000;
/// The group `video`, which owns AMD's devices.
const VIDEO_GID: u32 = 44;
const PROBE_PERIOD: u64 = 5;
const PROBES: [&str; 3] = ["startupProbe", "readinessProbe", "livenessProbe"];
pub const ENGINE_TIMEOUT: &str = "VLLM_ENGINE_READY_TIMEOUT_S";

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

/// What lets any UID run the stock image: a writable home, and a user name that needs no passwd entry. With
/// `has_defaults`, vLLM also reports no usage to its makers.
pub fn base_environment(
    startup_seconds: u64,
    has_defaults: bool,
) -> BTreeMap<&'static str, String> {
    let fixed = [
        ("HOME", "/cache"),
        ("HF_HOME", "/cache/huggingface"),
        ("USER", "vllm"),
    ];
    let fixed = fixed
        .into_iter()
        .chain(has_defaults.then_some(("VLLM_NO_USAGE_STATS", "1")));
    fixed
        .map(|(name, value)| (name, value.to_owned()))
        .chain([(ENGINE_TIMEOUT, startup_seconds.to_string())])
        .collect()
}

/// Keeps a pod on the node of the `pods` that this label selector finds. If it finds only the pod itself, any node will do.
pub fn join_node_of(pod: &mut Json, pods: Json) {
    let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": pods});
    pod["affinity"]["podAffinity"] =
        json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
}

fn security(vllm: &Vllm, facts: &Facts, has_defaults: bool) -> Json {
    let mut security = json!({"runAsNonRoot": true, "seccompProfile": {"type": "RuntimeDefault"}, "fsGroupChangePolicy": "OnRootMismatch"});
    if !assigns_user(facts.okd.is_some(), &vllm.namespace) {
        (
            security["runAsUser"],
            security["runAsGroup"],
            security["fsGroup"],
        ) = (UID.into(), 0.into(), UID.into());
    }
    if has_defaults && vllm.has_amd_gpus() {
        security["supplementalGroups"] = json!([VIDEO_GID]);
    }
    security
}

/// See [`settings::PodDefaults`] for `has_defaults`.
pub fn template(vllm: &Vllm, facts: &Facts, has_defaults: bool) -> Json {
    let address = vllm.address();
    let cache_volume = facts.cache_volume.as_deref().unwrap_or("cache");
    let shm = volume(
        "shm",
        "emptyDir",
        json!({"medium": "Memory", "sizeLimit": vllm.shm_size}),
    );
    let mut spec = json!({
        // A Service called `vllm` would set VLLM_PORT to a URL.
        "enableServiceLinks": false,
        "automountServiceAccountToken": false,
        "securityContext": security(vllm, facts, has_defaults),
        "containers": [container(vllm, cache_volume, has_defaults)],
        "volumes": [vllm.cache.volume(cache_volume, &address, facts), shm],
    });
    place(
        &mut spec,
        &vllm.node_selector,
        &vllm.toleration,
        &vllm.service_account_name,
        &vllm.image_pull_secrets,
    );
    put(&mut spec, "runtimeClassName", &vllm.runtime_class_name);
    vllm.mount_images(&mut spec);
    if let Some(drain) = vllm.drain(has_defaults) {
        drain.add_to(&mut spec, facts);
    }
    if has_defaults && vllm.nodes == 1 {
        settings::spread(&mut spec, &own_selector(vllm, facts));
    }
    if vllm.rollout == RolloutStrategy::Surge && vllm.cache.is_single_node() {
        // On another node, the new pod would wait for ever for the volume that the old one holds.
        join_node_of(&mut spec, json!({"matchLabels": own_selector(vllm, facts)}));
    }

    let template = json!({"metadata": {"labels": serving_selector(vllm, facts)}, "spec": spec});
    let mut template = vllm.pod.complete(template, &address, &vllm.restart_on);
    pause::drop_if_out_of_time(&mut template, drain::PAUSE_SECONDS);
    keep_imported_names(&mut template["spec"]["containers"][0], facts);
    template
}

/// This comes last, since a patch uses our names also where an imported container has others.
fn keep_imported_names(container: &mut Json, facts: &Facts) {
    put(container, "name", &facts.container);
    let Some(imported) = &facts.port_name else {
        return;
    };
    let in_probes = PROBES.map(|probe| format!("/{probe}/httpGet/port"));
    for pointer in in_probes.into_iter().chain(["/ports/0/name".to_owned()]) {
        if let Some(name) = container.pointer_mut(&pointer).filter(|it| *it == "http") {
            *name = imported.as_str().into();
        }
    }
}

/// `/health` answers also while the engine is frozen. `/health_generate` does not, but fails for one that was put to sleep.
fn liveness_path(vllm: &Vllm, has_defaults: bool) -> &'static str {
    let may_sleep = flags::has(&vllm.extra_args, &["--enable-sleep-mode"]);
    match has_defaults && vllm.is_at_least(HEALTH_GENERATE_SINCE) && !may_sleep {
        true => "/health_generate",
        false => "/health",
    }
}

fn variables(vllm: &Vllm, has_defaults: bool) -> Json {
    let mut implied = base_environment(vllm.startup_timeout.seconds(), has_defaults);
    implied.extend(vllm.s3.iter().flat_map(|it| it.variables()));
    let mut plain: BTreeMap<&str, String> = implied;
    plain.retain(|name, _| vllm.pod.variable_names().all(|(it, _)| it != *name));
    plain.extend(
        vllm.env
            .iter()
            .map(|(name, value)| (&***name, value.clone())),
    );
    let plain = plain.iter().map(|(name, value)| variable(name, value));
    let of_s3 = vllm.s3.iter().flat_map(|it| it.secret_variables());
    plain
        .chain(credentials::render(vllm).variables)
        .chain(of_s3)
        .collect()
}

fn container(vllm: &Vllm, cache_volume: &str, has_defaults: bool) -> Json {
    let startup_failures = vllm.startup_timeout.seconds().div_ceil(PROBE_PERIOD);
    let words = flags::command_line(vllm, has_defaults);
    let mut container = json!({
        "name": RESERVED.container,
        "image": vllm.image,
        "command": null,
        "args": words.iter().map(|word| literal(word)).collect::<Json>(),
        "env": variables(vllm, has_defaults),
        "ports": [{"name": "http", "containerPort": PORT}],
        "volumeMounts": [{"name": cache_volume, "mountPath": "/cache"}, {"name": "shm", "mountPath": "/dev/shm"}],
        // The port is open long before the model is loaded, so only HTTP tells.
        "startupProbe": http_probe("/health", PROBE_PERIOD, startup_failures),
        "readinessProbe": http_probe("/health", PROBE_PERIOD, 6),
        "livenessProbe": http_probe(liveness_path(vllm, has_defaults), 30, 4),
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
