//! What a checkpoint's quantization means for its weights and its cache.

use super::config::{Config, Unsized};
use harmony_kubernetes::Object;
use serde_json::Value as Json;

/// How the cache stores a number.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Precision {
    Bits16,
    Fp8,
    Nvfp4,
}

impl Precision {
    pub fn bytes(self, numbers: u64) -> u64 {
        match self {
            Self::Bits16 => 2 * numbers,
            Self::Fp8 => numbers,
            // Every 16 numbers share a scale of one byte.
            Self::Nvfp4 => numbers.div_ceil(2) + numbers / 16,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantization {
    /// What the cache type `auto` means for this checkpoint.
    pub cache: Precision,
    /// Whether its files are 32-bit, which vLLM loads as 16.
    pub is_halved: bool,
    /// Whether its experts are gpt-oss's MXFP4, which the kernels pad.
    pub is_padded: bool,
}

/// ModelOpt's own file nests its settings, and names its producer instead of a method.
fn is_modelopt(settings: &Json) -> bool {
    let nested = &settings["quantization"];
    let is_own_file = settings.text("/producer/name") == "modelopt"
        || nested.get("modelopt_quant_config").is_some();
    let method = settings.text("/quant_method").to_lowercase();
    method.starts_with("modelopt") || is_own_file && nested["quant_algo"].is_string()
}

fn modelopt_cache(settings: &Json) -> Precision {
    let scheme = ["kv_cache_scheme", "kv_cache_quant_algo"]
        .into_iter()
        .flat_map(|key| [&settings["quantization"][key], &settings[key]])
        .find(|scheme| !scheme.is_null())
        .unwrap_or(&Json::Null);
    let is_float = |bits: u64| scheme["type"] == "float" && scheme["num_bits"] == bits;
    match scheme.text("").to_lowercase().as_str() {
        "fp8" => Precision::Fp8,
        "nvfp4" => Precision::Nvfp4,
        _ if is_float(8) && scheme["dynamic"] == false => Precision::Fp8,
        _ if is_float(4) => Precision::Nvfp4,
        _ => Precision::Bits16,
    }
}

impl Quantization {
    /// `separate` is the checkpoint's `hf_quant_config.json`, or null.
    pub fn read(config: &Config, separate: &Json) -> Result<Self, Unsized> {
        let settings = config
            .both("quantization_config")
            .into_iter()
            .chain([separate])
            .chain(config.both("compression_config"))
            .find(|settings| settings.is_object())
            .unwrap_or(&Json::Null);
        let method = settings.text("/quant_method").to_lowercase();
        let cache = match method.as_str() {
            _ if is_modelopt(settings) => modelopt_cache(settings),
            // vLLM's latent attention does not look at this scheme.
            "compressed-tensors" | "compressed_tensors"
                if settings["kv_cache_scheme"].is_object() && !config.family.is_latent() =>
            {
                Precision::Fp8
            }
            _ => Precision::Bits16,
        };
        if cache == Precision::Nvfp4 && config.family.is_latent() {
            return Err(Unsized::Unknown("latent attention in NVFP4".to_owned()));
        }
        let is_wide = ["torch_dtype", "dtype"]
            .into_iter()
            .flat_map(|key| config.both(key))
            .any(|dtype| dtype == "float32");
        Ok(Self {
            cache,
            is_halved: is_wide && settings.is_null(),
            is_padded: config.architecture == "gpt_oss" && method == "mxfp4",
        })
    }
}
