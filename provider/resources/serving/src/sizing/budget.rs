//! The memory budget of one GPU.

use super::shape::{Attention, Shape};
use harmony_kubernetes::types::Quantity;
use harmony_workload::pod::plausible_bytes;
use tfplugin::{Choice, Diagnostic, Model};

const GIB: f64 = (1u64 << 30) as f64;
/// Activations, CUDA graphs and what is not PyTorch's.
const OVERHEAD: u64 = (2.4 * GIB) as u64;
/// The cache is handed out in blocks of this many tokens.
const BLOCK: u64 = 16;
/// A sliding layer also holds the tokens of one step.
const STEP_TOKENS: u64 = 2048;
/// With prefix caching, which is on by default, a request has two copies of each linear layer's state.
const STATE_COPIES: u64 = 2;
const MOST_GPUS: u32 = 64;
pub const UTILIZATION: f64 = 0.92;

/// How it is served.
#[derive(Model)]
#[tf(rule = usable_memory(gpu_memory), rule = usable_share(gpu_memory_utilization))]
pub struct Serving {
    /// The memory of each GPU, such as `"48Gi"`, or `"46068Mi"` from a node's label `nvidia.com/gpu.memory`.
    pub gpu_memory: Quantity,
    /// The GPUs that one replica is split across.
    #[tf(default = 1, range = 1..=64)]
    pub gpus: u32,
    /// The longest prompt and answer, in tokens. Default: the model's.
    #[tf(range = 1..=100_000_000)]
    pub max_model_len: Option<u32>,
    /// `fp8` halves the cache. FP8 weights do not imply it.
    #[tf(default = "auto")]
    pub kv_cache_dtype: CacheType,
    /// The share of each GPU's memory that vLLM may take.
    #[tf(default = 0.92)]
    pub gpu_memory_utilization: f64,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum CacheType {
    Auto,
    Fp8,
}

fn usable_memory(memory: &Quantity) -> Result<(), Diagnostic> {
    plausible_bytes("gpu_memory", memory)
}

fn usable_share(share: &f64) -> Result<(), Diagnostic> {
    if *share > 0.0 && *share <= 1.0 {
        Ok(())
    } else {
        Diagnostic::invalid("gpu_memory_utilization", "Give a share above 0, up to 1.")
    }
}

/// The estimate. Bytes are for each GPU.
#[derive(Model)]
pub struct Fit {
    /// Whether vLLM would start: the GPUs can share out its heads, the model allows the context, and `total_bytes` is
    /// within `available_bytes`. For a hybrid model, see `most_sequences` too.
    pub fits: bool,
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
    /// What a token adds to the cache, while it is within every layer's window.
    pub kv_bytes_per_token: u64,
    /// The cache for one request of `context` tokens.
    pub kv_bytes_per_request: u64,
    /// Activations, CUDA graphs and the like.
    pub overhead_bytes: u64,
    /// The weights, the overhead and one request.
    pub total_bytes: u64,
    /// The GPU's memory times the utilization.
    pub available_bytes: u64,
    /// The longest context that fits, up to the model's own limit. 0 if none does.
    pub longest_context: u64,
    /// How many requests of `context` tokens the rest of the memory holds at once. Shorter ones take less.
    pub concurrent_requests: f64,
    /// The fewest such GPUs that hold it. Null if 64 do not.
    pub fewest_gpus: Option<u32>,
    /// For a hybrid model that fits, the largest `--max-num-seqs` with which vLLM starts. Otherwise null.
    pub most_sequences: Option<u64>,
}

pub fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / GIB)
}

/// A model on some number of GPUs.
struct Split<'a> {
    shape: &'a Shape,
    files: u64,
    gpus: u64,
    cache: CacheType,
}

impl Split<'_> {
    fn weights(&self) -> u64 {
        (self.files >> u8::from(self.shape.is_halved)).div_ceil(self.gpus)
    }

    /// For one token in one layer.
    fn entry(&self) -> u64 {
        let numbers = match self.shape.attention {
            Attention::Grouped { heads, size } => 2 * (heads / self.gpus).max(1) * size,
            Attention::Latent(size) => size,
        };
        numbers * if self.cache == CacheType::Fp8 { 1 } else { 2 }
    }

    /// In tokens. A hybrid's blocks grow until one holds a linear layer's state.
    fn block(&self) -> u64 {
        self.shape
            .linear_state
            .div_ceil(self.gpus)
            .div_ceil(self.entry())
            .next_multiple_of(BLOCK)
            .max(BLOCK)
    }

    fn request(&self, tokens: u64) -> u64 {
        let (
            Shape {
                full_layers,
                sliding_layers,
                linear_layers,
                window,
                ..
            },
            block,
        ) = (self.shape, self.block());
        let states = linear_layers.next_multiple_of((*full_layers).max(1)) * STATE_COPIES;
        let blocks = full_layers * tokens.div_ceil(block)
            + sliding_layers * tokens.min(window + STEP_TOKENS).div_ceil(block)
            + states;
        blocks.saturating_mul(block).saturating_mul(self.entry())
    }

    fn total(&self, tokens: u64) -> u64 {
        self.weights()
            .saturating_add(OVERHEAD)
            .saturating_add(self.request(tokens))
    }

    fn fits(&self, tokens: u64, available: u64) -> bool {
        self.shape.splits(self.gpus)
            && tokens <= self.shape.context
            && self.total(tokens) <= available
    }

    fn longest(&self, available: u64) -> u64 {
        let (mut fitting, mut beyond) = (0, self.shape.context + 1);
        while beyond - fitting > 1 {
            let middle = fitting.midpoint(beyond);
            *(if self.fits(middle, available) {
                &mut fitting
            } else {
                &mut beyond
            }) = middle;
        }
        fitting
    }
}

/// Why the model cannot be split across that many GPUs, if it cannot.
pub fn indivisible(shape: &Shape, gpus: u32) -> Option<String> {
    let usable: Vec<_> = (1..=MOST_GPUS)
        .filter(|gpus| shape.splits((*gpus).into()))
        .collect();
    let heads = match shape.attention {
        Attention::Grouped { heads, .. } if shape.heads.is_multiple_of(gpus.into()) => {
            format!("{heads} key and value heads")
        }
        _ => format!("{} attention heads", shape.heads),
    };
    (!usable.contains(&gpus))
        .then(|| format!("Its {heads} cannot be split across {gpus} GPUs, only across {usable:?}."))
}

/// vLLM's `--max-num-seqs` on GPUs with this much memory.
pub fn default_sequences(memory: u64) -> u64 {
    if memory >= 70 << 30 { 1024 } else { 256 }
}

pub fn too_many_sequences(most: u64) -> String {
    format!(
        "Each sequence needs one of its {most} cache blocks, so vLLM starts only with `--max-num-seqs={most}` or less."
    )
}

/// `files` is the size of the model's weights on disk.
pub fn estimate(shape: &Shape, files: u64, serving: &Serving) -> Fit {
    let on = |gpus: u32, cache| Split {
        shape,
        files,
        gpus: gpus.into(),
        cache,
    };
    let (split, context) = (
        on(serving.gpus, serving.kv_cache_dtype),
        serving
            .max_model_len
            .map_or(shape.default_context, u64::from),
    );
    let (memory, share) = (serving.gpu_memory.units(), serving.gpu_memory_utilization);
    let available = (memory as f64 * share) as u64;
    let (weights, request, total) = (
        split.weights(),
        split.request(context),
        split.total(context),
    );
    let (fits, longest) = (split.fits(context, available), split.longest(available));
    let fewest =
        (1..=MOST_GPUS).find(|gpus| on(*gpus, serving.kv_cache_dtype).fits(context, available));

    let budget = format!(
        "Each GPU needs {}: {} of weights, {} of cache for one request of {context} tokens, and {} of overhead. It has {}, which is \
         {share} of {}.",
        gib(total),
        gib(weights),
        gib(request),
        gib(OVERHEAD),
        gib(available),
        gib(memory)
    );
    let remedies = [
        (longest > 0).then(|| format!("`max_model_len = {longest}`")),
        on(serving.gpus, CacheType::Fp8)
            .fits(context, available)
            .then(|| "an fp8 cache".to_owned()),
        fewest.map(|gpus| format!("`gpus = {gpus}`")),
    ];
    let remedies: Vec<_> = remedies.into_iter().flatten().collect();
    let verdict = match remedies[..] {
        _ if fits => "It fits.".to_owned(),
        [] => "It needs larger GPUs, or smaller weights.".to_owned(),
        _ => format!("It would fit with {}.", remedies.join(", or with ")),
    };
    let beyond = (context > shape.context).then(|| {
        format!(
            "vLLM refuses more than the model's {} tokens unless told otherwise.",
            shape.context
        )
    });
    let room = if fits {
        available - weights - OVERHEAD
    } else {
        0
    };
    let most_sequences = (fits && shape.linear_layers > 0)
        .then(|| room / split.block() / split.entry() / shape.full_layers.max(1));
    let crowded = most_sequences
        .filter(|most| *most < default_sequences(memory))
        .map(too_many_sequences);
    let sentences = [
        Some(indivisible(shape, serving.gpus).unwrap_or(budget)),
        beyond,
        Some(verdict),
        crowded,
    ];
    Fit {
        fits,
        summary: sentences
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(" "),
        architecture: shape.architecture.clone(),
        context,
        download_bytes: files,
        weights_bytes: weights,
        kv_bytes_per_token: (shape.full_layers + shape.sliding_layers) * split.entry(),
        kv_bytes_per_request: request,
        overhead_bytes: OVERHEAD,
        total_bytes: total,
        available_bytes: available,
        longest_context: longest,
        concurrent_requests: (room as f64 / request as f64 * 100.0).floor() / 100.0,
        fewest_gpus: fewest,
        most_sequences,
    }
}

#[cfg(test)]
mod tests;
