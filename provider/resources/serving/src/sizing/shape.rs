//! What a `config.json` says about a model's cache.

use harmony_kubernetes::Object;
use serde_json::Value as Json;

/// Grouped or plain attention, with or without experts, and whatever `layer_types` says of windows.
const GROUPED: [&str; 30] = [
    "llama",
    "llama4_text",
    "mistral",
    "ministral3",
    "mixtral",
    "qwen2",
    "qwen2_moe",
    "qwen2_vl",
    "qwen2_vl_text",
    "qwen2_5_vl",
    "qwen2_5_vl_text",
    "qwen3",
    "qwen3_moe",
    "qwen3_vl_text",
    "qwen3_vl_moe_text",
    "phi3",
    "gemma",
    "gemma2",
    "gemma3_text",
    "gpt_oss",
    "granite",
    "granitemoe",
    "olmo2",
    "olmoe",
    "glm4",
    "glm4_moe",
    "smollm3",
    "starcoder2",
    "cohere",
    "cohere2",
];
const LATENT: [&str; 4] = ["deepseek_v2", "deepseek_v3", "kimi_k2", "glm4_moe_lite"];
const HYBRID: [&str; 3] = ["qwen3_next", "qwen3_5_text", "qwen3_5_moe_text"];
/// No dimension is larger, which also keeps the products in range.
const MOST: u64 = 1 << 16;
const MOST_LAYERS: u64 = 1024;
const LONGEST_CONTEXT: u64 = 100_000_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unsized {
    #[error("It is not JSON: {0}.")]
    Syntax(String),
    #[error("harmony does not know how vLLM caches {0}, and does not guess.")]
    Unknown(String),
    #[error("It has no usable `{0}`.")]
    Missing(&'static str),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Attention {
    /// Keys and values for each of `heads`, which the GPUs share out.
    Grouped { heads: u64, size: u64 },
    /// One compressed vector of this many numbers, which every GPU holds whole.
    Latent(u64),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Shape {
    pub architecture: String,
    pub heads: u64,
    pub attention: Attention,
    pub full_layers: u64,
    pub sliding_layers: u64,
    pub window: u64,
    pub linear_layers: u64,
    /// What one linear layer keeps for a request, in bytes.
    pub linear_state: u64,
    /// The longest context that it was made for.
    pub context: u64,
    /// What vLLM takes unless told otherwise.
    pub default_context: u64,
    /// Whether its files are 32-bit, which vLLM loads as 16.
    pub is_halved: bool,
}

/// The part about the language model, with the values that its class has where the file has none.
struct Config<'a> {
    text: &'a Json,
    architecture: &'a str,
}

impl Config<'_> {
    fn number(&self, key: &'static str) -> Result<u64, Unsized> {
        let default = match (self.architecture, key) {
            ("gemma3_text", "num_attention_heads") => Some(8),
            ("gemma3_text", "num_key_value_heads") => Some(4),
            ("gemma3_text", "max_position_embeddings") => Some(131_072),
            ("gemma3_text", "sliding_window_pattern") => Some(6),
            ("gemma" | "gemma2" | "gemma3_text", "head_dim") => Some(256),
            ("gemma2" | "gemma3_text" | "cohere2" | "mistral", "sliding_window") => Some(4096),
            ("gemma2" | "gpt_oss", "sliding_window_pattern") => Some(2),
            (_, "sliding_window_pattern" | "full_attention_interval") => Some(4),
            _ => None,
        };
        let most = match key {
            "max_position_embeddings" | "original_max_position_embeddings" | "sliding_window" => {
                LONGEST_CONTEXT
            }
            "num_hidden_layers" => MOST_LAYERS,
            _ => MOST,
        };
        self.text
            .get(key)
            .map_or(default, Json::as_u64)
            .filter(|number| (1..=most).contains(number))
            .ok_or(Unsized::Missing(key))
    }

    /// `otherwise` if the file leaves the key out.
    fn number_or(
        &self,
        key: &'static str,
        otherwise: Result<u64, Unsized>,
    ) -> Result<u64, Unsized> {
        self.number(key).or_else(|error| {
            if self.text[key].is_null() {
                otherwise
            } else {
                Err(error)
            }
        })
    }

    /// The numbers of full, sliding and linear layers.
    fn layers(&self) -> Result<[u64; 3], Unsized> {
        let (all, is_hybrid) = (
            self.number("num_hidden_layers")?,
            HYBRID.contains(&self.architecture),
        );
        if let Some(types) = self.text["layer_types"].as_array() {
            return types.iter().try_fold([0; 3], |mut counts, kind| {
                let index = match kind.text("") {
                    // vLLM keeps all of the context for chunked attention.
                    "full_attention" | "chunked_attention" => 0,
                    "sliding_attention" => 1,
                    "linear_attention" if is_hybrid => 2,
                    other => return Err(Unsized::Unknown(format!("layers of the type {other:?}"))),
                };
                counts[index] += 1;
                Ok(counts)
            });
        }
        let full = match self.architecture {
            _ if is_hybrid => all / self.number("full_attention_interval")?,
            "gemma2" | "gemma3_text" | "gpt_oss" | "cohere2" => {
                all / self.number("sliding_window_pattern")?
            }
            "mistral" | "mixtral" | "phi3" | "starcoder2"
                if self.number("sliding_window").is_ok() =>
            {
                0
            }
            _ if self.text["use_sliding_window"] == true => {
                all.min(self.text["max_window_layers"].as_u64().unwrap_or(all))
            }
            _ => all,
        };
        Ok(if is_hybrid {
            [full, 0, all - full]
        } else {
            [full, all - full, 0]
        })
    }

    fn linear_state(&self) -> Result<u64, Unsized> {
        let (key_heads, key_size) = (
            self.number("linear_num_key_heads")?,
            self.number("linear_key_head_dim")?,
        );
        let (value_heads, value_size) = (
            self.number("linear_num_value_heads")?,
            self.number("linear_value_head_dim")?,
        );
        let width = if self.text["mamba_ssm_dtype"] == "float32" {
            4
        } else {
            2
        };
        let convolution = (self.number("linear_conv_kernel_dim")? - 1)
            * (2 * key_heads * key_size + value_heads * value_size)
            * 2;
        Ok(value_heads * value_size * key_size * width + convolution)
    }

    fn rope(&self) -> &Json {
        self.text
            .get("rope_scaling")
            .unwrap_or(&self.text["rope_parameters"])
    }

    fn has_rope(&self, kind: &str) -> bool {
        ["/type", "/rope_type"]
            .iter()
            .any(|at| self.rope().text(at) == kind)
    }

    fn default_context(&self) -> Result<u64, Unsized> {
        match self.number("original_max_position_embeddings") {
            Ok(original) if self.has_rope("longrope") => Ok(original),
            _ => self.context(),
        }
    }

    fn context(&self) -> Result<u64, Unsized> {
        let (own, rope, is_stretched) = (
            self.number("max_position_embeddings")?,
            self.rope(),
            self.has_rope("yarn"),
        );
        let stretched = rope["original_max_position_embeddings"]
            .as_f64()
            .zip(rope["factor"].as_f64())
            .map(|(from, by)| (from * by) as u64);
        Ok(stretched
            .filter(|length| is_stretched && (1..=LONGEST_CONTEXT).contains(length))
            .unwrap_or(own))
    }
}

impl Shape {
    pub fn parse(text: &str) -> Result<Self, Unsized> {
        // Python writes this, which is not JSON.
        let text = text
            .trim_start_matches('\u{feff}')
            .replace("Infinity", "1e99");
        let whole: Json =
            serde_json::from_str(&text).map_err(|error| Unsized::Syntax(error.to_string()))?;
        let text = whole
            .get("text_config")
            .filter(|text| text.is_object())
            .unwrap_or(&whole);
        let architecture = text["model_type"]
            .as_str()
            .or(whole["model_type"].as_str())
            .ok_or(Unsized::Missing("model_type"))?;
        if ![&GROUPED[..], &LATENT, &HYBRID]
            .concat()
            .contains(&architecture)
        {
            return Err(Unsized::Unknown(format!(
                "the architecture {architecture:?}"
            )));
        }
        let config = Config { text, architecture };
        let (heads, [full_layers, sliding_layers, linear_layers]) =
            (config.number("num_attention_heads")?, config.layers()?);
        let attention = if LATENT.contains(&architecture) {
            Attention::Latent(config.number("kv_lora_rank")? + config.number("qk_rope_head_dim")?)
        } else {
            let size = config.number_or(
                "head_dim",
                config
                    .number("hidden_size")
                    .map(|hidden| hidden.div_ceil(heads)),
            )?;
            Attention::Grouped {
                heads: config.number_or("num_key_value_heads", Ok(heads))?,
                size,
            }
        };
        if full_layers + sliding_layers == 0
            || full_layers + sliding_layers + linear_layers > MOST_LAYERS
        {
            return Err(Unsized::Missing("layer_types"));
        }
        let is_quantised = [&whole, text]
            .iter()
            .any(|part| part["quantization_config"].is_object());
        Ok(Self {
            architecture: architecture.to_owned(),
            window: if sliding_layers > 0 {
                config.number("sliding_window")?
            } else {
                0
            },
            linear_state: if linear_layers > 0 {
                config.linear_state()?
            } else {
                0
            },
            context: config.context()?,
            default_context: config.default_context()?,
            is_halved: !is_quantised
                && [&whole, text]
                    .iter()
                    .any(|part| part["torch_dtype"] == "float32" || part["dtype"] == "float32"),
            heads,
            attention,
            full_layers,
            sliding_layers,
            linear_layers,
        })
    }

    /// Whether vLLM can split it across this many GPUs.
    pub fn splits(&self, gpus: u64) -> bool {
        let shared = match self.attention {
            Attention::Grouped { heads, .. } => {
                heads.is_multiple_of(gpus) || gpus.is_multiple_of(heads)
            }
            Attention::Latent(_) => true,
        };
        shared && self.heads.is_multiple_of(gpus)
    }
}
