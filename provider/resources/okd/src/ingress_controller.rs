//! An IngressController, and the routers that the ingress operator runs for it.

use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects, RelatedWatch, Rollout};
use harmony_kubernetes::{Kind, Object, ObjectRef, Session, kinds};
use serde_json::Value as Json;
use std::time::Duration;
use tfplugin::Diagnostic;

/// The only namespace in which the operator looks for them.
pub const NAMESPACE: &str = "openshift-ingress-operator";
pub const DEFAULT: &str = "default";
pub const OPERATOR_HINT: &str = "`oc get clusteroperator ingress` shows how that is.";

const ROUTER_NAMESPACE: &str = "openshift-ingress";
const POD_LABEL: &str = "ingresscontroller.operator.openshift.io/deployment-ingresscontroller";
const KIND: Kind = Kind {
    api_version: "operator.openshift.io/v1",
    name: "IngressController",
};

pub fn named(name: &str) -> ObjectRef {
    KIND.named(NAMESPACE, name)
}

/// The routers' pods that run and are not on their way out. There are none for credentials that may not list them.
pub async fn running_routers(session: &Session, controller: &str) -> Result<Vec<Json>, Diagnostic> {
    let labels = format!("{POD_LABEL}={controller}");
    let mut pods = match session
        .select(&kinds::POD.all(ROUTER_NAMESPACE), &labels)
        .await
    {
        Err(error) if error.is_forbidden() => Vec::new(),
        pods => pods?,
    };
    pods.retain(|pod| pod.text("/status/phase") == "Running" && !pod.is_terminating());
    Ok(pods)
}

/// The operator has made a change to the routers' Deployment, and that has rolled out.
pub struct Routers {
    rollout: Rollout,
    has_change: Box<dyn Fn(&Json) -> bool + Send + Sync>,
}

impl Routers {
    /// `has_change` is given the Deployment, or null if there is none.
    pub fn new(
        controller: &str,
        has_change: impl Fn(&Json) -> bool + Send + Sync + 'static,
    ) -> Self {
        let deployment = kinds::DEPLOYMENT.named(ROUTER_NAMESPACE, format!("router-{controller}"));
        // A host-network router finds its port free only when the old one has drained.
        Self {
            rollout: Rollout::new(deployment, &Json::Null, Duration::MAX),
            has_change: Box::new(has_change),
        }
    }
}

impl Condition for Routers {
    fn subject(&self) -> &ObjectRef {
        self.rollout.subject()
    }

    fn related(&self) -> Vec<RelatedWatch> {
        self.rollout.related()
    }

    fn assess(&mut self, deployment: Option<&Json>, related: &RelatedObjects) -> Progress {
        if !(self.has_change)(deployment.unwrap_or(&Json::Null)) {
            return Progress::unanswered(format!(
                "The ingress operator has not changed it. {OPERATOR_HINT}"
            ));
        }
        match deployment {
            None => Progress::Ready,
            Some(_) => self.rollout.assess(deployment, related),
        }
    }
}
