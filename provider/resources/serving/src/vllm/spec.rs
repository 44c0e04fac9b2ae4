//! The arguments.

use super::rules::*;
use harmony_engine::types::{Span, Token, Word};
use harmony_kubernetes::types::{
    DnsLabel, Environment, Key, Labels, ObjectName, Quantity, ServiceName,
};
use harmony_workload::exposure::{Expose, host_can_be_generated};
use harmony_workload::pod::{Resources, SecretKey, Toleration};
use harmony_workload::settings::{AccessMode, PodSettings};
use std::time::Duration;
use tfplugin::{Diagnostic, Model};

/// What the progress deadline allows for scheduling and for pulling an image of some 10 GB.
pub const PULL_ALLOWANCE: Duration = Duration::from_secs(30 * 60);

/// A language model served by vLLM, with an OpenAI-compatible API.
///
/// It makes the namespace if that is missing, a volume for the model cache, Secrets for the Hugging Face token and
/// the API key, a Deployment, a Service, and optionally a Route, Ingress or HTTPRoute.
#[derive(Model)]
#[tf(rule = untyped_flags_only(extra_args), rule = parallelism_fits(gpus, tensor_parallel_size, extra_args))]
#[tf(rule = not_a_link(model), rule = no_secrets_in(env), rule = pinned(image), rule = usable_utilization(gpu_memory_utilization))]
#[tf(rule = replicas_can_share(replicas, cache), rule = usable_shm(shm_size), rule = usable_startup(startup_timeout))]
#[tf(rule = host_can_be_generated(name, namespace, expose), rule = extended(gpu_resource))]
#[tf(rule = fits_the_pod(pod), rule = usable_variables(env, pod), rule = volumes_fit(replicas, pod))]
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
    /// A Hugging Face model id, or a path in the container.
    pub model: Word,
    /// The model's branch, tag or commit.
    pub revision: Option<Word>,
    /// The name that clients ask for. Default: `model`.
    pub served_model_name: Option<Word>,
    /// An image whose entrypoint is `vllm serve`.
    #[tf(default = "vllm/vllm-openai:v0.35.0")]
    pub image: Word,
    /// Secrets with the credentials for the image's registry.
    pub image_pull_secrets: Vec<ObjectName>,
    /// The number of pods. More than one need a cache that several nodes can mount.
    #[tf(default = 1, range = 0..=1000)]
    pub replicas: u32,
    /// GPUs for each replica. The model is split across them.
    #[tf(default = 1, range = 0..=64)]
    pub gpus: u32,
    /// The resource under which nodes offer GPUs.
    #[tf(default = "nvidia.com/gpu")]
    pub gpu_resource: Key,
    /// Default: `gpus`. Lower it to leave GPUs for pipeline or data parallelism in `extra_args`.
    #[tf(range = 1..=64)]
    pub tensor_parallel_size: Option<u32>,
    /// The longest prompt and answer, in tokens. Default: the model's.
    #[tf(range = 1..=100_000_000)]
    pub max_model_len: Option<u32>,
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

/// The volume that keeps the weights and compiled kernels between restarts. It is deleted with the resource.
#[derive(Model)]
#[tf(rule = usable_size(size), rule = one_volume(storage_class, access_mode, claim_name, ephemeral))]
pub struct Cache {
    /// It can grow if its storage class allows, and never shrink.
    #[tf(default = "50Gi")]
    pub size: Quantity,
    /// Default: the cluster's. Removing it, or naming the class that the volume has, keeps the volume.
    #[tf(replace)]
    pub storage_class: Option<ObjectName>,
    /// Several replicas need `ReadWriteMany`.
    #[tf(default = "ReadWriteOnce", replace)]
    pub access_mode: AccessMode,
    /// An existing claim to use instead. It is neither changed nor deleted, and must suit `replicas`.
    pub claim_name: Option<ObjectName>,
    /// Uses up to `size` of the node's disk instead of a volume. Each new pod downloads the model again.
    #[tf(default = false)]
    pub ephemeral: bool,
}

/// Has Prometheus scrape `/metrics`, through a ServiceMonitor. On OKD that needs
/// [user-workload monitoring](okd_user_workload_monitoring.md).
#[derive(Model)]
#[tf(rule = usable_interval(interval))]
pub struct ServiceMonitor {
    /// How often.
    #[tf(default = "30s")]
    pub interval: Span,
    /// Labels for the ServiceMonitor alone, by which a Prometheus may select it.
    pub labels: Labels,
}

fn usable_interval(interval: &Span) -> Result<(), Diagnostic> {
    if interval.0 < Duration::from_secs(1) {
        Diagnostic::invalid("interval", "Give at least \"1s\".")
    } else {
        Ok(())
    }
}

impl Cache {
    pub(crate) fn has_own_claim(&self) -> bool {
        self.claim_name.is_none() && !self.ephemeral
    }
}

impl Vllm {
    pub(crate) fn has_api_key(&self) -> bool {
        let mentioned = self.api_key_wo_version.is_some()
            || self.api_key_secret.is_some()
            || self.api_key_generation.is_some();
        self.require_api_key
            .unwrap_or(mentioned || self.expose.is_some())
    }

    pub(crate) fn progress_deadline(&self) -> Duration {
        Duration::from_secs(self.startup_timeout.seconds()) + PULL_ALLOWANCE
    }
}
