//! The estimate in sentences.

use super::budget::Fit;
use super::overhead::GIB;
use super::replica::Replica;
use super::settings::{CacheType, Serving};

/// A batch that leaves the sampler little to hold, and still serves a team.
const FEW_SEQUENCES: u64 = 32;

pub fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / GIB)
}

fn budget(fit: &Fit, serving: &Serving) -> String {
    let subject = if serving.nodes > 1 {
        format!(
            "In the largest of its {} pipeline stages, each GPU",
            serving.nodes
        )
    } else {
        "Each GPU".to_owned()
    };
    let adapters = if serving.max_loras > 0 {
        format!("{} for adapters, ", gib(fit.adapters_bytes))
    } else {
        String::new()
    };
    format!(
        "{subject} needs {}, give or take {}: {} of weights, {adapters}{} of cache for one request of {} tokens, and {} of \
         overhead. It has {}, which is {} of {}.",
        gib(fit.total_bytes),
        gib(fit.error_bytes),
        gib(fit.weights_bytes),
        gib(fit.kv_bytes_per_request),
        fit.context,
        gib(fit.overhead_bytes),
        gib(fit.available_bytes),
        serving.gpu_memory_utilization,
        gib(serving.gpu_memory.units())
    )
}

/// The changes of which each alone makes it fit.
fn remedies(fit: &Fit, replica: &Replica) -> Vec<String> {
    let fp8 = replica.with(|settings| settings.cache = CacheType::Fp8);
    let few = replica.with(|settings| settings.sequences = FEW_SEQUENCES);
    let remedies = [
        (fit.longest_context > 0).then(|| format!("`max_model_len = {}`", fit.longest_context)),
        fp8.fits(fit.context).then(|| "an fp8 cache".to_owned()),
        few.fits(fit.context)
            .then(|| format!("`--max-num-seqs={FEW_SEQUENCES}`")),
        fit.fewest_gpus.map(|gpus| format!("`gpus = {gpus}`")),
    ];
    remedies.into_iter().flatten().collect()
}

fn verdict(fit: &Fit, replica: &Replica) -> Vec<String> {
    if fit.fits {
        return vec!["It fits.".to_owned()];
    }
    let remedies = remedies(fit, replica);
    let advice = if !remedies.is_empty() {
        Some(format!(
            "It would fit with {}.",
            remedies.join(", or with ")
        ))
    } else if fit.uncertain || replica.refusal().is_some() {
        None
    } else {
        Some("It needs larger GPUs, more nodes, or smaller weights.".to_owned())
    };
    let doubt = fit.uncertain.then(|| {
        "Whether it fits is uncertain: the difference is within the estimate's error.".to_owned()
    });
    doubt.into_iter().chain(advice).collect()
}

/// What to say if a hybrid model's cache may have fewer blocks than a step has sequences.
pub fn too_many_sequences(fit: &Fit, sequences: u64) -> Option<String> {
    let most = fit.most_sequences.filter(|most| *most < sequences)?;
    Some(format!(
        "vLLM starts only with a cache block for each of its {sequences} sequences, and there may be too few. Set \
         `--max-num-seqs={most}` or less."
    ))
}

pub fn write(fit: &Fit, replica: &Replica, serving: &Serving) -> String {
    let limit = replica.shape.context.limit;
    let mut sentences = vec![replica.refusal().unwrap_or_else(|| budget(fit, serving))];
    if fit.context > limit {
        sentences.push(format!(
            "vLLM refuses more than the model's {limit} tokens unless told otherwise."
        ));
    }
    sentences.extend(verdict(fit, replica));
    sentences.extend(too_many_sequences(fit, replica.settings.sequences));
    sentences.join(" ")
}
