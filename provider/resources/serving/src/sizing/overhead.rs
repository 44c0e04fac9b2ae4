//! What a GPU holds beside the weights' files, the adapters and the cache.
//!
//! vLLM measures this at its start, so no formula is exact. Each part is the range that published logs span.

use super::architectures::Family;
use super::settings::Settings;
use super::shape::Shape;

pub const GIB: f64 = (1u64 << 30) as f64;
/// The sampler's bytes for each sequence and token of the vocabulary: about 10 in recent logs, and 38.5 in older ones.
const LOGIT_BYTES: Bounds = Bounds::new(10.0, 39.0);
/// For a file that does not tell.
const VOCABULARY: Bounds = Bounds::new(32_000.0, 262_144.0);
/// In GiB: CUDA graphs, what is not PyTorch's, and the part of a node's label that CUDA cannot use.
const RUNTIME: Bounds = Bounds::new(0.5, 1.5);
/// The same with the buffers for communication.
const PARALLEL_RUNTIME: Bounds = Bounds::new(1.0, 4.0);

/// The least and the most that something is expected to be.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub low: f64,
    pub high: f64,
}

impl Bounds {
    const fn new(low: f64, high: f64) -> Self {
        Self { low, high }
    }

    fn times(self, factor: f64) -> Self {
        Self::new(self.low * factor, self.high * factor)
    }

    pub fn middle(self) -> u64 {
        self.low.midpoint(self.high) as u64
    }

    /// How far the bounds are from the middle.
    pub fn error(self) -> u64 {
        ((self.high - self.low) / 2.0) as u64
    }
}

/// The peak of vLLM's trial step, which is in the layers or in the sampler after them.
fn activations(shape: &Shape, settings: &Settings, samples: bool) -> Bounds {
    let (split, whole) = shape.activations;
    let token = 2.0 * (split as f64 / settings.gpus as f64 + whole as f64);
    let layers = Bounds::new(0.5, 1.5).times(token * settings.step_tokens as f64);
    if !samples {
        return layers;
    }
    let sequences = settings.sequences.min(settings.step_tokens) as f64;
    let logits = shape
        .vocabulary
        .map_or(VOCABULARY, |size| Bounds::new(size as f64, size as f64))
        .times(sequences);
    Bounds::new(
        layers.low.max(logits.low * LOGIT_BYTES.low),
        layers.high.max(logits.high * LOGIT_BYTES.high),
    )
}

/// How much the loaded weights exceed their files, as a share of those.
fn weight_growth(shape: &Shape, settings: &Settings) -> Bounds {
    if shape.quantization.is_padded {
        Bounds::new(0.05, 0.09)
    } else if shape.family.is_latent() && settings.gpus > 1 {
        // Every GPU holds the projections into the latent space whole.
        Bounds::new(-0.02, 0.05)
    } else {
        // Layers for speculative decoding are in the files, and are not loaded.
        Bounds::new(-0.02, 0.02)
    }
}

/// Sparse attention gathers a prefill's context, in 16 bits, into a buffer of five contexts, or two beyond 256K tokens.
/// This does not shrink at that length, so that a shorter context never needs more.
fn prefill_workspace(shape: &Shape, tokens: u64) -> f64 {
    if shape.family == Family::Sparse {
        ((5 * tokens.min(256 << 10)).max(2 * tokens) * 576 * 2) as f64
    } else {
        0.0
    }
}

/// What the overhead of one GPU depends on.
pub struct Load {
    pub weights: u64,
    pub adapters: u64,
    /// Whether it has the last layer.
    pub is_last: bool,
    pub context: u64,
}

pub fn estimate(shape: &Shape, settings: &Settings, load: &Load) -> Bounds {
    let runtime = if settings.gpus * settings.nodes > 1 {
        PARALLEL_RUNTIME
    } else {
        RUNTIME
    };
    let parts = [
        runtime.times(GIB),
        activations(shape, settings, load.is_last && !shape.is_pooling),
        weight_growth(shape, settings).times(load.weights as f64),
        Bounds::new(-0.1, 0.1).times(load.adapters as f64),
        Bounds::new(1.0, 1.0).times(prefill_workspace(shape, load.context)),
    ];
    Bounds::new(
        parts.iter().map(|part| part.low).sum::<f64>().max(0.0),
        parts.iter().map(|part| part.high).sum(),
    )
}
