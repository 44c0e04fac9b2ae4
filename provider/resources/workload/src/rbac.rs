//! Permissions for a service account.

use harmony_kubernetes::ObjectRef;
use harmony_kubernetes::backend::Desired;
use serde_json::json;

/// A RoleBinding or ClusterRoleBinding that gives `role` to `account`.
pub fn binding(
    reference: ObjectRef,
    argument: &'static str,
    role: &ObjectRef,
    account: &ObjectRef,
) -> Desired {
    let body = json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role.kind, "name": role.name},
        "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
    });
    Desired::new(reference, argument, body)
}
