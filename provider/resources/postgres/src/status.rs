//! What CloudNativePG reports of a Cluster. None of it has a generation, and the `Ready` condition
//! only mirrors the phase.

use harmony_kubernetes::Object;
use serde::Deserialize;
use serde_json::Value as Json;
use std::collections::BTreeMap;

pub const HEALTHY: &str = "Cluster in healthy state";
pub const UNRECOVERABLE: &str = "Cluster is unrecoverable and needs manual intervention";
pub const DISK_FULL: &str = "Not enough disk space";
/// Annotation: `on` has the operator stop all instances and keep their volumes. It is also the type of a condition.
pub const HIBERNATION: &str = "cnpg.io/hibernation";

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
    pub managed_roles_status: RolesStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ImageInfo {
    pub image: String,
    pub major_version: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolesStatus {
    pub by_status: RolesByStatus,
    /// The errors of each role that has any.
    pub cannot_reconcile: BTreeMap<String, Vec<String>>,
    pub password_status: BTreeMap<String, PasswordStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RolesByStatus {
    pub reconciled: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PasswordStatus {
    /// That of the Secret from which the role's password was last set.
    pub resource_version: String,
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

/// Whether an instance has ever run on the Cluster's data.
pub fn has_data(cluster: &Json) -> bool {
    !ClusterStatus::of(cluster).current_primary.is_empty()
}

/// The major version of PostgreSQL whose format the data has.
pub fn data_major(cluster: &Json) -> Option<u32> {
    ClusterStatus::of(cluster).pg_data_image_info.major_version
}

/// Whether the Cluster is asked to hibernate.
pub fn is_hibernating(cluster: &Json) -> bool {
    cluster.annotation(HIBERNATION) == "on"
}

/// Whether it is asked to, and its instances have stopped.
pub fn has_hibernated(cluster: &Json) -> bool {
    is_hibernating(cluster) && cluster.condition(HIBERNATION).is_true()
}

/// Whether the Cluster is meant to have a running primary.
pub fn takes_writes(cluster: &Json) -> bool {
    cluster.at("/spec/replica/primary") == cluster.at("/spec/replica/self")
        && !is_hibernating(cluster)
}
