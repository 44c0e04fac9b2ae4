//! Checks across arguments. Each runs as soon as its own arguments are known.

use super::autoscale::{self, Autoscale};
use super::cache::Cache;
use super::credentials::{API_KEY, HF_TOKEN};
use super::group;
use super::pod::{RESERVED, base_environment};
use super::spec::RolloutStrategy;
use super::weights::{S3, S3_SECRET_KEYS};
use crate::publishing::PORT;
use harmony_engine::types::{Span, Token, Word};
use harmony_kubernetes::types::{Environment, Key, Quantity};
use harmony_workload::pod::{SecretKey, plausible_bytes};
use harmony_workload::settings::PodSettings;
use std::collections::BTreeMap;
use tfplugin::{Diagnostic, Path};

type Verdict = Result<(), Diagnostic>;

/// Endings of the names of variables that usually hold a secret.
const SECRET_ENDINGS: [&str; 7] = [
    "_SECRET",
    "_SECRET_KEY",
    "_SECRET_ACCESS_KEY",
    "_ACCOUNT_KEY",
    "_API_KEY",
    "_PASSWORD",
    "_TOKEN",
];

pub fn no_secrets_in(env: &Environment) -> Verdict {
    for (name, value) in env {
        let detail = match &***name {
            name if name == API_KEY.variable => {
                "Give the key in `api_key_wo` or `api_key_secret`, which keep it out of the state."
            }
            name if name == HF_TOKEN.variable || name == "HUGGING_FACE_HUB_TOKEN" => {
                "Give the token in `hf_token_wo` or `hf_token_secret`, which keep it out of the state."
            }
            _ if value.contains('\0') => "An environment variable cannot hold a NUL character.",
            _ => continue,
        };
        return Err(
            Diagnostic::error(format!("Invalid env[\"{name}\"]"), detail)
                .at(Path::from("env").key(name)),
        );
    }
    // A switch such as HF_HUB_DISABLE_IMPLICIT_TOKEN has a short value.
    let is_secret = |name: &str, value: &str| {
        value.len() > "false".len() && SECRET_ENDINGS.iter().any(|it| name.ends_with(it))
    };
    match env.iter().find(|(name, value)| is_secret(name, value)) {
        Some((name, _)) => {
            let detail = "Values of `env` are stored in the state and in the Deployment. Put it in a Secret, and name that in \
                          `secret_env`, or for S3 in `secret` of the `s3` block.";
            Err(
                Diagnostic::warning(format!("env[\"{name}\"] looks like a secret"), detail)
                    .at(Path::from("env").key(name)),
            )
        }
        None => Ok(()),
    }
}

pub fn s3_keys_are_set_once(s3: &Option<S3>, env: &Environment, pod: &PodSettings) -> Verdict {
    let mut variables = env
        .keys()
        .map(|name| (&***name, Path::from("env")))
        .chain(pod.variable_names());
    match variables.find(|(name, _)| S3_SECRET_KEYS.contains(name)) {
        Some((name, argument)) if s3.as_ref().is_some_and(|it| it.secret.is_some()) => {
            Diagnostic::invalid(
                argument,
                format!("{name} is set twice: `secret` in `s3` sets it too."),
            )
        }
        _ => Ok(()),
    }
}

pub fn http_url(argument: &str, url: &Word) -> Verdict {
    match reqwest::Url::parse(&url.to_string()) {
        Ok(url) if url.password().is_some() => Diagnostic::invalid(
            argument,
            "A password in a URL would be stored in the state. Use a Secret.",
        ),
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(()),
        _ => Diagnostic::invalid(
            argument,
            "Give a URL that starts with \"http://\" or \"https://\".",
        ),
    }
}

pub fn usable_context(tokens: &Option<i64>) -> Verdict {
    match tokens {
        None | Some(-1 | 1..=100_000_000) => Ok(()),
        Some(other) => Diagnostic::invalid(
            "max_model_len",
            format!(
                "Expected a number from 1 to 100000000, or -1 for the longest that fits, not {other}."
            ),
        ),
    }
}

pub fn distinct_names(
    model: &Word,
    name: &Option<Word>,
    aliases: &[Word],
    adapters: &BTreeMap<Word, Word>,
) -> Verdict {
    let mut seen = vec![name.as_ref().unwrap_or(model)];
    let aliases = aliases.iter().map(|it| ("served_model_aliases", it));
    for (argument, name) in aliases.chain(adapters.keys().map(|it| ("adapters", it))) {
        if seen.contains(&name) {
            return Diagnostic::invalid(
                argument,
                format!("\"{name}\" is already one of the names that clients ask for."),
            );
        }
        seen.push(name);
    }
    Ok(())
}

pub fn fits_the_pod(pod: &PodSettings) -> Verdict {
    // The Service and the routes depend on whether there is a key, so that comes only from its own arguments.
    match pod
        .variable_names()
        .find(|(name, _)| *name == API_KEY.variable)
    {
        Some((_, argument)) => Diagnostic::invalid(
            argument,
            "Give the key in `api_key_wo` or `api_key_secret`.",
        ),
        None => pod.check(&RESERVED, PORT),
    }
}

pub fn token_is_set_once(
    version: &Option<u32>,
    secret: &Option<SecretKey>,
    pod: &PodSettings,
) -> Verdict {
    match pod
        .variable_names()
        .find(|(name, _)| *name == HF_TOKEN.variable)
    {
        Some((_, argument)) if version.is_some() || secret.is_some() => Diagnostic::invalid(
            argument,
            "That variable is set twice: an `hf_token_*` argument sets it too.",
        ),
        _ => Ok(()),
    }
}

pub fn usable_variables(env: &Environment, pod: &PodSettings) -> Verdict {
    let credentials = [API_KEY.variable, HF_TOKEN.variable];
    let implied: Vec<_> = base_environment(0, true)
        .into_keys()
        .chain(credentials)
        .collect();
    pod.check_variables(env, &implied)
}

pub fn replicas_can_share(replicas: &u32, cache: &Cache, pod: &PodSettings) -> Verdict {
    can_share(*replicas, "replicas", cache, pod)
}

fn can_share(pods: u32, argument: &str, cache: &Cache, pod: &PodSettings) -> Verdict {
    cache.check_pod_count(pods, argument)?;
    pod.check_pod_count(pods, argument)
}

fn name_fits(name: &str, longest: usize, argument: &str) -> Verdict {
    if name.len() <= longest {
        return Ok(());
    }
    let detail = format!(
        "With `{argument}`, a controller adds to the name, so it can have at most {longest} characters."
    );
    Diagnostic::invalid("name", detail)
}

pub fn nodes_fit(nodes: &u32, name: &str, cache: &Cache, pod: &PodSettings) -> Verdict {
    if *nodes > 1 {
        name_fits(name, group::LONGEST_NAME, "nodes")?;
    }
    can_share(*nodes, "nodes", cache, pod)
}

pub fn autoscale_fits(
    autoscale: &Option<Autoscale>,
    replicas: &u32,
    name: &str,
    cache: &Cache,
    pod: &PodSettings,
) -> Verdict {
    let Some(autoscale) = autoscale else {
        return Ok(());
    };
    if *replicas != 1 {
        return Diagnostic::invalid(
            "replicas",
            "`autoscale` chooses the number of replicas. Remove `replicas`, and set `min` there.",
        );
    }
    name_fits(name, autoscale::LONGEST_NAME, "autoscale")?;
    can_share(autoscale.max, "autoscale.max", cache, pod)
}

pub fn spare_pod_fits(rollout: &RolloutStrategy, pod: &PodSettings) -> Verdict {
    match rollout {
        RolloutStrategy::Surge => pod.check_pod_count(2, "rollout"),
        RolloutStrategy::Recreate => Ok(()),
    }
}

pub fn not_a_link(model: &Word) -> Verdict {
    match model.to_string().split_once("huggingface.co/") {
        Some(("" | "http://" | "https://", id)) => Diagnostic::invalid(
            "model",
            format!("Give the model's id, not its page: {id:?}."),
        ),
        _ => Ok(()),
    }
}

pub fn is_image_reference(image: &str) -> bool {
    let last = image.rsplit('/').next().unwrap_or_default();
    let repository = image
        .split_once('/')
        .map_or(image, |(_, path)| path)
        .split([':', '@'])
        .next()
        .unwrap_or_default();
    let legal = image
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    legal
        && !image.contains("//")
        && !last.is_empty()
        && !last.ends_with([':', '@'])
        && !repository.contains(char::is_uppercase)
}

pub fn pinned(image: &Word) -> Verdict {
    let image = image.to_string();
    let last = image.rsplit('/').next().unwrap_or_default();
    if !is_image_reference(&image) {
        return Diagnostic::invalid(
            "image",
            format!(
                "{image:?} is not an image reference such as \"registry.example.com/vllm/vllm-openai:v1\"."
            ),
        );
    }
    if !last.contains(':') || last.ends_with(":latest") {
        let detail = "A restarted pod may then run another release, with other flags and defaults. Name a version.";
        return Err(Diagnostic::warning("The image is not pinned", detail).at("image"));
    }
    Ok(())
}

pub fn usable_utilization(share: &Option<f64>) -> Verdict {
    match share {
        Some(share) if *share <= 0.0 || *share > 1.0 => Diagnostic::invalid(
            "gpu_memory_utilization",
            format!("Expected a share above 0 and up to 1, such as 0.9, not {share}."),
        ),
        _ => Ok(()),
    }
}

pub fn extended(resource: &Key) -> Verdict {
    if resource.contains('/') {
        Ok(())
    } else {
        Diagnostic::invalid(
            "gpu_resource",
            "Name a device plugin's resource, such as \"amd.com/gpu\".",
        )
    }
}

pub fn usable_shm(size: &Quantity) -> Verdict {
    plausible_bytes("shm_size", size)
}

pub fn usable_startup(timeout: &Span) -> Verdict {
    if timeout.seconds() > 0 {
        Ok(())
    } else {
        Diagnostic::invalid("startup_timeout", "It must be at least \"1s\".")
    }
}

fn one_source(
    name: &str,
    value: &Option<Token>,
    version: &Option<u32>,
    secret: &Option<SecretKey>,
) -> Verdict {
    if secret.is_some() && (value.is_some() || version.is_some()) {
        let argument = format!("{name}_wo{}", if value.is_some() { "" } else { "_version" });
        return Diagnostic::invalid(
            &*argument,
            format!("Set either `{name}_wo` with its version, or `{name}_secret`."),
        );
    }
    if value.is_some() && version.is_none() {
        let detail = format!(
            "A write-only value is not stored, so a change to it cannot be seen. Add `{name}_wo_version = 1`, and raise \
             that whenever the value changes."
        );
        return Err(
            Diagnostic::error(format!("Missing {name}_wo_version"), detail)
                .at(&*format!("{name}_wo")),
        );
    }
    Ok(())
}

pub fn one_token(
    value: &Option<Token>,
    version: &Option<u32>,
    secret: &Option<SecretKey>,
) -> Verdict {
    one_source("hf_token", value, version, secret)
}

pub fn one_key(
    value: &Option<Token>,
    version: &Option<u32>,
    secret: &Option<SecretKey>,
    generation: &Option<u32>,
    required: &Option<bool>,
) -> Verdict {
    one_source("api_key", value, version, secret)?;
    let given = version.is_some() || secret.is_some();
    if given && generation.is_some() {
        return Diagnostic::invalid(
            "api_key_generation",
            "It is for a generated key, and this key is given.",
        );
    }
    if *required == Some(false) && (given || generation.is_some()) {
        return Diagnostic::invalid(
            "require_api_key",
            "It is false, so the key would be ignored. Remove it, or the `api_key_*` arguments.",
        );
    }
    Ok(())
}
