//! `nodes`: each replica is a group of pods in a LeaderWorkerSet. Only its leader serves HTTP.

use super::Vllm;
use super::render::{KEYED, Names};
use super::spec::RolloutStrategy;
use crate::publishing::PORT;
use harmony_kubernetes::backend::{Address, Desired};
use harmony_kubernetes::wait::GroupRollout;
use harmony_kubernetes::{Object, ObjectRef, kinds, pod_template};
use harmony_workload::remove;
use serde_json::{Value as Json, json};

/// The controller gives every pod these variables.
const RANK: &str = "--node-rank=$(LWS_WORKER_INDEX)";
const LEADER: &str = "--master-addr=$(LWS_LEADER_ADDRESS)";
/// The controller adds the number of a group and a hash to the name, in a label.
pub const LONGEST_NAME: usize = 47;

/// The labels of leaders and workers alike.
pub fn selector(name: &str) -> Json {
    json!({GroupRollout::NAME_LABEL: name})
}

pub fn policy_reference(address: &Address) -> ObjectRef {
    kinds::NETWORK_POLICY.named(&address.namespace, format!("{}-nodes", address.name))
}

fn add_arguments(template: &mut Json, words: &[&str]) {
    if let Some(Json::Array(arguments)) = template.pointer_mut("/spec/containers/0/args") {
        arguments.extend(words.iter().map(|word| json!(word)));
    }
}

impl Vllm {
    /// `template` is that of a single pod.
    pub(super) fn leader_worker_set(&self, template: Json) -> Desired {
        let mut leader = template;
        add_arguments(&mut leader, &[RANK, LEADER]);
        let mut worker = leader.clone();
        add_arguments(&mut worker, &["--headless"]);
        // Services select leaders by the usual labels. A worker is deleted only after its leader has drained.
        worker["metadata"]["labels"]["app.kubernetes.io/name"] = "vllm-worker".into();
        remove(&mut worker, "/metadata/labels", &[KEYED]);
        let of_a_server = [
            "ports",
            "startupProbe",
            "readinessProbe",
            "livenessProbe",
            "lifecycle",
        ];
        remove(&mut worker, "/spec/containers/0", &of_a_server);
        remove(&mut worker, "/spec", &["terminationGracePeriodSeconds"]);

        let spare = u8::from(self.rollout == RolloutStrategy::Surge);
        let spec = json!({
            "replicas": self.least_replicas(),
            // The leader is not ready without its workers.
            "startupPolicy": "LeaderCreated",
            // With `Shared`, the controller would want a headless Service with the name of ours.
            "networkConfig": {"subdomainPolicy": "UniquePerReplica"},
            "rolloutStrategy": {
                "type": "RollingUpdate",
                "rollingUpdateConfiguration": {"maxSurge": spare, "maxUnavailable": 1 - spare},
            },
            "leaderWorkerTemplate": {
                "size": self.nodes, "restartPolicy": "RecreateGroupOnPodRestart",
                "leaderTemplate": leader, "workerTemplate": worker,
            },
        });
        Desired::new(
            Names::at(&self.address()).groups,
            "nodes",
            json!({"spec": spec}),
        )
    }

    /// The pods of a group talk without authentication, on ports that they pick. Others may reach only the API, and with
    /// `allow_from` its own policy says who.
    pub(super) fn group_policy(&self) -> Desired {
        let pods = json!({"matchLabels": selector(&self.name)});
        let mut rules = vec![json!({"from": [{"podSelector": pods}]})];
        if self.pod.allow_from.is_none() {
            rules.push(json!({"ports": api_port()}));
        }
        let spec = json!({"podSelector": pods, "policyTypes": ["Ingress"], "ingress": rules});
        Desired::new(
            policy_reference(&self.address()),
            "nodes",
            json!({"spec": spec}),
        )
    }
}

/// The `ports` of a NetworkPolicy's rule that admits only to the API.
pub fn api_port() -> Json {
    json!([{"protocol": "TCP", "port": PORT}])
}

/// A live LeaderWorkerSet as the Deployment of its leaders, so that one piece of code reads both.
pub fn as_deployment(set: &Json) -> Json {
    let mut template = pod_template(set).clone();
    if let Some(Json::Array(arguments)) = template.pointer_mut("/spec/containers/0/args") {
        arguments.retain(|word| word != RANK && word != LEADER);
    }
    let mut metadata = set["metadata"].clone();
    for manager in metadata["managedFields"]
        .as_array_mut()
        .into_iter()
        .flatten()
    {
        let leader = manager
            .at("/fieldsV1/f:spec/f:leaderWorkerTemplate/f:leaderTemplate")
            .clone();
        manager["fieldsV1"]["f:spec"]["f:template"] = leader;
    }
    let strategy = json!({"rollingUpdate": set.at("/spec/rolloutStrategy/rollingUpdateConfiguration"), "type": "RollingUpdate"});
    let spec = json!({
        "replicas": set.at("/spec/replicas"), "selector": {"matchLabels": super::render::selector(set.name())},
        "strategy": strategy, "template": template,
    });
    json!({"metadata": metadata, "spec": spec, "status": set["status"]})
}
