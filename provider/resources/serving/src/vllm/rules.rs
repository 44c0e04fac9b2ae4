//! Checks across arguments. Each runs as soon as its own arguments are known.

pub use super::flags::{parallelism_fits, untyped_flags_only};

use super::render::{API_KEY, HF_TOKEN, PORT, RESERVED, base_environment};
use super::spec::Cache;
use harmony_engine::types::{Span, Token, Word};
use harmony_kubernetes::types::{Environment, Key, ObjectName, Quantity};
use harmony_workload::pod::{SecretKey, plausible_bytes};
use harmony_workload::settings::{AccessMode, PodSettings};
use tfplugin::{Diagnostic, Path};

type Verdict = Result<(), Diagnostic>;

/// The advice for a variable that holds a credential, which has arguments of its own.
fn credential_advice(variable: &str) -> Option<&'static str> {
    if variable == API_KEY.variable {
        Some("Give the key in `api_key_wo` or `api_key_secret`, which keep it out of the state.")
    } else if variable == HF_TOKEN.variable || variable == "HUGGING_FACE_HUB_TOKEN" {
        Some(
            "Give the token in `hf_token_wo` or `hf_token_secret`, which keep it out of the state.",
        )
    } else {
        None
    }
}

pub fn no_secrets_in(env: &Environment) -> Verdict {
    env.iter().try_for_each(|(name, value)| {
        let detail = match credential_advice(name) {
            Some(advice) => advice,
            None if value.contains('\0') => "An environment variable cannot hold a NUL character.",
            None => return Ok(()),
        };
        Err(
            Diagnostic::error(format!("Invalid env[\"{name}\"]"), detail)
                .at(Path::from("env").key(name)),
        )
    })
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
    let implied: Vec<_> = base_environment(0).into_keys().chain(credentials).collect();
    pod.check_variables(env, &implied)
}

pub fn volumes_fit(replicas: &u32, pod: &PodSettings) -> Verdict {
    pod.check_pod_count(*replicas, "replicas")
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

pub fn pinned(image: &Word) -> Verdict {
    let image = image.to_string();
    let last = image.rsplit('/').next().unwrap_or_default();
    let repository = image
        .split_once('/')
        .map_or(&*image, |(_, path)| path)
        .split([':', '@'])
        .next()
        .unwrap_or_default();
    let legal = image
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    if !legal
        || image.contains("//")
        || last.is_empty()
        || last.ends_with([':', '@'])
        || repository.contains(char::is_uppercase)
    {
        return Diagnostic::invalid(
            "image",
            format!(
                "{image:?} is not an image reference such as \"registry.example.com/vllm/vllm-openai:v1\"."
            ),
        );
    }
    if !last.contains(':') || last.ends_with(":latest") {
        let detail = "A restarted pod may then run another vLLM release, with other flags and defaults. Name a version.";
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

pub fn replicas_can_share(replicas: &u32, cache: &Cache) -> Verdict {
    if *replicas <= 1 || !cache.has_own_claim() || cache.access_mode == AccessMode::ReadWriteMany {
        return Ok(());
    }
    Diagnostic::invalid(
        "replicas",
        format!(
            "The cache is ReadWriteOnce, so it attaches to one node, and any of the {replicas} replicas that lands on \
             another would hang.\n\nIn `cache`, set `access_mode = \"ReadWriteMany\"` or `ephemeral = true`."
        ),
    )
}

pub fn usable_shm(size: &Quantity) -> Verdict {
    plausible_bytes("shm_size", size)
}

pub fn usable_size(size: &Quantity) -> Verdict {
    plausible_bytes("size", size)
}

pub fn usable_startup(timeout: &Span) -> Verdict {
    if timeout.seconds() > 0 {
        Ok(())
    } else {
        Diagnostic::invalid("startup_timeout", "It must be at least \"1s\".")
    }
}

pub fn one_volume(
    class: &Option<ObjectName>,
    mode: &AccessMode,
    claim: &Option<ObjectName>,
    ephemeral: &bool,
) -> Verdict {
    let describes_claim = class.is_some() || *mode != AccessMode::ReadWriteOnce;
    match (claim.is_some(), *ephemeral) {
        (true, true) => Diagnostic::invalid("ephemeral", "Set either `claim_name` or `ephemeral`."),
        (true, false) | (false, true) if describes_claim => Diagnostic::invalid(
            if class.is_some() {
                "storage_class"
            } else {
                "access_mode"
            },
            "It describes the claim that harmony makes, and with `claim_name` or `ephemeral` there is none.",
        ),
        _ => Ok(()),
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
