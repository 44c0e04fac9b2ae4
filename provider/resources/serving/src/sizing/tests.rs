//! Expected values come from published logs, or are worked out from vLLM 0.35.0's rules.

mod cache;
mod context;
mod models;
mod placement;
mod verdict;

use super::budget::{CacheType, Fit, LORA_RANK, Serving, estimate};
use super::overhead::GIB;
use super::shape::{Shape, Unsized};
use serde_json::{Value as Json, json};

/// `base` with the keys of `more`.
fn with(mut base: Json, more: Json) -> Json {
    for (key, value) in more.as_object().unwrap() {
        base[key] = value.clone();
    }
    base
}

/// With heads of 128 numbers and a context of 131,072 tokens, unless `more` says otherwise.
fn config(architecture: &str, layers: u32, heads: [u32; 2], more: Json) -> Json {
    let base = json!({
        "model_type": architecture, "num_hidden_layers": layers, "num_attention_heads": heads[0], "num_key_value_heads": heads[1],
        "hidden_size": heads[0] * 128, "max_position_embeddings": 131_072,
    });
    with(base, more)
}

fn parse(config: &Json) -> Result<Shape, Unsized> {
    Shape::parse(&config.to_string(), None)
}

/// On one GPU, with vLLM's defaults.
fn serving(memory_gib: f64, tokens: u32) -> Serving {
    Serving {
        gpu_memory: ((memory_gib * GIB) as u64).to_string().parse().unwrap(),
        gpu_product: None,
        gpus: 1,
        nodes: 1,
        max_model_len: Some(tokens),
        kv_cache_dtype: CacheType::Auto,
        gpu_memory_utilization: 1.0,
        max_num_seqs: None,
        max_num_batched_tokens: None,
        max_loras: 0,
        max_lora_rank: LORA_RANK,
    }
}

fn fit(config: &Json, weights_gib: f64, serving: &Serving) -> Fit {
    estimate(&parse(config).unwrap(), (weights_gib * GIB) as u64, serving).unwrap()
}

#[track_caller]
fn assert_near(found: f64, published: f64) {
    assert!(
        (found / published - 1.0).abs() < 0.005,
        "{found} is not within 0.5% of {published}"
    );
}
