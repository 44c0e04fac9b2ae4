//! From objects back to arguments: exactly for those that harmony made, and as far as they go for others.

mod workload;

pub use workload::{LiveWorkload, annotate, with_deployment};

use super::autoscale::Autoscale;
use super::cache::first_claim;
use super::credentials::{API_KEY, Credential, HF_TOKEN};
use super::pod::{ENGINE_TIMEOUT, base_environment};
use super::render::Names;
use super::spec::PULL_ALLOWANCE;
use super::{Vllm, flags};
use crate::monitor::ServiceMonitor;
use crate::publishing::{self, PORT};
use harmony_engine::imported;
use harmony_engine::types::Span;
use harmony_kubernetes::backend::{Address, Live, StoredSecret};
use harmony_kubernetes::{Object, ObjectRef, fields, kinds};
use harmony_workload::exposure::Expose;
use harmony_workload::pod::{Resources, Toleration, from_literal, import_pull_secrets};
use harmony_workload::settings::{
    PodSettings, has_defaults, plain_variables, without_patched_elements,
};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::Diagnostic;

/// The objects that a resource may have although its Service does not list them.
pub fn parts(address: &Address) -> Vec<ObjectRef> {
    let names = Names::at(address);
    let named = [
        names.deployment,
        names.service,
        first_claim(address),
        names.hf_token,
        names.api_key,
    ];
    let monitor = ServiceMonitor::reference(address);
    named
        .into_iter()
        .chain([monitor])
        .chain(Expose::parts(address))
        .collect()
}

/// The container that runs vLLM, or null.
pub fn server(deployment: &Json) -> &Json {
    let containers = deployment.items("/spec/template/spec/containers");
    let named = containers
        .iter()
        .find(|container| container["name"] == "vllm");
    named
        .or(containers
            .iter()
            .find(|c| c.text("/image").contains("vllm")))
        .or(containers.first())
        .unwrap_or(&Json::Null)
}

pub fn cache_volume(deployment: &Json) -> &Json {
    let volumes = deployment.items("/spec/template/spec/volumes");
    let named = volumes.iter().find(|volume| volume["name"] == "cache");
    named
        .or(volumes
            .iter()
            .find(|volume| !volume["persistentVolumeClaim"].is_null()))
        .unwrap_or(&Json::Null)
}

pub fn has_applied_class(claim: &Json) -> bool {
    fields::applied(claim)["f:spec"]
        .get("f:storageClassName")
        .is_some()
}

/// A LeaderWorkerSet has no progress deadline.
fn startup_timeout(deployment: &Json) -> Option<Span> {
    let seconds = match deployment.at("/spec/progressDeadlineSeconds").as_u64() {
        Some(deadline) => deadline.checked_sub(PULL_ALLOWANCE.as_secs())?,
        None => server(deployment)
            .item("/env", "name", ENGINE_TIMEOUT)
            .text("/value")
            .parse()
            .ok()?,
    };
    (seconds > 0).then_some(Span(Duration::from_secs(seconds)))
}

/// For an import: Services of others may name the container's port by its number, which becomes ours.
pub fn port_warning(deployment: &Json) -> Option<Diagnostic> {
    let ports = server(deployment).items("/ports");
    let old = ports.first()?.count("/containerPort");
    ports.iter().all(|port| port["containerPort"] != PORT).then(|| {
        let detail = format!(
            "Its pods listen on port {old}, and after the first change they listen on {PORT}, under the name \"http\". Any \
             other Service that leads to them must then have that as its `targetPort`."
        );
        Diagnostic::warning(format!("The port of {} will change", deployment.name()), detail)
    })
}

pub fn arguments(address: &Address, live: &Live) -> Result<Vllm, Diagnostic> {
    let (names, live) = (Names::at(address), &with_deployment(address, live));
    let deployment = &without_patched_elements(live.needed(&names.deployment)?);
    let (pod, container) = (deployment.at("/spec/template/spec"), server(deployment));
    let limits = container
        .at("/resources/limits")
        .as_object()
        .into_iter()
        .flatten();
    let gpu = limits
        .into_iter()
        .find(|(resource, _)| resource.contains('/'));
    let gpus: u32 = gpu
        .and_then(|(_, count)| count.as_str()?.parse().ok())
        .unwrap_or(0);
    let startup = startup_timeout(deployment);
    let autoscale = Autoscale::import(address, live);
    let uses_thanos = autoscale
        .as_ref()
        .is_some_and(|it| it["prometheus_url"].is_null());
    let is_surge =
        has_defaults(deployment) && deployment.at("/spec/strategy/rollingUpdate/maxSurge") == 1;
    let shm = container
        .item("/volumeMounts", "mountPath", "/dev/shm")
        .text("/name");
    let mut arguments = json!({
        "name": address.name,
        "namespace": address.namespace,
        "image": container["image"],
        "image_pull_secrets": import_pull_secrets(pod),
        "replicas": autoscale.is_none().then(|| deployment.at("/spec/replicas")),
        "autoscale": autoscale,
        "rollout": is_surge.then_some("surge"),
        "service_monitor": ServiceMonitor::import(address, live, uses_thanos),
        "gpus": gpus,
        "gpu_resource": gpu.map(|(resource, _)| resource),
        "env": environment(deployment, startup),
        "node_selector": pod["nodeSelector"],
        "runtime_class_name": pod["runtimeClassName"],
        "service_account_name": pod["serviceAccountName"],
        "shm_size": pod.item("/volumes", "name", shm).at("/emptyDir/sizeLimit"),
        "startup_timeout": startup.map(|span| span.to_string()),
        "resources": Resources::import(container),
        "cache": cache(deployment, address, live),
        "expose": Expose::import(address, live),
        "toleration": Toleration::import(pod),
    });
    let manageable = check(deployment, live.get(&names.service))
        .and_then(|()| command_line(container, gpus, &mut arguments));
    manageable.map_err(|obstacle| {
        Diagnostic::error(
            format!("Cannot import {}", names.deployment),
            obstacle.to_string(),
        )
    })?;
    credential(
        &HF_TOKEN,
        "hf_token",
        container,
        live.get(&names.hf_token),
        &mut arguments,
    );
    let keyed = credential(
        &API_KEY,
        "api_key",
        container,
        live.get(&names.api_key),
        &mut arguments,
    );
    PodSettings::import(
        deployment,
        &without_credentials(container),
        address,
        live,
        &mut arguments,
    );
    if let Some(most) = autoscale.and_then(|it| it["max"].as_u64()) {
        let budget = kinds::DISRUPTION_BUDGET.named(&address.namespace, &address.name);
        arguments["disruption_budget"] = (most == 1 || live.has(&budget)).into();
    }
    workload::restore_annotated(deployment, &mut arguments);
    let mut vllm: Vllm = imported(&arguments)?;
    workload::drop_implied(&mut vllm, has_defaults(deployment));
    if has_defaults(deployment) {
        publishing::drop_balancing(&mut vllm.expose);
    }
    vllm.require_api_key = Some(keyed).filter(|keyed| *keyed != vllm.has_api_key());
    Ok(vllm)
}

/// What the first update of a hand-made Deployment would break, or fail on.
#[derive(Debug, thiserror::Error)]
enum Obstacle {
    #[error(
        "Its container does not run `vllm serve` directly; harmony cannot read a shell command or another program."
    )]
    ForeignCommand,
    #[error(
        "Its API key is written in the Deployment. Put it in a Secret, have VLLM_API_KEY refer to that, and import again."
    )]
    PlainKey,
    #[error(
        "Its arguments or environment use `$(NAME)`, which harmony passes on as text. Write the values out, and import again."
    )]
    Expansion,
    #[error(
        "Its selector has `matchExpressions`, which cannot change and which a Service cannot follow."
    )]
    Selector,
    #[error(
        "Its Service has a port that is called `http` or has no name, and harmony's port {PORT} would displace it. \
         Give it another name, and import again."
    )]
    PortInTheWay,
}

fn check(deployment: &Json, service: &Json) -> Result<(), Obstacle> {
    let container = server(deployment);
    // Only in our own are such variables those of `derived_env`.
    let variables = container.items("/env").iter();
    let values = variables
        .filter(|_| !has_defaults(deployment))
        .map(|it| &it["value"]);
    let mut texts = container
        .items("/command")
        .iter()
        .chain(container.items("/args"))
        .chain(values);
    let obstacles = [
        (
            !container.item("/env", "name", API_KEY.variable)["value"].is_null(),
            Obstacle::PlainKey,
        ),
        (
            texts.any(|text| text.text("").replace("$$", "").contains("$(")),
            Obstacle::Expansion,
        ),
        (
            !deployment
                .items("/spec/selector/matchExpressions")
                .is_empty(),
            Obstacle::Selector,
        ),
        (
            service
                .items("/spec/ports")
                .iter()
                .any(|port| matches!(port.text("/name"), "" | "http") && port["port"] != PORT),
            Obstacle::PortInTheWay,
        ),
    ];
    obstacles
        .into_iter()
        .find(|(present, _)| *present)
        .map_or(Ok(()), |(_, obstacle)| Err(obstacle))
}

/// Sets the arguments that the command line stands for.
fn command_line(container: &Json, gpus: u32, arguments: &mut Json) -> Result<(), Obstacle> {
    let words: Vec<_> = container
        .items("/command")
        .iter()
        .chain(container.items("/args"))
        .map(from_literal)
        .collect();
    let start = match words
        .iter()
        .take(4)
        .position(|word| word == "serve" || word.ends_with(".api_server"))
    {
        _ if container.items("/command").is_empty() => 0,
        Some(entry) => entry + 1,
        None => return Err(Obstacle::ForeignCommand),
    };
    let mut words = words.into_iter().skip(start).peekable();
    arguments["model"] = words.next_if(|word| !word.starts_with('-')).into();
    let mut extra = Vec::new();
    while let Some(word) = words.next() {
        let Some(typed) = flags::TYPED
            .iter()
            .find(|typed| flags::spells(&word, typed.names))
        else {
            extra.push(word);
            continue;
        };
        let inline = word.split_once('=').map(|(_, value)| value.to_owned());
        let value = if typed.is_switch {
            None
        } else {
            inline.or_else(|| words.next_if(|next| !next.starts_with("--")))
        };

        let found = match typed.argument {
            "api_key_wo" => return Err(Obstacle::PlainKey),
            "language_model_only" => (!word.starts_with("--no")).into(),
            _ if typed.is_switch
                || typed.argument.is_empty()
                || typed.argument.ends_with("_wo") =>
            {
                continue;
            }
            "served_model_name" => {
                let aliases = std::iter::from_fn(|| words.next_if(|next| !next.starts_with('-')));
                arguments["served_model_aliases"] = aliases.collect();
                value.into()
            }
            "max_model_len" if value.as_deref() == Some("auto") => (-1).into(),
            "tensor_parallel_size" | "max_model_len" | "gpu_memory_utilization" => value
                .map(|text| text.parse().map_or(Json::String(text), Json::Number))
                .into(),
            _ => value.into(),
        };
        arguments[typed.argument] = found;
    }
    arguments["extra_args"] = extra.into();
    if gpus > 1 {
        // vLLM's default is 1, and ours is `gpus`.
        arguments["tensor_parallel_size"] =
            Some(arguments["tensor_parallel_size"].as_u64().unwrap_or(1))
                .filter(|size| *size != u64::from(gpus))
                .into();
    }
    Ok(())
}

/// The container without the variables that hold the token and the key.
fn without_credentials(container: &Json) -> Json {
    let credentials = [
        API_KEY.variable,
        HF_TOKEN.variable,
        "HUGGING_FACE_HUB_TOKEN",
    ];
    let mut container = container.clone();
    if let Some(Json::Array(variables)) = container.get_mut("env") {
        variables.retain(|variable| !credentials.contains(&variable.text("/name")));
    }
    container
}

/// The plain variables, but for those that we set anyway and those that hold a secret.
fn environment(deployment: &Json, startup: Option<Span>) -> Json {
    let base = base_environment(startup.map_or(0, Span::seconds), has_defaults(deployment));
    plain_variables(&without_credentials(server(deployment)))
        .filter(|(name, value)| base.get(name) != Some(value))
        .collect()
}

/// Sets the arguments for one credential, and tells whether the container has it.
fn credential(
    credential: &Credential,
    name: &str,
    container: &Json,
    own: &Json,
    arguments: &mut Json,
) -> bool {
    let reference = container
        .item("/env", "name", credential.variable)
        .at("/valueFrom/secretKeyRef");
    let reads_own = reference["name"] == own.name() && reference["key"] == credential.key;
    let stored = if reads_own {
        StoredSecret::of(own)
    } else {
        None
    };
    match stored {
        Some(StoredSecret {
            generated: true,
            version,
        }) => arguments[format!("{name}_generation")] = Some(version).filter(|v| *v != 1).into(),
        Some(StoredSecret { version, .. }) => {
            arguments[format!("{name}_wo_version")] = version.into()
        }
        None => arguments[format!("{name}_secret")] = reference.clone(),
    }
    !reference.is_null()
}

/// A claim that harmony did not make stays its owner's, so that destroy cannot take it along.
fn cache(deployment: &Json, address: &Address, live: &Live) -> Json {
    let volume = cache_volume(deployment);
    let name = volume.text("/persistentVolumeClaim/claimName");
    let claim = live.get(&kinds::CLAIM.named(&address.namespace, name));
    let (first, is_applied) = (first_claim(address).name, !fields::applied(claim).is_null());
    match name {
        "" => json!({"ephemeral": true, "size": volume.at("/emptyDir/sizeLimit")}),
        name if is_applied && name.starts_with(&first) || name == first && claim.is_null() => {
            json!({
                "size": claim.at("/spec/resources/requests/storage"),
                "access_mode": claim.at("/spec/accessModes/0"),
                "storage_class": has_applied_class(claim).then(|| claim.at("/spec/storageClassName")),
            })
        }
        name => json!({"claim_name": name}),
    }
}
