//! What a run waits for between two decisions.

use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef};
use serde_json::Value as Json;
use std::sync::{Arc, OnceLock};

/// The object no longer has this resource version.
pub struct Changed {
    pub reference: ObjectRef,
    pub resource_version: String,
}

impl Condition for Changed {
    fn subject(&self) -> &ObjectRef {
        &self.reference
    }

    fn assess(&mut self, object: Option<&Json>, _: &RelatedObjects) -> Progress {
        match object
            .filter(|object| object.text("/metadata/resourceVersion") == self.resource_version)
        {
            Some(cluster) => Progress::pending(cluster.text("/status/phase")),
            None => Progress::Ready,
        }
    }
}

/// The Cluster has shown a demotion token and finished demoting. The token is kept once seen, since an operator
/// before 1.29.2 can erase it.
pub struct Demoted {
    pub reference: ObjectRef,
    pub token: Arc<OnceLock<String>>,
}

impl Condition for Demoted {
    fn subject(&self) -> &ObjectRef {
        &self.reference
    }

    fn assess(&mut self, cluster: Option<&Json>, _: &RelatedObjects) -> Progress {
        let cluster = cluster.unwrap_or(&Json::Null);
        let token = cluster.text("/status/demotionToken");
        if !token.is_empty() {
            self.token.get_or_init(|| token.to_owned());
        }
        match self.token.get() {
            None => Progress::pending("It has not shown its demotion token."),
            Some(_) if cluster.at("/status/switchReplicaClusterStatus/inProgress") == true => {
                Progress::pending(
                    "It has shown its demotion token, and is restarting as a standby.",
                )
            }
            Some(_) => Progress::Ready,
        }
    }
}
