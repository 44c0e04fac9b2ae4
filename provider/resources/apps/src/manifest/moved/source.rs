//! Reading the state of a resource of hashicorp/kubernetes.

use harmony_kubernetes::{Object, ObjectRef};
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tfplugin::{Diagnostic, SourceState};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const NETWORKING: &str = "networking.k8s.io/v1";

/// The typed resources, without `kubernetes_` and `_v1`, and their objects. An object has the same UID
/// in every version of its API, so a type for a beta version gives the version that is served today.
#[rustfmt::skip]
const TYPED: [(&str, &str, &str); 28] = [
    ("cluster_role", RBAC, "ClusterRole"),
    ("cluster_role_binding", RBAC, "ClusterRoleBinding"),
    ("config_map", "v1", "ConfigMap"),
    ("cron_job", "batch/v1", "CronJob"),
    ("daemon_set", "apps/v1", "DaemonSet"),
    ("daemonset", "apps/v1", "DaemonSet"),
    ("deployment", "apps/v1", "Deployment"),
    ("horizontal_pod_autoscaler", "autoscaling/v1", "HorizontalPodAutoscaler"),
    ("horizontal_pod_autoscaler_v2", "autoscaling/v2", "HorizontalPodAutoscaler"),
    ("horizontal_pod_autoscaler_v2beta2", "autoscaling/v2", "HorizontalPodAutoscaler"),
    ("ingress", NETWORKING, "Ingress"),
    ("ingress_class", NETWORKING, "IngressClass"),
    ("job", "batch/v1", "Job"),
    ("limit_range", "v1", "LimitRange"),
    ("namespace", "v1", "Namespace"),
    ("network_policy", NETWORKING, "NetworkPolicy"),
    ("persistent_volume", "v1", "PersistentVolume"),
    ("persistent_volume_claim", "v1", "PersistentVolumeClaim"),
    ("pod_disruption_budget", "policy/v1", "PodDisruptionBudget"),
    ("priority_class", "scheduling.k8s.io/v1", "PriorityClass"),
    ("resource_quota", "v1", "ResourceQuota"),
    ("role", RBAC, "Role"),
    ("role_binding", RBAC, "RoleBinding"),
    ("secret", "v1", "Secret"),
    ("service", "v1", "Service"),
    ("service_account", "v1", "ServiceAccount"),
    ("stateful_set", "apps/v1", "StatefulSet"),
    ("storage_class", "storage.k8s.io/v1", "StorageClass"),
];

/// What the old state says of its object.
#[derive(Serialize, Deserialize)]
pub struct Source {
    key: String,
    pub origin: Origin,
}

#[derive(Serialize, Deserialize)]
pub enum Origin {
    Typed {
        uid: String,
    },
    /// `kubernetes_manifest`, which stores no UID.
    Manifest {
        /// What the user wrote.
        manifest: Json,
        /// What the API server made of it.
        object: Json,
        manager: String,
    },
}

impl Source {
    pub fn read(state: &SourceState) -> Result<Self, Diagnostic> {
        let SourceState {
            provider,
            type_name,
            attributes,
        } = state;
        let refuse = |detail: String| {
            Diagnostic::error(
                format!("Cannot move {type_name} to harmony_manifest"),
                detail,
            )
            .note("Forget the old resource with a `removed` block, and import its objects.")
        };
        let lacks = |what: &str| refuse(format!("Its state has no {what}."));
        let name = type_name
            .strip_prefix("kubernetes_")
            .filter(|_| provider.rsplit('/').next() == Some("kubernetes"))
            .unwrap_or_default();
        let typed = TYPED
            .iter()
            .find(|(it, ..)| *it == name.strip_suffix("_v1").unwrap_or(name));
        let (api_version, kind, metadata, origin) = if let Some((_, api_version, kind)) = typed {
            let metadata = attributes.at("/metadata/0");
            let uid = metadata.text("/uid").to_owned();
            if uid.is_empty() {
                return Err(lacks("`metadata.uid`"));
            }
            (*api_version, *kind, metadata, Origin::Typed { uid })
        } else if name == "manifest" {
            let manifest = attributes.at("/manifest/value");
            let manager =
                Some(attributes.text("/field_manager/0/name")).filter(|it| !it.is_empty());
            let origin = Origin::Manifest {
                manifest: manifest.clone(),
                object: attributes.at("/object/value").clone(),
                manager: manager.unwrap_or("Terraform").to_owned(),
            };
            (
                manifest.text("/apiVersion"),
                manifest.text("/kind"),
                manifest.at("/metadata"),
                origin,
            )
        } else {
            let names = TYPED.map(|(name, ..)| name).join(", ");
            return Err(refuse(format!(
                "Only these resources of hashicorp/kubernetes can be moved, with or without `_v1`: manifest, {names}."
            )));
        };
        let reference = ObjectRef {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            namespace: metadata.text("/namespace").to_owned(),
            name: metadata.text("/name").to_owned(),
        };
        let key = reference.key();
        if key.parse().ok() != Some(reference) {
            return Err(lacks("valid API version, kind and name"));
        }
        Ok(Self { key, origin })
    }

    pub fn reference(&self) -> Result<ObjectRef, Diagnostic> {
        self.key.parse().map_err(Diagnostic::bug)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn read(provider: &str, type_name: &str, metadata: Json) -> Result<String, String> {
        let state = SourceState {
            provider: provider.into(),
            type_name: type_name.into(),
            attributes: json!({"metadata": [metadata]}),
        };
        Source::read(&state)
            .map(|source| source.key)
            .map_err(|error| error.detail)
    }

    #[test]
    fn only_a_known_type_with_a_name_and_a_uid_is_read() {
        let peer = "registry.terraform.io/hashicorp/kubernetes";
        let whole = || json!({"name": "web", "namespace": "shop", "uid": "1"});
        for name in ["kubernetes_daemonset", "kubernetes_daemon_set_v1"] {
            assert_eq!(
                read(peer, name, whole()).unwrap(),
                "apps/v1/DaemonSet/shop/web"
            );
        }
        for (provider, name, metadata, cause) in [
            (peer, "kubernetes_config_map_v1_data", whole(), "Only these"),
            (
                "example.com/a/b",
                "kubernetes_secret",
                whole(),
                "Only these",
            ),
            (
                peer,
                "kubernetes_secret",
                json!({"name": "web"}),
                "metadata.uid",
            ),
            (
                peer,
                "kubernetes_secret",
                json!({"uid": "1"}),
                "kind and name",
            ),
            (peer, "kubernetes_manifest", whole(), "kind and name"),
        ] {
            assert!(
                read(provider, name, metadata).unwrap_err().contains(cause),
                "{name}"
            );
        }
    }
}
