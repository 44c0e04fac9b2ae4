//! The context length, as vLLM's `config/model.py` derives it.

use super::config::{Config, LONGEST_CONTEXT, Unsized};
use serde_json::Value as Json;

/// Beside `max_position_embeddings`, these name a length too. The shortest counts.
const OTHER_LENGTHS: [&str; 7] = [
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
];
/// With these kinds of scaling, the file's length is already the scaled one.
const ALREADY_SCALED: [&str; 6] = [
    "yarn",
    "deepseek_yarn",
    "deepseek_llama_scaling",
    "llama3",
    "longrope",
    "su",
];

/// In tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContextLength {
    /// What vLLM takes without `--max-model-len`.
    pub default: u64,
    /// The most that it accepts.
    pub limit: u64,
}

/// The RoPE parameters: one set, or one for each type of layer.
fn rope_sets<'a>(config: &Config<'a>) -> Vec<&'a Json> {
    let found = ["rope_scaling", "rope_parameters"]
        .into_iter()
        .map(|key| &config.text[key])
        .find(|rope| rope.as_object().is_some_and(|rope| !rope.is_empty()));
    let nested: Vec<_> = found
        .and_then(Json::as_object)
        .into_iter()
        .flat_map(|rope| rope.values())
        .filter(|set| set.is_object())
        .collect();
    if nested.is_empty() {
        Vec::from_iter(found)
    } else {
        nested
    }
}

fn rope_type<'a>(config: &Config, set: &'a Json) -> &'a str {
    match set["rope_type"].as_str().or(set["type"].as_str()) {
        Some("su") => "longrope",
        // The first Phi-3 files used this name for LongRoPE.
        Some("yarn") if config.architecture == "phi3" => "longrope",
        other => other.unwrap_or("default"),
    }
}

impl ContextLength {
    pub fn read(config: &Config) -> Result<Self, Unsized> {
        let length = |key: &str| config.text[key].as_f64().filter(|length| *length >= 1.0);
        let declared = length("model_max_length");
        let unscaled = match declared {
            Some(declared) => declared,
            None => OTHER_LENGTHS
                .into_iter()
                .filter_map(length)
                .fold(config.number("max_position_embeddings")? as f64, f64::min),
        };
        let sets = rope_sets(config);
        let factor = sets
            .iter()
            .rev()
            .filter(|set| !ALREADY_SCALED.contains(&rope_type(config, set)))
            .find_map(|set| set.get("factor"))
            .and_then(Json::as_f64)
            // Gemma 3 names a linear factor, but its length is scaled already.
            .filter(|_| !config.architecture.contains("gemma3"));
        let derived = ((unscaled * factor.unwrap_or(1.0)) as u64).min(LONGEST_CONTEXT);
        if derived == 0 {
            return Err(Unsized::Missing("factor"));
        }
        let is_longrope = sets.iter().any(|set| rope_type(config, set) == "longrope");
        let default = match config.number("original_max_position_embeddings") {
            Ok(original) if is_longrope => original,
            _ => derived,
        };
        let declared = (declared.unwrap_or(0.0) as u64).min(LONGEST_CONTEXT);
        Ok(Self {
            default,
            limit: derived.max(declared).max(default),
        })
    }
}
