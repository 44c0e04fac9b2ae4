//! The harmony provider. `docs/guides/architecture.md` is the map of this crate.

mod argocd;
mod data_sources;
mod firewall;
pub mod lifecycle;
mod provider;
mod resources;
mod sizing;
pub mod types;
mod workload;

pub use provider::{Clusters, Harmony};
