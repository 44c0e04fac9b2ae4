//! The arguments.

use crate::monitor::ServiceMonitor;
use crate::vllm::pinned;
use harmony_engine::types::{Span, Word};
use harmony_kubernetes::backend::Address;
use harmony_kubernetes::types::{DnsLabel, Host, Labels, ObjectName, Quantity, ServiceName};
use harmony_kubernetes::{ObjectRef, kinds};
use harmony_workload::exposure::{Expose, host_can_be_generated, usable_timeout};
use harmony_workload::pod::{Resources, SecretKey, Toleration};
use harmony_workload::settings::AllowFrom;
use std::fmt;
use std::str::FromStr;
use tfplugin::{Diagnostic, Model, Parsed, Path};

type Verdict = Result<(), Diagnostic>;

/// One OpenAI-compatible URL for many models and their adapters, with a key and a rate for each team.
///
/// It runs HAProxy, which routes by the `model` in each request and sends equal prompt prefixes to the same pod.
#[derive(Model)]
#[tf(rule = distinct_models(model), rule = distinct_keys(key), rule = usable_size(max_request_size))]
#[tf(rule = host_can_be_generated(name, namespace, expose), rule = pinned(image), rule = usable_timeout(timeout))]
pub struct Gateway {
    /// The name of the Deployment, the Service and the route.
    #[tf(replace)]
    pub name: ServiceName,
    /// It is created if missing, and never deleted.
    #[tf(replace)]
    pub namespace: DnsLabel,
    /// The largest request body, up to `"64Mi"`. A larger one gets 413.
    #[tf(default = "8Mi")]
    pub max_request_size: Quantity,
    /// How long a model may stay silent before the client gets 504. An answer that is not streamed is silent until it is
    /// complete.
    #[tf(default = "10m")]
    pub timeout: Span,
    /// How long a leaving pod of the gateway may take to finish its open answers.
    #[tf(default = "1h")]
    pub drain_timeout: Span,
    /// The number of the gateway's pods. Each counts `requests_per_minute` on its own.
    #[tf(default = 1, range = 1..=100)]
    pub replicas: u32,
    /// Whether several replicas get a PodDisruptionBudget, so that a drain evicts one at a time.
    #[tf(default = true)]
    pub disruption_budget: bool,
    /// The official HAProxy image or a mirror of it, 3.0 or newer.
    #[tf(default = "docker.io/library/haproxy:3.0.25")]
    pub image: Word,
    /// Secrets with the credentials for the image's registry.
    pub image_pull_secrets: Vec<ObjectName>,
    /// Labels that a node must have.
    pub node_selector: Labels,
    /// The domain of the cluster's own DNS names, through which the gateway finds the models' pods.
    #[tf(default = "cluster.local")]
    pub cluster_domain: Host,

    #[tf(block)]
    pub(crate) model: Vec<ServedModel>,
    #[tf(block)]
    pub(crate) key: Vec<Key>,
    #[tf(block)]
    pub(crate) expose: Option<Expose>,
    #[tf(block)]
    pub(crate) allow_from: Option<AllowFrom>,
    #[tf(block)]
    pub(crate) service_monitor: Option<ServiceMonitor>,
    #[tf(block)]
    pub(crate) resources: Resources,
    #[tf(block)]
    pub(crate) toleration: Vec<Toleration>,
}

/// A model on the same cluster. The gateway offers it under each of its names, and each of its adapters.
#[derive(Model)]
pub struct ServedModel {
    /// The `id` of a `harmony_vllm_deployment`.
    pub deployment: Parsed<ModelId>,
    /// For a model in another namespace that has an API key: a copy of that key in the gateway's namespace.
    #[tf(block)]
    pub api_key_secret: Option<SecretKey>,
}

/// A team's API key, which is generated into a Secret.
#[derive(Model)]
#[tf(rule = names_a_model(models), rule = distinct_generations(generation, previous_generation))]
pub struct Key {
    /// Its name in `key_secrets`, the log and the metrics.
    pub name: DnsLabel,
    /// The models and adapters that it may use, by the names that clients ask for. Default: all.
    pub models: Option<Vec<Word>>,
    /// More requests than this get 429. Default: no limit.
    #[tf(range = 1..=10_000_000)]
    pub requests_per_minute: Option<u32>,
    /// Changing it generates a new key, in a new Secret.
    #[tf(default = 1, range = 1..=1_000_000)]
    pub generation: u32,
    /// An earlier generation whose key still works. Remove it when the team has moved to the new key.
    #[tf(range = 1..=1_000_000)]
    pub previous_generation: Option<u32>,
}

/// The `id` of a `harmony_vllm_deployment`.
pub struct ModelId {
    pub cluster: Option<String>,
    pub address: Address,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not the `id` of a harmony_vllm_deployment, which is [cluster/]namespace/name.")]
pub struct BadModelId(String);

impl FromStr for ModelId {
    type Err = BadModelId;
    fn from_str(text: &str) -> Result<Self, BadModelId> {
        let is_valid = |it: &Address| {
            it.namespace.parse::<DnsLabel>().is_ok() && it.name.parse::<ServiceName>().is_ok()
        };
        match Address::parse(text, true) {
            Ok((cluster, address)) if is_valid(&address) => Ok(Self { cluster, address }),
            _ => Err(BadModelId(text.to_owned())),
        }
    }
}

impl fmt::Display for ModelId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.cluster {
            Some(cluster) => write!(f, "{cluster}/{}", self.address),
            None => self.address.fmt(f),
        }
    }
}

impl Key {
    /// The Secret of one generation. A key's name has no dot, so no two keys share one.
    pub fn secret(&self, gateway: &Address, generation: u32) -> ObjectRef {
        let first = format!("{}-key-{}", gateway.name, self.name);
        let name = if generation == 1 {
            first
        } else {
            format!("{first}.{generation}")
        };
        kinds::SECRET.named(&gateway.namespace, name)
    }

    /// Each generation that works, with the variable in which the gateway's pods have its value. The current one is first.
    pub fn variables(&self) -> Vec<(u32, String)> {
        let current = key_variable(&self.name);
        let previous = self
            .previous_generation
            .map(|it| (it, format!("PREVIOUS_{current}")));
        [(self.generation, current)]
            .into_iter()
            .chain(previous)
            .collect()
    }

    pub fn may_use(&self, name: &str) -> bool {
        self.models
            .as_ref()
            .is_none_or(|all| all.iter().any(|it| it.to_string() == name))
    }
}

pub fn key_variable(name: &str) -> String {
    format!("KEY_{}", name.to_uppercase().replace('-', "_"))
}

impl Gateway {
    /// Sorted, so that the order of the blocks restarts no pod.
    pub(super) fn sorted_keys(&self) -> Vec<&Key> {
        let mut keys = Vec::from_iter(&self.key);
        keys.sort_by_key(|key| &key.name);
        keys
    }

    /// Refuses an overlap with a key that nobody has.
    pub(super) fn check_rotations(&self, prior: &Self) -> Verdict {
        for (index, key) in self.key.iter().enumerate() {
            if let Some(previous) = key.previous_generation
                && let Some(old) = prior.key.iter().find(|old| old.name == key.name)
                && previous != old.generation
                && Some(previous) != old.previous_generation
            {
                let detail = format!(
                    "The key \"{}\" has no generation {previous}. To keep the one that is in use, set `previous_generation = {}`.",
                    key.name, old.generation
                );
                return Diagnostic::invalid(
                    Path::from("key")
                        .index(index)
                        .attribute("previous_generation"),
                    detail,
                );
            }
        }
        Ok(())
    }
}

/// The position of the first value that an earlier one equals.
fn first_repeat<T: PartialEq>(values: &[T]) -> Option<usize> {
    (1..values.len()).find(|index| values[..*index].contains(&values[*index]))
}

fn distinct_models(models: &[ServedModel]) -> Verdict {
    let addresses: Vec<_> = models
        .iter()
        .map(|it| it.deployment.address.to_string())
        .collect();
    match first_repeat(&addresses) {
        Some(index) => Diagnostic::invalid(
            Path::from("model").index(index).attribute("deployment"),
            format!("An earlier `model` block has {} too.", addresses[index]),
        ),
        None => Ok(()),
    }
}

fn distinct_keys(keys: &[Key]) -> Verdict {
    let names: Vec<_> = keys.iter().map(|key| &key.name).collect();
    match first_repeat(&names) {
        Some(index) => Diagnostic::invalid(
            Path::from("key").index(index).attribute("name"),
            format!("An earlier `key` block is called \"{}\" too.", names[index]),
        ),
        None if keys.is_empty() => Err(Diagnostic::warning(
            "The gateway has no key",
            "Every request needs one, and gets 401 without it. Add a `key` block.",
        )),
        None => Ok(()),
    }
}

/// A list that a `for` expression has left empty must not allow everything.
fn names_a_model(models: &Option<Vec<Word>>) -> Verdict {
    match models {
        Some(models) if models.is_empty() => Diagnostic::invalid(
            "models",
            "It is empty. Name a model, remove the key, or leave `models` out to allow all.",
        ),
        _ => Ok(()),
    }
}

fn distinct_generations(generation: &u32, previous: &Option<u32>) -> Verdict {
    match *previous == Some(*generation) {
        true => Diagnostic::invalid(
            "previous_generation",
            "It is the same as `generation`. To rotate the key, raise that.",
        ),
        false => Ok(()),
    }
}

fn usable_size(size: &Quantity) -> Verdict {
    match size.units() {
        0x400..=0x400_0000 => Ok(()),
        _ => Diagnostic::invalid("max_request_size", "Give a size from \"1Ki\" to \"64Mi\"."),
    }
}
