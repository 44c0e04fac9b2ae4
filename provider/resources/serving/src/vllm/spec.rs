//! The arguments.

use super::autoscale::Autoscale;
use super::cache::Cache;
use super::flags::{no_flag_twice, untyped_flags_only};
use super::image::Release;
use super::parallelism::parallelism_fits;
use super::prefetch::usable_prefetch;
use super::rules::*;
use super::weights::{S3, usable_adapters, usable_model};
use crate::monitor::ServiceMonitor;
use harmony_engine::types::{Span, Token, Word};
use harmony_kubernetes::types::{
    DnsLabel, Environment, Key, Labels, ObjectName, Quantity, ServiceName,
};
use harmony_workload::exposure::{Expose, host_can_be_generated};
use harmony_workload::pod::{Resources, SecretKey, Toleration};
use harmony_workload::settings::PodSettings;
use std::collections::BTreeMap;
use std::time::Duration;
use tfplugin::{Choice, Model, Parsed};

/// What the progress deadline allows for scheduling and for pulling an image of some 10 GB.
pub const PULL_ALLOWANCE: Duration = Duration::from_secs(30 * 60);

/// A language model served by vLLM, with an OpenAI-compatible API.
///
/// It makes the namespace if that is missing, a volume for the model cache, Secrets for the Hugging Face token and
/// the API key, a Deployment, a Service, and optionally a Route, Ingress or HTTPRoute.
#[derive(Model)]
#[tf(rule = untyped_flags_only(extra_args), rule = parallelism_fits(gpus, nodes, tensor_parallel_size, extra_args))]
#[tf(rule = not_a_link(model), rule = no_secrets_in(env), rule = pinned(image), rule = usable_utilization(gpu_memory_utilization))]
#[tf(rule = usable_shm(shm_size), rule = usable_startup(startup_timeout))]
#[tf(rule = host_can_be_generated(name, namespace, expose), rule = extended(gpu_resource))]
#[tf(rule = fits_the_pod(pod), rule = usable_variables(env, pod))]
#[tf(rule = replicas_can_share(replicas, cache, pod), rule = nodes_fit(nodes, name, cache, pod))]
#[tf(rule = autoscale_fits(autoscale, replicas, name, cache, pod), rule = spare_pod_fits(rollout, pod))]
#[tf(rule = usable_model(model, revision, s3), rule = usable_adapters(adapters, max_lora_rank), rule = s3_keys_are_set_once(s3, env, pod))]
#[tf(rule = distinct_names(model, served_model_name, served_model_aliases, adapters), rule = usable_context(max_model_len))]
#[tf(rule = usable_prefetch(prefetch, model, adapters, cache, gpus, node_selector))]
#[tf(rule = no_flag_twice(extra_args, served_model_name, served_model_aliases, adapters, max_lora_rank, runner, nodes, drain_timeout))]
#[tf(rule = one_token(hf_token_wo, hf_token_wo_version, hf_token_secret))]
#[tf(rule = token_is_set_once(hf_token_wo_version, hf_token_secret, pod))]
#[tf(rule = one_key(api_key_wo, api_key_wo_version, api_key_secret, api_key_generation, require_api_key))]
pub struct Vllm {
    /// The name of the Deployment, the Service and the route.
    #[tf(replace)]
    pub name: ServiceName,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// A Hugging Face model id, a path in the container, `s3://bucket/path` or `oci://image`. See
    /// [Weights](../guides/serving.md#weights).
    pub model: Word,
    /// The model's branch, tag or commit.
    pub revision: Option<Word>,
    /// The name that clients ask for. Default: `model`.
    pub served_model_name: Option<Word>,
    /// Further names that clients may ask for, such as an earlier one.
    pub served_model_aliases: Vec<Word>,
    /// LoRA adapters, by the name that clients ask for. Each is a Hugging Face id, a path in the container or `oci://image`.
    pub adapters: BTreeMap<Word, Word>,
    /// The highest rank among `adapters`. Default: vLLM's, which is 16.
    pub max_lora_rank: Option<u32>,
    /// `pooling` serves embeddings and rerank from a model that vLLM does not recognise as one for those. Default: vLLM's
    /// choice for the model.
    pub runner: Option<Runner>,
    /// Whether a Job that holds no GPU downloads the model and its adapters from the hub before the pods change.
    #[tf(default = false)]
    pub prefetch: bool,
    /// An image whose entrypoint is `vllm serve`. With `gpus = 0` the default is `vllm/vllm-openai-cpu:v0.35.0-x86_64`, and with
    /// AMD's `gpu_resource` it is `vllm/vllm-openai-rocm:v0.35.0`.
    #[tf(default = "vllm/vllm-openai:v0.35.0")]
    pub image: Word,
    /// The release of vLLM in `image`, which decides [how its pods drain and are probed](../guides/serving.md#updates).
    /// Default: the tag of one of vLLM's own images. Any other image is treated as an old release.
    pub vllm_version: Option<Parsed<Release>>,
    /// Secrets with the credentials for the registries of `image` and of `oci://` weights.
    pub image_pull_secrets: Vec<ObjectName>,
    /// The number of copies of the model. More than one need a cache that several nodes can mount.
    #[tf(default = 1, range = 0..=1000)]
    pub replicas: u32,
    /// The number of pods for each replica, each with `gpus`. More than one need the
    /// [LeaderWorkerSet controller](../guides/serving.md#several-nodes).
    #[tf(default = 1, range = 1..=64)]
    pub nodes: u32,
    /// `surge` starts a new replica before it stops an old one, so a change leaves no gap, and a bad one leaves the old model
    /// serving. It needs the GPUs for one more replica. `recreate` stops a replica first.
    #[tf(default = "recreate")]
    pub rollout: RolloutStrategy,
    /// How long a leaving pod may take to finish its open answers. `"0s"` stops it at once. Default: `"5m"`.
    pub drain_timeout: Option<Span>,
    /// GPUs for each pod. The model is split across them. With `0` it runs on the CPU.
    #[tf(default = 1, range = 0..=64)]
    pub gpus: u32,
    /// The resource under which nodes offer GPUs.
    #[tf(default = "nvidia.com/gpu")]
    pub gpu_resource: Key,
    /// Default: `gpus`. Lower it to leave GPUs for pipeline or data parallelism in `extra_args`.
    #[tf(range = 1..=4096)]
    pub tensor_parallel_size: Option<u32>,
    /// The longest prompt and answer, in tokens. With `-1`, vLLM takes the longest that fits. Default: the model's.
    pub max_model_len: Option<i64>,
    /// The share of each GPU's memory that vLLM takes: above 0, up to 1. A low value offloads nothing to the CPU.
    /// Default: vLLM's.
    pub gpu_memory_utilization: Option<f64>,
    /// The parser for the model's reasoning, such as `qwen3`.
    pub reasoning_parser: Option<Word>,
    /// The parser for its tool calls, such as `qwen3_coder`. It turns on automatic tool choice.
    pub tool_call_parser: Option<Word>,
    /// Leaves out a multimodal model's encoders, which frees GPU memory.
    #[tf(default = false)]
    pub language_model_only: bool,
    /// More arguments for `vllm serve`, one to an element. No shell sees them, and `$(NAME)` stays text.
    pub extra_args: Vec<String>,
    /// More environment variables. They enter the state, so give secrets through the arguments for them. `$(NAME)` stays
    /// text: see `derived_env`.
    pub env: Environment,
    /// Labels that a node must have.
    pub node_selector: Labels,
    /// The pods' runtime class, such as `nvidia` on k3s.
    pub runtime_class_name: Option<ObjectName>,
    /// The pods' service account. Its token is not mounted.
    pub service_account_name: Option<ObjectName>,
    /// Values whose change restarts the pods, such as the `revision` of a `harmony_secret`.
    pub restart_on: Vec<String>,
    /// The size of `/dev/shm`, through which the workers talk.
    #[tf(default = "2Gi")]
    pub shm_size: Quantity,
    /// How long a pod may take to download and load the model. The startup probe, the progress deadline and the
    /// default `timeouts` all follow from it.
    #[tf(default = "1h")]
    pub startup_timeout: Span,
    /// How long apply tolerates a pod without a node or a volume, in case an autoscaler can mend that.
    #[tf(default = "2m")]
    pub scheduling_grace: Span,
    /// Whether the plan warns if the nodes cannot hold it, for which it contacts the cluster and the Hugging Face hub.
    /// Default: `true`, unless `HARMONY_FIT_CHECK=off`.
    pub fit_check: Option<bool>,

    /// The Hugging Face token, for a gated or private model. It is needed on create and when its version changes.
    #[tf(write_only)]
    pub hf_token_wo: Option<Token>,
    /// Goes with `hf_token_wo`. Changing it writes the token and restarts the pods.
    pub hf_token_wo_version: Option<u32>,
    /// Whether clients need an API key. Default: yes if the model is exposed or any `api_key_*` argument is set.
    /// Unless a key is given, one is generated.
    pub require_api_key: Option<bool>,
    /// The API key. It is needed on create and when its version changes.
    #[tf(write_only)]
    pub api_key_wo: Option<Token>,
    /// Goes with `api_key_wo`. Changing it writes the key and restarts the pods.
    pub api_key_wo_version: Option<u32>,
    /// Changing it generates a new key and restarts the pods. Default: `1`.
    pub api_key_generation: Option<u32>,

    #[tf(flatten)]
    pub(crate) pod: PodSettings,
    #[tf(block)]
    pub(crate) resources: Resources,
    #[tf(block)]
    pub(crate) cache: Cache,
    #[tf(block)]
    pub(crate) s3: Option<S3>,
    #[tf(block)]
    pub(crate) autoscale: Option<Autoscale>,
    #[tf(block)]
    pub(crate) expose: Option<Expose>,
    #[tf(block)]
    pub(crate) service_monitor: Option<ServiceMonitor>,
    #[tf(block)]
    pub(crate) toleration: Vec<Toleration>,
    /// Takes the Hugging Face token from an existing Secret in the namespace.
    #[tf(block)]
    pub hf_token_secret: Option<SecretKey>,
    /// Takes the API key from an existing Secret in the namespace.
    #[tf(block)]
    pub api_key_secret: Option<SecretKey>,
}

/// How a change reaches the pods.
#[derive(Choice, Clone, Copy, PartialEq)]
pub enum RolloutStrategy {
    /// A replica is stopped before its successor starts.
    Recreate,
    /// A spare replica starts first.
    Surge,
}

/// What vLLM does with the model.
#[derive(Choice, Clone, Copy, PartialEq)]
pub enum Runner {
    /// It generates text.
    Generate,
    /// It computes embeddings and scores.
    Pooling,
}

impl Vllm {
    pub(crate) fn has_api_key(&self) -> bool {
        let mentioned = self.api_key_wo_version.is_some()
            || self.api_key_secret.is_some()
            || self.api_key_generation.is_some();
        self.require_api_key
            .unwrap_or(mentioned || self.expose.is_some())
    }

    pub(crate) fn least_replicas(&self) -> u32 {
        self.autoscale.as_ref().map_or(self.replicas, |it| it.min)
    }

    pub(crate) fn most_replicas(&self) -> u32 {
        self.autoscale.as_ref().map_or(self.replicas, |it| it.max)
    }

    pub(crate) fn progress_deadline(&self) -> Duration {
        Duration::from_secs(self.startup_timeout.seconds()) + PULL_ALLOWANCE
    }
}
