//! One file for each data source.

mod argocd;
mod cluster;
mod opnsense_config;
mod vllm_fit;

pub use argocd::Argocd;
pub use cluster::ClusterFacts;
pub use opnsense_config::OpnsenseConfig;
pub use vllm_fit::{VllmFit, VllmFitFunction};
