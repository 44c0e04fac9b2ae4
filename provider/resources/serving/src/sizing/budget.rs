//! The estimate: the memory budget of one GPU, and what follows from it.

pub use super::replica::indivisible;
use super::replica::{Replica, Verdict};
pub use super::settings::{CacheType, LORA_RANK, Serving, UTILIZATION};
use super::shape::{Shape, Unsized};
use super::summary;
pub use super::summary::{gib, too_many_sequences};
use tfplugin::Model;

/// The estimate. Bytes are for each GPU, on the node that needs most.
#[derive(Model)]
pub struct Fit {
    /// Whether vLLM would start: the GPUs can share out its heads, the model allows the context, and `total_bytes` plus
    /// `error_bytes` is within `available_bytes`. For a hybrid model, see `most_sequences` too.
    pub fits: bool,
    /// Whether `total_bytes` is within `error_bytes` of `available_bytes`, so that only a start can tell. `fits` is then false.
    pub uncertain: bool,
    /// The budget and what would fit, in sentences.
    pub summary: String,
    /// The `model_type` of its language model.
    pub architecture: String,
    /// The context length that this is for.
    pub context: u64,
    /// The size of its files, for all GPUs together. The cache volume needs that much.
    pub download_bytes: u64,
    /// Its weights.
    pub weights_bytes: u64,
    /// The slots for LoRA adapters.
    pub adapters_bytes: u64,
    /// What a token adds to the cache, while it is within every layer's window.
    pub kv_bytes_per_token: u64,
    /// The cache for one request of `context` tokens.
    pub kv_bytes_per_request: u64,
    /// Activations, CUDA graphs and the like.
    pub overhead_bytes: u64,
    /// The weights, the adapters, the overhead and one request.
    pub total_bytes: u64,
    /// How far `total_bytes` may be off, either way.
    pub error_bytes: u64,
    /// The GPU's memory times the utilization.
    pub available_bytes: u64,
    /// The longest context that fits, up to the model's own limit. 0 if none does.
    pub longest_context: u64,
    /// How many requests of `context` tokens the rest of the memory holds at once. Shorter ones take less. 0 if it neither fits
    /// nor is uncertain.
    pub concurrent_requests: f64,
    /// The fewest such GPUs on each node with which it fits. Null if 64 are too few.
    pub fewest_gpus: Option<u32>,
    /// For a hybrid model that fits, the largest `--max-num-seqs` with which vLLM starts despite the error. Otherwise null.
    pub most_sequences: Option<u64>,
}

/// `files` is the size of the model's weights on disk. It fails if adapters need a dimension that the model's file lacks.
pub fn estimate(shape: &Shape, files: u64, serving: &Serving) -> Result<Fit, Unsized> {
    if let Err(error) = &shape.projections
        && serving.max_loras > 0
    {
        return Err(error.clone());
    }
    let replica = Replica::new(shape, files, serving.settings());
    let context = serving
        .max_model_len
        .map_or(shape.context.default, u64::from);
    let (usage, verdict) = (replica.usage(context), replica.verdict(context));
    let mut fit = Fit {
        fits: verdict == Verdict::Fits,
        uncertain: verdict == Verdict::Uncertain,
        summary: String::new(),
        architecture: shape.architecture.clone(),
        context,
        download_bytes: files,
        weights_bytes: usage.weights,
        adapters_bytes: usage.adapters,
        kv_bytes_per_token: usage.token,
        kv_bytes_per_request: usage.request,
        overhead_bytes: usage.overhead,
        total_bytes: usage.total(),
        error_bytes: usage.error,
        available_bytes: replica.settings.available,
        longest_context: replica.longest_context(),
        concurrent_requests: match verdict {
            Verdict::DoesNotFit => 0.0,
            _ => (replica.concurrent_requests(context) * 100.0).floor() / 100.0,
        },
        fewest_gpus: replica.fewest_gpus(context).map(|gpus| gpus as u32),
        most_sequences: match verdict {
            Verdict::Fits => replica.most_sequences(context),
            _ => None,
        },
    };
    fit.summary = summary::write(&fit, &replica, serving);
    Ok(fit)
}
