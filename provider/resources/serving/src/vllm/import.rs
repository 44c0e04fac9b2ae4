//! From objects back to arguments: exactly for those that harmony made, and as far as they go for others.

use super::render::{API_KEY, Credential, HF_TOKEN, Names, PORT, base_environment};
use super::spec::PULL_ALLOWANCE;
use super::{Vllm, flags};
use harmony_engine::imported;
use harmony_engine::types::Span;
use harmony_kubernetes::backend::{Address, Live, StoredSecret, own_metadata};
use harmony_kubernetes::types::Labels;
use harmony_kubernetes::{Object, ObjectRef, fields};
use harmony_workload::exposure::Expose;
use harmony_workload::pod::{Resources, Toleration, from_literal, import_pull_secrets};
use harmony_workload::settings::{
    PodSettings, has_defaults, plain_variables, without_patched_elements,
};
use serde_json::{Value as Json, json};
use std::time::Duration;
use tfplugin::Diagnostic;

pub fn parts(address: &Address) -> Vec<ObjectRef> {
    let Names {
        service,
        claim,
        hf_token,
        api_key,
        deployment,
        monitor,
    } = Names::at(address);
    [deployment, service, claim, hf_token, api_key, monitor]
        .into_iter()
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

fn monitor(monitor: &Json, service: &Json) -> Option<Json> {
    let labels: Labels = own_metadata(monitor, "/metadata/labels", service.at("/metadata/labels"));
    (!monitor.is_null())
        .then(|| json!({"interval": monitor.at("/spec/endpoints/0/interval"), "labels": labels}))
}

pub fn arguments(address: &Address, live: &Live) -> Result<Vllm, Diagnostic> {
    let names = Names::at(address);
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
    let deadline = Duration::from_secs(
        deployment
            .count("/spec/progressDeadlineSeconds")
            .unsigned_abs(),
    );
    let startup = deadline
        .checked_sub(PULL_ALLOWANCE)
        .filter(|startup| !startup.is_zero())
        .map(Span);
    let shm = container
        .item("/volumeMounts", "mountPath", "/dev/shm")
        .text("/name");
    let mut arguments = json!({
        "name": address.name,
        "namespace": address.namespace,
        "image": container["image"],
        "image_pull_secrets": import_pull_secrets(pod),
        "replicas": deployment.at("/spec/replicas"),
        "service_monitor": monitor(live.get(&names.monitor), live.get(&names.service)),
        "gpus": gpus,
        "gpu_resource": gpu.map(|(resource, _)| resource),
        "env": environment(deployment, startup),
        "node_selector": pod["nodeSelector"],
        "runtime_class_name": pod["runtimeClassName"],
        "service_account_name": pod["serviceAccountName"],
        "shm_size": pod.item("/volumes", "name", shm).at("/emptyDir/sizeLimit"),
        "startup_timeout": startup.map(|span| span.to_string()),
        "resources": Resources::import(container),
        "cache": cache(deployment, &names, live),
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
    let mut vllm: Vllm = imported(&arguments)?;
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

        arguments[typed.argument] = match typed.argument {
            "api_key_wo" => return Err(Obstacle::PlainKey),
            "language_model_only" => (!word.starts_with("--no")).into(),
            _ if typed.is_switch
                || typed.argument.is_empty()
                || typed.argument.ends_with("_wo") =>
            {
                continue;
            }
            "tensor_parallel_size" | "max_model_len" | "gpu_memory_utilization" => value
                .map(|text| text.parse().map_or(Json::String(text), Json::Number))
                .into(),
            _ => value.into(),
        };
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
    let base = base_environment(startup.map_or(0, Span::seconds));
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
fn cache(deployment: &Json, names: &Names, live: &Live) -> Json {
    let (volume, claim) = (cache_volume(deployment), live.get(&names.claim));
    match volume.text("/persistentVolumeClaim/claimName") {
        "" => json!({"ephemeral": true, "size": volume.at("/emptyDir/sizeLimit")}),
        name if name == names.claim.name
            && (claim.is_null() || !fields::applied(claim).is_null()) =>
        {
            json!({
                "size": claim.at("/spec/resources/requests/storage"),
                "access_mode": claim.at("/spec/accessModes/0"),
                "storage_class": has_applied_class(claim).then(|| claim.at("/spec/storageClassName")),
            })
        }
        name => json!({"claim_name": name}),
    }
}
