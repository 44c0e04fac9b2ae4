//! The plan's fit check. Whatever it cannot find out, it passes over.

use super::{Vllm, flags};
use crate::ServingProvider;
use crate::sizing::budget::{self, CacheType, Serving, UTILIZATION, gib};
use crate::sizing::hub::Listing;
use crate::sizing::shape::Shape;
use harmony_engine::{Advisor, Args};
use harmony_kubernetes::node::allocatable;
use harmony_kubernetes::{Object, Quantity, kinds};
use harmony_workload::pod::Toleration;
use serde_json::{Value as Json, json};
use tfplugin::{CancellationToken, Context, Diagnostic, UNKNOWN_SECRET, async_trait};

/// With any of these, the weights or the cache are not what the model's files say.
const UNMODELLED: [&str; 13] = [
    "--rope-scaling",
    "--quantization",
    "-q",
    "--cpu-offload-gb",
    "--hf-overrides",
    "--load-format",
    "--dtype",
    "--kv-cache-memory-bytes",
    "--pipeline-parallel-size",
    "-pp",
    "--enable-expert-parallel",
    "--decode-context-parallel-size",
    "-dcp",
];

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
            self.replicas,
            self.gpus,
            self.tensor_parallel_size,
            self.max_model_len,
            self.gpu_memory_utilization,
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
        let (each, replicas) = (u64::from(self.gpus), u64::from(self.replicas));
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
            _ if places < replicas => (
                "replicas",
                format!(
                    "The matching nodes have GPUs for {places} replicas of {each}, not for {replicas}."
                ),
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

    /// `nodes` are the matching ones that have enough GPUs.
    fn small_gpus(&self, listing: &Listing, nodes: &[&Json]) -> Option<Diagnostic> {
        let (mut shape, gpus) = (
            Shape::parse(&listing.config).ok()?,
            self.tensor_parallel_size.unwrap_or(self.gpus),
        );
        if let Some(detail) = budget::indivisible(&shape, gpus) {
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
        let kv_cache_dtype = match flags::value(&self.extra_args, &["--kv-cache-dtype"]) {
            _ if flags::value(&self.extra_args, &UNMODELLED).is_some() => return None,
            None | Some("auto" | "bfloat16" | "float16") => CacheType::Auto,
            Some(other) => other.starts_with("fp8").then_some(CacheType::Fp8)?,
        };
        if self.sets("VLLM_ALLOW_LONG_MAX_MODEL_LEN") {
            shape.context = shape
                .context
                .max(self.max_model_len.unwrap_or(0).try_into().unwrap_or(0));
        }
        // A node without the label may be large enough.
        let sizes = nodes.iter().map(|node| {
            Some((
                node.label("nvidia.com/gpu.memory").parse::<u64>().ok()?,
                node.name(),
            ))
        });
        let (mebibytes, node) = sizes.collect::<Option<Vec<_>>>()?.into_iter().max()?;
        let (gpu_memory, gpu_memory_utilization) = (
            format!("{mebibytes}Mi").parse().ok()?,
            self.gpu_memory_utilization.unwrap_or(UTILIZATION),
        );
        let fit = budget::estimate(
            &shape,
            listing.bytes,
            &Serving {
                gpu_memory,
                gpus,
                max_model_len: self.max_model_len.and_then(|it| it.try_into().ok()),
                kv_cache_dtype,
                gpu_memory_utilization,
            },
        );
        let sequences = flags::value(&self.extra_args, &["--max-num-seqs"])
            .map_or(Some(budget::default_sequences(mebibytes << 20)), |given| {
                given.parse().ok()
            });
        if let Some(most) = fit
            .most_sequences
            .filter(|most| sequences.is_some_and(|sequences| sequences > *most))
        {
            let summary = format!("{} cannot run that many sequences on {node}", self.model);
            return Some(
                Diagnostic::warning(summary, budget::too_many_sequences(most)).at("extra_args"),
            );
        }
        let detail = format!("On {node}, which has the largest: {}", fit.summary);
        (!fit.fits).then(|| {
            Diagnostic::warning(
                format!("{} does not fit the GPUs of any matching node", self.model),
                detail,
            )
            .at("gpus")
        })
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
        // The pod's model and token then belong to a hub that the provider may not know.
        if self.sets("HF_ENDPOINT") || nodes.iter().all(|node| self.gpus_of(node) == 0) {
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
                    .listing()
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
