//! The harmony provider. `docs/guides/architecture.md` is the map of this crate.

mod argocd;
mod data_sources;
pub mod firewall;
pub mod lifecycle;
mod provider;
mod resources;
mod sizing;
pub mod types;
mod workload;

pub use provider::{Clusters, Harmony};

/// No panic leaves what these guard half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
