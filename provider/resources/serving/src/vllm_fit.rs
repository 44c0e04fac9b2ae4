//! `data harmony_vllm_fit`, and the function `vllm_fit`.

use crate::ServingProvider;
use crate::sizing::budget::{Fit, Serving, estimate};
use crate::sizing::hub::HubError;
use crate::sizing::shape::{Shape, Unsized};
use harmony_engine::types::Word;
use harmony_kubernetes::types::Quantity;
use harmony_workload::pod::plausible_bytes;
use std::collections::BTreeMap;
use tfplugin::{
    Context, DataSource, Decoder, Diagnostic, Field, Function, Model, Number, Value, async_trait,
};

/// Whether a model fits its GPUs under vLLM, before anything is downloaded.
///
/// With `model` it contacts the Hugging Face hub, or the mirror in the provider's `huggingface` block, for metadata alone.
#[derive(Model)]
#[tf(rule = one_source(model, revision, config_json, weights_size))]
pub struct VllmFit {
    /// A model's id on the hub.
    model: Option<Word>,
    /// Its branch, tag or commit. Default: `main`.
    revision: Option<Word>,
    /// The text of its `config.json`, instead of `model`.
    config_json: Option<String>,
    /// The size of its safetensors files together, such as `"27.5Gi"`. With `model` it overrides the hub's.
    weights_size: Option<Quantity>,
    #[tf(flatten)]
    serving: Serving,
}

fn one_source(
    model: &Option<Word>,
    revision: &Option<Word>,
    config: &Option<String>,
    size: &Option<Quantity>,
) -> Result<(), Diagnostic> {
    match (model, config) {
        (Some(_), Some(_)) | (None, None) => Diagnostic::invalid(
            "model",
            "Set either `model`, or `config_json` and `weights_size`.",
        ),
        (None, _) if size.is_none() => Diagnostic::invalid(
            "weights_size",
            "`config_json` does not tell the weights' size.",
        ),
        (None, _) if revision.is_some() => {
            Diagnostic::invalid("revision", "It is only for `model`.")
        }
        _ => size.iter().try_for_each(usable_size),
    }
}

fn usable_size(size: &Quantity) -> Result<(), Diagnostic> {
    plausible_bytes("weights_size", size)
}

/// `argument` is the one that `shape` comes from.
fn fit(
    shape: Result<Shape, Unsized>,
    files: u64,
    serving: &Serving,
    argument: &str,
) -> Result<Fit, Diagnostic> {
    shape
        .and_then(|shape| estimate(&shape, files, serving))
        .map_err(|error| {
            let summary = if matches!(error, Unsized::Unknown(_)) {
                "Unknown architecture"
            } else {
                "Cannot read the model's config.json"
            };
            Diagnostic::error(summary, error.to_string()).at(argument)
        })
}

#[async_trait]
impl DataSource for VllmFit {
    const NAME: &'static str = "harmony_vllm_fit";
    const MANUAL: &'static str = include_str!("vllm_fit/manual.md");
    type Provider = ServingProvider;
    type Args = Self;
    type Outputs = Fit;

    async fn read(cx: &Context<ServingProvider>, source: Self) -> Result<Fit, Diagnostic> {
        let serving = &source.serving;
        let size = source.weights_size.map(|size| size.units());
        let (Some(model), revision) = (
            source.model.map(|model| model.to_string()),
            source.revision.map(|it| it.to_string()),
        ) else {
            let shape = Shape::parse(&source.config_json.unwrap_or_default(), None);
            return fit(shape, size.unwrap_or_default(), serving, "config_json");
        };
        let unknown = || {
            Diagnostic::error(
                "The hub is not known yet",
                "The provider's `huggingface` block is known only after apply.",
            )
        };
        let hub = cx.provider.hub.as_ref().ok_or_else(unknown)?;
        let ask = async {
            let repository = hub.repository(&model, revision.as_deref(), None)?;
            repository.listing(size).await
        };
        let answer = cx
            .stop
            .run_until_cancelled(ask)
            .await
            .ok_or_else(|| Diagnostic::error("Interrupted", "The hub had not answered."))?;
        let listing = answer.map_err(|error| {
            let argument = if matches!(error, HubError::Revision) {
                "revision"
            } else {
                "model"
            };
            Diagnostic::error(format!("Cannot read about {model}"), error.to_string()).at(argument)
        })?;
        fit(listing.shape(), listing.bytes, serving, "model")
    }
}

/// Whether a model fits its GPUs under vLLM: [the estimate of `harmony_vllm_fit`](../data-sources/vllm_fit.md), offline.
#[derive(Model)]
#[tf(rule = usable_size(weights_size))]
pub struct VllmFitFunction {
    /// The text of the model's `config.json`.
    config_json: String,
    /// The size of its safetensors files together, such as `"27.5Gi"`.
    weights_size: Quantity,
    /// `gpu_memory`, and any of `gpu_product`, `gpus`, `nodes`, `max_model_len`, `kv_cache_dtype`, `gpu_memory_utilization`,
    /// `max_num_seqs`, `max_num_batched_tokens`, `max_loras` and `max_lora_rank`, as for the data source.
    #[tf(required)]
    serving: BTreeMap<String, String>,
}

impl Function for VllmFitFunction {
    const NAME: &'static str = "vllm_fit";
    type Args = Self;
    type Output = Fit;

    /// A parameter cannot have optional attributes, so the settings come as a map of texts.
    fn call(
        Self {
            config_json,
            weights_size,
            serving,
        }: Self,
    ) -> Result<Fit, Diagnostic> {
        let attributes = Serving::block().attributes;
        let typed = |(name, text): (String, String)| match attributes
            .iter()
            .find(|attribute| attribute.name == name)
        {
            Some(attribute) => Ok((
                name,
                match Number::parse(&text) {
                    Some(number) if attribute.ty == f64::ty() => Value::Number(number),
                    _ => Value::String(text),
                },
            )),
            None => {
                let known: Vec<_> = attributes.iter().map(|attribute| attribute.name).collect();
                Err(Diagnostic::error(
                    format!("Unknown setting {name:?}"),
                    format!("Expected one of {}.", known.join(", ")),
                )
                .at("serving"))
            }
        };
        let (serving, mut errors) = Decoder::check(&Value::Map(
            serving.into_iter().map(typed).collect::<Result<_, _>>()?,
        ));
        let serving = serving.ok_or_else(|| {
            errors.pop().map_or_else(
                || Diagnostic::bug("A setting is unknown."),
                |error| error.at("serving"),
            )
        })?;
        let shape = Shape::parse(&config_json, None);
        fit(shape, weights_size.units(), &serving, "config_json")
    }
}
