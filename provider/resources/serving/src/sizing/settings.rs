//! How a model is served: the arguments, and the defaults that vLLM derives from the GPU.

use harmony_kubernetes::types::Quantity;
use harmony_workload::pod::plausible_bytes;
use tfplugin::{Choice, Diagnostic, Model};

pub const UTILIZATION: f64 = 0.92;
pub const LORA_RANK: u32 = 16;
const LORA_RANKS: [u32; 9] = [1, 8, 16, 32, 64, 128, 256, 320, 512];

/// How it is served.
#[derive(Model)]
#[tf(rule = usable_memory(gpu_memory), rule = usable_share(gpu_memory_utilization), rule = usable_rank(max_lora_rank))]
pub struct Serving {
    /// The memory of each GPU, such as `"48Gi"`, or `"46068Mi"` from a node's label `nvidia.com/gpu.memory`.
    pub gpu_memory: Quantity,
    /// The GPU's name, as in a node's label `nvidia.com/gpu.product`. It matters for the A100 and for Blackwell GPUs.
    pub gpu_product: Option<String>,
    /// The GPUs of one replica on each of its nodes. Every layer is split across them (tensor parallelism).
    #[tf(default = 1, range = 1..=64)]
    pub gpus: u32,
    /// The nodes of one replica. Each holds a share of the layers (pipeline parallelism).
    #[tf(default = 1, range = 1..=64)]
    pub nodes: u32,
    /// The longest prompt and answer, in tokens. Default: the model's.
    #[tf(range = 1..=100_000_000)]
    pub max_model_len: Option<u32>,
    /// `fp8` halves the cache. `auto` is 16-bit unless the checkpoint or the architecture asks for less, which FP8 weights
    /// alone do not.
    #[tf(default = "auto")]
    pub kv_cache_dtype: CacheType,
    /// The share of each GPU's memory that vLLM may take.
    #[tf(default = 0.92)]
    pub gpu_memory_utilization: f64,
    /// The most requests in one step. Default: vLLM's for the GPU.
    #[tf(range = 1..=1_000_000)]
    pub max_num_seqs: Option<u32>,
    /// The most tokens in one step. Default: vLLM's for the GPU.
    #[tf(range = 1..=100_000_000)]
    pub max_num_batched_tokens: Option<u32>,
    /// The LoRA adapters that one step can use, each of which has a slot on the GPUs. 0 is without adapters.
    #[tf(default = 0, range = 0..=1024)]
    pub max_loras: u32,
    /// The rank that each slot is sized for: 1, 8, 16, 32, 64, 128, 256, 320 or 512.
    #[tf(default = 16)]
    pub max_lora_rank: u32,
}

#[derive(Choice, Clone, Copy, PartialEq)]
pub enum CacheType {
    Auto,
    Fp8,
    Bfloat16,
    Float16,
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

fn usable_rank(rank: &u32) -> Result<(), Diagnostic> {
    if LORA_RANKS.contains(rank) {
        Ok(())
    } else {
        let detail = format!("vLLM takes only one of {LORA_RANKS:?}. Round up to the next.");
        Diagnostic::invalid("max_lora_rank", detail)
    }
}

/// The kinds of GPU that vLLM treats differently.
#[derive(Clone, Copy, PartialEq)]
pub enum Gpu {
    A100,
    /// Compute capability 10: the B200 and its relatives.
    DatacenterBlackwell,
    /// Compute capability 12.0: the RTX 50 and RTX PRO series.
    RtxBlackwell,
    /// Compute capability 12.1.
    Gb10,
    Other,
}

impl Gpu {
    fn named(product: &str) -> Self {
        let product = product.to_lowercase().replace(' ', "-");
        let has_any = |names: &[&str]| names.iter().any(|name| product.contains(name));
        match () {
            () if has_any(&["a100"]) => Self::A100,
            () if has_any(&["gb10"]) => Self::Gb10,
            () if has_any(&["b100", "b200", "b300"]) => Self::DatacenterBlackwell,
            () if has_any(&[
                "rtx-pro", "rtx-505", "rtx-506", "rtx-507", "rtx-508", "rtx-509",
            ]) =>
            {
                Self::RtxBlackwell
            }
            () => Self::Other,
        }
    }
}

/// [`Serving`] with vLLM's defaults filled in.
#[derive(Clone, Copy)]
pub struct Settings {
    pub gpu: Gpu,
    /// The bytes of each GPU that vLLM may take.
    pub available: u64,
    pub gpus: u64,
    pub nodes: u64,
    pub cache: CacheType,
    pub sequences: u64,
    pub step_tokens: u64,
    /// The ranks of all slots together.
    pub adapter_ranks: u64,
}

impl Serving {
    pub fn settings(&self) -> Settings {
        let memory = self.gpu_memory.units();
        let gpu = Gpu::named(self.gpu_product.as_deref().unwrap_or_default());
        let (sequences, step_tokens) = match memory >> 30 {
            160.. => (1024, 16_384),
            70.. if ![Gpu::A100, Gpu::Gb10].contains(&gpu) => (1024, 8192),
            _ => (256, 2048),
        };
        let step_tokens = self.max_num_batched_tokens.map_or(step_tokens, u64::from);
        Settings {
            gpu,
            available: (memory as f64 * self.gpu_memory_utilization) as u64,
            gpus: self.gpus.into(),
            nodes: self.nodes.into(),
            cache: self.kv_cache_dtype,
            sequences: self
                .max_num_seqs
                .map_or(step_tokens.min(sequences), u64::from),
            step_tokens,
            adapter_ranks: u64::from(self.max_loras) * u64::from(self.max_lora_rank),
        }
    }
}

impl Settings {
    /// The tokens that are scheduled and not yet done: a step for each node, and one that is prepared meanwhile.
    pub fn tokens_in_flight(&self) -> u64 {
        (self.nodes + 1) * self.step_tokens
    }
}
