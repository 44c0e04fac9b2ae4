//! The order in which a manifest's objects are written.

use harmony_kubernetes::{ObjectRef, kinds};

/// Kinds that others need first, in the order of writing. All others follow in the order of the text.
const FIRST: [&str; 12] = [
    "Namespace",
    "CustomResourceDefinition",
    "PriorityClass",
    "StorageClass",
    "ServiceAccount",
    "ClusterRole",
    "Role",
    "ClusterRoleBinding",
    "RoleBinding",
    "Secret",
    "ConfigMap",
    "PersistentVolumeClaim",
];

/// Whether other objects cannot exist until it is ready.
pub fn is_definition(reference: &ObjectRef) -> bool {
    reference.is(kinds::NAMESPACE) || reference.is(kinds::CRD)
}

/// Objects are written by rising rank.
pub fn rank(reference: &ObjectRef) -> impl Ord + use<> {
    let position = FIRST.iter().position(|kind| *kind == reference.kind);
    (!is_definition(reference), position.unwrap_or(FIRST.len()))
}

/// Neighbours of one batch are written at the same time. The server admits none of them by looking at
/// another, as it does look at a role for its binding. Of other kinds that is known only within the kind.
pub fn batch(reference: &ObjectRef) -> String {
    let name = match (reference.group(), &*reference.kind) {
        _ if is_definition(reference) => "definitions",
        ("", "ServiceAccount") | ("rbac.authorization.k8s.io", "ClusterRole" | "Role") => {
            "accounts and roles"
        }
        ("rbac.authorization.k8s.io", _)
        | ("", "Secret" | "ConfigMap" | "PersistentVolumeClaim") => "bindings and data",
        ("", "Service")
        | ("apps" | "batch" | "autoscaling" | "policy" | "route.openshift.io", _)
        | ("networking.k8s.io", "Ingress" | "NetworkPolicy") => "workloads",
        (group, kind) => return format!("{group}/{kind}"),
    };
    name.to_owned()
}
