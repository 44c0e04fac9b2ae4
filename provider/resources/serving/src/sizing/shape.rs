//! What a model's files say about the memory that it needs.

use super::architectures::Family;
pub use super::config::Unsized;
use super::config::{Config, parse_json};
use super::context::ContextLength;
use super::layers::{self, Layer};
use super::projections::{self, Projections};
use super::quantization::Quantization;
use harmony_kubernetes::Object;

/// How the names of the classes end that vLLM serves for embeddings, scores or labels.
const POOLING_CLASSES: [&str; 4] = ["Model", "Classification", "TextEncoding", "RewardModeling"];
const GENERATING_CLASSES: [&str; 2] = ["ChatModel", "LMHeadModel"];

/// Heads or groups that tensor parallelism shares out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Heads {
    pub count: u64,
    pub name: &'static str,
    /// Whether several GPUs can each hold a copy of one.
    may_replicate: bool,
}

#[derive(Clone, Debug)]
pub struct Shape {
    pub architecture: String,
    pub context: ContextLength,
    /// Whether it gives embeddings, scores or labels instead of text.
    pub is_pooling: bool,
    pub(super) family: Family,
    pub(super) layers: Vec<Layer>,
    /// For each layer. Only adapters need them, so a file may lack their dimensions.
    pub(super) projections: Result<Vec<Projections>, Unsized>,
    pub(super) quantization: Quantization,
    pub(super) hidden: u64,
    pub(super) vocabulary: Option<u64>,
    /// Whether the files hold one table for both the embeddings and the output.
    pub(super) has_tied_embeddings: bool,
    /// See [`projections::activations`].
    pub(super) activations: (u64, u64),
    heads: Vec<Heads>,
}

fn heads(config: &Config, layers: &[Layer]) -> Result<Vec<Heads>, Unsized> {
    let divided = |key, name| {
        config.number(key).map(|count| Heads {
            count,
            name,
            may_replicate: false,
        })
    };
    let mut all = vec![divided("num_attention_heads", "attention heads")?];
    for layer in layers {
        if let Layer::Grouped { heads, .. } | Layer::Uncached { heads, .. } = layer {
            all.push(Heads {
                count: *heads,
                name: "key and value heads",
                may_replicate: true,
            });
        }
    }
    all.dedup();
    match config.family {
        Family::Mamba => {
            all.push(divided("mamba_num_heads", "Mamba heads")?);
            let groups = divided("n_groups", "Mamba groups")?;
            all.extend((groups.count > 1).then_some(groups));
        }
        Family::Compressed => all.extend(divided("o_groups", "output groups")),
        _ => {}
    }
    Ok(all)
}

fn is_pooling(config: &Config) -> bool {
    let class = config.whole.text("/architectures/0");
    let ends_with_any = |ends: &[&str]| ends.iter().any(|end| class.ends_with(end));
    layers::is_bidirectional(config)
        || ends_with_any(&POOLING_CLASSES) && !ends_with_any(&GENERATING_CLASSES)
}

impl Shape {
    /// From the texts of `config.json` and, if the checkpoint has one, `hf_quant_config.json`.
    pub fn parse(config: &str, quantization: Option<&str>) -> Result<Self, Unsized> {
        let whole = parse_json(config)?;
        let separate = quantization.map(parse_json).transpose()?;
        let config = Config::new(&whole)?;
        let layers = layers::read(&config)?;
        // Without it the activations are sized as for heads of the usual size.
        let hidden = match config.number("hidden_size") {
            Ok(hidden) => hidden,
            Err(_) => 128 * config.number("num_attention_heads")?,
        };
        let tied = config.both("tie_word_embeddings");
        Ok(Self {
            architecture: config.architecture.to_owned(),
            context: ContextLength::read(&config)?,
            is_pooling: is_pooling(&config),
            family: config.family,
            projections: projections::read(&config, &layers),
            quantization: Quantization::read(&config, &separate.unwrap_or_default())?,
            hidden,
            vocabulary: config.number("vocab_size").ok(),
            has_tied_embeddings: tied
                .into_iter()
                .find_map(|tied| tied.as_bool())
                .unwrap_or(config.architecture.starts_with("gemma")),
            activations: projections::activations(&config, hidden),
            heads: heads(&config, &layers)?,
            layers,
        })
    }

    /// The heads that keep vLLM from splitting it across this many GPUs, if any do.
    pub fn indivisible_heads(&self, gpus: u64) -> Option<Heads> {
        let divides = |heads: &Heads| {
            heads.count.is_multiple_of(gpus)
                || heads.may_replicate && gpus.is_multiple_of(heads.count)
        };
        self.heads.iter().copied().find(|heads| !divides(heads))
    }
}
