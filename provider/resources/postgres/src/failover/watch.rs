//! What a run waits for between two decisions.

use crate::backup::report::archiving_failure;
use crate::status::ClusterStatus;
use harmony_kubernetes::wait::{Condition, Progress, RelatedObjects};
use harmony_kubernetes::{Object, ObjectRef, explanation};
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
            Some(cluster) => Progress::pending(ClusterStatus::of(cluster).phase),
            None => Progress::Ready,
        }
    }
}

/// The Cluster has shown a demotion token and finished demoting. The token is kept once seen, since an operator
/// before 1.29.2 can erase it. It also holds once archiving fails, since no token comes then.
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
        let status = ClusterStatus::of(cluster);
        if !status.demotion_token.is_empty() {
            self.token.get_or_init(|| status.demotion_token.clone());
        }
        match self.token.get() {
            None if archiving_failure(cluster).is_some() => Progress::Ready,
            None => Progress::pending(format!(
                "It has not shown its demotion token. {}",
                explanation(&status.phase, &status.phase_reason)
            )),
            Some(_) if status.demotion.in_progress => Progress::pending(
                "It has shown its demotion token, and is restarting as a standby.",
            ),
            Some(_) => Progress::Ready,
        }
    }
}
