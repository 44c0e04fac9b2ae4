//! Reading a model's Deployment or LeaderWorkerSet, and the arguments that it keeps for an import.

use crate::vllm::render::Names;
use crate::vllm::weights::{S3_SECRET_KEYS, Source};
use crate::vllm::{Vllm, flags, group};
use harmony_kubernetes::backend::{Address, Desired, Live, stamps};
use harmony_kubernetes::{Object, Session};
use harmony_workload::put;
use serde_json::{Value as Json, json};
use tfplugin::Diagnostic;

/// Annotation on the workload, as JSON: the arguments whose flags and variables could as well be from `extra_args` and `env`.
const ARGUMENTS: &str = "harmony/arguments";

/// The objects that show how a model runs.
pub struct LiveWorkload {
    /// Null if it is missing.
    pub service: Json,
    /// See [`group::as_deployment`].
    pub deployment: Json,
}

impl LiveWorkload {
    /// `None` if it has neither a Deployment nor a LeaderWorkerSet.
    pub async fn read(session: &Session, address: &Address) -> Result<Option<Self>, Diagnostic> {
        let names = Names::at(address);
        let service = session.get(&names.service).await?.unwrap_or_default();
        let deployment = match session.get(&names.deployment).await? {
            None if stamps::members(&service).any(|it| it == names.groups) => session
                .get(&names.groups)
                .await?
                .as_ref()
                .map(group::as_deployment),
            found => found,
        };
        Ok(deployment.map(|deployment| Self {
            service,
            deployment,
        }))
    }
}

/// The objects, with any LeaderWorkerSet [as a Deployment](group::as_deployment).
pub fn with_deployment(address: &Address, live: &Live) -> Live {
    let (names, mut live) = (Names::at(address), live.clone());
    if let Some(set) = live.objects.remove(&names.groups) {
        live.objects
            .insert(names.deployment, group::as_deployment(&set));
    }
    live
}

pub fn annotate(vllm: &Vllm, workload: &mut Desired) {
    let mut arguments = json!({});
    let is_image = matches!(Source::of(&vllm.model), Source::Image { .. });
    put(&mut arguments, "model", is_image.then_some(&vllm.model));
    put(&mut arguments, "adapters", &vllm.adapters);
    put(&mut arguments, "max_lora_rank", vllm.max_lora_rank);
    put(&mut arguments, "runner", vllm.runner.map(|it| it.as_str()));
    put(&mut arguments, "prefetch", vllm.prefetch.then_some(true));
    put(&mut arguments, "vllm_version", &vllm.vllm_version);
    put(
        &mut arguments,
        "nodes",
        (vllm.nodes > 1).then_some(vllm.nodes),
    );
    put(
        &mut arguments,
        "drain_timeout",
        vllm.drain_timeout.map(|it| it.to_string()),
    );
    if let Some(s3) = &vllm.s3 {
        arguments["s3"] =
            json!({"endpoint_url": s3.endpoint_url, "secret": s3.secret, "region": s3.region});
    }
    if arguments != json!({}) {
        workload.body["metadata"]["annotations"][ARGUMENTS] = arguments.to_string().into();
    }
}

/// The inverse of [`annotate`].
pub fn restore_annotated(workload: &Json, arguments: &mut Json) {
    if let Ok(Json::Object(annotated)) = serde_json::from_str(workload.annotation(ARGUMENTS)) {
        annotated
            .into_iter()
            .for_each(|(name, value)| arguments[name] = value);
    }
}

/// Removes from `extra_args`, `env` and the like what other arguments render.
pub fn drop_implied(vllm: &mut Vllm, has_defaults: bool) {
    // Which words are implied depends on `extra_args`, so this looks for the split that renders the same words.
    let words = std::mem::take(&mut vllm.extra_args);
    for split in (0..=words.len()).rev() {
        vllm.extra_args = words[split..].to_vec();
        if flags::optional_words(vllm, has_defaults) == words[..split] {
            break;
        }
    }
    if let Some(s3) = &vllm.s3 {
        let implied = s3.variables();
        vllm.env
            .retain(|name, value| implied.get(&***name) != Some(value));
        if s3.secret.is_some() {
            vllm.pod
                .secret_env
                .retain(|it| !S3_SECRET_KEYS.contains(&&**it.name));
        }
    }
    let is_image = matches!(Source::of(&vllm.model), Source::Image { .. });
    if is_image || !vllm.served_model_aliases.is_empty() {
        vllm.served_model_name.take_if(|name| *name == vllm.model);
    }
}
