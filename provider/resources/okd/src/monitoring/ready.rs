//! Waiting for the servers that the monitoring operator makes.

use harmony_kubernetes::wait::{
    Condition, FAILURE_GRACE, Fleet, Progress, RelatedObjects, RelatedWatch,
};
use harmony_kubernetes::{Kind, Object, ObjectRef};
use serde_json::Value as Json;
use std::time::Duration;

const CLUSTER_OPERATOR: Kind = Kind {
    api_version: "config.openshift.io/v1",
    name: "ClusterOperator",
};
const SCHEDULING_GRACE: Duration = Duration::from_secs(120);

/// A server's StatefulSet is ready. An operator that refuses its configuration makes none, and says so only in its own status.
pub struct Running(Fleet);

impl Running {
    pub fn new(server: ObjectRef) -> Self {
        Self(Fleet::new(server, &Json::Null, SCHEDULING_GRACE))
    }
}

impl Condition for Running {
    fn subject(&self) -> &ObjectRef {
        self.0.subject()
    }

    fn related(&self) -> Vec<RelatedWatch> {
        let mut related = self.0.related();
        related.push(CLUSTER_OPERATOR.named("", "monitoring").into());
        related
    }

    fn assess(&mut self, server: Option<&Json>, related: &RelatedObjects) -> Progress {
        let degraded = related
            .of(CLUSTER_OPERATOR)
            .next()
            .unwrap_or(&Json::Null)
            .condition("Degraded");
        let detail = format!(
            "The monitoring operator is degraded. {}",
            degraded.explanation()
        );
        match self.0.assess(server, related) {
            Progress::Waiting(_)
                if degraded.is_true() && degraded.reason.ends_with("InvalidConfiguration") =>
            {
                Progress::failed(detail, FAILURE_GRACE)
            }
            Progress::Waiting(_) if degraded.is_true() && server.is_none() => {
                Progress::pending(detail)
            }
            Progress::Waiting(_) if server.is_none() => {
                Progress::pending("The monitoring operator has not made it yet.")
            }
            progress => progress,
        }
    }
}
