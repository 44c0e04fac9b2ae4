//! Which kinds have namespaces.

use harmony_kubernetes::ObjectRef;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// What the cluster has said, as `true` or `false` under the key `namespaced:<group>/<kind>`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Scopes(pub(super) BTreeMap<String, String>);

impl Scopes {
    pub(super) fn key(reference: &ObjectRef) -> String {
        format!("namespaced:{}/{}", reference.group(), reference.kind)
    }

    pub(super) fn is_namespaced(&self, reference: &ObjectRef) -> Option<bool> {
        let fact = self.0.get(&Self::key(reference)).map(|fact| fact == "true");
        fact.or_else(|| of_common_kind(reference))
    }
}

/// Every cluster has these, so a plan that adds one needs no connection to know its `objects`.
fn of_common_kind(reference: &ObjectRef) -> Option<bool> {
    match (&*reference.api_version, &*reference.kind) {
        (
            "v1",
            "ConfigMap"
            | "LimitRange"
            | "PersistentVolumeClaim"
            | "Pod"
            | "ResourceQuota"
            | "Secret"
            | "Service"
            | "ServiceAccount",
        )
        | ("apps/v1", "DaemonSet" | "Deployment" | "StatefulSet")
        | ("autoscaling/v2", "HorizontalPodAutoscaler")
        | ("batch/v1", "CronJob" | "Job")
        | ("networking.k8s.io/v1", "Ingress" | "NetworkPolicy")
        | ("policy/v1", "PodDisruptionBudget")
        | ("rbac.authorization.k8s.io/v1", "Role" | "RoleBinding") => Some(true),
        ("v1", "Namespace" | "PersistentVolume")
        | ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
        | ("rbac.authorization.k8s.io/v1", "ClusterRole" | "ClusterRoleBinding") => Some(false),
        _ => None,
    }
}
