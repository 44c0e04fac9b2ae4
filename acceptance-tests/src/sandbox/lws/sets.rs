//! For each LeaderWorkerSet: the StatefulSet of its leaders, its rollout and its status.

use anyhow::Result;
use serde_json::{Value, json};

use super::{
    GROUP_INDEX, LEADER_WORKER_SET, NAME, REVISION, SERVICE_PER_GROUP, SUBDOMAIN_POLICY,
    WORKER_INDEX, ensure_service, has_service_per_group, is_deleted, label, revision, size,
    stateful_set,
};
use crate::items;
use crate::kubectl::{Kubectl, Watched, kind, name_of, namespace_of};
use crate::sandbox::stand_in::{Memory, StandIn, condition};

/// A leader with its workers.
struct Group {
    index: u64,
    is_ready: bool,
    is_updated: bool,
}

struct Sets {
    kubectl: Kubectl,
    pods: Watched,
    stateful_sets: Watched,
}

pub(super) fn start(kubectl: &Kubectl) -> StandIn {
    let sets = Sets {
        kubectl: kubectl.clone(),
        pods: kubectl.watch(kind::POD),
        stateful_sets: kubectl.watch(kind::STATEFUL_SET),
    };
    StandIn::start(kubectl.watch(LEADER_WORKER_SET), move |set, memory, _| {
        sets.step(set, memory)
    })
}

impl Sets {
    fn step(&self, set: &Value, memory: &mut Memory) -> Result<()> {
        if is_deleted(set) {
            return Ok(());
        }
        let groups = self.groups(set);
        let leaders = leaders(set, &groups);
        if memory.applied != leaders {
            self.kubectl.apply(&leaders)?;
            if !has_service_per_group(set) {
                ensure_service(&self.kubectl, set, &json!({ NAME: name_of(set) }))?;
            }
            memory.applied = leaders;
        }
        let status = status(set, &groups, &memory.timestamp);
        memory.report(&self.kubectl, set, status)
    }

    fn groups(&self, set: &Value) -> Vec<Group> {
        let (namespace, revision) = (namespace_of(set), revision(set));
        let mut leaders = self.pods.all();
        leaders.retain(|pod| {
            namespace_of(pod) == namespace
                && label(pod, NAME) == name_of(set)
                && label(pod, WORKER_INDEX) == "0"
        });
        let group = |leader: &Value| {
            let workers = self.stateful_sets.get(namespace, name_of(leader));
            let workers_are_ready = workers.map_or(size(set) == 1, |it| {
                it["status"]["availableReplicas"] == it["spec"]["replicas"]
            });
            let is_ready = items(&leader["status"]["conditions"])
                .any(|it| it["type"] == "Ready" && it["status"] == "True");
            Group {
                index: label(leader, GROUP_INDEX).parse().unwrap_or_default(),
                is_ready: is_ready && workers_are_ready,
                is_updated: label(leader, REVISION) == revision,
            }
        };
        leaders.iter().map(|leader| group(leader)).collect()
    }
}

fn replicas(set: &Value) -> u64 {
    set["spec"]["replicas"].as_u64().unwrap_or(1)
}

/// Whether the group with this index is ready on the current revision.
fn is_done(groups: &[Group], index: u64) -> bool {
    groups
        .iter()
        .any(|it| it.index == index && it.is_ready && it.is_updated)
}

fn has_outdated(groups: &[Group], replicas: u64) -> bool {
    groups
        .iter()
        .any(|it| it.index < replicas && !it.is_updated)
}

/// With `maxSurge`, one more group starts first. The others are replaced once it is ready, and then it goes.
fn leaders(set: &Value, groups: &[Group]) -> Value {
    let (replicas, templates) = (replicas(set), &set["spec"]["leaderWorkerTemplate"]);
    let template = templates
        .get("leaderTemplate")
        .unwrap_or(&templates["workerTemplate"]);
    let mut leaders = stateful_set(
        set,
        set,
        template,
        &json!({ NAME: name_of(set), WORKER_INDEX: "0" }),
    );
    if has_service_per_group(set) {
        leaders["spec"]["template"]["metadata"]["annotations"][SUBDOMAIN_POLICY] =
            SERVICE_PER_GROUP.into();
    }
    let may_surge =
        set["spec"]["rolloutStrategy"]["rollingUpdateConfiguration"]["maxSurge"].as_u64() > Some(0);
    let is_outdated = has_outdated(groups, replicas);
    let spare_is_needed = groups.iter().any(|it| it.index == replicas)
        && !(0..replicas).all(|index| is_done(groups, index));
    let surges = may_surge && (is_outdated || spare_is_needed);
    let awaits_spare = surges && is_outdated && !is_done(groups, replicas);
    leaders["spec"]["replicas"] = (replicas + u64::from(surges)).into();
    leaders["spec"]["updateStrategy"] =
        json!({ "rollingUpdate": { "partition": if awaits_spare { replicas } else { 0 } } });
    leaders
}

fn status(set: &Value, groups: &[Group], since: &str) -> Value {
    // Upstream leaves out a count of zero.
    let count = |holds: fn(&Group) -> bool| {
        Some(groups.iter().filter(|it| holds(it)).count()).filter(|count| *count > 0)
    };
    let is_available = (0..replicas(set)).all(|index| is_done(groups, index));
    let is_updating = has_outdated(groups, replicas(set));
    json!({
        "observedGeneration": set["metadata"]["generation"],
        "replicas": count(|_| true), "readyReplicas": count(|it| it.is_ready), "updatedReplicas": count(|it| it.is_updated),
        "hpaPodSelector": format!("{NAME}={},{WORKER_INDEX}=0", name_of(set)),
        "conditions": [
            condition("Progressing", !is_available, "GroupsProgressing", "Replicas are progressing", since),
            condition("Available", is_available, "AllGroupsReady", "All replicas are ready", since),
            condition("UpdateInProgress", is_updating, "GroupsUpdating", "Rolling Upgrade is in progress", since),
        ],
    })
}
