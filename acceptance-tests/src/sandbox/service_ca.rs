//! Plays the controller that puts the authority of OKD's own services into every namespace.

use serde_json::json;

use super::stand_in::StandIn;
use crate::kubectl::{Kubectl, kind, name_of};

pub(super) fn start(kubectl: &Kubectl, authority: &str) -> StandIn {
    let (client, data) = (kubectl.clone(), json!({ "service-ca.crt": authority }));
    StandIn::start(
        kubectl.watch(kind::NAMESPACE),
        move |namespace, memory, _| {
            if memory.applied.is_null() {
                let metadata =
                    json!({ "namespace": name_of(namespace), "name": "openshift-service-ca.crt" });
                memory.applied = client.apply(&json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data }))?;
            }
            Ok(())
        },
    )
}
