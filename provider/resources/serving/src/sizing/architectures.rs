//! The `model_type`s whose cache is understood, and what their classes assume where a file is silent.

/// The architectures of one family build their caches alike.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    /// Grouped or plain attention, with or without experts and windows.
    Grouped,
    /// Grouped attention whose full layers have heads of their own, and whose last layers may reuse a cache.
    Gemma4,
    /// Latent attention (MLA).
    Latent,
    /// Latent attention over the tokens that an indexer selects (DSA).
    Sparse,
    /// DeepSeek V4: a short window, and the older tokens compressed.
    Compressed,
    /// Grouped attention among Gated DeltaNet layers.
    DeltaNet,
    /// Grouped attention among Mamba-2 and feed-forward layers.
    Mamba,
}

const GROUPED: &[&str] = &[
    "apertus",
    "arcee",
    "cohere",
    "cohere2",
    "ernie4_5",
    "ernie4_5_moe",
    "exaone4",
    "gemma",
    "gemma2",
    "gemma3_text",
    "glm",
    "glm4",
    "glm4_moe",
    "gpt_oss",
    "granite",
    "granitemoe",
    "internlm2",
    "llama",
    "llama4_text",
    "mimo",
    "minimax_m2",
    "ministral3",
    "mistral",
    "mixtral",
    "nemotron",
    "olmo",
    "olmo2",
    "olmo3",
    "olmoe",
    "phi",
    "phi3",
    "phimoe",
    "qwen2",
    "qwen2_5_vl",
    "qwen2_5_vl_text",
    "qwen2_moe",
    "qwen2_vl",
    "qwen2_vl_text",
    "qwen3",
    "qwen3_moe",
    "qwen3_vl_moe_text",
    "qwen3_vl_text",
    "seed_oss",
    "smollm3",
    "stablelm",
    "starcoder2",
];

impl Family {
    pub fn of(architecture: &str) -> Option<Self> {
        Some(match architecture {
            "gemma4_text" => Self::Gemma4,
            "deepseek_v2" | "deepseek_v3" | "kimi_k2" | "glm4_moe_lite" => Self::Latent,
            "deepseek_v32" | "glm_moe_dsa" => Self::Sparse,
            "deepseek_v4" => Self::Compressed,
            "qwen3_next" | "qwen3_5_text" | "qwen3_5_moe_text" => Self::DeltaNet,
            "nemotron_h" => Self::Mamba,
            _ if GROUPED.contains(&architecture) => Self::Grouped,
            _ => return None,
        })
    }

    pub fn is_latent(self) -> bool {
        matches!(self, Self::Latent | Self::Sparse | Self::Compressed)
    }
}

/// The value that Transformers' class gives a key which the file leaves out.
pub fn class_default(architecture: &str, key: &str) -> Option<u64> {
    Some(match (key, architecture) {
        ("num_attention_heads", "gemma3_text" | "gemma4_text") => 8,
        ("num_key_value_heads", "ernie4_5" | "glm" | "glm4") => 2,
        ("num_key_value_heads", "ernie4_5_moe" | "gemma3_text" | "gemma4_text") => 4,
        ("num_key_value_heads", "minimax_m2" | "nemotron_h" | "phimoe" | "seed_oss") => 8,
        ("num_key_value_heads", "exaone4" | "stablelm") => 32,
        ("head_dim", "gpt_oss") => 64,
        (
            "head_dim",
            "ernie4_5" | "glm" | "glm4" | "minimax_m2" | "nemotron_h" | "qwen3" | "seed_oss",
        ) => 128,
        ("head_dim", "gemma" | "gemma2" | "gemma3_text" | "gemma4_text") => 256,
        ("global_head_dim", "gemma4_text") => 512,
        ("max_position_embeddings", "gemma3_text" | "gemma4_text") => 131_072,
        ("original_max_position_embeddings", "phi3") => 4096,
        ("sliding_window", "deepseek_v4" | "gpt_oss") => 128,
        ("sliding_window", "gemma4_text") => 512,
        (
            "sliding_window",
            "cohere2" | "exaone4" | "gemma2" | "gemma3_text" | "mistral" | "olmo3",
        ) => 4096,
        ("sliding_window_pattern", "gemma2" | "gpt_oss") => 2,
        ("sliding_window_pattern", "cohere2" | "exaone4" | "olmo3") => 4,
        ("sliding_window_pattern", "gemma3_text" | "gemma4_text") => 6,
        ("attention_chunk_size", "llama4_text") => 8192,
        ("full_attention_interval" | "no_rope_layer_interval", _) => 4,
        ("vocab_size", "gpt_oss") => 201_088,
        ("vocab_size", "qwen3_5_text" | "qwen3_5_moe_text") => 248_320,
        ("vocab_size", "gemma4_text") => 262_144,
        ("vocab_size", "gemma3_text") => 262_208,
        _ => return None,
    })
}
