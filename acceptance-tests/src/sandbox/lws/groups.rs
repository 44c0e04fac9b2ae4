//! For each leader: the StatefulSet of its workers, and the replacement of the group when a container restarts.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    GROUP_INDEX, LEADER_WORKER_SET, NAME, REVISION, WORKER_INDEX, ensure_service,
    has_service_per_group, is_deleted, label, revision, size, stateful_set,
};
use crate::items;
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of, path, uid_of};
use crate::sandbox::stand_in::{StandIn, record_event};

struct Groups {
    kubectl: Kubectl,
    sets: Watched,
    stateful_sets: Watched,
    /// Each set as it was at each revision, since a leader that is not yet updated gets the workers of its own revision.
    revisions: HashMap<(String, String), Arc<Value>>,
}

pub(super) fn start(kubectl: &Kubectl) -> StandIn {
    let mut groups = Groups {
        kubectl: kubectl.clone(),
        sets: kubectl.watch(LEADER_WORKER_SET),
        stateful_sets: kubectl.watch(kind::STATEFUL_SET),
        revisions: HashMap::new(),
    };
    StandIn::start(kubectl.watch(kind::POD), move |pod, _, pods| {
        groups.step(pod, pods)
    })
}

impl Groups {
    fn step(&mut self, leader: &Value, pods: &Watched) -> Result<()> {
        if label(leader, WORKER_INDEX) != "0" || is_deleted(leader) {
            return Ok(());
        }
        let Some(set) = self.sets.get(namespace_of(leader), label(leader, NAME)) else {
            return Ok(());
        };
        let key = |revision: String| (uid_of(&set).to_owned(), revision);
        self.revisions.insert(key(revision(&set)), set.clone());
        let Some(set) = self.revisions.get(&key(label(leader, REVISION).to_owned())) else {
            return Ok(());
        };
        match self
            .stateful_sets
            .get(namespace_of(leader), name_of(leader))
        {
            None => self.start_workers(set, leader),
            Some(workers) if is_owned_by(&workers, leader) => {
                let restarted = |pod: &Arc<Value>| {
                    (uid_of(pod) == uid_of(leader) || is_owned_by(pod, &workers))
                        && has_restarted(pod)
                };
                let recreates = set["spec"]["leaderWorkerTemplate"]["restartPolicy"] != "None";
                match pods.all().into_iter().find(restarted) {
                    Some(failed) if recreates => self.recreate(set, leader, &failed),
                    _ => Ok(()),
                }
            }
            // The garbage collector is about to delete those of an earlier leader.
            Some(_) => Ok(()),
        }
    }

    fn start_workers(&self, set: &Value, leader: &Value) -> Result<()> {
        let mut selector = json!({ NAME: name_of(set), GROUP_INDEX: label(leader, GROUP_INDEX) });
        if has_service_per_group(set) {
            ensure_service(&self.kubectl, leader, &selector)?;
        }
        // Otherwise the workers' StatefulSet would select the leader too.
        selector["leaderworkerset.sigs.k8s.io/group-key"] = uid_of(leader).into();
        let mut workers = stateful_set(
            set,
            leader,
            &set["spec"]["leaderWorkerTemplate"]["workerTemplate"],
            &selector,
        );
        workers["spec"]["replicas"] = (size(set) - 1).into();
        workers["spec"]["ordinals"] = json!({ "start": 1 });
        self.kubectl.create(&workers).map(drop)
    }

    fn recreate(&self, set: &Value, leader: &Value, failed: &Value) -> Result<()> {
        let options = json!({ "propagationPolicy": "Foreground", "preconditions": { "uid": uid_of(leader) } });
        let leader_path = path(kind::POD, namespace_of(leader), name_of(leader));
        self.kubectl
            .request("DELETE", &leader_path, "application/json", &options)?;
        let message = format!(
            "Worker pod {} failed, deleted leader pod {} to recreate group {}",
            name_of(failed),
            name_of(leader),
            label(leader, GROUP_INDEX)
        );
        record_event(&self.kubectl, set, "Normal", "RecreateGroup", &message)
    }
}

fn is_owned_by(object: &Value, owner: &Value) -> bool {
    object["metadata"]["ownerReferences"][0]["uid"] == uid_of(owner)
}

fn has_restarted(pod: &Value) -> bool {
    items(&pod["status"]["containerStatuses"]).any(|it| it["restartCount"] != 0)
}
