//! The weight matrices of each layer. They size the adapters' slots, and share the weights out among the nodes.
//!
//! Routers, indexers and compressors are small, and left out.

use super::architectures::Family;
use super::config::{Config, Unsized};
use super::layers::{COMPRESSED_HEAD, Layer};

const EXPERT_COUNTS: [&str; 4] = [
    "n_routed_experts",
    "num_experts",
    "num_local_experts",
    "moe_num_experts",
];
/// Their feed-forward networks have no gate.
const UNGATED: [&str; 6] = [
    "apertus",
    "arcee",
    "nemotron",
    "nemotron_h",
    "phi",
    "starcoder2",
];
/// An adapter treats an expert's gate and up projections as one matrix.
const FUSED_EXPERTS: [&str; 4] = [
    "gemma4_text",
    "gpt_oss",
    "qwen3_5_moe_text",
    "qwen3_vl_moe_text",
];

/// Sums over some matrices. They are floats, which no file can make overflow.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Projections {
    pub parameters: f64,
    /// The lengths of the sides that every GPU holds whole.
    whole: f64,
    /// The lengths of the sides that the GPUs share out.
    split: f64,
}

impl Projections {
    /// What one rank of an adapter adds to each GPU, in numbers: a row and a column for each matrix.
    pub fn adapter_numbers(&self, gpus: u64) -> f64 {
        self.whole + self.split / gpus as f64
    }

    fn add(&mut self, count: u64, whole: u64, split: u64) {
        let [count, whole, split] = [count, whole, split].map(|number| number as f64);
        self.parameters += count * whole * split;
        self.whole += count * whole;
        self.split += count * split;
    }

    fn add_replicated(&mut self, inputs: u64, outputs: u64) {
        self.parameters += inputs as f64 * outputs as f64;
        self.whole += (inputs + outputs) as f64;
    }
}

pub fn read(config: &Config, layers: &[Layer]) -> Result<Vec<Projections>, Unsized> {
    let hidden = config.number("hidden_size")?;
    let of_layer = |(index, layer): (u64, &Layer)| {
        let mut sums = mixer(config, hidden, layer)?;
        let has_experts = match layer {
            Layer::FeedForward { has_experts } => *has_experts,
            _ if config.family == Family::Mamba => return Ok(sums),
            _ => has_experts(config, index),
        };
        if has_experts {
            add_experts(&mut sums, config, hidden)?;
        }
        // Gemma 4 runs its experts beside the dense network.
        if !has_experts || config.family == Family::Gemma4 {
            let width = config
                .any(&["intermediate_size_mlp", "intermediate_size"])
                .ok_or(Unsized::Missing("intermediate_size"))?;
            sums.add(matrices(config), hidden, width);
        }
        Ok(sums)
    };
    (0..).zip(layers).map(of_layer).collect()
}

/// The 16-bit numbers that a token has in a feed-forward network: those that the GPUs share out, and those on each.
pub fn activations(config: &Config, hidden: u64) -> (u64, u64) {
    let active = config
        .any(&["num_experts_per_tok", "top_k_experts", "moe_k"])
        .unwrap_or(1);
    let routed = expert_width(config).map_or(4 * hidden, |width| active * width);
    let dense = config.any(&["intermediate_size"]).unwrap_or(0);
    (3 * routed.max(dense), (3 + active) * hidden)
}

fn matrices(config: &Config) -> u64 {
    if UNGATED.contains(&config.architecture) {
        2
    } else {
        3
    }
}

fn has_experts(config: &Config, index: u64) -> bool {
    let dense = config.any(&["first_k_dense_replace", "moe_layer_start_index"]);
    let interval = config.any(&["interleave_moe_layer_step", "decoder_sparse_step"]);
    config.any(&EXPERT_COUNTS).is_some()
        && index >= dense.unwrap_or(0)
        && (index + 1).is_multiple_of(interval.unwrap_or(1))
}

fn expert_width(config: &Config) -> Option<u64> {
    config.any(&[
        "moe_intermediate_size",
        "expert_intermediate_size",
        "intermediate_size",
    ])
}

fn add_experts(sums: &mut Projections, config: &Config, hidden: u64) -> Result<(), Unsized> {
    let count = config
        .any(&EXPERT_COUNTS)
        .ok_or(Unsized::Missing("n_routed_experts"))?;
    let width = expert_width(config).ok_or(Unsized::Missing("moe_intermediate_size"))?;
    let inputs = config.any(&["moe_latent_size"]).unwrap_or(hidden);
    if FUSED_EXPERTS.contains(&config.architecture) {
        sums.add(count, inputs, 2 * width);
        sums.add(count, inputs, width);
    } else {
        sums.add(count * matrices(config), inputs, width);
    }
    let shared = config
        .any(&[
            "moe_shared_expert_intermediate_size",
            "shared_expert_intermediate_size",
        ])
        .or(config.any(&["n_shared_experts"]).map(|count| count * width));
    if let Some(width) = shared {
        sums.add(matrices(config), hidden, width);
    }
    Ok(())
}

/// The matrices of a layer's attention, or of what it has in its place.
fn mixer(config: &Config, hidden: u64, layer: &Layer) -> Result<Projections, Unsized> {
    let (queries, mut sums) = (
        config.number("num_attention_heads")?,
        Projections::default(),
    );
    match *layer {
        Layer::Grouped { heads, size, .. } | Layer::Uncached { heads, size } => {
            sums.add(2, hidden, queries * size);
            sums.add(2, hidden, heads * size);
        }
        Layer::Latent { size, .. } => {
            let (plain, values) = (
                config.number("qk_nope_head_dim")?,
                config.number("v_head_dim")?,
            );
            let query_rank = config.optional("q_lora_rank")?;
            if let Some(rank) = query_rank {
                sums.add_replicated(hidden, rank);
            }
            let query_size = plain + config.number("qk_rope_head_dim")?;
            sums.add(1, query_rank.unwrap_or(hidden), queries * query_size);
            sums.add_replicated(hidden, size);
            sums.add(
                1,
                config.number("kv_lora_rank")?,
                queries * (plain + values),
            );
            sums.add(1, hidden, queries * values);
        }
        Layer::Compressed { .. } => {
            let (query_rank, groups) = (config.number("q_lora_rank")?, config.number("o_groups")?);
            let outputs = groups * config.number("o_lora_rank")?;
            sums.add_replicated(hidden, query_rank);
            sums.add_replicated(hidden, COMPRESSED_HEAD);
            sums.add(1, query_rank, queries * COMPRESSED_HEAD);
            sums.add(1, queries * COMPRESSED_HEAD / groups, outputs);
            sums.add(1, hidden, outputs);
        }
        Layer::Recurrent(_) if config.family == Family::Mamba => {
            let heads = config.number("mamba_num_heads")?;
            let states = config.number("n_groups")? * config.number("ssm_state_size")?;
            sums.add(3, hidden, heads * config.number("mamba_head_dim")?);
            sums.add(2, hidden, states);
            sums.add(1, hidden, heads);
        }
        Layer::Recurrent(_) => {
            let heads = config.number("linear_num_value_heads")?;
            let keys =
                config.number("linear_num_key_heads")? * config.number("linear_key_head_dim")?;
            sums.add(3, hidden, heads * config.number("linear_value_head_dim")?);
            sums.add(2, hidden, keys);
            sums.add(2, hidden, heads);
        }
        Layer::FeedForward { .. } => {}
    }
    Ok(sums)
}
