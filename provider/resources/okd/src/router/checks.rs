//! Where the PROXY protocol cannot be set, or would break the cluster.

use super::{PROXY_PROTOCOL, protocol};
use crate::ingress_controller::DEFAULT;
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use tfplugin::Diagnostic;

pub fn exists(reference: &ObjectRef, controller: &Json) -> Result<(), Diagnostic> {
    if !controller.is_null() && !controller.is_terminating() {
        return Ok(());
    }
    let detail = format!(
        "This resource configures an IngressController, and does not create one. \
         `oc get ingresscontrollers -n {}` lists those that exist.",
        reference.namespace
    );
    Err(Diagnostic::error(format!("There is no {reference}"), detail).at("name"))
}

/// For an IngressController that the operator has admitted.
pub fn has_protocol(reference: &ObjectRef, controller: &Json) -> Result<(), Diagnostic> {
    let effective = protocol::effective_type(controller);
    let specified = protocol::specified_type(controller);
    let detail = if protocol::section(controller).is_none() {
        format!(
            "It is published as {effective}, where the protocol goes with the load balancer that the platform makes. \
             This resource is for HostNetwork, NodePortService and Private."
        )
    } else if !specified.is_empty() && specified != effective {
        format!(
            "It is published as {effective}, but its spec names {specified}. The ingress operator never changes the type, \
             and ignores the protocol while the two differ. Set `spec.endpointPublishingStrategy.type` back to {effective}."
        )
    } else {
        return Ok(());
    };
    let summary = format!("The protocol of {reference} cannot be set");
    Err(Diagnostic::error(summary, detail).at("name"))
}

/// On premises, the installer has keepalived put a virtual IP on a default router's node, unless the load balancer is the user's.
pub fn has_no_ingress_vip(reference: &ObjectRef, infrastructure: &Json) -> Result<(), Diagnostic> {
    let platforms = infrastructure.at("/status/platformStatus").as_object();
    let vip = platforms
        .into_iter()
        .flat_map(|platforms| platforms.values())
        .filter(|platform| platform.text("/loadBalancer/type") != "UserManaged")
        .map(|platform| platform.text("/ingressIPs/0"))
        .find(|address| !address.is_empty());
    let Some(vip) = vip.filter(|_| reference.name == DEFAULT) else {
        return Ok(());
    };
    let detail = format!(
        "The cluster's own clients reach them at {vip}, which keepalived puts on a router's node. Nothing on that way \
         adds a PROXY header, so the console and the login page would stop working.\n\n\
         Put a second IngressController behind the load balancer, and give its `name`."
    );
    Err(Diagnostic::error("The default routers have an ingress VIP", detail).at(PROXY_PROTOCOL))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ingress_controller::named;
    use serde_json::json;

    #[test]
    fn only_the_default_routers_behind_keepalived_are_refused() {
        let is_refused = |name, platform: Json| {
            let status = json!({"platformStatus": {"type": "BareMetal", "baremetal": platform}});
            has_no_ingress_vip(&named(name), &json!({"status": status})).is_err()
        };
        let managed_by =
            |kind| json!({"ingressIPs": ["192.0.2.5"], "loadBalancer": {"type": kind}});
        assert!(is_refused("default", json!({"ingressIPs": ["192.0.2.5"]})));
        assert!(is_refused("default", managed_by("OpenShiftManagedDefault")));
        assert!(!is_refused("public", managed_by("OpenShiftManagedDefault")));
        assert!(!is_refused("default", managed_by("UserManaged")));
        assert!(!is_refused("default", Json::Null));
    }
}
