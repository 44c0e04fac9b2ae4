//! The values of a `config.json`.

use super::architectures::{Family, class_default};
use serde_json::Value as Json;

/// No dimension is larger, which also keeps the products in range.
const MOST: u64 = 1 << 16;
pub const MOST_LAYERS: u64 = 1024;
pub const LONGEST_CONTEXT: u64 = 100_000_000;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Unsized {
    #[error("It is not JSON: {0}.")]
    Syntax(String),
    #[error("harmony does not know how vLLM caches {0}, and does not guess.")]
    Unknown(String),
    #[error("It has no usable `{0}`.")]
    Missing(&'static str),
}

pub struct Config<'a> {
    pub whole: &'a Json,
    /// The part about the language model.
    pub text: &'a Json,
    pub architecture: &'a str,
    pub family: Family,
}

pub fn parse_json(text: &str) -> Result<Json, Unsized> {
    // Python writes this, which is not JSON.
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("Infinity", "1e99");
    serde_json::from_str(&text).map_err(|error| Unsized::Syntax(error.to_string()))
}

/// `value` as the dimension `key`, if it is in range for that.
pub fn dimension(key: &'static str, value: Option<u64>) -> Result<u64, Unsized> {
    let most = match key {
        "num_hidden_layers" => MOST_LAYERS,
        "sliding_window" | "attention_chunk_size" => LONGEST_CONTEXT,
        _ if key.ends_with("max_position_embeddings") => LONGEST_CONTEXT,
        _ if key == "vocab_size" || key.contains("intermediate_size") => MOST << 6,
        _ => MOST,
    };
    value
        .filter(|number| (1..=most).contains(number))
        .ok_or(Unsized::Missing(key))
}

impl<'a> Config<'a> {
    pub fn new(whole: &'a Json) -> Result<Self, Unsized> {
        let text = whole
            .get("text_config")
            .filter(|text| text.is_object())
            .unwrap_or(whole);
        let architecture = text["model_type"]
            .as_str()
            .or(whole["model_type"].as_str())
            .ok_or(Unsized::Missing("model_type"))?;
        let family = Family::of(architecture)
            .ok_or_else(|| Unsized::Unknown(format!("the architecture {architecture:?}")))?;
        Ok(Self {
            whole,
            text,
            architecture,
            family,
        })
    }

    /// The file's value, or the class's where the file leaves the key out.
    pub fn number(&self, key: &'static str) -> Result<u64, Unsized> {
        let default = class_default(self.architecture, key);
        dimension(key, self.text.get(key).map_or(default, Json::as_u64))
    }

    /// `None` if it is null or left out, and an error if it is something else that is no dimension.
    pub fn optional(&self, key: &'static str) -> Result<Option<u64>, Unsized> {
        match self.number(key) {
            Err(_) if self.text[key].is_null() => Ok(None),
            number => number.map(Some),
        }
    }

    /// The first of these keys that has a usable value.
    pub fn any(&self, keys: &[&'static str]) -> Option<u64> {
        keys.iter().find_map(|key| self.number(key).ok())
    }

    /// The key's values at the top of the file and in the part about the language model.
    pub fn both(&self, key: &str) -> [&'a Json; 2] {
        [&self.whole[key], &self.text[key]]
    }
}
