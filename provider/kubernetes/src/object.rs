//! Objects as JSON, and references to them.

use crate::{StatusCondition, read_status};
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use std::fmt;
use std::str::FromStr;

/// A kind of object, in one version of its API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind {
    /// Such as `apps/v1`.
    pub api_version: &'static str,
    /// Such as `Deployment`.
    pub name: &'static str,
}

impl Kind {
    /// The object of this kind with that name. The namespace is empty for a cluster-scoped kind.
    pub fn named(self, namespace: &str, name: impl Into<String>) -> ObjectRef {
        let (api_version, kind) = (self.api_version.to_owned(), self.name.to_owned());
        ObjectRef {
            api_version,
            kind,
            namespace: namespace.to_owned(),
            name: name.into(),
        }
    }

    /// All objects of this kind, in one namespace or, if that is empty, in the cluster.
    pub fn all(self, namespace: &str) -> ObjectRef {
        self.named(namespace, "")
    }
}

/// The kinds that we know by name.
#[allow(missing_docs, reason = "each is the kind that it names")]
pub mod kinds {
    use super::Kind;
    use k8s_openapi::Resource;
    use k8s_openapi::api::{apps, autoscaling, batch, core, networking, policy, rbac, scheduling};
    use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions;

    macro_rules! built_in {
        ($($constant:ident = $ty:ty,)*) => {
            $(pub const $constant: Kind = Kind { api_version: <$ty>::API_VERSION, name: <$ty>::KIND };)*
            /// Every cluster serves these, so their URLs need no discovery.
            pub(crate) const BUILT_IN: &[(Kind, &str)] = &[$(($constant, <$ty>::URL_PATH_SEGMENT),)*];
        };
    }
    built_in! {
        AUTOSCALER = autoscaling::v2::HorizontalPodAutoscaler,
        CLAIM = core::v1::PersistentVolumeClaim,
        CLUSTER_ROLE = rbac::v1::ClusterRole,
        CLUSTER_ROLE_BINDING = rbac::v1::ClusterRoleBinding,
        CONFIG_MAP = core::v1::ConfigMap,
        CRD = apiextensions::v1::CustomResourceDefinition,
        DAEMON_SET = apps::v1::DaemonSet,
        DEPLOYMENT = apps::v1::Deployment,
        DISRUPTION_BUDGET = policy::v1::PodDisruptionBudget,
        EVENT = core::v1::Event,
        INGRESS = networking::v1::Ingress,
        INGRESS_CLASS = networking::v1::IngressClass,
        JOB = batch::v1::Job,
        NAMESPACE = core::v1::Namespace,
        NETWORK_POLICY = networking::v1::NetworkPolicy,
        NODE = core::v1::Node,
        POD = core::v1::Pod,
        PRIORITY_CLASS = scheduling::v1::PriorityClass,
        REPLICA_SET = apps::v1::ReplicaSet,
        ROLE = rbac::v1::Role,
        ROLE_BINDING = rbac::v1::RoleBinding,
        SECRET = core::v1::Secret,
        SERVICE = core::v1::Service,
        SERVICE_ACCOUNT = core::v1::ServiceAccount,
        STATEFUL_SET = apps::v1::StatefulSet,
        VOLUME = core::v1::PersistentVolume,
    }
    pub const CERTIFICATE: Kind = Kind {
        api_version: "cert-manager.io/v1",
        name: "Certificate",
    };
    pub const CLUSTER_ISSUER: Kind = Kind {
        api_version: "cert-manager.io/v1",
        name: "ClusterIssuer",
    };
    pub const ISSUER: Kind = Kind {
        api_version: "cert-manager.io/v1",
        name: "Issuer",
    };
    pub const CNPG_CLUSTER: Kind = Kind {
        api_version: "postgresql.cnpg.io/v1",
        name: "Cluster",
    };
    pub const GATEWAY: Kind = Kind {
        api_version: "gateway.networking.k8s.io/v1",
        name: "Gateway",
    };
    pub const HTTP_ROUTE: Kind = Kind {
        api_version: "gateway.networking.k8s.io/v1",
        name: "HTTPRoute",
    };
    pub const TLS_ROUTE: Kind = Kind {
        api_version: "gateway.networking.k8s.io/v1",
        name: "TLSRoute",
    };
    pub const LEADER_WORKER_SET: Kind = Kind {
        api_version: "leaderworkerset.x-k8s.io/v1",
        name: "LeaderWorkerSet",
    };
    pub const SCALED_OBJECT: Kind = Kind {
        api_version: "keda.sh/v1alpha1",
        name: "ScaledObject",
    };
    pub const ROUTE: Kind = Kind {
        api_version: "route.openshift.io/v1",
        name: "Route",
    };
    pub const STORAGE_CLASS: Kind = Kind {
        api_version: "storage.k8s.io/v1",
        name: "StorageClass",
    };
}

/// Names one object or, with an empty name, a collection.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ObjectRef {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Empty for a cluster-scoped kind.
    pub namespace: String,
    /// Its name.
    pub name: String,
}

impl ObjectRef {
    /// Whether its API group is one of Kubernetes' own.
    pub fn is_built_in(&self) -> bool {
        !self.group().contains('.') || self.group().ends_with(".k8s.io")
    }

    /// Whether it is of that kind.
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.name && self.api_version == kind.api_version
    }

    /// Its API group; empty for the core group.
    pub fn group(&self) -> &str {
        self.api_version
            .split_once('/')
            .map_or("", |(group, _)| group)
    }

    /// Whether both name one object, in whatever version of its API.
    pub fn is_same(&self, other: &Self) -> bool {
        (self.group(), &self.kind, &self.namespace, &self.name)
            == (other.group(), &other.kind, &other.namespace, &other.name)
    }

    /// Text that [`str::parse`] reads back, such as `apps/v1/Deployment/llm/qwen`.
    pub fn key(&self) -> String {
        let parts = [
            self.api_version.as_str(),
            &self.kind,
            &self.namespace,
            &self.name,
        ];
        parts
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("/")
    }

    /// The least that an object with this reference says.
    pub fn skeleton(&self) -> Json {
        let mut object = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {"name": self.name}});
        if !self.namespace.is_empty() {
            object["metadata"]["namespace"] = self.namespace.as_str().into();
        }
        object
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.namespace.as_str(), self.name.as_str()) {
            ("", "") => write!(f, "{} objects", self.kind),
            (namespace, "") => write!(f, "{} objects in {namespace}", self.kind),
            ("", name) => write!(f, "{} {name}", self.kind),
            (namespace, name) => write!(f, "{} {namespace}/{name}", self.kind),
        }
    }
}

/// Text that is not an [`ObjectRef::key`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} does not name a Kubernetes object.")]
pub struct BadKey(String);

impl FromStr for ObjectRef {
    type Err = BadKey;
    fn from_str(key: &str) -> Result<Self, BadKey> {
        let parts: Vec<_> = key.split('/').collect();
        // The core group has one version, and no other group can be called `v1`: theirs have a dot or are built in.
        let (api_version, rest) = parts.split_at(if parts[0] == "v1" {
            1
        } else {
            parts.len().min(2)
        });
        let (kind, namespace, name) = match *rest {
            [kind, name] => (kind, "", name),
            [kind, namespace, name] => (kind, namespace, name),
            _ => return Err(BadKey(key.to_owned())),
        };
        if name.is_empty() {
            return Err(BadKey(key.to_owned()));
        }
        Ok(Self {
            api_version: api_version.join("/"),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        })
    }
}

/// Reading an object. Places are JSON pointers, and what is missing reads as empty.
pub trait Object {
    /// The value at a place, or null.
    fn at(&self, pointer: &str) -> &Json;

    /// The text at a place.
    fn text(&self, pointer: &str) -> &str {
        self.at(pointer).as_str().unwrap_or_default()
    }

    /// The whole number at a place.
    fn count(&self, pointer: &str) -> i64 {
        self.at(pointer).as_i64().unwrap_or_default()
    }

    /// The list at a place.
    fn items(&self, pointer: &str) -> &[Json] {
        self.at(pointer).as_array().map_or(&[], Vec::as_slice)
    }

    /// The element of a list whose `field` is `value`, or null.
    fn item(&self, pointer: &str, field: &str, value: &str) -> &Json {
        self.items(pointer)
            .iter()
            .find(|item| item[field] == value)
            .unwrap_or(&Json::Null)
    }

    /// Its name.
    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    /// Its UID.
    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    /// One label's value.
    fn label(&self, key: &str) -> &str {
        self.at("/metadata/labels")[key]
            .as_str()
            .unwrap_or_default()
    }

    /// One annotation's value.
    fn annotation(&self, key: &str) -> &str {
        self.at("/metadata/annotations")[key]
            .as_str()
            .unwrap_or_default()
    }

    /// Its status, as [`read_status`] reads it.
    fn status<T: DeserializeOwned + Default>(&self) -> T {
        read_status(self.at("/status"))
    }

    /// The status condition of that type, or the default one.
    fn condition(&self, kind: &str) -> StatusCondition {
        read_status(self.item("/status/conditions", "type", kind))
    }

    /// The same, but the default one if it is about an earlier generation.
    fn current_condition(&self, kind: &str) -> StatusCondition {
        let condition = self.condition(kind);
        if self.is_newer_than(condition.observed_generation.or(self.observed_generation())) {
            StatusCondition::default()
        } else {
            condition
        }
    }

    /// The generation that its status is about, if its controller says so.
    fn observed_generation(&self) -> Option<i64> {
        self.at("/status/observedGeneration").as_i64()
    }

    /// Whether it has changed since the `observed` generation. Without one, nothing says so.
    fn is_newer_than(&self, observed: Option<i64>) -> bool {
        observed.is_some_and(|observed| observed < self.count("/metadata/generation"))
    }

    /// Whether a workload's controller has seen its current generation.
    fn is_observed(&self) -> bool {
        self.observed_generation() >= Some(self.count("/metadata/generation").max(1))
    }

    /// Whether `owner` is among its owners.
    fn is_owned_by(&self, owner: &Json) -> bool {
        !self
            .item("/metadata/ownerReferences", "uid", owner.uid())
            .is_null()
    }

    /// Whether its deletion has begun.
    fn is_terminating(&self) -> bool {
        !self.at("/metadata/deletionTimestamp").is_null()
    }

    /// How long ago it was created, by our clock.
    fn age(&self) -> Option<std::time::Duration> {
        let created: jiff::Timestamp = self.text("/metadata/creationTimestamp").parse().ok()?;
        Some(
            jiff::Timestamp::now()
                .duration_since(created)
                .try_into()
                .unwrap_or_default(),
        )
    }

    /// One decoded value of a Secret.
    fn secret_data(&self, key: &str) -> Option<Vec<u8>> {
        use base64::Engine;
        base64::engine::general_purpose::STANDARD
            .decode(self.at("/data")[key].as_str()?)
            .ok()
    }

    /// The same, if it is text.
    fn secret_text(&self, key: &str) -> Option<String> {
        String::from_utf8(self.secret_data(key)?).ok()
    }
}

impl Object for Json {
    fn at(&self, pointer: &str) -> &Json {
        self.pointer(pointer).unwrap_or(&Json::Null)
    }
}

/// The tag of an image reference, which may have a registry's port and a digest too.
pub fn image_tag(image: &str) -> Option<&str> {
    Some(
        image
            .split('@')
            .next()?
            .rsplit('/')
            .next()?
            .split_once(':')?
            .1,
    )
}

/// A workload's pod template. That of a LeaderWorkerSet is its leaders', and a change to it restarts the workers too.
pub fn pod_template(workload: &Json) -> &Json {
    let leader = workload.pointer("/spec/leaderWorkerTemplate/leaderTemplate");
    leader.unwrap_or(workload.at("/spec/template"))
}

/// See [`pod_template`].
pub(crate) fn pod_template_mut(workload: &mut Json) -> &mut Json {
    match workload.at("/spec/leaderWorkerTemplate") {
        Json::Null => &mut workload["spec"]["template"],
        _ => &mut workload["spec"]["leaderWorkerTemplate"]["leaderTemplate"],
    }
}

/// The Secrets that a pod's environment reads, and the claims that it mounts.
pub fn used_by_pod(namespace: &str, spec: &Json) -> Vec<ObjectRef> {
    let variables = spec
        .items("/containers")
        .iter()
        .flat_map(|container| container.items("/env"));
    let secrets =
        variables.map(|variable| (kinds::SECRET, variable.text("/valueFrom/secretKeyRef/name")));
    let claims = spec
        .items("/volumes")
        .iter()
        .map(|v| (kinds::CLAIM, v.text("/persistentVolumeClaim/claimName")));
    secrets
        .chain(claims)
        .filter(|(_, name)| !name.is_empty())
        .map(|(kind, name)| kind.named(namespace, name))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_read_back_for_core_grouped_and_cluster_scoped_kinds() {
        let role = Kind {
            api_version: "rbac.authorization.k8s.io/v1",
            name: "ClusterRole",
        };
        for (reference, key) in [
            (kinds::SERVICE.named("llm", "qwen"), "v1/Service/llm/qwen"),
            (kinds::NAMESPACE.named("", "llm"), "v1/Namespace/llm"),
            (
                kinds::DEPLOYMENT.named("llm", "qwen"),
                "apps/v1/Deployment/llm/qwen",
            ),
            (
                role.named("", "system:x"),
                "rbac.authorization.k8s.io/v1/ClusterRole/system:x",
            ),
        ] {
            assert_eq!(reference.key(), key);
            assert_eq!(key.parse::<ObjectRef>().unwrap(), reference);
        }
        for broken in [
            "",
            "v1",
            "v1/Service",
            "v1/Service/llm/",
            "apps/v1/Deployment/a/b/c",
        ] {
            assert!(broken.parse::<ObjectRef>().is_err(), "{broken}");
        }
    }
}
