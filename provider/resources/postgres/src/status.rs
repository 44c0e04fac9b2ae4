//! What CloudNativePG reports of a Cluster. None of it has a generation, and the `Ready` condition
//! only mirrors the phase.

use harmony_kubernetes::Object;
use serde::Deserialize;
use serde_json::Value as Json;

pub const HEALTHY: &str = "Cluster in healthy state";
pub const UNRECOVERABLE: &str = "Cluster is unrecoverable and needs manual intervention";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterStatus {
    /// A sentence, such as [`HEALTHY`]; empty until the operator has seen the Cluster.
    pub phase: String,
    pub phase_reason: String,
    pub ready_instances: i64,
    /// The pod of the leading instance, also at a replica site; empty until it has data.
    pub current_primary: String,
    pub target_primary: String,
    /// The image that last ran on the data.
    pub pg_data_image_info: ImageInfo,
    #[serde(rename = "timelineID")]
    pub timeline: u32,
    pub demotion_token: String,
    pub last_promotion_token: String,
    #[serde(rename = "switchReplicaClusterStatus")]
    pub demotion: Demotion,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ImageInfo {
    pub image: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Demotion {
    pub in_progress: bool,
}

impl ClusterStatus {
    pub fn of(cluster: &Json) -> Self {
        cluster.status()
    }
}
