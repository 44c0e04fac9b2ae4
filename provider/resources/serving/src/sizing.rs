//! Whether a model fits its GPUs under vLLM.

pub mod budget;
pub mod hub;
pub mod lookups;
pub mod shape;
