//! Served language models.

mod gateway;
mod monitor;
mod publishing;
mod search;
mod sizing;
mod vllm;
mod vllm_fit;

pub use gateway::{Gateway, GatewayKey};
pub use sizing::hub::Hub;
pub use vllm::{Vllm, VllmApiKey};
pub use vllm_fit::{VllmFit, VllmFitFunction};

use harmony_kubernetes::backend::Clusters;
use sizing::lookups::Lookups;
use std::sync::Arc;
use tfplugin::Provides;

/// The part of the provider that models use: the clusters, and the hub for the fit check.
pub struct ServingProvider {
    clusters: Arc<Clusters>,
    /// `None` while it is unknown.
    hub: Option<Hub>,
    lookups: Lookups,
}

impl ServingProvider {
    /// `hub` is the provider's `huggingface` block, unless that is unknown.
    pub fn new(clusters: Arc<Clusters>, hub: Option<Hub>) -> Self {
        Self {
            clusters,
            hub,
            lookups: Lookups::default(),
        }
    }
}

impl Provides<Clusters> for ServingProvider {
    fn part(self: &Arc<Self>) -> Arc<Clusters> {
        self.clusters.clone()
    }
}

/// No panic leaves what these guard half changed.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
