//! What each layer of a model keeps for a request.

use super::architectures::Family;
use super::config::{Config, MOST_LAYERS, Unsized, dimension};
use harmony_kubernetes::Object;

/// How much of a request stays in the cache.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Retention {
    Full,
    /// A sliding window of this many tokens.
    Window(u64),
    /// The current chunk of this many tokens.
    Chunk(u64),
    /// This many copies of a state, whatever the length.
    States(u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Layer {
    /// Keys and values for each of `heads`, which the GPUs share out.
    Grouped {
        heads: u64,
        size: u64,
        retention: Retention,
    },
    /// Grouped attention that reads an earlier layer's cache, or that encodes without one.
    Uncached {
        heads: u64,
        size: u64,
    },
    /// One vector of `size` numbers, and an indexer's key of `index` numbers. Every GPU holds them whole.
    Latent {
        size: u64,
        index: Option<u64>,
    },
    /// A `window`, and one entry for every `ratio` tokens unless that is 0. Every GPU holds them whole.
    Compressed {
        window: u64,
        ratio: u64,
        index: u64,
    },
    Recurrent(State),
    /// Nemotron-H has its feed-forward networks as layers of their own.
    FeedForward {
        has_experts: bool,
    },
}

/// What a linear attention or Mamba layer keeps.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct State {
    /// The bytes that the GPUs share out.
    pub split: u64,
    /// The bytes that every GPU holds.
    pub replicated: u64,
    /// The cache's blocks are a multiple of this many tokens.
    pub alignment: u64,
    pub copies: u64,
}

/// With prefix caching, which is on by default, a request has two states and a checkpoint from its prefill.
const STATE_COPIES: u64 = 3;
/// The only head size that DeepSeek V4's cache format has.
pub const COMPRESSED_HEAD: u64 = 512;

pub fn read(config: &Config) -> Result<Vec<Layer>, Unsized> {
    if config.family != Family::Gemma4 && !config.text["per_layer_config"].is_null() {
        return Err(unknown_overrides());
    }
    let layers = match config.family {
        Family::Grouped if config.architecture == "llama4_text" => llama4(config),
        Family::Grouped | Family::DeltaNet => grouped(config),
        Family::Gemma4 => gemma4(config),
        Family::Latent | Family::Sparse => latent(config),
        Family::Compressed => compressed(config),
        Family::Mamba => nemotron_h(config),
    }?;
    let attends = |layer: &Layer| !matches!(layer, Layer::Recurrent(_) | Layer::FeedForward { .. });
    if layers.len() as u64 > MOST_LAYERS || !layers.iter().any(attends) {
        return Err(Unsized::Missing("layer_types"));
    }
    Ok(if is_bidirectional(config) {
        layers.into_iter().map(Layer::without_cache).collect()
    } else {
        layers
    })
}

/// An embedding model whose tokens all see each other reads a text in one step, and so caches nothing.
pub fn is_bidirectional(config: &Config) -> bool {
    config.text["is_causal"] == false || config.text["use_bidirectional_attention"] == true
}

impl Layer {
    fn without_cache(self) -> Self {
        match self {
            Self::Grouped { heads, size, .. } => Self::Uncached { heads, size },
            other => other,
        }
    }
}

fn unknown_type(kind: &str) -> Unsized {
    Unsized::Unknown(format!("layers of the type {kind:?}"))
}

fn unknown_overrides() -> Unsized {
    Unsized::Unknown("the layers of this `per_layer_config`".to_owned())
}

fn listed<'a>(config: &Config<'a>, key: &str) -> Option<Vec<&'a str>> {
    let list = config.text[key].as_array()?;
    Some(list.iter().map(|kind| kind.text("")).collect())
}

/// The number and size of the key and value heads.
fn key_heads(config: &Config) -> Result<(u64, u64), Unsized> {
    let heads = config.number("num_attention_heads")?;
    let size = match config.optional("head_dim")? {
        Some(size) => size,
        None => config.number("hidden_size")?.div_ceil(heads),
    };
    let key_heads = config.optional("num_key_value_heads")?;
    Ok((key_heads.unwrap_or(heads), size))
}

fn attention(config: &Config, retention: Retention) -> Result<Layer, Unsized> {
    let (heads, size) = key_heads(config)?;
    Ok(Layer::Grouped {
        heads,
        size,
        retention,
    })
}

/// The file's `layer_types`, or those that its class derives.
fn layer_types<'a>(config: &Config<'a>) -> Result<Vec<&'a str>, Unsized> {
    const FULL: &str = "full_attention";
    const SLIDING: &str = "sliding_attention";
    let count = config.number("num_hidden_layers")?;
    if let Some(types) = listed(config, "layer_types") {
        return Ok(types);
    }
    let full_every = |key, other| {
        let interval = config.number(key)?;
        let kind = |number: u64| {
            if number.is_multiple_of(interval) {
                FULL
            } else {
                other
            }
        };
        Ok((1..=count).map(kind).collect())
    };
    let has_window = config.number("sliding_window").is_ok();
    let has_switch = config.architecture.starts_with("qwen")
        || ["mimo", "smollm3"].contains(&config.architecture);
    let first_sliding = match config.architecture {
        _ if config.family == Family::DeltaNet => {
            return full_every("full_attention_interval", "linear_attention");
        }
        _ if !has_window => count,
        "cohere2" | "exaone4" | "gemma2" | "gemma3_text" | "gemma4_text" | "gpt_oss" | "olmo3" => {
            return full_every("sliding_window_pattern", SLIDING);
        }
        _ if !has_switch => 0,
        _ if config.text["use_sliding_window"] == true => {
            config.text["max_window_layers"].as_u64().unwrap_or(count)
        }
        _ => count,
    };
    let kind = |index| if index < first_sliding { FULL } else { SLIDING };
    Ok((0..count).map(kind).collect())
}

fn grouped(config: &Config) -> Result<Vec<Layer>, Unsized> {
    let layer = |kind| match kind {
        "full_attention" => attention(config, Retention::Full),
        "sliding_attention" => {
            attention(config, Retention::Window(config.number("sliding_window")?))
        }
        "linear_attention" if config.family == Family::DeltaNet => delta_net(config),
        other => Err(unknown_type(other)),
    };
    layer_types(config)?.into_iter().map(layer).collect()
}

/// The layers with RoPE attend within chunks. `no_rope_layers` has 1 for those, despite its name.
fn llama4(config: &Config) -> Result<Vec<Layer>, Unsized> {
    let (chunk, interval) = (
        config.optional("attention_chunk_size")?,
        config.number("no_rope_layer_interval")?,
    );
    let layer = |index: u64| {
        let has_rope = match config.text["no_rope_layers"].get(index as usize) {
            Some(flag) => flag != 0,
            None => !(index + 1).is_multiple_of(interval),
        };
        match chunk {
            Some(chunk) if has_rope => attention(config, Retention::Chunk(chunk)),
            _ => attention(config, Retention::Full),
        }
    };
    (0..config.number("num_hidden_layers")?)
        .map(layer)
        .collect()
}

/// The heads of one of Gemma 4's layers. Keys and values are both cached even where `attention_k_eq_v` makes them alike.
fn gemma4_heads(config: &Config, index: usize, is_full: bool) -> Result<(u64, u64), Unsized> {
    let (mut heads, mut size) = key_heads(config)?;
    if let Some(layers) = config.text["per_layer_config"].as_object() {
        let own = layers.iter().find(|(key, _)| key.parse() == Ok(index));
        for (key, value) in own
            .and_then(|(_, own)| own.as_object())
            .into_iter()
            .flatten()
        {
            match key.as_str() {
                "head_dim" => size = dimension("head_dim", value.as_u64())?,
                "num_key_value_heads" => heads = dimension("num_key_value_heads", value.as_u64())?,
                _ => return Err(unknown_overrides()),
            }
        }
    } else if is_full {
        size = config.number("global_head_dim")?;
        if config.text["attention_k_eq_v"] == true {
            heads = config
                .optional("num_global_key_value_heads")?
                .unwrap_or(heads);
        }
    }
    Ok((heads, size))
}

fn gemma4(config: &Config) -> Result<Vec<Layer>, Unsized> {
    if config.text["use_bidirectional_attention"] == "all" {
        return Err(Unsized::Unknown("a bidirectional Gemma 4".to_owned()));
    }
    let types = layer_types(config)?;
    let reusing = config.text["num_kv_shared_layers"].as_u64().unwrap_or(0);
    let caching = (types.len() as u64).saturating_sub(reusing);
    if caching == 0 {
        return Err(Unsized::Missing("num_kv_shared_layers"));
    }
    let layer = |(index, kind): (usize, &&str)| {
        let retention = match *kind {
            "full_attention" => Retention::Full,
            // The class makes the last layer a full one.
            "sliding_attention" if index + 1 == types.len() => Retention::Full,
            "sliding_attention" => Retention::Window(config.number("sliding_window")?),
            other => return Err(unknown_type(other)),
        };
        let (heads, size) = gemma4_heads(config, index, retention == Retention::Full)?;
        Ok(if (index as u64) < caching {
            Layer::Grouped {
                heads,
                size,
                retention,
            }
        } else {
            Layer::Uncached { heads, size }
        })
    };
    types.iter().enumerate().map(layer).collect()
}

/// Whether a sparse layer selects its own tokens. The others reuse an earlier layer's selection.
fn has_indexer(config: &Config, index: u64) -> Result<bool, Unsized> {
    let (text, at) = (config.text, index as usize);
    let pattern = &text["index_topk_pattern"];
    if text["indexer_types"].is_array() {
        match text["indexer_types"][at].as_str() {
            Some("full") => Ok(true),
            Some("shared") => Ok(false),
            _ => Err(Unsized::Missing("indexer_types")),
        }
    } else if let Some(pattern) = pattern.as_str() {
        Ok(pattern.as_bytes().get(at) != Some(&b'S'))
    } else if pattern.is_array() {
        Ok(pattern[at] != "S" && pattern[at] != "shared")
    } else {
        let offset = text["index_skip_topk_offset"].as_u64().unwrap_or(2);
        let interval = config.optional("index_topk_freq")?.unwrap_or(1);
        Ok((index + 1).saturating_sub(offset).is_multiple_of(interval))
    }
}

fn latent(config: &Config) -> Result<Vec<Layer>, Unsized> {
    let size = config.number("kv_lora_rank")? + config.number("qk_rope_head_dim")?;
    let is_sparse = config.family == Family::Sparse;
    let known: &[_] = if is_sparse {
        &[
            "full_attention",
            "deepseek_sparse_attention",
            "indexed_attention",
        ]
    } else {
        &["full_attention"]
    };
    let types = listed(config, "layer_types").unwrap_or_default();
    if let Some(other) = types.iter().find(|kind| !known.contains(kind)) {
        return Err(unknown_type(other));
    }
    let layer = |index| {
        let index = if is_sparse && has_indexer(config, index)? {
            Some(config.number("index_head_dim")?)
        } else {
            None
        };
        Ok(Layer::Latent { size, index })
    };
    (0..config.number("num_hidden_layers")?)
        .map(layer)
        .collect()
}

fn compressed(config: &Config) -> Result<Vec<Layer>, Unsized> {
    let text = config.text;
    let ratio = |index: usize| match text["layer_types"].get(index).map(|kind| kind.text("")) {
        None => text["compress_ratios"][index]
            .as_u64()
            .ok_or(Unsized::Missing("compress_ratios")),
        Some("sliding_attention") => Ok(0),
        Some(kind @ "compressed_sparse_attention") => {
            Ok(text["compress_rates"][kind].as_u64().unwrap_or(4))
        }
        Some(kind @ "heavily_compressed_attention") => {
            Ok(text["compress_rates"][kind].as_u64().unwrap_or(128))
        }
        Some(other) => Err(unknown_type(other)),
    };
    // The list goes on with the layers for speculative decoding, which are not loaded.
    let count = config.number("num_hidden_layers")? as usize;
    let ratios = (0..count).map(ratio).collect::<Result<Vec<_>, _>>()?;
    if !ratios.contains(&4) || ratios.iter().any(|ratio| ![0, 4, 128].contains(ratio)) {
        return Err(Unsized::Unknown("these compression ratios".to_owned()));
    }
    if config.number("head_dim")? != COMPRESSED_HEAD {
        return Err(Unsized::Unknown("compressed heads of this size".to_owned()));
    }
    let (window, index) = (
        config.number("sliding_window")?,
        config.number("index_head_dim")?,
    );
    let layer = |ratio| Layer::Compressed {
        window,
        ratio,
        index,
    };
    Ok(ratios.into_iter().map(layer).collect())
}

fn delta_net(config: &Config) -> Result<Layer, Unsized> {
    let key_size = config.number("linear_key_head_dim")?;
    let keys = config.number("linear_num_key_heads")? * key_size;
    let values =
        config.number("linear_num_value_heads")? * config.number("linear_value_head_dim")?;
    let is_wide =
        config.architecture != "qwen3_next" && config.text["mamba_ssm_dtype"] == "float32";
    let convolution = (config.number("linear_conv_kernel_dim")? - 1) * (2 * keys + values) * 2;
    Ok(Layer::Recurrent(State {
        split: values * key_size * if is_wide { 4 } else { 2 } + convolution,
        replicated: 0,
        // Its prefill kernels can save a checkpoint only this often.
        alignment: 64,
        copies: STATE_COPIES,
    }))
}

fn mamba(config: &Config) -> Result<Layer, Unsized> {
    let inner = config.number("mamba_num_heads")? * config.number("mamba_head_dim")?;
    let (size, groups) = (config.number("ssm_state_size")?, config.number("n_groups")?);
    let width = match config.text["mamba_ssm_cache_dtype"].as_str() {
        None | Some("float32") => 4,
        Some(_) => 2,
    };
    let convolution = (config.number("conv_kernel")? - 1) * 2;
    let grouped = 2 * groups * size * convolution;
    let replicated = if groups == 1 { grouped } else { 0 };
    Ok(Layer::Recurrent(State {
        split: inner * (size * width + convolution) + grouped - replicated,
        replicated,
        alignment: 16,
        copies: STATE_COPIES,
    }))
}

fn nemotron_h(config: &Config) -> Result<Vec<Layer>, Unsized> {
    let pattern = config.text["hybrid_override_pattern"]
        .as_str()
        .map(|pattern| pattern.split_inclusive(|_| true).collect());
    let types = listed(config, "layers_block_type")
        .or_else(|| listed(config, "layer_types"))
        .or(pattern)
        .ok_or(Unsized::Missing("hybrid_override_pattern"))?;
    let retention = config
        .number("sliding_window")
        .map_or(Retention::Full, Retention::Window);
    let layer = |kind| match kind {
        "*" | "attention" | "full_attention" => attention(config, retention),
        "M" | "mamba" | "linear_attention" => mamba(config),
        "E" | "moe" => Ok(Layer::FeedForward { has_experts: true }),
        "-" | "mlp" => Ok(Layer::FeedForward { has_experts: false }),
        other => Err(unknown_type(other)),
    };
    types.into_iter().map(layer).collect()
}
