//! The cache on one GPU, as vLLM's `v1/core/kv_cache_planning.py` lays it out.
//!
//! The memory is a pool of equal blocks. The layers form groups, and a block holds one page for each layer of one group.
//! So a block has the size of the largest group, and a request takes some blocks for every group.

use super::architectures::Family;
use super::layers::{COMPRESSED_HEAD, Layer, Retention};
use super::quantization::Precision;
use super::settings::{CacheType, Gpu, Settings};
use super::shape::Shape;
use std::collections::BTreeMap;
use std::ops::Range;

/// The tokens in a block, unless the architecture needs more.
const BLOCK: u64 = 16;
const SPARSE_BLOCK: u64 = 64;
const COMPRESSED_BLOCK: u64 = 256;
/// FlashMLA's sparse FP8 entry has scales, and keeps the positional part 16-bit.
const SPARSE_FP8_EXTRA: u64 = 80;
const COMPRESSED_ENTRY: u64 = 584;
const COMPRESSED_ALIGNMENT: u64 = 576;

/// What one layer has in one block.
#[derive(Clone, Copy)]
struct Page {
    layer: usize,
    retention: Retention,
    tokens: u64,
    bytes: u64,
}

pub struct Cache {
    groups: Vec<Vec<Page>>,
    /// What a token adds to each layer.
    token_bytes: Vec<u64>,
    tokens_in_flight: u64,
}

fn precision(shape: &Shape, settings: &Settings) -> Precision {
    let is_fp8_by_default = match settings.gpu {
        Gpu::RtxBlackwell | Gpu::Gb10 => shape.family == Family::Sparse,
        Gpu::DatacenterBlackwell => shape.architecture == "glm_moe_dsa",
        Gpu::A100 | Gpu::Other => false,
    };
    match settings.cache {
        CacheType::Fp8 => Precision::Fp8,
        CacheType::Auto if is_fp8_by_default => Precision::Fp8,
        CacheType::Auto => shape.quantization.cache,
        CacheType::Bfloat16 | CacheType::Float16 => Precision::Bits16,
    }
}

/// An indexer's key is always FP8, with a 32-bit scale for every 128 numbers.
fn index_entry(size: u64) -> u64 {
    size + size / 128 * 4
}

/// DeepSeek V4's pages, which are FP8 whatever the cache type.
fn compressed_pages(layer: usize, window: u64, ratio: u64, index: u64) -> Vec<Page> {
    let page = |retention, tokens, bytes: u64| Page {
        layer,
        retention,
        tokens,
        bytes: bytes.next_multiple_of(COMPRESSED_ALIGNMENT),
    };
    let entries = |bytes| {
        page(
            Retention::Full,
            COMPRESSED_BLOCK,
            COMPRESSED_BLOCK / ratio * bytes,
        )
    };
    // A compressor keeps a 32-bit value and score for the tokens of its next entry. At ratio 4 the entries overlap.
    let compressor = |size: u64| match ratio {
        4 => page(Retention::Window(8), 4, 4 * size * 16),
        _ => page(Retention::Window(ratio), 8, 8 * size * 8),
    };
    let mut pages = vec![page(Retention::Window(window), 64, 64 * COMPRESSED_ENTRY)];
    if ratio > 0 {
        pages.extend([entries(COMPRESSED_ENTRY), compressor(COMPRESSED_HEAD)]);
    }
    if ratio == 4 {
        pages.extend([entries(index_entry(index)), compressor(index)]);
    }
    pages
}

fn pages(shape: &Shape, settings: &Settings) -> Vec<Page> {
    let (precision, is_sparse) = (precision(shape, settings), shape.family == Family::Sparse);
    let block = if is_sparse { SPARSE_BLOCK } else { BLOCK };
    let is_flash_mla_fp8 =
        is_sparse && precision == Precision::Fp8 && settings.gpu != Gpu::DatacenterBlackwell;
    let of_layer = |(layer, kind): (usize, &Layer)| {
        let page = |retention, entry| Page {
            layer,
            retention,
            tokens: block,
            bytes: block * entry,
        };
        match *kind {
            Layer::Grouped {
                heads,
                size,
                retention,
            } => {
                let heads = (heads / settings.gpus).max(1);
                vec![page(retention, 2 * heads * precision.bytes(size))]
            }
            Layer::Latent { size, index } => {
                let extra = if is_flash_mla_fp8 {
                    SPARSE_FP8_EXTRA
                } else {
                    0
                };
                std::iter::once(precision.bytes(size) + extra)
                    .chain(index.map(index_entry))
                    .map(|entry| page(Retention::Full, entry))
                    .collect()
            }
            Layer::Compressed {
                window,
                ratio,
                index,
            } => compressed_pages(layer, window, ratio, index),
            Layer::Recurrent(state) => vec![Page {
                layer,
                retention: Retention::States(state.copies),
                tokens: state.alignment,
                bytes: state.split.div_ceil(settings.gpus) + state.replicated,
            }],
            Layer::Uncached { .. } | Layer::FeedForward { .. } => Vec::new(),
        }
    };
    shape.layers.iter().enumerate().flat_map(of_layer).collect()
}

impl Page {
    fn is_state(&self) -> bool {
        matches!(self.retention, Retention::States(_))
    }
}

/// A hybrid's attention pages take more tokens until one is as large as a state.
fn grow_to_hold_a_state(pages: &mut [Page]) {
    let Some(state) = pages.iter().copied().find(Page::is_state) else {
        return;
    };
    for page in pages.iter_mut().filter(|page| !page.is_state()) {
        let entry = page.bytes / page.tokens;
        page.tokens = state.bytes.div_ceil(entry).next_multiple_of(state.tokens);
        page.bytes = page.tokens * entry;
    }
}

/// A smaller page takes more tokens if that fills the largest exactly, and is padded otherwise.
fn make_equal(pages: &mut [Page]) {
    let largest = pages.iter().map(|page| page.bytes).max().unwrap_or(0);
    for page in pages {
        if largest.is_multiple_of(page.bytes) {
            page.tokens *= largest / page.bytes;
        }
        page.bytes = largest;
    }
}

/// The pages that can be in one group, because they keep the same tokens.
fn by_kind(pages: &[Page]) -> Vec<Vec<Page>> {
    let mut kinds: Vec<Vec<Page>> = Vec::new();
    for page in pages {
        let is_alike =
            |other: &Page| other.retention == page.retention && other.tokens == page.tokens;
        match kinds
            .iter_mut()
            .find(|kind| kind.first().is_some_and(is_alike))
        {
            Some(kind) => kind.push(*page),
            None => kinds.push(vec![*page]),
        }
    }
    kinds
}

/// Distributes the layers in turn among as many groups as it takes for none to have more than `size`.
fn distribute(pages: &[Page], size: usize) -> Vec<Vec<Page>> {
    let layers: Vec<_> = pages.chunk_by(|a, b| a.layer == b.layer).collect();
    let count = layers.len().div_ceil(size);
    let group = |first| {
        layers
            .iter()
            .skip(first)
            .step_by(count)
            .copied()
            .flatten()
            .copied()
            .collect()
    };
    (0..count).map(group).collect()
}

/// A group has as many layers as the rarest kind, or as the commonest if the two are close.
fn equal_groups(kinds: &[Vec<Page>]) -> Vec<Vec<Page>> {
    let counts = || kinds.iter().map(Vec::len);
    let (fewest, most) = (counts().min().unwrap_or(1), counts().max().unwrap_or(1));
    let size = if 2 * most < 3 * fewest { most } else { fewest };
    kinds
        .iter()
        .flat_map(|kind| distribute(kind, size))
        .collect()
}

/// DeepSeek V4's pages keep their sizes. A kind with equally many of each size is split, at the count that pads least.
fn packed_groups(kinds: &[Vec<Page>]) -> Vec<Vec<Page>> {
    let repeats = |kind: &[Page]| {
        let mut counts = BTreeMap::<u64, usize>::new();
        for page in kind {
            *counts.entry(page.bytes).or_default() += 1;
        }
        let first = *counts.values().next()?;
        counts
            .values()
            .all(|count| *count == first)
            .then_some(first)
    };
    let counts: Vec<_> = kinds.iter().filter_map(|kind| repeats(kind)).collect();
    let least = kinds
        .iter()
        .filter_map(|kind| repeats(kind).filter(|count| *count < kind.len()))
        .max();
    let padding = |size: &usize| {
        let of = |count: &usize| count.next_multiple_of(*size) - count;
        counts.iter().map(of).sum::<usize>()
    };
    let size = (least.unwrap_or(1)..=counts.iter().copied().max().unwrap_or(1))
        .rev()
        .min_by_key(padding);
    let split = |kind: &Vec<Page>| match repeats(kind).and(size) {
        Some(size) => distribute(kind, size),
        None => vec![kind.clone()],
    };
    kinds.iter().flat_map(split).collect()
}

impl Cache {
    pub fn new(shape: &Shape, settings: &Settings) -> Self {
        let mut pages = pages(shape, settings);
        let mut token_bytes = vec![0; shape.layers.len()];
        for page in pages.iter().filter(|page| !page.is_state()) {
            token_bytes[page.layer] += page.bytes / page.tokens;
        }
        let kinds = by_kind(&pages);
        let groups = if kinds.len() <= 1 {
            kinds
        } else if shape.family == Family::Compressed {
            packed_groups(&kinds)
        } else {
            grow_to_hold_a_state(&mut pages);
            make_equal(&mut pages);
            equal_groups(&by_kind(&pages))
        };
        Self {
            groups,
            token_bytes,
            tokens_in_flight: settings.tokens_in_flight(),
        }
    }

    /// The size of a block on the node that has these layers.
    pub fn block_bytes(&self, layers: &Range<usize>) -> u64 {
        let size = |group: &Vec<Page>| {
            let own = group.iter().filter(|page| layers.contains(&page.layer));
            own.map(|page| page.bytes).fold(0, u64::saturating_add)
        };
        self.groups.iter().map(size).max().unwrap_or(0)
    }

    pub fn token_bytes(&self, layers: &Range<usize>) -> u64 {
        self.token_bytes[layers.clone()].iter().sum()
    }

    /// The most blocks that a request of this length holds at once.
    pub fn blocks(&self, tokens: u64) -> u64 {
        let recent = |kept: u64| tokens.min(kept + self.tokens_in_flight);
        let of_group = |page: &Page| match page.retention {
            Retention::Full => tokens.div_ceil(page.tokens),
            // A window can start in the middle of a block.
            Retention::Window(window) => recent(window - 1).div_ceil(page.tokens) + 1,
            Retention::Chunk(chunk) => recent(chunk).div_ceil(page.tokens),
            Retention::States(copies) => copies,
        };
        self.groups
            .iter()
            .filter_map(|group| group.first())
            .map(of_group)
            .sum()
    }

    pub fn has_states(&self) -> bool {
        self.groups.iter().flatten().any(Page::is_state)
    }
}
