//! Waiting for the ingress operator, and then for the routers.

use super::protocol;
use crate::ingress_controller::{OPERATOR_HINT, Routers};
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use std::time::Duration;

/// The operator has accepted the IngressController's current spec. It changes no router for one that it rejects.
pub struct Admitted(pub ObjectRef);

impl Condition for Admitted {
    fn subject(&self) -> &ObjectRef {
        &self.0
    }

    fn assess(&mut self, controller: Option<&Json>, _: &RelatedObjects) -> Progress {
        let Some(controller) = controller else {
            return Progress::failed("Someone deleted it.", Duration::ZERO);
        };
        let admitted = controller.condition("Admitted");
        if !controller.is_observed() || protocol::effective_type(controller).is_empty() {
            Progress::unanswered(format!(
                "The ingress operator has not admitted it. {OPERATOR_HINT}"
            ))
        } else if admitted.is_false() {
            let detail = format!(
                "The ingress operator rejects it. {}",
                admitted.explanation()
            );
            Progress::failed(detail, Duration::ZERO)
        } else {
            Progress::Ready
        }
    }
}

/// The routers have rolled out with the PROXY protocol, or without it.
pub fn routers(controller: &str, expect_proxy: bool) -> Routers {
    Routers::new(controller, move |deployment| {
        !deployment.is_null() && expects_proxy(deployment.at("/spec/template")) == expect_proxy
    })
}

/// Whether a router's pod, or a template for one, has the PROXY protocol turned on.
pub fn expects_proxy(pod: &Json) -> bool {
    pod.items("/spec/containers").iter().any(|container| {
        container.item("/env", "name", "ROUTER_USE_PROXY_PROTOCOL")["value"] == "true"
    })
}
