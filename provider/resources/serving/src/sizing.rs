//! Whether a model fits its GPUs under vLLM. The rules are those of vLLM 0.35.0.
//!
//! `shape` reads a `config.json`, `replica` lays it out on the GPUs, and `budget` gives the verdict.

mod architectures;
pub mod budget;
mod cache;
mod config;
mod context;
pub mod hub;
mod layers;
pub mod lookups;
mod overhead;
mod projections;
mod quantization;
mod replica;
mod settings;
pub mod shape;
mod summary;

#[cfg(test)]
mod tests;
