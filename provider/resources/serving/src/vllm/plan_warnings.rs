//! The plan's fit check. Whatever it cannot find out, it passes over.

use super::spec::{RolloutStrategy, Runner};
use super::{Vllm, flags};
use crate::ServingProvider;
use crate::sizing::budget::{self, CacheType, Fit, LORA_RANK, Serving, UTILIZATION, gib};
use crate::sizing::hub::{self, Listing};
use harmony_engine::{Advisor, Args};
use harmony_kubernetes::node::allocatable;
use harmony_kubernetes::{Object, Quantity, kinds};
use harmony_workload::pod::Toleration;
use serde_json::{Value as Json, json};
use tfplugin::{CancellationToken, Context, Diagnostic, UNKNOWN_SECRET, async_trait};

/// With any of these, the weights or the cache are not what the model's files say.
const UNMODELLED: &[&str] = &[
    "--rope-scaling",
    "--quantization",
    "-q",
    "--cpu-offload-gb",
    "--hf-overrides",
    "--load-format",
    "--dtype",
    "--kv-cache-memory-bytes",
    "--disable-sliding-window",
    "--mamba-ssm-cache-dtype",
    "--performance-mode",
    "--fully-sharded-loras",
    "--lora-target-modules",
    "--enable-expert-parallel",
    "--decode-context-parallel-size",
    "-dcp",
];

fn gpu_mebibytes(node: &Json) -> Option<u64> {
    node.label("nvidia.com/gpu.memory").parse().ok()
}

impl Vllm {
    /// All that the check depends on.
    pub(super) fn footprint(&self) -> Json {
        let cache = (self.cache.size.units(), self.cache.claim_name.is_some());
        let placement = json!([
            self.gpu_resource,
            self.node_selector,
            Toleration::render(&self.toleration)
        ]);
        json!([
            self.model,
            self.revision,
            self.most_replicas(),
            self.nodes,
            self.rollout.as_str(),
            self.gpus,
            self.tensor_parallel_size,
            self.max_model_len,
            self.gpu_memory_utilization,
            flags::optional_words(self, false),
            self.extra_args,
            cache,
            placement
        ])
    }

    fn sets(&self, variable: &str) -> bool {
        self.env.keys().any(|name| name.to_string() == variable)
            || self.pod.variable_names().any(|(name, _)| name == variable)
    }

    fn gpus_of(&self, node: &Json) -> u64 {
        allocatable(node)
            .get(&**self.gpu_resource)
            .map_or(0, Quantity::units)
    }

    fn may_run_on(&self, node: &Json) -> bool {
        let tolerates = |taint: &Json| {
            // The cluster itself tolerates the taint named after the GPUs, and lifts those of a node's condition.
            let is_transient = taint["key"] == **self.gpu_resource
                || taint.text("/key").starts_with("node.kubernetes.io/");
            is_transient
                || taint["effect"] == "PreferNoSchedule"
                || self
                    .toleration
                    .iter()
                    .any(|toleration| toleration.tolerates(taint))
        };
        let has_labels = self
            .node_selector
            .iter()
            .all(|(key, value)| node["metadata"]["labels"][&***key] == ***value);
        has_labels && node.items("/spec/taints").iter().all(tolerates)
    }

    fn too_few_gpus(&self, nodes: &[&Json]) -> Option<Diagnostic> {
        let (each, pods) = (u64::from(self.gpus), u64::from(self.nodes));
        let replicas = u64::from(self.most_replicas());
        let counts = || nodes.iter().map(|node| self.gpus_of(node));
        let (most, places) = (
            counts().max().unwrap_or(0),
            counts().map(|count| count / each).sum::<u64>(),
        );
        let (argument, detail) = match places {
            _ if nodes.is_empty() => (
                "node_selector",
                "No node has these labels, and only taints that it tolerates.".to_owned(),
            ),
            0 if most == 0 => (
                "gpus",
                format!(
                    "None of the {} matching nodes offers {}.",
                    nodes.len(),
                    self.gpu_resource
                ),
            ),
            0 => (
                "gpus",
                format!(
                    "A replica needs {each} GPUs on one node, and the largest matching node has {most}."
                ),
            ),
            _ if places < pods => (
                "nodes",
                format!("A replica needs {pods} pods with {each} GPUs each, and the matching nodes have GPUs for {places}."),
            ),
            _ if places / pods < replicas => (
                if self.autoscale.is_some() { "autoscale.max" } else { "replicas" },
                format!("The matching nodes have GPUs for {} replicas of {}, not for {replicas}.", places / pods, each * pods),
            ),
            _ if places / pods == u64::from(self.least_replicas()) && self.rollout == RolloutStrategy::Surge => (
                "rollout",
                "The matching nodes have no GPUs for a spare replica, so with \"surge\" no change to the pods could start.".to_owned(),
            ),
            _ => return None,
        };
        Some(Diagnostic::warning(format!("Too few GPUs for {}", self.name), detail).at(argument))
    }

    fn small_cache(&self, listing: &Listing) -> Option<Diagnostic> {
        let (size, needed) = (&self.cache.size, listing.bytes);
        let detail = format!(
            "Its weights are {}, and the cache has {size}. Raise `size` to \"{}Gi\" or more.",
            gib(needed),
            needed.div_ceil(1 << 30) + 2
        );
        let warning = Diagnostic::warning(
            format!("The cache volume cannot hold {}", self.model),
            detail,
        )
        .at("cache.size");
        (self.cache.claim_name.is_none() && size.units() < needed).then_some(warning)
    }

    /// Whether `extra_args` turn this switch on.
    fn has_switch(&self, name: &str) -> bool {
        let last = self
            .extra_args
            .iter()
            .rfind(|word| flags::spells(word, &[name]));
        last.is_some_and(|word| !word.starts_with("--no"))
    }

    /// Whether the arguments have a model that could generate text give embeddings, scores or labels.
    fn asks_for_pooling(&self) -> bool {
        self.runner == Some(Runner::Pooling)
            || flags::value(&self.extra_args, &["--runner", "--convert", "--task"])
                .is_some_and(|value| !["auto", "none", "generate"].contains(&value))
    }

    /// Where vLLM takes the longest context that fits, a short one must.
    fn context_to_fit(&self) -> Option<u32> {
        self.max_model_len
            .map(|tokens| tokens.try_into().unwrap_or(1024))
    }

    fn tensor_parallelism(&self) -> u32 {
        self.tensor_parallel_size.unwrap_or(self.gpus)
    }

    /// How it would be served on a node like this. `None` if `extra_args` say what the estimate cannot follow.
    fn serving(&self, node: &Json) -> Option<Serving> {
        let number = |names: &[&str]| match flags::value(&self.extra_args, names) {
            Some(text) => text
                .parse::<u32>()
                .ok()
                .filter(|number| *number > 0)
                .map(Some),
            None => Some(None),
        };
        let kv_cache_dtype = match flags::value(&self.extra_args, &["--kv-cache-dtype"]) {
            _ if flags::value(&self.extra_args, UNMODELLED).is_some() => return None,
            None | Some("auto") => CacheType::Auto,
            Some("bfloat16" | "float16") => CacheType::Bfloat16,
            Some(other) => other.starts_with("fp8").then_some(CacheType::Fp8)?,
        };
        let max_loras = if self.has_switch("--enable-lora") {
            number(&["--max-loras"])?.unwrap_or(1)
        } else if self.adapters.is_empty() {
            0
        } else {
            self.adapters_in_a_batch()
        };
        Some(Serving {
            gpu_memory: format!("{}Mi", gpu_mebibytes(node)?).parse().ok()?,
            gpu_product: Some(node.label("nvidia.com/gpu.product").to_owned()),
            gpus: self.tensor_parallelism(),
            nodes: self.pipeline_stages(),
            max_model_len: self.context_to_fit(),
            kv_cache_dtype,
            gpu_memory_utilization: self.gpu_memory_utilization.unwrap_or(UTILIZATION),
            max_num_seqs: number(&["--max-num-seqs"])?,
            max_num_batched_tokens: number(&["--max-num-batched-tokens"])?,
            max_loras,
            max_lora_rank: number(&["--max-lora-rank"])?
                .or(self.max_lora_rank)
                .unwrap_or(LORA_RANK),
        })
    }

    /// `nodes` are the matching ones that have enough GPUs.
    fn small_gpus(&self, listing: &Listing, nodes: &[&Json]) -> Option<Diagnostic> {
        let (mut shape, gpus) = (listing.shape().ok()?, self.tensor_parallelism());
        if let Some(detail) = budget::indivisible(&shape, gpus.into()) {
            let argument = if self.tensor_parallel_size.is_some() {
                "tensor_parallel_size"
            } else {
                "gpus"
            };
            return Some(
                Diagnostic::warning(
                    format!("{} cannot be split across {gpus} GPUs", self.model),
                    detail,
                )
                .at(argument),
            );
        }
        if self.sets("VLLM_ALLOW_LONG_MAX_MODEL_LEN") {
            let asked = self.context_to_fit().unwrap_or(0).into();
            shape.context.limit = shape.context.limit.max(asked);
        }
        // A node without the label may be large enough.
        let sizes = nodes.iter().map(|node| Some((gpu_mebibytes(node)?, *node)));
        let (_, node) = sizes
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .max_by_key(|(mebibytes, node)| (*mebibytes, node.name()))?;
        let serving = self.serving(node)?;
        let fit = budget::estimate(&shape, listing.bytes, &serving).ok()?;
        if shape.is_pooling || self.asks_for_pooling() {
            self.large_weights(&fit, node.name())
        } else if fit.fits {
            self.too_many_sequences(&fit, &serving, node.name())
        } else {
            Some(self.too_little_memory(&fit, node.name()))
        }
    }

    fn too_little_memory(&self, fit: &Fit, node: &str) -> Diagnostic {
        let summary = if fit.uncertain {
            format!(
                "It is uncertain whether {} fits the GPUs of any matching node",
                self.model
            )
        } else {
            format!("{} does not fit the GPUs of any matching node", self.model)
        };
        let detail = format!("On {node}, which has the largest: {}", fit.summary);
        Diagnostic::warning(summary, detail).at("gpus")
    }

    /// A pooling model takes its context from files that are not read here, so only its weights are judged.
    fn large_weights(&self, fit: &Fit, node: &str) -> Option<Diagnostic> {
        let summary = format!("{} does not fit the GPUs of any matching node", self.model);
        let detail = format!(
            "On {node}, which has the largest, each GPU has {} for {} of weights. Raise `gpus`.",
            gib(fit.available_bytes),
            gib(fit.weights_bytes)
        );
        (fit.weights_bytes > fit.available_bytes)
            .then(|| Diagnostic::warning(summary, detail).at("gpus"))
    }

    fn too_many_sequences(&self, fit: &Fit, serving: &Serving, node: &str) -> Option<Diagnostic> {
        // Only the capture of CUDA graphs needs a block for each.
        if self.has_switch("--enforce-eager") {
            return None;
        }
        let detail = budget::too_many_sequences(fit, serving.settings().sequences)?;
        let summary = format!(
            "{} may not start with that many sequences on {node}",
            self.model
        );
        Some(Diagnostic::warning(summary, detail).at("extra_args"))
    }

    async fn check_fit(
        &self,
        provider: &ServingProvider,
        cluster: Option<&str>,
        stop: &CancellationToken,
    ) -> Option<Vec<Diagnostic>> {
        let lookups = &provider.lookups;
        let list = async {
            provider
                .clusters
                .require(cluster)
                .await
                .ok()?
                .reading(stop)
                .afterwards()
                .list(&kinds::NODE.all(""))
                .await
                .ok()
        };
        let nodes = lookups
            .once(
                &lookups.nodes,
                provider.clusters.select(cluster).ok()??.name.clone(),
                list,
            )
            .await?;
        let mut nodes: Vec<_> = nodes.iter().filter(|node| self.may_run_on(node)).collect();
        let mut warnings = Vec::from_iter(self.too_few_gpus(&nodes));
        // With `HF_ENDPOINT`, the pod's model and token belong to a hub that the provider may not know.
        let is_on_hub = hub::is_model_id(&self.model.to_string()) && !self.sets("HF_ENDPOINT");
        if !is_on_hub || nodes.iter().all(|node| self.gpus_of(node) == 0) {
            return Some(warnings);
        }
        nodes.retain(|node| self.gpus_of(node) >= self.gpus.into());
        let (model, revision) = (
            self.model.to_string(),
            self.revision.as_ref().map(ToString::to_string),
        );
        let token = self
            .hf_token_wo
            .as_ref()
            .map(|token| &token.0)
            .filter(|token| token.expose() != UNKNOWN_SECRET);
        let ask = async {
            let listing = async {
                provider
                    .hub
                    .as_ref()?
                    .repository(&model, revision.as_deref(), token)
                    .ok()?
                    .listing(None)
                    .await
                    .ok()
            };
            stop.run_until_cancelled(listing).await.flatten()
        };
        match lookups
            .once(&lookups.models, format!("{model}@{revision:?}"), ask)
            .await
        {
            Some(listing) => warnings.extend(
                self.small_cache(&listing)
                    .into_iter()
                    .chain(self.small_gpus(&listing, &nodes)),
            ),
            None => tracing::info!(
                "the fit check could not read about {model}; data harmony_vllm_fit says why"
            ),
        }
        Some(warnings)
    }
}

#[async_trait]
impl Advisor<Vllm> for ServingProvider {
    async fn plan_warnings(
        cx: &Context<Self>,
        args: &Args<Vllm>,
        prior: Option<&Vllm>,
    ) -> Vec<Diagnostic> {
        let (vllm, cluster) = (&args.resource, args.placement.cluster.as_deref());
        let is_unchanged = prior.is_some_and(|prior| prior.footprint() == vllm.footprint());
        let is_off = std::env::var("HARMONY_FIT_CHECK")
            .is_ok_and(|value| ["off", "false", "0"].contains(&&*value.to_lowercase()));
        if is_off
            || is_unchanged
            || vllm.fit_check == Some(false)
            || vllm.gpus == 0
            || vllm.replicas == 0
        {
            return Vec::new();
        }
        let warnings = vllm
            .check_fit(&cx.provider, cluster, &cx.stop)
            .await
            .unwrap_or_default();
        warnings
            .into_iter()
            .map(|warning| {
                warning.note("This is an estimate from the nodes as they are now. `fit_check = false` turns it off.")
            })
            .collect()
    }
}
