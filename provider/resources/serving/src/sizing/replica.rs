//! One replica on its GPUs: what each of its nodes holds.

use super::architectures::Family;
use super::cache::Cache;
use super::overhead::{self, Load};
use super::settings::{CacheType, Settings};
use super::shape::Shape;
use std::ops::Range;

pub const MOST_GPUS: u64 = 64;

pub struct Replica<'a> {
    pub shape: &'a Shape,
    pub settings: Settings,
    files: u64,
    cache: Cache,
    stages: Vec<Stage>,
}

/// The layers on one node. Bytes are for each of its GPUs.
struct Stage {
    layers: Range<usize>,
    weights: u64,
    adapters: u64,
    block: u64,
}

/// The bytes on one GPU.
#[derive(Clone, Copy, Default)]
pub struct Usage {
    pub weights: u64,
    pub adapters: u64,
    pub overhead: u64,
    /// How far the total may be off, either way.
    pub error: u64,
    pub request: u64,
    pub token: u64,
    block: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verdict {
    Fits,
    Uncertain,
    DoesNotFit,
}

impl Usage {
    fn without_cache(&self) -> u64 {
        self.weights
            .saturating_add(self.adapters)
            .saturating_add(self.overhead)
    }

    pub fn total(&self) -> u64 {
        self.without_cache().saturating_add(self.request)
    }

    fn most(&self) -> u64 {
        self.total().saturating_add(self.error)
    }

    fn least(&self) -> u64 {
        self.total().saturating_sub(self.error)
    }

    /// The blocks of cache that fit in `available`. `None` if it caches nothing.
    fn blocks_within(&self, available: u64) -> Option<u64> {
        available
            .saturating_sub(self.without_cache())
            .checked_div(self.block)
    }
}

/// Equal shares. The layers that remain go to the nodes before the last, from the back.
fn partition(layers: usize, nodes: usize) -> Vec<Range<usize>> {
    let (share, longer) = (layers / nodes, nodes - 1 - layers % nodes..nodes - 1);
    let next = |start: &mut usize, node| {
        let range = *start..*start + share + usize::from(longer.contains(&node));
        *start = range.end;
        Some(range)
    };
    (0..nodes).scan(0, next).collect()
}

/// The bytes of the weights that a node with these layers holds. The first also has the embeddings, the last the output.
fn node_weights(shape: &Shape, files: u64, layers: &Range<usize>) -> f64 {
    let (all, count) = (
        (files >> u8::from(shape.quantization.is_halved)) as f64,
        shape.layers.len(),
    );
    if layers.len() == count {
        return all;
    }
    let share = match &shape.projections {
        Ok(each) => {
            let sum = |range: Range<usize>| {
                each[range]
                    .iter()
                    .map(|layer| layer.parameters)
                    .sum::<f64>()
            };
            sum(layers.clone()) / sum(0..count)
        }
        Err(_) => layers.len() as f64 / count as f64,
    };
    let tables = if shape.has_tied_embeddings { 1.0 } else { 2.0 };
    let table = ((shape.vocabulary.unwrap_or(0) * shape.hidden * 2) as f64).min(all / tables);
    (all - tables * table) * share + ends(shape, layers) * table
}

/// How many of the model's two ends are among these layers.
fn ends(shape: &Shape, layers: &Range<usize>) -> f64 {
    f64::from(u8::from(layers.start == 0) + u8::from(layers.end == shape.layers.len()))
}

/// vLLM allocates every slot at the full rank, in 16 bits, for every matrix that an adapter could change.
fn adapter_slots(shape: &Shape, settings: &Settings, layers: &Range<usize>) -> u64 {
    let each = shape
        .projections
        .iter()
        .flat_map(|each| &each[layers.clone()]);
    let numbers: f64 = each.map(|layer| layer.adapter_numbers(settings.gpus)).sum();
    let tables = ends(shape, layers) * (shape.vocabulary.unwrap_or(0) + shape.hidden) as f64;
    ((numbers + tables) * 2.0 * settings.adapter_ranks as f64) as u64
}

/// The largest number up to `most` that passes, or 0. Those below a passing one must pass too.
fn largest(most: u64, passes: impl Fn(u64) -> bool) -> u64 {
    let (mut passing, mut beyond) = (0, most + 1);
    while beyond - passing > 1 {
        let middle = passing.midpoint(beyond);
        if passes(middle) {
            passing = middle;
        } else {
            beyond = middle;
        }
    }
    passing
}

/// Why the model cannot be split across that many GPUs, if it cannot.
pub fn indivisible(shape: &Shape, gpus: u64) -> Option<String> {
    let heads = shape.indivisible_heads(gpus)?;
    let usable: Vec<_> = (1..=MOST_GPUS)
        .filter(|gpus| shape.indivisible_heads(*gpus).is_none())
        .collect();
    Some(format!(
        "Its {} {} cannot be split across {gpus} GPUs, only across {usable:?}.",
        heads.count, heads.name
    ))
}

impl<'a> Replica<'a> {
    /// `files` is the size of the model's weights on disk.
    pub fn new(shape: &'a Shape, files: u64, settings: Settings) -> Self {
        let cache = Cache::new(shape, &settings);
        let stage = |layers| Stage {
            weights: (node_weights(shape, files, &layers) / settings.gpus as f64).ceil() as u64,
            adapters: adapter_slots(shape, &settings, &layers),
            block: cache.block_bytes(&layers),
            layers,
        };
        let ranges = partition(shape.layers.len(), settings.nodes.max(1) as usize);
        let stages = ranges.into_iter().map(stage).collect();
        Self {
            shape,
            settings,
            files,
            cache,
            stages,
        }
    }

    /// The same model with other settings.
    pub fn with(&self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.settings;
        change(&mut settings);
        Self::new(self.shape, self.files, settings)
    }

    /// Why vLLM would not start it with any amount of memory, if it would not.
    pub fn refusal(&self) -> Option<String> {
        let (layers, Settings { nodes, cache, .. }) = (self.shape.layers.len(), self.settings);
        let is_16_bit = [CacheType::Bfloat16, CacheType::Float16].contains(&cache);
        if nodes > layers as u64 {
            Some(format!(
                "Its {layers} layers cannot be split across {nodes} nodes."
            ))
        } else if is_16_bit && self.shape.family == Family::Compressed {
            Some("vLLM's default attention backend has only an fp8 cache for it.".to_owned())
        } else {
            indivisible(self.shape, self.settings.gpus)
        }
    }

    fn usages(&self, context: u64) -> impl Iterator<Item = Usage> {
        let blocks = self.cache.blocks(context);
        self.stages.iter().map(move |stage| {
            let load = Load {
                weights: stage.weights,
                adapters: stage.adapters,
                is_last: stage.layers.end == self.shape.layers.len(),
                context,
            };
            let overhead = overhead::estimate(self.shape, &self.settings, &load);
            Usage {
                weights: stage.weights,
                adapters: stage.adapters,
                overhead: overhead.middle(),
                error: overhead.error(),
                request: blocks.saturating_mul(stage.block),
                token: self.cache.token_bytes(&stage.layers),
                block: stage.block,
            }
        })
    }

    /// On the node that may need most.
    pub fn usage(&self, context: u64) -> Usage {
        self.usages(context)
            .max_by_key(Usage::most)
            .unwrap_or_default()
    }

    pub fn verdict(&self, context: u64) -> Verdict {
        let exceeds = |bound: fn(&Usage) -> u64| {
            self.usages(context)
                .any(|usage| bound(&usage) > self.settings.available)
        };
        if context > self.shape.context.limit || exceeds(Usage::least) || self.refusal().is_some() {
            Verdict::DoesNotFit
        } else if exceeds(Usage::most) {
            Verdict::Uncertain
        } else {
            Verdict::Fits
        }
    }

    pub fn fits(&self, context: u64) -> bool {
        self.verdict(context) == Verdict::Fits
    }

    pub fn longest_context(&self) -> u64 {
        largest(self.shape.context.limit, |context| self.fits(context))
    }

    pub fn fewest_gpus(&self, context: u64) -> Option<u64> {
        (1..=MOST_GPUS)
            .filter(|gpus| self.shape.indivisible_heads(*gpus).is_none())
            .find(|gpus| self.with(|settings| settings.gpus = *gpus).fits(context))
    }

    /// Every node has as many blocks as the one with the fewest. Without a cache, only the batch limits the requests.
    pub fn concurrent_requests(&self, context: u64) -> f64 {
        self.usages(context)
            .filter_map(|usage| usage.blocks_within(self.settings.available))
            .min()
            .map_or(self.settings.sequences as f64, |blocks| {
                blocks as f64 / self.cache.blocks(context) as f64
            })
    }

    /// A model with recurrent layers starts only with a block for each sequence, and more sequences leave fewer blocks.
    pub fn most_sequences(&self, context: u64) -> Option<u64> {
        let starts = |sequences| {
            let replica = self.with(|settings| settings.sequences = sequences);
            let has_blocks = |usage: Usage| {
                let available = self.settings.available.saturating_sub(usage.error);
                usage
                    .blocks_within(available)
                    .is_none_or(|blocks| blocks >= sequences)
            };
            replica.fits(context) && replica.usages(context).all(has_blocks)
        };
        self.cache
            .has_states()
            .then(|| largest(self.settings.step_tokens, starts))
    }
}
